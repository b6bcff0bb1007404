"""Inserts the `s_nop`s that the hardware's unchecked dependences need, along every path."""

from heapq import heappop, heappush

from wavec.emitters.hazards import Issued, describe, wait_states
from wavec.machine.ir import Block, Function, Instruction
from wavec.machine.opcodes import OPCODES, SMEM, VMEM, Unit
from wavec.machine.registers import EXEC

_LONGEST_NOP = 16
# These may leave no trace in the code, so they count for nothing.
_SILENT = {"fence", "async_mark", "async_wait", "s_branch"}

_Recent = dict[Issued, int]  # wait states since each instruction that may still matter


def insert_wait_states(function: Function) -> None:
    generation = function.target.generation
    numbers = {block: index for index, block in enumerate(function.blocks)}
    described = [[describe(each, generation) for each in block.instructions] for block in function.blocks]
    states: dict[int, _Recent] = {0: {}}
    work = [0]
    while work:
        index = heappop(work)
        block = function.blocks[index]
        leaving = _run(block, described[index], states[index], generation)
        for edge in block.edges:
            target = numbers[edge.target]
            known = states.get(target, {})
            joined = known | {each: min(age, known.get(each, age)) for each, age in leaving.items()}
            if joined != states.get(target):
                states[target] = joined
                if target not in work:
                    heappush(work, target)


def _run(block: Block, described: list[Issued], entering: _Recent, generation: int) -> _Recent:
    recent = [
        (each.reach - age, each.guarded, each) for each, age in entering.items()
    ]  # with the expiry first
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
        while needed > 0:
            count = min(needed, _LONGEST_NOP)
            instructions.append(
                Instruction(OPCODES["s_nop"], (), (count - 1,), location=instruction.location)
            )
            needed -= count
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
