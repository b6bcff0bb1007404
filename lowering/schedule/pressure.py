"""Says whether an instruction may issue early without running out of registers later.

As in the banker's algorithm, it may if the rest of the block, in its present order, would still fit.
"""

from itertools import accumulate

from wavec.lowering.schedule.graph import DagNode, Graph
from wavec.machine.ir import AGPR, SGPR, VGPR, Bank

BANKS = (SGPR, VGPR, AGPR)


class Pressure:
    def __init__(self, graph: Graph) -> None:
        # By bank: how each node that is still to come would change the pressure, where it stands.
        self.steps = {bank: [0] * len(graph.nodes) for bank in BANKS}
        self.readers = {value: nodes for value, nodes in graph.readers.items() if value not in graph.live_out}
        self.takes: list[dict[Bank, int]] = [{} for _ in graph.nodes]
        for value, node in graph.writer.items():
            if value in self.readers or value in graph.live_out:
                takes = self.takes[node.index]
                takes[value.bank] = self.steps[value.bank][node.index] = takes.get(value.bank, 0) + 1
        for value, nodes in self.readers.items():
            self.steps[value.bank][nodes[-1].index] -= 1
        self.now = {bank: -sum(steps) for bank, steps in self.steps.items()}
        for value in graph.live_out:
            self.now[value.bank] += 1
        self.peak = {bank: max(accumulate(self.steps[bank], initial=self.now[bank])) for bank in BANKS}
        self.bound = dict(self.peak)  # on the pressure from here on

    def allows(self, node: DagNode, first: int, limits: dict[Bank, int], reserve: int) -> bool:
        """`first` is the first node not yet placed. `reserve` vector registers must stay free."""
        for bank, takes in self.takes[node.index].items():
            limit = limits[bank] - (0 if bank is SGPR else reserve)
            if self.bound[bank] + takes <= limit:
                continue
            readers = self.readers
            growth = takes - sum([v.bank is bank and len(readers.get(v, ())) == 1 for v in node.reads])
            ahead = accumulate(self.steps[bank][first : node.index], initial=self.now[bank])
            if growth > 0 and max(ahead) + growth > limit:
                return False
        return True

    def place(self, node: DagNode, early: bool) -> None:
        steps, now, readers, index = self.steps, self.now, self.readers, node.index
        for bank, takes in self.takes[index].items():
            steps[bank][index] -= takes
            now[bank] += takes
            if early:
                self.bound[bank] += takes
        for value in node.reads:
            others = readers.get(value)
            if others is None:
                continue
            if others[-1] is not node:
                others.remove(node)
                continue
            others.pop()
            steps[value.bank][index] += 1
            if others:
                steps[value.bank][others[-1].index] -= 1
            else:
                now[value.bank] -= 1
