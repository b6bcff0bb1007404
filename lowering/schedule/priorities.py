"""Sets priorities in matrix loops, so that the waves on a SIMD overlap their matrix and vector work."""

from collections.abc import Iterator

from wavec.machine.budget import SIMDS, resident_waves, waves_per_workgroup
from wavec.machine.flow import Flow
from wavec.machine.ir import AGPR, VGPR, Function, Instruction
from wavec.machine.opcodes import MFMA, OPCODES
from wavec.machine.registers import registers_used
from wavec.regalloc.edits import insert_before

_SETPRIO = OPCODES["s_setprio"]
_LEVELS = 4
_FEWEST_MFMAS = 8  # in a stretch, for priorities to be worth their issue slots
_GAP = 24  # instructions without an MFMA that end a run of them

_Changes = Iterator[tuple[Instruction, int]]  # the priority to set before an instruction


def set_priorities(function: Function) -> None:
    flow = Flow(function)
    if not flow.loops or any(each.opcode is _SETPRIO for each in function.instructions()):
        return
    used = registers_used(function)
    if resident_waves(function, used[VGPR] + used[AGPR]) < 2:
        return
    policy = _keep_abreast if waves_per_workgroup(function) > SIMDS else _alternate
    additions: dict[Instruction, list[Instruction]] = {}
    for loop in flow.loops:
        blocks = [block for block in flow.body(loop) if flow.loop_of[flow.number[block]] is loop]
        path = [instruction for block in blocks if not block.rare for instruction in block.instructions]
        for instruction, priority in policy(path):
            additions[instruction] = [Instruction(_SETPRIO, (), (priority,), location=instruction.location)]
    insert_before(function.blocks, additions)


def _keep_abreast(path: list[Instruction]) -> _Changes:
    """For waves of one workgroup. A SIMD favours its oldest wave, which would run ahead and idle at the
    barrier. So a wave's priority falls as it nears the next one."""
    intervals: list[list[Instruction]] = [[]]
    for instruction in path:
        if instruction.opcode.name.endswith("barrier"):
            intervals.append([instruction])
        elif instruction.opcode.unit is MFMA:
            intervals[-1].append(instruction)
    intervals[-1] += intervals[0]
    for marks in intervals[1:]:
        for step in range(_LEVELS if len(marks) > _FEWEST_MFMAS else 0):
            yield marks[step * len(marks) // _LEVELS], _LEVELS - 1 - step


def _alternate(path: list[Instruction]) -> _Changes:
    """For waves of different workgroups. Priority rises through a run of MFMAs, so a wave finishes what it
    started, and the others do their vector work meanwhile."""
    runs: list[list[int]] = []
    for position, instruction in enumerate(path):
        if instruction.opcode.unit is MFMA:
            if not runs or position - runs[-1][-1] > _GAP:
                runs.append([])
            runs[-1].append(position)
    for run in runs:
        if len(run) >= _FEWEST_MFMAS:
            positions = (run[0], run[0] + 1, run[len(run) // 2] + 1, run[-1] + 1)
            yield from zip((path[position] for position in positions), (1, 2, 3, 0), strict=True)
