"""The layouts that scans, sorts and reductions would have for their operands."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

from wavec.dialect import axis_ops, ops, types
from wavec.dialect.definition import Op
from wavec.dialect.layout import LANE_BITS, Layout, blocked, digits, log2, padded, row_major_digits
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.windows import STORE_REQUEST, default_layout, widest_run

_Hints = Iterator[tuple[ir.Value, Layout]]


def short_scans(body: Iterable[Op], waves: int) -> _Hints:
    """Each wave scans the whole of a short vector. It needs no barrier then, nor do the vector's users."""
    for scan in (op for op in body if isinstance(op, axis_ops.Scan)):
        shape = types.shape_of(tile := scan.op.results[0])
        layout = default_layout(shape, 32, 1, scan.axis)
        if math.prod(shape) == shape[scan.axis] and layout.elements_per_thread <= widest_run(32):
            yield tile, Layout(shape, layout.vector, layout.lanes, padded([], log2(waves)))


def sorted_rows(body: Iterable[Op], waves: int) -> _Hints:
    """A comparison within a thread costs a fifth of one between lanes, so threads take other rows first."""
    for sort in (op for op in body if isinstance(op, axis_ops.Sort)):
        shape, axis = types.shape_of(sort.tile), sort.axis
        rows = [digit for digit in row_major_digits(shape) if digit.axis != axis][: -log2(waves) or None]
        if rows and axis == len(shape) - 1:
            vector = default_layout(shape, 32, waves).vector
            near = digits(shape, axis)[len(vector) : log2(widest_run(32, STORE_REQUEST))]
            yield sort.tile, blocked(shape, axis, vector, waves, [*near, *rows])


def reduced_rows(body: Iterable[Op], waves: int) -> _Hints:
    """For a tile that no global access lays out, such as a recurrence's state: few lanes share each row."""
    for reduce in (op for op in body if isinstance(op, ops.Reduce)):
        shape, axis = types.shape_of(reduce.tile), reduce.axis
        if rows := [digit for digit in row_major_digits(shape) if digit.axis != axis]:
            vector = default_layout(shape, types.bits_of(reduce.tile), waves, axis).vector
            along = digits(shape, axis)[len(vector) :]
            choices = (
                blocked(shape, axis, vector, waves, [*along[:n], *rows]) for n in range(LANE_BITS, -1, -1)
            )
            yield reduce.tile, min(choices, key=partial(_reduction_work, axis))


def _reduction_work(axis: int, layout: Layout) -> int:
    """Of one thread: a step for each row and bit of threads, and an element of a vector for each column."""
    columns = len(layout.positions(axis))
    steps = sum(digit.axis == axis for digit in filter(None, layout.threads))
    return layout.elements_per_thread // columns * (steps + 1) + columns
