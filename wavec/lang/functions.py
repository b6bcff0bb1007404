"""Element-wise functions, and facts about the launch."""

import functools
import math
from collections.abc import Callable
from typing import Any

from wavec.errors import CompileError
from wavec.lang.active import tracer
from wavec.lang.arithmetic import binary, float_op, widely
from wavec.lang.dtypes import Number
from wavec.lang.tile import Tile, as_tile, common_dtype, common_shape, describe, operand, static_integer


def workgroup(axis: int = 0) -> Tile:
    """This workgroup's place in the grid."""
    return _grid_value("gpu.block_id", axis)


def workgroups(axis: int = 0) -> Tile:
    """The grid's size."""
    return _grid_value("gpu.grid_dim", axis)


def _grid_value(name: str, axis: int) -> Tile:
    if static_integer(axis, "an axis") not in range(3):
        raise CompileError(f"a grid's axes are 0, 1 and 2, not {describe(axis)}")
    return tracer().grid_value(name, axis)


def fence() -> None:
    """Keeps the scheduler from mixing the instructions before this point with those after it."""
    tracer().ops.fence()


def target() -> str:
    """The name of the GPU that the kernel is being compiled for."""
    return tracer().target


def chiplets() -> int:
    """Among how many chiplets, each with its own L2, the GPU deals out workgroups."""
    return tracer().chiplets


def cdiv(dividend: Any, divisor: Any) -> Any:
    """Division by a positive number, rounded up. It also works on Python's numbers, outside kernels."""
    return dividend // divisor + (dividend % divisor != 0)  # adding first could overflow


def maximum(first: Any, *others: Any) -> Any:
    """The largest of its operands at each element. A NaN loses to a number."""
    return functools.reduce(functools.partial(_extreme, "max"), others, first)


def minimum(first: Any, *others: Any) -> Any:
    """The smallest of its operands at each element. A NaN loses to a number."""
    return functools.reduce(functools.partial(_extreme, "min"), others, first)


def _extreme(symbol: str, left: Any, right: Any) -> Any:
    if isinstance(left, Tile) or isinstance(right, Tile):
        return binary(symbol, left, right)
    left, right = operand(left), operand(right)
    return right if left != left else max(left, right) if symbol == "max" else min(left, right)


def clamp(x: Any, low: Any, high: Any) -> Any:
    result = minimum(maximum(x, low), high)
    if isinstance(result, Tile) and isinstance(low, Number) and isinstance(high, Number):
        result.bound = max(abs(low), abs(high)) if low == low and high == high else math.inf
    return result


def fma(a: Any, b: Any, c: Any) -> Tile:
    """`a * b + c`, rounded once."""
    return float_op("math.fma", a, b, c)


def mul_wide(a: Any, b: Any) -> tuple[Tile, Tile]:
    """The high and the low word of a product of integers."""
    factors = [operand(a), operand(b)]
    dtype, shape = common_dtype(factors), common_shape(factors)
    if dtype.kind not in ("signed", "unsigned"):
        raise CompileError(f"mul_wide takes integers, not {dtype}")
    name = "arith.mulsi_extended" if dtype.kind == "signed" else "arith.mului_extended"
    low, high = tracer().pair(name, [as_tile(factor, dtype, shape).value for factor in factors])
    return Tile(high, dtype, shape), Tile(low, dtype, shape)


def exp2(x: Any) -> Tile:
    """The hardware's instruction: good to 1 ulp, and results below 2⁻¹²⁶ are zero."""
    return float_op("math.exp2", x, fastmath="afn")


def log2(x: Any) -> Tile:
    """The hardware's instruction: good to 1 ulp, and inputs below 2⁻¹²⁶ count as zero."""
    return float_op("math.log2", x, fastmath="afn")


def rsqrt(x: Any) -> Tile:
    """The hardware's instruction: good to 1 ulp, and inputs below 2⁻¹²⁶ count as zero."""
    return float_op("math.rsqrt", x, fastmath="afn")


def rcp(x: Any) -> Tile:
    """The hardware's instruction: good to 1 ulp, and inputs and results below 2⁻¹²⁶ are zero."""
    return divide(1.0, x, fast=True)


def divide(a: Any, b: Any, fast: bool = False) -> Tile:
    """`a / b`, or with `fast`, `a * rcp(b)`."""
    return float_op("arith.divf", a, b, fastmath="arcp,afn" if fast else None)


def _accurate(name: str) -> Callable[..., Tile]:
    def function(x: Any, fast: bool = False) -> Tile:
        """With `fast`, it uses the hardware's approximations."""
        return float_op(f"math.{name}", x, fastmath="afn" if fast else None)

    function.__name__ = function.__qualname__ = name
    return function


exp, log, sqrt, tanh, sin, cos, erf = map(_accurate, ("exp", "log", "sqrt", "tanh", "sin", "cos", "erf"))


def log1p(x: Any) -> Tile:
    """`log(1 + x)`, accurate near zero too."""
    return float_op("math.log1p", x)


def expm1(x: Any) -> Tile:
    """`exp(x) - 1`, accurate near zero too."""
    return float_op("math.expm1", x)


def sigmoid(x: Any, fast: bool = False) -> Tile:
    return widely(lambda wide: divide(1.0, 1.0 + exp(-wide, fast), fast), x)


def _whole(name: str, x: Any) -> Tile:
    """An integer stays as it is, since f32 might round it."""
    return x if isinstance(x, Tile) and x.dtype.kind in ("signed", "unsigned") else float_op(name, x)


def floor(x: Any) -> Tile:
    return _whole("math.floor", x)


def ceil(x: Any) -> Tile:
    return _whole("math.ceil", x)


def rint(x: Any) -> Tile:
    """The nearest whole number; ties go to the even one."""
    return _whole("math.roundeven", x)


def isnan(x: Any) -> Tile:
    return binary("!=", x, x)
