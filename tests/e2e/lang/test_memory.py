"""Views, windows, gathers and atomics."""

import re
from typing import NamedTuple

import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec.selftest.fuzzing.embedding import LAYOUTS, embed, surroundings


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


@wl.kernel
def move(source: wl.Tensor, target: wl.Tensor, row: wl.i32, column: wl.i32):
    block = wl.load(source.tile(row, column, (8, 32)), other=-1, cache="streaming")
    wl.store(target.tile(column, row, (32, 8)), block.T, mask=block.T % 3 != 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_windows_are_masked_on_every_side(layout):
    source = embed(counting(5, 20, dtype=np.int16), layout)
    program = wavec.compile(move)
    for row, column in [(0, 0), (-2, -5), (3, 17), (7, 0), (2**31 - 1, -(2**31))]:
        target = embed(np.zeros((24, 9), np.int16), layout)
        expected, before = target.copy(), surroundings(target)
        for j, i in np.ndindex(target.shape):
            value = source[i, j] if i < 5 and j < 20 else -1
            if 0 <= i - row < 8 and 0 <= j - column < 32 and value % 3:
                expected[j, i] = value
        program.launch(source, target, row, column, grid=1)
        np.testing.assert_array_equal(target, expected)
        assert surroundings(target) == before


@wl.kernel(waves=1)
def view(source: wl.Tensor, out: wl.Tensor, index: wl.i64, start: wl.i32, stop: wl.i32):
    views = source[index, start:stop], source[:, start:, index].T, source[..., :stop:2][index]
    for place, part in enumerate(views):
        wl.store(out[place].tile(0, 0, (8, 8)), wl.load(part.tile(0, 0, (8, 8))))


def test_views_clamp_and_empty(target):
    source, program = embed(counting(4, 6, 8), "padded"), wavec.compile(view, target=target)
    for index, start, stop in [(1, 2, 5), (3, -4, 99), (0, 5, 2), (8, 0, 6), (-1, 0, 6), (2**32 + 1, 0, 6)]:
        out, expected = np.ones((3, 8, 8), np.float32), np.zeros((3, 8, 8))
        program.launch(source, out, index, start, stop, grid=1)
        if 0 <= index < 4:
            start = max(start, 0)
            parts = source[index, start:stop], source[:, start:, index].T, source[..., :stop:2][index]
            for place, part in enumerate(parts):
                expected[place, : part.shape[0], : part.shape[1]] = part
        np.testing.assert_array_equal(out, expected)


@wl.kernel
def permute(table: wl.Tensor, rows: wl.Tensor, gathered: wl.Tensor, scattered: wl.Tensor):
    indices, columns = wl.load(rows.tile(0, (8,)))[:, None], wl.arange(16)
    block = wl.gather(table, (indices, columns), mask=columns != 2, other=-1)
    wl.store(gathered.tile(0, 0, (8, 16)), block)
    scattered[indices, columns] = table[wl.arange(8)[:, None], columns]


def test_gather_and_scatter(target):
    table, rows = embed(counting(8, 11), "strided"), np.array([3, -1, 0, 8, 7, 2**32 + 1, 5, 4])
    gathered, scattered = np.zeros((8, 16), np.float32), embed(np.zeros((8, 11), np.float32), "misaligned")
    wavec.compile(permute, target=target).launch(table, rows, gathered, scattered, grid=1)
    valid, expected = (rows >= 0) & (rows < 8), np.full((8, 16), -1)
    expected[valid, :11] = table[rows[valid]]
    expected[:, 2] = -1
    np.testing.assert_array_equal(gathered, expected)
    np.testing.assert_array_equal(scattered[rows[valid]], table[valid])
    assert not scattered[[1, 2, 6]].any()


@wl.kernel
def combine(values: wl.Tensor, out: wl.Tensor, ATOMICS: wl.Const):
    block = wl.load(values[wl.workgroup(0)].tile(0, (64,)))
    for place, atomic in enumerate(ATOMICS):
        atomic(out[place].tile(0, (64,)), block)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "float32", "bfloat16"])
def test_atomics(target, dtype):
    atomics = {wl.atomic_add: np.add}
    if dtype != "bfloat16":
        atomics |= {wl.atomic_max: np.maximum, wl.atomic_min: np.minimum}
    if "int" in dtype:
        atomics |= {wl.atomic_and: np.bitwise_and, wl.atomic_or: np.bitwise_or, wl.atomic_xor: np.bitwise_xor}
    values = np.random.default_rng(0).integers(-20, 20, (4, 42)).astype(dtype)
    out = embed(np.tile(values[-1], (len(atomics), 1)), "padded")
    before = surroundings(out)
    wavec.compile(combine, target=target, ATOMICS=tuple(atomics)).launch(values, out, grid=3)
    np.testing.assert_array_equal(out, [each.reduce(values, dtype=dtype) for each in atomics.values()])
    assert surroundings(out) == before


