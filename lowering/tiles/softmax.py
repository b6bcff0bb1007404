"""Cheapens the start of a softmax on an MMA's result, where vector work competes with MFMAs for issue slots.

Most tiles lie on no edge of a mask, so masking becomes a rare branch. `max(x * c)` is exactly `max(x) * c`
for a positive `c`, and `x * c - m` is one FMA, so the scale then costs nothing. Any other softmax
is shifted as it was written.
"""

import math

from wavec.dialect import ops, types
from wavec.dialect.build import (
    after,
    attribute,
    before,
    clone,
    constant,
    definition,
    members,
    remark_at,
    replace,
    users,
    value,
    walk,
)
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.coordinates import filled
from wavec.lowering.tiles.distribute.rare import Comparison, comparisons_of, range_test
from wavec.lowering.tiles.kernel import loop_depth
from wavec.lowering.tiles.shifts import shifts_among
from wavec.machine.targets import Target

# An FMA leaves the rounding error of `m` in the difference. Above this, that error could matter.
_LARGEST_FUSED = 2.0**12
_GREATER, _NOT_LESS, _NOT_GREATER = 2, 10, 12  # the predicates `ogt`, `uge` and `ule` of `arith.cmpf`


def simplify_softmaxes(kernel: ir.Operation, _target: Target) -> None:
    for reduction in ops.Reduce.among(walk(kernel)):
        if reduction.combine == "arith.maxnumf":
            _simplify(ops.Reduce.of(reduction.op))  # whose operand an earlier one may have replaced
    combiners = [op for op in members(kernel.parent) if op.name == "func.func"]
    for function in (kernel, *combiners):
        for shift in shifts_among(walk(function)):
            _guard(shift)


def _guard(shift: ir.Operation) -> None:
    """Keeps a shift from fusing with a product, unless that scales an MMA's result and is worth a branch."""
    product, scale = _behind_scale(shift.operands[0])
    if (
        scale is not None
        and ops.Mma.defining(product)
        and _shift_of(shift)
        and len(users(shift.operands[0])) == 1
    ):
        shift.operands[0] = product
        _fuse(shift, scale)
    else:  # without the attribute, MLIR's printer would crash
        shift.attributes["fastmath"] = scalars.parsed("#arith.fastmath<none>")


def _simplify(maximum: ops.Reduce) -> None:
    written = maximum.tile
    scores, masks, edges = _behind_masks(written)
    product, scale = _behind_scale(scores)
    if not ops.Mma.defining(product):
        return
    readers = [(use.owner.operation, use.operand_number) for use in written.uses]
    shifts = [op for op, _ in readers if _is_shift(op, maximum)]
    if scale is not None and len(shifts) + 1 == len(readers):
        scores = product
    else:
        scale = None
    with after(definition(written)):
        tests = [range_test(edges)] if edges else []
        if scale is not None and not 0 < _number(scale) < math.inf:
            limits = (_NOT_GREATER, 0.0), (_NOT_LESS, math.inf)
            tests += [_compare(predicate, scale, constant(limit, scale.type)) for predicate, limit in limits]
        if tests:  # on an edge, or with a scale that is not positive, the scores are computed as written
            is_unusual = scalars.any_of(tests)
            scores = _rarely(ops.Splat(is_unusual, types.shape_of(scores)).emit(), written, scores)
            if scale is not None:
                scale = value("arith.select", [is_unusual, constant(1, scale.type), scale], scale.type)
    for mask in (mask for mask in masks if ops.RARE in mask.attributes):
        del mask.attributes[ops.RARE]
    for op, position in readers:
        op.operands[position] = scores
    for shift in shifts:
        _fuse(shift, scale)
    if scale is not None:
        with before(maximum.op):
            unscaled = clone(maximum.op, [scores]).result
            replace(maximum.op, _times(unscaled, scale))


def _behind_masks(tile: ir.Value) -> tuple[ir.Value, list[ir.Operation], list[Comparison]]:
    """What a tile is, unless one of some comparisons of coordinates holds; and the selects that test them."""
    masks: list[ir.Operation] = []
    edges: list[Comparison] = []
    while found := _masking(tile):
        inner, mask, hides_if_false = found
        if len(users(inner)) > 1 or not (own := comparisons_of(mask.operands[0], negated=hides_if_false)):
            break
        tile, masks, edges = inner, [*masks, mask], edges + own
    return tile, masks, edges


