"""Has an MMA's operand computed once and shared through LDS, where several waves would each compute it."""

from wavec.dialect import ops, types
from wavec.dialect.build import before, definition, walk
from wavec.dialect.definition import Elementwise
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.conversions import piece_bytes
from wavec.lowering.tiles.kernel import wave_count
from wavec.lowering.tiles.matrix import A, B
from wavec.lowering.tiles.mma_planning import plan_mma
from wavec.lowering.tiles.shuffles import beats_lds
from wavec.machine.targets import Target

_LOOKAHEAD = 64  # values


def share_computed_operands(kernel: ir.Operation, target: Target) -> None:
    for mma in ops.Mma.among(walk(kernel)):
        for position, operand in ((A, mma.a), (B, mma.b)):
            steps = _steps_from_loads(operand)
            if not steps or types.bits_of(operand) < 16 or types.bytes_of(operand) > piece_bytes(target):
                continue
            layout = plan_mma(mma, {}, wave_count(kernel), target).operand(position)
            whole = layout.elements_per_thread
            own = whole >> layout.waves.count(None)
            if not beats_lds(steps * (whole - own), own, 0):
                with before(mma.op):
                    mma.op.operands[position] = ops.Share(operand).emit()


def _steps_from_loads(operand: ir.Value) -> int:
    """The arithmetic on each element, if that starts from loads that are no narrower than the result.

    Any other source may already have the operand's layout, or be cheaper to share than the result.
    """
    steps, queue = 0, [operand]
    for tile in queue:
        op = definition(tile)
        if op is None or len(queue) > _LOOKAHEAD or types.is_shared(tile):
            return 0
        if Elementwise.matches(op) or ops.Transpose.matches(op):
            steps += Elementwise.matches(op)
            queue += [each for each in op.operands if types.is_tile(each) and each not in queue]
        elif ops.Load.matches(op):
            if types.bits_of(tile) < types.bits_of(operand) or ops.Load.of(op).prefetch:
                return 0
        elif not (ops.Broadcast.matches(op) or ops.Splat.matches(op)):
            return 0
    return steps
