"""Element-wise arithmetic, with NumPy's meaning."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.dtypes import DType
from wavec.lang.tile import Operand, Tile, as_tile, common_dtype, common_shape, describe, operand

# The `arith` op for signed, unsigned and float operands.
_OPS = {
    "+": ("addi", "addi", "addf"),
    "-": ("subi", "subi", "subf"),
    "*": ("muli", "muli", "mulf"),
    "//": ("floordivsi", "divui", None),
    "%": ("remsi", "remui", None),
    "&": ("andi", "andi", None),
    "|": ("ori", "ori", None),
    "^": ("xori", "xori", None),
    "<<": ("shli", "shli", None),
    ">>": ("shrsi", "shrui", None),
    "max": ("maxsi", "maxui", "maxnumf"),
    "min": ("minsi", "minui", "minnumf"),
}
# The predicate of `arith.cmpi` for signed and unsigned operands, and of `arith.cmpf`.
_PREDICATES = {
    "==": (0, 0, 1), "!=": (1, 1, 13), "<": (2, 6, 4), "<=": (3, 7, 5), ">": (4, 8, 2), ">=": (5, 9, 3),
}  # fmt: skip
_COLUMN = {"signed": 0, "unsigned": 1, "bool": 1, "float": 2}
_IDENTITIES = {"+": 0, "-": 0, "*": 1, "//": 1, "|": 0, "^": 0, "<<": 0, ">>": 0}
_COMMUTATIVE = {"+", "*", "&", "|", "^", "max", "min"}
_SIGN_BLIND = {"+", "-", "*", "&", "|", "^"}
# How to round a float, so that an integer on the left compares with it as before.
_THRESHOLDS = {"<": math.ceil, ">=": math.ceil, "<=": math.floor, ">": math.floor}


def op_name(symbol: str, dtype: DType) -> str:
    name = _OPS[symbol][_COLUMN[dtype.kind]]
    if name is None:
        raise CompileError(f"`{symbol}` takes integers, not {dtype}")
    return f"arith.{name}"


def elementwise(
    name: str, values: Sequence[Operand], dtype: DType, result: DType | None = None, **attributes: Any
) -> Tile:
    """An op on values converted to `dtype` and broadcast to one shape."""
    shape = common_shape(values)
    operands = [as_tile(value, dtype, shape).value for value in values]
    return tracer().op(name, operands, result or dtype, shape, **attributes)


def widely(compute: Callable[..., Tile], *values: Any) -> Tile:
    """A float function, computed in at least 32 bits. Floats of 16 bits are rounded back."""
    operands = [operand(value) for value in values]
    dtype = common_dtype(operands)
    wide = dtypes.promote(dtype, dtypes.f32)
    result = compute(*[as_tile(value, wide) for value in operands])
    return result.to(dtype) if dtype.is_float and dtype.bits == 16 else result


def float_op(name: str, *values: Any, fastmath: str | None = None) -> Tile:
    return widely(lambda *wide: elementwise(name, wide, wide[0].dtype, fastmath=fastmath), *values)


def binary(symbol: str, left: Any, right: Any) -> Tile:
    left, right = operand(left), operand(right)
    if symbol in _COMMUTATIVE and not isinstance(left, Tile):
        left, right = right, left
    if symbol == "/":
        return float_op("arith.divf", left, right)
    if symbol == "**":
        return _power(left, right)
    if symbol in _PREDICATES:
        return _compare(symbol, left, right)
    dtype = _computed_in(symbol, left, right)
    if dtype.is_float and symbol in ("//", "%"):
        return widely(_float_quotient if symbol == "//" else _float_remainder, left, right)
    name = op_name(symbol, dtype)
    if dtype.is_float:
        flags = "contract" if symbol in "+-*" else None
        return elementwise(name, [left, right], _holding_both(left, right, dtype), fastmath=flags).to(dtype)
    if isinstance(right, int) and (simpler := _with_constant(symbol, left, right, dtype)) is not None:
        return simpler
    if symbol == "%" and dtype.kind == "signed":
        result: Tile = as_tile(left, dtype) - elementwise(op_name("//", dtype), [left, right], dtype) * right
    else:
        result = elementwise(name, [left, right], dtype)
    if isinstance(right, Tile) and symbol in ("//", "%"):
        return where(right == 0, 0, result)
    if isinstance(right, Tile) and symbol in ("<<", ">>"):  # the hardware reads only a count's lowest bits
        count = right.to(dtypes.integer(max(right.dtype.bits, 8), signed=False))
        fill = as_tile(left, dtype) >> dtype.bits - 1 if name == "arith.shrsi" else 0
        return where(count < dtype.bits, result, fill)
    return result


def _compare(symbol: str, left: Operand, right: Operand) -> Tile:
    if isinstance(right, float) and abs(right) < 2**63 and isinstance(left, Tile) and not left.dtype.is_float:
        # As f32, the integer might be rounded.
        whole = _THRESHOLDS.get(symbol, int)(right)
        if (symbol in _THRESHOLDS or whole == right) and (whole >= 0 or left.dtype is not dtypes.u64):
            right = whole
    dtype = _holding_both(left, right, _computed_in(symbol, left, right))
    name, predicates = "arith.cmpf" if dtype.is_float else "arith.cmpi", _PREDICATES[symbol]
    return elementwise(name, [left, right], dtype, dtypes.bool_, predicate=predicates[_COLUMN[dtype.kind]])


def _holding_both(left: Operand, right: Operand, dtype: DType) -> DType:
    """An integer may be too large for the 16-bit float that it meets, though the result is not."""
    if dtype.is_float and dtype.bits == 16:
        for side in (left, right):
            if isinstance(side, Tile) and not side.dtype.is_float and side.dtype.bits > 8:
                return dtypes.widened(dtype)
    return dtype


def _truncated_remainder(a: Tile, b: Tile) -> tuple[Tile, Tile]:
    """C's `fmod`, and where it has not the sign of `b`."""
    remainder = float_op("arith.remf", a, b)
    return remainder, (remainder != 0) & ((remainder < 0) != (b < 0))