def _masking(tile: ir.Value) -> tuple[ir.Value, ir.Operation, bool] | None:
    """For `where(c, x, constant)` or `x + where(c, 0, constant)`, in any order.

    Gives `x`, the select, and whether it is a false condition that masks.
    """
    op = definition(tile)
    if op is not None and op.name == "arith.select" and types.is_tile(op.operands[0]):
        kept = [position for position in (1, 2) if not ops.Splat.defining(op.operands[position])]
        return (op.operands[kept[0]], op, kept == [1]) if len(kept) == 1 else None
    if op is not None and op.name == "arith.addf":
        for inner, bias in (op.operands, list(op.operands)[::-1]):
            mask = definition(bias)
            choices = mask.operands[1:] if mask and mask.name == "arith.select" else ()
            zeros = [(splat := ops.Splat.defining(each)) and _number(splat.scalar) == 0 for each in choices]
            if mask and any(zeros) and len(users(bias)) == 1:
                return inner, mask, bool(zeros[0])
    return None


def _behind_scale(tile: ir.Value) -> tuple[ir.Value, ir.Value | None]:
    """The tile and the scalar whose product a tile is, if that may be fused."""
    op = definition(tile)
    if op is not None and op.name == "arith.mulf" and _has_flag(op, "contract"):
        for inner, factor in (op.operands, list(op.operands)[::-1]):
            if splat := ops.Splat.defining(factor):
                return inner, splat.scalar
    return tile, None


def _is_shift(op: ir.Operation, maximum: ops.Reduce) -> bool:
    """Whether it subtracts a number from each row of the tile, and may be fused."""
    return bool((spread := _shift_of(op)) and spread.tile.type == maximum.result.type)


def _shift_of(op: ir.Operation) -> ops.Broadcast | None:
    may_fuse = op.name == "arith.subf" and _has_flag(op, "contract")
    return ops.Broadcast.defining(op.operands[1]) if may_fuse else None


def _fuse(shift: ir.Operation, scale: ir.Value | None) -> None:
    """Makes one FMA of the scale, the shift, and a fast exponential's change of base.

    Rows with a huge shift are shifted beforehand, in a rare branch, and so round as they were written.
    """
    (scores, spread), following = shift.operands, users(shift.result)
    power = following[0] if [op.name for op in following] == ["math.exp"] else None
    if power and not _has_flag(power, "afn"):
        if loop_depth(power.result):
            advice = "`fast=True` takes one, and is good to a few ulps of a small argument"
            remark_at(power, "slow path", f"an accurate `exp` of scores takes a dozen instructions; {advice}")
        power = None
    if scale is None and power is None:
        return
    column, base = ops.Broadcast.of(spread.owner.operation).tile, math.log2(math.e) if power else 1.0
    with before(shift):
        scale = constant(1, types.element_of(scores)) if scale is None else scale
        is_huge = _compare(
            _GREATER, value("math.absf", [column], column.type), filled(column, _LARGEST_FUSED)
        )
        exact = value("arith.subf", [_times(scores, scale), spread], scores.type)
        scores = _rarely(ops.Broadcast(is_huge, types.shape_of(scores)).emit(), exact, scores)
        scales = ops.Splat(_times(scale, constant(base, scale.type)), types.shape_of(column)).emit()
        offsets = _times(column, constant(-base, scale.type))
        terms = _rarely(is_huge, filled(column, base), scales), _rarely(is_huge, filled(column, 0), offsets)
        spread_terms = [ops.Broadcast(term, types.shape_of(scores)).emit() for term in terms]
        replace(shift, fused := value("math.fma", [scores, *spread_terms], scores.type))
    if power:
        with before(power):
            replace(power, value("math.exp2", [fused], fused.type, fastmath=power.attributes["fastmath"]))


def _has_flag(op: ir.Operation, flag: str) -> bool:
    return flag in str(attribute(op, "fastmath"))


def _number(scalar: ir.Value) -> float:
    """NaN, unless it is a constant."""
    source = definition(scalar)
    return float(attribute(source, "value")) if source and source.name == "arith.constant" else math.nan


def _compare(predicate: int, left: ir.Value, right: ir.Value) -> ir.Value:
    flag = types.tile(types.shape_of(left), types.integer(1)) if types.is_tile(left) else types.integer(1)
    return value("arith.cmpf", [left, right], flag, predicate=predicate)


def _times(left: ir.Value, scalar: ir.Value) -> ir.Value:
    right = ops.Splat(scalar, types.shape_of(left)).emit() if types.is_tile(left) else scalar
    return value("arith.mulf", [left, right], left.type)


def _rarely(condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    return value("arith.select", [condition, chosen, otherwise], otherwise.type, **{ops.RARE: True})
