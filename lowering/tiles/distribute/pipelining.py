"""The policy for single instructions, which keeps the matrix pipe busy while a loop passes its barrier.

If that ends the iteration, the reads for the first MFMAs run an iteration ahead. If it starts the iteration,
the last MFMAs lag by one, since their operands are in registers already.
"""

from collections.abc import Collection

from wavec.dialect import types
from wavec.dialect.build import attribute, in_order
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.expansion import Pipeline, Stage
from wavec.lowering.tiles.pipelining import MFMAS, OVERLAP, factors
from wavec.machine.ir import VGPR
from wavec.machine.latencies import BARRIER_GAP, mfma_cycles
from wavec.machine.registers import ADDRESSABLE
from wavec.machine.targets import Target

_MOST_REGISTERS = ADDRESSABLE[VGPR] // 8  # to carry across the barrier


def overlap_barriers(control: list[ir.Operation], target: Target) -> None:
    for loop in reversed([op for op in control if OVERLAP in op.attributes]):
        pipeline, policy = Pipeline(loop), _read_ahead if attribute(loop, OVERLAP) == "reads" else _lag
        del loop.attributes[OVERLAP]
        mfmas = [op.operation for op in pipeline.body if op.name in MFMAS]
        count = BARRIER_GAP // mfma_cycles(attribute(mfmas[0], "m"), target.generation) if mfmas else 0
        policy(pipeline, mfmas, count, next(op for op in pipeline.body if op.name == "amdgpu.lds_barrier"))
        if pipeline.assigned:
            pipeline.expand(lambda like: vectors.bitcast(vectors.zero_bytes(like), types.element_of(like)))


def _fit(carried: Collection[ir.Value]) -> bool:
    return all(map(types.shape_of, carried)) and vectors.registers(carried) <= _MOST_REGISTERS


def _read_ahead(pipeline: Pipeline, mfmas: list[ir.Operation], count: int, barrier: ir.OpView) -> None:
    """What is read before an iteration's first barrier was written before the last one of the previous."""
    chosen: set[ir.Operation] = set()
    for mfma in mfmas[:count]:
        reads = (op for op in pipeline.sources(factors(mfma)) if "wavec.unordered" in op.attributes)
        more = chosen | {op for op in reads if op.is_before_in_block(barrier)}
        if not _fit([op.result for op in more]):
            break
        chosen = more
    for read in in_order(chosen):
        pipeline.assign(read, Stage(1), pipeline.end)


def _lag(pipeline: Pipeline, mfmas: list[ir.Operation], count: int, barrier: ir.OpView) -> None:
    held: set[ir.Value] = set()
    for mfma in mfmas[::-1][:count]:
        held.update(factors(mfma))
        if not (_fit(held) and pipeline.can_lag(mfma, accumulator := mfma.operands[2])):
            break
        pipeline.lag(mfma, accumulator, ir.InsertionPoint.after(barrier).ref_operation)
