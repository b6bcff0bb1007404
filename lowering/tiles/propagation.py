"""How a layout on one side of an op settles the layouts on its other side."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from wavec.dialect import types
from wavec.dialect.build import blocks
from wavec.dialect.definition import Op
from wavec.dialect.layout import Layout
from wavec.dialect.mlir import ir

_Rule = Callable[[Layout], Layout | None]
_DEEPEST_FREE = 64


def tiles(values: Iterable[ir.Value]) -> list[ir.Value]:
    return list(filter(types.is_tile, values))


class Carried(NamedTuple):
    """A value that a control-flow op carries."""

    feeds: list[tuple[ir.Operation, int]]  # the operands that it comes from
    values: list[ir.Value]  # the block arguments and results that it becomes

    @property
    def members(self) -> list[ir.Value]:
        return [*self.values, *(user.operands[position] for user, position in self.feeds)]


def carried_groups(op: ir.Operation) -> list[Carried]:
    ends = [body.operations[-1].operation for body in blocks(op)]
    inner, results = ends[-1].block.arguments if ends else (), list(enumerate(op.results))
    if op.name == "scf.for":
        return [Carried([(op, i + 3), (ends[0], i)], [inner[i + 1], result]) for i, result in results]
    if op.name == "scf.while":
        tested = enumerate(ends[0].block.arguments)
        entering = [Carried([(op, i), (ends[1], i)], [argument]) for i, argument in tested]
        return entering + [Carried([(ends[0], i + 1)], [inner[i], result]) for i, result in results]
    return [Carried([(end, i) for end in ends], [result]) for i, result in results]


class Propagation:
    """Spreads layouts from the ops that care to every tile that they reach. The first to arrive wins."""

    def __init__(self, body: Sequence[Op]) -> None:
        self.layouts: dict[ir.Value, Layout] = {}
        # The depth of each tile made from scalars and coordinates alone. It is computed anew in each layout.
        self.free: dict[ir.Value, int] = {}
        self._rules: dict[ir.Value, list[tuple[ir.Value, _Rule]]] = defaultdict(list)
        for op in body:
            depths = [self.free.get(tile, _DEEPEST_FREE) for tile in tiles(op.op.operands)]
            if op.cheap and (depth := 1 + max(depths, default=0)) <= _DEEPEST_FREE:
                self.free.update(dict.fromkeys(tiles(op.op.results), depth))
        for op in body:
            self._link(op)

    def spread(self, tile: ir.Value, layout: Layout) -> None:
        queue = deque([(tile, layout)])
        while queue:
            tile, layout = queue.popleft()
            if tile not in self.layouts and tile not in self.free:
                self.layouts[tile] = layout
                queue.extend((other, new) for other, rule in self._rules[tile] if (new := rule(layout)))

    def _link(self, op: Op) -> None:
        if len(op.op.regions):
            for carried in carried_groups(op.op):
                self._unite(carried.members)
        elif tied := op.tied():
            self._unite(tied)
        else:
            for operand in tiles(op.op.operands):
                for result in op.op.results:
                    self._rules[operand].append((result, op.result_layout))
                    self._rules[result].append((operand, partial(op.operand_layout, operand)))

    def _unite(self, values: Sequence[ir.Value]) -> None:
        members = [tile for tile in tiles(values) if tile not in self.free]
        for other in members[1:]:
            self._rules[members[0]].append((other, lambda layout: layout))
            self._rules[other].append((members[0], lambda layout: layout))
