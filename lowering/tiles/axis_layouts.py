"""The layouts that scans and sorts would have for their operands."""

import math
from collections.abc import Iterable, Iterator

from wavec.dialect import axis_ops, types
from wavec.dialect.definition import Op
from wavec.dialect.layout import Layout, blocked, digits, log2, padded, row_major_digits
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
