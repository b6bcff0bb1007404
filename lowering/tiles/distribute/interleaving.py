"""Mixes the loads that fill a pipelined loop's rings, so that each tile's are spread among the others'.

A compute unit has only so many bytes in flight. A burst of a tile that L2 holds, such as a thin GEMM's
activations, would take all that room, and leave HBM idle until it had passed. Loads into registers
go as the MFMAs free those, so copies that must mix with them keep pace with the MFMAs too.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from wavec.dialect.build import members
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.pipelining import MFMAS, OVERLAP, SPREAD

_ORDERING = ("rocdl.wait.asyncmark", "amdgpu.lds_barrier", "gpu.barrier")


def interleave_copies(control: Iterable[ir.Operation]) -> None:
    for loop in (op for op in control if OVERLAP in op.attributes):
        by_source: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        body = members(loop)
        for at, op in enumerate(body):
            if op.name == "amdgpu.gather_to_lds":
                by_source[op.operands[0]].append(op)
            elif op.name == "rocdl.asyncmark":
                runs = by_source.values()
                places = [((n + 0.5) / len(run), copy) for run in runs for n, copy in enumerate(run)]
                ahead = takewhile(lambda each: not _is_boundary(each), body[at:])
                mfmas = [each for each in ahead if each.name in MFMAS] if SPREAD in loop.attributes else []
                for number, (_, copy) in enumerate(sorted(places, key=lambda place: place[0])):
                    if mfmas:
                        op.move_before(mfmas[number * len(mfmas) // len(places)])
                    copy.move_before(op)
                by_source.clear()
            elif _is_boundary(op):
                by_source.clear()
        if SPREAD in loop.attributes:
            del loop.attributes[SPREAD]


def _is_boundary(op: ir.Operation) -> bool:
    return op.name in _ORDERING or bool(len(op.regions))
