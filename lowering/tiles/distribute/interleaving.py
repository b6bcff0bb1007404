"""Mixes the loads that fill a pipelined loop's rings, so that each tile's are spread among the others'.

A compute unit has only so many bytes in flight. A burst of a tile that L2 holds, such as a thin GEMM's
activations, would take all that room, and leave HBM idle until it had passed.
"""

from collections import defaultdict
from collections.abc import Iterable

from wavec.dialect.build import members
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.pipelining import OVERLAP

_ORDERING = ("rocdl.wait.asyncmark", "amdgpu.lds_barrier", "gpu.barrier")


def interleave_copies(control: Iterable[ir.Operation]) -> None:
    for loop in (op for op in control if OVERLAP in op.attributes):
        by_source: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        for op in members(loop):
            if op.name == "amdgpu.gather_to_lds":
                by_source[op.operands[0]].append(op)
            elif op.name == "rocdl.asyncmark":
                places = [
                    ((at + 0.5) / len(run), copy) for run in by_source.values() for at, copy in enumerate(run)
                ]
                for _, copy in sorted(places, key=lambda place: place[0]):
                    copy.move_before(op)
                by_source.clear()
            elif op.name in _ORDERING or len(op.regions):
                by_source.clear()
