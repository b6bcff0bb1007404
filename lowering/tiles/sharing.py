"""Which workgroups of a grid load the same data, and which do the same amount of work.

These are estimates: they choose among orders of workgroups that are all right.
"""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable

from wavec.dialect import ops, types
from wavec.dialect.build import ancestors, attribute, blocks, definition, walk
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.facts import constant_of, tensor_field
from wavec.lowering.tiles.kernel import LOOPS

AXES = "xyz"
CASTS = ("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.extui", "arith.trunci")
_DIVISIONS = ("arith.floordivsi", "arith.divsi", "arith.divui", "arith.shrsi", "arith.shrui")
_MONOTONIC = (*CASTS, "arith.addi", "arith.minsi", "arith.minui", "arith.maxsi", "arith.maxui")
_MOST_STEPS = 256  # through the ops behind a loop's bound


class Grain(enum.Enum):
    FINE = enum.auto()  # it may differ between any two workgroups along the axis
    COARSE = enum.auto()  # it follows a quotient, so that neighbours often agree
    SIZE = enum.auto()  # it follows the axis's length, which is the same for all


_GRID_VALUES = {"gpu.block_id": Grain.FINE, "gpu.grid_dim": Grain.SIZE}
Dependence = frozenset[tuple[int, Grain]]  # on the grid's axes


def axis_of(op: ir.Operation) -> int:
    """Of a `gpu.block_id` or a `gpu.grid_dim`."""
    return AXES.index(str(attribute(op, "dimension"))[-2])


def axes_of(dependence: Dependence, *grains: Grain) -> set[int]:
    """By default, those along which a value may change."""
    return {axis for axis, grain in dependence if grain in (grains or (Grain.FINE, Grain.COARSE))}


class Sharing:
    def __init__(self, kernel: ir.Operation) -> None:
        self._known: dict[ir.Value, Dependence] = defaultdict(frozenset)
        body = walk(kernel)
        for op in body:
            self._follow(op)
        # The bytes that the loops load in an iteration, by what their addresses depend on.
        self.traffic: Counter[Dependence] = Counter()
        for op in body:
            is_load = ops.Load.matches(op) or ops.Stage.matches(op)
            in_loop = is_load and any(holder.name in LOOPS for holder in ancestors(op))
            if (
                in_loop
                and axes_of(dependence := self._known[op.result])
                and max(types.shape_of(op.result)) > 1
            ):
                self.traffic[dependence] += types.bytes_of(op.result)
        self._loops = [op for op in body if op.name in LOOPS]
        # The axes along which workgroups may differ in how long they take. A loop that heeds an axis's
        # length shares its work out evenly along it, as split-K and persistent kernels do.
        lengths = [self._of(_deciders(loop)) for loop in self._loops]
        self.uneven = {axis for each in lengths for axis in axes_of(each) - axes_of(each, Grain.SIZE)}

    def bytes_shared_along(self, axis: int) -> int:
        return sum(size for on, size in self.traffic.items() if axis not in axes_of(on, Grain.FINE))

    def grows_along(self, axis: int) -> bool:
        """Whether later workgroups loop for longer, as under a causal mask."""
        stops = (loop.operands[1] for loop in self._loops if loop.name == "scf.for")
        return {self._trend(stop, axis) for stop in stops} - {0} == {1}

    def _of(self, values: Iterable[ir.Value]) -> Dependence:
        return frozenset().union(*map(self._known.__getitem__, values))

    def _follow(self, op: ir.Operation) -> None:
        if op.name in _GRID_VALUES:
            found: Dependence = frozenset({(axis_of(op), _GRID_VALUES[op.name])})
        elif ops.Window.matches(op):
            window = ops.Window.of(op)
            found = self._of(set(op.operands) - {*window.sizes, window.condition})
        elif op.name == "arith.select" and tensor_field(op.operands[1]) and constant_of(op.operands[2]) == 0:
            found = frozenset()  # the length of a view, which is empty only for an index out of range
        elif op.name == "scf.for":
            carried = [self._known[start] for start in (op.operands[0], *op.operands[3:])]
            self._known.update(zip(blocks(op)[0].arguments, carried, strict=True))
            found = self._of(op.operands)
        elif op.name == "scf.yield":
            self._known.update({each: self._of([each, *op.operands]) for each in op.parent.results})
            return
        else:
            found = self._of(op.operands)
            self._known.update({each: found for block in blocks(op) for each in block.arguments})
        if op.name in _DIVISIONS:
            found = frozenset((axis, Grain.COARSE if was is Grain.FINE else was) for axis, was in found)
        self._known.update(dict.fromkeys(op.results, found))

    def _trend(self, number: ir.Value, axis: int) -> int | None:
        """1 if it rises along an axis, -1 if it falls, 0 if it stays, and None if that is not known."""
        signs, pending = set[int](), [(number, 1)]
        for _ in range(_MOST_STEPS):
            if not pending:
                return None if len(signs) > 1 else sum(signs)
            number, sign = pending.pop()
            if axis not in axes_of(self._known[number]):
                continue
            if (op := definition(number)) is None:
                return None
            is_scaled = op.name in ("arith.muli", "arith.shli", *_DIVISIONS) and any(
                (constant_of(each) or 0) > 0 for each in op.operands
            )
            if op.name == "gpu.block_id":
                signs.add(sign)
            elif op.name == "arith.subi":
                pending += [(op.operands[0], sign), (op.operands[1], -sign)]
            elif op.name in _MONOTONIC or is_scaled:
                pending += [(each, sign) for each in op.operands]
            else:
                return None
        return None


def _deciders(loop: ir.Operation) -> list[ir.Value]:
    """The values that decide how long a loop runs, if at all."""
    conditions = [holder.operands[0] for holder in ancestors(loop) if holder.name == "scf.if"]
    if loop.name == "scf.while":
        return [*conditions, blocks(loop)[0].operations[-1].operands[0]]
    return [*conditions, *loop.operands[:3]]
