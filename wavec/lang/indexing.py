"""Subscripts of tiles, and gathers within them."""

from collections.abc import Iterable, Sequence
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.arrays import lds_array
from wavec.lang.memory import atomic_add, load, store
from wavec.lang.shapes import (
    checked_axes,
    checked_axis,
    concatenate,
    full_index,
    iota,
    reshape,
    unpacked,
    with_size,
)
from wavec.lang.tile import Tile, as_tile, common_dtype, common_shape, describe, operand, static_integer

_PACKED_RUN = 4  # fp4 or fp6 elements that fill whole bytes


def take_along_axis(x: Tile, indices: Tile, axis: int) -> Tile:
    """NumPy's function. A negative index counts from the end, and one out of range gives zero."""
    x, indices = as_tile(x), as_tile(indices)
    axis = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise CompileError(f"{x} and its indices, {indices}, must have the same number of axes")
    lines = Tile.unbound(x.dtype, with_size(x.shape, axis, 1))
    return _taken(x, indices, axis, common_shape([lines, indices]))


def flip(x: Tile, axis: int | Sequence[int] | None = None) -> Tile:
    """Reverses the order along some axes; by default, along all."""
    x = as_tile(x)
    for each in checked_axes(axis, x.ndim):
        if x.shape[each] > 1:
            wide = unpacked(x)
            x = Tile(tracer().axis_ops.Flip(wide.value, each).emit(), wide.dtype, x.shape).to(x.dtype)
    return x


def stack(tiles: Iterable[Any], axis: int = 0) -> Tile:
    """Joins tiles of one shape, or scalars, along a new axis."""
    parts = [operand(each) for each in tiles]
    if len(shapes := {getattr(each, "shape", ()) for each in parts}) != 1:
        raise CompileError(f"cannot stack {', '.join(map(describe, parts)) or 'no tiles'}")
    (shape,), dtype = shapes, common_dtype(parts)
    axis = checked_axis(axis, len(shape) + 1)
    return concatenate(
        [reshape(as_tile(each, dtype), (*shape[:axis], 1, *shape[axis:])) for each in parts], axis
    )


def index(tile: Tile, key: Any) -> Tile:
    """A subscript, as in NumPy. The static part comes first, and leaves the other axes whole."""
    items = full_index(key, tile.ndim)
    spans: list[range] = []
    shape: list[int] = []
    chosen: dict[int, Tile] = {}  # by the axis of `shape`
    for item in items:
        if item is None:
            shape.append(1)
            continue
        whole = range(tile.shape[len(spans)])
        if isinstance(item, Tile):
            chosen[len(shape)], item = as_tile(item), slice(None)
        if isinstance(item, slice):
            spans.append(whole[item])
            shape.append(len(spans[-1]))
        elif isinstance(item, bool):
            raise CompileError("a tile's index must be an integer: NumPy would take a bool for a mask")
        elif -len(whole) <= static_integer(item, "a tile's index") < len(whole):
            spans.append(range(whole[item], whole[item] + 1))
        else:
            raise CompileError(f"index {item} is outside axis {len(spans)} of {tile}")
    if 0 in shape:
        raise CompileError(f"a tile needs positive sizes, not {shape}")
    for axis, span in enumerate(spans):
        if span.step != 1:
            tile, spans[axis] = _every(tile, axis, span)
    tile = reshape(_part(tile, spans), shape)
    picks = [place for place, item in enumerate(items) if item is not None and not isinstance(item, slice)]
    return _picked(tile, chosen, together=picks[-1] - picks[0] < len(picks)) if chosen else tile


