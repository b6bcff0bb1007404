"""Lowers the pressure on one bank to a limit, by keeping values elsewhere between their uses.

A spilled value is copied to its home directly after its definition, under the same EXEC, and copied back
under an EXEC that covers its user's. These copies are ordinary instructions, so the later passes wait
for any load or MFMA that is still in flight.
"""

from bisect import bisect_right
from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.machine.budget import WIDEST_LOAD
from wavec.machine.flow import Loop
from wavec.machine.ir import AGPR, READS, SGPR, VGPR, Bank, Instruction, Registers, Spill, Value
from wavec.machine.latencies import ISSUE, MEMORY_LATENCY
from wavec.machine.opcodes import VMEM
from wavec.regalloc.edits import copy, insert_before, renamed
from wavec.regalloc.liveness import SLOT, WRITE, Liveness
from wavec.regalloc.moves import constant_of

_BRIEF = 16 * SLOT
_STRETCH = 4096
_REMATERIALISED_COST, _STALLING_COST = 0.1, 16  # beside that of a reload whose latency is hidden
_RELOAD_LATENCY = SLOT * MEMORY_LATENCY[VMEM] // ISSUE  # in points


class _Use(NamedTuple):
    instruction: Instruction
    block: int
    slot: int
    epoch: int  # the slot at which its block began, or EXEC last changed


class _Relief:
    """Changes to the pressure during a sweep, each in constant time however long its interval is."""

    def __init__(self, points: int) -> None:
        self.steps = [0] * (points + SLOT)
        self.point = -1
        self.here = 0

    def advance(self, point: int) -> None:
        self.here += sum(self.steps[self.point + 1 : point + 1])
        self.point = point

    def add(self, start: int, end: int, amount: int) -> None:
        self.steps[start] += amount
        self.steps[end] -= amount
        if start <= self.point < end:
            self.here += amount


def _stays_below(pressure: NDArray[np.int_], start: int, end: int, limit: int) -> bool:
    """A stretch at a time, since most long intervals fail early."""
    return all(pressure[at : min(at + _STRETCH, end)].max() < limit for at in range(start, end, _STRETCH))


def spill(liveness: Liveness, bank: Bank, limit: int, free_agprs: int) -> list[Spill]:
    """VGPRs go to AGPRs while fewer than `free_agprs` are live. Returns what was not rematerialised."""
    spiller = _Spiller(liveness, bank, limit)
    agprs = np.array(liveness.pressure(AGPR))
    spills = []
    for value in spiller.choose():
        definition = spiller.definitions.get(value)
        if definition and constant_of(definition[0]) is not None:
            spiller.evict(value, None)
            continue
        home = Bank.LANE if bank is SGPR else Bank.SCRATCH
        intervals = liveness.intervals[value]
        if bank is VGPR and all(_stays_below(agprs, *interval, free_agprs) for interval in intervals):
            home = AGPR
            for start, end in intervals:
                agprs[start:end] += 1
        spiller.evict(value, Value(home))
        users = [use.instruction for use in spiller.uses[value]]
        named_by = definition[0] if definition else users[0] if users else liveness.function
        spills.append(Spill(named_by.location, bank, home))
    spiller.commit()
    return spills


