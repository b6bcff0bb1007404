"""Constancy and contiguity analysis: what is proved of neighbouring elements of a tile."""

import functools
from typing import NamedTuple

from wavec.dialect import ops, types
from wavec.dialect.build import PREDICATES, attribute, definition
from wavec.dialect.definition import Elementwise
from wavec.dialect.layout import lowest_bit
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.facts import Facts, constant_of
from wavec.lowering.tiles.kernel import before_lds

_ANY_LENGTH = ops.MAX_TILE_ELEMENTS
_DEEPEST = 32  # ops


class _Runs(NamedTuple):
    """Powers of two. A run starts at a multiple of its length."""

    equal: int = 1  # runs of this length hold one value
    counting: int = 1  # runs of this length count up by one, from a multiple of their length
    divisor: int = 1  # of every element


def uniform_run(tile: ir.Value, axis: int, facts: Facts) -> int:
    """The length of the runs along an axis within which a tile's elements are equal."""

    @functools.cache
    def runs(tile: ir.Value, axis: int | None, depth: int) -> _Runs:
        """The tile is repeated along an axis of None."""
        found = _Runs()
        if (op := definition(tile)) is None or not depth:
            pass
        elif not types.is_tile(tile):
            found = _Runs(_ANY_LENGTH)
        elif splat := ops.Splat.defining(tile):
            is_integer = isinstance(splat.scalar.type, ir.IntegerType)
            found = _Runs(_ANY_LENGTH, 1, facts[splat.scalar].divisor if is_integer else 1)
        elif iota := ops.Iota.defining(tile):
            found = _Runs(1, lowest_bit(iota.shape[axis])) if axis == iota.axis else _Runs(_ANY_LENGTH)
        elif (source := before_lds(tile)) is not None:
            found = runs(source, axis, depth - 1)
        elif (kept := ops.kept_axes(tile)) is not None:
            found = runs(op.operands[0], kept.index(axis) if axis in set(kept) - {None} else None, depth - 1)
        elif Elementwise.matches(op) and len(op.operands):
            found = _combined(op, [runs(operand, axis, depth - 1) for operand in op.operands])
        return found._replace(equal=_ANY_LENGTH) if axis is None or not types.is_tile(tile) else found

    return runs(tile, axis, _DEEPEST).equal


def _combined(op: ir.Operation, operands: list[_Runs]) -> _Runs:
    equal, left, right = min(each.equal for each in operands), operands[0], operands[-1]

    def beside(counter: _Runs, other: _Runs) -> int:
        """The counting runs in which the other operand stays one multiple of their length."""
        return min(counter.counting, other.equal, other.divisor)

    match op.name.removeprefix("arith."):
        case "extsi" | "extui":
            return left
        case "addi":
            return _Runs(
                equal, max(beside(left, right), beside(right, left)), min(left.divisor, right.divisor)
            )
        case "subi":
            return _Runs(equal, beside(left, right), min(left.divisor, right.divisor))
        case "muli":
            return _Runs(equal, 1, min(left.divisor * right.divisor, 1 << types.bits_of(op.result) - 1))
        case "shrsi" | "shrui" if splat := ops.Splat.defining(op.operands[1]):
            return _Runs(max(equal, min(left.counting, 1 << (constant_of(splat.scalar) or 0) % 32)))
        case "cmpi" if PREDICATES[attribute(op, "predicate")][1:] in ("lt", "ge"):
            return _Runs(max(equal, beside(left, right)))
        case "cmpi" if PREDICATES[attribute(op, "predicate")][1:] in ("gt", "le"):
            return _Runs(max(equal, beside(right, left)))
    return _Runs(equal)
