"""No Python number narrows a result, and conversions round and saturate as they are asked to."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec.lang import dtypes

ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero")
FLOATS = [dtype for dtype in dtypes.ALL if dtype.is_float]
FP8 = [dtype for dtype in FLOATS if dtype.bits == 8 and dtype is not wl.e8m0]


@wl.kernel(waves=1)
def apply(out: wl.Tensor, a: wl.Tensor, b: wl.Tensor, FUNCTIONS: wl.Const):
    tiles = [wl.load(each.tile(0, (256,))) for each in (a, b) if each is not None]
    for place, function in enumerate(FUNCTIONS):
        wl.store(out[place].tile(0, (256,)), function(*tiles))


def evaluate(functions, a, b=None, dtype=np.float64, target="gfx942"):
    out = np.zeros((len(functions), len(a)), dtype)
    wavec.compile(apply, target=target, FUNCTIONS=functions).launch(out, a, b, grid=1)
    return out


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_limits_of_floats(dtype):
    info = ml_dtypes.finfo(dtype.numpy)
    assert (dtype.mantissa_bits, dtype.least_exponent, dtype.highest) == (
        info.nmant,
        info.minexp,
        float(info.max),
    )


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [
        (wl.f16, 0.1, wl.f16),
        (wl.f16, -math.inf, wl.f16),
        (wl.f16, 2.0**-24, wl.f16),
        (wl.f16, 65504, wl.f16),
        (wl.f16, 1e5, wl.f32),
        (wl.f16, 70000, wl.f32),
        (wl.f16, 1e-6, wl.f32),
        (wl.bf16, 1e39, wl.f64),
        (wl.f32, 3.4028235e38, wl.f32),
        (wl.f32, 1e-40, wl.f32),
        (wl.f32, 1e-50, wl.f64),
        (wl.i32, 1e39, wl.f64),
        (wl.fp8_e4m3, math.inf, wl.f32),
        (wl.fp4, math.nan, wl.f32),
        (wl.u8, 256, wl.i32),
        (wl.f32, 10**30, wl.f32),
    ],
)
def test_a_number_that_does_not_fit_widens(dtype, number, result):
    assert dtypes.promote_weakly(dtype, number) is result


def test_numbers_meet_narrow_tiles():
    x, n = np.float16([0.001, -11.39, 2.7, 0]), np.int32([100_000, 999_999_999, 2**24 + 1, -1])
    functions = {
        lambda x, n: x * 100000.0: x * np.float64(1e5),
        lambda x, n: x + 1e-8: x + np.float64(1e-8),
        lambda x, n: wl.sigmoid(x): np.float16(1 / (1 + np.exp(-np.float64(x)))),
        lambda x, n: x**3: np.float16(np.float64(x) ** 3),
        lambda x, n: x * wl.where(n > 100_000, 1, n): np.float16(x * np.where(n > 100_000, 1, n)),
        lambda x, n: wl.floor(n) - 2**24: n - 2**24,
        lambda x, n: n < 1e9: n < 1e9,
        lambda x, n: n == 2.0**24: n == 2.0**24,
        lambda x, n: -0.5 < n: n > -0.5,  # noqa: SIM300
        lambda x, n: int(n.to(wl.u8)[0]) + 200: np.full(4, 360),
        lambda x, n: n.to(wl.u8) << (n & 15): np.uint8(n) << (n & 15),
        lambda x, n: wl.clamp(n.to(wl.bf16), 0, 65504).to(wl.f16, saturate=True): n.clip(0, 65504),
        lambda x, n: wl.full(256, 1e39): np.full(4, 1e39),
        lambda x, n: wl.isnan(max(x[3] / x[3], 1.0)): np.ones(4),
    }
    np.testing.assert_allclose(evaluate(list(functions), x, n), list(functions.values()), rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "other", "result"),
    [
        (wl.f16, -1e9, wl.f32),
        (wl.f16, -math.inf, wl.f16),
        (wl.fp8_e4m3, -math.inf, wl.f32),
        (wl.i32, 0.5, wl.f32),
        (wl.i32, 2.0, wl.i32),
        (wl.u8, -1, wl.i32),
        (wl.bool_, 1, wl.bool_),
    ],
)
def test_other_is_not_narrowed(dtype, other, result):
    @wl.kernel(waves=1)
    def kernel(x: wl.Tensor, out: wl.Tensor):
        tile = wl.load(x.tile(0, (4,)), mask=wl.arange(4) > 0, other=other)
        assert tile.dtype is result
        wl.store(out.tile(0, (4,)), tile)

    wavec.compile(kernel).launch(np.zeros(3, dtype.numpy), out := np.zeros(4), grid=1)
    assert out.tolist() == [other, 0, 0, other]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fnuz", "uint8", "int8"])
def test_carried_and_merged_numbers_have_32_bits(dtype):
    @wl.kernel(waves=1)
    def kernel(x: wl.Tensor, out: wl.Tensor):
        total, tile, latest = 0, 0, 0
        for i in range(x.shape[0]):
            total += x[i]
            tile += wl.load(x.tile(i, (1,)))
            latest = x[i]
        out[0], out[1], out[2] = total, tile.item(), latest + 2049 - 2048
        out[3] = (101 if x.shape[0] else x[0]) * 101

    out = np.zeros(4)
    wavec.compile(kernel, target="gfx942").launch(np.full(800, 3, dtype), out, grid=1)
    assert out.tolist() == [2400, 2400, 4, 10201]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_division_is_numpys(dtype):
    values = [0, -0.0, 1, -1, 0.1, -0.1, 2, -7, 6e4, 1e-3, 5.5, np.inf, -np.inf, np.nan]
    a, b = (each.ravel().astype(dtype) for each in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = np.array([a // b, a % b])
    found = evaluate([lambda a, b: a // b, lambda a, b: a % b], a, b, dtype)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64])
def test_zero_divisors_and_long_shifts_are_numpys(dtype):
    values = np.array([0, 1, 7, 8, 31, 32, 33, 64, 100, -1, -100]).astype(dtype)
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    functions = [lambda a, b: a // b, lambda a, b: a % b, lambda a, b: a << b, lambda a, b: a >> b]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(functions, a, b, dtype), [each(a, b) for each in functions])


def test_narrow_floats_saturate(target):
    x = np.float32([1, 239, 250, 470, 500, -1e4, 6e4, 7e4, -3e38, np.inf, -np.inf, np.nan])
    functions = [lambda x, dtype=dtype: x.to(dtype) for dtype in FP8]
    functions += [lambda x, dtype=dtype: x.to(dtype, saturate=False) for dtype in FP8]
    functions += [lambda x: x.to(wl.f16, saturate=True), lambda x: wl.full(256, 1e9, wl.fp8_e4m3)]
    expected = [x.clip(dtype.lowest, dtype.highest).astype(dtype.numpy) for dtype in FP8]
    expected += [
        *(x.astype(dtype.numpy) for dtype in FP8),
        np.float16(x.clip(-65504, 65504)),
        np.full(12, 448),
    ]
    np.testing.assert_array_equal(
        evaluate(functions, x, target=target), [np.float64(each) for each in expected]
    )
    stored = evaluate([lambda x: x], x, dtype=ml_dtypes.float8_e4m3fnuz, target=target)
    np.testing.assert_array_equal(np.float32(stored[0]), np.float32(expected[2]))


def test_integers_saturate_when_asked():
    x = np.float32([-3e9, -129, -128.6, -0.5, 126.5, 127.5, 300, 3e9, np.inf])
    functions = [lambda x: x.to(wl.i8, "nearest_even", True), lambda x: x.to(wl.u32, saturate=True)]
    functions.append(lambda x: x.to(wl.i32, saturate=True).to(wl.u8, saturate=True))
    wide = np.trunc(np.float64(x))
    expected = [np.rint(x).clip(-128, 127), wide.clip(0, 2**32 - 1), wide.clip(0, 255)]
    np.testing.assert_array_equal(evaluate(functions, x), expected)


def test_a_clamped_tile_is_not_clamped_again():
    def instructions(function):
        program = wavec.compile(apply, target="gfx942", FUNCTIONS=[function])
        program.launch(np.zeros((1, 4), np.float32), np.zeros(4, np.float32), None, grid=1)
        return program.stats["instructions"]

    def convert(limit, saturate):
        return instructions(lambda x: wl.clamp(x, -limit, limit).to(wl.fp8_e4m3fnuz, saturate=saturate))

    assert convert(240, False) == convert(240, True) < convert(256, True)


def rounded(number, dtype, rounding):
    size, step = abs(Fraction(number)), Fraction(1)
    if dtype.is_float and size:
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        step = Fraction(2) ** (max(exponent, dtype.least_exponent) - dtype.mantissa_bits)
    whole = {"nearest_even": round, "toward_zero": int, "nearest_away": lambda x: int(x + Fraction(1, 2))}
    size = whole[rounding](size / step) * step
    if size > dtype.highest:
        size = dtype.highest if dtype.bits <= 8 or rounding == "toward_zero" else math.inf
    return math.copysign(size, number)


@pytest.mark.parametrize("source", ["float16", "float32", "float64", "int16", "int32", "int64", "uint64"])
def test_every_rounding_is_honoured(source):
    is_float = "float" in source
    ties = [
        ((1 << bits) + odd) << shift
        for bits in (2, 3, 4, 8, 11, 24)
        for odd in (1, 3)
        for shift in (0, 5, 38)
    ]
    numbers = [sign * (tie + nudge) for tie in ties for nudge, sign in ((0, 1), (0, -1), (1, 1), (-1, -1))]
    if is_float:
        numbers = [*numbers, *(each * 2.0**-18 for each in numbers[:80]), 0.5, -2.5, 2.7, 3 * 2.0**-25]
    limits = (np.finfo if is_float else np.iinfo)(source)
    x = np.array([each for each in numbers if float(limits.min) <= each <= float(limits.max)], source)
    targets = [
        wl.f32,
        wl.f16,
        wl.bf16,
        wl.fp8_e4m3,
        wl.fp8_e5m2fnuz,
        *[wl.fp4, wl.i64] * (source == "float32"),
    ]
    cases = [(dtype, rounding) for dtype in targets for rounding in ROUNDINGS]
    found = evaluate([lambda x, case=case: x.to(*case) for case in cases], x)
    for case, row in zip(cases, found, strict=True):
        assert row.tolist() == [rounded(number, *case) for number in x.tolist()], case


@wl.kernel(waves=1)
def quotients(out: wl.Tensor, dividends: wl.Tensor, divisors: wl.Tensor):
    """By lanes, and by the scalar unit in a loop."""
    row = wl.workgroup()
    divisor = divisors[row]
    wl.store(out[0, row].tile(0, (64,)), wl.load(dividends[row].tile(0, (64,))) // divisor)
    for place in range(dividends.shape[1]):
        out[1, row, place] = dividends[row, place] // divisor


def test_integer_division_is_exact_beside_each_multiple():
    near_powers = [(1 << power) + step for power in range(1, 33) for step in (-1, 0, 1)]
    divisors = np.array([*near_powers[:-2], 641, 6700417, 1000003])[:, None]
    most = ((1 << 32) - 1) // divisors
    multiples = np.hstack([most, most - 1, most // 3, most * 0 + 1]) * divisors
    dividends = np.hstack([multiples - 1, multiples, multiples + 1, most * 0 - 1]).astype(np.uint32)
    out = np.zeros((2, *dividends.shape), np.uint32)
    wavec.compile(quotients).launch(out, dividends, divisors[:, 0].astype(np.uint32), grid=len(divisors))
    np.testing.assert_array_equal(out, [dividends // divisors] * 2)
