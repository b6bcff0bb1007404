"""Orders each block so that it needs few registers.

MFMAs, global accesses, stores and barriers keep the author's order, but for `_chain_ends` and
`_promotions`. Everything else waits until one of them needs it, or until it frees more registers than it
takes. So "all the exponentials, then all the conversions" becomes a few of each before each MFMA, and an
LDS read stands just before its first use.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from wavec.lowering.schedule.graph import DagNode, Graph, is_prefetch
from wavec.lowering.schedule.regions import dependence_graphs
from wavec.machine.budget import HEADROOM, Budget
from wavec.machine.ir import SGPR, VGPR, Function
from wavec.machine.opcodes import CONTROL, LDS, MFMA, SALU, VALU, VMEM

_FAR = 2048  # instructions that an anti-dependence may span; looking further would cost quadratic time
# The scheduler does not see a branch's arms, so there comparisons fill each other's wait states.
_COMPARES_IN_ARMS = 4


class _Order(NamedTuple):
    nodes: list[DagNode]
    peak: int  # of the vector registers in use


def order_instructions(function: Function, budget: Budget) -> None:
    with dependence_graphs(function, with_arms=True) as (outer, arms):
        orders = {block: _Orderer(graph).run() for block, graph in outer.items()}
        orders |= {block: _Orderer(graph, _COMPARES_IN_ARMS).run() for block, graph in arms.items()}
        for block, graph in outer.items():
            if _stores_mfma_results(graph):
                peak = max(orders[each].peak for each in outer)
                room = budget.at_same_occupancy(peak) - budget.gaps[VGPR] - HEADROOM // 2
                if (eager := _Orderer(graph).run_by_results()).peak <= room:
                    orders[block] = eager
        for block, graph in (outer | arms).items():
            block.instructions = graph.instructions(orders[block].nodes)


def _stores_mfma_results(graph: Graph) -> bool:
    """Whether a block multiplies and stores, and then ends the kernel."""
    units = {node.unit for node in graph.nodes if not node.instructions[0].opcode.loads}
    return graph.ending[-1].opcode.name == "s_endpgm" and {MFMA, VMEM} <= units


def _is_anchor(node: DagNode) -> bool:
    if node.unit is LDS:
        return node.instructions[0].opcode.stores
    return node.unit in (MFMA, VMEM, CONTROL)


def _chain_ends(graph: Graph) -> dict[DagNode, DagNode]:
    """For the first MFMA of each chain that is best run without a break, its last.

    Vector work that waits for a chain can overlap the chains after it. But to finish one chain first
    would keep any operand that it shares alive for the others, and would cross any barrier in between.
    """
    ends: dict[DagNode, DagNode] = {}
    barrier = len(graph.nodes)
    for node in reversed(graph.nodes):
        if node.unit is CONTROL:
            barrier = node.index
        if node.unit is not MFMA:
            continue
        sources = [each for each in node.inputs if each.unit is not MFMA and each.writes]
        if any(len(graph.readers.get(each.writes[0], ())) > 1 for each in sources):
            continue
        readers = graph.readers.get(node.writes[0], [])
        if any(reader.unit is VALU for reader in readers):
            ends[node] = node
        elif len(readers) == 1 and readers[0] in ends and readers[0].index < barrier:
            ends[node] = ends.pop(readers[0])
    return ends


def _promotions(graph: Graph) -> dict[int, list[DagNode]]:
    """Global accesses that should go ahead of the author's order, by the node that each should follow.

    A prefetch follows the last reader of what it replaces. A store that barriers part from its data follows
    the data, so that memory works while the rest of a tile is still passing through the LDS.
    """
    promoted: dict[int, list[DagNode]] = defaultdict(list)
    places: dict[DagNode, int] = {}
    barrier = -1
    for node in graph.nodes:
        instruction = node.instructions[0]
        if node.unit is CONTROL:
            barrier = node.index
        elif is_prefetch(node):
            promoted[max(reader.index for reader in node.anti_inputs)].append(node)
        elif node.unit is VMEM and instruction.opcode.stores and not node.writes:
            data = instruction.uses[instruction.opcode.data[0]]
            assert type(data) is tuple
            inputs = [graph.writer[value] for value in data if value in graph.writer]
            inputs += filter(_is_anchor, node.inputs)
            place = max((places.get(each, each.index) for each in inputs), default=0)
            if place < barrier:
                places[node] = place
                promoted[place].append(node)
    return promoted


class _Orderer:
    def __init__(self, graph: Graph, group: int = 1) -> None:
        self.graph = graph
        nodes, live_out = graph.nodes, graph.live_out
        self.order: list[DagNode] = []
        self.done = [False] * len(nodes)
        self.waiting_for = [len(node.inputs) for node in nodes]
        self.unread = {
            value: len(readers)
            for value, readers in graph.readers.items()
            if value.bank is not SGPR and value not in live_out
        }
        held = {value for value in live_out if value.bank is not SGPR}.union(self.unread)
        self.takes = [len(held.intersection(node.writes)) for node in nodes]
        self.chains = chains = [0] * len(nodes)  # the longest run of vector arithmetic that ends in each node
        for node in nodes:
            if node.unit is VALU:
                longest = 0
                for each in node.inputs:
                    if chains[each.index] > longest:
                        longest = chains[each.index]
                chains[node.index] = longest + 1
        self.frees = [0] * len(nodes)  # values that no other node has yet to read
        for value, count in self.unread.items():
            self.frees[graph.readers[value][0].index] += count == 1
        # The comparisons, in groups of so many. Each brings the rest of its group along, if they are ready.
        compares = [node for node in nodes if node.instructions[0].opcode.name.startswith("v_cmp")]
        self.compares = {node: compares[at + 1 : at - at % group + group] for at, node in enumerate(compares)}
        self.pressure = self.peak = 0  # vector registers, from the start of the block

    def _result(self) -> _Order:
        at_end = sum(value.bank is not SGPR for value in self.graph.live_out)
        return _Order(self.order, self.peak - self.pressure + at_end)

    def run_by_results(self) -> _Order:
        """Each MFMA waits until a store needs it, so that the first stores go as soon as they can."""
        nodes = self.graph.nodes
        for node in [*(each for each in nodes if each.unit is VMEM), *nodes]:
            self._demand(node)
        return self._result()

    def run(self) -> _Order:
        nodes = self.graph.nodes
        last_reads = [0] * len(nodes)
        for value in self.unread:
            last_reads[self.graph.readers[value][-1].index] += 1
        original_pressure = 0
        deferred = 0
        chain_ends = _chain_ends(self.graph)
        promoted = _promotions(self.graph)
        for node in nodes:
            if _is_anchor(node) or not node.successors:
                # Putting work off must never cost more registers than the author's order does.
                while self.pressure > original_pressure and deferred < node.index:
                    if nodes[deferred] not in self.compares:  # their masks would pile up, and spill
                        self._demand(nodes[deferred])
                    deferred += 1
                self._demand(chain_ends.get(node, node))
            for access in promoted.get(node.index, ()):
                if not any(map(_is_anchor, self._still_needs(access))):
                    self._demand(access)
            original_pressure += self.takes[node.index] - last_reads[node.index]
        return self._result()

    def _demand(self, root: DagNode) -> None:
        done = self.done
        if done[root.index]:
            return
        path, stack = {root: self._wanted(root)}, [root]
        while stack:
            node = stack[-1]
            wanted = path[node]
            while wanted and done[wanted[-1].index]:
                wanted.pop()
            if not wanted:
                del path[stack.pop()]
                if not done[node.index]:
                    self._emit(node)
                continue
            earlier = wanted.pop()
            if earlier in node.inputs or self._can_precede(earlier, path):
                path[earlier] = self._wanted(earlier)
                stack.append(earlier)

    def _wanted(self, node: DagNode) -> list[DagNode]:
        """What to place before a node, the first of them last."""
        wanted = [each for each in node.inputs if not self.done[each.index]]
        if node.anti_inputs:
            # A global load that the author issues early stays early: its latency costs more than a copy.
            horizon = node.index + (0 if node.unit is VMEM else _FAR)
            # A scalar is cheap to copy, and the loads that need it must not wait for vector work.
            spared = VALU if node.unit is SALU else None
            wanted += [each for each in node.anti_inputs if each.index < horizon and each.unit is not spared]
        if len(wanted) > 1:
            # The longest chain goes first, or all of a sum's terms would be made before any is added.
            chains, is_arithmetic = self.chains, node.unit is VALU
            wanted.sort(
                key=lambda each: (each.unit is not LDS, is_arithmetic and chains[each.index], -each.index)
            )
        return wanted

    def _can_precede(self, reader: DagNode, path: dict[DagNode, list[DagNode]]) -> bool:
        """Whether a node depends on none of those that are waiting for it."""
        return reader not in path and path.keys().isdisjoint(self._still_needs(reader))

    def _still_needs(self, node: DagNode) -> Iterator[DagNode]:
        reached, seen = [node], {node}
        for later in reached:
            fresh = [each for each in later.inputs if not self.done[each.index] and each not in seen]
            seen.update(fresh)
            reached += fresh
            yield from fresh

    def _emit(self, first: DagNode) -> None:
        done, unread, frees, waiting_for = self.done, self.unread, self.frees, self.waiting_for
        queue = [first]
        for node in queue:
            if done[node.index]:
                continue
            done[node.index] = True
            self.order.append(node)
            self.pressure += self.takes[node.index] - frees[node.index]
            if self.pressure > self.peak:
                self.peak = self.pressure
            changed = list(node.successors)
            for successor in changed:
                waiting_for[successor.index] -= 1
            if node in self.compares:
                queue += [each for each in self.compares[node] if not waiting_for[each.index]]
            for value in node.reads:
                if value in unread:
                    unread[value] -= 1
                    if unread[value] == 1:
                        last = next(each for each in self.graph.readers[value] if not done[each.index])
                        frees[last.index] += 1
                        changed.append(last)
            for other in changed:
                index = other.index
                pays = other.unit is VALU and frees[index] > self.takes[index] and waiting_for[index] <= 1
                if pays and all(done[reader.index] for reader in other.anti_inputs):
                    missing = [each for each in other.inputs if not done[each.index]]
                    if all(each.unit is SALU and not each.inputs for each in missing):  # a constant
                        queue += [*missing, other]
