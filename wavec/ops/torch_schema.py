"""How a record's options and inputs lie among the arguments of its torch op.

The inputs come first as tensors, then those that may come by value again, then the options.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wavec.plans.buffers import dtype_name
from wavec.plans.op import Op, Tensors
from wavec.plans.views import BY_VALUE, TensorSpec

_TYPES = {str: "str", int: "SymInt", bool: "bool", float: "float", float | None: "float?", str | None: "str?"}

Record = type[Op[Any]]


def schema(record: Record) -> str:
    aliases = {name: f"(a{index}!)" for index, name in enumerate(record.written)}
    results = f"({', '.join(['Tensor'] * record.output_count)})" if record.written else "Tensor[]"
    parameters = [
        *(f"Tensor{aliases.get(name, '')}? {name}" for name in record.input_names),
        *(f"SymInt? {name}_value" for name in record.integer_inputs),
        *(f"{_TYPES[kind]} {name}" for name, kind in record.options_type.__annotations__.items()),
    ]
    return f"({', '.join(parameters)}) -> {results}"


def as_results(record: Record, outputs: list[Any]) -> Any:
    """Outputs in the form that the schema declares."""
    if not record.written:
        return outputs
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def input_slots(record: Record) -> tuple[str, ...]:
    return *record.input_names, *record.integer_inputs


def pack(record: Record, options: Any, inputs: Tensors) -> tuple[Any, ...]:
    tensors = [value if isinstance(value, Tensor) else None for value in map(inputs.get, record.input_names)]
    numbers = [
        None if isinstance(value, Tensor) else value for value in map(inputs.get, record.integer_inputs)
    ]
    return *tensors, *numbers, *options


def unpack(record: Record, arguments: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
    """The options, and the inputs that are given."""
    names = input_slots(record)
    inputs = {name: value for name, value in zip(names, arguments, strict=False) if value is not None}
    return record.options_type(*arguments[len(names) :]), inputs


def dispatch(record: Record, options: Any, inputs: Tensors) -> list[Tensor]:
    results = getattr(torch.ops.wavec, record.name).default(*pack(record, options, inputs))
    return [results] if isinstance(results, Tensor) else list(results or ())


def describe(record: Record, options: Any, inputs: Tensors) -> Op[Any]:
    """The checked problem, whose sizes may be symbolic."""
    return record(options, {name: _spec(value) for name, value in inputs.items()})


def _spec(value: Any) -> TensorSpec:
    return TensorSpec(tuple(value.shape), dtype_name(value.dtype)) if isinstance(value, Tensor) else BY_VALUE
