"""The dependences between the instructions of a block."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain

from wavec.machine.flow import Flow
from wavec.machine.ir import Block, Function, Instruction, Registers, Special, Value
from wavec.machine.opcodes import CONTROL, LDS, MFMA, SALU, SMEM, VALU, VMEM

_ARITHMETIC = {SALU, VALU, MFMA}  # units that follow nothing but their operands


class DagNode:
    """An instruction, or a run of them that SCC holds together. Sets of nodes are dicts, to keep order."""

    __slots__ = ("anti_inputs", "index", "inputs", "instructions", "reads", "successors", "unit", "writes")

    def __init__(self, index: int, instructions: list[Instruction]) -> None:
        self.index = index
        self.instructions = instructions
        last = instructions[-1]
        self.unit, self.writes, reads = last.opcode.unit, last.writes, last.reads
        if len(instructions) > 1:
            self.writes = tuple([value for each in instructions for value in each.writes])
            reads = tuple(
                [value for each in instructions for value in each.reads if value not in self.writes]
            )
        self.reads = reads if len(reads) < 2 or len(set(reads)) == len(reads) else tuple(dict.fromkeys(reads))
        self.inputs: dict[DagNode, bool] = {}  # what must come first, and whether it passes a register
        self.successors: list[DagNode] = []
        # Anti-dependences: the readers of a value whose register this should take. A copy would break them.
        self.anti_inputs: list[DagNode] = []


def is_prefetch(node: DagNode) -> bool:
    """Whether it loads the next iteration's value of a loop variable, after the last use of this one's."""
    opcode = node.instructions[0].opcode
    if node.unit is not VMEM or opcode.stores or opcode.ties or not node.anti_inputs:
        return False
    return all(reader.index < node.index for reader in node.anti_inputs)


class Graph:
    """Nodes in program order. The branch that ends the block is left out, as `ending`."""

    def __init__(self, block: Block, live_out: set[Value], carried: dict[Value, Value]) -> None:
        *runs, self.ending = scc_runs(block.instructions)
        self.nodes = [DagNode(index, run) for index, run in enumerate(runs)]
        self.live_out = live_out.union(*(instruction.reads for instruction in self.ending))
        self.live_out.difference_update(*(instruction.writes for instruction in self.ending))
        self.writer: dict[Value, DagNode] = {}
        self.readers: dict[Value, list[DagNode]] = defaultdict(list)
        order, writer, readers = _Ordering(self.nodes), self.writer, self.readers
        for node in self.nodes:
            inputs = node.inputs
            if order.fence:
                inputs[order.fence] = False
            for instruction in node.instructions:
                if instruction.uses_special or instruction.opcode.unit not in _ARITHMETIC:
                    order.add(node, instruction)
            for value in node.reads:
                readers[value].append(node)
                if value in writer:
                    inputs[writer[value]] = True
            for value in node.writes:
                writer[value] = node
            if node in inputs:
                del inputs[node]
            for earlier in inputs:
                earlier.successors.append(node)
        self._find_anti_dependences(carried)
        self._hold_unused_results()
        self._load_before_waiting()

    def _load_before_waiting(self) -> None:
        """A load that this block needs stays ahead of a wait for copies, or the two latencies would add."""
        loads: list[DagNode] = []
        for node in self.nodes:
            if node.unit is VMEM and node.writes and not node.anti_inputs and node.writes[0] in self.readers:
                loads.append(node)
            elif node.instructions[0].opcode.name == "async_wait":
                for load in (load for load in loads if load not in node.inputs):
                    node.inputs[load] = False
                    load.successors.append(node)
                loads = []

    def _hold_unused_results(self) -> None:
        """A load's unused dwords take registers too, until the first of the others is read."""
        for node in self.nodes:
            if node.unit is SMEM:
                users = [self.readers[value][0] for value in node.writes if value in self.readers]
                for value in node.writes if users else ():
                    if value not in self.readers:
                        first = min(users, key=lambda user: user.index)
                        self.readers[value].append(first)
                        first.reads += (value,)

    def _find_anti_dependences(self, carried: dict[Value, Value]) -> None:
        carries_none = carried.keys().isdisjoint
        for node in self.nodes:
            opcode = node.instructions[0].opcode
            is_tied = opcode.ties or opcode.unit is MFMA
            if is_tied or not carries_none(node.writes):
                displaced = [*_shared_operands(node.instructions[0])[1]] if is_tied else []
                displaced += filter(None, map(carried.get, node.writes))
                earlier = dict.fromkeys(chain.from_iterable(filter(None, map(self.readers.get, displaced))))
                node.anti_inputs = [each for each in earlier if each is not node and each not in node.inputs]

    def instructions(self, order: list[DagNode]) -> list[Instruction]:
        return [instruction for node in order for instruction in node.instructions] + self.ending


