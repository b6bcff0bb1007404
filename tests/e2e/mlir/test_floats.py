"""Floating-point ops whose results are defined to the last bit."""

import ml_dtypes
import numpy as np
import pytest

from tests.e2e.mlir.harness import DTYPES, assert_same_floats, elementwise, random_floats, run
from tests.random_mlir.arithmetic import FLOAT_FUNCTIONS, FLOAT_OPS, RELATIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
KINDS = ["f16", "bf16", "f32", "f64"]
FP8 = ["f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ"]


def pairs(kind):
    values = random_floats(DTYPES[kind], 24)
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("kind", KINDS)
def test_arithmetic(target, kind):
    a, b = pairs(kind)
    meanings = {f"arith.{name} %a, %b : T": meaning(a, b) for name, meaning in FLOAT_OPS.items()}
    meanings |= {f"{name} %a : T": meaning(a) for name, meaning in FLOAT_FUNCTIONS.items()}
    wide = a.astype(np.float64)
    meanings |= {
        "arith.remf %a, %b : T": np.fmod(wide, b.astype(np.float64)),
        "math.copysign %a, %b : T": np.copysign(a, b),
        "arith.maximumnumf %a, %b : T": np.fmax(a, b),
        "arith.minimumnumf %a, %b : T": np.fmin(a, b),
        "math.ceil %a : T": np.ceil(a),
        "math.trunc %a : T": np.trunc(a),
        "math.round %a : T": np.copysign(np.floor(abs(wide)) + (abs(wide) % 1 >= 0.5), wide),
    }
    results = elementwise(target, dict.fromkeys(meanings, kind), a, b, width=2 if target == "gfx942" else 1)
    for (text, expected), found in zip(meanings.items(), results, strict=True):
        both_zero = (a == 0) & (b == 0) & text.startswith(("arith.max", "arith.min"))
        assert_same_floats(found[~both_zero], expected[~both_zero], text)


@pytest.mark.parametrize("kind", ["f16", "f32", "f64"])
def test_fma_rounds_once(kind):
    step = np.finfo(DTYPES[kind]).eps
    a, b, c = (np.array([number], DTYPES[kind]) for number in (1 + 4 * step, 1 - 4 * step, -1))
    assert elementwise("gfx942", {"math.fma %a, %b, %c : T": kind}, a, b, c)[0] == -((4 * step) ** 2)


@pytest.mark.parametrize(("flags", "expected"), [("", 0), ("fastmath<contract>", -(2.0**-42))])
def test_a_product_fuses_only_where_allowed(flags, expected):
    a, b, c = (np.float32([number]) for number in (1 + 2.0**-21, 1 - 2.0**-21, 1))
    text = f"%r_product = arith.mulf %a, %b {flags} : T\n%r = arith.subf %r_product, %c {flags} : T"
    assert elementwise("gfx950", {text: "f32"}, a, b, c)[0] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_comparisons_and_classes(kind):
    a, b = pairs(kind)
    unordered = np.isnan(a) | np.isnan(b)
    meanings = {
        f"arith.cmpf {order}{name}, %a, %b : T": np.where(unordered, order == "u", relation(a, b))
        for order in "ou"
        for name, relation in RELATIONS.items()
    }
    meanings |= {"arith.cmpf ord, %a, %b : T": ~unordered, "arith.cmpf uno, %a, %b : T": unordered}
    meanings |= {f"math.{name} %a : T": getattr(np, name)(a) for name in ("isnan", "isinf", "isfinite")}
    meanings["math.isnormal %a : T"] = np.isfinite(a) & (abs(a) >= ml_dtypes.finfo(a.dtype).tiny)
    results = elementwise("gfx942", dict.fromkeys(meanings, "i1"), a, b)
    for (text, expected), found in zip(meanings.items(), results, strict=True):
        np.testing.assert_array_equal(found, expected, text)


def near_ties():
    """Each float16 or bfloat16 with a short mantissa, its neighbours in float32, and NaNs of any payload."""
    halves = np.arange(0, 1 << 16, 8, dtype=np.uint16).view(np.float16).astype(np.float32).view(np.uint32)
    bits = np.concatenate([halves, np.arange(0, 1 << 17, 31, dtype=np.uint32) << 15])
    odd_nans = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F7FFFFF, 0x7F7F8000])
    return np.concatenate([bits, bits + 1, bits - 1, odd_nans]).view(np.float32)


@pytest.mark.parametrize("width", [1, 4])
def test_narrowing(target, width):
    a, kinds = near_ties(), ["f16", "bf16", *FP8]
    results = elementwise(
        target, {f"arith.truncf %a : T to R // {kind}": kind for kind in kinds}, a, width=width
    )
    for kind, found in zip(kinds, results, strict=True):
        assert_same_floats(found, a.astype(DTYPES[kind]), kind)


def test_other_roundings_to_bfloat16(target):
    a = near_ties()
    ops = {f"arith.truncf %a {mode} : T to R": "bf16" for mode in ("toward_zero", "to_nearest_away")}
    for found, half in zip(elementwise(target, ops, a, width=2), (0, 0x8000), strict=True):
        assert_same_floats(
            found, np.where(np.isnan(a), a, (a.view(np.uint32) + half & 0xFFFF0000).view(np.float32))
        )