@wl.kernel
def histogram(values: wl.Tensor, counts: wl.Tensor, queue: wl.Tensor, taken: wl.Tensor):
    while True:
        start = wl.atomic_add(queue.at(), 96)
        if start >= values.shape[0]:
            break
        window = values.tile(start, (96,))
        wl.atomic_add(counts.at(wl.load(window)), 1, mask=window.inside)
        taken[start // 96] = not taken[start // 96]


def test_a_scalar_atomic_happens_once_for_a_workgroup(target):
    values = np.random.default_rng(0).integers(0, 10, 500, np.uint8)
    counts, queue, taken = np.zeros(10, np.int32), np.zeros((), np.int32), np.zeros(7, bool)
    wavec.compile(histogram, target=target).launch(values, counts, queue, taken, grid=3)
    np.testing.assert_array_equal(counts, np.bincount(values))
    assert (queue, taken.tolist()) == (96 * 9, [True] * 6 + [False])


@wl.kernel
def scalars(out: wl.Tensor, a: wl.u32, b: wl.i64, c: wl.bf16, d: bool, e: wl.i8, f: wl.f64 = 0.1):
    for place, value in enumerate((a, b, c, d, e, f)):
        out[place] = value


def test_scalar_arguments():
    out, values = np.zeros(6), [2**32 - 1, -(2**40), 1.5, True, -3]
    wavec.compile(scalars).launch(out, *values, grid=1)
    assert out.tolist() == [*values, 0.1]


class Affine(NamedTuple):
    gain: wl.f32
    bias: "wl.Tensor | None" = None
    SIZE: wl.Const = 4

    def apply(self, x):
        return x * self.gain + (0 if self.bias is None else wl.load(self.bias.tile(0, (self.SIZE,))))


@wl.kernel(grid=lambda SIZE: SIZE // 8)
def grouped(x: wl.Tensor, affine: Affine):
    window = x.tile(0, (affine.SIZE,))
    wl.store(window, affine.apply(wl.load(window)))


def test_a_group_of_parameters_is_passed_field_by_field():
    x, program = np.ones(9, np.float32), wavec.compile(grouped, SIZE=8)
    program.launch(x, 2)
    program.launch(x, gain=3, bias=counting(8))
    assert x.tolist() == [*range(7, 15), 1]


@wl.kernel
def hand_over(flag: wl.Tensor, out: wl.Tensor):
    if wl.workgroup(0) == 0:
        wl.atomic_add(flag.at(0), 1)
    while wl.load(flag.at(0), cache="coherent") < 1:
        pass
    out[wl.workgroup(0)] = 7


def test_a_loop_that_only_waits_on_a_coherent_load_waits(target):
    program, out = wavec.compile(hand_over, target=target), np.zeros(3, np.int32)
    with wavec.use("emulator", threads=1, max_instructions=2000):
        with pytest.raises(wavec.KernelFault) as fault:
            program.launch(np.int32([-1]), out, grid=3)
        assert fault.value.kind in ("limit", "barrier") and not out.any()
        program.launch(np.int32([0]), out, grid=3)
    assert (out == 7).all()


@wl.kernel
def sum_in_last_workgroup(x: wl.Tensor, parts: wl.Tensor, arrived: wl.Tensor, out: wl.Tensor):
    own = wl.workgroup(0)
    part = wl.load(x[own].tile(0, 0, (8, 256))).sum(0, keepdims=False)
    wl.store(parts[own].tile(0, (256,)), part, cache="coherent")
    if wl.atomic_add(arrived.at(0), 1) == wl.workgroups(0) - 1:
        everything = wl.load(parts.tile(0, 0, (8, 256)), cache="coherent")
        wl.store(out.tile(0, (256,)), everything.sum(0, keepdims=False))


def test_a_coherent_store_is_complete_before_the_atomic_that_announces_it(target):
    x, out = counting(6, 8, 256), np.zeros(256, np.float32)
    program = wavec.compile(sum_in_last_workgroup, target=target)
    program.launch(x, np.zeros((6, 256), np.float32), np.zeros(1, np.int32), out, grid=6)
    np.testing.assert_array_equal(out, x.sum((0, 1)))
    # The emulator completes an access as it is issued, so only the code shows the order.
    events = " ".join(re.findall(r"buffer_store|vmcnt\(0\)|s_barrier|buffer_atomic", program.asm))
    assert "buffer_store vmcnt(0) s_barrier" in events.partition("buffer_atomic")[0]


@wl.kernel(waves=4)
def spread(source: wl.Tensor, out: wl.Tensor, CACHE: wl.Const):
    gathered = wl.gather(source, 3 - wl.arange(4), cache=CACHE)
    wl.store(out.tile(0, 0, (256, 4)), gathered + wl.load(source.at(1), cache=CACHE))


@pytest.mark.parametrize("cache", [None, "coherent"])
def test_waves_agree_on_a_coherent_load_by_way_of_lds(cache):
    program, out = wavec.compile(spread, CACHE=cache), np.zeros((256, 4), np.float32)
    program.launch(counting(4), out, grid=1)
    assert (out == [6, 5, 4, 3]).all()
    assert bool(program.stats["lds_bytes"]) == bool(cache)
