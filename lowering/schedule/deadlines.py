"""When each instruction must issue, if the matrix pipe is never to wait for it.

The block is laid out backwards from its end, which is time 0. MFMAs follow each other without a gap, and
arithmetic takes the last issue slots that are free, so work that crowds one stretch is due sooner.
"""

from heapq import heappop, heappush
from itertools import accumulate

from wavec.lowering.schedule.costs import ISSUE, Cost, Edges
from wavec.lowering.schedule.graph import DagNode, Graph, is_refill
from wavec.machine.opcodes import Unit

_BARRIER_LEAD = 256  # cycles from a turn's last LDS write to its end


class _Slots:
    """Issue slots, counted from the end of the block."""

    def __init__(self) -> None:
        self.beyond: dict[int, int] = {}  # for a slot that is taken, one further back that may not be

    def take(self, time: int, cycles: int) -> int:
        slot, passed = -time // ISSUE, []
        for _ in range(cycles // ISSUE):
            while slot in self.beyond:
                passed.append(slot)
                slot = self.beyond[slot]
            self.beyond[slot] = slot + 1
        for each in passed:
            self.beyond[each] = slot + 1
        return -slot * ISSUE


def _global_targets(graph: Graph, costs: list[Cost], relayed: bool) -> dict[int, int]:
    """When global accesses should issue: about where they stand among the MFMAs, if there are any."""
    work = [cost.busy * (node.unit is Unit.MFMA) for node, cost in zip(graph.nodes, costs, strict=True)]
    accesses = [node for node in graph.nodes if node.unit is Unit.VMEM]
    loads = [node.index for node in accesses if node.instructions[0].opcode.loads]
    if not any(work):
        times = list(accumulate(cost.issue for cost in costs))
        targets = {node.index: times[node.index] - times[-1] for node in accesses}
        return targets | {index: targets[index] - costs[index].latency for index in loads}
    times = list(accumulate(work))
    targets = {node.index: times[node.index] - times[-1] for node in accesses}
    if loads:
        _pace(graph, costs, loads, targets, relayed)
    return targets


def _pace(graph: Graph, costs: list[Cost], loads: list[int], targets: dict[int, int], relayed: bool) -> None:
    """Spreads loads evenly from their targets on. Refills go first: the others have more time to land."""
    waits = [each for node in graph.nodes for each in node.instructions if each.opcode.name == "async_wait"]
    must_land = not waits or not all(wait.uses[0] for wait in waits)  # before the next turn begins
    time = targets[loads[0]]
    span = -time - costs[loads[0]].latency * must_land
    if relayed and all(is_refill(graph.nodes[index]) for index in loads):
        span = -time - _BARRIER_LEAD
    stretch = max(span / sum(costs[index].busy for index in loads), 1)
    coming = loads[::-1]
    released: list[tuple[bool, int]] = []
    while coming or released:
        if not released:
            time = max(time, targets[coming[-1]])
        while coming and targets[coming[-1]] <= time:
            heappush(released, (not is_refill(graph.nodes[coming[-1]]), coming.pop()))
        _, index = heappop(released)
        targets[index] = time
        time += int(stretch * costs[index].busy)


def find_deadlines(graph: Graph, costs: list[Cost], edges: Edges, relayed: set[DagNode]) -> list[int]:
    targets = _global_targets(graph, costs, bool(relayed))
    deadlines = [0] * len(graph.nodes)
    slots = _Slots()
    following = {Unit.MFMA: 0, Unit.LDS: 0, Unit.VMEM: 1 << 30}  # the deadline of each unit's next node
    for node in reversed(graph.nodes):
        index, cost, unit = node.index, costs[node.index], node.unit
        deadline = targets.get(index, 0 if unit is not Unit.CONTROL else 1 << 30)
        for after, cycles, wait_states in edges[index]:
            deadline = min(deadline, deadlines[after] - max(cycles, ISSUE * wait_states + cost.issue))
        if unit is Unit.LDS or unit is Unit.SMEM:
            deadline = min(deadline, -cost.latency)
        if unit in following and not is_refill(node) and node not in relayed:
            following[unit] = deadline = min(deadline, following[unit] - cost.busy)
        if deadline <= 0:
            slot = slots.take(deadline, cost.issue)
            deadline = slot if unit is Unit.VALU or unit is Unit.SALU else deadline
        deadlines[index] = deadline
    return deadlines
