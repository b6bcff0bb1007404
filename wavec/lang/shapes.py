"""Making tiles, and changing their shapes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import op_name
from wavec.lang.dtypes import DType
from wavec.lang.tile import (
    Axes,
    Shape,
    Tile,
    as_tile,
    common_dtype,
    operand,
    padded,
    static_integer,
    static_shape,
)


def full(shape: int | Sequence[int], value: Any, dtype: DType | None = None) -> Tile:
    """A tile of one value. Its type is `dtype`, else that of a run-time value, else a float."""
    if dtype is None and not isinstance(value := operand(value), Tile):
        dtype = dtypes.of_number(value, as_float=True)
    return as_tile(value, dtype, static_shape(shape))


def zeros(shape: int | Sequence[int], dtype: DType = dtypes.f32) -> Tile:
    return full(shape, 0, dtype)


def iota(shape: int | Sequence[int], axis: int) -> Tile:
    """Each element's coordinate along `axis`, as i32."""
    sizes = static_shape(shape)
    return Tile(tracer().ops.Iota(sizes, checked_axis(axis, len(sizes))).emit(), dtypes.i32, sizes)


def arange(start: int, stop: int | None = None) -> Tile:
    """The integers of `range(start)` or `range(start, stop)`."""
    if stop is None:
        return iota(start, 0)
    start, stop = static_shape((start, stop))
    return iota(stop - start, 0).to(common_dtype([start, stop - 1])) + start


def concatenate(tiles: Iterable[Tile], axis: int = 0) -> Tile:
    parts = [as_tile(tile) for tile in tiles]
    if not parts:
        raise CompileError("there are no tiles to join")
    if len(parts) == 1:
        return parts[0]
    dtype = common_dtype(parts)
    values = [part.to(dtype).value for part in parts]
    joined = tracer().ops.Concatenate(values, checked_axis(axis, parts[0].ndim)).emit()
    return Tile(joined, dtype, tuple(joined.type.shape))


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= (axis := static_integer(axis, "an axis")) < rank:
        raise CompileError(f"there is no axis {axis} among {rank}")
    return axis % rank


def checked_axes(axes: Axes, rank: int) -> list[int]:
    """One axis, several, or with None all, in order."""
    given = range(rank) if axes is None else axes if isinstance(axes, Sequence) else [axes]
    found = sorted(checked_axis(axis, rank) for axis in given)
    if len(set(found)) < len(found):
        raise CompileError(f"{list(given)} names an axis twice")
    return found


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """A shape with any number of sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcasts(own: Shape, shape: Shape) -> bool:
    """Whether repeating its axes of size 1 makes one shape the other."""
    return len(own) == len(shape) and all(size in (1, new) for size, new in zip(own, shape, strict=True))


def broadcast(tile: Tile, shape: Shape) -> Tile:
    tile = as_tile(tile)
    if not broadcasts(own := padded(tile.shape, len(shape)), shape):
        raise CompileError(f"cannot broadcast {tile} to {list(shape)}")
    if shape and not tile.shape:
        return Tile(tracer().ops.Splat(tile.value, shape).emit(), tile.dtype, shape)
    tile = reshape(tile, own)
    return tile if own == shape else Tile(tracer().ops.Broadcast(tile.value, shape).emit(), tile.dtype, shape)


def reshape(tile: Tile, sizes: Sequence[int]) -> Tile:
    shape, count = static_shape(sizes), math.prod(tile.shape)
    if shape.count(-1) == 1 and 0 not in shape:
        shape = tuple(count // -math.prod(shape) if size == -1 else size for size in shape)
    if shape == tile.shape:
        return tile
    if math.prod(shape) != count:
        raise CompileError(f"cannot reshape {tile} to {list(sizes)}")
    if not shape:
        return Tile(tracer().ops.Item(as_tile(tile).value).emit(), tile.dtype)
    if not tile.shape:
        return broadcast(tile, shape)
    earlier = tracer().ops.Reshape.defining(tile.value)  # if this undoes it, passes need not see either
    undoes = earlier is not None and tuple(earlier.tile.type.shape) == shape
    value = earlier.tile if undoes else tracer().ops.Reshape(tile.value, shape).emit()
    return Tile(value, tile.dtype, shape, tile.shared)


def transpose(tile: Tile, axes: Sequence[int]) -> Tile:
    order = [checked_axis(axis, tile.ndim) for axis in axes]
    if order == list(range(tile.ndim)):
        return tile
    value = tracer().ops.Transpose(tile.value, tuple(order)).emit()
    return Tile(value, tile.dtype, tuple(tile.shape[axis] for axis in order), tile.shared)


def full_index(key: Any, rank: int) -> list[Any]:
    """A subscript's items, with a slice for each axis that it leaves out."""
    items = list(key) if isinstance(key, tuple) else [key]
    missing = rank - sum(item is not None and item is not ... for item in items)
    if missing < 0:
        raise CompileError(f"{rank - missing} indices are too many for {rank} axes")
    gap = next((place for place, item in enumerate(items) if item is ...), len(items))
    return items[:gap] + [slice(None)] * missing + items[gap + 1 :]


def unpacked(tile: Tile) -> Tile:
    """Elements that share bytes cannot move one by one, so they are widened."""
    return tile.to(dtypes.widened(tile.dtype)) if tile.dtype.is_packed else tile


def reduce(symbol: str, tile: Tile, axis: Axes, keepdims: bool) -> Tile:
    """Folds with a binary operator, in at least 32 bits. With no axis, the result is a scalar."""
    tile = as_tile(tile, dtype := dtypes.widened(tile.dtype))
    axes = checked_axes(axis, tile.ndim)
    for folded in reversed(axes):
        if tile.shape[folded] > 1:
            value = tracer().ops.Reduce(op_name(symbol, dtype), tile.value, folded).emit()
            tile = Tile(value, dtype, with_size(tile.shape, folded, 1))
    if axis is None or not keepdims:
        return reshape(tile, [size for place, size in enumerate(tile.shape) if place not in axes])
    return tile
