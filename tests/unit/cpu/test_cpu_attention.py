"""The CPU back end's attention, over every pair of options."""

import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import wavec
from tests.e2e.ops.attention_trials import CHOICES, Trial, check, covering_pairs
from wavec import ops
from wavec.cpu import attention, softmax, threads

HOST_CHOICES = CHOICES | {
    "dtype": ["bfloat16", "float16", "float32", "float8_e4m3fn"],
    "dims": [(8, 8), (20, 33)],
    "gradient": ["a32"],
}
TRIALS = [Trial(**choice) for choice in covering_pairs(HOST_CHOICES)]


@pytest.fixture(autouse=True)
def on_cpu():
    with wavec.use("cpu"), threadpool_limits(1):
        yield


@pytest.mark.parametrize("trial", TRIALS, ids=str)
def test_every_pair_of_options(trial, monkeypatch):
    monkeypatch.setattr(attention, "TILE_ROWS", 96)
    monkeypatch.setattr(attention, "TILE_KEYS", 64)
    check(trial)


@pytest.mark.parametrize("trial", TRIALS[::6], ids=str)
def test_reference_back_end_takes_the_same_options(trial):
    with wavec.use("reference"):
        check(trial)


@pytest.mark.parametrize("heads", [(1, 1), (6, 3)])
def test_threads_share_heads_or_rows(heads, monkeypatch):
    for module in (attention, threads):
        monkeypatch.setattr(module, "thread_count", lambda: 3)
    check(Trial("float32", (16, 16), (600, 600), heads, batch=1, mask="bottom_right"))


@pytest.mark.parametrize("lengths", [(0, 0), (0, 5), (5, 0)])
def test_empty_sequences(lengths):
    check(Trial(lengths=lengths, mask="bottom_right"))


def test_float64_is_computed_in_float64():
    check(Trial("float64", mask="window", softcap=2.5))


def test_nan_in_a_key_reaches_only_the_rows_that_see_it():
    q, k, v = np.ones((3, 1, 40, 1, 8), np.float32)
    k[0, 30] = np.nan
    assert (
        np.isnan(ops.flash_attn_func(q, k, v, causal=True)).any(axis=-1).ravel().tolist()
        == [0] * 30 + [1] * 10
    )


def test_memory_is_linear_in_the_length():
    q = np.ones((1, 4096, 1, 8), np.float32)
    check(Trial("float32", lengths=(1, 1)))  # loads the compiled loops
    tracemalloc.start()
    out, lse, _ = ops.flash_attn_func(q, q, q, return_attn_probs=True)
    ops.attention_backward(q, q, q, q, out, lse)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 4096 * 4 / 8


def test_a_failure_in_any_thread_is_raised(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    for failing in range(4):
        with pytest.raises(ZeroDivisionError):
            threads.parallel_map(lambda task, failing=failing: 1 / (task - failing), range(4))


def test_loops_compile_where_no_folder_can_be_written(monkeypatch):
    def refuse(*arguments, **keywords):
        raise PermissionError

    monkeypatch.setattr("os.makedirs", refuse)
    assert softmax._compiled(lambda x: x + 1)(1) == 2
