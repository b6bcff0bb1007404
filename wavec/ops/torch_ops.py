"""Each library op as a torch custom op, `torch.ops.wavec.<name>`, with every rule that torch asks of one.

Importing this module is all that a process needs to load an exported model.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

import wavec.runtime.torch_launch  # noqa: F401  (the op of users' own kernels)
from wavec.errors import Unsupported
from wavec.ops.execution import execute, last_op
from wavec.ops.torch_batching import batched
from wavec.ops.torch_schema import Record, as_results, describe, dispatch, input_slots, pack, schema, unpack
from wavec.plans.library import OPS
from wavec.plans.op import Op, Tensors
from wavec.runtime import history, torch_internals
from wavec.runtime.selection import Selection, current_or_forwards

_PLAIN = (Tensor, torch.nn.Parameter)


def call(record: Record, options: Any, inputs: Tensors) -> list[Tensor]:
    """It goes through torch's dispatcher only if more than autograd and autocast must see the op."""
    is_seen, records, is_recorded = torch_internals.is_intercepting(), torch.is_grad_enabled(), False
    given = {}
    for name, value in inputs.items():
        if value is None:
            continue
        given[name] = value
        if isinstance(value, Tensor):
            is_seen = is_seen or type(value) not in _PLAIN or value.is_meta
            if is_seen and torch_internals.has_tangent(value):
                raise Unsupported(f"{record.name} does not compute forward-mode derivatives")
            if records and value.requires_grad:
                is_recorded = True
        elif not (name in record.integer_inputs and isinstance(value, (int, torch.SymInt))):
            raise Unsupported(f"{record.name}: {name} must be a torch tensor, as the other inputs are")
    if is_recorded and record.written and any(map(describe(record, options, given).writes, given)):
        name = next(name for name, value in given.items() if getattr(value, "requires_grad", False))
        raise Unsupported(f"{record.name} writes in place, so it computes no gradient of {name}")
    if record.autocast_inputs and (is_seen or torch_internals.is_autocasting()):
        given.update({name: _autocast(given[name]) for name in record.autocast_inputs if name in given})
    if torch.are_deterministic_algorithms_enabled() and "deterministic" in options._fields:
        options = options._replace(deterministic=True)
    if not is_seen:
        history.note_op()
        if is_recorded:
            return list(_Direct.apply((record, options, tuple(given)), *given.values()))
        return execute(record, options, given, current_or_forwards())
    if not (torch.compiler.is_compiling() or record.written) and torch_internals.in_func_grad():
        return list(_Transformable.apply(record, *pack(record, options, given)))
    return dispatch(record, options, given)


class _Direct(torch.autograd.Function):  # type: ignore[misc]
    """Autograd without the dispatcher, whose rule for a custom op costs many launches' time."""

    @staticmethod
    def forward(ctx: Any, problem: tuple[Record, Any, tuple[str, ...]], *values: Any) -> tuple[Tensor, ...]:
        record, options, names = problem
        given, selection = dict(zip(names, values, strict=True)), current_or_forwards()
        outputs = execute(record, options, given, selection)
        _save(ctx, last_op(), selection, (None, *names), given, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, upstream)


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """What `torch.func` differentiates through, since it refuses the autograd rule of a custom op."""

    generate_vmap_rule = True
    backward = staticmethod(_Direct.backward)

    @staticmethod
    def forward(record: Record, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(dispatch(record, *unpack(record, arguments)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        _save_arguments(inputs[0], ctx, inputs[1:], output)
        ctx.slots = (None, *ctx.slots)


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


def _save_arguments(record: Record, ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    options, given = unpack(record, inputs)
    slots = (*input_slots(record), *[None] * len(options))
    _save(ctx, describe(record, options, given), current_or_forwards(), slots, given, output)


def _save(
    ctx: Any, op: Op[Any], selection: Selection, slots: Any, given: Tensors, outputs: Sequence[Tensor]
) -> None:
    """`slots` has the input's name for each argument that autograd sees, or None."""
    tensors = dict(zip(op.outputs, outputs, strict=True), **given)
    numbers = {name: tensors.pop(name) for name in op.integer_inputs if _is_number(tensors.get(name))}
    for name in op.unsaved:
        tensors.pop(name, None)
    ctx.slots, ctx.problem = slots, (op, selection, tuple(tensors), numbers)
    ctx.save_for_backward(*tensors.values())
    ctx.set_materialize_grads(False)


def _is_number(value: Any) -> bool:
    return value is not None and not isinstance(value, Tensor)


def _differentiate(ctx: Any, upstream: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    op, selection, names, numbers = ctx.problem
    saved = dict(zip(names, ctx.saved_tensors, strict=True), **numbers)
    slots = [name if needed else None for name, needed in zip(ctx.slots, ctx.needs_input_grad, strict=True)]
    wanted = [*filter(None, slots)]
    with nullcontext() if selection is current_or_forwards() else selection.active():
        gradients = op.gradients(saved, dict(zip(op.outputs, upstream, strict=True)), wanted, _call_on_saved)
    if missing := [name for name in wanted if name not in gradients]:
        raise Unsupported(f"{op.name} does not compute the gradient of {' or '.join(missing)}")
    return tuple(map(gradients.get, slots))


def _call_on_saved(record: Record, options: Any, saved: Tensors) -> list[Tensor]:
    """A backward op takes what it needs of the forward's tensors."""
    return call(record, options, {name: saved.get(name) for name in record.input_names})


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
        op.register_autograd(_differentiate, setup_context=partial(_save_arguments, record))
    op.register_vmap(partial(batched, record))
    packet = getattr(torch.ops.wavec, record.name)
    register_flop_formula(packet, get_raw=True)(partial(_flops, record))
    torch_internals.tell_earlier_flop_counters(op)
    if torch.distributed.is_available():
        from wavec.ops.torch_sharding import sharded

        torch_internals.handle_dtensors(packet.default, partial(sharded, record))


for _record in OPS:
    _define(_record)
