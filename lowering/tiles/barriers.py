"""Puts a barrier between any two accesses that other waves or workgroups might see out of order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wavec.dialect import types
from wavec.dialect.build import attribute, before, blocks, children, create, definition, set_attributes, walk
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.allocation import buffer_of, extent
from wavec.lowering.tiles.facts import Facts, constant_of
from wavec.lowering.tiles.kernel import (
    GLOBAL_ACCESSES,
    GLOBAL_ATOMICS,
    GLOBAL_WRITES,
    LOOPS,
    VIEWS,
    alias_class,
    is_coherent,
    loop_depth,
)
from wavec.lowering.tiles.shared_access import SharedView
from wavec.lowering.tiles.windows import Window
from wavec.machine.targets import Target


@dataclass(frozen=True)
class _SharedAccess:
    buffer: ir.Operation
    span: range
    writes: bool
    turn: int | None  # a constant slot of a ring, or -1 for the slot that its pipeline picks

    def conflicts(self, other: "_Access") -> bool:
        if not isinstance(other, _SharedAccess) or not (self.writes or other.writes):
            return False
        if self.buffer == other.buffer and self.turn is not None and other.turn is not None:
            return self.turn != -1 if self.turn == other.turn else -1 in (self.turn, other.turn)
        return self.span.start < other.span.stop and other.span.start < self.span.stop


@dataclass(frozen=True)
class _GlobalAccess:
    memory: ir.Value | None
    writes: bool
    atomic: bool
    coherent: bool
    steady: ir.Operation | None  # the store, if it writes any one element from the same thread on every trip

    def conflicts(self, other: "_Access") -> bool:
        if not isinstance(other, _GlobalAccess) or not (self.writes or other.writes):
            return False
        if self.memory != other.memory:  # one may be the flag that tells another workgroup of the other
            return self.coherent and other.coherent
        return not (
            (self.atomic and other.atomic) or (self.steady is not None and self.steady is other.steady)
        )


_Access = _SharedAccess | _GlobalAccess


def insert_barriers(kernel: ir.Operation, _target: Target) -> None:
    _Barriers(kernel).visit(blocks(kernel)[0], set())
    for block in [block for op in (kernel, *walk(kernel)) for block in blocks(op)]:
        _complete_copies(block)


class _Barriers:
    def __init__(self, kernel: ir.Operation) -> None:
        facts = Facts()
        written = {alias_class(op) for op in walk(kernel) if op.name in GLOBAL_WRITES}
        self.accesses = {op: set(_accesses(op, written, facts)) for op in walk(kernel)}

    def visit(self, block: ir.Block, pending: set[_Access]) -> set[_Access]:
        """Takes the accesses since the last barrier before a block, and gives those after it."""
        for op in children(block):
            if op.name == "tile.barrier":
                pending = _after_barrier(op, pending)
            elif op.name in LOOPS:
                pending = self._visit_loop(op, pending)
            elif len(op.regions):
                branches = [self.visit(branch, pending) for branch in blocks(op)]
                pending = set().union(*branches, pending if len(branches) == 1 else ())
            elif accesses := self.accesses.get(op):
                pending = self._separate(op, pending, accesses) | accesses
        return pending

    def _visit_loop(self, loop: ir.Operation, pending: set[_Access]) -> set[_Access]:
        # What precedes the loop should not cost a barrier on every trip.
        inside: set[_Access] = set()
        fenced = False
        for op in walk(loop):
            fenced = fenced or (op.name == "tile.barrier" and op.parent == loop)
            inside.update(a for a in self.accesses.get(op, ()) if not fenced or isinstance(a, _GlobalAccess))
        pending = self._separate(loop, pending, inside)
        while True:
            reached, leaving = pending, pending
            for body in blocks(loop):
                reached = self.visit(body, reached)
                leaving = leaving | reached
            if reached <= pending:
                return leaving
            pending = pending | reached

    def _separate(self, op: ir.Operation, pending: set[_Access], accesses: Iterable[_Access]) -> set[_Access]:
        clashes = [access for access in accesses if any(map(access.conflicts, pending))]
        if not clashes:
            return pending
        with before(op):
            barrier = create("tile.barrier")
        if any(isinstance(access, _GlobalAccess) for access in clashes):
            set_attributes(barrier, memory="global")
        return _after_barrier(barrier, pending)


def _after_barrier(barrier: ir.Operation, pending: set[_Access]) -> set[_Access]:
    everything = attribute(barrier, "memory") == "global"
    return {access for access in pending if isinstance(access, _GlobalAccess) and not everything}


def _accesses(op: ir.Operation, written: set[ir.Value | None], facts: Facts) -> Iterator[_Access]:
    if op.name in GLOBAL_ACCESSES and alias_class(op) in written:
        steady = op if op.name == "tile.store" and _keeps_its_threads(Window(op.operands[1], facts)) else None
        yield _GlobalAccess(
            alias_class(op), op.name in GLOBAL_WRITES, op.name in GLOBAL_ATOMICS, is_coherent(op), steady
        )
    if op.name not in (*VIEWS, "tile.slot"):
        for tile in filter(types.is_shared, op.operands):
            root, buffer = SharedView(tile).root.owner.operation, buffer_of(tile)
            turn = None
            if root.name == "tile.slot":
                turn = -1 if (fixed := constant_of(root.operands[1])) is None else fixed
            yield _SharedAccess(buffer, extent(buffer), op.name in ("tile.write", "tile.copy"), turn)


def _keeps_its_threads(window: Window) -> bool:
    """Whether a window moves only by whole windows, or across axes that it does not span."""

    def moves_across(offset: ir.Value) -> bool:
        op = definition(offset)
        if op is None or not loop_depth(offset):
            return not loop_depth(offset)
        if op.name == "arith.addi":
            return all(map(moves_across, op.operands))
        strides = [factor for factor in op.operands if definition(factor) is None and not loop_depth(factor)]
        return (
            op.name == "arith.muli"
            and bool(strides)
            and not any(window.strides[axis] in strides for axis in window.spanned)
        )

    return moves_across(window.offset) and all(
        not loop_depth(window.origin[axis]) or window.facts[window.origin[axis]].divisor >= window.shape[axis]
        for axis in window.spanned
    )


def _complete_copies(block: ir.Block) -> None:
    """Waits for copies that no pipeline looks after, before the next barrier or change of control."""
    in_flight = False
    ops = children(block)
    for op in ops:
        if op.name == "tile.copy" and op.operands[1].owner.name == "tile.buffer":
            in_flight = True
        elif in_flight and (op.name == "tile.barrier" or len(op.regions) or op == ops[-1]):
            with before(op):
                create("tile.commit")
                create("tile.wait", [], [], {"groups": 0})
            in_flight = False
