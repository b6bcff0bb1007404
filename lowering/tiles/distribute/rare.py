"""Finds the work that only the first choices of `tile.rare` selects need, so that most waves can skip it."""

from collections.abc import Sequence
from typing import NamedTuple

from wavec.dialect import types
from wavec.dialect.build import attribute, defining_name, users
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.kernel import VIEWS, is_elementwise

# None of these reaches beyond its wave.
_LOCAL = (
    *VIEWS,
    "tile.broadcast",
    "tile.convert",
    "tile.reduce",
    "tile.splat",
    "tile.iota",
    "tile.concatenate",
)


class RareGroup(NamedTuple):
    """Selects on one condition, in program order. No result is used before the last of them."""

    selects: list[ir.Operation]
    feeders: list[ir.Operation]


def rare_groups(ops: Sequence[ir.Operation]) -> list[RareGroup]:
    groups: list[list[ir.Operation]] = []
    is_open = False
    for op in ops:
        if is_open and (len(op.regions) or any(select.result in op.operands for select in groups[-1])):
            is_open = False
        if op.name == "arith.select" and attribute(op, "tile.rare") and types.is_tile(op.operands[0]):
            if not is_open or before_broadcasts(op.operands[0]) != before_broadcasts(
                groups[-1][0].operands[0]
            ):
                groups.append([])
            groups[-1].append(op)
            is_open = True
    return [RareGroup(selects, _feeders(selects, ops)) for selects in groups]


def before_broadcasts(tile: ir.Value) -> ir.Value:
    while defining_name(tile) == "tile.broadcast":
        tile = tile.owner.operands[0]
    return tile


def _feeders(selects: Sequence[ir.Operation], ops: Sequence[ir.Operation]) -> list[ir.Operation]:
    always_needed = {select.operands[position] for select in selects for position in (0, 2)}
    inside = set(selects)
    for op in reversed(ops):
        local = (is_elementwise(op) or op.name in _LOCAL) and not attribute(op, "tile.rare")
        if local and all(
            types.is_tile(result) and result not in always_needed and inside.issuperset(users(result))
            for result in op.results
        ):
            inside.add(op)
    return [op for op in ops if op in inside and op not in selects]
