"""Each library op as a torch custom op, `torch.ops.wavec.<name>`, with every rule that torch asks of one.

Importing this module is all that a process needs to load an exported model.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

import wavec.runtime.torch_launch  # noqa: F401  (the op of users' own kernels)
from wavec.errors import Unsupported
from wavec.ops.execution import execute
from wavec.ops.torch_batching import batched
from wavec.ops.torch_schema import Record, as_results, describe, dispatch, input_slots, pack, schema, unpack
from wavec.plans.library import OPS
from wavec.plans.op import Tensors
from wavec.runtime import history, torch_internals
from wavec.runtime.selection import current_or_forwards

# What `torch.func` differentiates through, since it refuses the autograd rule of a custom op.
_functions: dict[Record, Any] = {}


def call(record: Record, options: Any, inputs: Tensors) -> list[Tensor]:
    for name, value in inputs.items():
        if isinstance(value, Tensor):
            if torch_internals.has_tangent(value):
                raise Unsupported(f"{record.name} does not compute forward-mode derivatives")
            if record.written and value.requires_grad and torch.is_grad_enabled():
                raise Unsupported(f"{record.name} writes in place, so it computes no gradient of {name}")
        elif not (value is None or (name in record.integer_inputs and isinstance(value, int))):
            raise Unsupported(f"{record.name}: {name} must be a torch tensor, as the other inputs are")
    inputs = {**inputs, **{name: _autocast(inputs[name]) for name in record.autocast_inputs}}
    if torch.are_deterministic_algorithms_enabled() and "deterministic" in options._fields:
        options = options._replace(deterministic=True)
    if not (torch.compiler.is_compiling() or record.written) and torch_internals.in_func_grad():
        return list(_functions[record].apply(*pack(record, options, inputs)))
    return dispatch(record, options, inputs)


def _autocast(tensor: Tensor) -> Tensor:
    device, narrows = tensor.device.type, tensor.dtype in (torch.float32, torch.float16, torch.bfloat16)
    if narrows and device != "meta" and torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def _run(record: Record, *arguments: Any) -> Any:
    history.note_op()
    return as_results(record, execute(record, *unpack(record, arguments), current_or_forwards()))


def _fake(record: Record, *arguments: Any) -> Any:
    outputs = describe(record, *unpack(record, arguments)).outputs.values()
    empty = [arguments[0].new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in outputs]
    return as_results(record, empty)


def _save(record: Record, ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    options, given = unpack(record, inputs)
    ctx.op, ctx.selection = describe(record, options, given), current_or_forwards()
    kept = {**given, **dict(zip(ctx.op.outputs, output, strict=True))}
    ctx.numbers = {name: value for name, value in kept.items() if not isinstance(value, Tensor)}
    ctx.tensors = [name for name in kept if name not in (*ctx.numbers, *record.unsaved)]
    ctx.save_for_backward(*(kept[name] for name in ctx.tensors))
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, upstream: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    op, names = ctx.op, input_slots(type(ctx.op))
    saved = dict(zip(ctx.tensors, ctx.saved_tensors, strict=True)) | ctx.numbers
    wanted = [name for name, needed in zip(names, ctx.needs_input_grad, strict=False) if needed]
    with ctx.selection.active():
        gradients = op.gradients(saved, dict(zip(op.outputs, upstream, strict=True)), wanted, call)
    if missing := [name for name in wanted if name not in gradients]:
        raise Unsupported(f"{op.name} does not compute the gradient of {' or '.join(missing)}")
    return *(gradients[name] if name in wanted else None for name in names), *[None] * len(op.options)


def _flops(record: Record, *arguments: Any, out_val: Any = None) -> int:
    options, inputs = unpack(record, arguments)
    op = describe(record, options, inputs)
    given = {name: inputs[name] for name in op.index_inputs}
    has_values = all(type(tensor) is Tensor and not tensor.is_meta for tensor in given.values())
    return op.flops({name: tensor.cpu().numpy() for name, tensor in given.items()} if has_values else {})


def _define(record: Record) -> None:
    op = torch.library.custom_op(
        f"wavec::{record.name}", partial(_run, record), mutates_args=record.written, schema=schema(record)
    )
    op.register_fake(partial(_fake, record))
    if not record.written:
        op.register_autograd(_differentiate, setup_context=partial(_save, record))
    op.register_vmap(partial(batched, record))

    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return tuple(op(*arguments))

    members = {
        "forward": staticmethod(forward),
        "setup_context": staticmethod(partial(_save, record)),
        "backward": staticmethod(lambda ctx, *upstream: _differentiate(ctx, upstream)),
        "generate_vmap_rule": True,
    }
    _functions[record] = type(record.name, (torch.autograd.Function,), members)

    packet = getattr(torch.ops.wavec, record.name)
    register_flop_formula(packet, get_raw=True)(partial(_flops, record))
    torch_internals.tell_earlier_flop_counters(op)
    if torch.distributed.is_available():
        from wavec.ops.torch_sharding import sharded

        torch_internals.handle_dtensors(packet.default, partial(sharded, record))


for _record in OPS:
    _define(_record)
