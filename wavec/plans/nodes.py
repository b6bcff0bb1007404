"""What a graph is made of."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from wavec.errors import Unsupported
from wavec.plans.op import Op
from wavec.plans.views import TensorSpec, View


def whole_numbers(given: Any, what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise Unsupported(f"{what} must be whole numbers, not {given!r}") from None


@dataclass(frozen=True)
class Value:
    """A tensor in a graph: an input or an op's result, perhaps seen in another shape."""

    buffer: str
    spec: TensorSpec
    steps: tuple[tuple[str, tuple[int, ...]], ...] = ()  # the methods of `View` that lead to it

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    def reshape(self, *shape: int) -> "Value":
        shape = whole_numbers(shape, "the arguments of reshape")
        if min(shape, default=0) < 0 or math.prod(shape) != math.prod(self.shape):
            raise Unsupported(f"cannot reshape {self.buffer} from {self.shape} to {shape}")
        return Value(self.buffer, self.spec._replace(shape=shape), (*self.steps, ("reshape", shape)))

    def permute(self, *axes: int) -> "Value":
        axes = whole_numbers(axes, "the arguments of permute")
        if sorted(axes) != list(range(len(self.shape))):
            raise Unsupported(f"{axes} is not an order of the axes of {self.buffer} {self.shape}")
        spec = self.spec._replace(shape=tuple(self.shape[axis] for axis in axes))
        return Value(self.buffer, spec, (*self.steps, ("permute", axes)))

    def view(self, buffers: Mapping[str, View]) -> View:
        view = buffers[self.buffer]
        for method, arguments in self.steps:
            if (changed := getattr(view, method)(*arguments)) is None:
                raise Unsupported(
                    f"strides {view.strides} of {self.buffer} do not allow the shape {arguments}"
                )
            view = changed
        return view


Application = tuple[Op[Any], Mapping[str, Value]]  # an op in a graph, with its inputs and outputs


class Dataflow(NamedTuple):
    """A finished graph."""

    inputs: Mapping[str, View]
    applications: tuple[Application, ...]
    outputs: Mapping[str, Value]

    def writes(self, buffer: str) -> bool:
        """Whether a run writes it: all but the inputs, and those that an op updates in place."""
        return buffer not in self.inputs or any(
            values[name].buffer == buffer and op.writes(name)
            for op, values in self.applications
            for name in op.inputs
        )
