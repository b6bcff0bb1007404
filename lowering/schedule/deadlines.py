"""When each instruction must issue, if the matrix pipe is never to wait for it.

The block is laid out backwards from its end, which is time 0. MFMAs follow each other without a gap, and
arithmetic takes the last issue slots that are free, so work that crowds one stretch is due sooner.
"""

from heapq import heappop, heappush
from itertools import accumulate

from wavec.lowering.schedule.costs import Cost, Edges
from wavec.lowering.schedule.graph import DagNode, Graph, is_prefetch
from wavec.machine.latencies import BARRIER_GAP, ISSUE
from wavec.machine.opcodes import CONTROL, LDS, MFMA, SALU, SMEM, VALU, VMEM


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


def _global_targets(graph: Graph, costs: list[Cost], staged: bool) -> dict[int, int]:
    """When global accesses should issue: about where they stand among the MFMAs, if there are any."""
    work = [cost.busy * (node.unit is MFMA) for node, cost in zip(graph.nodes, costs, strict=True)]
    accesses = [node for node in graph.nodes if node.unit is VMEM]
    loads = [node.index for node in accesses if node.instructions[0].opcode.loads]
    times = list(accumulate(work if any(work) else [cost.issue for cost in costs]))
    targets = {node.index: times[node.index] - times[-1] for node in accesses}
    if not any(work):
        return targets | {index: targets[index] - costs[index].latency for index in loads}
    if loads:
        _pace(graph, costs, loads, targets, staged)
    return targets


def _pace(graph: Graph, costs: list[Cost], loads: list[int], targets: dict[int, int], staged: bool) -> None:
    """Spreads loads evenly from their targets on. Prefetches go first: the others have more time to land."""
    waits = [each for node in graph.nodes for each in node.instructions if each.opcode.name == "async_wait"]
    must_land = not waits or not all(wait.uses[0] for wait in waits)  # before the next iteration
    time = targets[loads[0]]
    span = -time - costs[loads[0]].latency * must_land
    if staged and all(is_prefetch(graph.nodes[index]) for index in loads):
        span = -time - BARRIER_GAP  # the last write must land, and be read, before the iteration ends
    stretch = max(span / sum(costs[index].busy for index in loads), 1)
    coming = loads[::-1]
    released: list[tuple[bool, int]] = []
    while coming or released:
        if not released:
            time = max(time, targets[coming[-1]])
        while coming and targets[coming[-1]] <= time:
            heappush(released, (not is_prefetch(graph.nodes[coming[-1]]), coming.pop()))
        _, index = heappop(released)
        targets[index] = time
        time += int(stretch * costs[index].busy)


def find_deadlines(graph: Graph, costs: list[Cost], edges: Edges, staging: set[DagNode]) -> list[int]:
    targets = _global_targets(graph, costs, bool(staging))
    deadlines = [0] * len(graph.nodes)
    slots = _Slots()
    following = {MFMA: 0, LDS: 0, VMEM: 1 << 30}  # the deadline of each unit's next node
    for node in reversed(graph.nodes):
        index, cost, unit = node.index, costs[node.index], node.unit
        deadline = targets.get(index, 0 if unit is not CONTROL else 1 << 30)
        for after, cycles, wait_states in edges[index]:
            states = ISSUE * wait_states + cost.issue
            latest = deadlines[after] - (cycles if cycles > states else states)
            if latest < deadline:
                deadline = latest
        if unit is LDS or unit is SMEM:
            deadline = min(deadline, -cost.latency)
        if unit in following and not is_prefetch(node) and node not in staging:
            following[unit] = deadline = min(deadline, following[unit] - cost.busy)
        if deadline <= 0:
            slot = slots.take(deadline, cost.issue)
            deadline = slot if unit is VALU or unit is SALU else deadline
        deadlines[index] = deadline
    return deadlines
