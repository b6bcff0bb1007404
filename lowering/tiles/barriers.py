"""Puts a barrier between any two accesses that other waves or workgroups might see out of order."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from wavec.dialect import types
from wavec.dialect.build import (
    attribute,
    before,
    blocks,
    children,
    create,
    defining_name,
    set_attributes,
    users,
    walk,
)
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.allocation import buffer_of, extent
from wavec.lowering.tiles.facts import Facts, constant_of, tensor_field
from wavec.lowering.tiles.kernel import (
    GLOBAL_ACCESSES,
    GLOBAL_ATOMICS,
    GLOBAL_WRITES,
    LOOPS,
    VIEWS,
    alias_class,
    is_coherent,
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
    _Barriers(kernel).visit(blocks(kernel)[0], set())
    for block in [block for op in (kernel, *walk(kernel)) for block in blocks(op)]:
        _complete_copies(block)


class _Barriers:
    def __init__(self, kernel: ir.Operation) -> None:
        ops, self.facts = list(walk(kernel)), Facts()
        in_memory = [op for op in ops if op.name in GLOBAL_ACCESSES]
        written = {alias_class(op) for op in in_memory if op.name in GLOBAL_WRITES}
        self.watched = {alias_class(op) for op in in_memory if _observes(op)}
        self.accesses: dict[ir.Operation, set[_Access]] = {op: set(_shared_accesses(op)) for op in ops}
        for op in in_memory:
            if is_coherent(op) or alias_class(op) in written:
                writes = op.name in GLOBAL_WRITES
                self.accesses[op].add(_GlobalAccess(alias_class(op), writes, is_coherent(op), self._key(op)))

    def _key(self, op: ir.Operation) -> Hashable | None:
        """Equal for accesses whose order no one can tell. Float sums may round differently."""
        if op.name in GLOBAL_ATOMICS:
            # A counter that announces data has another shape than the data, even if no one here reads it.
            kind, memory = attribute(op, "kind"), alias_class(op)
            blind = kind != "assign" and memory not in self.watched
            return (memory, kind, types.describe(op.result)) if blind else None
        is_plain_store = op.name == "tile.store" and not is_coherent(op) and alias_class(op) is not None
        return id(op) if is_plain_store and _keeps_its_threads(Window(op.operands[1], self.facts)) else None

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


def _observes(op: ir.Operation) -> bool:
    """Whether an access can see what other workgroups do during the launch."""
    if op.name in GLOBAL_ATOMICS:
        return bool(users(op.result))
    return is_coherent(op) and op.name not in GLOBAL_WRITES


def _shared_accesses(op: ir.Operation) -> Iterator[_Access]:
    if op.name not in (*VIEWS, "tile.slot"):
        for tile in filter(types.is_shared, op.operands):
            root, buffer = SharedView(tile).root.owner.operation, buffer_of(tile)
            turn = None
            if root.name == "tile.slot":
                turn = -1 if (fixed := constant_of(root.operands[1])) is None else fixed
            yield _SharedAccess(buffer, extent(buffer), op.name in ("tile.write", "tile.copy"), turn)


def _keeps_its_threads(window: Window) -> bool:
    """Whether a store gives any one element to the same thread every time, so that it needs no barrier.

    The elements of a `noalias` tensor are distinct. So it does if, in the tensor's own coordinates, the
    window moves only by whole windows or along axes that it does not span.
    """
    facts, axes = window.facts, [_axis_of(stride, window) for stride in window.strides]
    spanned = {axes[axis] for axis in window.spanned}
    moving = {axis for axis, origin in enumerate(window.origin) if facts[origin].drift}
    if None in spanned or any(facts[window.origin[axis]].drift < window.shape[axis] for axis in moving):
        return False
    crossed, terms = {axes[axis] for axis in moving.difference(window.spanned)}, [window.offset]
    while terms:
        if facts[term := terms.pop()].drift:
            if defining_name(term) == "arith.addi":
                terms += term.owner.operands
            else:
                is_product = defining_name(term) == "arith.muli"
                crossed.add(_axis_of(term.owner.operands[1], window) if is_product else None)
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
    ops = children(block)
    for op in ops:
        if op.name == "tile.copy" and op.operands[1].owner.name == "tile.buffer":
            in_flight = True
        elif in_flight and (op.name == "tile.barrier" or len(op.regions) or op == ops[-1]):
            with before(op):
                create("tile.commit")
                create("tile.wait", [], [], {"groups": 0})
            in_flight = False
