"""Passes from the tile dialect to per-thread upstream MLIR."""

from collections.abc import Callable

from wavec.dialect.mlir import ir
from wavec.lowering.tiles.allocation import allocate_lds
from wavec.lowering.tiles.arguments import describe_arguments
from wavec.lowering.tiles.barriers import insert_barriers
from wavec.lowering.tiles.buffers import plan_buffers
from wavec.lowering.tiles.conversions import expand_conversions
from wavec.lowering.tiles.distribute import distribute
from wavec.lowering.tiles.kernel import tile_kernels
from wavec.lowering.tiles.layouts import assign_layouts
from wavec.lowering.tiles.pipelining import pipeline_loops
from wavec.machine.targets import Target

_Pass = Callable[[ir.Operation, Target], None]


def _on_each_kernel(run: _Pass) -> _Pass:
    def run_on_module(module: ir.Operation, target: Target) -> None:
        for kernel in list(tile_kernels(module.operation)):
            with kernel.context, kernel.location:
                run(kernel, target)

    return run_on_module


TILE_PASSES = tuple(
    (name, _on_each_kernel(run))
    for name, run in {
        "arguments": describe_arguments,
        "layouts": assign_layouts,
        "conversions": expand_conversions,
        "buffers": plan_buffers,
        "pipeline": pipeline_loops,
        "lds": allocate_lds,
        "barriers": insert_barriers,
        "distribute": distribute,
    }.items()
)
