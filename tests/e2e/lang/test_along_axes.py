"""Scans, folds, sorting and indexing along an axis, against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import wavec
import wavec.lang as wl
from tests.e2e.lang import numpy_lang
from wavec.targets import TARGET_NAMES

# Axes within a thread, across lanes and across waves, with odd and with padded sizes.
CASES = [
    ((2048,), 0, 4),
    ((8, 96), 1, 2),
    ((96, 8), 0, 4),
    ((3, 100), 1, 1),
    ((4, 16, 8), 1, 2),
    ((64, 1), 1, 1),
]
each_case = pytest.mark.parametrize(
    ("shape", "axis", "waves", "target"),
    [(*case, name) for case, name in zip(CASES, itertools.cycle(TARGET_NAMES))],
)


def check(function, x, waves=2, target="gfx942"):
    """`function` takes the language and a tile, and gives a list of tiles."""
    expected = [np.asarray(each) for each in function(numpy_lang, numpy_lang.tile(x))]
    shape, room = x.shape, max(each.size for each in expected)
    wide = np.float64 if x.dtype.kind not in "iub" else np.int64

    @wl.kernel(waves=waves)
    def kernel(x: wl.Tensor, out: wl.Tensor):
        results = function(wl, wl.load(x.tile(*[0] * len(shape), shape)))
        for place, (result, (sizes, strides)) in enumerate(zip(results, geometry, strict=True)):
            assert result.shape == sizes
            offsets = sum([wl.iota(sizes, axis) * stride for axis, stride in enumerate(strides)])
            wl.store(out.at(place, offsets), result)

    geometry = [
        (each.shape, [int(np.prod(each.shape[n + 1 :])) for n in range(each.ndim)]) for each in expected
    ]
    out = np.zeros((len(expected), room), wide)
    with wavec.use("emulator", strict=True):
        wavec.compile(kernel, target=target).launch(x, out, grid=1)
    for place, each in enumerate(expected):
        found, wanted = out[place, : each.size].reshape(each.shape), each.astype(wide)
        np.testing.assert_array_equal(found, wanted, err_msg=f"result {place}")
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[found == 0]))


def numbers(shape, dtype=np.int32):
    """With many ties, and for floats both zeros, both infinities and NaNs."""
    generator = np.random.default_rng(0)
    values = generator.integers(-20, 20, shape).astype(dtype)
    if values.dtype.kind in "iu":
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        special = [0.0, -0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 0.25]
    values.flat[generator.permutation(values.size)[: len(special)]] = np.array(special, dtype)
    return values


def compose(first, second):
    """Of two affine maps. It does not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


@each_case
def test_scans_and_folds(shape, axis, waves, target):
    def results(wl, x):
        maps = x | 1, x >> 1
        forward, backward = (
            wl.associative_scan(compose, maps, axis, reverse)[1] for reverse in (False, True)
        )
        return [wl.cumsum(x, axis), forward, backward, *wl.reduce(compose, maps, axis)]

    check(results, numbers(shape), waves, target)


def test_a_scan_may_branch_mix_types_and_use_the_kernels_scalars(target):
    def results(wl, x):
        limit = x.max()

        def segmented(so_far, new):
            if new[0]:
                return new
            return so_far[0], min(so_far[1] + new[1], limit), so_far[2] + new[2]

        scanned = wl.associative_scan(segmented, (x % 16 == 0, x & 3, x.to(wl.f64)), 0)
        return [
            *scanned,
            wl.reduce(max, x, 0),
            wl.cumsum(x.to(wl.bf16), 0, reverse=True),
            wl.cumsum(x > 0, 0),
        ]

    check(results, np.random.default_rng(0).integers(1, 40, 256, np.int32), target=target)


@each_case
def test_sorting(shape, axis, waves, target):
    def results(wl, x):
        top = wl.top_k(x, min(5, shape[-1]))
        return [wl.sort(x, axis), wl.argsort(x, axis, descending=True), *top, x.argmax(axis), x.argmin()]

    check(results, numbers(tuple(min(size, 512) for size in shape), np.float32), waves, target)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint32", "int64", "uint64", ml_dtypes.bfloat16, "float64", "float8_e5m2"]
)
def test_sorting_every_kind_of_element(dtype):
    def results(wl, x):
        return [wl.sort(x, descending=True), wl.argsort(x), *wl.top_k(x, 2), x.argmin(1, keepdims=False)]

    check(results, numbers((4, 8), dtype), waves=1)


def test_top_k_of_more_than_a_wave_holds():
    check(lambda wl, x: wl.top_k(x, 100), numbers((256,), np.float16), waves=4)


@each_case
def test_gathers(shape, axis, waves, target):
    def results(wl, x):
        indices = x % (2 * shape[axis] + 2) - shape[axis] - 1
        few = indices[(*[slice(None)] * axis, slice(2))]
        return [wl.take_along_axis(x, each, axis) for each in (indices, few)] + [
            wl.flip(x, axis),
            wl.flip(x > 0),
        ]

    check(results, np.random.default_rng(0).integers(0, 10000, shape, np.int32), waves, target)


