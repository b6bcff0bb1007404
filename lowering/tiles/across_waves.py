"""Rewrites scans, folds, sorts, flips and indexing, so that what moves between waves goes through LDS."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from wavec.dialect import array_ops, axis_ops, ops, types
from wavec.dialect.build import before, replace, walk
from wavec.dialect.definition import Op
from wavec.dialect.layout import Layout, layout_of, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import coordinates, scalars
from wavec.lowering.tiles.shuffles import beats_lds
from wavec.lowering.tiles.sorting import expand_sort


def split_across_waves(kernel: ir.Operation) -> None:
    """Leaves conversions, which the caller lowers."""
    for kind, rewrite in _REWRITES:
        for op in kind.among(walk(kernel)):
            with before(op.op):
                rewrite(kind.of(op.op))  # an earlier rewrite may have replaced its operands


def _converted(tiles: Sequence[ir.Value], layout: Layout) -> list[ir.Value]:
    return [tile if layout_of(tile) == layout else ops.Convert(tile).emit(layout) for tile in tiles]


def _combining(op: axis_ops.Scan | axis_ops.Fold) -> None:
    """Each wave folds its own parts of the axis, and every thread gets the totals of all the parts."""
    axis, given = op.axis, layout_of(op.tiles[0])
    if not given.across_waves(axis):
        return
    # The waves take the highest of the digits that tell threads apart, so that parts are few.
    spread = [digit for digit in given.threads if digit and digit.axis == axis]
    ordered = dict(zip(spread, sorted(spread), strict=True))
    layout = given.mapped(given.shape, lambda digit: ordered.get(digit, digit))
    layout = given if set(layout.waves) == set(given.waves) else layout
    tiles, parts = _converted(op.tiles, layout), given.shape[axis] // min(layout.across_waves(axis)).step
    fold = axis_ops.Fold(op.combine, [*tiles, *op.captured], op.count, axis, op.reverse, parts)
    own = fold.result_layout(layout)
    totals = _converted(fold.emit_all(own), own.mapped(own.shape, lambda d: None if d.axis == axis else d))
    if isinstance(op, axis_ops.Scan):
        results = dataclasses.replace(op, inputs=[*tiles, *totals, *op.captured]).emit_all(layout)
    else:
        last = dataclasses.replace(op, inputs=[*totals, *op.captured])
        results = last.emit_all(last.result_layout(layout_of(totals[0])))
    for old, new in zip(op.op.results, _converted(results, layout_of(op.op.results[0])), strict=True):
        old.replace_all_uses_with(new)
    op.op.erase()


def _flip(flip: axis_ops.Flip) -> None:
    if (layout := layout_of(flip.tile)).across_waves(axis := flip.axis):
        sources = coordinates.flipped(coordinates.iota(layout, axis), layout.shape[axis])
        replace(flip.op, axis_ops.Take(flip.tile, sources, axis).emit(layout))


def _take(take: axis_ops.Take) -> None:
    source, layout, axis = layout_of(take.tile), layout_of(take.result), take.axis
    lines = with_axis(source.shape, axis, 1)
    if source.resized(lines).threads == layout.resized(lines).threads and not source.across_waves(axis):
        choices = 1 if ops.Splat.defining(take.indices) else len(source.positions(axis))
        results = layout.elements_per_thread
        if beats_lds(results * choices, source.elements_per_thread, results):
            return
    array = ops.Buffer.row_major(shape := source.shape, types.element_of(take.tile))
    ops.Write(take.tile, array).emit()
    positions = [coordinates.iota(layout, each) for each in range(len(shape))]
    positions[axis] = coordinates.with_constant("minui", take.indices, shape[axis] - 1)
    terms = (
        coordinates.with_constant("muli", position, math.prod(shape[each + 1 :]) * (shape[each] > 1))
        for each, position in enumerate(positions)
    )
    offsets = functools.reduce(functools.partial(scalars.binary, "addi"), terms)
    everywhere = coordinates.filled(offsets, 1, types.integer(1))
    replace(take.op, array_ops.ArrayLoad(array, offsets, everywhere, scalars.materialize(1)).emit(layout))


# Sorts and flips may leave a `tile.take`.
_REWRITES: Sequence[tuple[type[Op], Callable[[Any], None]]] = (
    (axis_ops.Combining, _combining),
    (axis_ops.Sort, expand_sort),
    (axis_ops.Flip, _flip),
    (axis_ops.Take, _take),
)