def _every(tile: Tile, axis: int, span: range) -> tuple[Tile, range]:
    """The elements along an axis that are in step with `span`, and where `span` lies among them."""
    size, step = tile.shape[axis], span.step
    if len(span) == 1:
        return tile, range(span[0], span[0] + 1)
    if step < 0 and span[0] == size - 1 and size % step == 0:
        flipped, span = flip(tile, axis), range(0, len(span) * -step, -step)
        return (flipped, span) if step == -1 else _every(flipped, axis, span)
    if step < 0 or step.bit_count() != 1 or size % step:
        shape = with_size(tile.shape, axis, len(span))
        return _take(as_tile(tile), iota(shape, axis) * step + span.start, axis), range(len(span))
    first, phase = divmod(span.start, step)
    grouped = reshape(tile, with_size(tile.shape, axis, size // step, step))
    return index(grouped, (*[slice(None)] * (axis + 1), phase)), range(first, first + len(span))


def _part(tile: Tile, spans: Sequence[range]) -> Tile:
    shape = tuple(map(len, spans))
    if shape == tile.shape:
        return tile
    if tile.dtype.is_packed and any(span.start % _PACKED_RUN for span in spans):
        raise CompileError(
            f"a slice of packed {tile} must start at multiples of {_PACKED_RUN}: convert it first"
        )
    value = tracer().ops.Slice(tile.value, tuple(span.start for span in spans), shape).emit()
    return Tile(value, tile.dtype, shape, tile.shared)


def _picked(tile: Tile, chosen: dict[int, Tile], together: bool) -> Tile:
    """Indexes some axes at run time. The indices' axes come first, unless the indices stand `together`."""
    tile = as_tile(tile)
    for axis in sorted((axis for axis in chosen if not chosen[axis].shape), reverse=True):
        tile = reshape(
            _taken(tile, chosen[axis], axis, with_size(tile.shape, axis, 1)), with_size(tile.shape, axis)
        )
        chosen = {other - (other > axis): each for other, each in chosen.items() if other != axis}
    if not chosen:
        return tile
    shape, first = common_shape(list(chosen.values())), min(chosen)
    rest = [axis for axis in range(tile.ndim) if axis not in chosen]
    at = first if together else 0
    whole = (*(tile.shape[axis] for axis in rest[:at]), *shape, *(tile.shape[axis] for axis in rest[at:]))
    trailing = (1,) * (len(rest) - at)
    indices = {axis: each.reshape(each.shape + trailing) for axis, each in chosen.items()}
    if len(chosen) == 1:
        tile = tile.transpose([*rest[:at], first, *rest[at:]])
        tile = tile.reshape(with_size(tile.shape, at, tile.shape[at], *[1] * (len(shape) - 1)))
        return _taken(tile, indices[first], at, whole)
    array = lds_array(tile.shape, unpacked(tile).dtype)
    store(array.tile(*[0] * tile.ndim, tile.shape), tile)
    indices = {axis: _from_start(each, tile.shape[axis]) for axis, each in indices.items()}
    indices |= {axis: iota(whole, place + len(shape) * (place >= at)) for place, axis in enumerate(rest)}
    return load(array.at(*(indices[axis] for axis in range(tile.ndim)))).to(tile.dtype)


def _from_start(indices: Tile, size: int) -> Tile:
    if indices.dtype.kind not in ("signed", "unsigned"):
        raise CompileError(f"a tile's index must be an integer, not {indices}")
    indices = indices.to(dtypes.widened(indices.dtype))
    return where(indices < 0, indices + size, indices) if indices.dtype.kind == "signed" else indices


def _taken(tile: Tile, indices: Tile, axis: int, shape: tuple[int, ...]) -> Tile:
    indices = _from_start(indices, tile.shape[axis])
    inside = indices.to(dtypes.integer(indices.dtype.bits, signed=False)) < tile.shape[axis]
    wide = unpacked(tile)
    found = _take(wide, as_tile(indices, dtypes.i32, shape), axis)
    return where(inside, found, as_tile(0, wide.dtype)).to(tile.dtype)


def _take(tile: Tile, indices: Tile, axis: int) -> Tile:
    wide = unpacked(tile)
    value = tracer().axis_ops.Take(wide.value, indices.value, axis).emit()
    return Tile(value, wide.dtype, indices.shape).to(tile.dtype)


def histogram(x: Tile, bins: int) -> Tile:
    """How often each of the integers 0 to `bins - 1` occurs, as i32. Any other is not counted."""
    counts = lds_array(static_integer(bins, "the number of bins"), dtypes.i32)
    atomic_add(counts.at(x), 1)
    return load(counts.tile(0, (bins,)))
