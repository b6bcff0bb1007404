"""The online softmax, split-K and the orders of workgroups."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec import orders


@wl.kernel(waves=2, grid=lambda: 1)
def softmax_times(
    scores: wl.Tensor, values: wl.Tensor, out: wl.Tensor, lse: wl.Tensor, scale: wl.f32, SCALE: wl.Const
):
    softmax = wl.OnlineSoftmax((32, 32), values.dtype, scale if SCALE == "at run time" else SCALE)
    for start in range(0, scores.shape[1], 32):
        hidden = start + wl.arange(32) >= wl.arange(32)[:, None] * 4  # the first row sees nothing
        tile, block = wl.load(scores.tile(0, start, (32, 32))), wl.load(values.tile(start, 0, (32, 32)))
        softmax.add(tile, block, hidden)
    wl.store(out.tile(0, 0, (32, 32)), softmax.result())
    wl.store(lse.tile(0, (32,)), softmax.log_sum_exp())


@pytest.mark.parametrize(
    ("target", "dtype", "scale", "tolerance"),
    [
        ("gfx942", ml_dtypes.bfloat16, 0.25, 2**-7),
        ("gfx90a", np.float16, None, 2**-9),
        ("gfx90a", np.float16, -1e-50, 2**-9),  # which float32 rounds to zero
        ("gfx950", np.float32, "at run time", 2**-12),
        ("gfx950", ml_dtypes.float8_e4m3fn, "at run time", 2**-3),
        ("gfx942", ml_dtypes.float8_e4m3fnuz, "at run time", 2**-3),
        ("gfx942", ml_dtypes.float8_e5m2fnuz, 0.25, 2**-2),
    ],
)
def test_online_softmax(target, dtype, scale, tolerance):
    random, program = np.random.default_rng(0), wavec.compile(softmax_times, target=target, SCALE=scale)
    values = random.uniform(-1, 1, (128, 32)).astype(dtype)
    noise, ramp = random.normal(size=(32, 128)), np.arange(128)
    factors = (0.25, 0.0, -0.5) if scale == "at run time" else (scale or 1.0,)
    for factor, scores in itertools.product(factors, (noise, noise + ramp, noise - ramp, noise * 1e6)):
        scores, out, lse = scores.astype(np.float32), np.ones((32, 32), np.float32), np.ones(32, np.float32)
        program.launch(scores, values, out, lse, factor)
        logits = np.where(ramp >= 4 * np.arange(32)[:, None], -np.inf, scores.astype(float) * factor)[1:]
        expected = np.logaddexp.reduce(logits, axis=1)
        assert (out[0] == 0).all() and lse[0] == -np.inf
        np.testing.assert_allclose(lse[1:], expected, rtol=1e-5, atol=1e-5)
        weighted = np.exp(logits - expected[:, None]) @ values.astype(float)
        np.testing.assert_allclose(out[1:], weighted, atol=tolerance)


@wl.kernel
def column_sums(x: wl.Tensor, parts: wl.Tensor, arrivals: wl.Tensor, out: wl.Tensor):
    tile, total = wl.workgroup(0), wl.zeros((2, 64))
    for row in range(*wl.split_of(0, x.shape[0], 2), 2):
        total += wl.load(x.tile(row, tile * 64, (2, 64)))
    is_last, total = wl.join_splits(total, parts[tile], wl.workgroup(1), arrivals.at(tile))
    if is_last:
        wl.store(out.tile(tile * 64, (64,)), total.sum(0))


@pytest.mark.parametrize("splits", [1, 3, 19])
def test_the_last_split_joins_them_and_resets_the_counter(target, splits):
    x = np.random.default_rng(0).integers(-9, 9, (29, 100)).astype(np.float32)
    parts, arrivals = np.full((2, splits, 2, 64), np.nan, np.float32), np.zeros(2, np.int32)
    out = np.zeros(100, np.float32)
    wavec.compile(column_sums, target=target).launch(x, parts, arrivals, out, grid=(2, splits))
    assert (out == x.sum(0)).all() and not arrivals.any()


def test_orders_are_bijections():
    for count, chiplets, run in itertools.product(range(1, 70), (1, 6, 8), (None, 1, 3, 4, 100)):
        numbers = [orders.by_chiplet(number, count, chiplets, min, run) for number in range(count)]
        assert sorted(numbers) == list(range(count))
    for rows, columns, group in itertools.product(range(1, 10), range(1, 6), (1, 4, 20)):
        tiles = [orders.in_groups(number, rows, columns, group, min) for number in range(rows * columns)]
        assert sorted(tiles) == list(np.ndindex(rows, columns))


@wl.kernel(waves=1)
def places(out: wl.Tensor, rows: wl.i32, columns: wl.i32):
    found = *wl.place_in_grid(columns, run=2), *wl.grouped_tile(rows, columns)
    for position, coordinate in enumerate(found):
        out[wl.workgroup(), position] = coordinate


def test_neighbours_share_a_chiplet():
    out = np.zeros((35, 4), np.int32)
    wavec.compile(places, target="gfx942").launch(out, 7, 5, grid=35)
    assert sorted(map(tuple, out[:, :2])) == sorted(map(tuple, out[:, 2:])) == list(np.ndindex(7, 5))
    assert (out[::8, 0] * 5 + out[::8, 1]).tolist() == [0, 1, 16, 17, 32]
    assert out[::8, 2:].tolist() == [[0, 0], [1, 0], [2, 0], [3, 0], [0, 1]]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: wl.OnlineSoftmax(16, wl.f16), "rows and columns"),
        (lambda x: wl.OnlineSoftmax((16, 16), wl.i8), "floats of 8 to 32 bits"),
        (lambda x: wl.OnlineSoftmax((16, 16), wl.f16).add(wl.zeros((32, 16)), None), "scores of 16 rows"),
        (lambda x: wl.grouped_tile(4, 0), "`columns` must be a positive integer"),
        (lambda x: wl.split_of(9, 0, -1), "steps of a positive integer"),
        (lambda x: wl.sum_splits(x, 0, 0, (4, 4)), "a tensor of splits"),
        (lambda x: wl.join_splits(wl.zeros((4, 4)), x, 0, x.at(0, 0)), "one more axis"),
    ],
)
def test_misuse_is_an_error_at_the_callers_line(use, message):
    @wl.kernel
    def misuse(x: wl.Tensor[wl.f32, 2]):
        use(x)

    with pytest.raises(wavec.CompileError, match=message) as caught:
        wavec.compile(misuse)
    assert caught.value.location.file == __file__
