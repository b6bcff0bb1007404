"""Gives each group its registers: first fit, in a few orders, with what did not fit going first next time."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from heapq import heappop, heappush
from operator import or_
from typing import NamedTuple

from wavec.machine.budget import WIDEST_LOAD
from wavec.machine.ir import Bank, Value
from wavec.machine.registers import VCC_NUMBER
from wavec.regalloc.groups import Groups
from wavec.regalloc.liveness import Interval, Liveness

_CHUNK = 16
_PATIENCE = 3  # attempts in one order that do not halve what is left over
_EVEN = sum(1 << number for number in range(0, 256, 2))
_VCC = 1 << VCC_NUMBER


class _Timeline:
    """The registers taken at each point, as bit masks, with summaries that make long intervals cheap."""

    def __init__(self, points: int) -> None:
        chunks = points // _CHUNK + 1
        self.at = [0] * (chunks * _CHUNK)
        self.throughout = [0] * chunks  # not repeated in `at`
        self.somewhere = [0] * chunks

    def taken(self, start: int, end: int) -> int:
        first, last = start // _CHUNK, end // _CHUNK
        if first == last:
            return reduce(or_, self.at[start:end], self.throughout[first])
        tail = self.at[last * _CHUNK : end]
        masks = self.at[start : (first + 1) * _CHUNK] + self.somewhere[first + 1 : last] + tail
        return reduce(or_, masks, self.throughout[first] | (self.throughout[last] if tail else 0))

    def take(self, start: int, end: int, registers: int) -> None:
        first, last = start // _CHUNK, (end - 1) // _CHUNK
        at, somewhere = self.at, self.somewhere
        somewhere[first] |= registers
        if first != last:
            somewhere[last] |= registers
            for chunk in range(first + 1, last):
                somewhere[chunk] |= registers
                self.throughout[chunk] |= registers
            for point in range(last * _CHUNK, end):
                at[point] |= registers
            end = (first + 1) * _CHUNK
        for point in range(start, end):
            at[point] |= registers


@dataclass(slots=True)
class _Piece:
    """A group, ready to be placed."""

    shape: list[tuple[int, int, int]]  # each interval's ends, and a mask of the offsets taken during it
    members: list[tuple[Value, int]]
    width: int
    bases: int  # a mask of the registers that offset 0 may have
    hint: int  # and of the one that it should have if it can
    start: int
    end: int


class _Fit(NamedTuple):
    placed: list[tuple[_Piece, int]]  # each with its first register
    left_over: list[_Piece]
    registers: int


# For groups within a block. The first wastes least as a rule, but each fits some banks that no other does.
_LOCAL_ORDERS: tuple[Callable[[_Piece], tuple[int, int]], ...] = (
    lambda piece: (-piece.width, piece.start),
    lambda piece: (piece.start, -piece.width),
    lambda piece: (-piece.width, piece.start - piece.end),
)


def _pieces(groups: Groups, bank: Bank, limit: int, hints: dict[Value, int]) -> list[_Piece]:
    every = {step: sum(1 << base for base in range(0, limit, step)) for step in (1, 2, 4)}
    pieces = []
    seen = set()
    for value, intervals in groups.intervals.items():
        if value.bank is not bank:
            continue
        hint = 1 << hints[value] if value in hints else 0
        if value not in groups.places:
            shape = [(start, end, 1) for start, end in intervals]
            pieces.append(_Piece(shape, [(value, 0)], 1, every[1], hint, intervals[0][0], intervals[-1][1]))
            continue
        group = groups.places[value][0]
        if group in seen:
            continue
        seen.add(group)
        low = min(group.rows)
        width = max(group.rows) - low + 1
        offsets: dict[Interval, int] = {}
        for offset, row in group.rows.items():
            for interval in row:
                offsets[interval] = offsets.get(interval, 0) | 1 << offset - low
        members = [(member, groups.places[member][1] - low) for member in group.members]
        bases = every[group.alignment] << (low - group.phase) % group.alignment
        bases &= (1 << max(limit - width + 1, 0)) - 1
        if hint == _VCC:
            fits = width == len(members) == 2 and group.alignment == 2 and low == group.phase
            hint = hint if fits else 0
        else:
            hint = hint >> groups.places[value][1] - low & bases
        shape = [(start, end, mask) for (start, end), mask in offsets.items()]
        starts, ends = zip(*offsets, strict=True)
        pieces.append(_Piece(shape, members, width, bases, hint, min(starts), max(ends)))
    return pieces


def _shorten(pieces: list[_Piece]) -> int:
    """Intervals meet only where one starts, so the timeline has no other points. Returns its length."""
    points = sorted({start for piece in pieces for start, _, _ in piece.shape})
    for piece in pieces:
        piece.shape = [(bisect_left(points, a), bisect_left(points, b), mask) for a, b, mask in piece.shape]
    return len(points)


def pack(liveness: Liveness, groups: Groups, bank: Bank, limit: int, hints: dict[Value, int]) -> int | None:
    """Sets the register of each value of a bank. Returns how many it took, or None if they do not fit."""
    pieces = _pieces(groups, bank, limit, hints)
    points = _shorten(pieces)
    best: _Fit | None = None
    for local_order in _LOCAL_ORDERS:
        pieces.sort(key=partial(_rank, liveness.starts, local_order))
        fit = _fit_with_retries(pieces, points, limit, local_order is not _LOCAL_ORDERS[0])
        if len(fit.left_over) > limit:  # no order will mend so much
            break
        if not fit.left_over and (best is None or fit.registers < best.registers):
            best = fit
        # A bank that is nearly full is worth another order, if this one left wide gaps.
        if best and (
            best.registers <= limit - WIDEST_LOAD or best.registers <= liveness.peak(bank) + WIDEST_LOAD
        ):
            break
    for piece, base in best.placed if best else ():
        for value, offset in piece.members:
            value.register = base + offset
    return best.registers if best else None


def _fit_with_retries(pieces: list[_Piece], points: int, limit: int, spares_pairs: bool) -> _Fit:
    fewest, patience = len(pieces) + 1, _PATIENCE
    while True:
        fit = _first_fit(pieces, points, spares_pairs)
        patience -= len(fit.left_over) > fewest // 2
        fewest = min(fewest, len(fit.left_over))
        if not (patience and 0 < len(fit.left_over) <= limit):
            return fit
        pieces = fit.left_over + [piece for piece, _ in fit.placed]


def _rank(
    starts: list[int], local_order: Callable[[_Piece], tuple[int, int]], piece: _Piece
) -> tuple[int, ...]:
    """Inputs, then the groups that outlive a block, the widest and longest first, then the others."""
    if piece.hint and piece.start == 0:
        return (0,)
    if piece.end > starts[bisect_right(starts, piece.start)]:
        return 1, -piece.width, piece.start - piece.end
    return 2, *local_order(piece)


def number_slots(groups: Groups, bank: Bank) -> int:
    """Like `pack`, for a bank of single dwords that has no limit."""
    lives = []
    for value in groups.intervals:
        if value.bank is bank:
            group, _ = groups.place(value)
            if value is group.members[0]:
                [intervals] = group.rows.values()
                lives.append((intervals[0][0], intervals[-1][1], group.members))
    slots: list[tuple[int, int]] = []  # by when each is free again
    for start, end, members in sorted(lives, key=lambda life: life[0]):
        number = heappop(slots)[1] if slots and slots[0][0] <= start else len(slots)
        heappush(slots, (end, number))
        for value in members:
            value.register = number
    return len(slots)


def _first_fit(pieces: list[_Piece], points: int, spares_pairs: bool) -> _Fit:
    """With `spares_pairs`, a single register goes beside a taken one, which leaves aligned pairs whole."""
    timeline = _Timeline(points)
    placed, left_over = [], []
    count = 0
    for piece in pieces:
        blocked = 0
        for start, end, offsets in piece.shape:
            taken = timeline.taken(start, end)
            while offsets:
                lowest = offsets & -offsets
                blocked |= taken >> lowest.bit_length() - 1
                offsets ^= lowest
        free = piece.hint & ~blocked or piece.bases & ~blocked
        if not free:
            left_over.append(piece)
            continue
        if spares_pairs and piece.width == 1:
            free = free & (blocked >> 1 & _EVEN | (blocked & _EVEN) << 1) or free
        base = (free & -free).bit_length() - 1
        for start, end, offsets in piece.shape:
            timeline.take(start, end, offsets << base)
        if base + piece.width > count and free & piece.bases:
            count = base + piece.width
        placed.append((piece, base))
    return _Fit(placed, left_over, count)
