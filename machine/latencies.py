"""The one table of latencies and rates, in cycles as one wave sees them.

Scheduling, spilling and the placing of waits all read it. Each opcode's time in its pipe is in `opcodes.py`.
"""

from functools import cache

from wavec.machine.ir import Instruction
from wavec.machine.opcodes import LDS, SMEM, VMEM, Opcode

ISSUE = 4  # a wave issues at most one instruction in this many cycles; also a wait state, and an MFMA's pass
BRANCH = 8
SHORTEST_MFMA = 16
MEMORY_LATENCY = {SMEM: 96, LDS: 112, VMEM: 600}  # once its unit has taken the instruction
LDS_ROUND_TRIP = MEMORY_LATENCY[LDS] + 16  # with the time to move the data
BARRIER_GAP = 2 * LDS_ROUND_TRIP  # from the last write of LDS before a barrier to the first data after it
VMEM_BYTES_PER_CYCLE = 64


def mfma_cycles(side: int, generation: int) -> int:
    """Of most MFMAs with so many rows, for passes that run before selection."""
    return 2 * side if generation == 2 else side


def mfma_passes(instruction: Instruction, generation: int) -> int:
    return _passes(instruction.opcode, instruction.modifiers, generation)


@cache
def _passes(opcode: Opcode, modifiers: str, generation: int) -> int:
    formats = dict(each.split(":") for each in modifiers.split())
    has_fp8 = "f8f6f4" in opcode.name and min(int(formats.get(side, 0)) for side in ("cbsz", "blgp")) < 2
    return opcode.cycles[generation - 2] // ISSUE * (2 if has_fp8 else 1)


def mfma_result_wait(instruction: Instruction, generation: int) -> int:
    """Wait states before anything but another MFMA's accumulator operand may touch an MFMA's result."""
    passes = mfma_passes(instruction, generation)
    return passes + 3 + (generation == 4 and passes > 2)
