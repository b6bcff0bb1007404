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
    shape, parts = layout.shape, 1 << len(layout.across_waves(axis))
    if keep * parts >= shape[axis]:
        tile = _least_across_waves(tile, axis, keep)
    else:  # each wave finds its own least keys, and then every wave finds the least of those
        tile = _reshaped(tile, with_axis(shape, axis, parts, shape[axis] // parts))
        tile = _least_in_wave(tile, axis + 1, keep, list(_sorting(keep)))
        tile = _reshaped(tile, with_axis(shape, axis, parts * keep))
        if parts > 1:
            tile = _least_in_wave(ops.Convert(tile).emit(_within_wave(layout_of(tile), axis)), axis, keep, [])
    replace(sort.op, ops.Convert(tile).emit(layout_of(sort.result)))


def _steps(length: int) -> list[int]:
    return [1 << power for power in range(log2(length))]


def _sorting(length: int) -> Iterator[int]:
    """The masks that sort runs of this length."""
    for half in _steps(length):
        yield from (2 * half - 1, *reversed(_steps(half)))


def _network(tile: ir.Value, axis: int, masks: list[int], drops: dict[int, int], kept: list[int]) -> ir.Value:
    dropped = tuple(drops.get(place, 0) for place in range(len(masks)))
    network = axis_ops.Comparators(tile, axis, tuple(masks), dropped, tuple(kept))
    return network.emit(network.result_layout(layout_of(tile)))


def _least_in_wave(tile: ir.Value, axis: int, keep: int, masks: list[int]) -> ir.Value:
    """Goes on from masks that leave runs of `keep` sorted."""
    layout, run, drops = layout_of(tile), _steps(keep), {}
    heirs = axis_ops.inherited_digits(layout, axis, keep)
    for step in _steps(layout.shape[axis])[len(run) :]:
        drops[len(masks)] = dropped = heirs.get(Digit(axis, step), Digit(axis, step)).step
        masks = [*masks, step + sum(run)]
        run = [step if each == dropped else each for each in run]
        # The second of two lanes that split a run has its half in reverse.
        masks += [each | dropped - 1 if each == step else each for each in reversed(run)]
    return _network(tile, axis, masks, drops, run)


def _reshaped(tile: ir.Value, shape: types.Shape) -> ir.Value:
    return ops.Reshape(tile, shape).emit(layout_of(tile).reshaped(shape))


def _renumbered(sort: axis_ops.Sort) -> ir.Value:
    """The keys, each where it is, under coordinates whose lowest digits are the cheapest to compare along."""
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


def _least_across_waves(tile: ir.Value, axis: int, keep: int) -> ir.Value:
    """For runs that fill a wave or more. No comparison is then spared by dropping keys early."""
    layout, masks = layout_of(tile), list(_sorting(keep))
    steps, between_waves = _steps(layout.shape[axis]), sum(digit.step for digit in layout.across_waves(axis))
    for step in steps[log2(keep) :]:
        masks += [step | keep - 1, *reversed(_steps(keep))]
    for crosses, group in itertools.groupby(masks, lambda mask: bool(mask & between_waves)):
        if not crosses:
            tile = _network(tile, axis, list(group), {}, steps)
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
    shape = with_axis(layout.shape, axis, keep)
    return ops.Slice(tile, (0,) * len(shape), shape).emit(layout.resized(shape))
