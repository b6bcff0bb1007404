"""Pipelined loops of MMAs, with their prologues and epilogues, and the stores of their results."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import wavec
import wavec.lang as wl

SIDE, DEPTH = 64, 64


def small_integers(shape, seed):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float16)


@wl.kernel(grid=1)
def partial_products(
    a: wl.Tensor, b: wl.Tensor, bounds: wl.Tensor, out: wl.Tensor, STAGES: wl.Const, PREFETCH: wl.Const
):
    for case in range(bounds.shape[0]):
        total = wl.full((SIDE, SIDE), 7.0)
        for k in wl.pipeline(bounds[case, 0] * DEPTH, bounds[case, 1], DEPTH, stages=STAGES):
            left, window = wl.stage(a.tile(0, k, (SIDE, DEPTH))), b.tile(0, k, (SIDE, DEPTH))
            right = wl.load(window, prefetch=True) if PREFETCH else wl.stage(window)
            total = wl.mma(left, right.T, total)
        wl.store(out[case].tile(0, 0, (SIDE, SIDE)), total)


@pytest.mark.parametrize(
    ("target", "stages", "prefetch"),
    [("gfx950", 2, False), ("gfx950", 3, True), ("gfx942", 2, True), ("gfx90a", 1, False)],
)
def test_any_number_of_iterations(target, stages, prefetch):
    a, b = (small_integers((SIDE, 6 * DEPTH), seed) for seed in (1, 2))
    bounds = np.int32([(0, 0), (2, 5), (1, 65), (0, 128), (1, 6 * DEPTH - 1), (0, 3 * DEPTH)])
    out = np.zeros((len(bounds), SIDE, SIDE), np.float32)
    kernel = wavec.compile(partial_products, target=target, STAGES=stages, PREFETCH=prefetch)
    kernel.launch(a, b, bounds, out)
    for (first, stop), found in zip(bounds, out, strict=True):
        columns = slice(first * DEPTH, -(-stop // DEPTH) * DEPTH)
        np.testing.assert_array_equal(found, 7 + np.float32(a[:, columns]) @ b[:, columns].T)


@pytest.mark.parametrize(("target", "depth"), [("gfx950", 32), ("gfx942", 16)])
def test_two_peeled_iterations_of_large_sums(target, depth):
    @wl.kernel(grid=5)
    def kernel(a: wl.Tensor, b: wl.Tensor, out: wl.Tensor):
        total = wl.full((256, 256), 7.0)
        for k in wl.pipeline(0, wl.workgroup(0) * depth, depth, stages=3):
            left, right = (wl.stage(each.tile(0, k, (256, depth))) for each in (a, b))
            total = wl.mma(left, right.T, total)
        wl.store(out[wl.workgroup(0)].tile(0, 0, (256, 256)), total)

    a, b = (small_integers((256, 6 * depth), seed) for seed in (1, 2))
    out = np.zeros((5, 256, 256), np.float16)
    wavec.compile(kernel, target=target).launch(a, b, out)
    for count, found in enumerate(out):
        np.testing.assert_array_equal(found, 7 + np.float32(a[:, : count * depth]) @ b[:, : count * depth].T)


def test_a_loop_with_no_iterations_multiplies_no_infinity_by_zero():
    @wl.kernel(grid=1)
    def kernel(a: wl.Tensor, out: wl.Tensor, stop: wl.i32):
        total, huge = wl.full((SIDE, SIDE), 7.0), wl.full((DEPTH, SIDE), float("inf"), wl.f16)
        for k in wl.pipeline(0, stop, DEPTH, stages=3):
            total = wl.mma(wl.stage(a.tile(0, k, (SIDE, DEPTH))), huge, total)
        wl.store(out.tile(0, 0, (SIDE, SIDE)), total)

    out = np.zeros((SIDE, SIDE), np.float32)
    wavec.compile(kernel, target="gfx950").launch(small_integers((SIDE, DEPTH), 1), out, 0)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("dtype", "side"), [(bfloat16, 16), (bfloat16, 32), (np.float32, 32), (np.int8, 16)], ids=str
)
def test_gfx950_regroups_a_product_for_its_store_without_lds(dtype, side):
    @wl.kernel(waves=1, grid=1)
    def kernel(a: wl.Tensor, b: wl.Tensor, out: wl.Tensor):
        left, right = (wl.stage(each.tile(0, 0, (SIDE, 32))) for each in (a, b))
        wl.store(out.tile(0, 0, (SIDE, SIDE)), wl.mma(left, right.T, instruction=side))

    a, b, out = small_integers((SIDE, 32), 1), small_integers((SIDE, 32), 2), np.zeros((50, SIDE), dtype)
    compiled = wavec.compile(kernel, target="gfx950")
    assembly = compiled.bind(a, b, out).binary.asm
    assert "v_permlane16_swap" in assembly
    assert "ds_write" not in assembly
    compiled.launch(a, b, out)
    np.testing.assert_array_equal(out.astype(np.float32), (a @ b.T)[:50])


@pytest.mark.parametrize(("rows", "depth", "row_sums"), [(64, 32, True), (16, 128, False)])
def test_a_prefetched_operand_beside_a_staged_one(rows, depth, row_sums):
    @wl.kernel(grid=1)
    def kernel(a: wl.Tensor, b: wl.Tensor, out: wl.Tensor):
        total, sums = wl.zeros((rows, SIDE)), wl.zeros((rows, 1))
        for k in wl.pipeline(0, a.shape[1], depth):
            left = wl.stage(a.tile(0, k, (rows, depth)))
            total = wl.mma(left, wl.load(b.tile(0, k, (SIDE, depth)), prefetch=True).T, total)
            if row_sums:
                sums += left.sum(1)
        wl.store(out.tile(0, 0, (rows, SIDE)), total + sums)

    a, b = small_integers((rows, 3 * depth), 1), small_integers((SIDE, 3 * depth), 2)
    out = np.zeros((rows, SIDE), np.float32)
    wavec.compile(kernel, target="gfx950").launch(a, b, out)
    np.testing.assert_array_equal(out, np.float32(a) @ b.T + row_sums * a.sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("target", "stages", "step", "dtype"),
    [
        ("gfx942", 1, 16, np.int32),
        ("gfx942", 2, 10**9, np.int32),
        ("gfx950", 4, 2**31 - 1, np.int32),
        ("gfx950", 3, -(10**9), np.int32),
        ("gfx950", 3, 2**62, np.int64),
    ],
)
def test_bounds_near_the_ends_of_their_type(target, stages, step, dtype):
    @wl.kernel(waves=1, grid=1)
    def kernel(a: wl.Tensor, bounds: wl.Tensor, out: wl.Tensor):
        for case in range(bounds.shape[0]):
            total = wl.zeros((16, 16))
            for k in wl.pipeline(bounds[case, 0], bounds[case, 1], step, stages=stages):
                tile = wl.stage(a.tile((k % 7).to(wl.i32) * 16, 0, (16, 16)))
                total = wl.mma(tile, tile.T, total)
            wl.store(out[case].tile(0, 0, (16, 16)), total)

    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    ends = low, low + 17, low // 2, 1, high - 33, high
    ranges = [range(first, stop, step) for first in ends for stop in ends]
    ranges = [each for each in ranges if len(each) < 8]
    a, out = small_integers((7, 16, 16), 1), np.zeros((len(ranges), 16, 16), np.float32)
    bounds = np.array([(each.start, each.stop) for each in ranges], dtype)
    wavec.compile(kernel, target=target).launch(a.reshape(-1, 16), bounds, out)
    for each, found in zip(ranges, out, strict=True):
        np.testing.assert_array_equal(found, sum(a[k % 7] @ a[k % 7].T for k in each), str(each))


@pytest.mark.parametrize(("target", "stages"), [("gfx90a", 1), ("gfx942", 2), ("gfx950", 2), ("gfx950", 3)])
def test_side_work_counts_only_the_iterations_that_exist(target, stages):
    @wl.kernel(grid=5)
    def kernel(a: wl.Tensor, scales: wl.Tensor, out: wl.Tensor):
        total, sums, count, k = wl.full((SIDE, SIDE), 7.0), wl.full((SIDE, 1), 3.0), 5, 32
        for i in wl.pipeline(2, 2 + wl.workgroup(0), stages=stages):
            tile = wl.stage(a.tile(0, k, (SIDE, 32)))
            total += wl.mma(tile, tile.T) * scales[i]
            sums, count, k = sums + (tile.sum(1) + 1), count + i, k + 32
        wl.store(out[wl.workgroup(0)].tile(0, 0, (SIDE, SIDE)), total + sums + count)

    a, scales = small_integers((SIDE, 8, 32), 1), np.arange(8, dtype=np.float32)
    scales[:2] = np.inf  # before the first iteration
    out = np.zeros((5, SIDE, SIDE), np.float32)
    wavec.compile(kernel, target=target).launch(a.reshape(SIDE, -1), scales, out)
    expected = 7 + 3 + 5
    for i, found in enumerate(out, 2):
        np.testing.assert_array_equal(found, expected)
        tile = np.float32(a[:, i - 1])
        expected += tile @ tile.T * i + 1 + tile.sum(1, keepdims=True) + i


@pytest.mark.parametrize(("target", "stages"), [("gfx90a", 1), ("gfx942", 2), ("gfx950", 2), ("gfx950", 3)])
def test_a_lagging_mma_and_its_rescaling(target, stages):
    @wl.kernel(waves=2, grid=4)
    def kernel(q: wl.Tensor, k: wl.Tensor, v: wl.Tensor, out: wl.Tensor):
        queries, total, seen = (
            wl.load(q.tile(0, 0, (SIDE, 32))),
            wl.full((SIDE, 32), 7.0),
            wl.zeros((SIDE, 1)),
        )
        for row in wl.pipeline(32, 32 + wl.workgroup(0) * 32, 32, stages=stages):
            keys, values = (wl.stage(each.tile(row, 0, (32, 32))) for each in (k, v))
            scores = wl.mma(queries, keys.T)
            seen += total.sum(1)
            total = wl.mma(scores.to(wl.f16), values, total * wl.where(scores.max(1) > 20, 0.5, 2.0))
        wl.store(out[wl.workgroup(0)].tile(0, 0, (SIDE, 32)), total + seen)

    q, k, v = (small_integers(shape, seed) for seed, shape in enumerate([(SIDE, 32), *[(5, 32, 32)] * 2]))
    v[0] = np.inf  # before the first iteration
    out = np.zeros((4, SIDE, 32), np.float32)
    wavec.compile(kernel, target=target).launch(q, k.reshape(-1, 32), v.reshape(-1, 32), out)
    total, seen = np.full((SIDE, 32), 7.0), 0
    for found, keys, values in zip(out, k[1:], v[1:], strict=True):
        np.testing.assert_array_equal(found, total + seen)
        scores, seen = np.float32(q) @ keys.T, seen + total.sum(1, keepdims=True)
        total = scores @ values + total * np.where(scores.max(1, keepdims=True) > 20, 0.5, 2.0)


def test_a_rare_mask_on_coordinates_is_tested_on_scalars():
    @wl.kernel(waves=1, grid=1)
    def kernel(cases: wl.Tensor, out: wl.Tensor):
        for case in range(cases.shape[0]):
            first, stop = cases[case, 0], cases[case, 1]
            columns, rows = first + wl.iota((1, 32), 1), wl.iota((4, 1), 0)
            hidden = (columns >= stop) | (columns - rows < -5)
            wl.store(out[case].tile(0, 0, (4, 32)), wl.where(hidden, 1.0, wl.zeros((4, 32)), rare=True))

    low, high = -(2**31), 2**31 - 1
    firsts, stops = (low, -3, -2, 0, high - 31, high - 30), (low, 0, 31, 32, high)
    cases = np.int32([(first, stop) for first in firsts for stop in stops])
    out = np.zeros((len(cases), 4, 32), np.float32)
    compiled = wavec.compile(kernel, target="gfx942")
    compiled.launch(cases, out)
    columns, rows = cases[:, :1, None] + np.arange(32, dtype=np.int32), np.int32([[0], [1], [2], [3]])
    np.testing.assert_array_equal(out, (columns >= cases[:, 1:, None]) | (columns - rows < -5))


def test_padding_in_lds_costs_no_resident_workgroup():
    @wl.kernel(grid=1)
    def kernel(a: wl.Tensor, b: wl.Tensor, out: wl.Tensor):
        total = wl.zeros((128, 128))
        for k in wl.pipeline(0, a.shape[1], 64, stages=1):
            total = wl.mma(wl.stage(a.tile(0, k, (128, 64))), wl.stage(b.tile(0, k, (128, 64))).T, total)
        wl.store(out.tile(0, 0, (128, 128)), total)

    a, b, out = small_integers((128, 128), 1), small_integers((128, 128), 2), np.zeros((128, 128), np.float16)
    compiled = wavec.compile(kernel, target="gfx942")
    compiled.launch(a, b, out)
    np.testing.assert_array_equal(out, a @ b.T)
    assert compiled.bind(a, b, out).binary.stats["lds_bytes"] == 32 * 1024


@pytest.mark.parametrize(("start", "size"), [(32, 64), (16, 64), (8, 32)])
def test_a_slice_of_lds_that_cuts_through_a_digit(start, size):
    @wl.kernel(grid=1)
    def kernel(a: wl.Tensor, out: wl.Tensor):
        part = wl.load(wl.stage(a.tile(0, 0, (SIDE, 96)))[:, start : start + size])
        wl.store(out.tile(0, 0, (SIDE, SIDE)), wl.mma(part, part.T))

    a, out = small_integers((SIDE, 96), 1), np.zeros((SIDE, SIDE), np.float32)
    wavec.compile(kernel, target="gfx942").launch(a, out)
    np.testing.assert_array_equal(out, a[:, start : start + size] @ a[:, start : start + size].T)
