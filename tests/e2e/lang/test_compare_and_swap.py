"""`wl.atomic_cas` on tensors and on arrays in LDS."""

import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec.targets import TARGET_NAMES


@wl.kernel
def swap(x: wl.Tensor, expected: wl.Tensor, found: wl.Tensor, IN_LDS: wl.Const):
    places, memory = wl.arange(128), wl.lds_array((100,), x.dtype) if IN_LDS else x
    if IN_LDS:
        wl.store(memory.tile(0, (128,)), wl.load(x.tile(0, (128,))))
    old = wl.atomic_cas(memory.tile(0, (128,)), wl.load(expected.tile(0, (128,))), places, mask=places != 3)
    wl.store(found.tile(0, (128,)), old)
    if IN_LDS:
        wl.store(x.tile(0, (128,)), wl.load(memory.tile(0, (128,))))


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize(("dtype", "in_lds"), [(np.float32, False), (np.int64, False), (np.float64, True)])
def test_only_equal_bits_are_replaced(target, dtype, in_lds):
    x, expected = np.random.default_rng(0).choice([0.0, -0.0, 1, 2.0**40], (2, 100)).astype(dtype)
    before, found, wanted = x.copy(), np.ones(128, dtype), np.arange(100) != 3
    program = wavec.compile(swap, target=target, IN_LDS=in_lds, verify=True)
    program.launch(x, expected, found, grid=1)
    equal = (before == expected) & (np.signbit(before) == np.signbit(expected))
    np.testing.assert_array_equal(x, np.where(equal & wanted, np.arange(100), before))
    np.testing.assert_array_equal(found, np.pad(before * wanted, (0, 28)))


@wl.kernel(waves=2)
def count_under_lock(lock: wl.Tensor, total: wl.Tensor):
    while wl.atomic_cas(lock.at(0), 0, 1) != 0:
        pass
    window = total.tile(0, (128,))
    wl.store(window, wl.load(window, cache="coherent") + 1, cache="coherent")
    wl.atomic_exchange(lock.at(0), 0)


def test_a_lock():
    lock, total = np.zeros(1, np.int32), np.zeros(128, np.int32)
    (launch := wavec.compile(count_under_lock, target="gfx942").bind(lock, total, grid=6)).run()
    assert (lock[0], set(total)) == (0, {6})
    assert "s_cbranch_execnz" not in launch.binary.asm  # no loop that retries


@wl.kernel(waves=1)
def mark_winners(x: wl.Tensor, won: wl.Tensor):
    old = wl.atomic_cas(x.tile(0, (64,)), 0, 9)
    wl.store(won.tile(0, (64,)), wl.where(old < 3, 7, 2))


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_results_past_the_edge_are_zeros_that_may_be_compared(target, dtype):
    x, won = np.arange(10, dtype=dtype), np.zeros(64, np.int32)
    wavec.compile(mark_winners, target=target, verify=True).launch(x, won, grid=1)
    assert x.tolist() == [9, *range(1, 10)]
    assert won.tolist() == [7] * 3 + [2] * 7 + [7] * 54
