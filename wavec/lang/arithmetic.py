"""Element-wise arithmetic, with Python's meaning for `//` and `%` and NumPy's for types and shapes."""

from collections.abc import Sequence
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.dtypes import DType
from wavec.lang.tile import Operand, Tile, as_tile, common_dtype, common_shape, operand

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
    return Tile(tracer().op(name, operands, result or dtype, shape, **attributes), result or dtype, shape)


def float_op(name: str, *values: Any, fastmath: str | None = None) -> Tile:
    """A float function, computed in at least 32 bits. Floats of 16 bits are rounded back."""
    operands = [operand(value) for value in values]
    dtype = common_dtype(operands)
    result = elementwise(name, operands, dtypes.promote(dtype, dtypes.f32), fastmath=fastmath)
    return result.to(dtype) if dtype.is_float and dtype.bits == 16 else result


def binary(symbol: str, left: Any, right: Any) -> Tile:
    left, right = operand(left), operand(right)
    if symbol in _COMMUTATIVE and not isinstance(left, Tile):
        left, right = right, left
    if symbol == "/":
        return float_op("arith.divf", left, right)
    if symbol == "**":
        return _power(left, right)
    dtype = _computed_in(symbol, left, right)
    if symbol in _PREDICATES:
        name = "arith.cmpf" if dtype.is_float else "arith.cmpi"
        predicate = _PREDICATES[symbol][_COLUMN[dtype.kind]]
        return elementwise(name, [left, right], dtype, dtypes.bool_, predicate=predicate)
    name = op_name(symbol, dtype)
    if dtype.is_float:
        return elementwise(name, [left, right], dtype, fastmath="contract" if symbol in "+-*" else None)
    if isinstance(right, int) and (simpler := _with_constant(symbol, left, right, dtype)) is not None:
        return simpler
    if symbol == "%" and dtype.kind == "signed":
        return as_tile(left, dtype) - binary("//", left, right) * right  # type: ignore[no-any-return]
    return elementwise(name, [left, right], dtype)


def _computed_in(symbol: str, left: Operand, right: Operand) -> DType:
    dtype = common_dtype([left, right])
    if symbol in ("<<", ">>") and isinstance(left, Tile) and not dtype.is_float:
        dtype = left.dtype
    elif dtype is dtypes.u64 and symbol not in _SIGN_BLIND and any(map(_may_be_negative, (left, right))):
        raise CompileError(f"no type holds both {left} and {right} for `{symbol}`: convert one")
    if dtype is dtypes.bool_ and symbol not in ("&", "|", "^", "==", "!="):
        return dtypes.named("i32")
    return dtypes.named("f32") if dtype.is_float and dtype.bits < 16 else dtype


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
        raise CompileError(f"cannot shift {dtype} by {right} bits")
    return None


def _power(base: Operand, exponent: Operand) -> Tile:
    if isinstance(exponent, int) and exponent >= 0:
        if exponent < 2:
            return as_tile(base) if exponent else as_tile(1, common_dtype([base]), common_shape([base]))
        root = _power(base, exponent // 2)
        return root * root * base if exponent % 2 else root * root
    if not common_dtype([base, exponent]).is_float:
        raise CompileError("an integer's exponent must be a constant that is not negative")
    return float_op("math.powf", base, exponent)


def where(condition: Any, chosen: Any, otherwise: Any, rare: bool = False) -> Tile:
    """`chosen` where the condition holds. With `rare`, waves that have no such element skip computing it."""
    condition, choices = operand(condition), [operand(chosen), operand(otherwise)]
    dtype, shape = common_dtype(choices), common_shape([condition, *choices])
    if not isinstance(condition, Tile):
        return as_tile(choices[0] if condition else choices[1], dtype, shape)
    values = [as_tile(condition, dtypes.bool_, shape), *(as_tile(choice, dtype, shape) for choice in choices)]
    operands = [value.value for value in values]
    return Tile(tracer().op("arith.select", operands, dtype, shape, **{"tile.rare": rare}), dtype, shape)
