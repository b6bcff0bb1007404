"""Where each value is live, as intervals of points along the layout.

An instruction has three points: copies that its operands need are written at the first, it reads at the
second, and it writes at the third. A block has one such slot of its own at its start, where its
parameters are written. Arguments are read at the block's last point.
"""

from bisect import bisect_left
from itertools import accumulate

from wavec.machine.flow import Flow, Loop, live_sets
from wavec.machine.ir import Bank, Function, Instruction, Value
from wavec.machine.opcodes import MFMA

Interval = tuple[int, int]  # half-open
SLOT = 3
READ, WRITE = 1, 2
ACCUMULATOR = 2  # the index of an MFMA's operand C


def outlasting_uses(instruction: Instruction) -> list[Value]:
    """The values that an early-clobbering instruction still reads after it has begun to write."""
    exempt = [ACCUMULATOR] if instruction.opcode.unit is MFMA else instruction.tied_uses()
    outlasting = [operand for index, operand in enumerate(instruction.uses) if index not in exempt]
    return [value for operand in outlasting if type(operand) is tuple for value in operand]


class Liveness:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.flow = Flow(function)
        sizes = (SLOT * (len(block.instructions) + 1) for block in function.blocks)
        self.starts = list(accumulate(sizes, initial=0))  # of each block, then the end of the last
        self.intervals: dict[Value, list[Interval]] = {}  # in order, the definition's first
        self.live_in: list[list[Value]] = []  # of each block, with its parameters
        live_out = live_sets(function, self.flow)
        for index in range(len(function.blocks)):
            self._add_block(index, live_out[index])
        self._steps = {bank: [0] * (self.starts[-1] + 1) for bank in Bank}  # of the pressure, at each point
        for value, intervals in self.intervals.items():
            steps = self._steps[value.bank]
            for start, end in intervals:
                steps[start] += 1
                steps[end] -= 1

    def _add_block(self, index: int, live_out: set[Value]) -> None:
        block, start, point = self.function.blocks[index], self.starts[index], self.starts[index + 1]
        intervals = self.intervals
        ends = dict.fromkeys(live_out, point)
        for instruction in reversed(block.instructions):
            written, point = point - 1, point - SLOT
            for value in instruction.writes:
                intervals[value] = [(written, ends.pop(value, written + 1))]
            if instruction.opcode.early_clobber or instruction.opcode.unit is MFMA:
                for value in outlasting_uses(instruction):
                    ends.setdefault(value, written + 1)
            for value in instruction.reads:
                if value not in ends:
                    ends[value] = written
        inputs = [] if index else self.function.input_values()
        for value in block.parameters + inputs:
            intervals[value] = [(start, ends.pop(value, start + 1))]
        self.live_in.append([*block.parameters, *inputs, *ends])
        for value, end in ends.items():
            earlier = intervals[value]
            if earlier[-1][1] == start:
                earlier[-1] = (earlier[-1][0], end)
            else:
                earlier.append((start, end))

    def slot(self, block: int, position: int) -> int:
        """The first point of an instruction."""
        return self.starts[block] + SLOT * (position + 1)

    def hoisted(self, loop: Loop) -> Interval:
        """The life of a value made just before the branch into a loop, for use in it."""
        assert loop.preheader is not None
        return self.starts[loop.preheader + 1] - SLOT, self.starts[loop.last + 1]

    def pressure(self, bank: Bank) -> list[int]:
        """How many values of a bank are live at each point."""
        return list(accumulate(self._steps[bank]))

    def peak(self, bank: Bank) -> int:
        return max(accumulate(filter(None, self._steps[bank]), initial=0))

    def set_interval(self, value: Value, interval: Interval) -> None:
        steps = self._steps[value.bank]
        for sign, (low, high) in [*((-1, old) for old in self.intervals.get(value, ())), (1, interval)]:
            steps[low] += sign
            steps[high] -= sign
        start, end = interval
        self.intervals[value] = [interval]
        for live in self.live_in[bisect_left(self.starts, start) : bisect_left(self.starts, end)]:
            live.append(value)
