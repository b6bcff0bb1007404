"""Which moves of data are cheaper by shuffles within a wave than through LDS, where they cost a barrier."""

from wavec.dialect.layout import Digit, Layout
from wavec.dialect.ops import WIDEST_ACCESS

_DETOUR_COST = 16  # of a barrier and a round trip to LDS, in shuffles
_WIDEST_READ = WIDEST_ACCESS // 4  # registers


def beats_lds(shuffles: int, writes: int, reads: int) -> bool:
    return shuffles <= writes + reads + _DETOUR_COST


def undecided_digits(source: Layout, wanted: Layout) -> list[Digit]:
    """Those that choose among a thread's registers in `source`, and that threads disagree on in `wanted`."""
    return [digit for digit in source.local_digits() if digit in wanted.threads]


def can_shuffle(source: Layout, wanted: Layout, element_bits: int) -> bool:
    """Whether each wave already holds all that it wants, and that is little."""
    if 1 < element_bits < 8 or any(
        own and own != new for own, new in zip(source.waves, wanted.waves, strict=True)
    ):
        return False
    count = wanted.elements_per_thread
    registers = [each * element_bits // 32 // _WIDEST_READ for each in (source.elements_per_thread, count)]
    return beats_lds(count << len(undecided_digits(source, wanted)), *registers)
