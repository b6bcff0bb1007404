"""Writes a `tile.sort` as a bitonic network, of which only the steps between waves go through LDS.

Each merge starts by comparing with the mirror image, so that all comparators point the same way. To keep
only the least keys, runs of that length are sorted; the lesser of each two mirrored runs is again bitonic.
"""

import itertools
from collections.abc import Iterator

from wavec.dialect import axis_ops, ops, types
from wavec.dialect.build import replace
from wavec.dialect.layout import Digit, Layout, digits, layout_of, log2, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import coordinates, scalars


def extreme(kind: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """The "min" or "max" of two keys, or of two tiles of them."""
    is_float = isinstance(types.element_of(left), ir.FloatType)
    return scalars.binary(kind + ("numf" if is_float else "si"), left, right)


def expand_sort(sort: axis_ops.Sort) -> None:
    tile, axis, keep = _renumbered(sort), sort.axis, sort.keep
    layout = layout_of(tile)
    size = layout.shape[axis]
    in_wave = size >> len(layout.across_waves(axis))
    if keep >= in_wave:
        tile = _compare(tile, axis, [*_sorting(keep), *_halving(keep, size)], keep)
    else:  # each wave finds its own least keys, and then every wave finds the least of those
        shape, parts = layout.shape, size // in_wave
        tile = _reshaped(tile, with_axis(shape, axis, parts, in_wave))
        tile = _compare(tile, axis + 1, [*_sorting(keep), *_halving(keep, in_wave)], keep)
        tile = _reshaped(tile, with_axis(shape, axis, parts * keep))
        if parts > 1:
            tile = ops.Convert(tile).emit(_within_wave(layout_of(tile), axis))
            tile = _compare(tile, axis, list(_halving(keep, parts * keep)), keep)
    replace(sort.op, ops.Convert(tile).emit(layout_of(sort.result)))


def _merging(length: int) -> list[int]:
    """The masks that sort bitonic runs of this length."""
    return [1 << power for power in reversed(range(log2(length)))]


def _sorting(length: int) -> Iterator[int]:
    for half in reversed(_merging(length)):
        yield from (2 * half - 1, *_merging(half))


def _halving(keep: int, size: int) -> Iterator[int]:
    for power in range(log2(keep), log2(size)):
        yield from (1 << power | keep - 1, *_merging(keep))


def _reshaped(tile: ir.Value, shape: types.Shape) -> ir.Value:
    return ops.Reshape(tile, shape).emit(layout_of(tile).reshaped(shape))


def _renumbered(sort: axis_ops.Sort) -> ir.Value:
    """The keys, each where it is, under the coordinates of `Sort.renumbered`."""
    layout, axis = layout_of(sort.tile), sort.axis
    highest_first = digits(layout.shape, axis)[::-1]
    split = _reshaped(sort.tile, with_axis(layout.shape, axis, *[2] * len(highest_first)))
    order = list(range(len(types.shape_of(split))))
    order[axis : axis + len(highest_first)] = [
        axis + highest_first.index(d) for d in sort.digits_by_cost(layout)[::-1]
    ]
    return _reshaped(
        ops.Transpose(split, tuple(order)).emit(layout_of(split).transposed(order)), layout.shape
    )


def _within_wave(layout: Layout, axis: int) -> Layout:
    """A layout in which each wave holds the whole axis, spread over all the lanes that other axes leave."""
    spread = iter(digits(layout.shape, axis))
    others = layout.mapped(layout.shape, lambda digit: None if digit.axis == axis else digit)
    lanes: list[Digit | None] = [digit or next(spread, None) for digit in others.lanes]
    return Layout(layout.shape, others.vector, tuple(lanes), others.waves)


def _compare(tile: ir.Value, axis: int, masks: list[int], keep: int) -> ir.Value:
    """Applies a network. Halvings between waves come only when no others do, and so drop nothing early."""
    layout = layout_of(tile)
    between_waves = sum(digit.step for digit in layout.across_waves(axis))
    kept = layout.resized(with_axis(layout.shape, axis, keep))
    if not between_waves:
        return axis_ops.Comparators(tile, axis, keep, tuple(masks)).emit(kept)
    for crosses, group in itertools.groupby(masks, lambda mask: bool(mask & between_waves)):
        if not crosses:
            tile = axis_ops.Comparators(tile, axis, layout.shape[axis], tuple(group)).emit(layout)
        for mask in group if crosses else ():
            own = coordinates.iota(layout, axis)
            other = axis_ops.Take(tile, coordinates.with_constant("xori", own, mask), axis).emit(layout)
            lesser = extreme("min", tile, other)
            if mask < keep:
                is_upper = coordinates.compared(
                    "ne", coordinates.with_constant("andi", own, 1 << log2(mask)), 0
                )
                lesser = scalars.choose(is_upper, extreme("max", tile, other), lesser)
            tile = lesser
    return ops.Slice(tile, (0,) * len(layout.shape), kept.shape).emit(kept)
