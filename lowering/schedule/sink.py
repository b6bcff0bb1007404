"""Moves the loads of arguments, and arithmetic on them, down to the blocks that need them.

The first loads from memory then start sooner, and what only the epilogue needs is not live in the loops.
"""

from collections import defaultdict
from functools import reduce

from wavec.lowering.schedule.graph import scc_runs
from wavec.machine.dead_code import has_effect
from wavec.machine.flow import Flow, writes_exec
from wavec.machine.ir import Function, Input, Instruction, Value
from wavec.machine.opcodes import Unit


def sink_invariants(function: Function) -> None:
    flow = Flow(function)
    dominators = _Dominators(flow)
    runs = [scc_runs(block.instructions) for block in function.blocks]
    movable = _movable(function, flow, runs)
    needed_in: dict[Value, set[int]] = defaultdict(set)
    arrivals: list[list[list[Instruction]]] = [[] for _ in function.blocks]
    for index in reversed(range(len(function.blocks))):
        for edge in function.blocks[index].edges:
            for argument in edge.arguments:
                if isinstance(argument, Value):
                    needed_in[argument].add(index)
        for run in reversed(runs[index]):
            target = index
            if run[0] in movable:
                users = [user for each in run for value in each.writes() for user in needed_in[value]]
                target = dominators.outside_loops(users) if users and index not in users else index
            arrivals[target].append(run)
            for instruction in run:
                for value in instruction.reads():
                    needed_in[value].add(target)
    for block, placed in zip(function.blocks, arrivals, strict=True):
        block.instructions = [instruction for run in reversed(placed) for instruction in run]


def _movable(function: Function, flow: Flow, runs: list[list[list[Instruction]]]) -> set[Instruction]:
    """The first instruction of each run, outside loops, that depends only on the kernel's inputs."""
    invariant = {value for values in function.inputs.values() for value in values}
    units = {Unit.SALU} if any(map(writes_exec, function.instructions())) else {Unit.SALU, Unit.VALU}
    arguments = function.inputs.get(Input.KERNARG)

    def is_pure(instruction: Instruction) -> bool:
        opcode = instruction.opcode
        if opcode.unit is Unit.SMEM:
            return instruction.uses[0] == arguments
        return opcode.unit in units and not (has_effect(instruction) or opcode.reads_vcc or opcode.reads_m0)

    movable = set()
    for index, block_runs in enumerate(runs):
        for run in () if flow.depth(index) else block_runs:
            made = [value for instruction in run for value in instruction.writes()]
            if all(is_pure(each) and invariant.issuperset({*each.reads()}.difference(made)) for each in run):
                invariant.update(made)
                movable.add(run[0])
    return movable


class _Dominators:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.parents = [0]
        for index, edges in enumerate(flow.incoming[1:], 1):
            sources = [source for source, _ in edges if source < index] or [0]
            self.parents.append(reduce(self._common, sources))

    def _common(self, first: int, second: int) -> int:
        while first != second:
            first, second = min(first, second), self.parents[max(first, second)]
        return first

    def outside_loops(self, blocks: list[int]) -> int:
        """The last block outside all loops that dominates some blocks."""
        common = reduce(self._common, blocks)
        while self.flow.depth(common):
            common = self.parents[common]
        return common
