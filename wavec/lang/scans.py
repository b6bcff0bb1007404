"""Scans and reductions by a function of the user's, and the places of extremes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes, shapes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.tile import Tile, as_tile, common_dtype, common_shape, describe, operand

_PAST_ANY_INDEX = 1 << 30


def cumsum(x: Tile, axis: int, reverse: bool = False) -> Tile:
    """The running sum, in at least 32 bits; with `reverse`, from the end."""
    x = as_tile(x)
    result: Tile = associative_scan(operator.add, x.to(dtypes.widened(x.dtype)), axis, reverse)
    return result


def associative_scan(combine: Callable[..., Any], xs: Any, axis: int, reverse: bool = False) -> Any:
    """The inclusive scan of a tile, or of a tuple of tiles, by `combine(so_far, next)`."""
    return _combined(tracer().axis_ops.Scan, combine, xs, axis, reverse=bool(reverse))


def reduce(combine: Callable[..., Any], xs: Any, axis: int) -> Any:
    """Folds a tile, or a tuple of tiles, by `combine(earlier, later)`. The axis stays, with size 1."""
    return _combined(tracer().axis_ops.Fold, combine, xs, axis)


def _combined(op: Any, combine: Callable[..., Any], xs: Any, axis: int, **attributes: Any) -> Any:
    is_group = isinstance(xs, tuple | list)
    tiles = [as_tile(each) for each in (xs if is_group else [xs])]
    if not callable(combine) or not tiles:
        raise CompileError(f"expected a function and tiles, not {describe(combine)} and {describe(xs)}")
    shape = common_shape(tiles)
    axis = shapes.checked_axis(axis, len(shape))
    tiles = [shapes.unpacked(as_tile(each, shape=shape)) for each in tiles]
    kinds = [each.dtype for each in tiles]

    def grouped(values: Sequence[Tile]) -> Any:
        return getattr(type(xs), "_make", type(xs))(values) if is_group else values[0]

    def on_scalars(*scalars: Tile) -> list[Tile]:
        found = combine(grouped(scalars[: len(tiles)]), grouped(scalars[len(tiles) :]))
        if is_group != isinstance(found, tuple | list) or (is_group and len(found) != len(tiles)):
            raise CompileError(f"the function must give {len(tiles)} value{'s' * is_group}, as it takes")
        return list(map(_as_element, found if is_group else [found], kinds))

    name, captured = tracer().outline(on_scalars, kinds * 2)
    inputs = [*(each.value for each in tiles), *captured]
    results = op(name, inputs, len(tiles), axis, **attributes).emit_all()
    return grouped(
        [Tile(each, kind, tuple(each.type.shape)) for each, kind in zip(results, kinds, strict=True)]
    )


def _as_element(value: Any, dtype: dtypes.DType) -> Tile:
    value = operand(value)
    if common_dtype([as_tile(0, dtype), value]) is not dtype:
        raise CompileError(f"the function gives {describe(value)} for a tile of {dtype}: convert one of them")
    return as_tile(value, dtype)


def place_of_extreme(symbol: str, tile: Tile, axis: int | None, keepdims: bool) -> Tile:
    """The first index of the "max" or "min", or of a NaN. With no axis it counts in row-major order."""
    tile = as_tile(tile, dtypes.widened(tile.dtype))
    axes = range(tile.ndim) if axis is None else [shapes.checked_axis(axis, tile.ndim)]
    strides = [math.prod(tile.shape[each + 1 :]) if axis is None else 1 for each in axes]
    index = sum(shapes.iota(tile.shape, each) * stride for each, stride in zip(axes, strides, strict=True))
    found = where(tile == shapes.reduce(symbol, tile, axis, keepdims=True), index, _PAST_ANY_INDEX)
    if tile.dtype.is_float:
        found = where(tile != tile, index - _PAST_ANY_INDEX, found)
    return shapes.reduce("min", found, axis, keepdims) & _PAST_ANY_INDEX - 1
