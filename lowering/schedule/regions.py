"""Lets the schedulers see a loop's small uniform branches as single instructions, and work across them."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from wavec.lowering.schedule.graph import Graph, carried_values
from wavec.machine.dead_code import has_effect
from wavec.machine.flow import Flow, live_sets
from wavec.machine.ir import Block, Edge, Function, Instruction, Value
from wavec.machine.latencies import BRANCH
from wavec.machine.opcodes import MFMA, VALU, Opcode


class _Region(NamedTuple):
    branch: Instruction
    edges: list[Edge]
    arms: list[Block]
    join: Block


@contextmanager
def dependence_graphs(
    function: Function, only: Container[Block] | None = None, with_arms: bool = False
) -> Iterator[list[dict[Block, Graph]]]:
    """Outer blocks, then arms. Meanwhile, a block that ends in such a branch has taken in the one after."""
    flow = Flow(function)
    carried = carried_values(function, flow)
    live_outs = dict(zip(function.blocks, live_sets(function, flow), strict=True))
    regions: dict[Instruction, _Region] = {}
    outer: list[Block] = []
    index = 0
    while index < len(function.blocks):
        head = function.blocks[index]
        outer.append(head)
        while region := _region_after(head, index, flow):
            stand_in = _stand_in(region)
            regions[stand_in] = region
            head.instructions = [*head.instructions[:-1], stand_in, *region.join.instructions]
            head.edges, live_outs[head] = region.join.edges, live_outs[region.join]
            index = flow.number[region.join]
        index += 1
    arms = [arm for region in regions.values() for arm in region.arms if with_arms]
    graphs = [
        {each: Graph(each, live_outs[each], carried) for each in part if only is None or each in only}
        for part in (outer, arms)
    ]
    yield graphs
    # Without their cycles, the graphs are freed at once. The collector would take longer.
    for node in (node for part in graphs for graph in part.values() for node in graph.nodes):
        del node.successors, node.anti_inputs, node.inputs
    function.blocks = [block for head in outer for block in _unfolded(head, regions)]


def _is_arithmetic(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    return not (opcode.loads or opcode.unit is MFMA or has_effect(instruction))


def _region_after(head: Block, index: int, flow: Flow) -> _Region | None:
    if not flow.depth(index) or not head.instructions[-1].opcode.reads_scc:
        return None
    targets = [edge.target for edge in head.edges]
    arms = []
    for block in flow.blocks[index + 1 : index + 3]:
        plain = len(block.edges) == 1 and not block.parameters and len(flow.incoming[flow.number[block]]) == 1
        if not (block in targets and plain and all(map(_is_arithmetic, block.instructions[:-1]))):
            break
        arms.append(block)
    after = index + 1 + len(arms)
    if not arms or after == len(flow.blocks) or len(flow.incoming[after]) != 2:
        return None
    join = flow.blocks[after]
    if any((target.edges[0].target if target in arms else target) is not join for target in targets):
        return None
    return _Region(head.instructions[-1], head.edges, arms, join)


def _stand_in(region: _Region) -> Instruction:
    """It reads all that the arms read, and writes the parameters of the join."""
    inside = [instruction for arm in region.arms for instruction in arm.instructions[:-1]]
    made = {value for instruction in inside for value in instruction.writes}
    reads = [value for instruction in inside for value in instruction.reads if value not in made]
    kept: dict[Value, Value] = {}  # parameters that one path leaves as they were
    for edge in region.edges:
        arguments = edge.target.edges[0].arguments if edge.target in region.arms else edge.arguments
        for parameter, argument in zip(region.join.parameters, arguments, strict=True):
            if isinstance(argument, Value) and argument not in made:
                reads.append(argument)
                kept[parameter] = argument
    likely = sum(len(arm.instructions) - 1 for arm in region.arms if not arm.rare)
    cycles = BRANCH + 2 * likely
    opcode = Opcode("region", VALU, cycles=(cycles,) * 3, ties=((0, 0),), reads_scc=True, writes_scc=True)
    defs = (tuple(kept), tuple(each for each in region.join.parameters if each not in kept))
    return Instruction(opcode, defs, (tuple(kept.values()), tuple(reads)))


def _unfolded(head: Block, regions: dict[Instruction, _Region]) -> list[Block]:
    blocks, instructions, edges = [head], head.instructions, head.edges
    head.instructions = []
    for instruction in instructions:
        region = regions.get(instruction)
        blocks[-1].instructions.append(region.branch if region else instruction)
        if region:
            blocks[-1].edges, region.join.instructions = region.edges, []
            blocks += [*region.arms, region.join]
    blocks[-1].edges = edges
    return blocks
