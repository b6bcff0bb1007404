"""What all problems have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from wavec.errors import Unsupported
from wavec.lazy import NDArray
from wavec.plans.views import TensorSpec, View

HALVES = ("bfloat16", "float16")
FLOATS = (*HALVES, "float32", "float64")

Options = TypeVar("Options")


class Signature(NamedTuple):
    """The key that plan builders are registered under."""

    op: str
    dtypes: tuple[str, ...]


class Problem(ABC, Generic[Options]):
    """One op, with its options and the shapes and types of its tensors. Invalid ones cannot be made."""

    op: ClassVar[str]
    input_names: ClassVar[tuple[str, ...]]
    keyed_inputs: ClassVar[tuple[str, ...]]  # those whose types are part of the signature

    def __init__(self, options: Options, inputs: Mapping[str, TensorSpec]) -> None:
        self.options = options
        self.inputs = dict(inputs)
        for name in inputs:
            self.require(name in self.input_names, f"there is no input called {name}")
        self.outputs = self.check()

    @abstractmethod
    def check(self) -> dict[str, TensorSpec]:
        """Refuse what makes no sense, and return the outputs."""

    @property
    def signature(self) -> Signature:
        return Signature(self.op, tuple(self.inputs[name].dtype for name in self.keyed_inputs))

    @property
    def leaves_gaps(self) -> bool:
        """Whether parts of the outputs may go unwritten, so that new ones must start as zeros."""
        return False

    @property
    def index_inputs(self) -> tuple[str, ...]:
        """The inputs whose values `check_indices` is shown before each run, unless they are on a GPU."""
        return ()

    def check_indices(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Refuse values that point outside the other tensors."""

    def arrange(self, tensors: Mapping[str, View]) -> dict[str, View]:
        """The tensors in the form that every back end works on."""
        return dict(tensors)

    def require(self, condition: Any, reason: str) -> None:
        if not condition:
            raise Unsupported(f"{self.op}: {reason}")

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
                size == full or size == 1 for size, full in zip(found[::-1], shape[::-1], strict=False)
            )
            self.require(fits and len(found) <= len(shape), f"{name} {found} does not broadcast to {shape}")
