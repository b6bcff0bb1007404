"""A kernel: a Python function, and what it declares about itself. Nothing here needs MLIR."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from types import FunctionType
from typing import Any, TypeVar, overload

from wavec.errors import CompileError, Location, users_code
from wavec.lang import dtypes, source
from wavec.lang.dtypes import DType
from wavec.lang.fingerprint import complete_fingerprint
from wavec.lang.lists import tensor_list
from wavec.lang.parameters import REQUIRED, Group, Parameter
from wavec.lang.tile import describe
from wavec.usage import CompileUsageError

Result = TypeVar("Result")


def _maps_to(value: Any, is_valid: Callable[[Any], bool]) -> bool:
    return isinstance(value, Mapping) and all(map(is_valid, value.values()))


_FUNCTION = "a function", lambda value: value is None or callable(value)
_DECLARATIONS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "sizes": (
        "a dict with a small and a large value for each name",
        lambda value: _maps_to(value, lambda each: isinstance(each, tuple | list) and len(each) == 2),
    ),
    "tuning": (
        "a dict with a sequence of values for each name",
        lambda value: _maps_to(
            value, lambda each: isinstance(each, Collection) and not isinstance(each, str)
        ),
    ),
    "tolerance": ("a number", lambda value: isinstance(value, Real | None)),
    "inputs": _FUNCTION,
    "reference": _FUNCTION,
}


@dataclass(eq=False)
class Kernel:
    """The fields after `function` are the keywords of `@kernel`.

    Each function among them takes, by name, whichever constants, sizes and arguments it needs.
    """

    function: FunctionType
    waves: int | Callable[..., int] = 4
    waves_per_simd: int | Callable[..., int | None] | None = None
    no_spills: bool | Callable[..., bool] = False
    grid: Callable[..., int | Sequence[int]] | None = None  # gives workgroups
    sizes: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # a small and a large default for each
    inputs: Callable[..., Mapping[str, Any]] | None = None  # gives every argument, outputs included
    reference: Callable[..., Mapping[str, Any]] | None = None  # gives what the outputs should hold
    tolerance: float | None = None  # of the reference, as a fraction of an output's largest magnitude
    tuning: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # values to try for each constant

    def __post_init__(self) -> None:
        if not isinstance(self.function, FunctionType):
            raise CompileError(f"@wl.kernel takes a function and keywords, not {describe(self.function)}")
        self.name: str = self.function.__name__
        self.location: Location = source.location_of(self.function)
        self.signature = Group.of(self.function, self.location)
        self.parameters: tuple[Parameter, ...] = tuple(self.signature.flat())
        source.text_of(self.function)  # before the file can change
        for name, (expected, is_valid) in _DECLARATIONS.items():
            if not is_valid(value := getattr(self, name)):
                raise CompileError(f"{name}= must be {expected}, not {describe(value)}", self.location)

    @property
    def arguments(self) -> tuple[Parameter, ...]:
        """The tensors and scalars that a launch passes, in order."""
        return tuple(parameter for parameter in self.parameters if parameter.kind != "constant")

    @property
    def constants(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.kind == "constant")

    def with_lengths(self, lengths: Mapping[str, int]) -> "Kernel":
        """This kernel for lists of these lengths, whose tensors are its arguments `name[0]` and so on."""
        flat = copy.copy(self)
        flat.signature = self.signature.with_lengths(lengths, tensor_list)
        flat.parameters = tuple(flat.signature.flat())
        return flat

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A value for every constant. A constant whose default is an element type may be given its name."""
        bound = {parameter.name: parameter.default for parameter in self.constants}
        for name, value in given.items():
            if name not in bound:
                known = ", ".join(bound) or "none"
                raise CompileUsageError(
                    f"{self.name} has no constant {name!r}; it has {known}", self.location
                )
            by_name = isinstance(bound[name], DType) and isinstance(value, str)
            bound[name] = dtypes.named(value) if by_name else value
        if missing := [name for name, value in bound.items() if value is REQUIRED]:
            raise CompileUsageError(f"{self.name} needs a value for {', '.join(missing)}", self.location)
        return bound

    def call(self, declared: Result | Callable[..., Result], values: Mapping[str, Any]) -> Result:
        """A declaration's value: itself, or the result of calling it with the `values` that it names."""
        if not callable(declared):
            return declared
        chosen: dict[str, Any] = {}
        for name, parameter in inspect.signature(declared).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                chosen |= values
            elif name in values:
                chosen[name] = values[name]
            elif parameter.default is REQUIRED:
                message = f"a declaration of {self.name} takes {name!r}, which is not among {list(values)}"
                raise CompileError(message, self.location)
        with users_code(self.location):
            return declared(**chosen)

    def problem_sizes(self, given: Mapping[str, Any], large: bool) -> dict[str, Any]:
        return {name: given.get(name, defaults[large]) for name, defaults in self.sizes.items()}

    def declared_arrays(self, declaration: str, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """What "inputs" or "reference" gives, by argument."""
        result = self.call(getattr(self, declaration), values)
        names = [parameter.name for parameter in self.arguments]
        if not (isinstance(result, Mapping) and result and set(result) <= set(names)):
            found = f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
            raise CompileError(
                f"{declaration}= must give a dict with keys among {names}, not {found}", self.location
            )
        return result

    def fingerprint(self, constants: Mapping[str, Any]) -> str | None:
        """A digest of the source, helpers, globals and constants, if the code depends on nothing else."""
        attributes = self.name, self.waves, self.waves_per_simd, self.no_spills
        return complete_fingerprint(
            *self.signature.makers(), self.parameters, attributes, self.bind(constants)
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise CompileError(f"launch a kernel with wavec.compile({self.name}).launch(...)", self.location)


@overload
def kernel(function: Callable[..., None], /, **declarations: Any) -> Kernel: ...
@overload
def kernel(**declarations: Any) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(function: Any = None, /, **declarations: Any) -> Any:
    """Makes a function a kernel. The keywords are the fields of `Kernel`."""
    if function is None:
        return lambda function: kernel(function, **declarations)
    if unknown := declarations.keys() - Kernel.__dataclass_fields__.keys():
        location = source.location_of(function) if isinstance(function, FunctionType) else None
        raise CompileError(f"@wl.kernel has no keyword {min(unknown)!r}", location)
    return Kernel(function, **declarations)
