"""Arrangements of LDS for random accesses, with conflicts counted lane by lane from the model's phases."""

import random
from collections import Counter

import numpy as np
import pytest

from wavec.dialect.layout import LANE_BITS, SharedLayout, digits, log2, row_major_digits
from wavec.emulator.timing.parameters import LDS_WRITE_BANKS, WIDE_READ_PHASES
from wavec.lowering.tiles import banks as search
from wavec.lowering.tiles.banks import Pattern, arrange

pytestmark = pytest.mark.parametrize("seed", range(25))


def random_problem(seed, count):
    """The arguments of `arrange` for `count` accesses: a read, then a write."""
    rng = random.Random(seed)
    shape, bits = rng.choice([(64, 64), (32, 128), (128, 32), (96, 64)]), rng.choice([8, 16, 32])
    piece = rng.choice([4, 8, 16])
    run = tuple(digits(shape, 1)[: log2(8 * piece // bits)])
    free = [digit for digit in row_major_digits(shape) if digit not in run]
    patterns = tuple(Pattern(tuple(rng.sample(free, LANE_BITS)), piece, n == 0, 1) for n in range(count))
    return shape, bits, run, patterns, rng.choice([32, 64])


def conflicts(layout, patterns, read_banks):
    extra = 0
    for lanes, piece, reading, _ in patterns:
        banks, phases = read_banks if reading else LDS_WRITE_BANKS, {}
        for lane in range(64):
            is_wide_read = reading and piece == 16
            phase = (
                (lane // 32, WIDE_READ_PHASES[banks][lane // 4 % 8])
                if is_wide_read
                else lane * piece // (4 * banks)
            )
            at = np.sum([digit.coordinate(2) for digit in lanes] * (lane >> np.arange(6)[:, None] & 1), 0)
            first = layout.offset(tuple(at.tolist())) // 32
            phases.setdefault(phase, set()).update(range(first, first + piece // 4))
        extra += sum(max(Counter(word % banks for word in words).values()) - 1 for words in phases.values())
    return extra


def test_elements_do_not_overlap_and_runs_stay_whole_and_aligned(seed):
    shape, bits, run, *_ = problem = random_problem(seed, 2)
    found = arrange(*problem)
    for layout in found:
        offsets = np.array(list(map(layout.offset, np.ndindex(shape)))).reshape(-1, 1 << len(run))
        assert np.diff(np.sort(offsets, None)).min() >= bits
        assert offsets.max() + bits <= 8 * layout.bytes
        assert (np.diff(offsets) == bits).all()
        assert (offsets[:, 0] % (bits << len(run)) == 0).all()
    assert found.swizzled.bytes == offsets.size * bits // 8


def test_a_lone_access_meets_no_conflict(seed):
    *_, patterns, banks = problem = random_problem(seed, 1)
    assert conflicts(arrange(*problem).padded, patterns, banks) == 0


def test_two_accesses_do_no_worse_than_in_row_major_order(seed):
    shape, bits, _, patterns, banks = problem = random_problem(seed, 2)
    plain = conflicts(SharedLayout.row_major(shape, bits), patterns, banks)
    assert conflicts(arrange(*problem).padded, patterns, banks) <= plain


def test_a_direct_load_finds_no_padding_within_its_bytes(seed):
    _, bits, _, patterns, _ = problem = random_problem(seed, 1)
    size = 64 * patterns[0].piece_bytes
    layout, count = arrange(*problem, size).padded, log2(8 * size // bits)
    assert list(map(layout.weight, layout.order[:count])) == [bits << power for power in range(count)]


def test_the_bound_on_conflicts_ends_no_search_too_soon(seed, monkeypatch):
    shape, bits, run, patterns, banks = random_problem(seed, 1)
    problem = shape, bits, run, patterns, banks, 2048
    bounded = arrange(*problem)
    monkeypatch.setattr(search, "_fewest_cycles", lambda *_: 0)
    assert arrange.__wrapped__(*problem) == bounded
