"""Conversions between element types."""

import math
from dataclasses import replace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import binary, float_op, where
from wavec.lang.dtypes import DType, Number, bf16, bool_, e8m0, f16, f32, f64, i32
from wavec.lang.tile import Tile, as_tile, describe

_TO_WHOLE_NUMBER = {
    "nearest_even": "math.roundeven",
    "nearest_away": "math.round",
    "toward_zero": "math.trunc",
}
# MLIR's `RoundingMode`, where `arith.truncf` has a lowering for it. Nearest even is its default.
_ROUNDING_MODES = {
    ("toward_zero", f32): 3,
    ("toward_zero", f16): 3,
    ("toward_zero", bf16): 3,
    ("nearest_away", bf16): 4,
}
_MLIR_E8M0 = replace(e8m0, mlir="f8E8M0FNU")


def constant(number: Number, dtype: DType) -> Tile:
    if checked(dtype) is e8m0:
        return convert(constant(number, f64), e8m0, None, None)
    if dtype is bool_:
        number = bool(number)
    elif dtype.is_float and dtype.bits <= 8 and abs(number) > dtype.highest:
        number = dtype.highest if number > 0 else dtype.lowest
    elif not dtype.holds(number):
        if dtype.is_float and number == number and f64.holds(number):
            pass  # it overflows or underflows, as a run-time value would
        elif isinstance(number, int) or not (math.isfinite(number) and dtype.holds(int(number))):
            raise CompileError(f"{describe(number)} does not fit in {dtype}")
    return Tile(tracer().constant(number, dtype), dtype)


def convert(tile: Tile, dtype: DType, rounding: str | None, saturate: bool | None) -> Tile:
    if rounding not in (None, *_TO_WHOLE_NUMBER):
        raise CompileError(f"rounding is one of {', '.join(_TO_WHOLE_NUMBER)}, not {describe(rounding)}")
    if saturate is not None and not isinstance(saturate, bool):
        raise CompileError(f"saturate is True or False, not {describe(saturate)}")
    if tile.dtype is checked(dtype) and not (saturate and dtype.has_infinity):
        return tile
    tile = as_tile(tile)
    if tile.dtype is e8m0:
        return _cast("extf", as_scale(tile), f32).to(dtype, rounding, saturate)
    if dtype is e8m0:
        return _to_e8m0(tile.to(f32, "toward_zero"), rounding, saturate is not False)
    if dtype is bool_:
        return tile != 0
    if not dtype.is_float:
        return _to_integer(tile, dtype, rounding, bool(saturate))
    if tile.dtype is bool_:
        return where(tile, constant(1, dtype), 0)
    return _to_float(tile, dtype, rounding, dtype.bits <= 8 if saturate is None else saturate)


def _to_integer(tile: Tile, dtype: DType, rounding: str | None, saturate: bool) -> Tile:
    source = tile.dtype
    if source.is_float:
        tile = tile.to(source := dtypes.widened(source))
        if rounding not in (None, "toward_zero"):
            tile = float_op(_TO_WHOLE_NUMBER[rounding], tile)
        result = _cast("fptosi" if dtype.kind == "signed" else "fptoui", tile, dtype)
    elif source.bits < dtype.bits:
        result = _cast("extsi" if source.kind == "signed" else "extui", tile, dtype)
    else:
        result = _cast("trunci", tile, dtype) if source.bits > dtype.bits else bitcast(tile, dtype)
    if saturate and source.highest > dtype.highest:
        result = where(tile >= dtype.highest, dtype.highest, result)
    if saturate and source.lowest < dtype.lowest:
        result = where(tile <= dtype.lowest, dtype.lowest, result)
    return result


def _to_float(tile: Tile, dtype: DType, rounding: str | None, saturate: bool) -> Tile:
    source = tile.dtype
    bound = math.inf if source.has_infinity else max(source.highest, -source.lowest)
    if dtype.bits <= 8:  # a clamp may have rounded its limits up, but not past so short a number
        bound = min(bound, tile.bound)
    if source.is_float:
        tile = _cast("extf", tile, f32) if source.bits < 32 else tile
    elif source.bits <= 8 and dtype.bits == 16:  # which is exact
        return _from_integer(tile, dtype)
    elif rounding is None or (rounding == "nearest_even" and dtype.bits >= 32):
        tile = _from_integer(tile, dtypes.widened(dtype))
    else:
        tile = _before_rounding(tile, dtype, rounding)
    has_mode = (rounding, dtype) in _ROUNDING_MODES
    if rounding not in (None, "nearest_even") and not has_mode and dtype.bits < tile.dtype.bits:
        exact = _rounded(tile, dtype, rounding)
        overflows = rounding == "nearest_away" or saturate
        tile = exact if overflows else where(abs(tile) == math.inf, tile, _saturated(exact, dtype))
    if saturate and bound > dtype.highest and not dtype.is_packed:  # fp4 and fp6 can do nothing else
        tile = _saturated(tile, dtype)
    if dtype.bits >= tile.dtype.bits:
        return tile if dtype is tile.dtype else _cast("extf", tile, dtype)
    return truncated(tile, dtype, rounding)


