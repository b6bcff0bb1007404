"""A workgroup's accesses to global memory take effect in program order, for itself and for others."""

import re

import ml_dtypes
import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec.selftest.fuzzing.embedding import embed, surroundings

Floats = wl.Tensor[wl.f32, 1]
Matrix = wl.Tensor[wl.f32, 2]


def events(kernel, target="gfx942", **constants):
    """Accesses, full waits and barriers, without repeats. The emulator completes an access at once."""
    found = re.findall(
        r"(?:buffer|global)_(load|store|atomic)|(vmcnt\(0\)|s_barrier)",
        wavec.compile(kernel, target=target, **constants).asm,
    )
    return re.sub(r"\b(\S+)( \1(?!\S))+", r"\1", " ".join(map("".join, found)))


@wl.kernel(waves=4)
def two_atomics(out: wl.Tensor, old: wl.Tensor, FIRST: wl.Const, SECOND: wl.Const):
    FIRST(out.tile(0, (256,)), 5)
    found = SECOND(out.tile(64, (256,)), 3)
    if old is not None:
        wl.store(old.tile(0, (256,)), found)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (wl.atomic_exchange, wl.atomic_add, 8),
        (wl.atomic_exchange, wl.atomic_exchange, 3),
        (wl.atomic_add, wl.atomic_xor, 6),
        (wl.atomic_max, wl.atomic_min, 3),
        (wl.atomic_add, wl.atomic_add, 8),
    ],
)
@pytest.mark.parametrize("observed", [False, True])
def test_atomics_that_do_not_commute_keep_their_order(first, second, expected, observed):
    out, old = np.zeros(256, np.int32), np.zeros(256, np.int32) if observed else None
    program = wavec.compile(two_atomics, FIRST=first, SECOND=second)
    program.launch(out, old, grid=1)
    assert (out[64:] == expected).all()
    assert not observed or (old[:192] == 5).all()
    assert ("s_barrier" in program.asm) == (observed or not first is second is wl.atomic_add)


MOVES = {
    "stepped": (lambda t, i: t[i::2], 0),
    "sliced": (lambda t, i: t[i:], 0),
    "stepped and transposed": (lambda t, i: t.T[:, i::3].T, 0),
    "by half a window": (lambda t, i: t, 8),
}


@wl.kernel(waves=4)
def fill(out: wl.Tensor, count: wl.i32, VIEW: wl.Const, STEP: wl.Const):
    for i in range(count):
        wl.store(VIEW(out, i).tile(i * STEP, 0, (16, 64)), i)


@pytest.mark.parametrize("name", MOVES)
def test_the_last_store_of_a_loop_wins(name):
    (view, step), (out, expected) = MOVES[name], np.zeros((2, 64, 64), np.int32)
    for i in range(12):
        view(expected, i)[i * step :][:16] = i
    wavec.compile(fill, VIEW=view, STEP=step).launch(out, 12, grid=1)
    np.testing.assert_array_equal(out, expected)


@wl.kernel(waves=4)
def fill_rows(out: wl.Tensor, first: wl.i32):
    for row in range(out.shape[0]):
        wl.store(out[row].tile(first, (256,)), row)


def test_rows_need_barriers_only_if_they_overlap():
    program, (memory, expected) = wavec.compile(fill_rows), np.zeros((2, 1024), np.int32)
    program.launch(memory.reshape(4, 256), 0, grid=1)
    assert "s_barrier" not in program.asm
    program.launch(np.lib.stride_tricks.as_strided(memory, (13, 256), (256, 4)), 0, grid=1)
    for row in range(13):
        expected[64 * row :][:256] = row
    np.testing.assert_array_equal(memory, expected)
    assert "s_barrier" in program.asm


@wl.kernel(waves=4)
def accumulate(out: Matrix, blocks: Matrix, first: wl.i32, count: wl.i32):
    for row in range(count):
        wl.atomic_add(out.tile(row, 0, (16, 64)), 1.0)
    for row in range(first, count, 16):
        wl.store(blocks.tile(row, 0, (16, 64)), 1.0)


def test_unobserved_sums_and_disjoint_stores_need_no_barrier():
    assert "s_barrier" not in events(accumulate)


@wl.kernel(waves=4)
def announce(workspace: Floats, out: Floats, READS: wl.Const):
    wl.atomic_add(workspace.tile(64, (1024,)), 2.0)
    arrived = wl.atomic_add(workspace.at(0), 1.0)
    if READS and arrived == wl.workgroups(0) - 1:
        wl.store(out.tile(0, (1024,)), wl.load(workspace.tile(64, (1024,)), cache="coherent"))


@pytest.mark.parametrize("reads", [False, True])
def test_atomics_are_complete_before_the_one_that_announces_them(target, reads):
    assert events(announce, target, READS=reads).startswith("atomic vmcnt(0) s_barrier atomic")


@wl.kernel(waves=4)
def acquire(flags: Floats, data: Floats, out: Floats, FETCH: wl.Const):
    ready = wl.load(flags.tile(0, (256,)), cache="coherent")
    wl.store(out.tile(0, (256,)), FETCH(data.tile(0, (256,)), cache="coherent") * ready)


@pytest.mark.parametrize("fetch", [wl.load, wl.stage])
def test_a_flag_has_arrived_before_its_data_is_loaded(target, fetch):
    assert events(acquire, target, FETCH=fetch).startswith("load vmcnt(0) s_barrier load")


@wl.kernel(waves=2)
def add_halves(out: wl.Tensor, start: wl.i32):
    wl.atomic_add(out.tile(start, (128,)), 1.0)
    wl.atomic_add(out.at(wl.arange(128)), 2.0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_atomics_work_at_any_length_and_start(target, dtype):
    program = wavec.compile(add_halves, target=target)
    for layout, length, start in [("padded", 101, 0), ("misaligned", 100, -3), ("misaligned", 1, 0)]:
        out = embed(np.zeros(length, dtype), layout)
        before = surroundings(out)
        program.launch(out, start, grid=2)
        assert (out == 6).all() and surroundings(out) == before


@wl.kernel(waves=1)
def raise_to(out: Floats):
    wl.atomic_max(out.tile(0, (64,)), 1.0)


def test_lanes_out_of_range_stay_out_of_a_compare_and_swap_loop():
    report = wavec.compile(raise_to, target="gfx942").launch(np.zeros(0, np.float32), grid=1)
    assert not any("cmpswap" in opcode for opcode in report.opcodes)