def test_slices(target):
    def results(wl, x):
        steps = [x[::3], x[::-1, 50:2:-7], x[1::2, ::-2], x[5, 17:], wl.share(x)[2:5, 1:]]
        return [x[:, 1:] - x[:, :-1], x[:, 3:].sum(1), wl.concatenate([x[:, 1:], x[:, :1]], 1), *steps]

    check(results, numbers((8, 64)), target=target)


def test_run_time_indices(target):
    def results(wl, x):
        i, some = x.sum() % 4, x[0, 0, :8] % 4
        whole = [x[i], x[:, :, -1 - i], x[i, 2, i + 9], x[:, some], x[0, :, some], x[i, :, some[:, None] * 5]]
        return [*whole, x[some, :, some * 3], x[:, some[:, None], some]]

    check(results, numbers((4, 6, 32)), target=target)


def test_stacks_and_reductions_over_several_axes(target):
    def results(wl, x):
        stacked = [wl.stack([x, x + 1, -x], axis) for axis in (0, -1)] + [wl.stack([x.min(), 7, x.max()])]
        return [*stacked, x.sum((0, 2)), x.max((-1, 1), keepdims=False), wl.histogram(x, 17)]

    check(results, numbers((4, 6, 32)), target=target)


def test_arrays_in_lds(target):
    def results(wl, x):
        array, start = wl.lds_array((10, 24), wl.i32), x.sum() % 3
        zeroed = wl.load(array.tile(0, 0, (16, 32)), other=5)
        wl.store(array.tile(start, 8 * start - 8, (8, 32)), x)
        for step in range(start + 2):
            wl.atomic_add(array.at(x % 11, x % 23), step + 1, mask=x > -5)
            wl.atomic_max(array[step].tile(0, (32,)), array[step + 1, 3])
        old = wl.atomic_exchange(array.T[2:].tile(1, 0, (4, 8)), x[:4, :8])
        ticket = wl.atomic_add(array.at(start, 0), 100)
        wl.store(array[:, ::2].tile(0, 0, (8, 32)), x + ticket, mask=x < 0)
        reshaped = wl.load(array.reshape(-1, 8).tile(start, 0, (16, 8)))
        return [zeroed, old, reshaped, wl.load(array.tile(0, 0, (10, 24))), array[x[0] % 12, start]]

    check(results, numbers((8, 32)), waves=4, target=target)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "i64"])
def test_an_array_is_zeroed_each_time(dtype):
    def results(wl, x):
        total = wl.full((12,), 0, wl.f64)
        for step in range(3):
            sums = wl.lds_array(12, getattr(wl, dtype))
            wl.atomic_add(sums.at((x + step) % 12), x % 3)
            total = total * 2 + wl.load(sums.tile(0, (12,)))
        return [total]

    check(results, np.arange(128, dtype=np.int32))


def test_an_mma_refuses_a_padded_size():
    @wl.kernel
    def kernel(x: wl.Tensor):
        block = wl.load(x.tile(0, 0, (272, 16)))
        wl.store(x.tile(0, 0, (272, 16)), block @ block[:16])

    with pytest.raises(wavec.CompileError, match=r"power of two times at most 15, not \[272, 16\]"):
        wavec.compile(kernel).bind(np.zeros((16, 16), np.float16), grid=1)


def assembly(kernel, target):
    return wavec.compile(kernel, target=target).bind(*np.zeros((2, 64, 64), np.float32), grid=1).binary.asm


def test_a_short_scan_reaches_its_users_with_no_barrier(target):
    @wl.kernel
    def kernel(x: wl.Tensor, out: wl.Tensor):
        sums = wl.cumsum(wl.load(x[0].tile(0, (64,))), 0)
        wl.store(out.tile(0, 0, (64, 64)), (sums[:, None] - sums) * sums[-1])

    text = assembly(kernel, target)
    assert "row_shr" in text and "s_barrier" not in text and "ds_write" not in text


def test_an_array_is_read_wide_and_its_sums_share_a_barrier(target):
    @wl.kernel
    def kernel(x: wl.Tensor, out: wl.Tensor):
        sums = wl.lds_array((32, 64), wl.f32)
        for row in range(x.shape[0]):
            values = wl.load(x.tile(row, 0, (4, 64)))
            wl.atomic_add(sums.at(values.to(wl.i32), wl.arange(64)), values)
        wl.store(out.tile(0, 0, (16, 64)), wl.load(sums.tile(x.shape[1] % 16, 0, (16, 64))))

    text = assembly(kernel, target)
    assert "ds_read_b128" in text and "ds_add_f32" in text and text.count("s_barrier") == 2


def test_an_mma_takes_a_regular_slice_of_a_padded_tile():
    @wl.kernel(waves=1)
    def kernel(x: wl.Tensor, out: wl.Tensor):
        ones = wl.full((16, 16), 1, wl.f16)
        wl.store(out.tile(0, 0, (16, 16)), wl.mma(ones, ones, wl.load(x.tile(0, 0, (17, 16)))[1:]))

    x, out = np.arange(17 * 16, dtype=np.float32).reshape(17, 16), np.zeros((16, 16), np.float32)
    wavec.compile(kernel).launch(x, out, grid=1)
    np.testing.assert_array_equal(out, x[1:] + 16)
