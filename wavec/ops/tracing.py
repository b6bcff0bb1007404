"""Traces a user's `score_mod` or `mask_mod`, by calling it on symbols that record what is done to them.

Every call traces anew, unless `purity.py` proves that nothing which the mod reads has changed.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from wavec.errors import Unsupported
from wavec.ops.traced_functions import FUNCTIONS, VECTOR_FUNCTIONS
from wavec.plans.buffers import Tensor, dtype_name, library_of
from wavec.references.traces import FLOAT, MOST_CAPTURED, POSITIONS, Step
from wavec.runtime.arrays import is_torch_tensor

MOST_STEPS = 4096
_LONGEST_VECTOR = 256
_INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")
_HALVES = ("float16", "bfloat16")


class Tracer:
    """Traces the mods of one call, which share their captured tensors."""

    def __init__(self, like: Tensor) -> None:
        self.like, self.library = like, library_of(like)
        self._differentiates = self.library is not np and self.library.is_grad_enabled()
        self.captured: list[Tensor] = []
        self._role, self._steps = "", dict[str, tuple[Step, "Symbol"]]()

    def trace(self, role: str, mod: Callable[..., Any]) -> str:
        """The text of a "score_mod" or a "mask_mod"."""
        self._role, self._steps, is_mask = role, {}, role == "mask_mod"
        symbols = [self.record("score", FLOAT)] * (not is_mask) + [
            self.record(name, "int32") for name in POSITIONS
        ]
        if not callable(mod):
            self.refuse(f"{type(mod).__name__}, which is no function")
        result = self.symbol(self._result(mod, symbols))
        if is_mask and result.kind != "bool":
            raise Unsupported(f"flex_attention: mask_mod must return a bool, not {result.kind}")
        return self._text(result if is_mask else self.cast(result, FLOAT))

    def _result(self, mod: Callable[..., Any], symbols: list["Symbol"]) -> Any:
        try:
            return mod(*symbols)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # raised inside the mod
                raise
            wanted = ", ".join(("score", *POSITIONS)[-len(symbols) :])
            raise Unsupported(f"flex_attention: {self._role} must take ({wanted}): {error}") from None
        except RuntimeError as error:
            if "Could not infer dtype" not in str(error):  # torch's constructors do not ask their arguments
                raise
            self.refuse("`torch.tensor` or `as_tensor` of a computed value")

    def refuse(self, what: str) -> NoReturn:
        raise Unsupported(f"flex_attention: {self._role} uses {what}, which cannot be traced")

    def record(self, op: str, kind: str, *operands: "Symbol", number: Any = None) -> "Symbol":
        step = Step(op, kind, tuple(each.index for each in operands), number)
        if (text := str(step)) not in self._steps:
            if len(self._steps) == MOST_STEPS:
                raise Unsupported(f"flex_attention: {self._role} has over {MOST_STEPS} operations")
            if kind == FLOAT and operands and self._differentiates and not self.library.is_grad_enabled():
                self.refuse("torch.no_grad or an autograd.Function")  # whose own backward would be lost
            self._steps[text] = step, Symbol(self, len(self._steps), kind)
        return self._steps[text][1]

    def symbol(self, value: Any, kind: str | None = None) -> "Symbol":
        """A symbol, a number or a tensor of one element as a symbol, converted if asked."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, int | float):
            kind = kind or self.common_kind([value])
            number = float(value) if kind == FLOAT else int(bool(value) if kind == "bool" else value)
            return self.record("constant", kind, number=number)
        if is_torch_tensor(value):
            value = Vector(self, value)[()]
        if isinstance(value, Vector) and value.shape == (1,) * len(value.shape):
            value = value.elements().item()
        if not isinstance(value, Symbol):
            self.refuse(f"a {type(value).__name__.lower()} where one number is needed")
        return self.cast(value, kind) if kind else value

    def cast(self, value: "Symbol", kind: str) -> "Symbol":
        if kind in _HALVES:
            return self.record("cast", FLOAT, self.record("cast", kind, self.cast(value, FLOAT)))
        return value if value.kind == kind else self.record("cast", kind, value)

    def kind_of(self, dtype: Any) -> str:
        """Arithmetic on floats is in the type of the scores."""
        name = dtype_name(dtype)
        if name not in (*_INTEGERS, *_HALVES, "float32", "float64"):
            self.refuse(f"the type {name}")
        return name if name in _INTEGERS else FLOAT

    def common_kind(self, values: Sequence[Any]) -> str:
        """As in torch, a Python integer does not widen a type that holds it."""
        numbers = [each for each in values if isinstance(each, int | float)]
        kinds = {each.kind for each in values if isinstance(each, Symbol)}
        if FLOAT in kinds or any(isinstance(each, float) for each in numbers):
            return FLOAT
        kind = next(iter(kinds)) if len(kinds) == 1 else np.result_type("bool", *kinds).name
        for number in (each for each in numbers if not isinstance(each, bool)):
            if not -(2**63) <= number < 2**63:
                self.refuse(f"the integer {number}")
            kind = kind if kind != "bool" and np.iinfo(kind).min <= number <= np.iinfo(kind).max else "int64"
        return kind

    def load(self, tensor: Tensor, indices: Sequence[Any]) -> "Symbol":
        if len(indices) != tensor.ndim:
            self.refuse(f"{len(indices)} indices on a tensor of {tensor.ndim} axes")
        slot = next((slot for slot, each in enumerate(self.captured) if each is tensor), len(self.captured))
        if slot == MOST_CAPTURED:
            raise Unsupported(f"flex_attention: the mods capture over {MOST_CAPTURED} tensors")
        self.captured[slot : slot + 1] = [tensor]
        symbols = [self.symbol(each, "int32" if type(each) is int else None) for each in indices]
        if any(each.kind in (FLOAT, "bool", "uint8") for each in symbols):
            self.refuse("an index that is no signed integer")
        symbols = [each if each.kind == "int64" else self.cast(each, "int32") for each in symbols]
        return self.record("load", self.kind_of(tensor.dtype), *symbols, number=slot)

    def call(self, name: str, *args: Any, **keywords: Any) -> Any:
        """One of torch's functions or methods, or one of NumPy's ufuncs, element by element."""
        function = FUNCTIONS.get(name) or VECTOR_FUNCTIONS.get(name) or self.refuse(f"`{name}`")
        if name in ("to", "type_as"):  # of another tensor, only the type matters
            args = args[0], *(each.dtype if is_torch_tensor(each) else each for each in args[1:])
        args, keywords = tuple(map(self._operand, args)), {n: self._operand(v) for n, v in keywords.items()}
        given = [*args, *keywords.values()]
        if name in FUNCTIONS and any(isinstance(each, Vector) for each in given):

            def once(*values: Any) -> Any:
                return self.call(
                    name, *values[: len(args)], **dict(zip(keywords, values[len(args) :], strict=True))
                )

            spread = np.broadcast(
                *(each.elements() if isinstance(each, Vector) else _boxed(each) for each in given)
            )
            found = np.fromiter((once(*values) for values in map(_as_tuple, spread)), object, spread.size)
            return Vector(self, found.reshape(spread.shape))
        try:
            return function(self, *args, **keywords)
        except TypeError:
            try:
                inspect.signature(function).bind(self, *args, **keywords)
            except TypeError as error:
                self.refuse(f"`{name}` with these arguments ({error})")
            raise

    def rearranged(self, value: Any, function: Callable[[Any], Any]) -> Any:
        """A symbol or a vector, with the axes that a function of NumPy's gives its elements."""
        return Vector(self, function(value.elements() if value.shape else _boxed(value)))[()]

    def _operand(self, value: Any) -> Any:
        if is_torch_tensor(value):
            return Vector(self, value)[()]
        if isinstance(value, np.generic | np.ndarray):
            return value.item() if value.ndim == 0 else Vector(self, value.astype(object))
        return value

    def _text(self, result: "Symbol") -> str:
        """Only the steps that the result needs."""
        steps, needed = [step for step, _ in self._steps.values()], {result.index}
        for index in range(result.index, -1, -1):
            needed.update(steps[index].operands if index in needed else ())
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        kept = (
            steps[old]._replace(operands=tuple(map(numbers.__getitem__, steps[old].operands)))
            for old in numbers
        )
        return "; ".join(map(str, kept))


