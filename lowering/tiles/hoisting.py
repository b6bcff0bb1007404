"""Starts small loads before the reductions that precede them, which would otherwise expose their latency."""

from wavec.dialect import ops, types
from wavec.dialect.build import blocks, children, definition, in_order, walk
from wavec.dialect.definition import Effect, has_effect
from wavec.dialect.layout import layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.kernel import alias_classes, has_tiles
from wavec.machine.budget import HEADROOM
from wavec.machine.targets import Target

_REGISTER_BITS = 32


def hoist_loads(kernel: ir.Operation, _target: Target) -> None:
    """In the kernel's outermost block. The pipeliner serves loops."""
    body = walk(kernel)
    written = {memory for op in body if has_effect(op, Effect.WRITES_GLOBAL) for memory in alias_classes(op)}
    place, is_late, room = None, False, HEADROOM * _REGISTER_BITS  # `place` is the last load so far
    for op in children(blocks(kernel)[0]):
        if has_effect(op, Effect.ORDERS):
            place = None
        elif ops.Reduce.matches(op):
            is_late = True
        elif ops.Load.matches(op):
            bits = layout_of(op.result).elements_per_thread * types.bits_of(op.result)
            may_move = bits <= room and written.isdisjoint(alias_classes(op)) and not ops.Load.of(op).coherent
            if place and is_late and may_move and (moved := _with_address(op, place)):
                room -= bits
                for each in moved:
                    each.move_after(place)
                    place = each
            else:
                place, is_late = op, False


def _with_address(load: ir.Operation, place: ir.Operation) -> list[ir.Operation]:
    """A load and what it needs from after `place`, or nothing unless all of that is scalar arithmetic."""
    needed, pending = {load}, list(load.operands)
    while pending:
        if (op := definition(pending.pop())) and op not in needed and place.is_before_in_block(op):
            if has_effect(op) or has_tiles(op):
                return []
            needed.add(op)
            pending += op.operands
    return in_order(needed)
