"""Keeps the waves of a workgroup that share a SIMD abreast.

A SIMD favours its oldest wave, which then runs ahead and idles at the barrier, and leaves the other with
nothing to overlap its vector work with. So a wave's priority falls as it nears the next barrier.
"""

from wavec.machine.flow import Flow
from wavec.machine.ir import Function, Instruction
from wavec.machine.occupancy import SIMDS, waves_per_workgroup
from wavec.machine.opcodes import OPCODES, Unit
from wavec.regalloc.edits import insert_before

_SETPRIO = OPCODES["s_setprio"]
_LEVELS = 4
_FEWEST_MFMAS = 8  # between two barriers, for priorities to be worth their issue slots


def balance_waves(function: Function) -> None:
    if waves_per_workgroup(function) <= SIMDS or any(
        each.opcode is _SETPRIO for each in function.instructions()
    ):
        return
    flow = Flow(function)
    additions: dict[Instruction, list[Instruction]] = {}
    for loop in flow.loops:
        blocks = [block for block in flow.body(loop) if flow.loop_of[flow.number[block]] is loop]
        intervals: list[list[Instruction]] = [[]]
        for instruction in (each for block in blocks if not block.rare for each in block.instructions):
            if instruction.opcode.name.endswith("barrier"):
                intervals.append([instruction])
            elif instruction.opcode.unit is Unit.MFMA:
                intervals[-1].append(instruction)
        intervals[-1] += intervals[0]
        for marks in intervals[1:]:
            for step in range(_LEVELS if len(marks) > _FEWEST_MFMAS else 0):
                mark = marks[step * len(marks) // _LEVELS]
                additions[mark] = [Instruction(_SETPRIO, (), (_LEVELS - 1 - step,), location=mark.location)]
    insert_before(function.blocks, additions)
