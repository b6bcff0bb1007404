"""Puts a barrier between any two accesses that other waves or workgroups might see out of order."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from wavec.dialect import array_ops, ops, types
from wavec.dialect.build import ancestors, before, blocks, children, defining_name, users, walk
from wavec.dialect.definition import Effect, Op, has_effect
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.facts import Facts, constant_of, tensor_field
from wavec.lowering.tiles.kernel import LOOPS, alias_classes
from wavec.lowering.tiles.shared_access import SharedView
from wavec.lowering.tiles.windows import Window
from wavec.machine.targets import Target

_FIRST_THREAD = "stored by the first thread, whose own stores stay in order"
_PIPELINED = -1  # the slot of a ring that its pipeline picks, and puts the barriers for


@dataclass(frozen=True)
class _SharedAccess:
    buffer: ir.Operation
    span: range
    writes: bool
    slot: int | None
    commuting: str | None  # the kind of an atomic whose results no one sees

    def conflicts(self, other: "_Access") -> bool:
        if not isinstance(other, _SharedAccess) or not (self.writes or other.writes):
            return False
        if self.buffer == other.buffer and self.commuting is not None and self.commuting == other.commuting:
            return False
        if self.buffer == other.buffer and self.slot is not None and other.slot is not None:
            same = self.slot == other.slot
            return not same if _PIPELINED in (self.slot, other.slot) else same
        return self.span.start < other.span.stop and other.span.start < self.span.stop


@dataclass(frozen=True)
class _GlobalAccess:
    memory: ir.Value | None
    writes: bool
    coherent: bool
    commuting: Hashable | None  # accesses with the same key give the same outcome in any order

    def conflicts(self, other: "_Access") -> bool:
        if not isinstance(other, _GlobalAccess):
            return False
        if self.commuting is not None and self.commuting == other.commuting:
            return False
        # Either may be a flag by which workgroups tell each other of data, and the other that data.
        releases_or_acquires = self.coherent and other.coherent
        return releases_or_acquires or (self.memory == other.memory and (self.writes or other.writes))


_Access = _SharedAccess | _GlobalAccess


def insert_barriers(kernel: ir.Operation, _target: Target) -> None:
    body = walk(kernel)
    accesses: dict[ir.Operation, set[_Access]] = defaultdict(set)
    for op, access in (*_shared_accesses(body), *_global_accesses(body)):
        accesses[op].add(access)
    _Barriers(accesses).visit(blocks(kernel)[0], set())
    for block in {copy.op.block for copy in ops.Copy.among(body) if ops.Buffer.defining(copy.destination)}:
        _complete_copies(block)


@dataclass
class _Barriers:
    accesses: dict[ir.Operation, set[_Access]]

    def visit(self, block: ir.Block, pending: set[_Access]) -> set[_Access]:
        """Takes the accesses since the last barrier before a block, and gives those after it."""
        for op in children(block):
            if ops.Barrier.matches(op):
                pending = _after_barrier(ops.Barrier.of(op), pending)
            elif op.name in LOOPS:
                pending = self._visit_loop(op, pending)
            elif len(op.regions):
                branches = [self.visit(branch, pending) for branch in blocks(op)]
                pending = set().union(*branches, pending if len(branches) == 1 else ())
            elif accesses := self.accesses.get(op):
                pending = self._separate(op, pending, accesses) | accesses
        return pending

    def _visit_loop(self, loop: ir.Operation, pending: set[_Access]) -> set[_Access]:
        # What precedes the loop should not cost a barrier on every iteration.
        inside: set[_Access] = set()
        fenced = False
        for op in walk(loop):
            fenced = fenced or (ops.Barrier.matches(op) and op.parent == loop)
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
        barrier = ops.Barrier("global" if any(isinstance(each, _GlobalAccess) for each in clashes) else None)
        with before(op):
            barrier.emit()
        return _after_barrier(barrier, pending)


def _after_barrier(barrier: ops.Barrier, pending: set[_Access]) -> set[_Access]:
    return {each for each in pending if isinstance(each, _GlobalAccess) and barrier.memory != "global"}


def _shared_accesses(body: Sequence[ir.Operation]) -> Iterator[tuple[ir.Operation, _Access]]:
    effects = Effect.READS_LDS | Effect.WRITES_LDS
    for op in body:
        for view in map(SharedView, filter(types.is_shared, op.operands)) if has_effect(op, effects) else ():
            number = None
            if view.slot and (number := constant_of(view.slot.number)) is None:
                number = _PIPELINED
            writes = has_effect(op, Effect.WRITES_LDS)
            is_blind = array_ops.ArrayAtomic.matches(op) and not users(op.result)
            kind = array_ops.ArrayAtomic.of(op).kind if is_blind else None
            commuting = None if kind == "assign" else kind
            yield op, _SharedAccess(view.buffer.op, view.buffer.extent, writes, number, commuting)


def _global_accesses(body: Sequence[ir.Operation]) -> Iterator[tuple[ir.Operation, _Access]]:
    effects, facts = Effect.READS_GLOBAL | Effect.WRITES_GLOBAL, Facts()
    found = [(Op.of(op), memory) for op in body if has_effect(op, effects) for memory in alias_classes(op)]
    written = {memory for op, memory in found if Effect.WRITES_GLOBAL in op.effects}
    watched = {memory for op, memory in found if not isinstance(op, ops.GlobalAccess) or op.observes}
    for op, memory in found:
        coherent = not isinstance(op, ops.GlobalAccess) or op.coherent
        commuting: Hashable | None = None
        if isinstance(op, ops.Atomic) and op.kind != "assign" and memory not in watched:
            # Float sums may round in any order. The shape parts data from a counter that announces it.
            commuting = memory, op.kind, types.describe(op.tile)
        elif isinstance(op, ops.Store) and not coherent and _is_one_element(op.tile):
            commuting = _FIRST_THREAD
        elif isinstance(op, ops.Store) and not coherent and memory is not None:
            repeats = any(holder.name in LOOPS for holder in ancestors(op.op))
            commuting = op if repeats and _keeps_its_threads(Window(op.window, facts)) else None
        if coherent or memory in written:
            yield op.op, _GlobalAccess(memory, Effect.WRITES_GLOBAL in op.effects, coherent, commuting)


def _is_one_element(tile: ir.Value) -> bool:
    return max(types.shape_of(tile)) == 1


def _keeps_its_threads(window: Window) -> bool:
    """Whether a store gives any one element to the same thread every time, so that it needs no barrier.

    The elements of a `noalias` tensor are distinct. So it does if, in the tensor's own coordinates, the
    window moves only by whole windows or along axes that it does not span.
    """
    facts, axes = window.facts, [_axis_of(stride, window) for stride in window.strides]
    spanned = {axes[axis] for axis in window.spanned}
    moving = {axis for axis, origin in enumerate(window.origin) if facts[origin].drift}
    if window.picks is not None or None in spanned:
        return False
    if any(facts[window.origin[axis]].drift < window.shape[axis] for axis in moving):
        return False
    crossed, terms = {axes[axis] for axis in moving.difference(window.spanned)}, [window.offset]
    while terms:
        if facts[term := terms.pop()].drift:
            if defining_name(term) == "arith.addi":
                terms += term.owner.operands
            else:
                is_scaled = defining_name(term) == "arith.muli"
                crossed.add(_axis_of(term.owner.operands[1], window) if is_scaled else None)
    return crossed.isdisjoint({None, *spanned})


def _axis_of(stride: ir.Value, window: Window) -> int | None:
    """The axis of the window's tensor whose stride this is, or a constant multiple of."""
    while defining_name(stride) == "arith.muli" and constant_of(stride.owner.operands[1]):
        stride = stride.owner.operands[0]
    field = tensor_field(stride)
    return field.axis if field and field.kind == "stride" and field.pointer == window.pointer else None


def _complete_copies(block: ir.Block) -> None:
    """Waits for copies that no pipeline looks after, before the next barrier or change of control."""
    in_flight = False
    body = children(block)
    for op in body:
        if ops.Copy.matches(op) and ops.Buffer.defining(ops.Copy.of(op).destination):
            in_flight = True
        elif in_flight and (ops.Barrier.matches(op) or len(op.regions) or op == body[-1]):
            with before(op):
                ops.Commit().emit()
                ops.Wait(groups=0).emit()
            in_flight = False
