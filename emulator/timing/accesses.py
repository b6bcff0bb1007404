"""Reduces the lanes' addresses in a trace to what they cost: LDS cycles, and cache lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator.settings import WaveTrace
from wavec.emulator.timing.compiled import compiled
from wavec.emulator.timing.costs import Kind, Records
from wavec.emulator.timing.parameters import L2_WRITE, LDS_WRITE_BANKS, WIDE_READ_PHASES, Hardware
from wavec.emulator.timing.placement import Integers, Placement
from wavec.targets import WAVE_SIZE

ACCESS = np.dtype(
    [
        ("instruction", np.int32),
        ("cycles", np.int32),  # in the LDS banks
        ("conflicts", np.int32),  # the part of them that conflicts add
        ("line_count", np.int32),
        ("first_line", np.int64),  # an index into the lines
    ],
    align=True,
)


class Stream(NamedTuple):
    """What some waves executed, one after the other."""

    instructions: NDArray[np.int32]
    instruction_starts: Integers  # of each wave, and the end
    accesses: Records  # one for each LDS and vector memory instruction
    access_starts: Integers
    lines: Integers  # the addresses of the L1 lines that loads touch, and of other accesses' requests


def digest(waves: Sequence[WaveTrace], costs: Records, placement: Placement, hardware: Hardware) -> Stream:
    instructions = np.concatenate([wave.instructions for wave in waves])
    indexes = instructions[costs["traced"][instructions]]
    accesses = np.zeros(len(indexes), ACCESS)
    accesses["instruction"] = indexes
    access_starts = np.cumsum([0, *(len(wave.lanes) for wave in waves)])
    banks, phases, lines = hardware.lds_read_banks, _phases(hardware), []
    for wave, first in zip(waves, access_starts, strict=False):
        own = accesses[first : first + len(wave.lanes)]
        addresses, lanes = wave.addresses.view(np.int64), wave.lanes.view(np.int64)
        _count_bank_cycles(own, costs, addresses, lanes, phases, banks)
        lines.append(_find_lines(own, costs, addresses, lanes, placement, hardware.l1_line))
    accesses["first_line"] = np.cumsum(accesses["line_count"]) - accesses["line_count"]
    starts = np.cumsum([0, *(len(wave.instructions) for wave in waves)])
    return Stream(instructions, starts, accesses, access_starts, np.concatenate(lines))


def _phases(hardware: Hardware) -> Integers:
    """The lanes in the order they are served, by whether they write and by their dwords."""
    order = np.tile(np.arange(WAVE_SIZE), (2, 5, 1))
    half = np.repeat(WIDE_READ_PHASES[hardware.lds_read_banks], 4)
    order[0, 4] = np.argsort(np.concatenate([half, half + WAVE_SIZE]), kind="stable")
    return order


@compiled
def _count_bank_cycles(
    accesses: Records, costs: Records, addresses: Integers, lanes: Integers, order: Integers, read_banks: int
) -> None:
    depth, words = np.zeros(WAVE_SIZE, np.int64), np.zeros((WAVE_SIZE, 2 * WAVE_SIZE), np.int64)
    for row in range(len(accesses)):
        access = accesses[row]
        cost = costs[access["instruction"]]
        if cost["kind"] == Kind.LDS_SHUFFLE:
            access["cycles"] = WAVE_SIZE // LDS_WRITE_BANKS
        if cost["kind"] != Kind.LDS_READ and cost["kind"] != Kind.LDS_WRITE:
            continue
        writes = int(cost["kind"] == Kind.LDS_WRITE)
        banks = LDS_WRITE_BANKS if writes else read_banks
        dwords = (cost["bytes"] + 3) // 4
        width = 4 if dwords == 3 else max(dwords, 1)
        together = banks // width
        for part in range(cost["accesses"]):
            for start in range(0, WAVE_SIZE, together):
                depth[:] = 0
                deepest = 1
                for place in range(start, start + together):
                    lane = order[writes, width, place]
                    if lanes[row] >> lane & 1:
                        first = (addresses[row, lane] + cost["offsets"][part]) >> 2
                        for word in range(first, first + dwords):
                            bank, seen = word & (banks - 1), 0
                            while seen < depth[bank] and words[bank, seen] != word:
                                seen += 1
                            if seen == depth[bank]:  # lanes that want the same word share it
                                words[bank, seen] = word
                                depth[bank] += 1
                                deepest = max(deepest, seen + 1)
                access["cycles"] += deepest
                access["conflicts"] += deepest - 1


@compiled
def _find_lines(
    accesses: Records,
    costs: Records,
    addresses: Integers,
    lanes: Integers,
    placement: Placement,
    line_bytes: int,
) -> Integers:
    lines, count = np.empty(len(accesses) * 4 + 2 * WAVE_SIZE, np.int64), 0
    for row in range(len(accesses)):
        cost = costs[accesses[row]["instruction"]]
        if cost["kind"] != Kind.LOAD and cost["kind"] != Kind.STORE and cost["kind"] != Kind.ATOMIC:
            continue
        if count + 2 * WAVE_SIZE > len(lines):
            lines = np.concatenate((lines, lines))
        size = line_bytes if cost["kind"] == Kind.LOAD else L2_WRITE
        first, previous, shift = count, -1, 0
        for lane in range(WAVE_SIZE):
            if lanes[row] >> lane & 1:
                if count == first:
                    array = np.searchsorted(placement.starts, addresses[row, lane], "right") - 1
                    shift = placement.moved_starts[array] - placement.starts[array]
                for end in (0, cost["bytes"] - 1):
                    line = (addresses[row, lane] + shift + end) & -size
                    if line != previous:
                        previous, seen = line, count - 1
                        while seen >= first and lines[seen] != line:
                            seen -= 1
                        if seen < first:
                            lines[count] = line
                            count += 1
        accesses[row]["line_count"] = count - first
    return lines[:count].copy()
