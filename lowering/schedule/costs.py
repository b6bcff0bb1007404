"""What the scheduler expects instructions to cost, in cycles as one wave sees them."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from wavec.lowering.schedule.graph import DagNode
from wavec.machine.budget import SIMDS
from wavec.machine.ir import SGPR, Instruction
from wavec.machine.latencies import ISSUE, MEMORY_LATENCY, VMEM_BYTES_PER_CYCLE, mfma_passes, mfma_result_wait
from wavec.machine.opcodes import CONTROL, LDS, MFMA, SALU, SMEM, VALU, VMEM
from wavec.machine.targets import Target
from wavec.targets import WAVE_SIZE

Edges = list[list[tuple[int, int, int]]]  # from each node: to which, after how many cycles and wait states


@dataclass(slots=True)
class Cost:
    issue: int  # until the wave can issue again
    busy: int  # until its unit takes another instruction
    latency: int  # until its result is there
    wait_states: int  # before most uses of its result


def _bytes(instruction: Instruction) -> int:
    opcode = instruction.opcode
    data = [*instruction.defs[:1], *(instruction.uses[index] for index in opcode.data)]
    dwords = max((len(operand) for operand in data if type(operand) is tuple), default=1)
    return 4 * WAVE_SIZE * (4 if opcode.fills_lds and "x4" in opcode.name else dwords)


def cost_of(node: DagNode, target: Target) -> Cost:
    instruction, unit, generation = node.instructions[-1], node.unit, target.generation
    if unit is VALU:
        writes_scalar = node.writes != () and node.writes[-1].bank is SGPR
        opcode = instruction.opcode
        return _serial(opcode.cycles[generation - 2], 2 if writes_scalar else opcode.transcendental)
    if unit is MFMA:
        cycles = ISSUE * mfma_passes(instruction, generation)
        loads_scales = instruction.opcode.name.startswith("v_mfma_scale")  # in an issue slot of its own
        issue = ISSUE * (2 + loads_scales) if generation == 4 else ISSUE
        return Cost(issue, cycles, cycles, mfma_result_wait(instruction, generation))
    if unit in MEMORY_LATENCY:
        # The waves on the other SIMDs do the same at about the same time.
        rate = 4 * target.lds_banks if unit is LDS else VMEM_BYTES_PER_CYCLE
        busy = ISSUE if unit is SMEM else SIMDS * _bytes(instruction) // rate
        return Cost(ISSUE, busy, MEMORY_LATENCY[unit] + busy, 0)
    return _serial(ISSUE * len(node.instructions), 0)


@cache
def _serial(cycles: int, wait_states: int) -> Cost:
    return Cost(cycles, cycles, cycles, wait_states)


def sending_cycles(write: DagNode, target: Target) -> int:
    """For which an LDS write holds its wave. It matters only where no other work would fill them."""
    address = 4 * WAVE_SIZE
    return ISSUE * -(-(_bytes(write.instructions[0]) + address) // (2 * target.lds_banks * ISSUE))


def timed_edges(nodes: list[DagNode], costs: list[Cost]) -> Edges:
    edges: Edges = [[] for _ in nodes]
    for node, cost, leaving in zip(nodes, costs, edges, strict=True):
        for after in node.successors:
            cycles, wait_states = _separation(node, cost, after)
            leaving.append((after.index, cycles, wait_states))
    marks: list[DagNode] = []
    for node in nodes:  # a wait for loads of this same block takes as long as they do
        instruction = node.instructions[0]
        if instruction.opcode.name == "async_mark":
            marks.append(node)
        elif instruction.opcode.name == "async_wait" and marks and marks[-1] in node.inputs:
            newest = instruction.uses[0]
            if isinstance(newest, int) and newest < len(marks):
                latency = MEMORY_LATENCY[VMEM] // (newest + 1)
                edges[marks[-1].index] = [
                    (after, latency if after == node.index else cycles, states)
                    for after, cycles, states in edges[marks[-1].index]
                ]
    return edges


def space_transcendentals(nodes: list[DagNode], costs: list[Cost], edges: Edges) -> None:
    """After a block's last MFMA, other waves issue theirs, and a transcendental under way delays one.

    Where only one fits between two MFMAs, plain instructions should fill the rest of that time.
    """
    last = next((node.index for node in reversed(nodes) if node.unit is MFMA), None)
    if last is None:
        return
    shadow = costs[last].busy - costs[last].issue
    slow = [node for node in nodes[last:] if node.instructions[0].opcode.transcendental]
    for first, second in pairwise(slow):
        if shadow < 2 * costs[first.index].issue and first not in second.inputs:
            second.inputs[first] = False
            edges[first.index].append((second.index, shadow, 0))


def _separation(first: DagNode, cost: Cost, second: DagNode) -> tuple[int, int]:
    """Cycles and wait states between two nodes, of which the second depends on the first."""
    opcode = second.instructions[0].opcode
    if not second.inputs.get(first):
        if second.unit is CONTROL and first.unit is LDS and opcode.name.endswith("barrier"):
            return cost.latency, 0
        fill = first.instructions[0]
        if fill.opcode.fills_lds and not fill.access.asynchronous and second.unit in (LDS, CONTROL):
            return cost.latency, 0
        return 0, int(opcode.reads_m0 and first.unit is SALU)
    if first.unit is MFMA and second.unit is MFMA:
        accumulates = second.instructions[0].uses[2] == first.instructions[0].defs[0]
        return cost.latency, 0 if accumulates else cost.wait_states
    if first.unit is VALU:
        if second.unit is MFMA or "_dpp" in opcode.name or "permlane" in opcode.name:
            return cost.latency, 2
        if second.unit is VMEM:
            return cost.latency, 5 if cost.wait_states == 2 else 0
    return cost.latency, cost.wait_states
