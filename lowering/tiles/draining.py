"""Takes the last trip out of a pipelined loop that only multiplies what it fetches.

That trip has nothing left to fetch, and shares a block with what follows the loop: so the first sums can be
stored while the last are still being finished. It runs even if the loop has no trips, and then adds zeros.
"""

from collections.abc import Collection, Mapping, Sequence

from wavec.dialect.build import before, blocks, children, clone, definition
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.kernel import GLOBAL_WRITES, VIEWS
from wavec.lowering.tiles.matrix import ACCUMULATOR

_KEEP_ZEROS = (*VIEWS, "tile.convert", "tile.concatenate", "tile.read", "arith.extf", "arith.truncf")


def only_multiplies(loop: ir.Operation, fetched: Collection[ir.Operation]) -> bool:
    """Whether a trip would change nothing if these ops gave zeros, and would use no LDS but theirs."""
    body = blocks(loop)[0]
    *ops, end = children(body)
    if any(len(op.regions) or not len(op.results) or op.name in GLOBAL_WRITES for op in ops):
        return False
    zeros: set[ir.Value] = set()
    for op in ops:
        if op in fetched or (op.name in _KEEP_ZEROS and zeros.issuperset(op.operands)):
            zeros.add(op.result)
    for carried, total in zip(list(body.arguments)[1:], end.operands, strict=True):
        while total != carried:
            product = definition(total)
            if product is None or product.name != "tile.mma":
                return False
            factors = list(product.operands)
            total = factors.pop(ACCUMULATOR)
            if not zeros.issuperset(factors):
                return False
    return bool(len(end.operands))


def peel_last_trips(loop: ir.Operation, sums: int, trips: Sequence[Mapping[ir.Value, ir.Value]]) -> None:
    """Repeats, at the insertion point, what leads to the first `sums` values that the loop carries.

    Each trip says which carried values it sees other than as the loop leaves them.
    """
    body = blocks(loop)[0]
    *ops, end = children(body)
    carried, totals = list(body.arguments)[1:], list(end.operands)[:sums]
    needed = set(totals)
    for op in reversed(ops):
        if needed.intersection(op.results):
            needed.update(op.operands)
    later_uses = [[(use.owner, use.operand_number) for use in result.uses] for result in loop.results]
    renamed = dict(zip(carried, loop.results, strict=True))
    for changed in trips:
        renamed |= changed
        for op in (op for op in ops if needed.intersection(op.results)):
            renamed[op.result] = clone(op, [renamed.get(operand, operand) for operand in op.operands]).result
        renamed |= {argument: renamed[total] for argument, total in zip(carried, totals, strict=False)}
    for argument, uses in zip(carried[:sums], later_uses, strict=False):
        for user, position in uses:
            user.operands[position] = renamed[argument]
    with before(loop):
        loop.operands[1] = earlier_stop(loop, len(trips))


def earlier_stop(loop: ir.Operation, iterations: int) -> ir.Value:
    """The bound at which a loop would stop so many iterations sooner. It saturates, and so cannot wrap."""
    _, stop, step, *_ = loop.operands
    for _ in range(iterations):
        least = scalars.add(step, -1 << stop.type.width - 1)
        stop = scalars.binary("subi", scalars.binary("maxsi", stop, least), step)
    return stop