def _float_remainder(a: Tile, b: Tile) -> Tile:
    remainder, is_opposite = _truncated_remainder(a, b)
    return float_op("math.copysign", where(is_opposite, remainder + b, remainder), b)


def _float_quotient(a: Tile, b: Tile) -> Tile:
    """`floor(a / b)` would be 10 for 1 and 0.1, whose exact quotient is just under that."""
    remainder, is_opposite = _truncated_remainder(a, b)
    nearly_whole = float_op("arith.subf", a, remainder) / b - is_opposite
    whole, plain = float_op("math.floor", nearly_whole), a / b
    return where(b == 0, plain, float_op("math.copysign", whole + (nearly_whole - whole > 0.5), plain))


def _computed_in(symbol: str, left: Operand, right: Operand) -> DType:
    dtype = common_dtype([left, right])
    if symbol in ("<<", ">>") and isinstance(left, Tile) and not dtype.is_float:
        is_widened = symbol == "<<" and isinstance(right, Tile) and right.dtype.bits > left.dtype.bits
        dtype = dtype if is_widened else left.dtype
    elif dtype is dtypes.u64 and symbol not in _SIGN_BLIND and any(map(_may_be_negative, (left, right))):
        raise CompileError(f"no type holds both {left} and {right} for `{symbol}`: convert one")
    if dtype is dtypes.bool_ and symbol not in ("&", "|", "^", "==", "!="):
        return dtypes.widened(dtype)
    return dtypes.widened(dtype) if dtype.is_packed or (dtype.is_float and dtype.bits < 16) else dtype


def _may_be_negative(value: Operand) -> bool:
    return value.dtype.kind == "signed" if isinstance(value, Tile) else value < 0


def _with_constant(symbol: str, left: Operand, right: int, dtype: DType) -> Tile | None:
    """A cheaper form of an integer op whose right operand is known, if there is one."""
    if right == _IDENTITIES.get(symbol) or (symbol == "&" and dtype is dtypes.bool_ and right):
        return as_tile(left, dtype)
    if symbol in ("//", "%") and right == 0:
        raise CompileError("division by zero")
    if symbol in ("//", "%") and right > 0 and right.bit_count() == 1:
        left = as_tile(left, dtype)
        return left >> right.bit_length() - 1 if symbol == "//" else left & right - 1
    if symbol in ("<<", ">>") and not 0 <= right < dtype.bits:
        raise CompileError(f"cannot shift {dtype} by {describe(right)} bits")
    return None


def _power(base: Operand, exponent: Operand) -> Tile:
    dtype = common_dtype([base, exponent])
    if isinstance(base, Tile) and isinstance(exponent, int) and 0 <= exponent < 1 << 64:
        if exponent > 2 and dtype.is_float:
            return widely(lambda wide: _by_squaring(wide, exponent), base)
        return _by_squaring(base, exponent) if exponent else as_tile(1, base.dtype, base.shape)
    if not dtype.is_float:
        raise CompileError("an integer's exponent must be a constant that is not negative")
    return float_op("math.powf", base, exponent)


def _by_squaring(base: Tile, exponent: int) -> Tile:
    if exponent == 1:
        return base
    root = _by_squaring(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def where(condition: Any, chosen: Any, otherwise: Any, rare: bool = False) -> Tile:
    """`chosen` where the condition holds. With `rare`, waves that have no such element skip computing it."""
    return _select(condition, chosen, otherwise, {tracer().ops.RARE: bool(rare)})


def redone(condition: Any, again: Any, first: Any) -> Tile:
    """A rare `where` whose choices are equal where the condition is false, so a wave takes one whole."""
    return _select(condition, again, first, {tracer().ops.RARE: True, tracer().ops.EITHER: True})


def _select(condition: Any, chosen: Any, otherwise: Any, marks: dict[str, bool]) -> Tile:
    condition, choices = operand(condition), [operand(chosen), operand(otherwise)]
    dtype, shape = common_dtype(choices), common_shape([condition, *choices])
    if not isinstance(condition, Tile):
        return as_tile(choices[0] if condition else choices[1], dtype, shape)
    values = [as_tile(condition, dtypes.bool_, shape), *(as_tile(choice, dtype, shape) for choice in choices)]
    operands = [value.value for value in values]
    return tracer().op("arith.select", operands, dtype, shape, **marks)
