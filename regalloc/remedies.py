"""What the budget gives up after an allocation that did not fit. The mildest remedy comes first."""

from collections.abc import Callable
from typing import NamedTuple

from wavec.machine.budget import HEADROOM, WIDEST_LOAD, Budget
from wavec.machine.ir import AGPR, SGPR, Bank


class Shortage(NamedTuple):
    bank: Bank
    unused: int = 0  # at the peak of the pressure: they were there, but not where a tuple could take them
    spilled: bool = False
    spares: int = 0  # if the values fitted, how many more registers the moves between them needed


def _keep_spares(budget: Budget, shortage: Shortage) -> bool:
    if shortage.spares:
        budget.spares[shortage.bank] = max(budget.spares[shortage.bank] + 1, shortage.spares)
    return shortage.spares > 0


def _split_scalar_tuples(budget: Budget, shortage: Shortage) -> bool:
    """Scalar copies are cheap, and stand outside loops."""
    if applies := shortage.bank is SGPR and SGPR not in budget.split:
        budget.split.add(SGPR)
    return applies


def widen_gaps(budget: Budget, shortage: Shortage) -> bool:
    """The scheduler must then run again. To hide no latency at all costs far more than a few spills do."""
    gaps = budget.gaps[shortage.bank]
    if applies := not shortage.spilled and can_widen_gaps(budget, shortage.bank):
        budget.gaps[shortage.bank] = gaps + WIDEST_LOAD if gaps < HEADROOM // 2 else _widest_gaps(budget)
    return applies


def can_widen_gaps(budget: Budget, bank: Bank) -> bool:
    return budget.gaps[bank] < _widest_gaps(budget)


def _widest_gaps(budget: Budget) -> int:
    return budget.vectors if budget.function.no_spills else HEADROOM if budget.trial else HEADROOM // 2


def _copy_tuples(budget: Budget, shortage: Shortage) -> bool:
    """Where there are spills anyway, a few more cost less than copies in a loop."""
    bank = shortage.bank
    few = min(HEADROOM // 2 + WIDEST_LOAD, budget.banks()[bank] // 4)
    is_left = budget.hoists_copies or bank not in budget.split
    if applies := is_left and not (shortage.spilled and budget.slack[bank] < few):
        budget.split.add(bank)
        budget.hoists_copies = False
    return applies


def _take_more_agprs(budget: Budget, shortage: Shortage) -> bool:
    before = budget.banks()[AGPR]
    if shortage.bank is AGPR:
        budget.agprs = before + WIDEST_LOAD
    return budget.banks()[AGPR] > before


def _spill_more(budget: Budget, shortage: Shortage) -> bool:
    budget.slack[shortage.bank] = max(2 * budget.slack[shortage.bank], shortage.unused + 2, 2)
    return True


# Each changes the budget and returns True, or returns False if it does not apply or is used up.
REMEDIES: tuple[Callable[[Budget, Shortage], bool], ...] = (
    _keep_spares,
    _split_scalar_tuples,
    widen_gaps,
    _copy_tuples,
    _take_more_agprs,
    _spill_more,
)
