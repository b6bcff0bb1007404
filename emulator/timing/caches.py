"""Reuse between workgroups: replays the accesses of those that share an L2 at one time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator.timing.accesses import Stream
from wavec.emulator.timing.compiled import compiled
from wavec.emulator.timing.costs import Kind, Records
from wavec.emulator.timing.parameters import L2_LINE, Hardware
from wavec.emulator.timing.placement import Integers, Placement

WAYS = 16
_MIXER = 0x2545F4914F6CDD1D  # real sets are picked by a hash too, so strides do not pile up in a few


class Reuse(NamedTuple):
    missed_bytes: NDArray[np.float64]  # that go past L2, in one execution of each instruction
    hbm_share: float  # of the bytes loaded past L2, those that the last-level cache lacks
    necessary_bytes: float  # that the launch would move to and from HBM with perfect caches
    fabric_bytes: float  # that it moves past L2


def empty_cache(size: int, line: int) -> Integers:
    return np.full((size // line // WAYS, WAYS), -1, np.int64)


@compiled
def touch(cache: Integers, line: int) -> bool:
    """Whether the cache holds the line. It does afterwards, as the most recently used of its set."""
    index = ((line >> 6) * _MIXER >> 32) & (len(cache) - 1)
    moved = line
    for way in range(WAYS):
        cache[index, way], moved = moved, cache[index, way]
        if moved == line:
            return True
    return False


def measure_reuse(
    neighbours: Sequence[Stream], share: float, costs: Records, placement: Placement, hardware: Hardware
) -> Reuse:
    """`share` is the neighbours' part of the launch's work."""
    accesses = np.concatenate([stream.accesses for stream in neighbours])
    accesses["first_line"] = np.cumsum(accesses["line_count"]) - accesses["line_count"]
    starts = np.cumsum([0, *np.concatenate([np.diff(stream.access_starts) for stream in neighbours])])
    lines = np.concatenate([stream.lines for stream in neighbours])
    misses = _replay(accesses, starts, lines, costs, empty_cache(hardware.l2_bytes, L2_LINE))

    indexes = accesses["instruction"]
    executions = np.bincount(indexes, minlength=len(costs))
    missed = L2_LINE * np.bincount(indexes, misses, len(costs)) / np.maximum(executions, 1)
    missed[executions == 0] = np.inf  # no neighbour shares what only the sampled workgroup touches

    order = np.argsort(placement.moved_starts)
    bases, sizes = placement.moved_starts[order], placement.sizes[order]
    (rows,) = misses.nonzero()
    owners = np.searchsorted(bases, lines[accesses["first_line"][rows]] + L2_LINE - 1, "right") - 1
    is_store = costs["kind"][indexes[rows]] == Kind.STORE
    loaded, stored = (
        L2_LINE * np.bincount(owners[chosen].clip(0), misses[rows][chosen], len(bases)) / share
        for chosen in (~is_store, is_store)
    )
    first_loads, first_stores = np.minimum(loaded, sizes).sum(), np.minimum(stored, sizes).sum()
    # What is loaded again stays in the last-level cache if it has room for all chiplets' workgroups.
    round_bytes = max(1, L2_LINE * int(misses.sum()) * hardware.chiplets)
    kept = min(1, hardware.last_level_bytes / round_bytes) * (loaded.sum() - first_loads)
    hbm_share = 1 - kept / max(loaded.sum(), 1)
    return Reuse(missed, hbm_share, first_loads + first_stores, loaded.sum() + stored.sum())


@compiled
def _replay(
    accesses: Records, starts: Integers, lines: Integers, costs: Records, cache: Integers
) -> Integers:
    """The misses of each access, with all the waves in step."""
    misses = np.zeros(len(accesses), np.int64)
    for step in range(np.diff(starts).max()):
        for wave in range(len(starts) - 1):
            row = starts[wave] + step
            if row >= starts[wave + 1]:
                continue
            first, kind = accesses[row]["first_line"], costs[accesses[row]["instruction"]]["kind"]
            if kind != Kind.ATOMIC:
                dirty = int(kind == Kind.STORE)  # a line that was loaded has yet to be written back
                for place in range(first, first + accesses[row]["line_count"]):
                    misses[row] += not touch(cache, lines[place] & -L2_LINE | dirty)
    return misses
