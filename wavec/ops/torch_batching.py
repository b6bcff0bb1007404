"""`torch.vmap` over an op: one call on a larger problem where its axes allow that, and else a loop."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wavec.ops.partitions import Partition, labels, partitions
from wavec.ops.torch_schema import Record, as_results, describe, dispatch, unpack
from wavec.plans.op import Op, Tensors


def batched(record: Record, info: Any, dims: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
    options, inputs = unpack(record, arguments)
    mapped = {
        name: inputs[name].movedim(dim, 0)
        for name, dim in zip(record.input_names, dims, strict=False)
        if dim is not None
    }
    one = {name: tensor.new_empty(tensor.shape[1:], device="meta") for name, tensor in mapped.items()}
    op = describe(record, options, inputs | one)
    outputs = _outputs(op, inputs, mapped, info.batch_size)
    return as_results(record, outputs), as_results(record, [0] * len(outputs))


def _outputs(op: Op[Any], inputs: dict[str, Any], mapped: dict[str, Tensor], count: int) -> list[Tensor]:
    if count == 0:
        like = next(iter(mapped.values()))
        return [like.new_empty((0, *s), dtype=getattr(torch, dtype)) for s, dtype in op.outputs.values()]
    written = set(filter(op.writes, inputs))
    op.require(written <= mapped.keys(), f"vmap must map {' and '.join(sorted(written))}, which it writes")
    if not (op.counters() or written):  # merging would move the counters on, and write to copies
        open_ended = {name for name, label in labels(op).items() if label.startswith("*")}
        if open_ended >= {*mapped, *op.outputs}:
            shared = {name: inputs[name] for name in open_ended & inputs.keys() - mapped.keys()}
            repeated = {name: tensor.expand(count, *tensor.shape) for name, tensor in shared.items()}
            return dispatch(type(op), op.options, inputs | repeated | mapped)
        for partition in partitions(op):
            if _can_merge(op, partition, mapped):
                return _merged(op, partition, inputs, mapped, count)
    parts = [
        dispatch(type(op), op.options, inputs | {name: tensor[index] for name, tensor in mapped.items()})
        for index in range(count)
    ]
    return [torch.stack(each) for each in zip(*parts, strict=True)]


def _can_merge(op: Op[Any], partition: Partition, mapped: Tensors) -> bool:
    if not (partition.divided.keys() >= op.outputs.keys() and partition.axes.keys() >= mapped.keys()):
        return False
    # A mapped input that broadcasts is expanded, which others that must match it, as v does k, would not be.
    broadcast = partition.axes.keys() - partition.divided.keys()
    is_uniform = all(size == partition.extent for size in partition.divided.values())
    return broadcast.isdisjoint(mapped) or (is_uniform and broadcast <= mapped.keys())


def _merged(op: Op[Any], partition: Partition, inputs: Tensors, mapped: Tensors, count: int) -> list[Tensor]:
    """The mapped axis becomes the outer part of the partition's."""
    larger = dict(inputs)
    for name in inputs.keys() & {*partition.divided, *mapped}:
        axis, shape = partition.axes[name], op.inputs[name].shape
        shape = (1,) * (-axis - len(shape)) + shape
        tensor = mapped[name].reshape(count, *shape) if name in mapped else inputs[name]
        full = [count, *shape]
        full[axis] = partition.divided.get(name, partition.extent)
        larger[name] = tensor.expand(full).movedim(0, axis - 1).flatten(axis - 1, axis)
    outputs = zip(op.outputs, dispatch(type(op), op.options, larger), strict=True)
    return [
        tensor.unflatten(axis := partition.axes[name], (count, partition.divided[name])).movedim(axis - 1, 0)
        for name, tensor in outputs
    ]
