"""Scaled conversions, 4-bit integers, bitcasts between widths, and the MMAs that build on them."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import wavec
import wavec.lang as wl
from tests.e2e.lang import numpy_lang
from wavec.references import mx
from wavec.targets import TARGET_NAMES

MX_TYPES = (wl.fp4, wl.fp6_e2m3, wl.fp6_e3m2, wl.fp8_e4m3, wl.fp8_e5m2)
WIDE_TYPES = (wl.bf16, wl.f16, wl.f32)
RANDOM = np.random.default_rng


def run(kernel, target, *arguments, grid=1, **constants):
    program = wavec.compile(kernel, target=target, verify=True, check_allocation=True, **constants)
    with wavec.use("emulator", strict=True):
        (launch := program.bind(*arguments, grid=grid)).run()
    return launch.binary.asm


def assert_same(found, expected):
    """With the signs of zeros."""
    found, expected = np.array(found, np.float64), np.array(expected, np.float64)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@wl.kernel(waves=1)
def dequantizing(
    codes: wl.Tensor, scales: wl.Tensor, a: wl.Tensor, b: wl.Tensor, c: wl.Tensor, DTYPE: wl.Const
):
    row, column = wl.workgroup(0) * 64, wl.workgroup(1)
    block = wl.load(codes.packed(DTYPE, block=32).tile(row, column * 32, (64, 32)))
    for out in (a, b, c):
        values = wl.dequantize(block, wl.load(scales.tile(row, column, (64, 1))), out.dtype)
        wl.store(out.tile(row, column * 32, (64, 32)), values)


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("dtype", MX_TYPES, ids=str)
def test_every_code_with_every_scale(dtype, target):
    codes = mx.pack(np.uint8(np.add.outer(range(256), range(256)) % 2**dtype.bits), dtype.bits)
    scales = np.uint8(np.add.outer(range(256), [0] * 8))
    outs = [np.zeros((256, 256), each.numpy) for each in WIDE_TYPES]
    typed = scales.view(ml_dtypes.float8_e8m0fnu)
    asm = run(dequantizing, target, codes, typed, *outs, grid=(4, 8), DTYPE=dtype)
    assert ("v_cvt_scalef32" in asm) == (target == "gfx950" and dtype.bits != 6)  # a thread has half a block
    with np.errstate(all="ignore"):
        for out in outs:
            assert_same(out, mx.dequantize(codes, scales, dtype.name).astype(out.dtype))


@wl.kernel(waves=1)
def quantizing(x: wl.Tensor, scales: wl.Tensor, codes: wl.Tensor, DTYPE: wl.Const, SATURATE: wl.Const):
    row = wl.workgroup(0) * 64
    block, own = wl.load(x.tile(row, 0, (64, 32))), wl.load(scales.tile(row, 0, (64, 1)))
    wl.store(codes.packed(DTYPE, block=32).tile(row, 0, (64, 32)), wl.quantize(block, own, DTYPE, SATURATE))


@pytest.mark.parametrize("target", ["gfx90a", "gfx950"])
@pytest.mark.parametrize(("dtype", "saturate"), [*((each, True) for each in MX_TYPES), (wl.fp8_e5m2, False)])
def test_quantizing_rounds_once(dtype, saturate, target):
    """Every tie, the floats on both sides of it, and numbers out of range."""
    values = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    ties = (values[1:] + values[:-1]) / 2
    cases = [*values, *ties, *np.nextafter(ties, 1e9), *np.nextafter(ties, -1e9), 1e6, -np.inf, -1e-9]
    scales = np.uint8(np.resize([0, 1, 100, 127, 131, 200, 253, 254], (256, 1)))
    with np.errstate(all="ignore"):
        x = np.float32(RANDOM(0).choice(cases, (256, 32)) * 2.0 ** (scales - 127.0))
        expected = numpy_lang.quantize(x, scales, np.dtype(dtype.numpy).type, saturate)
    codes = np.zeros((256, 4 * dtype.bits), np.uint8)
    run(quantizing, target, x, scales, codes, grid=4, DTYPE=dtype, SATURATE=saturate)
    assert_same(mx.unpack(codes, dtype.bits).view(dtype.numpy), expected)


@wl.kernel(waves=1)
def mapping(x: wl.Tensor, out: wl.Tensor, SHAPE: wl.Const, FUNCTIONS: wl.Const):
    block = wl.load(x.tile(0, 0, SHAPE))
    for place, function in enumerate(FUNCTIONS):
        result = function(wl, block)
        wl.store(out[place].tile(0, 0, result.shape), result)


def assert_means_the_same(functions, x, target):
    """In a kernel and in NumPy."""
    out = np.zeros((len(functions), 128, 256))
    run(mapping, target, x, out, SHAPE=x.shape, FUNCTIONS=functions)
    for found, function in zip(out, functions, strict=True):
        expected = np.array(function(numpy_lang, numpy_lang.tile(x)), np.float64)
        np.testing.assert_array_equal(found[: len(expected), : expected.shape[1]], expected)


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_bitcasts_and_four_bit_integers(target):
    functions = [
        lambda wl, x: x.bitcast(wl.u4),
        lambda wl, x: x.bitcast(wl.i4).to(wl.f16) * 3,
        lambda wl, x: x.bitcast(wl.u4).to(wl.i32).T - 8,
        lambda wl, x: x.bitcast(wl.fp4).to(wl.f16),
        lambda wl, x: x.bitcast(wl.u8)[:, ::2].bitcast(wl.i16),
        lambda wl, x: x.T.bitcast(wl.i64) >> 20,
        lambda wl, x: x.to(wl.u4).bitcast(wl.i32),
        lambda wl, x: x.bitcast(wl.e8m0).to(wl.f32),
        lambda wl, x: wl.mma(x.bitcast(wl.u4).to(wl.f16), x.bitcast(wl.i4).to(wl.f16).T),
        lambda wl, x: wl.mma(x.bitcast(wl.u4).to(wl.bf16).T, x.bitcast(wl.fp4)[:, :16]),
    ]
    assert_means_the_same(functions, RANDOM(0).integers(-(2**31), 2**31, (16, 8), np.int32), target)


def test_packed_tiles_can_be_used_across_their_bytes():
    functions = [
        lambda wl, x: wl.mma(wl.share(x.bitcast(wl.fp4)).T.to(wl.f16), x.to(wl.f16)[:, :16]),
        lambda wl, x: x.bitcast(wl.u4).T.bitcast(wl.u8),
    ]
    assert_means_the_same(functions, RANDOM(0).integers(0, 256, (32, 32), np.uint8), "gfx942")


def test_arithmetic_on_four_bits_does_not_wrap():
    x, out = np.uint8([[0x0F, 0x81]]), np.zeros((2, 1, 4))
    functions = [lambda wl, x: x.bitcast(wl.u4) - 8, lambda wl, x: -x.bitcast(wl.i4)]
    run(mapping, "gfx942", x, out, SHAPE=(1, 2), FUNCTIONS=functions)
    assert out.tolist() == [[[7, -8, -7, 0]], [[1, 0, -1, 8]]]


def test_rounding_to_e8m0():
    x = np.float32([[1.49, 1.5, -3.9, 0, 2.0**-127, 1.5 * 2.0**-127, 3e38, np.inf, np.nan, 2.0**-126]])
    functions = [
        lambda wl, x: x.to(wl.e8m0).bitcast(wl.u8),
        lambda wl, x: x.to(wl.e8m0, "toward_zero", saturate=False).bitcast(wl.u8),
    ]
    run(mapping, "gfx942", x, out := np.zeros((2, *x.shape), np.uint8), SHAPE=x.shape, FUNCTIONS=functions)
    assert out[0, 0].tolist() == [127, 128, 129, 0, 0, 1, 254, 254, 255, 1]
    assert out[1, 0].tolist() == [127, 127, 128, 0, 0, 0, 254, 255, 255, 1]


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_scaled_and_batched_mmas(target):
    def scales(wl, x):
        return (x[:, :4].to(wl.i32) % 3 + 126).to(wl.u8)

    functions = [
        lambda wl, x: wl.mma(x.to(wl.bf16), x.to(wl.fp4).T, b_scale=scales(wl, x).T),
        lambda wl, x: wl.mma(x.to(wl.fp6_e2m3), x.to(wl.fp8_e4m3).T, a_scale=scales(wl, x)),
        lambda wl, x: wl.mma(x.reshape(2, 16, 128), x.T[:, :16]).reshape(32, 16),
        lambda wl, x: wl.mma(x.reshape(2, 64, 32)[:, :48], x.reshape(2, 32, 64))[1],
        lambda wl, x: wl.mma(x.reshape(2, 2, 32, 32), x.reshape(2, 2, 32, 32)).reshape(128, 32),
    ]
    assert_means_the_same(functions, np.float16(RANDOM(0).integers(-4, 5, (32, 128))), target)


@wl.kernel(waves=1)
def through_fp6(x: wl.Tensor, codes: wl.Tensor, scales: wl.Tensor, out: wl.Tensor, DTYPE: wl.Const):
    left, own = x.tile(0, 0, (16, 128)), wl.load(scales.tile(0, 0, (16, 4)))
    right = wl.stage(codes.packed(DTYPE, block=32).tile(0, 0, (16, 128))).T
    wl.store(out[0].tile(0, 0, (16, 16)), wl.mma(wl.load(left), right, b_scale=own.T))
    wl.store(out[1].tile(0, 0, (16, 16)), wl.mma(wl.quantize(wl.stage(left), wl.share(own), DTYPE), right))


@pytest.mark.parametrize("dtype", [wl.fp6_e2m3, wl.fp6_e3m2], ids=str)
def test_whole_blocks_of_fp6_convert_at_once(dtype):
    x, out = np.float16(RANDOM(0).integers(-40, 40, (16, 128)) / 4), np.zeros((2, 16, 16))
    codes, scales = (
        RANDOM(1).integers(0, 256, (16, 96), np.uint8),
        RANDOM(2).integers(126, 129, (16, 4), np.uint8),
    )
    asm = run(through_fp6, "gfx950", x, codes, scales, out, DTYPE=dtype)
    assert "v_cvt_scalef32_2xpk16" in asm
    assert "v_cvt_scalef32_pk32" in asm
    rounded = np.array(numpy_lang.quantize(x, scales, np.dtype(dtype.numpy).type), np.float64)
    np.testing.assert_array_equal(out[0], x @ mx.dequantize(codes, scales, dtype.name).T)
    np.testing.assert_array_equal(out[1], rounded @ mx.dequantize(codes, scales * 0 + 127, dtype.name).T)


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_random_numbers(target):
    functions = [
        lambda wl, x: wl.random_bits(2**40 + 5, x),
        lambda wl, x: wl.random_uniform(7, x.to(wl.i32)),
    ]
    assert_means_the_same(functions, RANDOM(0).integers(0, 2**40, (4, 16)), target)


def test_philox_gives_the_published_words():
    """Random123's known answer for ten rounds, with a key and a counter of zeros."""
    functions = [lambda wl, x, word=word: wl.philox((x, 0, 0, 0), 0)[word] for word in range(4)]
    run(
        mapping,
        "gfx950",
        np.int32([[0]]),
        out := np.zeros((4, 1, 1), np.uint32),
        SHAPE=(1, 1),
        FUNCTIONS=functions,
    )
    assert out.ravel().tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_log1p_and_expm1_near_zero():
    x = np.float32([[1e-10, -1e-6, 0.3, 5]])
    functions = [lambda wl, x: wl.log1p(x), lambda wl, x: wl.expm1(x)]
    run(mapping, "gfx90a", x, out := np.zeros((2, 1, 4)), SHAPE=x.shape, FUNCTIONS=functions)
    np.testing.assert_allclose(out, [numpy_lang.log1p(x), numpy_lang.expm1(x)], rtol=4e-7)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda wl, x: x.bitcast(wl.fp6_e2m3), "their widths differ"),
        (lambda wl, x: x[:, :2].bitcast(wl.i32), "a multiple of 4"),
        (lambda wl, x: wl.dequantize(x, x), "converts fp8, fp6 or fp4"),
        (lambda wl, x: wl.dequantize(x.bitcast(wl.fp4), x[:, :3]), "do not divide"),
        (lambda wl, x: wl.quantize(x.to(wl.f32), x.to(wl.f32), wl.fp4), "scale bytes"),
        (lambda wl, x: wl.mma(x.to(wl.f16), x.bitcast(wl.fp4).T[:32], a_scale=x[:, :1]), "only fp8"),
        (lambda wl, x: wl.random_bits(0.5, x), "must be an integer"),
    ],
)
def test_errors(function, message):
    with pytest.raises(wavec.CompileError, match=message):
        run(
            mapping,
            "gfx942",
            np.zeros((16, 32), np.uint8),
            np.zeros((1, 1, 1)),
            SHAPE=(16, 32),
            FUNCTIONS=[function],
        )


@wl.kernel
def thin_gemm(x: wl.Tensor[wl.bf16, 2], w: wl.Tensor[wl.u8, 2], out: wl.Tensor[wl.f32, 2]):
    total = wl.zeros((16, 64))
    for k in wl.pipeline(0, x.shape[1], 512, stages=3):
        codes = wl.stage(w.packed(wl.fp4, block=32).tile(0, k, (64, 512)))
        total = wl.mma(wl.stage(x.tile(0, k, (16, 512))), codes.T, total)
    wl.store(out.tile(0, 0, (16, 64)), total)


def test_a_thin_gemm_reads_codes_wide_and_mixes_its_copies():
    asm = wavec.compile(thin_gemm, target="gfx950").asm
    assert set(re.findall(r"ds_read\w+", asm)) == {"ds_read_b128"}
    descriptors = re.findall(r"buffer_load_dwordx4 \w+, (s\[\d+:\d+\]).* lds", asm)[-8:]
    assert len(descriptors) == 8
    assert all(first != second for first, second in itertools.pairwise(descriptors))