def scc_runs(instructions: list[Instruction]) -> list[list[Instruction]]:
    """Each instruction alone, but for those from a writer of SCC to its last reader."""
    runs: list[list[Instruction]] = []
    writer = 0
    for instruction in instructions:
        if instruction.opcode.reads_scc:
            runs[writer:] = [[*(each for run in runs[writer:] for each in run), instruction]]
        else:
            runs.append([instruction])
        if instruction.opcode.writes_scc:
            writer = len(runs) - 1
    return runs


def _shared_operands(instruction: Instruction) -> tuple[Registers, Registers]:
    """Results, and the values whose registers they would take: a tied use's, or an accumulator's."""
    results: Registers = ()
    displaced: Registers = ()
    for result, use in ((0, 2),) if instruction.opcode.unit is MFMA else instruction.opcode.ties:
        written, read = instruction.defs[result], instruction.uses[use]
        if type(written) is tuple and type(read) is tuple:
            results, displaced = results + written, displaced + read
    return results, displaced


def carried_values(function: Function, flow: Flow) -> dict[Value, Value]:
    """For each value that should get the register of a loop's parameter, that parameter."""
    carried: dict[Value, Value] = {}
    for loop in flow.loops:
        header = function.blocks[loop.first]
        sources: dict[Value, list[Value | int]] = defaultdict(list)
        for block in flow.body(loop):
            for instruction in block.instructions:
                if instruction.opcode.ties or instruction.opcode.unit is MFMA:
                    for new, old in zip(*_shared_operands(instruction), strict=True):
                        sources[new].append(old)
            for edge in block.edges:
                for parameter, argument in edge.bindings():
                    sources[parameter].append(argument)
        for parameter, values in [(parameter, sources.pop(parameter)) for parameter in header.parameters]:
            for value in values:
                if isinstance(value, Value) and value in sources:
                    values += sources.pop(value)
                elif isinstance(value, Value):
                    carried[value] = parameter
    return carried


class _Resource:
    """Something that is read and written by name, where the empty name overlaps all."""

    def __init__(self) -> None:
        self.writers: dict[str, DagNode] = {}
        self.readers: dict[str, list[DagNode]] = defaultdict(list)

    def access(self, node: DagNode, name: str, writes: bool) -> None:
        for other in (name, "") if name else {**self.writers, **self.readers}:
            if other in self.writers:
                node.inputs.setdefault(self.writers[other], False)
            for reader in self.readers.get(other, ()) if writes else ():
                node.inputs.setdefault(reader, False)
        if not writes:
            self.readers[name].append(node)
        elif name:
            self.writers[name] = node
            self.readers.pop(name, None)
        else:
            self.writers, self.readers = {"": node}, defaultdict(list)


class _Ordering:
    """Adds the dependences that pass through memory, barriers and special registers."""

    def __init__(self, nodes: list[DagNode]) -> None:
        self.nodes = nodes
        self.fence: DagNode | None = None
        self.memory, self.lds, self.special = _Resource(), _Resource(), _Resource()
        # Barriers and marks "write" these, and what they hold back "reads" them.
        self.barriers, self.marks = _Resource(), _Resource()
        self.async_wait: DagNode | None = None

    def add(self, node: DagNode, instruction: Instruction) -> None:
        opcode = instruction.opcode
        if opcode.fence or instruction.writes_exec:
            for earlier in self.nodes[self.fence.index if self.fence else 0 : node.index]:
                node.inputs.setdefault(earlier, False)
            self.fence = node
        for operand in instruction.defs:
            if type(operand) is Special:
                self.special.access(node, operand, writes=True)
        if opcode.reads_m0 or Special.M0 in instruction.uses:
            self.special.access(node, Special.M0, writes=False)
        if opcode.reads_vcc or Special.VCC in instruction.uses:
            self.special.access(node, Special.VCC, writes=False)
        if opcode.unit is CONTROL:
            self._synchronise(node, opcode.name)
        elif opcode.loads or opcode.stores:
            self._access(node, instruction)

    def _synchronise(self, node: DagNode, name: str) -> None:
        self.marks.access(node, "", writes=True)
        if name == "async_wait":
            self.async_wait = node
        elif name != "async_mark":
            self.barriers.access(node, "", writes=True)
        if name == "barrier":
            self.memory.access(node, "", writes=True)

    def _access(self, node: DagNode, instruction: Instruction) -> None:
        opcode, access = instruction.opcode, instruction.access
        in_lds = opcode.unit is LDS
        if not in_lds and not access.readonly:
            self.memory.access(node, access.buffer, opcode.stores)
        if in_lds or opcode.fills_lds:
            self.barriers.access(node, "", writes=False)
            if self.async_wait:
                node.inputs.setdefault(self.async_wait, False)
        if opcode.fills_lds:
            self.marks.access(node, "", writes=False)
        if (in_lds or opcode.fills_lds) and not access.unordered:
            self.lds.access(node, access.lds, opcode.stores or opcode.fills_lds)
