"""Integer arithmetic on scalars. A Python int stands for a constant, and folds."""

import functools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from wavec.dialect import types
from wavec.dialect.build import PREDICATES, constant, value
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.numbering import numbered

Number: TypeAlias = "ir.Value | int"
_constant = numbered(constant)
parsed = numbered(ir.Attribute.parse)


def materialize(number: Number, bits: int = 32) -> ir.Value:
    return _constant(number, types.integer(bits)) if isinstance(number, int) else number


def _alike(left: Number, right: Number) -> list[ir.Value]:
    """Both as values of one type."""
    if isinstance(right, int):
        left = materialize(left)
        return [left, _constant(right, left.type)]
    return [_constant(left, right.type) if isinstance(left, int) else left, right]


@numbered
def binary(name: str, left: Number, right: Number) -> ir.Value:
    operands = _alike(left, right)
    return value(f"arith.{name}", operands, operands[0].type)


def _is(number: Number, literal: int) -> bool:
    return isinstance(number, int) and number == literal


def add(*terms: Number) -> Number:
    total, literal = None, 0
    for term in terms:
        if isinstance(term, int):
            literal += term
        else:
            total = term if total is None else binary("addi", total, term)
    if total is None:
        return literal
    return binary("addi", total, literal) if literal else total


@numbered
def displace(offset: Number, by: int) -> Number:
    """A sum that cannot wrap, so that the constant may become an instruction's immediate."""
    if isinstance(offset, int) or not by:
        return offset + by if isinstance(offset, int) else offset
    return value("arith.addi", _alike(offset, by), offset.type, overflowFlags=parsed("#arith.overflow<nuw>"))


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


def weighted(number: ir.Value, weights: Sequence[int]) -> Number:
    """The sum of the weights of a number's set bits."""
    return add(*fields(number, *weights))


@numbered
def fields(number: ir.Value, *weights: int) -> list[Number]:
    terms, bit = [], 0
    while bit < len(weights):
        # Neighbouring bits whose weights double are one field.
        width = 1
        while bit + width < len(weights) and weights[bit + width] == weights[bit] << width:
            width += 1
        if weights[bit]:
            shifted = binary("shrui", number, bit) if bit else number
            terms.append(multiply(binary("andi", shifted, (1 << width) - 1), weights[bit]))
        bit += width
    return terms


@numbered
def compare(predicate: str, left: Number, right: Number) -> ir.Value:
    return value("arith.cmpi", _alike(left, right), types.integer(1), predicate=PREDICATES.index(predicate))


@numbered
def select(condition: ir.Value | None, chosen: Number, otherwise: Number) -> Number:
    """A condition of None always holds."""
    if condition is None:
        return chosen
    return choose(condition, materialize(chosen), materialize(otherwise))


def choose(condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    return value("arith.select", [condition, chosen, otherwise], chosen.type)


def all_of(conditions: Iterable[ir.Value | None]) -> ir.Value | None:
    given = [condition for condition in conditions if condition is not None]
    return functools.reduce(functools.partial(binary, "andi"), given) if given else None


def any_of(conditions: Iterable[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(binary, "ori"), conditions)


@numbered
def widen(number: Number, signed: bool = False) -> Number:
    if isinstance(number, int) or number.type.width == 64:
        return number
    return value("arith.extsi" if signed else "arith.extui", [number], types.integer(64))


@numbered
def narrow(number: ir.Value) -> ir.Value:
    return value("arith.trunci", [number], types.integer(32))


@numbered
def index(number: Number) -> ir.Value:
    if isinstance(number, int):
        return constant(number, ir.IndexType.get())
    return value("arith.index_castui", [number], ir.IndexType.get())
