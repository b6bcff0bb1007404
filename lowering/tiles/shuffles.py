"""Which moves of data are cheaper by shuffles within a wave than through LDS, where they cost a barrier."""

from wavec.dialect.layout import Digit, Layout, padded
from wavec.dialect.ops import WIDEST_ACCESS

_DETOUR_COST = 16  # of a barrier and a round trip to LDS, in shuffles
_ROW_BITS = 4
_WIDEST_READ = WIDEST_ACCESS // 4  # registers


def beats_lds(shuffles: int, writes: int, reads: int) -> bool:
    return shuffles <= writes + reads + _DETOUR_COST


def undecided_digits(source: Layout, wanted: Layout) -> list[Digit]:
    """Those that choose among a thread's registers in `source`, and that threads disagree on in `wanted`."""
    return [digit for digit in source.local_digits() if digit in wanted.threads]


def dealt_along_rows(source: Layout, wanted: Layout) -> Layout:
    """Where the 16 lanes of a row want the same elements, each can fetch one, and DPP spreads them."""
    if any(wanted.lanes[:_ROW_BITS]):
        return wanted
    dealt = [digit for digit in wanted.local_digits() if digit in source.lanes][:_ROW_BITS]
    return Layout(wanted.shape, (), padded(dealt, _ROW_BITS) + wanted.lanes[_ROW_BITS:], wanted.waves)


def can_shuffle(source: Layout, wanted: Layout, element_bits: int) -> bool:
    """Whether each wave already holds all that it wants, and that is little."""
    if 1 < element_bits < 8 or any(
        own and own != new for own, new in zip(source.waves, wanted.waves, strict=True)
    ):
        return False
    dealt = dealt_along_rows(source, wanted)
    fetches = dealt.elements_per_thread << len(undecided_digits(source, dealt))
    spreads = wanted.elements_per_thread * (dealt.lanes != wanted.lanes)
    accesses = [each.elements_per_thread * element_bits // 32 // _WIDEST_READ for each in (source, wanted)]
    return beats_lds(fetches + spreads // 2, *accesses)  # a move by DPP needs no wait
