"""Moves the loads of arguments, and arithmetic on them, down to the blocks that need them.

The first loads from memory then start sooner, and what only the epilogue needs is not live in the loops.
"""

from collections import defaultdict
from functools import reduce

from wavec.lowering.schedule.graph import scc_runs
from wavec.machine.dead_code import has_effect
from wavec.machine.flow import Dominators, Flow
from wavec.machine.ir import WRITES, WRITES_EXEC, Function, Input, Instruction, Value
from wavec.machine.opcodes import SALU, SMEM, VALU


def sink_invariants(function: Function) -> None:
    flow = Flow(function)
    dominators = Dominators(flow)
    runs = [scc_runs(block.instructions) for block in function.blocks]
    movable, invariant = _movable(function, flow, runs)
    needed_in: dict[Value, set[int]] = defaultdict(set)
    arrivals: list[list[list[Instruction]]] = [[] for _ in function.blocks]
    for index in reversed(range(len(function.blocks))):
        for edge in function.blocks[index].edges:
            for argument in edge.values():
                needed_in[argument].add(index)
        for run in reversed(runs[index]):
            target = index
            if run[0] in movable:
                users = [user for each in run for value in each.writes for user in needed_in[value]]
                target = _outside_loops(dominators, flow, users) if users and index not in users else index
            arrivals[target].append(run)
            for instruction in run:
                for value in instruction.reads:
                    if value in invariant:
                        needed_in[value].add(target)
    for block, placed in zip(function.blocks, arrivals, strict=True):
        block.instructions = [instruction for run in reversed(placed) for instruction in run]


def _movable(
    function: Function, flow: Flow, runs: list[list[list[Instruction]]]
) -> tuple[set[Instruction], set[Value]]:
    """The first instruction of each run, outside loops, that depends only on inputs; and its values."""
    invariant = set(function.input_values())
    units = {SALU} if any(map(WRITES_EXEC, function.instructions())) else {SALU, VALU}
    arguments = function.inputs.get(Input.KERNARG)

    def is_pure(instruction: Instruction) -> bool:
        opcode = instruction.opcode
        if opcode.unit is SMEM:
            return instruction.uses[0] == arguments
        return opcode.unit in units and not (has_effect(instruction) or opcode.reads_vcc or opcode.reads_m0)

    movable = set()
    for index, block_runs in enumerate(runs):
        for run in () if flow.depth(index) else block_runs:
            if invariant.issuperset(run[0].reads) and all(map(is_pure, run)):
                made = set[Value]().union(*map(WRITES, run))
                if all(value in invariant or value in made for each in run[1:] for value in each.reads):
                    invariant |= made
                    movable.add(run[0])
    return movable, invariant


def _outside_loops(dominators: Dominators, flow: Flow, blocks: list[int]) -> int:
    """The last block outside all loops that dominates some blocks."""
    common = reduce(dominators.common, blocks)
    while flow.depth(common):
        common = dominators.parents[common]
    return common