def _boxed(value: Any) -> Any:
    box = np.empty((), object)
    box[()] = value
    return box


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


def _where_method(tracer: Tracer, input: Any, condition: Any, other: Any) -> Any:
    """It takes its arguments in another order than the function."""
    return tracer.call("where", condition, input, other)


class _Traced:
    """Stands for a tensor, in operators and methods, and in the functions of torch, NumPy and the DSL."""

    tracer: Tracer

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        given = [*args, *(keywords or {}).values()]
        given += [item for each in given if isinstance(each, tuple | list) for item in each]
        tracer, name = next(each.tracer for each in given if isinstance(each, _Traced)), function.__name__
        if name == "__getitem__":
            return Vector(tracer, args[0])[args[1]]
        if getattr(function, "__qualname__", None) == "TensorBase.where":
            return _where_method(tracer, *args, **keywords or {})
        # attn-gym's name for NVIDIA's instruction, in an autograd.Function
        if str(function) == "approx.tanh":
            with tracer.library.enable_grad():
                return tracer.call("tanh", *args)
        if not getattr(function, "__module__", None) or "_ops" not in function.__module__:
            return tracer.call(name, *args, **keywords or {})
        return tracer.refuse(f"the custom op `{function}`")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **keywords: Any) -> Any:
        return self.tracer.call(ufunc.__name__ if method == "__call__" else method, *args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return self.tracer.call(function.__name__, *args, **keywords)

    def __wavec_function__(self, name: str, args: Any, keywords: Any) -> Any:
        keywords = {
            key: value for key, value in keywords.items() if key not in ("fast", "rare")
        }  # only hints
        if name == "gather" and len(args) == 2 and not keywords:
            return self.tracer.load(args[0], _as_tuple(args[1]))
        if name in ("maximum", "minimum"):
            return reduce(partial(self.tracer.call, name), args)
        return self.tracer.call(name, *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return partial(_where_method, self.tracer, self)
        if name not in FUNCTIONS and name not in VECTOR_FUNCTIONS:
            self.tracer.refuse(f"`{name}`")
        return partial(self.tracer.call, name, self)

    @property
    def device(self) -> Any:
        return self.tracer.like.device

    def __bool__(self) -> NoReturn:
        self.tracer.refuse("`if`, `and`, `or`, `not`, `min` or `max` on a tensor (use torch.where, & and |)")

    def __index__(self) -> NoReturn:
        self.tracer.refuse(
            "a tensor as a Python number, as `int`, `math`, or an index into a list or an array"
        )

    __float__ = __index__
    __hash__ = object.__hash__


for _name in (name for name in FUNCTIONS if name.startswith("__")):
    setattr(_Traced, _name, lambda self, *others, name=_name: self.tracer.call(name, self, *others))


class Symbol(_Traced):
    """One number: a step of the trace."""

    shape, ndim = (), 0

    def __init__(self, tracer: Tracer, index: int, kind: str) -> None:
        self.tracer, self.index, self.kind = tracer, index, kind

    @property
    def dtype(self) -> Any:
        is_wide = dtype_name(self.tracer.like.dtype) == "float64"
        name = self.kind if self.kind != FLOAT else "float64" if is_wide else "float32"
        return getattr(self.tracer.library, name)


class Vector(_Traced):
    """A captured tensor that some axes are left of, or an array of symbols that was computed from one."""

    def __init__(self, tracer: Tracer, source: Any, indices: Sequence[Any] | None = None) -> None:
        self.tracer, self.source = tracer, source
        self.indices = (
            [None] * source.ndim if indices is None else list(indices)
        )  # None for an axis that is left
        self.shape = tuple(
            size for size, index in zip(source.shape, self.indices, strict=True) if index is None
        )

    @property
    def dtype(self) -> Any:
        return self.tracer.symbol(self[(0,) * len(self.shape)]).dtype

    def __getitem__(self, key: Any) -> Any:
        source, indices, items = self.source, list(self.indices), list(_as_tuple(key))
        free = [axis for axis, index in enumerate(indices) if index is None]
        for place in (place for place, item in enumerate(items) if item is ...):
            items[place : place + 1] = [slice(None)] * (len(free) - len(items) + 1)
        if len(items) > len(free) or any(item is None for item in items):
            self.tracer.refuse(f"{len(items)} indices or None on a tensor of {len(free)} axes")
        for axis, item in zip(free, items, strict=False):
            if isinstance(item, slice):
                source = source if item == slice(None) else source[(slice(None),) * axis + (item,)]
            elif isinstance(item, int | np.integer):
                indices[axis] = range(source.shape[axis])[item]
            elif isinstance(source, np.ndarray):
                self.tracer.refuse("a computed index into a computed vector")
            else:
                indices[axis] = self.tracer.symbol(item)
        if any(index is None for index in indices):
            return Vector(self.tracer, source, indices)
        return source[tuple(indices)] if isinstance(source, np.ndarray) else self.tracer.load(source, indices)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def elements(self) -> Any:
        if (size := reduce(int.__mul__, self.shape, 1)) > _LONGEST_VECTOR:
            self.tracer.refuse(
                f"all of a tensor of shape {self.shape}, which has over {_LONGEST_VECTOR} elements"
            )
        return np.fromiter(map(self.__getitem__, np.ndindex(self.shape)), object, size).reshape(self.shape)
