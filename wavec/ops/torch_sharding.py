"""An op on DTensors: each rank computes its own part of the problem. Any other sharding is gathered."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from wavec.errors import Unsupported
from wavec.ops.partitions import Partition, partitions
from wavec.ops.torch_schema import Record, as_results, describe, dispatch, unpack
from wavec.plans.op import Op
from wavec.plans.views import View


def sharded(record: Record, _op: Any, arguments: Sequence[Any], _keywords: Any) -> Any:
    options, inputs = unpack(record, arguments)
    op = describe(record, options, inputs)
    distributed = {name: value for name, value in inputs.items() if isinstance(value, DTensor)}
    mesh = next(iter(distributed.values())).device_mesh
    op.require(all(each.device_mesh == mesh for each in distributed.values()), "the meshes differ")
    chosen = _choose(op, distributed, mesh)

    def placements(name: str, otherwise: Any) -> list[Any]:
        rank = len((op.inputs | op.outputs)[name].shape)
        return [
            Replicate() if not part else Shard(rank + part.axes[name]) if name in part.divided else otherwise
            for part in chosen
        ]

    local = dict(inputs)
    for name, value in inputs.items():
        if isinstance(value, Tensor):
            if name not in distributed:  # the same on every rank, as a constant or `cu_seqlens` is
                if value.requires_grad:
                    raise Unsupported(f"{op.name}: {name} needs a gradient, so it must be a DTensor too")
                value = DTensor.from_local(value, mesh, [Replicate()] * mesh.ndim)
            wanted = placements(name, Replicate())
            stays = list(value.placements) == wanted
            op.require(stays or not op.writes(name), f"{name} is written in place, so it must be {wanted}")
            local[name] = value.redistribute(mesh, wanted).to_local()
    for name, (letter, step) in op.counters().items():
        skipped = _start(letter, chosen, mesh) * step
        value = local[name]
        local[name] = value.view(torch.int64) + skipped if isinstance(value, Tensor) else _add(value, skipped)
    outputs = [
        DTensor.from_local(
            tensor,
            mesh,
            placements(name, Partial()),
            shape=torch.Size(spec.shape),
            stride=View.contiguous(name, spec._replace(dtype="uint8")).strides,
        )
        for (name, spec), tensor in zip(op.outputs.items(), dispatch(record, options, local), strict=True)
    ]
    return as_results(record, outputs)


def _choose(op: Op[Any], distributed: dict[str, Any], mesh: Any) -> list[Partition | None]:
    """For each axis of the mesh, the partition that the first input to have one is sharded along already."""
    counted = {letter for letter, _ in op.counters().values()}
    possible = [each for each in partitions(op) if counted <= {each.letter}]
    chosen: list[Partition | None] = []

    def divides(partition: Partition, mesh_axis: int) -> bool:
        """Groups of heads must stay with their key head, and counters need to know where a part starts."""
        ways = math.prod(mesh.size(axis) for axis, part in enumerate(chosen) if part is partition)
        sizes = partition.divided.values()
        is_even = all(size % (ways * mesh.size(mesh_axis)) == 0 for size in sizes)
        return is_even or (not counted and all(size == partition.extent != 1 for size in sizes))

    for mesh_axis in range(mesh.ndim):
        in_use = (
            partition
            for name, tensor in distributed.items()
            for partition in possible
            if name in partition.divided
            and tensor.placements[mesh_axis] == Shard(tensor.ndim + partition.axes[name])
            and divides(partition, mesh_axis)
        )
        chosen.append(next(in_use, None))
    return chosen


def _start(letter: str, chosen: Sequence[Partition | None], mesh: Any) -> int:
    """Where this rank's part begins on an axis."""
    start, ways = 0, 1
    for mesh_axis, part in enumerate(chosen):
        if part and part.letter == letter:
            ways *= mesh.size(mesh_axis)
            start += mesh.get_local_rank(mesh_axis) * (part.extent // ways)
    return start


def _add(word: int, more: int) -> int:
    """In signed 64 bits."""
    return int((word + more + 2**63) % 2**64 - 2**63)
