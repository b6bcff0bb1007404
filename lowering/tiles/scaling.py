"""Folds the scale of attention's scores into the subtraction of their maximum: it then costs nothing.

`max(x * c)` is exactly `max(x) * c` for a positive `c`, and `x * c - m` is one FMA. Only the results of MMAs
are treated, since there vector instructions compete with MFMAs for issue slots.
"""

import math

from wavec.dialect import ops, types
from wavec.dialect.build import (
    attribute,
    before,
    clone,
    constant,
    definition,
    replace,
    users,
    value,
    walk,
)
from wavec.dialect.mlir import ir
from wavec.machine.targets import Target

# An FMA leaves the rounding error of `m` in the difference. Above this, that error could matter.
_LARGEST_FUSED = 2.0**12
_GREATER = 2  # the predicate `ogt` of `arith.cmpf`


def fold_scales(kernel: ir.Operation, _target: Target) -> None:
    for maximum in ops.Reduce.among(walk(kernel)):
        shifts = [user for user in users(maximum.tile) if user != maximum.op]
        if maximum.combine != "arith.maxnumf" or not all(_is_shift(each, maximum) for each in shifts):
            continue
        if found := _scaling_behind(maximum.tile):
            product, scale = found
            scores = product.operands[0] if maximum.tile == product.result else maximum.tile
            replace(product, product.operands[0])
            for shift in shifts:
                with before(shift):
                    replace(shift, _scaled_and_shifted(scores, scale, shift.operands[1]))
            with before(maximum.op):
                unscaled = clone(maximum.op, [scores]).result
                replace(maximum.op, _times(unscaled, _full(scale, unscaled)))


def _is_shift(op: ir.Operation, maximum: ops.Reduce) -> bool:
    """Whether it subtracts a number from each row of the tile, and may be fused."""
    if op.name != "arith.subf" or "contract" not in str(attribute(op, "fastmath")):
        return False
    spread = ops.Broadcast.defining(op.operands[1])
    return spread is not None and spread.tile.type == maximum.result.type


def _scaling_behind(tile: ir.Value) -> tuple[ir.Operation, float] | None:
    """The product `mma * c` that a tile is, but for elements that masks have made infinite."""
    while (op := definition(tile)) and op.name == "arith.select":
        finite = [each for each in op.operands[1:] if not math.isinf(_number(each))]
        if len(finite) != 1 or len(users(tile := finite[0])) > 1:
            return None
    if op is None or op.name != "arith.mulf" or "contract" not in str(attribute(op, "fastmath")):
        return None
    if ops.Mma.defining(op.operands[1]):
        op.operands[0], op.operands[1] = op.operands[1], op.operands[0]
    scale = _number(op.operands[1])
    return (op, scale) if ops.Mma.defining(op.operands[0]) and 0 < scale < math.inf else None


def _number(tile: ir.Value) -> float:
    """The constant that fills a tile, else NaN."""
    splat = ops.Splat.defining(tile)
    source = splat and definition(splat.scalar)
    return float(attribute(source, "value")) if source and source.name == "arith.constant" else math.nan


def _scaled_and_shifted(scores: ir.Value, scale: float, spread_shift: ir.Value) -> ir.Value:
    """Rows with a huge shift are scaled beforehand, in a rare branch, and so round as they were written."""
    shift, shape = spread_shift.owner.operands[0], types.shape_of(scores)
    flags = types.tile(types.shape_of(shift), types.integer(1))
    magnitude = value("math.absf", [shift], shift.type)
    is_huge = value("arith.cmpf", [magnitude, _full(_LARGEST_FUSED, shift)], flags, predicate=_GREATER)
    choices = [
        (ops.Broadcast(is_huge, shape).emit(), _times(scores, _full(scale, scores)), scores),
        (is_huge, _full(1.0, shift), _full(scale, shift)),
    ]
    scores, factor = (value("arith.select", each, each[2].type, **{ops.RARE: True}) for each in choices)
    terms = (ops.Broadcast(each, shape).emit() for each in (factor, value("arith.negf", [shift], shift.type)))
    return value("math.fma", [scores, *terms], scores.type)


def _times(left: ir.Value, right: ir.Value) -> ir.Value:
    return value("arith.mulf", [left, right], left.type)


def _full(number: float, like: ir.Value) -> ir.Value:
    return ops.Splat(constant(number, types.element_of(like)), types.shape_of(like)).emit()
