"""Run-time values, and the element-wise operators on them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.dtypes import DType, Number

Shape = tuple[int, ...]


def _operator(name: str, reflected: bool = False) -> Callable[["Tile", Any], "Tile"]:
    def method(self: "Tile", other: Any) -> "Tile":
        if not isinstance(as_python(other), Tile | Number):
            return NotImplemented  # type: ignore[no-any-return]
        return (
            tracer().arithmetic.binary(name, other, self)
            if reflected
            else tracer().arithmetic.binary(name, self, other)
        )

    return method


class Tile:
    """A value that exists at run time: a tile in registers or in LDS, or with no axes, a scalar."""

    __array_ufunc__ = None  # NumPy's scalars leave their operators to ours
    __slots__ = ("dtype", "shape", "shared", "value")

    def __init__(self, value: Any, dtype: DType, shape: Shape = (), shared: bool = False) -> None:
        self.value = value
        self.dtype = dtype
        self.shape = shape
        self.shared = shared

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}{' in LDS' if self.shared else ''}"

    def __bool__(self) -> NoReturn:
        raise CompileError(f"Python itself cannot test a run-time {self}: use `if`, wl.where, min or max")

    def __index__(self) -> NoReturn:
        raise CompileError(
            f"a number known at compile time is needed here, not a run-time {self} "
            "(`range` counts at run time, and `wl.unroll(range(...))` at compile time)"
        )

    def __float__(self) -> NoReturn:
        raise CompileError(f"Python's own functions cannot take a run-time {self}: use those of wavec.lang")

    def __iter__(self) -> NoReturn:
        raise CompileError(f"a run-time {self} cannot be unpacked or iterated over")

    __hash__ = object.__hash__
    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __divmod__(self, other: Any) -> tuple["Tile", "Tile"]:
        return self // other, self % other

    def __matmul__(self, other: "Tile") -> "Tile":
        return tracer().matrix.mma(self, other)

    def __pos__(self) -> "Tile":
        return self

    def __neg__(self) -> "Tile":
        return tracer().arithmetic.float_op("arith.negf", self) if self.dtype.is_float else 0 - self

    def __abs__(self) -> "Tile":
        if self.dtype.is_float:
            return tracer().arithmetic.float_op("math.absf", self)
        return tracer().arithmetic.binary("max", self, -self) if self.dtype.kind == "signed" else self

    def __invert__(self) -> "Tile":
        ones = -1 if self.dtype.kind == "signed" else (1 << self.dtype.bits) - 1
        return self ^ (True if self.dtype is dtypes.bool_ else ones)

    def __getitem__(self, index: Any) -> "Tile":
        return tracer().shapes.index(self, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise CompileError(
            "a tile cannot be changed in place: make a new one with wl.where or wl.concatenate"
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Tile":
        return self.transpose()

    def transpose(self, *order: Any) -> "Tile":
        """The axes in a new order; reversed by default."""
        return tracer().shapes.transpose(self, _unpacked(order) or range(self.ndim)[::-1])

    def reshape(self, *shape: Any) -> "Tile":
        """The same elements in row-major order. One size may be -1."""
        return tracer().shapes.reshape(self, _unpacked(shape))

    def broadcast_to(self, *shape: Any) -> "Tile":
        return tracer().shapes.broadcast(self, static_shape(_unpacked(shape)))

    def item(self) -> "Tile":
        """The only element, as a scalar."""
        return tracer().shapes.reshape(self, ())

    def to(self, dtype: DType, rounding: str = "nearest_even") -> "Tile":
        """Converts. `rounding` applies between floats; floats become integers by truncation."""
        return tracer().casts.convert(self, dtype, rounding)

    def bitcast(self, dtype: DType) -> "Tile":
        return tracer().casts.bitcast(self, dtype)

    def sum(self, axis: int | None = None, keepdims: bool = True) -> "Tile":
        """The sum, in at least 32 bits."""
        return tracer().shapes.reduce("+", self, axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = True) -> "Tile":
        return tracer().shapes.reduce("max", self, axis, keepdims).to(self.dtype)

    def min(self, axis: int | None = None, keepdims: bool = True) -> "Tile":
        return tracer().shapes.reduce("min", self, axis, keepdims).to(self.dtype)

    def any(self, axis: int | None = None, keepdims: bool = True) -> "Tile":
        return tracer().shapes.reduce("|", self.to(dtypes.bool_), axis, keepdims).to(dtypes.bool_)

    def all(self, axis: int | None = None, keepdims: bool = True) -> "Tile":
        return tracer().shapes.reduce("&", self.to(dtypes.bool_), axis, keepdims).to(dtypes.bool_)


Operand = Tile | Number


def as_python(value: Any) -> Any:
    """NumPy's scalars as Python numbers, and anything else as it is."""
    is_numpy_scalar = (
        not isinstance(value, Tile) and hasattr(value, "item") and getattr(value, "ndim", 1) == 0
    )
    return value.item() if is_numpy_scalar else value


def operand(value: Any) -> Operand:
    """A Python number or a value in registers. A tile in LDS is read."""
    value = as_python(value)
    if isinstance(value, Number):
        return value
    if not isinstance(value, Tile):
        hint = ": load it first" if hasattr(value, "shape") else ""
        raise CompileError(f"expected a tile, a scalar or a number, not {describe(value)}{hint}")
    if not value.shared:
        return value
    stored = Tile(tracer().ops.read(value.value), in_memory(value.dtype), value.shape)
    return stored.to(value.dtype)


def as_tile(value: Any, dtype: DType | None = None, shape: Shape | None = None) -> Tile:
    """A value in registers, converted and broadcast if asked."""
    value = operand(value)
    if not isinstance(value, Tile):
        value = tracer().casts.constant(value, dtype or dtypes.of_number(value))
    if dtype is not None and dtype is not value.dtype:
        value = value.to(dtype)
    return value if shape is None or shape == value.shape else tracer().shapes.broadcast(value, shape)


def common_dtype(values: Sequence[Operand]) -> DType:
    known = [value.dtype for value in values if isinstance(value, Tile)]
    numbers = [value for value in values if not isinstance(value, Tile)]
    strong = functools.reduce(dtypes.promote, known or map(dtypes.of_number, numbers))
    return functools.reduce(dtypes.promote_weakly, numbers, strong)


def common_shape(values: Sequence[Operand]) -> Shape:
    """The shape that values broadcast to, as in NumPy."""
    result: Shape = ()
    for value in values:
        if isinstance(value, Tile) and value.shape != result:
            rank = max(len(result), value.ndim)
            pairs = list(zip(padded(result, rank), padded(value.shape, rank), strict=True))
            if any(1 not in pair and pair[0] != pair[1] for pair in pairs):
                raise CompileError(f"the shapes of {' and '.join(map(repr, values))} do not match")
            result = tuple(map(max, pairs))
    return result


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def static_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))


def in_memory(dtype: DType) -> DType:
    return dtypes.named("u8") if dtype is dtypes.bool_ else dtype


def describe(value: Any) -> str:
    return repr(value) if isinstance(value, Tile | Number | DType | None) else f"a {type(value).__name__}"


def _unpacked(items: tuple[Any, ...]) -> Sequence[Any]:
    return items[0] if len(items) == 1 and isinstance(items[0], Sequence) else items
