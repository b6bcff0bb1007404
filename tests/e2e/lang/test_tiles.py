"""Operations on tiles, against NumPy."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec.references import mx

SHAPE = (4, 16)
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul]
INTEGER_ONLY = [operator.floordiv, operator.mod, operator.and_, operator.or_, operator.xor]


def evaluate(functions, arrays, dtype, shape, target="gfx950"):
    """The result of each function on tiles that hold the arrays."""
    shapes = [array.shape for array in arrays]

    @wl.kernel(waves=2)
    def kernel(out: wl.Tensor, a: wl.Tensor, b: wl.Tensor = None, c: wl.Tensor = None):
        tiles = [wl.load(t.tile(0, 0, size)) for t, size in zip((a, b, c), shapes, strict=False)]
        for place, function in enumerate(functions):
            wl.store(out[place].tile(0, 0, shape), function(*tiles))

    out = np.zeros((len(functions), *shape), dtype)
    wavec.compile(kernel, target=target).launch(out, *arrays, grid=1)
    return out


def integers(dtype, seed):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(limits.min, limits.max, SHAPE, dtype, endpoint=True)
    values[0] >>= limits.bits - 4
    values[values == 0] = 3
    return values


@pytest.mark.parametrize(
    "dtypes",
    [
        "int8 int8",
        "uint8 int8",
        "uint16 uint16",
        "int32 int32",
        "uint32 uint32",
        "int32 uint32",
        "int64 int16",
    ],
)
def test_integer_operators(dtypes):
    arrays = [integers(dtype, seed) for seed, dtype in enumerate(dtypes.split())]
    unary = [lambda a, b: -a, lambda a, b: ~a, lambda a, b: abs(a), lambda a, b: a >> 3, lambda a, b: a << 2]
    functions = [*COMPARISONS, *ARITHMETIC, *INTEGER_ONLY, *unary, lambda a, b: a // 8 + a % 8 + a % 7]
    expected = [function(*arrays) for function in functions] + [np.maximum(*arrays), np.minimum(*arrays)]
    actual = evaluate([*functions, wl.maximum, wl.minimum], arrays, np.int64, SHAPE)
    np.testing.assert_array_equal(actual, np.array([each.astype(np.int64) for each in expected]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_float_operators(dtype):
    a, b = np.random.default_rng(0).standard_normal((2, *SHAPE)).astype(dtype)
    a[0, :3], b[0, :3] = [np.nan, np.inf, 2], [1, 1, 2]
    functions = [*COMPARISONS, *ARITHMETIC, operator.truediv, lambda a, b: -abs(a), lambda a, b: a**2]
    with np.errstate(invalid="ignore"):
        expected = [function(a, b) for function in functions] + [np.fmax(a, b), np.fmin(a, b), a != a]
    actual = evaluate(
        [*functions, wl.maximum, wl.minimum, lambda a, b: wl.isnan(a)], [a, b], np.float64, SHAPE
    )
    np.testing.assert_array_equal(actual, np.array([each.astype(np.float64) for each in expected]))


def test_functions():
    references = {
        wl.exp: np.exp, wl.log: np.log, wl.sqrt: np.sqrt, wl.tanh: np.tanh, wl.sin: np.sin, wl.cos: np.cos,
        wl.erf: np.vectorize(math.erf), wl.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    }  # fmt: skip
    others = {
        wl.exp2: np.exp2, wl.log2: np.log2, wl.rcp: np.reciprocal, wl.rsqrt: lambda x: x**-0.5,
        wl.floor: np.floor, wl.ceil: np.ceil, wl.rint: np.rint,
    }  # fmt: skip
    x = np.linspace(0.125, 8, 64, dtype=np.float32).reshape(SHAPE)
    expected = [reference(x.astype(np.float64)) for reference in (references | others).values()]
    np.testing.assert_allclose(
        evaluate([*references, *others], [x], np.float32, SHAPE), expected, rtol=2**-21
    )
    fast = [lambda x, function=function: function(x, fast=True) for function in references]
    actual = evaluate(fast, [x], np.float32, SHAPE)
    np.testing.assert_allclose(actual, expected[: len(fast)], rtol=2**-18, atol=2**-18)


def test_rounding_modes(target):
    x = np.array([[1 + 2**-8, -1 - 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-9]], np.float32)
    modes = ("nearest_even", "nearest_away", "toward_zero")
    functions = [lambda x, mode=mode: x.to(wl.bf16, rounding=mode) for mode in modes]
    steps = (abs(evaluate(functions, [x], np.float32, x.shape, target)[:, 0]) - 1) * 2**7
    assert steps.tolist() == [[0, 0, 2, 1], [1, 1, 2, 1], [0, 0, 1, 0]]


def test_conversions(target):
    x = np.linspace(-100, 100, 64, dtype=np.float32).reshape(SHAPE)
    dtypes = [wl.f16, wl.bf16, wl.f64, wl.i8, wl.i64, wl.bool_, wl.fp8_e4m3, wl.fp8_e5m2, wl.fp8_e4m3fnuz]
    functions = [lambda x, dtype=dtype: x.to(dtype) for dtype in dtypes]
    expected = [x.astype(dtype.numpy).astype(np.float32) for dtype in dtypes]
    functions.append(lambda x: (x.bitcast(wl.u32) & 0x7FFF0000).bitcast(wl.f32))
    expected.append((x.view(np.uint32) & 0x7FFF0000).view(np.float32))
    np.testing.assert_array_equal(evaluate(functions, [x], np.float32, SHAPE, target), expected)


def test_wide_products():
    a, b = integers(np.uint32, 0), integers(np.uint32, 1)
    high, low = evaluate([lambda a, b, i=i: wl.mul_wide(a, b)[i] for i in range(2)], [a, b], np.uint64, SHAPE)
    np.testing.assert_array_equal(high << 32 | low, a.astype(np.uint64) * b)


def test_shapes():
    x = np.arange(32 * 96, dtype=np.int32).reshape(32, 96) % 1009
    same = [
        lambda x: x[:16, 32:48],
        lambda x: x.T[-16:, 16:],
        lambda x: x[1::2, 3:67:4],
        lambda x: x[3, None, 16:32] + x[:16, -1, None],
        lambda x: x[:8, :32].reshape(-1, 16),
        lambda x: x[:8, :32].reshape(2, 8, 16).transpose(1, 0, 2).reshape(16, 16),
        lambda x: x.max() - x[:16, :16] + x[2, 5],
    ]
    pairs = {
        lambda x: x.sum(1)[:16] + x.min(0)[:, :16]: x.sum(1)[:16, None] + x.min(0)[:16],
        lambda x: wl.concatenate([x[:16, 8:16], x[16:, :8]], -1): np.hstack([x[:16, 8:16], x[16:, :8]]),
        lambda x: (x > 1000).any(1)[:16] + 2 * (x > 0).all(0, keepdims=False)[:16]: (
            (x > 1000).any(1)[:16, None] + 2 * (x > 0).all(0)[:16]
        ),
        lambda x: wl.where(wl.arange(16) > wl.iota((16, 1), 0), 7, x[:16, :16], rare=True): (
            np.where(np.tri(16), x[:16, :16], 7)
        ),
        lambda x: wl.share(x).T[16:32, :16] + 1: x.T[16:32, :16] + 1,
    }
    expected = [function(x) for function in same] + list(pairs.values())
    np.testing.assert_array_equal(evaluate([*same, *pairs], [x], np.int32, (16, 16)), expected)


def test_small_slices_of_a_large_tile():
    x = np.arange(256 * 96, dtype=np.int32).reshape(256, 96)
    functions = [lambda x: x[:1, :1] + x[255:, 95:], lambda x: x[127:129, 31:33], lambda x: x[70:72, 64:65]]
    expected = [np.broadcast_to(function(x), (2, 2)) for function in functions]
    np.testing.assert_array_equal(evaluate(functions, [x], np.int32, (2, 2)), expected)


def test_narrow_sums_do_not_overflow():
    arrays = [np.full(SHAPE, 60_000, np.float16), np.full(SHAPE, 200, np.uint8)]
    sums = evaluate([lambda a, b: a.sum(), lambda a, b: b.sum()], arrays, np.float32, (1, 1))
    assert sums.ravel().tolist() == [60_000 * 64, 200 * 64]


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "int8", "float8_e4m3fn", "float8_e5m2fnuz"]
)
def test_mma(target, dtype):
    generator = np.random.default_rng(0)
    a, b = generator.integers(-8, 8, (32, 64)), generator.integers(-8, 8, (64, 48))
    arrays = [a.astype(dtype), b.astype(dtype)]
    (product,) = evaluate([lambda a, b: wl.mma(a, b, 5)], arrays, np.int32, (32, 48), target)
    np.testing.assert_array_equal(product, a @ b + 5)


@wl.kernel(waves=1)
def scaled(a: wl.Tensor, a_scale: wl.Tensor, b: wl.Tensor, b_scale: wl.Tensor, out: wl.Tensor):
    left, right = a.packed(wl.fp4).tile(0, 0, (16, 128)), b.packed(wl.fp6_e2m3).tile(0, 0, (32, 128))
    scales = {
        "a_scale": wl.load(a_scale.tile(0, 0, (16, 4))),
        "b_scale": wl.load(b_scale.T.tile(0, 0, (4, 32))),
    }
    wl.store(out.tile(0, 0, (16, 32)), wl.mma(wl.load(left), wl.stage(right).T, **scales))


def test_scaled_mma():
    a, b = np.random.default_rng(0).standard_normal((2, 13, 96), np.float32)
    operands, out = (*mx.quantize(a, "fp4"), *mx.quantize(b, "fp6_e2m3")), np.zeros((13, 13), np.float32)
    wavec.compile(scaled, target="gfx950").launch(*operands, out, grid=1)
    np.testing.assert_array_equal(out, mx.scaled_matmul(*operands, "fp4", "fp6_e2m3"))
    wavec.compile(scaled, target="gfx942").launch(*operands, dequantized := np.zeros_like(out), grid=1)
    np.testing.assert_array_equal(dequantized, out)


@wl.kernel(waves=2)
def repack(x: wl.Tensor, codes: wl.Tensor, out: wl.Tensor, FORMAT: wl.Const):
    window = codes.packed(FORMAT).tile(0, 0, (8, 128))
    wl.store(window, wl.load(x.tile(0, 0, (8, 128))))
    wl.store(out.tile(0, 0, (8, 128)), wl.where(wl.arange(128) == 3, 1.5, wl.load(window)))


@pytest.mark.parametrize("dtype", [wl.fp4, wl.fp6_e2m3, wl.fp6_e3m2], ids=str)
def test_packed_elements_convert_both_ways(target, dtype):
    x = np.random.default_rng(0).uniform(-6, 6, (7, 96)).astype(np.float32)
    codes, out = np.zeros((7, 12 * dtype.bits), np.uint8), np.zeros_like(x)
    wavec.compile(repack, target=target, FORMAT=dtype).launch(x, codes, out, grid=1)
    np.testing.assert_array_equal(codes, mx.pack(x.astype(dtype.numpy).view(np.uint8), dtype.bits))
    x[:, 3] = 1.5
    np.testing.assert_array_equal(out, x.astype(dtype.numpy).astype(np.float32))


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda x: x[:, 1:65],
        lambda x: x[:, ::2],
        lambda x: x[:, :1].broadcast_to(64, 64),
        lambda x: x[:, :64].T,
    ],
)
def test_splitting_packed_bytes_is_right_or_refused(rearrange):
    @wl.kernel(waves=1)
    def kernel(codes: wl.Tensor, out: wl.Tensor):
        wl.store(out.tile(0, 0, (64, 64)), rearrange(wl.load(codes.packed(wl.fp4).tile(0, 0, (64, 128)))))

    codes, out = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8), np.zeros((64, 64), np.float32)
    try:
        wavec.compile(kernel).launch(codes, out, grid=1)
    except wavec.CompileError as error:
        assert error.location.file == __file__ and ("bytes" in error.message or "packed" in error.message)
    else:
        values = mx.unpack(codes, 4).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
        np.testing.assert_array_equal(out, rearrange(values.view(Broadcasting)))


class Broadcasting(np.ndarray):
    def broadcast_to(self, *shape):
        return np.broadcast_to(self, shape)


@pytest.mark.parametrize(("name", "last_place"), [("f16", 2**-10), ("bf16", 2**-7), ("fp8_e4m3", 2**-3)])
def test_float64_is_rounded_once(name, last_place):
    just_past_a_tie, dtype = np.full(SHAPE, 1 + last_place / 2 + 2**-40), getattr(wl, name)
    found = evaluate([lambda a: a.to(dtype)], [just_past_a_tie], np.float32, SHAPE)
    np.testing.assert_array_equal(found, 1 + last_place)
