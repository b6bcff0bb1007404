"""Run-time values, and the element-wise operators on them."""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast, get_args

from wavec.errors import CompileError
from wavec.lang import dtypes, source
from wavec.lang.active import ACTIVE, tracer
from wavec.lang.dtypes import DType, Number

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None


class Region:
    """A kernel's body, or that of a run-time branch or loop. The values made in it end with it."""

    def __init__(self, is_open: bool = True) -> None:
        self.is_open = is_open


_NOWHERE = Region(is_open=False)


def refuse(message: str) -> NoReturn:
    """Python's own code may catch the error, so the tracer keeps it too."""
    error = CompileError(message)
    if active := ACTIVE.get():
        active.refusal = error
    raise error


class RunTime:
    """What is known only at run time. Python's own code must not take it for an ordinary object."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars leave their operators to ours

    def __hash__(self) -> int:
        refuse(f"{describe(self)} is a run-time value, so it cannot be a key or a member of a set")

    def __eq__(self, other: object) -> bool:
        if other is not None:
            operand(self)
        return False

    def __bool__(self) -> bool:
        return bool(operand(self))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse(f"NumPy cannot take a run-time value, {describe(self)}: use wavec.lang's functions")

    def __deepcopy__(self, _: Any) -> Self:
        return self


def _operator(name: str, reflected: bool = False) -> Callable[["Tile", Any], "Tile"]:
    def method(self: "Tile", other: Any) -> "Tile":
        # Python would find the last three unequal to every tile, so `binary` gets to refuse them.
        if not (
            isinstance(other, (RunTime, int, float, numbers.Number))
            or hasattr(other, "__array__")
            or (self.shape and type(other) in (list, tuple))
        ):
            return NotImplemented  # type: ignore[no-any-return]
        binary = tracer().binary
        return binary(name, other, self) if reflected else binary(name, self, other)

    return method


class Tile(RunTime):
    """A value that exists at run time: a tile in registers or in LDS, or with no axes, a scalar."""

    __slots__ = ("_region", "_value", "bound", "dtype", "shape", "shared")

    def __init__(self, value: Any, dtype: DType, shape: Shape = (), shared: bool = False) -> None:
        self._value = value
        self._region = tracer().region
        self.dtype = dtype
        self.shape = shape
        self.shared = shared
        self.bound = math.inf  # of the elements' magnitudes

    @property
    def value(self) -> Any:
        if not self._region.is_open:
            refuse(
                f"this {self} was kept, in a global or a cache, from a branch, loop or kernel that has ended"
            )
        return self._value

    @staticmethod
    def unbound(dtype: DType, shape: Shape) -> "Tile":
        """The result of a branch or loop that is yet to be made."""
        tile = Tile(None, dtype, shape)
        tile._region = _NOWHERE
        return tile

    def bind(self, value: Any) -> None:
        self._value, self._region = value, tracer().region

    def ends_with(self, region: Region | None) -> bool:
        return self._region is region or not self._region.is_open

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this before it says no, even in code that Python itself runs."""
        if not self.shape and (frame := sys._getframe(1)).f_globals.get("__package__") != __package__:
            frame = frame.f_back if frame.f_back and frame.f_globals.get("__name__") == "abc" else frame
            if not source.is_library(frame.f_globals.get("__name__")):
                self.check_class_test(source.classes_tested(frame))
        return Tile

    def check_class_test(self, classes: Any) -> None:
        """A scalar stands for a number whose class is not known."""
        for cls in classes if type(classes) is tuple else get_args(classes):
            self.check_class_test(cls)
        if not self.shape and isinstance(classes, type) and issubclass(classes, numbers.Number):
            refuse(f"a run-time {self} is no Python number: ask isinstance(x, wl.Tile), or for x.dtype")

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __getattr__(self, name: str) -> NoReturn:
            """`hasattr` would hide the lack of a number's attribute, if that were an `AttributeError`."""
            if not name.startswith("_") and (hasattr(int, name) or hasattr(float, name)):
                self.check_class_test(int)
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        if active := ACTIVE.get():
            active.tiles_shown += 1
        return f"{self.dtype}{list(self.shape) or ''}{' in LDS' if self.shared else ''}"

    def __format__(self, specification: str) -> str:
        if specification:
            refuse(f"cannot format a run-time {self}: pass it to wl.print as it is")
        return repr(self)

    def __bool__(self) -> NoReturn:
        refuse(f"Python itself cannot test a run-time {self}: use `if`, wl.where, min or max")

    def __index__(self) -> NoReturn:
        refuse(
            f"a number known at compile time is needed here, not a run-time {self} "
            "(`range` counts at run time, and `wl.unroll(range(...))` at compile time)"
        )

    def __float__(self) -> NoReturn:
        refuse(f"Python's own functions cannot take a run-time {self}: use those of wavec.lang")

    def __iter__(self) -> NoReturn:
        refuse(f"a run-time {self} cannot be unpacked or iterated over")

    __hash__ = RunTime.__hash__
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

    def __rdivmod__(self, other: Any) -> tuple["Tile", "Tile"]:
        return other // self, other % self

    def __matmul__(self, other: "Tile") -> "Tile":
        return tracer().mma(self, other)

    def __pos__(self) -> "Tile":
        return self

    def __neg__(self) -> "Tile":
        return tracer().float_op("arith.negf", self) if self.dtype.is_float else 0 - self

    def __abs__(self) -> "Tile":
        if self.dtype.is_float:
            return tracer().float_op("math.absf", self)
        return tracer().binary("max", self, -self) if self.dtype.kind == "signed" else self

    def __invert__(self) -> "Tile":
        if self.dtype.is_float:
            raise CompileError(f"`~` takes integers, not {self.dtype}")
        ones = -1 if self.dtype.kind == "signed" else (1 << self.dtype.bits) - 1
        return self ^ (True if self.dtype is dtypes.bool_ else ones)

    def __getitem__(self, index: Any) -> "Tile":
        return tracer().index(self, index)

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
        return tracer().transpose(self, as_sequence(order) or range(self.ndim)[::-1])

    def reshape(self, *shape: Any) -> "Tile":
        """The same elements in row-major order. One size may be -1."""
        return tracer().reshape(self, as_sequence(shape))

    def broadcast_to(self, *shape: Any) -> "Tile":
        return tracer().broadcast(self, static_shape(as_sequence(shape)))

    def item(self) -> "Tile":
        """The only element, as a scalar."""
        return tracer().reshape(self, ())

    def to(self, dtype: DType, rounding: str | None = None, saturate: bool | None = None) -> "Tile":
        """Converts: by default to the nearest even float, or to an integer by truncation.

        With `saturate`, the default for FP8, FP6 and FP4, what is out of range gets the nearest finite value.
        """
        if dtype is self.dtype and rounding is None and saturate is None:
            return self
        return tracer().convert(self, dtype, rounding, saturate)

    def bitcast(self, dtype: DType) -> "Tile":
        return tracer().bitcast(self, dtype)

    def sum(self, axis: Axes = None, keepdims: bool = True) -> "Tile":
        """The sum, in at least 32 bits."""
        return tracer().reduce("+", self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = True) -> "Tile":
        return tracer().reduce("max", self, axis, keepdims).to(self.dtype, saturate=False)

    def min(self, axis: Axes = None, keepdims: bool = True) -> "Tile":
        return tracer().reduce("min", self, axis, keepdims).to(self.dtype, saturate=False)

    def argmax(self, axis: int | None = None, keepdims: bool = True) -> "Tile":
        """The first index of the largest element, or of a NaN, as i32."""
        return tracer().place_of_extreme("max", self, axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = True) -> "Tile":
        return tracer().place_of_extreme("min", self, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = True) -> "Tile":
        return tracer().reduce("|", self.to(dtypes.bool_), axis, keepdims).to(dtypes.bool_)

    def all(self, axis: Axes = None, keepdims: bool = True) -> "Tile":
        return tracer().reduce("&", self.to(dtypes.bool_), axis, keepdims).to(dtypes.bool_)


