"""Changes of layout that gfx950 makes in registers, by swapping an upper lane bit for a local digit."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from wavec.dialect.layout import Digit, Layout, log2
from wavec.machine.targets import Target

_SWAPPED_BITS = (4, 5)  # of the lane


class Swap(NamedTuple):
    bit: int
    digit: Digit  # which the bit stands for afterwards

    def applied(self, layout: Layout) -> Layout:
        return replace(layout, lanes=(*layout.lanes[: self.bit], self.digit, *layout.lanes[self.bit + 1 :]))


def in_words(layout: Layout, element_bits: int) -> Layout:
    """With chunks of at most one register, which is what a swap moves."""
    return layout.with_vector(layout.vector[: log2(32 // element_bits)])


def swapped_layouts(layout: Layout, element_bits: int, target: Target) -> Iterator[tuple[Layout, list[Swap]]]:
    """Each layout that swaps can reach, with those swaps. The fewest come first."""
    if target.generation < 4 or element_bits not in (8, 16, 32) or None in layout.lanes:
        return
    words = in_words(layout, element_bits)
    if element_bits << len(words.vector) < 32:
        return
    reached: list[tuple[Layout, list[Swap]]] = [(words, [])]
    for start, swaps in reached:
        free = [digit for digit in start.local_digits() if digit not in words.vector]
        bits = [bit for bit in _SWAPPED_BITS if all(bit != done.bit for done in swaps)]
        for swap in itertools.starmap(Swap, itertools.product(bits, free)):
            reached.append((swap.applied(start), [*swaps, swap]))
            yield reached[-1]


def swaps_between(source: Layout, wanted: Layout, element_bits: int, target: Target) -> list[Swap]:
    """Empty if there are none that would do."""
    first = _SWAPPED_BITS[0]
    if source.lanes[:first] != wanted.lanes[:first] or source.waves != wanted.waves:
        return []
    found = swapped_layouts(source, element_bits, target)
    return next((swaps for layout, swaps in found if layout.lanes == wanted.lanes), [])
