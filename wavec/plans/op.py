"""What the record of a library op holds.

Its graph method, its name on the command line, its torch op and its part of a bundle all follow from this.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Generic, Self, TypeVar

from wavec import samples
from wavec.errors import Unsupported
from wavec.lazy import NDArray, numpy_dtype
from wavec.plans.launches import GPU_FLOATS, Request
from wavec.plans.registry import Registry
from wavec.plans.stages import HostStage, KernelStage, Stage
from wavec.plans.views import TensorSpec, View
from wavec.runtime.torch_internals import may_hold
from wavec.usage import UsageError

HALVES = ("bfloat16", "float16")
FLOATS = (*HALVES, "float32", "float64")
FP8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
HOST_PACKAGES = {"cpu": "wavec.cpu", "reference": "wavec.references"}  # the other back ends launch kernels
_DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "fp32": "float32", "f32": "float32"}
_DTYPE_NAMES |= {"fp8": "float8_e4m3fn", "fp8_fnuz": "float8_e4m3fnuz"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a name"}

Options = TypeVar("Options")
Tensors = Mapping[str, Any]  # by name
Call = Callable[[type["Op[Any]"], Any, Tensors], list[Any]]  # runs an op, given its options and inputs


class Choices:
    """A sample problem's `-D` values, in any letter case. Those that no one takes are left for the plan."""

    def __init__(self, values: Mapping[str, Any], large: bool) -> None:
        self.left = {name.lower(): value for name, value in values.items()}
        self.large = large
        self.taken: list[str] = []

    def take(self, name: str, default: Any) -> Any:
        self.taken.append(name)
        value = self.left.pop(name.lower(), default)
        kinds = {bool: (bool, int), float: (float, int)}.get(type(default), (type(default),))
        if not isinstance(value, kinds):
            raise UsageError(f"{name} must be {_KINDS[type(default)]}, not {value!r}")
        return type(default)(value)

    def size(self, name: str, small: int, large: int | None = None) -> int:
        if (size := self.take(name, large if self.large and large is not None else small)) < 0:
            raise UsageError(f"{name} cannot be negative")
        return int(size)

    def dtype(self, name: str, default: str) -> str:
        value: str = self.take(name, default)
        return _DTYPE_NAMES.get(value, value)


