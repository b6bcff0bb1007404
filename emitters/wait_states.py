"""Inserts the `s_nop`s that the hardware's unchecked dependences need, along every path."""

from wavec.emitters.hazards import Issued, describe, wait_states
from wavec.machine.flow import to_fixed_point
from wavec.machine.ir import Block, Function, Instruction
from wavec.machine.opcodes import OPCODES, SMEM, VMEM, Unit
from wavec.machine.registers import EXEC

_LONGEST_NOP = 16
# These may leave no trace in the code, so they count for nothing.
_SILENT = {"fence", "async_mark", "async_wait", "s_branch"}

_Recent = dict[Issued, int]  # wait states since each instruction that may still matter


def insert_wait_states(function: Function) -> None:
    generation, blocks = function.target.generation, function.blocks
    described = [[describe(each, generation) for each in block.instructions] for block in blocks]
    start: _Recent = {}
    to_fixed_point(function, start, lambda at, ages: _run(blocks[at], described[at], ages, generation), _join)


def _join(known: _Recent, arriving: _Recent) -> _Recent:
    return known | {each: min(age, known.get(each, age)) for each, age in arriving.items()}


def _run(block: Block, described: list[Issued], entering: _Recent, generation: int) -> _Recent:
    recent = [(each.reach - age, each.guarded, each) for each, age in entering.items()]  # the expiry first
    clock = 0
    clause = _Clause()
    block.instructions = instructions = []
    for issued in described:
        instruction = issued.instruction
        touched = issued.reads | issued.writes | EXEC
        needed = 0
        while recent and recent[0][0] <= clock:
            del recent[0]
        for expiry, guarded, earlier in recent:
            if guarded & touched and expiry > clock:
                needed = max(
                    needed, expiry - earlier.reach + wait_states(earlier, issued, generation) - clock
                )
        if clause.must_break_before(issued, already=needed > 0):
            needed = 1
        clock += needed
        for left in range(needed, 0, -_LONGEST_NOP):
            uses = (min(left, _LONGEST_NOP) - 1,)
            instructions.append(Instruction(OPCODES["s_nop"], (), uses, location=instruction.location))
        instructions.append(instruction)
        clock += instruction.opcode.name not in _SILENT
        if issued.guarded:
            recent.append((clock + issued.reach, issued.guarded, issued))
    return {each: each.reach - (expiry - clock) for expiry, _, each in recent if expiry > clock}


class _Clause:
    """A run of memory instructions of one unit. With XNACK on, a page fault replays the run as a whole,
    so none of them may overwrite what another reads, and no store may follow a load."""

    def __init__(self) -> None:
        self.unit: Unit | None = None
        self.reads = self.writes = 0

    def must_break_before(self, issued: Issued, already: bool) -> bool:
        opcode = issued.instruction.opcode
        if opcode.unit is not VMEM and opcode.unit is not SMEM:
            if opcode.name == "s_branch":  # it may fall through into a block that goes on with the run
                return self.unit is not None
            if opcode.name not in _SILENT:
                self.unit = None
            return False
        reads, writes = self.reads | issued.reads, self.writes | issued.writes
        continues = opcode.unit is self.unit and not already
        breaks = continues and self.writes != 0 and bool(opcode.stores or opcode.fills_lds or reads & writes)
        self.unit = opcode.unit
        self.reads, self.writes = (
            (reads, writes) if continues and not breaks else (issued.reads, issued.writes)
        )
        return breaks
