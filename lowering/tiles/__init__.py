"""Passes from the tile dialect to per-thread upstream MLIR."""

from collections.abc import Callable
from functools import partial

from wavec.dialect.build import attribute, set_attributes
from wavec.dialect.mlir import ir
from wavec.dialect.verify import verify
from wavec.lowering.tiles.allocation import allocate_lds
from wavec.lowering.tiles.arguments import describe_arguments
from wavec.lowering.tiles.barriers import insert_barriers
from wavec.lowering.tiles.buffers import plan_buffers
from wavec.lowering.tiles.conversions import expand_conversions
from wavec.lowering.tiles.distribute import distribute
from wavec.lowering.tiles.fetches import choose_stages, plan_fetches
from wavec.lowering.tiles.hoisting import hoist_loads
from wavec.lowering.tiles.kernel import PROGRESS, tile_kernels
from wavec.lowering.tiles.layouts import assign_layouts
from wavec.lowering.tiles.picks import place_picks
from wavec.lowering.tiles.pipelining import pipeline_loops
from wavec.lowering.tiles.renumbering import renumber_workgroups
from wavec.lowering.tiles.softmax import simplify_softmaxes
from wavec.machine.targets import Target

_PASSES: dict[str, Callable[[ir.Operation, Target], None]] = {
    "verify": lambda kernel, _: verify(kernel),
    "arguments": describe_arguments,
    "renumber": renumber_workgroups,
    "softmax": simplify_softmaxes,
    "fetches": plan_fetches,
    "layouts": assign_layouts,
    "hoist": hoist_loads,
    "conversions": expand_conversions,
    "stages": choose_stages,
    "buffers": plan_buffers,
    "picks": place_picks,
    "pipeline": pipeline_loops,
    "lds": allocate_lds,
    "barriers": insert_barriers,
    "distribute": distribute,
}


def _run_through(last: str, module: ir.Operation, target: Target) -> None:
    """Each pass needs all those before it, and runs once."""
    names = list(_PASSES)
    for kernel in tile_kernels(module.operation):
        passed = attribute(kernel, PROGRESS)
        with kernel.context, kernel.location:
            for name in names[names.index(passed) + 1 if passed in names else 0 : names.index(last) + 1]:
                _PASSES[name](kernel, target)
                set_attributes(kernel, **{PROGRESS: name})
        if last == names[-1]:
            del kernel.attributes[PROGRESS]


TILE_PASSES = tuple((name, partial(_run_through, name)) for name in _PASSES)