class Op(ABC, Generic[Options]):
    """A subclass is an op's record. An instance is a valid problem: its options, shapes and types."""

    name: ClassVar[str]  # on the command line, in `torch.ops.wavec` and in messages
    options_type: ClassVar[Any]  # a NamedTuple
    input_names: ClassVar[tuple[str, ...]]
    integer_inputs: ClassVar[tuple[str, ...]] = ()  # those that may come by value

    method: ClassVar[str]  # of `Graph`
    positional: ClassVar[tuple[str, ...]]  # its first parameters

    module: ClassVar[str]  # in each of `HOST_PACKAGES`
    gpu_dtypes: ClassVar[tuple[str, ...]] = GPU_FLOATS  # of the first input
    registries: ClassVar[tuple[Registry, ...]] = ()  # an op that has any also has `sample`

    sizes: ClassVar[tuple[str, ...]] = ()  # the choices that only scale a sample
    autocast_inputs: ClassVar[tuple[str, ...]] = ()  # those that torch's autocast narrows
    unsaved: ClassVar[tuple[str, ...]] = ()  # tensors that `gradients` does not read, and so may be freed

    written: ClassVar[tuple[str, ...]] = ()  # inputs that it may write in place; it then has no gradients
    output_count: ClassVar[int]  # only with `written`: torch cannot compile a list of results beside those

    # `check` may set these for one problem.
    tolerance = 2.0**-18  # a sample's error beyond its outputs' own rounding, over an output's largest value
    leaves_gaps = False  # whether parts of the outputs may go unwritten, so that new ones must start as zeros
    index_inputs: tuple[str, ...] = ()  # shown to `check_indices` before each run, unless they are on a GPU

    def __init__(self, options: Options, inputs: Mapping[str, TensorSpec]) -> None:
        self.options = options
        self.inputs = dict(inputs)
        for name in inputs:
            self.require(name in self.input_names, f"there is no input called {name}")
        self.outputs = self.check()

    @abstractmethod
    def check(self) -> dict[str, TensorSpec]:
        """Refuse what makes no sense, and return the outputs."""

    @abstractmethod
    def gpu_stages(self, request: Request) -> list[KernelStage]:
        """The launches, or `Unsupported`. The emulator runs the very same ones."""

    @abstractmethod
    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        """Fill the outputs among these NumPy arrays, with the CPU version or the reference."""

    def gradients(self, saved: Tensors, upstream: Tensors, wanted: Collection[str], call: Call) -> Tensors:
        """Those of the inputs that it can compute, from those of the outputs, any of which may be None."""
        return {}

    def writes(self, name: str) -> bool:
        """Whether this problem writes an input."""
        return name in self.written

    def flops(self, indices: Mapping[str, NDArray[Any]]) -> int:
        """As torch counts them: two for each term of a matrix product, whatever a mask hides.

        `indices` has the values of `index_inputs`, unless the call is only being traced.
        """
        return 0

    def axes(self) -> Mapping[str, str]:
        """Each tensor's axes, as in einsum, for `vmap` and DTensor. Without them, they loop and gather.

        The problem falls into independent parts along each letter, and not along a `.`. Labels align at the
        right, as broadcasting does. A leading `*` is any number of such axes, alike wherever it stands. An
        input that lacks an axis, or has it at length 1, serves every part; such an output is their sum.
        """
        return {}

    def counters(self) -> Mapping[str, tuple[str, int]]:
        """The integer inputs that a part must advance: the axis, and by how much for each index before it."""
        return {}

    @classmethod
    def for_buffers(cls, options: Any, inputs: Tensors) -> tuple[Any, Tensors]:
        """A call as it is planned, once its tensors have the addresses that tracing does not see."""
        return options, inputs

    @classmethod
    def graph_options(cls, inputs: Mapping[str, TensorSpec], **keywords: Any) -> Any:
        """The options that the graph method's other keywords stand for."""
        return cls.options_type(**keywords)

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        """A problem to run, time, tune or build."""
        raise NotImplementedError

    def sample_input(self, name: str, seed: int) -> Any:
        shape, dtype = self.inputs[name]
        return samples.normal(shape, numpy_dtype(dtype), seed)

    def sample_forward(self) -> "Op[Any] | None":
        """The problem whose outputs a sample must have among its inputs."""
        return None

    def stages(self, backend: str, request: Request) -> Sequence[Stage]:
        """It compiles nothing, so asking whether a back end applies is this same call."""
        if backend not in HOST_PACKAGES:
            if (dtype := self.inputs[self.input_names[0]].dtype) not in self.gpu_dtypes:
                raise Unsupported(
                    f"{self.name} has no kernel for {dtype}, only for {', '.join(self.gpu_dtypes)}"
                )
            return self.gpu_stages(request)
        try:
            module = import_module(f"{HOST_PACKAGES[backend]}.{self.module}")
        except ImportError as error:
            raise Unsupported(f"a library that it needs cannot be imported: {error}") from error
        return [HostStage(self.name, partial(self.run_on_host, module), request.tensors)]

    def check_indices(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Refuse values that point outside the other tensors."""

    def arrange(self, tensors: Mapping[str, View]) -> dict[str, View]:
        """The tensors in the form that every back end works on."""
        return dict(tensors)

    def require(self, condition: Any, reason: str) -> None:
        if not may_hold(condition):
            raise Unsupported(f"{self.name}: {reason}")

    def given(self, name: str, dtypes: Collection[str] = (), rank: int | None = None) -> TensorSpec:
        self.require(name in self.inputs, f"{name} is missing")
        spec = self.inputs[name]
        self.require(
            not dtypes or spec.dtype in dtypes, f"{name} must be {' or '.join(dtypes)}, not {spec.dtype}"
        )
        self.require(rank in (None, len(spec.shape)), f"{name} must have {rank} axes, not shape {spec.shape}")
        return spec

    def expect(self, name: str, shape: tuple[int, ...], dtypes: Collection[str]) -> None:
        found = self.given(name, dtypes).shape
        self.require(found == shape, f"{name} must have shape {shape}, not {found}")

    def expect_broadcast(self, name: str, shape: tuple[int, ...], dtypes: Collection[str]) -> None:
        """Check an optional input."""
        if name in self.inputs:
            found = self.given(name, dtypes).shape
            fits = all(
                may_hold((size == full) | (size == 1))
                for size, full in zip(found[::-1], shape[::-1], strict=False)
            )
            self.require(fits and len(found) <= len(shape), f"{name} {found} does not broadcast to {shape}")


def as_matrix(x: NDArray[Any], axes: int = 1) -> NDArray[Any]:
    """`x` with its last `axes` axes as columns and the others as rows."""
    return x.reshape(math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:]))


def store(arrays: Tensors, **results: NDArray[Any]) -> None:
    """Copy each result into the array of its name, if there is one."""
    for name in results.keys() & arrays.keys():
        arrays[name][...] = results[name].reshape(arrays[name].shape)
