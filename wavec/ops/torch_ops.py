"""Each library op as a torch custom op, `torch.ops.wavec.<name>`, with fake-tensor and autograd rules.

Its arguments are the op's inputs as tensors, then those that may come by value again, then its options.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wavec.errors import Unsupported
from wavec.ops.execution import execute
from wavec.plans.buffers import dtype_name
from wavec.plans.library import OPS
from wavec.plans.op import Op, Tensors
from wavec.plans.views import BY_VALUE, TensorSpec
from wavec.runtime import history
from wavec.runtime.selection import current_or_forwards
from wavec.runtime.torch_internals import has_tangent

_SCHEMA_TYPES = {str: "str", int: "SymInt", bool: "bool", float: "float", float | None: "float?"}


def call(record: type[Op[Any]], options: Any, inputs: Tensors) -> list[Tensor]:
    for name, value in inputs.items():
        if isinstance(value, Tensor):
            if has_tangent(value):
                raise Unsupported(f"{record.name} does not compute forward-mode derivatives")
        elif not (value is None or (name in record.integer_inputs and isinstance(value, int))):
            raise Unsupported(f"{record.name}: {name} must be a torch tensor, as the other inputs are")
    inputs = {**inputs, **{name: _autocast(inputs[name]) for name in record.autocast_inputs}}
    if torch.are_deterministic_algorithms_enabled() and "deterministic" in options._fields:
        options = options._replace(deterministic=True)
    tensors = [value if isinstance(value, Tensor) else None for value in map(inputs.get, record.input_names)]
    numbers = [
        None if isinstance(value, Tensor) else value for value in map(inputs.get, record.integer_inputs)
    ]
    outputs: list[Tensor] = getattr(torch.ops.wavec, record.name)(*tensors, *numbers, *options)
    return outputs


def _autocast(tensor: Tensor) -> Tensor:
    device, narrows = tensor.device.type, tensor.dtype in (torch.float32, torch.float16, torch.bfloat16)
    if narrows and device != "meta" and torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def _define(record: type[Op[Any]]) -> None:
    names = (*record.input_names, *record.integer_inputs)
    parameters = [
        *(f"Tensor? {name}" for name in record.input_names),
        *(f"SymInt? {name}_value" for name in record.integer_inputs),
        *(f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in record.options_type.__annotations__.items()),
    ]

    def unpack(arguments: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        inputs = {name: value for name, value in zip(names, arguments, strict=False) if value is not None}
        return record.options_type(*arguments[len(names) :]), inputs

    def describe(options: Any, inputs: Tensors) -> Op[Any]:
        return record(options, {name: _spec(value) for name, value in inputs.items()})

    def run(*arguments: Any) -> list[Tensor]:
        history.note_op()
        return execute(record, *unpack(arguments), current_or_forwards())

    def fake(*arguments: Any) -> list[Tensor]:
        outputs = describe(*unpack(arguments)).outputs.values()
        return [arguments[0].new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in outputs]

    def save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        options, given = unpack(inputs)
        ctx.op, ctx.selection = describe(options, given), current_or_forwards()
        kept = {**given, **dict(zip(ctx.op.outputs, output, strict=True))}
        ctx.numbers = {name: value for name, value in kept.items() if not isinstance(value, Tensor)}
        ctx.tensors = [name for name in kept if name not in (*ctx.numbers, *record.unsaved)]
        ctx.save_for_backward(*(kept[name] for name in ctx.tensors))
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, upstream: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
        saved = dict(zip(ctx.tensors, ctx.saved_tensors, strict=True)) | ctx.numbers
        wanted = [name for name, needed in zip(names, ctx.needs_input_grad, strict=False) if needed]
        with ctx.selection.active():
            gradients = ctx.op.gradients(
                saved, dict(zip(ctx.op.outputs, upstream, strict=True)), wanted, call
            )
        if missing := [name for name in wanted if name not in gradients]:
            raise Unsupported(f"{record.name} does not compute the gradient of {' or '.join(missing)}")
        results = [gradients[name] if name in wanted else None for name in names]
        return *results, *[None] * (len(parameters) - len(names))

    schema = f"({', '.join(parameters)}) -> Tensor[]"
    op = torch.library.custom_op(f"wavec::{record.name}", run, mutates_args=(), schema=schema)
    op.register_fake(fake)
    op.register_autograd(differentiate, setup_context=save)


def _spec(value: Any) -> TensorSpec:
    return TensorSpec(tuple(value.shape), dtype_name(value.dtype)) if isinstance(value, Tensor) else BY_VALUE


for _record in OPS:
    _define(_record)
