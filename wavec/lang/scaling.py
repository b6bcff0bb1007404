"""Conversions to and from the block-scaled (MX) formats."""

from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.casts import as_scale, checked
from wavec.lang.dtypes import DType, e8m0, f32, u8
from wavec.lang.tile import Shape, Tile, as_tile, describe, padded


def dequantize(codes: Tile, scales: Tile, dtype: DType = f32) -> Tile:
    """`codes * scales`, rounded once. An E8M0 scale serves a block of fp8, fp6 or fp4 codes on any axis."""
    codes = as_tile(codes)
    if not (is_narrow_float(codes.dtype) and checked(dtype).is_float and dtype.bits > 8):
        raise CompileError(f"wl.dequantize converts fp8, fp6 or fp4 to a wider float, not {codes} to {dtype}")
    return _scaled("arith.scaling_extf", codes, checked_scales(scales), dtype)


def quantize(x: Tile, scales: Tile, dtype: DType, saturate: bool = True) -> Tile:
    """`x / scales` as fp8, fp6 or fp4, rounded once. An E8M0 scale serves a block of x on any axis."""
    x, scales = as_tile(x), checked_scales(scales)
    if not (x.dtype.is_float and is_narrow_float(checked(dtype))):
        raise CompileError(f"wl.quantize converts floats to fp8, fp6 or fp4, not {x} to {dtype}")
    if not (x.dtype is dtypes.bf16 and dtype.bits == 6):  # which has an instruction of its own
        x = x.to(dtypes.widened(x.dtype))
    if saturate is False or (saturate is True and dtype.is_packed):
        return _scaled("arith.scaling_truncf", x, scales, dtype)
    # The scaled instructions overflow to NaN in fp8. The code of a scale's reciprocal is 254 less its own.
    reciprocals = (254 - scales).bitcast(e8m0).to(f32)
    return (x * _repeated(reciprocals, x.shape)).to(dtype, saturate=saturate)


def is_narrow_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits <= 8 and dtype is not e8m0


def checked_scales(scales: Any) -> Tile:
    """As unsigned bytes."""
    if not isinstance(scales, Tile) or scales.dtype not in (e8m0, u8, dtypes.i8):
        raise CompileError(f"expected a tile of scale bytes, as e8m0 or u8, not {describe(scales)}")
    return scales.bitcast(u8)


def _scaled(name: str, tile: Tile, scales: Tile, dtype: DType) -> Tile:
    return tracer().op(name, [tile.value, _repeated(as_scale(scales), tile.shape).value], dtype, tile.shape)


def _repeated(scales: Tile, shape: Shape) -> Tile:
    """Each scale as many times along each axis as fills a shape."""
    counts = padded(scales.shape, len(shape))
    if len(counts) > len(shape) or any(size % count for size, count in zip(shape, counts, strict=True)):
        raise CompileError(f"scales of {list(scales.shape)} do not divide {list(shape)} into blocks")
    split = [(count, size // count) for size, count in zip(shape, counts, strict=True)]
    lone = scales.reshape([size for count in counts for size in (count, 1)]) if scales.shape else scales
    return lone.broadcast_to([size for pair in split for size in pair]).reshape(shape)
