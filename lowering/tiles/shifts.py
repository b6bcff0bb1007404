"""Finds the subtractions that keep a softmax from overflowing, which must not fuse with a product.

The maximum of `x * c` is rounded, so an FMA would leave that rounding error in `x * c - m` where zero
belongs. For large scores, the error alone overflows the exponential.
"""

from collections.abc import Callable, Iterable, Sequence

from wavec.dialect import ops, types
from wavec.dialect.build import definition
from wavec.dialect.mlir import ir

_EXPONENTIALS = ("math.exp", "math.exp2", "math.expm1", "math.powf")  # of their last operand
_EXTREMES = ("arith.maxnumf", "arith.minnumf")
_CHOICES = (*_EXTREMES, "arith.select", "arith.negf", "arith.extf", "arith.truncf")
_SCALINGS = ("arith.mulf", "arith.divf", "math.absf")


def shifts_among(body: Sequence[ir.Operation]) -> list[ir.Operation]:
    """The last subtraction before each exponential, and each sum or difference with a tile's extreme."""
    exponents = [op.operands[len(op.operands) - 1] for op in body if op.name in _EXPONENTIALS]
    extremes = [each.result for each in ops.Reduce.among(body) if each.combine in _EXTREMES]
    found = {op for op in map(definition, _closure(exponents, _sources)) if op and op.name == "arith.subf"}
    found |= {use.owner.operation for each in _closure(extremes, _copies) for use in each.uses}
    return [op for op in body if op.name in ("arith.addf", "arith.subf") and op in found]


def _closure(values: Iterable[ir.Value], step: Callable[[ir.Value], Iterable[ir.Value]]) -> set[ir.Value]:
    pending, reached = list(values), set[ir.Value]()
    while pending:
        if (each := pending.pop()) not in reached:
            reached.add(each)
            pending += step(each)
    return reached


def _passes_on(op: ir.Operation) -> bool:
    """Whether its elements are those of its operands, but for their sign or type."""
    return op.name in _CHOICES or any(kind.matches(op) for kind in (ops.Rearrangement, ops.Splat, ops.Item))


def _sources(number: ir.Value) -> Iterable[ir.Value]:
    op = definition(number)
    return op.operands if op and (op.name in _SCALINGS or _passes_on(op)) else ()


def _copies(number: ir.Value) -> Iterable[ir.Value]:
    for use in number.uses:
        user = use.owner.operation
        if _passes_on(user) or (
            user.name == "arith.mulf" and _is_scalar(user.operands[1 - use.operand_number])
        ):
            yield user.result
        elif user.name == "scf.yield" and user.parent.name in ("scf.for", "scf.if"):
            yield user.parent.results[use.operand_number]


def _is_scalar(number: ir.Value) -> bool:
    return not types.is_tile(number) or bool(ops.Splat.defining(number))
