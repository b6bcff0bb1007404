"""The list scheduler: keeps the matrix pipe fed, and fills its shadow with whatever is due soonest.

It starts from the order of `order.py`, and moves instructions ahead of it while registers last.
"""

from heapq import heappop, heappush

from wavec.lowering.schedule.costs import ISSUE, cost_of, separation
from wavec.lowering.schedule.graph import Graph, Node
from wavec.lowering.schedule.order import order_instructions
from wavec.lowering.schedule.pressure import BANKS, Pressure
from wavec.lowering.schedule.regions import dependence_graphs
from wavec.machine.ir import Bank, Function
from wavec.machine.occupancy import free_of_charge, scalar_budget, split_budget, vector_budget
from wavec.machine.opcodes import Unit
from wavec.machine.targets import Target
from wavec.options import Options

MARGIN = 4  # registers left for the gaps between aligned tuples
_SCALAR_MARGIN = 16
_HEADROOM = 24  # registers for hiding latency, for which occupancy may drop
_RESERVE = 12  # registers that only instructions that are due may take
_DUE = 64  # cycles before its deadline from which an instruction is due
_GLOBAL_SLACK = 32
_WINDOW = 768  # how many instructions one may overtake; this keeps the time linear


def schedule_instructions(function: Function, options: Options, margin: int = MARGIN) -> None:
    with dependence_graphs(function) as blocks:
        pressures = list(map(Pressure, blocks.outer.values()))
        limits = _limits(function, options, pressures, margin)
        for (block, graph), pressure in zip(blocks.outer.items(), pressures, strict=True):
            if len(graph.nodes) > 1:
                scheduler = _Scheduler(graph, pressure, limits, function.target)
                block.instructions = graph.instructions(scheduler.run())


def reschedule(function: Function, options: Options, margin: int) -> None:
    order_instructions(function)
    schedule_instructions(function, options, margin)


def _limits(function: Function, options: Options, pressures: list[Pressure], margin: int) -> dict[Bank, int]:
    peak = {bank: max(pressure.peak[bank] for pressure in pressures) for bank in BANKS}
    budget = vector_budget(function, options)
    if not peak[Bank.A]:
        budget = min(budget, free_of_charge(function, peak[Bank.V] + _HEADROOM))
    limits = {bank: limit - margin for bank, limit in split_budget(budget, peak[Bank.A]).items()}
    limits[Bank.S] = scalar_budget(options) - _SCALAR_MARGIN - margin
    return limits


