"""One attempt at register allocation: spill, coalesce, pack and rewrite."""

from wavec.machine.abi import USER_SGPRS, WORKGROUP_IDS, initialises_scratch, scratch_prologue
from wavec.machine.budget import Budget
from wavec.machine.ir import AGPR, SGPR, VGPR, Bank, Function, Value
from wavec.machine.registers import ADDRESSABLE
from wavec.machine.snapshot import Snapshot
from wavec.options import Options
from wavec.regalloc.checker import check_allocation
from wavec.regalloc.coalesce import coalesce
from wavec.regalloc.groups import Groups
from wavec.regalloc.hints import register_hints
from wavec.regalloc.liveness import Liveness
from wavec.regalloc.moves import Mover
from wavec.regalloc.packing import number_slots, pack
from wavec.regalloc.remedies import Shortage, can_widen_gaps
from wavec.regalloc.report import pressure_error
from wavec.regalloc.rewrite import rewrite
from wavec.regalloc.spill import spill
from wavec.regalloc.split import split_tuples

_REGISTER_BANKS = (SGPR, VGPR, AGPR)  # in the order of spilling: each may add to the next


def allocate_registers(function: Function, budget: Budget, options: Options) -> Shortage | None:
    """If the registers do not fit, it says what was short and leaves the function as it was."""
    original, liveness = Snapshot(function), Liveness(function)
    # The scheduler does not see the registers that a rare branch takes. Ask for those back before spilling.
    if budget.unscheduled_peak < _limit(budget, VGPR) < liveness.peak(VGPR) and can_widen_gaps(budget, VGPR):
        return Shortage(VGPR)
    if shortage := _assign(_spill(liveness, budget), budget):
        original.restore()
        if not shortage.spares and budget.slack[shortage.bank] >= _limit(budget, shortage.bank):
            problem = "does not fit, even with every value spilled"
            raise pressure_error(Liveness(function), shortage.bank, budget, problem)
        return shortage
    if options.check_allocation:
        check_allocation(original, budget.banks())
    if initialises_scratch(function):
        function.blocks[0].instructions[:0] = scratch_prologue(function)
    return None


def _limit(budget: Budget, bank: Bank) -> int:
    return budget.banks()[bank] - budget.spares[bank]


def _spill(liveness: Liveness, budget: Budget) -> Liveness:
    function = liveness.function
    function.spills = []
    budget.agprs = budget.agprs or liveness.peak(AGPR)
    for bank in _REGISTER_BANKS:
        _expect_spills(budget, bank, liveness.peak(bank))
        if bank in budget.split:
            split_tuples(liveness, bank)
            liveness = Liveness(function)
        limit = max(_limit(budget, bank) - budget.slack[bank], 0)
        if liveness.peak(bank) <= limit:
            continue
        refusal = None
        if function.no_spills or _limit(budget, bank) <= 0:
            problem = "asserts no spills, but does not fit" if function.no_spills else "does not fit"
            refusal = pressure_error(liveness, bank, budget, problem)
        function.spills += spill(liveness, bank, limit, budget.banks()[AGPR] - budget.slack[AGPR])
        if refusal and function.spills:
            raise refusal
        if bank is SGPR and function.spills:  # their lanes will need a VGPR
            budget.spares[VGPR] = budget.spares[VGPR] or 1
        liveness = Liveness(function)
    return liveness


def _expect_spills(budget: Budget, bank: Bank, peak: int) -> None:
    """Where spills are certain, a few more cost less than the attempts that would find them needed."""
    size = budget.banks()[bank]
    if budget.slack[bank] or bank is AGPR:
        return
    if peak > 2 * size:
        budget.slack[bank] = size // 4
    elif peak > size and bank is SGPR and not budget.function.no_spills:
        budget.slack[bank] = size * budget.gaps[bank] // ADDRESSABLE[bank]
        budget.split.add(bank)


def _assign(liveness: Liveness, budget: Budget) -> Shortage | None:
    function, sizes = liveness.function, budget.banks()
    groups, hints = coalesce(liveness, budget.hoists_copies), register_hints(function)
    counts = {bank: liveness.peak(bank) and number_slots(groups, bank) for bank in (Bank.LANE, Bank.SCRATCH)}
    for bank in _REGISTER_BANKS:
        count = _pack(liveness, groups, bank, budget, hints)
        if count is None:
            spilled = any(each.source is bank for each in function.spills)
            return Shortage(bank, _limit(budget, bank) - liveness.peak(bank), spilled)
        counts[bank] = count
    # Inputs stay where they arrived until the moves at the entry are done.
    counts[SGPR] = max(counts[SGPR], USER_SGPRS + len(function.inputs.keys() & WORKGROUP_IDS))
    counts[VGPR] = max(counts[VGPR], 1)
    mover = Mover(function, counts, lane_vgprs=max(sizes[VGPR] // 8, 1))
    unwanted_copies = rewrite(liveness, mover)
    for bank, needed in mover.needs.items():
        if needed > sizes[bank]:
            return Shortage(bank, spares=max(needed - counts[bank], 1))
    if unwanted_copies:
        raise unwanted_copies
    function.scratch_bytes = mover.scratch_bytes
    return None


def _pack(
    liveness: Liveness, groups: Groups, bank: Bank, budget: Budget, hints: dict[Value, int]
) -> int | None:
    """Gaps between tuples should not cost a wave of occupancy, so a tighter fit is tried first."""
    limit = _limit(budget, bank)
    if bank is VGPR and not liveness.function.spills:
        tight = budget.at_same_occupancy(liveness.peak(bank) + 1)
        if tight < limit and (count := pack(liveness, groups, bank, tight, hints)):
            return count
    return pack(liveness, groups, bank, limit, hints)