class _Spiller:
    def __init__(self, liveness: Liveness, bank: Bank, limit: int) -> None:
        self.liveness, self.bank, self.limit = liveness, bank, limit
        self.function = liveness.function
        self.pressure = np.array(liveness.pressure(bank))
        self.definitions: dict[Value, tuple[Instruction, Instruction]] = {}  # with the next instruction
        self.uses: dict[Value, list[_Use]] = defaultdict(list)
        self.cost: dict[Value, float] = defaultdict(float)
        self.tuples: dict[Value, Registers] = {}  # the first that each vector value stands in
        self.kept: dict[Registers, bool] = {}
        self.needed_at: dict[int, set[Value]] = {}  # by slot number
        self.stores: dict[Instruction, list[Instruction]] = defaultdict(list)
        self.reloads: dict[Instruction, list[Instruction]] = defaultdict(list)
        self.homes: dict[Value, Value | int] = {}
        self._survey()

    def _survey(self) -> None:
        values = {value for value in self.liveness.intervals if value.bank is self.bank}
        for index, block in enumerate(self.function.blocks):
            frequency = self.liveness.flow.frequency(index)
            epoch = self.liveness.slot(index, 0)
            for position, instruction in enumerate(block.instructions):
                if not (values.isdisjoint(instruction.reads) and values.isdisjoint(instruction.writes)):
                    self._record(
                        _Use(instruction, index, self.liveness.slot(index, position), epoch), position
                    )
                if instruction.writes_exec:
                    epoch = self.liveness.slot(index, position + 1)
            for edge in block.edges:
                for passed in (*edge.values(), *edge.target.parameters):
                    self.cost[passed] += frequency

    def _record(self, use: _Use, position: int) -> None:
        instruction, frequency = use.instruction, self.liveness.flow.frequency(use.block)
        self.needed_at[use.slot // SLOT] = {*instruction.reads, *instruction.writes}
        for value in dict.fromkeys(instruction.reads):
            if value.bank is self.bank:
                self.uses[value].append(use)
                self.cost[value] += frequency
        for value in instruction.writes:
            if value.bank is self.bank:
                following = self.function.blocks[use.block].instructions[position + 1]
                self.definitions[value] = instruction, following
                self.cost[value] += frequency
        for operand in instruction.defs + instruction.uses if self.bank is not SGPR else ():
            if type(operand) is tuple and len(operand) > 1 and operand[0] not in self.tuples:
                self.tuples.update(dict.fromkeys(operand, operand))

    def _priority(self, value: Value, point: int) -> float:
        """Values that are long-lived and seldom used go first; in a loop, if a reload has time to land."""
        length = sum(end - start for start, end in self.liveness.intervals[value])
        cheap = value in self.definitions and constant_of(self.definitions[value][0]) is not None
        in_loop = self.liveness.flow.depth(bisect_right(self.liveness.starts, point) - 1)
        if cheap or self.bank is SGPR or not in_loop:
            return self.cost[value] * (_REMATERIALISED_COST if cheap else 1) / length
        following = next((use.slot for use in self.uses[value] if use.slot > point), point)
        return self.cost[value] * (_STALLING_COST if following - point < _RELOAD_LATENCY else 1) / length

    def choose(self) -> list[Value]:
        """Picks victims at each point that is over the limit. The costliest come first in the result."""
        intervals = self.liveness.intervals
        values = [value for value in intervals if value.bank is self.bank]
        waiting = sorted(
            ((start, end, number) for number, value in enumerate(values) for start, end in intervals[value]),
            reverse=True,
        )
        candidates: list[tuple[float, int, int]] = []
        victims: dict[Value, float] = {}  # a tuple's values share a priority, and so stay together
        excess, relief = (self.pressure - self.limit).tolist(), _Relief(len(self.pressure))
        for point in np.flatnonzero(self.pressure > self.limit).tolist():
            relief.advance(point)
            while waiting and waiting[-1][0] <= point:
                _, end, number = waiting.pop()
                if end > point:
                    heappush(candidates, (self._priority(values[number], point), number, end))
            needed = self.needed_at.get(point // SLOT, ())
            passed_over = []
            while relief.here < excess[point] and candidates:
                candidate = heappop(candidates)
                value = values[candidate[1]]
                if candidate[2] <= point or value in victims:
                    continue
                if value in needed:
                    passed_over.append(candidate)
                    continue
                for each in self.tuples.get(value, (value,)):  # half a tuple would leave a useless gap
                    is_live = intervals[each][0][0] <= point < intervals[each][-1][1]
                    if is_live and each not in victims and each not in needed:
                        victims[each] = candidate[0]
                        self._release(each, relief)
            for candidate in passed_over:
                heappush(candidates, candidate)
        self.pressure -= np.cumsum(relief.steps[: len(excess)])
        return sorted(victims, key=victims.__getitem__, reverse=True)

    def _release(self, value: Value, relief: _Relief) -> None:
        intervals = self.liveness.intervals[value]
        for start, end in intervals:
            relief.add(start, end, 1)
        if value in self.definitions:
            relief.add(intervals[0][0], intervals[0][0] + 1, -1)
        for use in self.uses[value]:
            relief.add(use.slot, use.slot + SLOT, -1)

    def _hold(self, start: int, end: int) -> bool:
        """Takes a register over an interval, if there is room."""
        if not _stays_below(self.pressure, start, end, self.limit):
            return False
        self.pressure[start:end] += 1
        return True

    def _keep(self, value: Value, start: int, end: int) -> bool:
        """Like `_hold`, but the first of a tuple to ask decides for the others."""
        siblings = self.tuples.get(value)
        if siblings and end - start > _BRIEF:
            if siblings not in self.kept:
                self.kept[siblings] = _stays_below(self.pressure, start, end, self.limit - len(siblings) + 1)
            if not self.kept[siblings]:
                return False
        return self._hold(start, end)

    def _reach(self, use: _Use, defined: int) -> int:
        """Until when a value defined at a point must be held for a use: through any loop between them."""
        end, loop = use.slot, self.liveness.flow.loop_of[use.block]
        while loop and self.liveness.starts[loop.first] > defined:
            end, loop = self.liveness.starts[loop.last + 1], loop.parent
        return end

    def evict(self, value: Value, home: Value | None) -> None:
        """Rewrites a victim's uses. Each keeps the register of the one before it while there is room."""
        definition = self.definitions.get(value)
        defined = self.liveness.intervals[value][0][0]
        if home is None:
            assert definition
            self.homes[value] = constant_of(definition[0]) or 0
        else:
            self.homes[value] = home
            if definition:
                self.stores[definition[1]].append(copy(home, value, definition[0]))
        current, held = (value if definition else None), defined + 1
        scope: Loop | int | None = None  # where `current` may be used: a loop, an epoch, or anywhere
        for use in self.uses[value]:
            if home and use.instruction.opcode.name == "copy":
                use.instruction.set_uses(((home,),))
                continue
            if isinstance(scope, Loop):
                usable = use.block <= scope.last
            else:
                reach = self._reach(use, defined) if scope is None else use.slot
                usable = current is not None and scope in (None, use.epoch) and self._keep(value, held, reach)
                held = max(held, reach, use.slot + SLOT)
            if not usable:
                current, held = Value(self.bank), use.slot + SLOT
                is_slow = home is not None and home.bank is Bank.SCRATCH
                scope, before = self._reload_site(use, defined, is_slow)
                if home:
                    reload = copy(current, home, use.instruction)
                else:
                    assert definition
                    original = definition[0]
                    reload = Instruction(original.opcode, ((current,),), original.uses, "", original.location)
                self.reloads[before].append(reload)
            assert current
            use.instruction.set_uses(renamed(use.instruction.uses, {value: current}))

    def _reload_site(self, use: _Use, defined: int, is_slow: bool) -> tuple[Loop | int, Instruction]:
        """Before the loop if there is room. Else, if it is slow, as early in its block as there is room."""
        loop = self.liveness.flow.loop_of[use.block]
        if loop and loop.preheader is not None:
            start, end = self.liveness.hoisted(loop)
            if defined < start and self._hold(start, end):
                return loop, self.function.blocks[loop.preheader].instructions[-1]
        if not is_slow:
            return use.epoch, use.instruction
        first = max(use.epoch, (defined // SLOT + 1) * SLOT, use.slot - 2 * _RELOAD_LATENCY)
        full = np.flatnonzero(self.pressure[first + WRITE : use.slot : SLOT] >= self.limit - WIDEST_LOAD)
        first += SLOT * int(full[-1] + 1) if len(full) else 0
        self.pressure[first : use.slot] += 1
        position = (first - self.liveness.slot(use.block, 0)) // SLOT
        return use.epoch, self.function.blocks[use.block].instructions[position]

    def _home(self, value: Value) -> Value:
        home = self.homes.get(value, value)
        assert isinstance(home, Value)
        return home

    def commit(self) -> None:
        function = self.function
        for instruction, reloads in self.reloads.items():
            self.stores[instruction] += reloads
        insert_before(function.blocks, self.stores)
        read = set[Value]().union(*map(READS, function.instructions()))
        unused = {
            self.definitions[value][0]
            for value, home in self.homes.items()
            if isinstance(home, int) and value not in read
        }
        function.inputs = {name: tuple(map(self._home, each)) for name, each in function.inputs.items()}
        for block in function.blocks:
            block.instructions = [each for each in block.instructions if each not in unused]
            block.parameters = list(map(self._home, block.parameters))
            for edge in block.edges:
                edge.rename(self.homes)
