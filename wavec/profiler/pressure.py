"""How many registers are live before each instruction."""

from collections.abc import Sequence

from wavec.emulator.instruction import FIRST_VGPR, FLAT_SCRATCH, Instruction
from wavec.emulator.timing.slices import bits, successors

_SGPRS = (1 << FLAT_SCRATCH) - 1


def live_registers(program: Sequence[Instruction]) -> list[tuple[int, int]]:
    """The counts of vector registers, AGPRs included, and of scalar ones."""
    effects = [(bits(i.reads), bits(i.writes), successors(program, i)) for i in program]
    live, changed = [0] * len(program), True
    while changed:
        changed = False
        for index in reversed(range(len(program))):
            reads, writes, following = effects[index]
            before = reads
            for successor in following:
                before |= live[successor] & ~writes
            changed |= before != live[index]
            live[index] = before
    return [((registers >> FIRST_VGPR).bit_count(), (registers & _SGPRS).bit_count()) for registers in live]
