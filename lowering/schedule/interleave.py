"""The list scheduler: keeps the matrix pipe fed, and fills its shadow with whatever is due soonest.

It starts from the order of `order.py`, and moves instructions ahead of it while registers last.
"""

from dataclasses import replace
from heapq import heappop, heappush

from wavec.lowering.schedule.costs import Cost, cost_of, sending_cycles, space_transcendentals, timed_edges
from wavec.lowering.schedule.deadlines import find_deadlines
from wavec.lowering.schedule.graph import DagNode, Graph, is_prefetch
from wavec.lowering.schedule.pressure import BANKS, Pressure
from wavec.lowering.schedule.regions import dependence_graphs
from wavec.machine.budget import HEADROOM, Budget
from wavec.machine.ir import AGPR, SGPR, VGPR, Bank, Function
from wavec.machine.latencies import ISSUE, LDS_ROUND_TRIP
from wavec.machine.opcodes import CONTROL, LDS, MFMA, SALU, SMEM, VALU, VMEM, Unit
from wavec.machine.targets import Target
from wavec.targets import WAVE_SIZE

_FARTHEST_READ = 3 * LDS_ROUND_TRIP  # cycles before its deadline from which an LDS read may issue
# By unit: cycles before its deadline from which an instruction is due, and its rank once it is.
_DUE = {CONTROL: 0, MFMA: 1 << 30, LDS: 32, VMEM: 32, SMEM: 64, VALU: 64, SALU: 64}
_RANKS = {CONTROL: 0, MFMA: 1, LDS: 2, VMEM: 3, SMEM: 2, VALU: 4, SALU: 4}
_LAST_RANK = 4
_MATRIX_BOUND = 0.85  # of the matrix pipe's time: a block that issues in less has slots to leave empty
_NEVER = 1 << 30
_WINDOW = 768  # how many instructions one may overtake; this keeps the time linear


def schedule_instructions(function: Function, budget: Budget) -> None:
    with dependence_graphs(function) as (outer, _):
        pressures = list(map(Pressure, outer.values()))
        limits = _limits(budget, {bank: max(each.peak[bank] for each in pressures) for bank in BANKS})
        for (block, graph), pressure in zip(outer.items(), pressures, strict=True):
            if len(graph.nodes) > 1:
                # Up to a block's own peak, registers are needed anyway, if few and idle values give way.
                own, most = pressure.peak[VGPR], limits[VGPR]
                passing = graph.live_out.difference(graph.readers, graph.writer)
                idle = sum(value.bank is VGPR for value in passing)
                vgprs = own if most < own <= most + min(budget.gaps[VGPR] + idle, HEADROOM) else most
                scheduler = _Scheduler(graph, pressure, limits | {VGPR: vgprs}, function.target)
                block.instructions = graph.instructions(scheduler.run())


def _limits(budget: Budget, peak: dict[Bank, int]) -> dict[Bank, int]:
    """Occupancy may drop for the headroom, but for no more."""
    budget.agprs, budget.unscheduled_peak = max(budget.agprs, peak[AGPR]), peak[VGPR]
    sizes = budget.banks(None if budget.agprs else budget.at_same_occupancy(peak[VGPR] + HEADROOM))
    limits = {bank: size - budget.gaps[bank] for bank, size in sizes.items()}
    if peak[SGPR] > budget.scalars:  # some go to lanes anyway, and a few more cost little
        limits[SGPR] = peak[SGPR]
        limits[VGPR] -= peak[SGPR] // WAVE_SIZE
    return limits


def _is_matrix_bound(nodes: list[DagNode], costs: list[Cost]) -> bool:
    """Whether all other work fits between the MFMAs, as a whole and each vector instruction alone."""
    busy = [cost.busy for node, cost in zip(nodes, costs, strict=True) if node.unit is MFMA]
    vector = [cost.issue for node, cost in zip(nodes, costs, strict=True) if node.unit is VALU]
    has_room = sum(cost.issue for cost in costs) < _MATRIX_BOUND * sum(busy)
    return has_room and max(vector, default=0) < min(busy)


