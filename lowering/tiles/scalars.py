"""Integer arithmetic on scalars. A Python int stands for a constant, and folds."""

import functools
from collections.abc import Iterable
from typing import TypeAlias

from wavec.dialect import types
from wavec.dialect.build import constant, value
from wavec.dialect.mlir import ir

Number: TypeAlias = "ir.Value | int"
_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
LESS = _PREDICATES.index("slt")


def materialize(number: Number, bits: int = 32) -> ir.Value:
    return constant(number, types.integer(bits)) if isinstance(number, int) else number


def binary(name: str, left: Number, right: Number, **attributes: ir.Attribute) -> ir.Value:
    like = next((side.type for side in (left, right) if not isinstance(side, int)), types.integer(32))
    operands = [constant(side, like) if isinstance(side, int) else side for side in (left, right)]
    return value(f"arith.{name}", operands, like, **attributes)


def _is(number: Number, literal: int) -> bool:
    return isinstance(number, int) and number == literal


def add(*terms: Number) -> Number:
    total: Number = 0
    for term in terms:
        if not isinstance(term, int):
            total = term if _is(total, 0) else binary("addi", total, term)
    literal = sum(term for term in terms if isinstance(term, int))
    if isinstance(total, int) or not literal:
        return literal if isinstance(total, int) else total
    return binary("addi", total, literal)


def displace(offset: Number, by: int) -> Number:
    """A sum that cannot wrap, so that the constant may become an instruction's immediate."""
    if isinstance(offset, int) or not by:
        return offset + by if isinstance(offset, int) else offset
    return binary("addi", offset, by, overflowFlags=ir.Attribute.parse("#arith.overflow<nuw>"))


def multiply(left: Number, right: Number) -> Number:
    if isinstance(left, int) and isinstance(right, int):
        return left * right
    if _is(left, 0) or _is(right, 0):
        return 0
    return right if _is(left, 1) else left if _is(right, 1) else binary("muli", left, right)


def exclusive_or(left: Number, right: Number) -> Number:
    if _is(left, 0) or _is(right, 0):
        return right if _is(left, 0) else left
    return binary("xori", left, right)


def shift_right(number: Number, by: int) -> Number:
    if isinstance(number, int):
        return number >> by
    return binary("shrsi", number, by) if by else number


def compare(predicate: str, left: Number, right: Number) -> ir.Value:
    bits = next((side.type.width for side in (left, right) if not isinstance(side, int)), 32)
    operands = [materialize(left, bits), materialize(right, bits)]
    return value("arith.cmpi", operands, types.integer(1), predicate=_PREDICATES.index(predicate))


def predicate_name(number: int) -> str:
    return _PREDICATES[number]


def select(condition: ir.Value | None, chosen: Number, otherwise: Number) -> Number:
    """A condition of None always holds."""
    if condition is None:
        return chosen
    return value("arith.select", [condition, materialize(chosen), materialize(otherwise)], types.integer(32))


def all_of(conditions: Iterable[ir.Value | None]) -> ir.Value | None:
    result = None
    for condition in conditions:
        if condition is not None:
            result = condition if result is None else binary("andi", result, condition)
    return result


def any_of(conditions: Iterable[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(binary, "ori"), conditions)


def widen(number: Number, *, signed: bool = True) -> Number:
    if isinstance(number, int) or number.type.width == 64:
        return number
    return value("arith.extsi" if signed else "arith.extui", [number], types.integer(64))


def narrow(number: ir.Value) -> ir.Value:
    return value("arith.trunci", [number], types.integer(32))


def index(number: Number) -> ir.Value:
    if isinstance(number, int):
        return constant(number, ir.IndexType.get())
    return value("arith.index_castui", [number], ir.IndexType.get())
