"""Sends a call to torch's side if torch has anything to record or change, and else straight to its plan."""

from collections.abc import Mapping
from types import NoneType
from typing import Any

import numpy as np

from wavec.errors import Unsupported
from wavec.ops.execution import execute
from wavec.plans.buffers import Tensor, library_of, not_a_tensor
from wavec.plans.op import Op
from wavec.runtime.arrays import needs_derivative
from wavec.runtime.selection import current_or_forwards
from wavec.runtime.torch_internals import any_requires_grad, is_autocasting, is_intercepting


def call(record: type[Op[Any]], options: Any, inputs: Mapping[str, Any]) -> list[Tensor]:
    """The outputs of an op. Optional inputs that are not given may be None."""
    library = library_of(first := inputs[record.input_names[0]])
    if library is not np and _concerns_torch(library, first, inputs):
        import wavec.ops.torch_ops as torch_ops

        return torch_ops.call(record, options, inputs)
    return execute(record, options, inputs, current_or_forwards())


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    shape: tuple[int, ...] | None = getattr(tensor, "shape", None)
    if shape is None:
        raise not_a_tensor(tensor)
    return shape


def number(name: str, value: Any) -> float:
    """An option as a float, which a tensor that needs a derivative must not silently become."""
    if type(value) is not float and needs_derivative(value):
        raise Unsupported(
            f"{name} is taken as a number, so it would get no gradient: pass {name}.detach(), "
            "or apply it to the inputs with torch's own ops"
        )
    try:
        if not isinstance(value, str | bytes):  # which `float` would parse
            return float(value)
    except (TypeError, ValueError):
        pass
    raise Unsupported(f"{name} must be a number, not {value!r}")


def integer(value: Any) -> int:
    """An option as an integer. A symbolic one stays so, where `int` would fix it in the traced graph."""
    return value if type(value) is int or type(value).__name__ == "SymInt" else int(value)


def constant(value: Any, like: Tensor, shape: tuple[int, ...] = ()) -> Any:
    """A number as a float32 tensor beside `like`. Anything else stays as it is."""
    if not isinstance(value, int | float):
        return value
    library = library_of(like)
    return library.full(shape, value, dtype=library.float32, device=like.device)


def _concerns_torch(torch: Any, first: Tensor, inputs: Mapping[str, Any]) -> bool:
    if is_intercepting() or is_autocasting() or torch.are_deterministic_algorithms_enabled():
        return True
    values = inputs.values()
    if not {torch.Tensor, torch.nn.Parameter, int, NoneType}.issuperset(map(type, values)):
        return True
    return bool(first.is_meta or (torch.is_grad_enabled() and any_requires_grad(values)))
