"""Conversions between element types."""

from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import DType, Number
from wavec.lang.tile import Tile, as_tile, describe

# The values of MLIR's `RoundingMode`. Nearest even is its default.
_ROUNDINGS = {"nearest_even": None, "toward_zero": 3, "nearest_away": 4}


def constant(number: Number, dtype: DType) -> Tile:
    _check(dtype)
    if dtype is dtypes.bool_:
        number = bool(number)
    elif not dtype.is_float and not dtype.holds(int(number)):
        raise CompileError(f"{number} does not fit in {dtype}")
    return Tile(tracer().constant(number, dtype), dtype)


def convert(tile: Tile, dtype: DType, rounding: str) -> Tile:
    _check(dtype)
    if rounding not in _ROUNDINGS:
        raise CompileError(f"rounding is one of {', '.join(_ROUNDINGS)}, not {rounding!r}")
    source = tile.dtype
    if source is dtype:
        return tile
    tile = as_tile(tile)
    if dtype is dtypes.bool_:
        return tile != 0
    if source is dtypes.bool_ and dtype.is_float:
        return where(tile, constant(1, dtype), 0)
    has_narrow_float = any(side.is_float and side.bits < 32 for side in (source, dtype))
    rounds_once = source is dtypes.f64 and dtype.is_float
    if has_narrow_float and dtypes.f32 not in (source, dtype) and not rounds_once:
        return tile.to(dtypes.f32, rounding).to(dtype, rounding)
    if source.is_float and dtype.is_float:
        if dtype.bits > source.bits:
            return _cast("extf", tile, dtype)
        mode = _ROUNDINGS[rounding]
        return _cast("truncf", tile, dtype, roundingmode=mode and tracer().attribute(f"{mode} : i32"))
    if source.is_float:
        return _cast("fptosi" if dtype.kind == "signed" else "fptoui", tile, dtype)
    if dtype.is_float:
        return _cast("sitofp" if source.kind == "signed" else "uitofp", tile, dtype)
    if source.bits < dtype.bits:
        return _cast("extsi" if source.kind == "signed" else "extui", tile, dtype)
    return _cast("trunci", tile, dtype) if source.bits > dtype.bits else bitcast(tile, dtype)


def bitcast(tile: Tile, dtype: DType) -> Tile:
    _check(dtype)
    if tile.dtype.bits != dtype.bits:
        raise CompileError(f"cannot bitcast {tile} to {dtype}: their widths differ")
    if tile.dtype.mlir == dtype.mlir:
        return Tile(tile.value, dtype, tile.shape, tile.shared)
    return _cast("bitcast", as_tile(tile), dtype)


def _cast(name: str, tile: Tile, dtype: DType, **attributes: Any) -> Tile:
    return Tile(
        tracer().op(f"arith.{name}", [tile.value], dtype, tile.shape, **attributes), dtype, tile.shape
    )


def _check(dtype: Any) -> None:
    if not isinstance(dtype, DType):
        raise CompileError(f"expected an element type such as wl.f32, not {describe(dtype)}")