class _Scheduler:
    def __init__(self, graph: Graph, pressure: Pressure, limits: dict[Bank, int], target: Target) -> None:
        self.nodes = nodes = graph.nodes
        self.pressure, self.limits = pressure, limits
        self.costs = [cost_of(node, target) for node in nodes]
        for node in nodes:
            for rival in node.rivals:
                if rival.index < node.index:
                    node.inputs[rival] = False
                    rival.successors.append(node)
        self.edges = [
            [(after.index, *separation(node, cost, after)) for after in node.successors]
            for node, cost in zip(nodes, self.costs, strict=True)
        ]
        self.times = self._times()
        self.deadlines = self._deadlines(graph)
        self.waiting_for = [len(node.inputs) for node in nodes]
        self.earliest = [0] * len(nodes)  # cycle
        self.earliest_slot = [0] * len(nodes)  # in instructions, which is how wait states count
        self.done = [False] * (len(nodes) + 1)
        self.pending = [(0, node.index) for node in nodes if not node.inputs]  # by earliest cycle
        self.ready: list[list[tuple[int, int]]] = [[] for _ in Unit]  # by deadline
        self.free_at = [0] * len(Unit)
        self.clock = self.slot = 0
        self.turn = 0  # the first node not yet placed
        self.progress = 0  # how far the block has come, on the scale of `times`

    def _times(self) -> list[int]:
        """When each node would issue in the present order, if nothing but the matrix pipe held it up."""
        times = []
        clock = matrix_free = 0
        for node, cost in zip(self.nodes, self.costs, strict=True):
            if node.unit is Unit.MFMA:
                clock = max(clock, matrix_free)
                matrix_free = clock + cost.busy
            times.append(clock)
            clock += cost.issue
        return times

    def _deadlines(self, graph: Graph) -> list[int]:
        """When each node must issue so as to hold up no other."""
        end = self.times[-1]
        deadlines = [
            time if node.unit is Unit.MFMA else end for node, time in zip(self.nodes, self.times, strict=True)
        ]
        # Global accesses follow each other at their unit's pace, and yield to what feeds the MFMAs.
        free = 0
        for node in self.nodes:
            if node.unit is Unit.VMEM:
                deadlines[node.index] = max(free, self.times[node.index] + _GLOBAL_SLACK)
                free = deadlines[node.index] + self.costs[node.index].busy
            elif node.unit is Unit.CONTROL or (node.unit is Unit.LDS and not node.writes):
                deadlines[node.index] = (
                    self.times[node.index]
                    + _GLOBAL_SLACK * (node.instructions[0].opcode.name == "async_mark") * 100
                )
        following = {Unit.LDS: end, Unit.VMEM: max(end, free)}
        for node in reversed(self.nodes):
            index, cost = node.index, self.costs[node.index]
            deadline = deadlines[index]
            for after, cycles, wait_states in self.edges[index]:
                deadline = min(deadline, deadlines[after] - cycles - ISSUE * wait_states)
            if node.unit in following:
                if not graph.live_out.isdisjoint(node.writes):
                    deadline = min(deadline, self.times[-1] - cost.latency)
                following[node.unit] = deadline = min(deadline, following[node.unit] - cost.busy)
            deadlines[index] = deadline
        return deadlines

    def run(self) -> list[Node]:
        order = []
        while self.turn < len(self.nodes):
            self._wake()
            node = self._pick()
            if node:
                self._place(node)
                order.append(node)
            else:
                events = [at for at, queue in zip(self.free_at, self.ready, strict=True) if queue]
                events += [at for at, _ in self.pending[:1]]
                later = min(at for at in events if at > self.clock)
                self.slot += 1  # a wait or a no-op
                self.clock = later
        return order

    def _wake(self) -> None:
        pending = self.pending
        while pending and pending[0][0] <= self.clock:
            index = heappop(pending)[1]
            if self.earliest_slot[index] > self.slot:
                heappush(pending, (self.clock + ISSUE, index))
            else:
                heappush(self.ready[self.nodes[index].unit], (self.deadlines[index], index))

    def _pick(self) -> Node | None:
        """An MFMA if one can issue, else what has the first deadline, else the node whose turn it is."""
        heads = []
        for unit, queue in enumerate(self.ready):
            while queue and self.done[queue[0][1]]:
                heappop(queue)
            if queue and self.free_at[unit] <= self.clock:
                heads.append((unit != Unit.MFMA, queue[0]))
        for _, (deadline, index) in sorted(heads):
            if index == self.turn or self._may_overtake(self.nodes[index], deadline):
                return self.nodes[index]
        node = self.nodes[self.turn]
        start = max(self.earliest[self.turn], self.free_at[node.unit])
        return node if start <= self.clock and self.earliest_slot[self.turn] <= self.slot else None

    def _may_overtake(self, node: Node, deadline: int) -> bool:
        if node.index > self.turn + _WINDOW:
            return False
        early = deadline - self.progress
        if node.unit is Unit.CONTROL:  # to wait sooner than needed is to wait longer
            return early <= 0 or node.instructions[0].opcode.name == "async_mark"
        if node.unit is Unit.LDS and node.writes and early > 2 * _DUE:
            return False
        reserve = 0 if early <= _DUE or node.unit is Unit.MFMA else _RESERVE
        return self.pressure.allows(node, self.turn, self.limits, reserve)

    def _place(self, node: Node) -> None:
        index, cost = node.index, self.costs[node.index]
        self.pressure.place(node, early=index != self.turn)
        self.done[index] = True
        self.slot += len(node.instructions)
        earliest, earliest_slot, waiting_for = self.earliest, self.earliest_slot, self.waiting_for
        for after, cycles, wait_states in self.edges[index]:
            earliest[after] = max(earliest[after], self.clock + cycles)
            earliest_slot[after] = max(earliest_slot[after], self.slot + wait_states)
            waiting_for[after] -= 1
            if not waiting_for[after]:
                heappush(self.pending, (earliest[after], after))
        self.free_at[node.unit] = self.clock + cost.busy
        self.clock += cost.issue
        while self.done[self.turn]:
            self.turn += 1
        reached = index if node.unit is Unit.MFMA else min(self.turn, len(self.nodes) - 1)
        self.progress = max(self.progress, self.times[reached])
