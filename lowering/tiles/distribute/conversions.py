"""Lowers the changes of layout that stay within a wave."""

import functools
import itertools
from collections.abc import Sequence

from wavec.dialect import ops, types
from wavec.dialect.build import value
from wavec.dialect.layout import Coordinate, Digit, Layout, layout_of, moved, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import lanes, vectors
from wavec.lowering.tiles.distribute.fragments import Fragment, of_elements
from wavec.lowering.tiles.distribute.thread import Thread, lower
from wavec.lowering.tiles.shuffles import dealt_along_rows, undecided_digits
from wavec.lowering.tiles.swaps import Swap, in_words, swaps_between


@lower.register
def _convert(op: ops.Convert, thread: Thread) -> Fragment:
    """Swaps lane bits, or else shuffles. Users regroup the chunks as they need."""
    tile, bits = op.tile, types.bits_of(op.result)
    fragment, layout, wanted = thread.fragments[tile], layout_of(tile), layout_of(op.result)
    for swap in swaps_between(layout, wanted, bits, thread.target) if layout.lanes != wanted.lanes else ():
        fragment, layout = _swapped(fragment, in_words(layout, bits), swap), swap.applied(layout)
    if layout.threads == wanted.threads:
        return fragment
    dealt = dealt_along_rows(layout, wanted)
    fragment = _shuffled(thread, fragment, layout, dealt)
    if dealt.lanes == wanted.lanes:
        return fragment

    def spread(at: Coordinate) -> ir.Value:
        position, own = _split(at, [digit for digit in dealt.lanes if digit not in wanted.lanes])
        return lanes.from_row(fragment.at(own), position)

    return of_elements(wanted, spread)


def _split(at: Coordinate, lane_digits: Sequence[Digit | None]) -> tuple[int, Coordinate]:
    """The lane that holds an element, and what thread 0 holds in the same register."""
    lane = 0
    for bit, digit in enumerate(lane_digits):
        if digit and at[digit.axis] & digit.step:
            lane, at = lane | 1 << bit, with_axis(at, digit.axis, at[digit.axis] - digit.step)
    return lane, at


def _shuffled(thread: Thread, fragment: Fragment, source: Layout, wanted: Layout) -> Fragment:
    """Each thread asks the lane that has an element for each register that it may be in."""
    lane_bits = {digit: 1 << bit for bit, digit in enumerate(source.lanes) if digit}
    stays = all(own in (None, new) for own, new in zip(source.lanes, wanted.lanes, strict=True))
    first_lane = thread.weighted([lane_bits.get(digit, 0) if digit else 0 for digit in wanted.threads])
    rank = len(source.shape)

    def chosen(at: Coordinate, undecided: list[Digit]) -> ir.Value:
        if undecided:
            digit, *others = undecided
            is_set = scalars.compare(
                "ne", scalars.binary("andi", thread.id, 1 << wanted.threads.index(digit)), 0
            )
            return scalars.choose(
                is_set, chosen(moved(at, digit.coordinate(rank)), others), chosen(at, others)
            )
        distance, at = _split(at, source.lanes)
        return (
            fragment.at(at) if stays else lanes.from_lane(fragment.at(at), scalars.add(first_lane, distance))
        )

    return of_elements(wanted, functools.partial(chosen, undecided=undecided_digits(source, wanted)))


def _swapped(fragment: Fragment, words: Layout, swap: Swap) -> Fragment:
    rank, word, leaving = len(words.shape), types.integer(32), words.lanes[swap.bit]
    assert leaving is not None
    pair_type, unset = ir.Type.parse("!llvm.struct<(i32, i32)>"), ir.BoolAttr.get(False)
    count = len(words.chunk_offsets)

    def word_at(at: Coordinate) -> ir.Value:
        source, start = vectors.run_of([fragment.find(moved(at, offset)) for offset in words.chunk_offsets])
        return vectors.elements(vectors.bitcast(source, word))[start // count]

    parts = {}
    for first in words.chunks:
        if first[swap.digit.axis] & swap.digit.step:
            continue
        operands = [word_at(first), word_at(moved(first, swap.digit.coordinate(rank)))]
        pair = value(f"rocdl.permlane{1 << swap.bit}.swap", operands, pair_type, fi=unset, boundControl=unset)
        for position, at in enumerate((first, moved(first, leaving.coordinate(rank)))):
            parts[at] = value("llvm.extractvalue", [pair], word, position=(position,))
    swapped = value("vector.from_elements", list(parts.values()), vectors.vector_type(len(parts), word))
    whole, ats = vectors.bitcast(swapped, fragment.element), itertools.product(parts, words.chunk_offsets)
    return Fragment(
        fragment.element, {moved(*at): (whole, index) for index, at in enumerate(ats)}.__getitem__
    )
