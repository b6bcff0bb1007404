"""Rewrites whatever moves data between threads, but for shuffles within a wave, as a trip through LDS."""

import math

from wavec.dialect import ops, types
from wavec.dialect.build import (
    attribute,
    before,
    clone,
    definition,
    replace,
    set_attributes,
    users,
    value,
    walk,
)
from wavec.dialect.layout import Digit, Layout, layout_of, lowest_bit, tile_type
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.kernel import GLOBAL_ATOMICS, VIEWS, erase_dead_ops
from wavec.lowering.tiles.windows import default_layout
from wavec.machine.targets import Target

# A larger tile is converted in pieces, so that conversions do not decide the occupancy.
_LDS_SHARE_OF_A_PIECE = 4


def expand_conversions(kernel: ir.Operation, target: Target) -> None:
    for op in list(walk(kernel)):
        with before(op):
            if op.name == "tile.reduce":
                _reduce_across_waves(op)
            elif (
                op.name == "tile.convert"
                and layout_of(op.operands[0]).threads != layout_of(op.result).threads
            ):
                limit = target.lds_bytes // _LDS_SHARE_OF_A_PIECE
                replace(op, _convert_in_pieces(op.operands[0], layout_of(op.result), limit))
            elif op.name in GLOBAL_ATOMICS and users(op.result) and None in layout_of(op.result).threads:
                # One replica does the atomic, and tells the others what it found.
                found = clone(op, op.operands).result
                shared = ops.share(found)
                set_attributes(shared.owner, first_replica=True)
                replace(op, _read(shared, layout_of(found)))
    erase_dead_ops(kernel)


def _read(shared: ir.Value, layout: Layout) -> ir.Value:
    return value("tile.read", [shared], tile_type(layout, types.element_of(shared)))


def _reduce_across_waves(op: ir.Operation) -> None:
    """Each wave reduces its own part, and then every wave reduces all the parts."""
    source, axis = op.operands[0], attribute(op, "axis")
    layout = layout_of(source)
    split = [digit for digit in layout.waves if digit and digit.axis == axis]
    if not split:
        return
    shape = (*layout.shape[:axis], 1 << len(split), *layout.shape[axis + 1 :])
    renumbered = {digit: Digit(axis, 1 << power) for power, digit in enumerate(split)}
    parts = clone(op, [source]).result
    own = layout.mapped(shape, lambda digit: renumbered.get(digit) if digit.axis == axis else digit)
    parts.set_type(tile_type(own, types.element_of(source)))
    op.operands[0] = _read(ops.share(parts), layout_of(op.result).resized(shape))


def _convert_in_pieces(tile: ir.Value, wanted: Layout, limit: int) -> ir.Value:
    layout, element = layout_of(tile), types.element_of(tile)
    if math.prod(layout.shape) * types.bits_of(tile) // 8 > limit:
        used = [
            digit for digit in (*layout.threads, *wanted.threads, *layout.vector, *wanted.vector) if digit
        ]
        for axis, size in enumerate(layout.shape):
            count = size // lowest_bit(size) if size > lowest_bit(size) else 2
            length = size // count
            if length and all(digit.step < length for digit in used if digit.axis == axis):
                shape = (*layout.shape[:axis], length, *layout.shape[axis + 1 :])
                pieces = []
                for first in range(0, size, length):
                    start = tuple(first if other == axis else 0 for other in range(len(shape)))
                    piece = value(
                        "tile.slice", [tile], tile_type(layout.resized(shape), element), start=start
                    )
                    pieces.append(_convert_in_pieces(piece, wanted.resized(shape), limit))
                return value("tile.concatenate", pieces, tile_type(wanted, element), axis=axis)
    return _read(ops.share(tile), wanted)


def isolate_odd_slices(kernel: ir.Operation, waves: int) -> None:
    """An LDS slice that cuts through a digit needs a row-major buffer, which a view's source is not."""
    for op in list(walk(kernel)):
        if is_odd_slice(op) and (source := definition(op.operands[0])) is not None and source.name in VIEWS:
            view = op.operands[0]
            with before(op):
                op.operands[0] = ops.share(
                    _read(view, default_layout(types.shape_of(view), types.bits_of(view), waves))
                )


def is_odd_slice(op: ir.Operation) -> bool:
    if op.name != "tile.slice" or not types.is_shared(op.result):
        return False
    edges = zip(
        attribute(op, "start"), types.shape_of(op.operands[0]), types.shape_of(op.result), strict=True
    )
    return any((start | whole) % lowest_bit(size) for start, whole, size in edges)
