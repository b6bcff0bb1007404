"""A kernel's parameters, as its annotations declare them."""

import inspect
import typing
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Literal

from wavec.errors import CompileError, Location
from wavec.lang import dtypes
from wavec.lang.dtypes import DType
from wavec.signature import TensorClass

REQUIRED = inspect.Parameter.empty
unaligned, strided = "unaligned", "strided"

_PYTHON_SCALARS = {bool: dtypes.bool_, int: dtypes.i32, float: dtypes.f32}


@dataclass(frozen=True)
class Parameter:
    """A tensor may be passed as None, which the kernel sees at compile time."""

    name: str
    kind: Literal["tensor", "list", "scalar", "constant"]
    dtype: DType | None = None
    rank: int | None = None
    unaligned: bool = False
    default: Any = REQUIRED
    strided: bool = False

    def cap(self, actual: TensorClass) -> TensorClass:
        """The class to compile for, given a tensor of class `actual`."""
        if not self.unaligned:
            return actual
        axes = actual.axes[:-1].replace("u", "a") + actual.axes[-1:].replace("r", "a")
        axes = axes.replace("u", "a") if self.strided else axes
        return replace(actual, axes=axes, alignment=dtypes.named(actual.dtype).itemsize)


@dataclass(frozen=True)
class _Annotation:
    parameter: Parameter

    def __getitem__(self, details: Any) -> "_Annotation":
        """`Tensor[bf16, 2, unaligned]`: any of an element type, a rank, and `unaligned` or `strided`."""
        parameter = self.parameter
        for detail in details if isinstance(details, tuple) else (details,):
            if parameter.kind == "tensor" and isinstance(detail, DType):
                parameter = replace(parameter, dtype=detail)
            elif parameter.kind == "tensor" and isinstance(detail, int):
                parameter = replace(parameter, rank=detail)
            elif parameter.kind == "tensor" and detail in (unaligned, strided):
                parameter = replace(parameter, unaligned=True, strided=parameter.strided or detail == strided)
            else:
                raise CompileError(f"a {parameter.kind}'s annotation cannot hold {detail!r}")
        return _Annotation(parameter)

    def __or__(self, other: None) -> "_Annotation":
        return self


# These are `Any` so that type checkers accept them as annotations.
Tensor: Any = _Annotation(Parameter("", "tensor"))
Const: Any = _Annotation(Parameter("", "constant"))


@dataclass(frozen=True)
class Group:
    """The parameters of a kernel, or the fields of a named tuple or dataclass that annotates one."""

    maker: Callable[..., Any]
    members: dict[str, "Parameter | Group"]

    @classmethod
    def of(cls, maker: Callable[..., Any], location: Location) -> "Group":
        try:
            annotations = typing.get_type_hints(maker)
        except (NameError, AttributeError) as error:
            raise CompileError(
                f"cannot read the annotations of {maker.__name__}: {error}", location
            ) from None
        declared = inspect.signature(maker).parameters.items()
        group = cls(
            maker, {name: _declared(each, annotations.get(name), location) for name, each in declared}
        )
        for name, count in Counter(parameter.name for parameter in group.flat()).items():
            if count > 1:
                raise CompileError(f"{maker.__name__} has two parameters named {name!r}", location)
        return group

    def flat(self) -> Iterator[Parameter]:
        for member in self.members.values():
            yield from member.flat() if isinstance(member, Group) else [member]

    def makers(self) -> Iterator[Callable[..., Any]]:
        yield self.maker
        for member in self.members.values():
            yield from member.makers() if isinstance(member, Group) else []

    def with_lengths(self, lengths: Mapping[str, int], maker: Callable[..., Any]) -> "Group":
        """With a group of tensors in the place of each list."""
        members = dict(self.members)
        for name, member in self.members.items():
            if isinstance(member, Group):
                members[name] = member.with_lengths(lengths, maker)
            elif member.kind == "list":
                names = [f"{name}[{number}]" for number in range(lengths[name])]
                members[name] = Group(
                    maker, {each: replace(member, name=each, kind="tensor") for each in names}
                )
        return Group(self.maker, members)

    def gather(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The maker's arguments, from a value for each flat parameter."""
        return {
            name: member.maker(**member.gather(values)) if isinstance(member, Group) else values[name]
            for name, member in self.members.items()
        }


def _declared(parameter: inspect.Parameter, annotation: Any, location: Location) -> Parameter | Group:
    name = parameter.name
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise CompileError(f"a kernel's parameter {name!r} cannot be {parameter.kind.description}", location)
    if isinstance(annotation, type) and (hasattr(annotation, "_fields") or is_dataclass(annotation)):
        if parameter.default is not REQUIRED:
            raise CompileError(
                f"give defaults to the fields of {annotation.__name__}, not to {name!r}", location
            )
        return Group.of(annotation, location)
    if typing.get_origin(annotation) is typing.Union:
        annotation = typing.get_args(annotation)[0]
    item = typing.get_args(annotation)[0] if typing.get_origin(annotation) is list else None
    if isinstance(item, _Annotation) and item.parameter.kind == "tensor":
        if parameter.default is not REQUIRED:
            raise CompileError(f"the list {name!r} cannot have a default", location)
        return replace(item.parameter, name=name, kind="list")
    if isinstance(annotation, _Annotation):
        return replace(annotation.parameter, name=name, default=parameter.default)
    dtype = _PYTHON_SCALARS.get(annotation, annotation)
    if isinstance(dtype, DType) and not dtype.is_packed and (not dtype.is_float or dtype.bits >= 16):
        return Parameter(name, "scalar", dtype, default=parameter.default)
    raise CompileError(f"annotate {name!r} as wl.Tensor, wl.Const or a scalar type such as wl.i32", location)