class _Scheduler:
    def __init__(self, graph: Graph, pressure: Pressure, limits: dict[Bank, int], target: Target) -> None:
        self.nodes = nodes = graph.nodes
        self.pressure, self.limits = pressure, limits
        self.loads = any(node.unit is VMEM and node.instructions[0].opcode.loads for node in nodes)
        self.costs = [cost_of(node, target) for node in nodes]
        for node in nodes:
            for reader in node.anti_inputs:
                if reader.index < node.index:
                    node.inputs[reader] = False
                    reader.successors.append(node)
        self.matrix_bound = _is_matrix_bound(nodes, self.costs)
        prefetched = [node.anti_inputs for node in nodes if is_prefetch(node)]  # the readers of each
        readers = set[DagNode]().union(*prefetched)
        # The LDS writes of prefetched data. Each must issue before the next prefetch can take its registers.
        writes = {node for node in readers if node.unit is LDS and node.instructions[0].opcode.stores}
        self.staging = writes if self.matrix_bound else set()
        # As fillers, these would wait for loads that the iteration before has only just issued.
        self.unhurried = self.staging | {node for node in readers if node.unit is VALU}
        for node in self.staging:
            self.costs[node.index] = replace(self.costs[node.index], issue=sending_cycles(node, target))
        self.edges = timed_edges(nodes, self.costs)
        space_transcendentals(nodes, self.costs, self.edges)
        self.deadlines = find_deadlines(graph, self.costs, self.edges, self.staging)
        self.waiting_for = [len(node.inputs) for node in nodes]
        self.earliest = [0] * len(nodes)  # cycle
        self.earliest_slot = [0] * len(nodes)  # in instructions, which is how wait states count
        self.returns = [0] * len(nodes)  # the cycle by which the LDS reads that a node needs are back
        for users in prefetched if self.matrix_bound else ():  # the first waits for the iteration before
            self.returns[min(user.index for user in users)] = _NEVER
        self.done = [False] * (len(nodes) + 1)
        self.pending = [(0, node.index) for node in nodes if not node.inputs]  # by earliest cycle
        units = {node.unit for node in nodes} | {MFMA}
        self.ready: dict[Unit, list[tuple[int, int]]] = {unit: [] for unit in units}  # by deadline
        self.free_at = [0] * len(Unit)
        self.clock = self.slot = 0
        self.waited = 0  # the cycle of the last wait for the LDS
        self.first = 0  # the first node not yet placed
        # The deadline of each MFMA, last first. That of the next one says how far the block has come.
        self.milestones = [0, *(self.deadlines[each.index] for each in nodes[::-1] if each.unit is MFMA)]

    def run(self) -> list[DagNode]:
        order = []
        while self.first < len(self.nodes):
            self._wake()
            node = self._pick()
            if not node:
                events = [self.free_at[unit] for unit, queue in self.ready.items() if queue]
                later = [at for at in events + [at for at, _ in self.pending[:1]] if at > self.clock]
                if later:
                    self.slot += 1  # a wait or a no-op
                    self.clock = min(later)
                    continue
                node = self.nodes[self.first]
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
                unit = VMEM if node in self.staging else node.unit  # so that it holds up no LDS read
                heappush(self.ready[unit], (self.deadlines[index], index))

    def _pick(self) -> DagNode | None:
        """A barrier that is due, an MFMA, a memory access that is due, or else the first deadline."""
        progress = self.milestones[-1]
        heads = []
        for unit, queue in self.ready.items():
            while queue and self.done[queue[0][1]]:
                heappop(queue)
            if not queue:
                continue
            deadline, index = queue[0]
            wait = ISSUE if self.returns[index] > self.waited else 0
            if self.free_at[unit] <= self.clock + wait:
                # Stores wait for nothing, unless a wait for a later load would wait for them too.
                is_due = deadline <= progress + _DUE[unit] or (unit is VMEM and not self.loads)
                heads.append((_RANKS[unit] if is_due else _LAST_RANK, deadline, index, is_due))
        shadow = self._shadow() if self.matrix_bound and self.ready[MFMA] else _NEVER
        heads.sort()
        for _, deadline, index, is_due in heads:
            if shadow < _NEVER and self.nodes[index].unit is not MFMA and self._slots(index) > shadow:
                continue
            if self._may_issue(self.nodes[index], deadline - progress, is_due):
                return self.nodes[index]
        node = self.nodes[self.first]
        if node.unit is not MFMA and self._slots(self.first) > shadow:
            return None
        if node.unit is CONTROL or node.unit is VMEM or node in self.staging:
            return None
        start = max(self.earliest[self.first], self.free_at[node.unit])
        return node if start <= self.clock and self.earliest_slot[self.first] <= self.slot else None

    def _slots(self, index: int) -> int:
        """The cycles that a node takes to issue, with any wait before it."""
        return self.costs[index].issue + ISSUE * (self.returns[index] > self.waited)

    def _shadow(self) -> int:
        """The cycles left before an MFMA that is ready should issue, if other work could fit between two."""
        index = self.ready[MFMA][0][1]
        left = self.free_at[MFMA] - self.clock - self._slots(index) + self.costs[index].issue
        return left if left > 0 else _NEVER

    def _may_issue(self, node: DagNode, early: int, is_due: bool) -> bool:
        opcode = node.instructions[0].opcode
        if not is_due and len(self.milestones) > 1:
            if node.unit is CONTROL and opcode.name != "async_mark":
                return False  # to wait sooner than needed is to wait longer
            if (opcode.loads and node.unit is VMEM) or node in self.unhurried:
                return False
            if node.unit is LDS and opcode.loads and early > _FARTHEST_READ:
                return False
        if node.index == self.first:
            return True
        reserve = 0 if is_due else HEADROOM // 2  # for the instructions that will be due
        is_near = node.index < self.first + _WINDOW
        return is_near and self.pressure.allows(node, self.first, self.limits, reserve)

    def _place(self, node: DagNode) -> None:
        index, cost = node.index, self.costs[node.index]
        self.pressure.place(node, early=index != self.first)
        self.done[index] = True
        self.slot += len(node.instructions)
        if self.returns[index] > self.waited:
            self.waited = self.clock
            self.clock += ISSUE
            self.slot += 1
        earliest, earliest_slot, waiting_for = self.earliest, self.earliest_slot, self.waiting_for
        clock, slot = self.clock, self.slot
        for after, cycles, wait_states in self.edges[index]:
            if earliest[after] < clock + cycles:
                earliest[after] = clock + cycles
            if earliest_slot[after] < slot + wait_states:
                earliest_slot[after] = slot + wait_states
            if cycles and node.unit is LDS:
                self.returns[after] = max(self.returns[after], clock + cycles)
            waiting_for[after] -= 1
            if not waiting_for[after]:
                heappush(self.pending, (earliest[after], after))
        self.free_at[node.unit] = self.clock + cost.busy
        self.clock += cost.issue
        while self.done[self.first]:
            self.first += 1
        if node.unit is MFMA:
            self.milestones.pop()
