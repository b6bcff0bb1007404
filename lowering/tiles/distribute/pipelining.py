"""The policy for single instructions, which keeps the matrix pipe busy while a loop passes its barrier.

If that ends the iteration, the reads for the first MFMAs run an iteration ahead. If it starts the iteration,
the last MFMAs lag by one, since their operands are in registers already.
"""

from collections.abc import Collection

from wavec.dialect import types
from wavec.dialect.build import attribute
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.expansion import Pipeline, Stage
from wavec.lowering.tiles.pipelining import OVERLAP, factors
from wavec.machine.ir import VGPR
from wavec.machine.latencies import LDS_ROUND_TRIP
from wavec.machine.registers import ADDRESSABLE

_GAP_CYCLES = 3 * LDS_ROUND_TRIP  # a wave's last access of LDS, the slowest wave's, and then the first read
_MOST_REGISTERS = ADDRESSABLE[VGPR] // 8  # to carry across the barrier


def overlap_barriers(control: list[ir.Operation]) -> None:
    for loop in reversed([op for op in control if OVERLAP in op.attributes]):
        pipeline, reads_ahead = Pipeline(loop), attribute(loop, OVERLAP) == "reads"
        del loop.attributes[OVERLAP]
        barrier = next(at for at, op in enumerate(pipeline.ops) if op.name == "amdgpu.lds_barrier")
        mfmas = [op for op in pipeline.ops if op.name in ("amdgpu.mfma", "amdgpu.scaled_mfma")]
        count = _GAP_CYCLES // attribute(mfmas[0], "m") if mfmas else 0  # each takes about a cycle a row
        if reads_ahead:
            _read_ahead(pipeline, mfmas[:count], pipeline.ops[:barrier])
        else:
            _lag(pipeline, mfmas[::-1][:count], pipeline.ops[barrier + 1])
        if pipeline.assigned:
            pipeline.expand(lambda like: vectors.bitcast(vectors.zero_bytes(like), types.element_of(like)))


def _fit(carried: Collection[ir.Value]) -> bool:
    return all(map(types.shape_of, carried)) and vectors.registers(carried) <= _MOST_REGISTERS


def _read_ahead(pipeline: Pipeline, mfmas: list[ir.Operation], before_barrier: list[ir.Operation]) -> None:
    """What is read before an iteration's first barrier was written before the last one of the previous."""
    reads = [op for op in before_barrier if attribute(op, "wavec.unordered") and len(op.results)]
    chosen: set[ir.Operation] = set()
    for mfma in mfmas:
        more = chosen | pipeline.sources(factors(mfma)).intersection(reads)
        if not _fit([op.result for op in more]):
            break
        chosen = more
    for read in filter(chosen.__contains__, reads):
        pipeline.assign(read, Stage(1), pipeline.end)


def _lag(pipeline: Pipeline, last_first: list[ir.Operation], place: ir.Operation) -> None:
    held: set[ir.Value] = set()
    for mfma in last_first:
        held.update(factors(mfma))
        if not (_fit(held) and pipeline.can_lag(mfma, accumulator := mfma.operands[2])):
            break
        pipeline.lag(mfma, accumulator, place)
        place = mfma
