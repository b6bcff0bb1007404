"""How a layout on one side of an op settles the layouts on its other side."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from wavec.dialect import types
from wavec.dialect.build import attribute, blocks, children, walk
from wavec.dialect.layout import Layout, lowest_bit
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.kernel import VIEWS, is_elementwise
from wavec.lowering.tiles.matrix import ACCUMULATOR

_Rule = Callable[[Layout], Layout | None]
_DEEPEST_FREE = 64
_ONE_LAYOUT = ("tile.gather", "tile.scatter", "tile.atomic_scatter", "tile.atomic", "tile.store")
_REARRANGING = (*VIEWS, "tile.broadcast", "tile.concatenate")


def tiles(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [value for value in values if types.is_tile(value)]


def operand_layout(op: ir.Operation, operand: ir.Value, result: Layout) -> Layout | None:
    """The layout of an operand from which `op` makes `result` with no traffic between threads, if any."""
    shape = types.shape_of(operand)
    match op.name:
        case "tile.transpose":
            order = attribute(op, "order")
            return result.transposed([order.index(axis) for axis in range(len(order))])
        case "tile.reshape":
            return result.reshaped(shape)
        case "tile.broadcast":
            return result.resized(shape)
        case "tile.slice" | "tile.concatenate":
            return result.resized(shape) if _cuts_between_threads(op, result) else None
    return result


def result_layout(op: ir.Operation, operand: Layout) -> Layout | None:
    shape = types.shape_of(op.result)
    match op.name:
        case "tile.transpose":
            return operand.transposed(attribute(op, "order"))
        case "tile.reshape":
            return operand.reshaped(shape)
        case "tile.reduce":
            return operand.resized(shape)
        case "tile.slice" | "tile.concatenate":
            return operand.resized(shape) if _cuts_between_threads(op, operand) else None
    return None


def uncut_steps(op: ir.Operation) -> list[int]:
    """For each axis of a slice or concatenation, the power of two that divides all its edges."""
    edges = [types.shape_of(value) for value in (*op.operands, op.result)]
    if op.name == "tile.slice":
        edges.append(attribute(op, "start"))
    return [min(lowest_bit(edge) for edge in column if edge) for column in zip(*edges, strict=True)]


def _cuts_between_threads(op: ir.Operation, layout: Layout) -> bool:
    steps = uncut_steps(op)
    return all(digit.step < steps[digit.axis] for digit in filter(None, layout.threads))


def carried_groups(op: ir.Operation) -> list[tuple[list[tuple[ir.Operation, int]], list[ir.Value]]]:
    """For each value that a control-flow op carries: the operands that feed it, and what it becomes."""
    bodies = blocks(op)
    ends = [children(body)[-1] for body in bodies]
    count = len(op.results)
    if op.name == "scf.for":
        return [
            ([(op, i + 3), (ends[0], i)], [bodies[0].arguments[i + 1], op.results[i]]) for i in range(count)
        ]
    if op.name == "scf.while":
        entering = [([(op, i), (ends[1], i)], [argument]) for i, argument in enumerate(bodies[0].arguments)]
        return entering + [
            ([(ends[0], i + 1)], [bodies[1].arguments[i], op.results[i]]) for i in range(count)
        ]
    return [([(end, i) for end in ends], [op.results[i]]) for i in range(count)]


class Propagation:
    """Spreads layouts from the ops that care to every tile that they reach. The first to arrive wins."""

    def __init__(self, kernel: ir.Operation) -> None:
        self.layouts: dict[ir.Value, Layout] = {}
        # The depth of each tile made from scalars and coordinates alone. It is computed anew in each layout.
        self.free: dict[ir.Value, int] = {}
        self._rules: dict[ir.Value, list[tuple[ir.Value, _Rule]]] = defaultdict(list)
        everything = list(walk(kernel))
        for op in everything:
            computed = is_elementwise(op) or op.name in (*_REARRANGING, "tile.splat", "tile.iota")
            depth = 1 + max((self.free.get(tile, _DEEPEST_FREE) for tile in tiles(op.operands)), default=0)
            if computed and depth <= _DEEPEST_FREE:
                self.free.update(dict.fromkeys(tiles(op.results), depth))
        for op in everything:
            self._link(op)

    def spread(self, tile: ir.Value, layout: Layout) -> None:
        queue = deque([(tile, layout)])
        while queue:
            tile, layout = queue.popleft()
            if tile not in self.layouts and tile not in self.free:
                self.layouts[tile] = layout
                queue.extend((other, new) for other, rule in self._rules[tile] if (new := rule(layout)))

    def _link(self, op: ir.Operation) -> None:
        if len(op.regions):
            for feeds, values in carried_groups(op):
                self._unite([*values, *(user.operands[position] for user, position in feeds)])
        elif is_elementwise(op) or op.name in _ONE_LAYOUT:
            self._unite([*op.results, *op.operands])
        elif op.name == "tile.mma":
            self._unite([op.result, op.operands[ACCUMULATOR]])
        elif op.name in (*_REARRANGING, "tile.reduce"):
            for operand in tiles(op.operands):
                self._link_across(op, operand)

    def _link_across(self, op: ir.Operation, operand: ir.Value) -> None:
        self._rules[operand].append((op.result, lambda layout: result_layout(op, layout)))
        if op.name != "tile.reduce":
            self._rules[op.result].append((operand, lambda layout: operand_layout(op, operand, layout)))

    def _unite(self, values: list[ir.Value]) -> None:
        members = [tile for tile in tiles(values) if tile not in self.free]
        for other in members[1:]:
            self._rules[members[0]].append((other, lambda layout: layout))
            self._rules[other].append((members[0], lambda layout: layout))
