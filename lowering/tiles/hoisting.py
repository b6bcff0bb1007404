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
    reduction, room = None, HEADROOM * _REGISTER_BITS
    for op in children(blocks(kernel)[0]):
        if has_effect(op, Effect.ORDERS):
            reduction = None
        elif ops.Reduce.matches(op):
            reduction = reduction or op
        elif reduction and ops.Load.matches(op) and not ops.Load.of(op).coherent:
            bits = layout_of(op.result).elements_per_thread * types.bits_of(op.result)
            is_constant = written.isdisjoint(alias_classes(op))
            if bits <= room and is_constant and (moved := _with_address(op, reduction)):
                room -= bits
                for each in moved:
                    each.move_before(reduction)


def _with_address(load: ir.Operation, place: ir.Operation) -> list[ir.Operation]:
    """A load and what it needs from `place` on, or nothing unless all of that is scalar arithmetic."""
    needed, pending = {load}, list(load.operands)
    while pending:
        if (op := definition(pending.pop())) and op not in needed and not op.is_before_in_block(place):
            if has_effect(op) or has_tiles(op):
                return []
            needed.add(op)
            pending += op.operands
    return in_order(needed)
