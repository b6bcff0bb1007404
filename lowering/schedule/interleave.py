"""The list scheduler: keeps the matrix pipe fed, and fills its shadow with whatever is due soonest.

It starts from the order of `order.py`, and moves instructions ahead of it while registers last.
"""

from heapq import heappop, heappush

from wavec.lowering.schedule.costs import (
    ISSUE,
    Cost,
    cost_of,
    sending_cycles,
    space_transcendentals,
    timed_edges,
)
from wavec.lowering.schedule.deadlines import find_deadlines
from wavec.lowering.schedule.graph import DagNode, Graph, first_users, relays
from wavec.lowering.schedule.pressure import BANKS, Pressure
from wavec.lowering.schedule.regions import dependence_graphs
from wavec.lowering.schedule.starts import write_starts_early
from wavec.machine.ir import Bank, Function
from wavec.machine.occupancy import free_of_charge, scalar_budget, split_budget, vector_budget
from wavec.machine.opcodes import Unit
from wavec.machine.targets import Target
from wavec.options import Options
from wavec.regalloc.snapshot import Snapshot
from wavec.targets import WAVE_SIZE

_MARGIN = 4  # registers left for the gaps between aligned tuples
_SCALAR_MARGIN = 16
_HEADROOM = 24  # registers for hiding latency, for which occupancy may drop
_RESERVE = 12  # registers that only instructions that are due may take
_FARTHEST_READ = 384  # cycles before its deadline from which an LDS read may issue
# By unit: cycles before its deadline from which an instruction is due, and its rank once it is.
_DUE = {
    Unit.CONTROL: 0,
    Unit.MFMA: 1 << 30,
    Unit.LDS: 32,
    Unit.VMEM: 32,
    Unit.SMEM: 64,
    Unit.VALU: 64,
    Unit.SALU: 64,
}
_RANKS = {Unit.CONTROL: 0, Unit.MFMA: 1, Unit.LDS: 2, Unit.VMEM: 3, Unit.SMEM: 2, Unit.VALU: 4, Unit.SALU: 4}
_LAST_RANK = 4
_MATRIX_BOUND = 0.85  # of the matrix pipe's time: a block that issues in less has slots to leave empty
_NEVER = 1 << 30
_UNITS = tuple(Unit)
_WINDOW = 768  # how many instructions one may overtake; this keeps the time linear


def schedule_instructions(function: Function, options: Options) -> None:
    write_starts_early(function)
    ordered = Snapshot(function)

    def reschedule(margin: int) -> None:
        ordered.restore()
        _schedule(function, options, margin)

    _schedule(function, options, _MARGIN)
    function.reschedule = reschedule


def _schedule(function: Function, options: Options, margin: int) -> None:
    with dependence_graphs(function) as blocks:
        pressures = list(map(Pressure, blocks.outer.values()))
        limits = _limits(function, options, pressures, margin)
        for (block, graph), pressure in zip(blocks.outer.items(), pressures, strict=True):
            if len(graph.nodes) > 1:
                scheduler = _Scheduler(graph, pressure, limits, function.target)
                block.instructions = graph.instructions(scheduler.run())


def _limits(function: Function, options: Options, pressures: list[Pressure], margin: int) -> dict[Bank, int]:
    peak = {bank: max(pressure.peak[bank] for pressure in pressures) for bank in BANKS}
    budget = vector_budget(function, options)
    if not peak[Bank.A]:
        budget = min(budget, free_of_charge(function, peak[Bank.V] + _HEADROOM))
    limits = {bank: limit - margin for bank, limit in split_budget(budget, peak[Bank.A]).items()}
    limits[Bank.S] = scalar_budget(options) - _SCALAR_MARGIN - margin
    if peak[Bank.S] > scalar_budget(options):  # some go to lanes anyway, and a few more cost little
        limits[Bank.S] = peak[Bank.S]
        limits[Bank.V] -= peak[Bank.S] // WAVE_SIZE
    return limits


def _is_matrix_bound(nodes: list[DagNode], costs: list[Cost]) -> bool:
    """Whether all other work fits between the MFMAs, as a whole and each vector instruction alone."""
    busy = [cost.busy for node, cost in zip(nodes, costs, strict=True) if node.unit is Unit.MFMA]
    vector = [cost.issue for node, cost in zip(nodes, costs, strict=True) if node.unit is Unit.VALU]
    has_room = sum(cost.issue for cost in costs) < _MATRIX_BOUND * sum(busy)
    return has_room and max(vector, default=0) < min(busy)


