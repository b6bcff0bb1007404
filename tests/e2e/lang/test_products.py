"""Pipelined loops of products, whose last trip is peeled, and the stores of their results."""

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
def test_any_number_of_trips(target, stages, prefetch):
    a, b = (small_integers((SIDE, 6 * DEPTH), seed) for seed in (1, 2))
    bounds = np.int32([(0, 0), (2, 5), (1, 65), (0, 128), (1, 6 * DEPTH - 1), (0, 3 * DEPTH)])
    out = np.zeros((len(bounds), SIDE, SIDE), np.float32)
    kernel = wavec.compile(partial_products, target=target, STAGES=stages, PREFETCH=prefetch)
    kernel.launch(a, b, bounds, out)
    for (first, stop), found in zip(bounds, out, strict=True):
        columns = slice(first * DEPTH, -(-stop // DEPTH) * DEPTH)
        np.testing.assert_array_equal(found, 7 + np.float32(a[:, columns]) @ b[:, columns].T)


@pytest.mark.parametrize(("target", "depth"), [("gfx950", 32), ("gfx942", 16)])
def test_large_sums_take_their_last_two_trips_together(target, depth):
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
    for trips, found in enumerate(out):
        np.testing.assert_array_equal(found, 7 + np.float32(a[:, : trips * depth]) @ b[:, : trips * depth].T)


def test_a_loop_with_no_trips_multiplies_no_infinity_by_zero():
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