def truncated(tile: Tile, dtype: DType, rounding: str | None, fastmath: str | None = None) -> Tile:
    """`arith.truncf`, which rounds to nearest even unless it has a mode for `rounding`."""
    mode = _ROUNDING_MODES.get((rounding or "", dtype))
    roundingmode = mode and tracer().attribute(f"{mode} : i32")
    return _cast("truncf", tile, dtype, roundingmode=roundingmode, fastmath=fastmath)


def _to_e8m0(tile: Tile, rounding: str | None, saturate: bool) -> Tile:
    """A magnitude as a power of two. Ties go up, and what is too small, zero included, becomes the least."""
    bits = bitcast(abs(tile), i32)
    code = bits >> 23
    if rounding != "toward_zero":  # 2⁻¹²⁷ is subnormal, so its tie lies one bit lower
        code = where(code == 0, bits >= 3 << 21, code + (bits >> 22 & 1))
    code = where(tile != tile, 255, binary("min", code, 255 - saturate))
    return bitcast(code.to(dtypes.u8), e8m0)


def as_scale(codes: Tile) -> Tile:
    """Bytes in the type that MLIR's conversions take as a scale."""
    return _cast("bitcast", as_tile(codes), _MLIR_E8M0)


def _from_integer(tile: Tile, dtype: DType) -> Tile:
    return _cast("sitofp" if tile.dtype.kind == "signed" else "uitofp", tile, dtype)


def _before_rounding(tile: Tile, dtype: DType, rounding: str) -> Tile:
    """An integer as a float that rounds to `dtype` as the integer does."""
    if tile.dtype.bits == 64:
        if dtype is f64:
            raise CompileError(f"{tile.dtype} converts to f64 only by nearest_even, not {rounding}")
        # Round to odd: one sticky bit stands for the 11 that f64 may have no room for.
        tile = where(abs(tile) >> 53 != 0, (tile | (tile & 0x7FF) + 0x7FF) >> 11 << 11, tile)
    return _from_integer(tile, f32 if tile.dtype.bits < 32 else f64)


def _rounded(tile: Tile, dtype: DType, rounding: str) -> Tile:
    """A wide float, rounded to a whole number of the last place that it would have in `dtype`."""
    wide = tile.dtype
    exponent_field = (1 << wide.bits - 1) - (1 << wide.mantissa_bits)
    power = bitcast(bitcast(tile, dtypes.integer(wide.bits, signed=True)) & exponent_field, wide)
    power = binary("min", binary("max", power, 2.0**dtype.least_exponent), 2.0**127)
    last_place = power * 2.0**-dtype.mantissa_bits
    return float_op(_TO_WHOLE_NUMBER[rounding], tile / last_place) * last_place


def _saturated(tile: Tile, dtype: DType) -> Tile:
    """Infinities become finite too, and a NaN stays, as in Triton."""
    return where(abs(tile) > dtype.highest, float_op("math.copysign", dtype.highest, tile), tile)


def bitcast(tile: Tile, dtype: DType) -> Tile:
    if tile.dtype.mlir == checked(dtype).mlir:
        return Tile(tile.value, dtype, tile.shape, tile.shared)
    if tile.dtype.bits == dtype.bits:
        return _cast("bitcast", as_tile(tile), dtype)
    if not tile.shape or {tile.dtype.bits, dtype.bits} & {1, 6}:
        why = "it takes tiles of 4, 8, 16, 32 or 64 bits to change that"
        raise CompileError(f"cannot bitcast {tile} to {dtype}: their widths differ, and {why}")
    value = tracer().ops.Bitcast(as_tile(tile).value, tracer().type(dtype)).emit()
    return Tile(value, dtype, tuple(value.type.shape))


def _cast(name: str, tile: Tile, dtype: DType, **attributes: Any) -> Tile:
    return tracer().op(f"arith.{name}", [tile.value], dtype, tile.shape, **attributes)


def checked(dtype: Any) -> DType:
    if not isinstance(dtype, DType):
        raise CompileError(f"expected an element type such as wl.f32, not {describe(dtype)}")
    return dtype