class _Scheduler:
    def __init__(self, graph: Graph, pressure: Pressure, limits: dict[Bank, int], target: Target) -> None:
        self.nodes = nodes = graph.nodes
        self.pressure, self.limits = pressure, limits
        self.loads = any(node.unit is Unit.VMEM and node.instructions[0].opcode.loads for node in nodes)
        self.costs = [cost_of(node, target) for node in nodes]
        for node in nodes:
            for rival in node.rivals:
                if rival.index < node.index:
                    node.inputs[rival] = False
                    rival.successors.append(node)
        self.matrix_bound = _is_matrix_bound(nodes, self.costs)
        self.relays = relays(nodes) if self.matrix_bound else set()
        for node in self.relays:
            self.costs[node.index] = self.costs[node.index]._replace(issue=sending_cycles(node, target))
        self.edges = timed_edges(nodes, self.costs)
        space_transcendentals(nodes, self.costs, self.edges)
        self.deadlines = find_deadlines(graph, self.costs, self.edges, self.relays)
        self.waiting_for = [len(node.inputs) for node in nodes]
        self.earliest = [0] * len(nodes)  # cycle
        self.earliest_slot = [0] * len(nodes)  # in instructions, which is how wait states count
        self.returns = [0] * len(nodes)  # the cycle by which the LDS reads that a node needs are back
        for node in first_users(nodes) if self.matrix_bound else ():
            self.returns[node.index] = _NEVER
        self.done = [False] * (len(nodes) + 1)
        self.pending = [(0, node.index) for node in nodes if not node.inputs]  # by earliest cycle
        self.ready: list[list[tuple[int, int]]] = [[] for _ in Unit]  # by deadline
        self.free_at = [0] * len(Unit)
        self.clock = self.slot = 0
        self.waited = 0  # the cycle of the last wait for the LDS
        self.turn = 0  # the first node not yet placed
        # The deadline of each MFMA in turn. That of the next one says how far the block has come.
        self.milestones = [0, *(self.deadlines[each.index] for each in nodes[::-1] if each.unit is Unit.MFMA)]

    def run(self) -> list[DagNode]:
        order = []
        while self.turn < len(self.nodes):
            self._wake()
            node = self._pick()
            if not node:
                events = [at for at, queue in zip(self.free_at, self.ready, strict=True) if queue]
                later = [at for at in events + [at for at, _ in self.pending[:1]] if at > self.clock]
                if later:
                    self.slot += 1  # a wait or a no-op
                    self.clock = min(later)
                    continue
                node = self.nodes[self.turn]
            self._place(node)
            order.append(node)
        return order

    def _wake(self) -> None:
        pending = self.pending
        while pending and pending[0][0] <= self.clock:
            index = heappop(pending)[1]
            if self.earliest_slot[index] > self.slot:
                heappush(pending, (self.clock + ISSUE, index))
            else:
                node = self.nodes[index]
                unit = Unit.VMEM if node in self.relays else node.unit  # so that it holds up no LDS read
                heappush(self.ready[unit], (self.deadlines[index], index))

    def _pick(self) -> DagNode | None:
        """A barrier that is due, an MFMA, a memory access that is due, or else the first deadline."""
        progress = self.milestones[-1]
        heads = []
        for unit, queue in zip(_UNITS, self.ready, strict=True):
            while queue and self.done[queue[0][1]]:
                heappop(queue)
            if not queue:
                continue
            deadline, index = queue[0]
            wait = ISSUE if self.returns[index] > self.waited else 0
            if self.free_at[unit] <= self.clock + wait:
                # Stores wait for nothing, unless a wait for a later load would wait for them too.
                is_due = deadline <= progress + _DUE[unit] or (unit is Unit.VMEM and not self.loads)
                heads.append((_RANKS[unit] if is_due else _LAST_RANK, deadline, index, is_due))
        shadow = self._shadow()
        for _, deadline, index, is_due in sorted(heads):
            if self.nodes[index].unit is not Unit.MFMA and self._slots(index) > shadow:
                continue
            if self._may_issue(self.nodes[index], deadline - progress, is_due):
                return self.nodes[index]
        node = self.nodes[self.turn]
        if node.unit is not Unit.MFMA and self._slots(self.turn) > shadow:
            return None
        if node.unit is Unit.CONTROL or node.unit is Unit.VMEM or node in self.relays:
            return None
        start = max(self.earliest[self.turn], self.free_at[node.unit])
        return node if start <= self.clock and self.earliest_slot[self.turn] <= self.slot else None

    def _slots(self, index: int) -> int:
        """The cycles that a node takes to issue, with any wait before it."""
        return self.costs[index].issue + ISSUE * (self.returns[index] > self.waited)

    def _shadow(self) -> int:
        """The cycles left before an MFMA that is ready should issue, if other work could fit between two."""
        if not self.ready[Unit.MFMA] or not self.matrix_bound:
            return _NEVER
        index = self.ready[Unit.MFMA][0][1]
        left = self.free_at[Unit.MFMA] - self.clock - self._slots(index) + self.costs[index].issue
        return left if left > 0 else _NEVER

    def _may_issue(self, node: DagNode, early: int, is_due: bool) -> bool:
        opcode = node.instructions[0].opcode
        if not is_due and len(self.milestones) > 1:
            if node.unit is Unit.CONTROL and opcode.name != "async_mark":
                return False  # to wait sooner than needed is to wait longer
            if (opcode.loads and node.unit is Unit.VMEM) or node in self.relays:
                return False
            if node.unit is Unit.LDS and opcode.loads and early > _FARTHEST_READ:
                return False
        if node.index == self.turn:
            return True
        reserve = 0 if is_due else _RESERVE
        return node.index < self.turn + _WINDOW and self.pressure.allows(
            node, self.turn, self.limits, reserve
        )

    def _place(self, node: DagNode) -> None:
        index, cost = node.index, self.costs[node.index]
        self.pressure.place(node, early=index != self.turn)
        self.done[index] = True
        self.slot += len(node.instructions)
        if self.returns[index] > self.waited:
            self.waited = self.clock
            self.clock += ISSUE
            self.slot += 1
        earliest, earliest_slot, waiting_for = self.earliest, self.earliest_slot, self.waiting_for
        for after, cycles, wait_states in self.edges[index]:
            earliest[after] = max(earliest[after], self.clock + cycles)
            earliest_slot[after] = max(earliest_slot[after], self.slot + wait_states)
            if cycles and node.unit is Unit.LDS:
                self.returns[after] = max(self.returns[after], self.clock + cycles)
            waiting_for[after] -= 1
            if not waiting_for[after]:
                heappush(self.pending, (earliest[after], after))
        self.free_at[node.unit] = self.clock + cost.busy
        self.clock += cost.issue
        while self.done[self.turn]:
            self.turn += 1
        if node.unit is Unit.MFMA:
            self.milestones.pop()