Operand = Tile | Number


def as_python(value: Any) -> Any:
    """NumPy's scalars as Python numbers, and anything else as it is."""
    is_numpy_scalar = hasattr(value, "__array_priority__") and getattr(value, "ndim", 1) == 0
    return value.item() if is_numpy_scalar else value


def operand(value: Any) -> Operand:
    """A Python number or a value in registers. A tile in LDS is read."""
    if isinstance(value, Tile):
        if not value.shared:
            return value
        read = tracer().ops.Read(value.value).emit()
        return Tile(read, in_memory(value.dtype), value.shape).to(value.dtype)
    if type(value) in (int, float, bool) or isinstance(value := as_python(value), Number):
        return value  # type: ignore[no-any-return]
    hint = ": load it first" if isinstance(value, RunTime) else ": pass it as a tensor"
    raise CompileError(
        f"expected a tile, a scalar or a number, not {describe(value)}{hint * hasattr(value, 'shape')}"
    )


def as_tile(value: Any, dtype: DType | None = None, shape: Shape | None = None) -> Tile:
    """A value in registers, converted and broadcast if asked."""
    value = operand(value)
    if not isinstance(value, Tile):
        value = tracer().of_number(value, dtype or dtypes.of_number(value))
    if dtype is not None and dtype is not value.dtype:
        value = value.to(dtype)
    return value if shape is None or shape == value.shape else tracer().broadcast(value, shape)


