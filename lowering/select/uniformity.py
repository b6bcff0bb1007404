"""Finds the values on which the lanes of a wave may disagree. All others are uniform."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from wavec.lowering.select.kernel_ir import KernelIR, OpNode, Var

# Ops whose results differ between lanes even if their operands do not.
_SOURCES = (
    "gpu.thread_id gpu.lane_id gpu.global_id gpu.shuffle gpu.rotate gpu.subgroup_reduce memref.atomic_rmw "
    "memref.generic_atomic_rmw amdgpu.mfma amdgpu.scaled_mfma amdgpu.transpose_load amdgpu.dpp "
    "amdgpu.swizzle_bitmode amdgpu.permlane_swap rocdl.permlane amdgpu.raw_buffer_atomic_"
)
# Ops whose results are uniform whatever their operands are.
_SINKS = ("gpu.ballot", "gpu.subgroup_broadcast", "rocdl.readfirstlane", "llvm.call_intrinsic")

_Flow = tuple[Iterable[Var], Iterable[Var]]  # if one of the first diverges, all of the second do


def mark_divergent(kernel_ir: KernelIR) -> None:
    sources = tuple(_SOURCES.split())
    dependents: dict[Var, list[Var]] = defaultdict(list)
    pending: list[Var] = []
    for name, nodes in kernel_ir.nodes_named.items():
        if name.startswith(sources):
            pending += [var for node in nodes for var in _defined_by(node)]
        elif name not in _SINKS:
            flows = _FLOWS.get(name, _plain_flows)
            for node in nodes:
                for causes, effects in flows(node) if node.regions else ((node.operands, node.results),):
                    for cause in causes:
                        dependents[cause] += effects
    while pending:
        var = pending.pop()
        if not var.divergent:
            var.divergent = True
            pending += dependents.get(var, ())


def _defined_by(node: OpNode) -> list[Var]:
    return node.results + [argument for region in node.regions for argument in region.arguments]


def _plain_flows(node: OpNode) -> Iterator[_Flow]:
    """Results follow the operands, and what any arm yields."""
    yield node.operands, node.results
    for region in node.regions:
        yield from _pairwise(region.yielded, node.results)


def _for_flows(node: OpNode) -> Iterator[_Flow]:
    lower, upper, step, *initial = node.operands
    body = node.regions[0]
    counter, *carried = body.arguments
    yield (lower, step), [counter]
    yield (lower, upper, step), carried
    yield from _pairwise(initial, carried)
    yield from _pairwise(body.yielded, carried)
    yield from _pairwise(carried, node.results)


def _while_flows(node: OpNode) -> Iterator[_Flow]:
    before, after = node.regions
    condition, *forwarded = before.yielded
    yield [condition], node.results
    yield from _pairwise(node.operands, before.arguments)
    yield from _pairwise(after.yielded, before.arguments)
    yield from _pairwise(forwarded, after.arguments)
    yield from _pairwise(forwarded, node.results)


def _pairwise(causes: list[Var], effects: list[Var]) -> Iterator[_Flow]:
    """The lists differ in length only for an op that selection will refuse."""
    return (([cause], [effect]) for cause, effect in zip(causes, effects, strict=False))


_FLOWS = {"scf.for": _for_flows, "scf.while": _while_flows}
