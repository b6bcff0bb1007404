"""Parts a loop into a matrix phase and a vector phase, where waves of different workgroups share a SIMD.

One wave's MFMAs then overlap another's vector work, as with attention's softmax. If each wave mixed the two,
a wave that waits for its own MFMA's result would leave both pipes to a wave that waits likewise.
"""

from collections import Counter

from wavec.lowering.schedule.costs import cost_of
from wavec.lowering.schedule.graph import DagNode, Graph
from wavec.lowering.schedule.pressure import Pressure
from wavec.lowering.schedule.regions import dependence_graphs
from wavec.machine.budget import SIMDS, Budget, resident_waves, waves_per_workgroup
from wavec.machine.flow import Flow
from wavec.machine.ir import VGPR, Block, Function, Instruction
from wavec.machine.opcodes import CONTROL, LDS, MFMA, OPCODES, SALU, VALU, VMEM
from wavec.machine.targets import Target

_FEWEST_VECTOR_CYCLES = 0.25  # of the matrix phase's; less hides behind the wave's own MFMAs


def separate_phases(function: Function, budget: Budget) -> None:
    waves, flow = resident_waves(function, budget.vectors), Flow(function)
    if waves < 2 or waves * SIMDS < 2 * waves_per_workgroup(function):
        return
    headers = {function.blocks[loop.first] for loop in flow.loops}
    if not any(_is_mixed(flow.body(loop)) for loop in flow.loops):
        return
    with dependence_graphs(function, headers) as (outer, _):
        for block, graph in outer.items():
            if matrix := _matrix_phase(graph, function.target):
                before, ending = block.instructions, graph.ending
                first, second = (
                    [each for node in graph.nodes if (node in matrix) == side for each in node.instructions]
                    for side in (True, False)
                )
                block.instructions = [*first, Instruction(OPCODES["fence"]), *second, *ending]
                if Pressure(Graph(block, graph.live_out, {})).peak[VGPR] > budget.vectors - budget.gaps[VGPR]:
                    block.instructions = before


def _is_mixed(blocks: list[Block]) -> bool:
    """A quick test, which spares a GEMM the dependence graphs."""
    units = Counter(each.opcode.unit for block in blocks for each in block.instructions)
    return 0 < units[MFMA] < units[VALU]


def _matrix_phase(graph: Graph, target: Target) -> set[DagNode] | None:
    """The MFMAs, memory accesses and barriers, and what they need. The rest works on the MFMAs' results."""
    vector: set[DagNode] = set()
    for node in graph.nodes:
        reads_mfma = node.unit is VALU and any(each.unit is MFMA for each in node.inputs)
        if reads_mfma or not vector.isdisjoint(node.inputs):
            vector.add(node)
    if any(node.unit in (MFMA, CONTROL) for node in vector):
        return None
    matrix: set[DagNode] = set()
    for node in reversed(graph.nodes):
        if node.instructions[0].opcode.fence:  # the author has chosen
            return None
        if node in matrix or (node.unit in (MFMA, CONTROL, VMEM, LDS) and node not in vector):
            matrix.update((node, *node.inputs))
    if any(not vector.isdisjoint(node.anti_inputs) for node in matrix if node.unit is not SALU):
        return None  # a loop's vector variable would need a copy
    matrix_cycles = sum(cost_of(node, target).busy for node in matrix if node.unit is MFMA)
    vector_cycles = sum(cost_of(node, target).issue for node in vector)
    return matrix if _FEWEST_VECTOR_CYCLES * matrix_cycles < vector_cycles <= matrix_cycles else None