def common_dtype(values: Sequence[Operand]) -> DType:
    dtype = None
    for value in values:
        if isinstance(value, Tile) and value.dtype is not dtype:
            dtype = dtypes.promote(dtype, value.dtype) if dtype else value.dtype
    for value in values:
        if not isinstance(value, Tile):
            dtype = dtypes.promote_weakly(dtype, value) if dtype else dtypes.of_number(value)
    assert dtype
    return dtype


def common_shape(values: Sequence[Operand]) -> Shape:
    """The shape that values broadcast to, as in NumPy."""
    result: Shape = ()
    for value in values:
        if isinstance(value, Tile) and value.shape and value.shape != result:
            if not result:
                result = value.shape
                continue
            rank = max(len(result), value.ndim)
            pairs = list(zip(padded(result, rank), padded(value.shape, rank), strict=True))
            if any(1 not in pair and pair[0] != pair[1] for pair in pairs):
                raise CompileError(f"the shapes of {' and '.join(map(repr, values))} do not match")
            result = tuple(map(max, pairs))
    return result


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def static_integer(value: Any, role: str) -> int:
    if not hasattr(value, "__index__") or hasattr(value, "__len__"):
        raise CompileError(f"{role} must be an integer, not {describe(value)}")
    if abs(number := operator.index(value)) >> 64:
        raise CompileError(f"{role} cannot be {describe(number)}")
    return number


def static_shape(shape: Any) -> Shape:
    sizes = shape if isinstance(shape, (tuple, list, range)) else (shape,)
    return tuple([static_integer(size, "a size") for size in sizes])


def in_memory(dtype: DType) -> DType:
    return cast(DType, dtypes.u8) if dtype is dtypes.bool_ else dtype


def describe(value: Any) -> str:
    if isinstance(value, Number):
        return dtypes.shortened(value)
    if isinstance(value, RunTime | DType | Enum | None) or (isinstance(value, str) and len(value) < 40):
        return repr(value)
    if isinstance(value, type):
        return f"the class {value.__name__}"
    kind = "function" if callable(value) and hasattr(value, "__name__") else type(value).__name__
    return f"{'an' if kind[0] in 'aeiouAEIO' else 'a'} {kind}"


def as_sequence(items: tuple[Any, ...]) -> Sequence[Any]:
    """Arguments that may be given one by one, or as one sequence."""
    return items[0] if len(items) == 1 and isinstance(items[0], Sequence) else items
