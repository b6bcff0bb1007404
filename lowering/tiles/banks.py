"""Orders and pads the digits of an LDS buffer so that its accesses meet no bank conflicts."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from wavec.dialect.layout import LANE_BITS, Digit, SharedLayout, log2, lowest_bit, row_major_digits
from wavec.dialect.ops import WIDEST_ACCESS
from wavec.dialect.types import Shape

_BANK_BYTES = 4
_WRITE_BANKS = 32
_SEARCH_LIMIT = 400  # assignments tried
# The lanes that a 16-byte read serves in one cycle are those spanned, under XOR, by these.
_WIDE_READ_PHASE = {32: (1, 2, 20), 64: (1, 2, 12, 20)}


class Pattern(NamedTuple):
    """The addresses of one kind of LDS instruction."""

    lanes: tuple[Digit | None, ...]
    piece_bytes: int
    reading: bool
    instructions: int


class Arrangement(NamedTuple):
    padded: SharedLayout
    swizzled: SharedLayout  # takes no extra room, but more registers for addresses


class _Phase(NamedTuple):
    """Distinct addresses that one cycle serves, if they all fall in different banks."""

    digits: tuple[Digit, ...]
    addresses: frozenset[int]  # each is a bit mask of `digits`
    piece_bits: int
    row_bits: int
    instructions: int


def _phases(pattern: Pattern, read_banks: int) -> Iterator[_Phase]:
    banks = read_banks if pattern.reading else _WRITE_BANKS
    piece = max(pattern.piece_bytes, _BANK_BYTES)
    basis = [1 << power for power in range(min(log2(banks * _BANK_BYTES // piece), LANE_BITS))]
    if pattern.reading and piece == WIDEST_ACCESS:
        basis = list(_WIDE_READ_PHASE[banks])
    span = [0]
    for vector in basis:
        span += [lane ^ vector for lane in span]
    # Lane bits outside the basis only move a whole phase, which changes no conflict.
    involved = functools.reduce(operator.or_, basis)
    unserved = {lane for lane in range(1 << LANE_BITS) if not lane & ~involved}
    moving = {bit: digit for bit, digit in enumerate(pattern.lanes) if digit and involved >> bit & 1}
    digits = tuple(dict.fromkeys(moving.values()))
    masks = [0]  # of each lane
    for bit in range(LANE_BITS):
        own = 1 << digits.index(moving[bit]) if bit in moving else 0
        masks += [mask | own for mask in masks]
    while unserved:
        first = min(unserved)
        lanes = [lane ^ first for lane in span]
        unserved.difference_update(lanes)
        addresses = frozenset(map(masks.__getitem__, lanes))
        yield _Phase(digits, addresses, piece * 8, banks * _BANK_BYTES * 8, pattern.instructions)


def _conflicts(phases: Sequence[_Phase], weights: dict[Digit, int]) -> int:
    """Extra cycles, among the addresses that the known weights settle."""
    return sum([_extra_cycles(phase, tuple(map(weights.get, phase.digits))) for phase in phases])


@functools.lru_cache(maxsize=1 << 12)
def _extra_cycles(phase: _Phase, weights: tuple[int | None, ...]) -> int:
    offsets = {0: 0}  # for each mask of digits whose weights are known
    for position, weight in enumerate(weights):
        if weight is not None:
            offsets |= {mask | 1 << position: offset + weight for mask, offset in offsets.items()}
    slots = phase.row_bits // phase.piece_bits
    words = {offsets[mask] // phase.piece_bits for mask in phase.addresses.intersection(offsets)}
    taken = [word % slots for word in words]
    return phase.instructions * (max(map(taken.count, set(taken)), default=1) - 1)


def _fewest_cycles(phase: _Phase, stuck: int) -> int:
    """A bound on the extra cycles, if so many of a phase's digits cannot change the bank."""
    words = len(phase.addresses) if phase.piece_bits > 8 * _BANK_BYTES else 0  # narrow pieces may share one
    return phase.instructions * max((words >> len(phase.digits) - max(stuck, 0)) - 1, 0)


@functools.cache
def arrange(
    shape: Shape,
    bits: int,
    first: tuple[Digit, ...],
    patterns: tuple[Pattern, ...],
    banks: int,
    unpadded_bytes: int = 0,
) -> Arrangement:
    """A layout that starts densely with the digits `first`, and has no padding in its first `unpadded_bytes`.

    It searches for the remainder that each digit's weight should leave in a row of banks, and then orders the
    digits so that the least padding gives them those remainders.
    """
    row = banks * _BANK_BYTES * 8
    phases = [phase for pattern in patterns for phase in _phases(pattern, banks)]
    fixed = {digit: bits << power for power, digit in enumerate(first)}
    used = {digit for phase in phases for digit in phase.digits}
    open_digits = [digit for digit in row_major_digits(shape) if digit in used and digit not in fixed]
    granule = max(min(lowest_bit(bits << len(first)), 8 * WIDEST_ACCESS), 8 * _BANK_BYTES)
    remainders = [granule << power for power in range(log2(row // granule))] + [0]

    def packed(wanted: dict[Digit, int]) -> tuple[int, dict[Digit, int], dict[Digit, int]]:
        """The conflicts, the weights, and the remainders that they were meant to leave."""
        wanted = {digit: weight % row for digit, weight in wanted.items()}
        weights = _pack(shape, bits, fixed, wanted, row, 8 * unpadded_bytes)
        return _conflicts(phases, weights), weights, wanted

    best = packed({})
    tries = itertools.count()
    # Without padding, these digits leave no remainder. The conflicts that this forces end the search.
    free = set(row_major_digits(shape)).difference(fixed)
    stuck = sum(row <= bits << len(first) + power < 8 * unpadded_bytes for power in range(len(free)))
    fewest = sum(_fewest_cycles(phase, stuck - len(free.difference(phase.digits))) for phase in phases)

    def search(wanted: dict[Digit, int]) -> None:
        nonlocal best
        if len(wanted) == len(open_digits):
            best = min(best, packed(wanted), key=operator.itemgetter(0))
            return
        # A distinct multiple of the row keeps the trial addresses distinct.
        digit, apart = open_digits[len(wanted)], row << len(wanted) + 8
        trials = [wanted | {digit: apart + remainder} for remainder in remainders]
        scored = [(_conflicts(phases, fixed | trial), trial) for trial in trials]
        for cost, trial in sorted(scored, key=operator.itemgetter(0)):
            if max(cost, fewest) < best[0] and next(tries) < _SEARCH_LIMIT:
                search(trial)

    search({})
    padded = SharedLayout.of_digits(shape, bits, best[1])
    dense = SharedLayout.dense(shape, bits, padded.order)
    flips = tuple((digit, bit) for digit, bit in best[2].items() if bit and dense.weight(digit) >= row)
    return Arrangement(padded, replace(dense, swizzle=flips) if bits == lowest_bit(bits) else dense)


def _pack(
    shape: Shape, bits: int, fixed: dict[Digit, int], remainders: dict[Digit, int], row: int, unpadded: int
) -> dict[Digit, int]:
    weights, span = dict(fixed), bits << len(fixed)
    left = [digit for digit in row_major_digits(shape) if digit not in fixed]

    def padding(digit: Digit) -> int:
        return (remainders[digit] - span) % row if digit in remainders else 0

    while left:
        # A digit that fits here goes before one that would fit anywhere.
        digit = min(left, key=lambda digit: (padding(digit), digit not in remainders))
        weights[digit] = span + (padding(digit) if span >= unpadded else 0)
        span += weights[digit]
        left.remove(digit)
    return weights