def test_float16_toward_zero():
    a = np.float32([1 + 2.0**-10 - 2.0**-20, -1e6, 1e-9])
    (found,) = elementwise("gfx90a", {"arith.truncf %a toward_zero : T to R": "f16"}, a, width=2)
    assert list(found) == [1, -65504, 0]


def test_float64_is_rounded_once():
    a = np.concatenate(
        [random_floats(np.float64, 200), [1 + 2.0**-11 + 2.0**-40, 1 + 3 * 2.0**-11 - 2.0**-40]]
    )
    ops = {f"arith.truncf %a : T to {kind}": kind for kind in ("f16", "f32")}
    for found in elementwise("gfx942", ops, a):
        assert_same_floats(found, a.astype(found.dtype))


@pytest.mark.parametrize("kind", ["f16", "bf16", "f8E8M0FNU", *FP8])
def test_widening(target, kind):
    size = np.dtype(DTYPES[kind]).itemsize
    a = np.arange(0, 256**size, 1 if size == 1 else 7).astype(f"u{size}").view(DTYPES[kind])
    assert_same_floats(
        elementwise(target, {"arith.extf %a : T to R": "f32"}, a, width=4)[0], a.astype(np.float32)
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "bits"),
    [
        ("f4E2M1FN", ml_dtypes.float4_e2m1fn, 4),
        ("f6E2M3FN", ml_dtypes.float6_e2m3fn, 6),
        ("f6E3M2FN", ml_dtypes.float6_e3m2fn, 6),
    ],
)
def test_formats_narrower_than_a_byte_pack_and_unpack(kind, dtype, bits):
    x = (np.random.default_rng(0).integers(-600, 600, (64, 16)) / 16).astype(np.float32)
    packed, back = np.zeros((64, 2 * bits), np.int8), np.zeros_like(x)
    body = f"""
        %v = vector.load %x[%t, %c0] : !x, vector<16xf32>
        %codes = arith.truncf %v : vector<16xf32> to vector<16x{kind}>
        %bytes = vector.bitcast %codes : vector<16x{kind}> to vector<{2 * bits}xi8>
        vector.store %bytes, %packed[%t, %c0] : !packed, vector<{2 * bits}xi8>
        %loaded = vector.load %packed[%t, %c0] : !packed, vector<{2 * bits}xi8>
        %again = vector.bitcast %loaded : vector<{2 * bits}xi8> to vector<16x{kind}>
        %wide = arith.extf %again : vector<16x{kind}> to vector<16xf32>
        vector.store %wide, %back[%t, %c0] : !back, vector<16xf32>"""
    run("gfx950", body, x=x, packed=packed, back=back)
    code_bits = np.unpackbits(
        x.astype(dtype).view(np.uint8)[..., None], axis=-1, count=bits, bitorder="little"
    )
    np.testing.assert_array_equal(
        packed.view(np.uint8), np.packbits(code_bits.reshape(64, -1), axis=1, bitorder="little")
    )
    assert_same_floats(back, x.astype(dtype))


def test_scaling_conversions():
    a, scales = np.float32([1.5, -3, 2, 1]), np.uint8([130, 120, 255, 127]).view(DTYPES["f8E8M0FNU"])
    ops = {
        "arith.scaling_truncf %a, %b : f32, f8E8M0FNU to f16": "f16",
        "arith.scaling_extf %a, %b : f32, f8E8M0FNU to f64": "f64",
    }
    divided, multiplied = elementwise("gfx942", ops, a, scales)
    np.testing.assert_array_equal(divided, [1.5 / 8, -384, np.nan, 1])
    np.testing.assert_array_equal(multiplied, [12, -3 / 128, np.nan, 1])


@pytest.mark.parametrize("kind", KINDS)
def test_conversion_to_integers(kind):
    a = random_floats(DTYPES[kind], 2000)
    ops = {f"arith.fpto{sign}i %a : T to i{bits}": f"i{bits}" for sign in "su" for bits in (8, 32, 64)}
    whole = np.trunc(a.astype(np.float64))
    for text, found in zip(ops, elementwise("gfx950", ops, a), strict=True):
        found = found if "fptosi" in text else found.view(f"u{found.itemsize}")
        defined = (whole >= np.iinfo(found.dtype).min) & (whole < np.iinfo(found.dtype).max)
        np.testing.assert_array_equal(found[defined], whole[defined].astype(found.dtype), text)


@pytest.mark.parametrize("count", [4, 5])
def test_a_nan_anywhere_in_a_chain_of_maxima_reaches_its_end(target, count):
    x, out = np.random.default_rng(0).normal(size=(64, count)).astype(np.float32), np.zeros(64, np.float32)
    np.fill_diagonal(x, np.nan)
    body = f"""
        %v = vector.load %x[%t, %c0] : !x, vector<{count}xf32>
        %largest = vector.reduction <maximumf>, %v : vector<{count}xf32> into f32
        memref.store %largest, %out[%t] : !out"""
    run(target, body, x=x, out=out)
    np.testing.assert_array_equal(out, x.max(axis=1))
