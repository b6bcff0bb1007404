"""Finds the work that only the first choices of `tile.rare` selects need, so that most waves can skip it."""

from collections.abc import Sequence
from typing import NamedTuple

from wavec.dialect import ops, types
from wavec.dialect.build import PREDICATES, attribute, definition, users
from wavec.dialect.definition import has_effect
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars

_MOST_STEPS = 64  # through the ops behind a condition
_OPPOSITES = {"slt": "sge", "sle": "sgt", "sgt": "sle", "sge": "slt"}


class _Index(NamedTuple):
    """A tile of i32 whose elements are a signed sum of scalars, plus a number from `low` to `high`."""

    splats: list[tuple[str, ir.Operation]]  # with "addi" or "subi"
    low: int
    high: int

    def ends(self) -> list[ir.Value]:
        """Its least and its greatest element, unless they come out the wrong way round: then it wraps."""
        total: scalars.Number = 0
        for name, splat in self.splats:
            total = scalars.binary(name, total, splat.operands[0])
        return [scalars.materialize(scalars.add(total, end)) for end in (self.low, self.high)]


Comparison = tuple[str, _Index, _Index]  # "slt" or "sle"


class RareGroup(NamedTuple):
    """Selects on one condition, in program order. No result is used before the last of them."""

    selects: list[ir.Operation]
    feeders: list[ir.Operation]
    comparisons: list[Comparison]  # if the condition only asks whether any of these holds

    def scalar_test(self) -> ir.Value | None:
        return range_test(self.comparisons) if self.comparisons else None


def range_test(comparisons: Sequence[Comparison]) -> ir.Value:
    """Range analysis at run time: it is true if any comparison may hold for any element."""
    tests = []
    for predicate, *sides in comparisons:
        (least, most), (low, high) = (side.ends() for side in sides)
        wraps = scalars.compare("slt", most, least), scalars.compare("slt", high, low)
        tests += [scalars.compare(predicate, least, high), *wraps]
    return scalars.any_of(tests)


def rare_groups(body: Sequence[ir.Operation]) -> list[RareGroup]:
    groups: list[list[ir.Operation]] = []
    is_open = False
    for op in body:
        if is_open and (len(op.regions) or any(select.result in op.operands for select in groups[-1])):
            is_open = False
        if op.name == "arith.select" and attribute(op, ops.RARE) and types.is_tile(op.operands[0]):
            condition = before_broadcasts(op.operands[0])
            if not is_open or condition != before_broadcasts(groups[-1][0].operands[0]):
                groups.append([])
            groups[-1].append(op)
            is_open = True
    tests = [comparisons_of(selects[0].operands[0]) for selects in groups]
    return [
        RareGroup(selects, _feeders(selects, body, (2,) if test else (0, 2)), test)
        for selects, test in zip(groups, tests, strict=True)
    ]


def _terms(tile: ir.Value, joins: Sequence[str]) -> list[tuple[bool, ir.Operation]]:
    """The ops whose elements some `arith` ops join into a tile, and whether each is subtracted."""
    found, pending = [], [(False, tile)]
    for _ in range(_MOST_STEPS):
        negated, tile = pending.pop()
        if (op := definition(tile)) is None:
            break
        if op.name in joins:
            pending += [(negated, op.operands[0]), (negated != (op.name == "arith.subi"), op.operands[1])]
        elif ops.Rearrangement.matches(op) and len(op.operands) == 1:
            pending.append((negated, op.operands[0]))
        else:
            found.append((negated, op))
        if not pending:
            return found
    return []


def _index(tile: ir.Value) -> _Index | None:
    terms = _terms(tile, ("arith.addi", "arith.subi")) if types.bits_of(tile) == 32 else []
    splats = [("subi" if negated else "addi", op) for negated, op in terms if ops.Splat.matches(op)]
    iotas = [(negated, ops.Iota.of(op)) for negated, op in terms if ops.Iota.matches(op)]
    if not terms or len(splats) + len(iotas) < len(terms):
        return None
    up, down = (
        sum(iota.shape[iota.axis] - 1 for sign, iota in iotas if sign == side) for side in (False, True)
    )
    return _Index(splats, -down, up)


def comparisons_of(condition: ir.Value, negated: bool = False) -> list[Comparison]:
    """Comparisons of coordinates, one of which holds wherever a condition does, or else its negation."""
    found = []
    for _, op in _terms(condition, ("arith.andi" if negated else "arith.ori",)):
        predicate = PREDICATES[attribute(op, "predicate")] if op.name == "arith.cmpi" else ""
        if not predicate.startswith("s") or not all(sides := list(map(_index, op.operands))):
            return []
        predicate = _OPPOSITES[predicate] if negated else predicate
        left, right = filter(None, sides[::-1] if "g" in predicate else sides)
        found.append((predicate.replace("g", "l"), left, right))
    return found


def before_broadcasts(tile: ir.Value) -> ir.Value:
    while broadcast := ops.Broadcast.defining(tile):
        tile = broadcast.tile
    return tile


def _feeders(
    selects: Sequence[ir.Operation], body: Sequence[ir.Operation], needed: Sequence[int]
) -> list[ir.Operation]:
    always_needed = {select.operands[position] for select in selects for position in needed}
    inside = set(selects)
    for op in reversed(body):
        # By now, no pure op reaches beyond its wave.
        local = not has_effect(op) and not attribute(op, ops.RARE)
        if local and all(
            types.is_tile(result) and result not in always_needed and inside.issuperset(users(result))
            for result in op.results
        ):
            inside.add(op)
    return [op for op in body if op in inside and op not in selects]
