"""Register allocation: spill, coalesce, pack and rewrite, with more room each time that one fails."""

from wavec.machine.abi import (
    USER_SGPRS,
    WORKGROUP_IDS,
    initialises_scratch,
    scratch_prologue,
)
from wavec.machine.ir import Bank, Function, Value
from wavec.machine.occupancy import free_of_charge, scalar_budget, split_budget, vector_budget
from wavec.options import Options
from wavec.regalloc.checker import check_allocation
from wavec.regalloc.coalesce import coalesce
from wavec.regalloc.groups import Groups
from wavec.regalloc.liveness import Liveness
from wavec.regalloc.moves import Mover
from wavec.regalloc.packing import number_slots, pack
from wavec.regalloc.report import pressure_error
from wavec.regalloc.rewrite import rewrite
from wavec.regalloc.snapshot import Snapshot
from wavec.regalloc.spill import spill
from wavec.regalloc.split import split_tuples
from wavec.regalloc.wishes import register_wishes

_REGISTER_BANKS = (Bank.S, Bank.V, Bank.A)  # in the order of spilling: each may add to the next
_FEW = 16  # more spills, which cost less than copies in a loop
_MARGINS = (8, 12, 24, 256)  # registers that each new schedule leaves free


def allocate_registers(function: Function, options: Options) -> None:
    allocator = _Allocator(function, options)
    while not allocator.attempt():
        allocator.liveness = Liveness(function)
    if options.check_allocation:
        check_allocation(allocator.snapshot, allocator.budget)
    if initialises_scratch(function):
        function.blocks[0].instructions[:0] = scratch_prologue(function)


class _Allocator:
    def __init__(self, function: Function, options: Options) -> None:
        self.function = function
        self.snapshot = Snapshot(function)
        self.margins = list(_MARGINS)
        self.split = dict.fromkeys(_REGISTER_BANKS, False)
        self.liveness = Liveness(function)
        vectors = split_budget(vector_budget(function, options), max(self.liveness.pressure(Bank.A)))
        self.budget = {Bank.S: scalar_budget(options), **vectors}
        self.reserved = dict.fromkeys(_REGISTER_BANKS, 0)  # for spare registers and lanes
        self.slack = dict.fromkeys(_REGISTER_BANKS, 0)  # left free by spilling, so that tuples fit
        self.hoist = True

    def _limit(self, bank: Bank) -> int:
        return self.budget[bank] - self.reserved[bank]

    def attempt(self) -> bool:
        function = self.function
        liveness = self._spill()
        groups = coalesce(liveness, self.hoist)
        wishes = register_wishes(function)
        counts = {bank: number_slots(groups, bank) for bank in (Bank.LANE, Bank.SCRATCH)}
        for bank in _REGISTER_BANKS:
            count = self._pack(liveness, groups, bank, wishes)
            if count is None:
                self._make_room(liveness, bank)
                return False
            counts[bank] = count
        # Inputs stay where they arrived until the moves at the entry are done.
        workgroup_ids = len(function.inputs.keys() & WORKGROUP_IDS)
        counts[Bank.S] = max(counts[Bank.S], USER_SGPRS + workgroup_ids)
        counts[Bank.V] = max(counts[Bank.V], 1)
        mover = Mover(function, counts, lane_vgprs=max(self.budget[Bank.V] // 8, 1))
        unwanted_copies = rewrite(liveness, mover)
        short = [bank for bank, needed in mover.needs.items() if needed > self.budget[bank]]
        for bank in short:
            self.reserved[bank] = max(self.reserved[bank] + 1, mover.needs[bank] - counts[bank])
        if short:
            self.snapshot.restore()
            return False
        if unwanted_copies:
            raise unwanted_copies
        function.scratch_bytes = mover.scratch_bytes
        return True

    def _pack(self, liveness: Liveness, groups: Groups, bank: Bank, wishes: dict[Value, int]) -> int | None:
        """Gaps between tuples should not cost a wave of occupancy, so a tighter fit is tried first."""
        if bank is Bank.V and not self.function.spills:
            tight = free_of_charge(self.function, max(liveness.pressure(bank)) + 1)
            if tight < self._limit(bank) and (count := pack(liveness, groups, bank, tight, wishes)):
                return count
        return pack(liveness, groups, bank, self._limit(bank), wishes)

    def _spill(self) -> Liveness:
        function, liveness = self.function, self.liveness
        function.spills = []
        for bank in filter(self.split.get, _REGISTER_BANKS):
            split_tuples(liveness, bank)
            liveness = Liveness(function)
        for bank in _REGISTER_BANKS:
            peak = max(liveness.pressure(bank))
            self.slack[bank] = self.slack[bank] or self._first_slack(bank, peak)
            limit = max(self._limit(bank) - self.slack[bank], 0)
            if peak <= limit:
                continue
            refusal = None
            if function.no_spills or self._limit(bank) <= 0:
                problem = "asserts no spills, but does not fit" if function.no_spills else "does not fit"
                refusal = pressure_error(liveness, bank, self.budget[bank], f"{function.name} {problem}")
            function.spills += spill(liveness, bank, limit, self.budget[Bank.A] - self.slack[Bank.A])
            if refusal and function.spills:
                raise refusal
            liveness = Liveness(function)
        return liveness

    def _first_slack(self, bank: Bank, peak: int) -> int:
        """Where spills are certain, a few more cost less than the attempts that would find them needed."""
        budget = self.budget[bank]
        if peak > 2 * budget and bank is not Bank.A:
            return budget // 4
        return budget // 10 if peak > budget and bank is Bank.S and not self.function.no_spills else 0

    def _make_room(self, liveness: Liveness, bank: Bank) -> None:
        """Takes the mildest remedy that is left for a bank whose groups did not fit."""
        limit, slack = self._limit(bank), self.slack[bank]
        if slack >= limit:
            problem = f"{self.function.name} does not fit, even with every value spilled"
            raise pressure_error(Liveness(self.function), bank, self.budget[bank], problem)
        unused = limit - max(liveness.pressure(bank))
        spilled = any(each.source is bank for each in self.function.spills)
        can_spill_a_few_more = spilled and slack < min(_FEW, limit // 4)
        more_agprs = split_budget(self.budget[Bank.V] + self.budget[Bank.A], self.budget[Bank.A] + 4)
        self.snapshot.restore()
        if bank is Bank.S and not self.split[bank] and not spilled:
            self.split[bank] = True
        elif self.function.reschedule and self.margins and not spilled:
            self.function.reschedule(self.margins.pop(0))
            self.snapshot = Snapshot(self.function)
        elif (self.hoist or not self.split[bank]) and not can_spill_a_few_more:
            self.hoist, self.split[bank] = False, True
        elif bank is Bank.A and more_agprs[Bank.A] > self.budget[Bank.A]:
            self.budget |= more_agprs
        else:
            self.slack[bank] = max(2 * slack, unused + 2, 2)
