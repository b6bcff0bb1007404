"""Finds the work that only the first choices of `tile.rare` selects need, so that most waves can skip it."""

from collections.abc import Sequence
from typing import NamedTuple

from wavec.dialect import ops, types
from wavec.dialect.build import attribute, users
from wavec.dialect.definition import has_effect
from wavec.dialect.mlir import ir


class RareGroup(NamedTuple):
    """Selects on one condition, in program order. No result is used before the last of them."""

    selects: list[ir.Operation]
    feeders: list[ir.Operation]


def rare_groups(body: Sequence[ir.Operation]) -> list[RareGroup]:
    groups: list[list[ir.Operation]] = []
    is_open = False
    for op in body:
        if is_open and (len(op.regions) or any(select.result in op.operands for select in groups[-1])):
            is_open = False
        if op.name == "arith.select" and attribute(op, ops.RARE) and types.is_tile(op.operands[0]):
            if not is_open or before_broadcasts(op.operands[0]) != before_broadcasts(
                groups[-1][0].operands[0]
            ):
                groups.append([])
            groups[-1].append(op)
            is_open = True
    return [RareGroup(selects, _feeders(selects, body)) for selects in groups]


def before_broadcasts(tile: ir.Value) -> ir.Value:
    while broadcast := ops.Broadcast.defining(tile):
        tile = broadcast.tile
    return tile


def _feeders(selects: Sequence[ir.Operation], body: Sequence[ir.Operation]) -> list[ir.Operation]:
    always_needed = {select.operands[position] for select in selects for position in (0, 2)}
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
