"""A slow second opinion on waits and barriers, from a trace. It shares no logic with the checks."""

from collections import defaultdict
from functools import cache, reduce
from itertools import permutations
from operator import or_
from typing import NamedTuple

import numpy as np


class Access(NamedTuple):
    unit: str
    fills: frozenset  # registers
    reads: int  # a bit for each byte of LDS
    writes: int


def _lds_bytes(line, addresses, lanes, m0):
    size, offsets = line.access_bytes, [line.number("offset")]
    on = np.flatnonzero(np.unpackbits(np.array([lanes]).view(np.uint8), bitorder="little"))
    if "lds" in line.modifiers:
        starts, size = int(m0) + (16 if size > 4 else 4) * on, max(size, 4)
    elif line.unit == "lds" and len(on):
        starts = addresses[on].astype(np.int64)
    else:
        return 0
    if line.opcode.startswith(("ds_read2", "ds_write2")):
        size //= 2
        offsets = [line.number(f"offset{n}") * size * (64 if "st64" in line.opcode else 1) for n in (0, 1)]
    return _as_bits(tuple((starts[:, None] + offsets).ravel().tolist()), size)


@cache
def _as_bits(starts, size):
    return reduce(or_, (((1 << size) - 1) << start % 2**32 for start in starts), 0)


def _still_in_flight(accesses, wait):
    kept = accesses
    for counter, units in ("vmcnt", {"vmem"}), ("lgkmcnt", {"lds", "smem"}):
        if (count := wait.modifiers.get(counter)) is not None:
            ordered = [access for access in kept if access.unit in units - {"smem"}]
            done = ordered[:-count] if count else [access for access in kept if access.unit in units]
            kept = [access for access in kept if not any(access is other for other in done)]
    return kept


def _held_by_counter(accesses, unit):
    """An access does not issue while its counter is full."""
    own = [access for access in accesses if access.unit == unit]
    is_over = len(own) > {"lds": 15, "vmem": 63}.get(unit, len(own))
    return [access for access in accesses if not (is_over and access is own[0])]


def conflicts(code, traces):
    """Uses of registers in flight, and LDS bytes that unordered accesses share, one of them a write."""
    count, periods = 0, defaultdict(dict)
    for wave, trace in enumerate(traces):
        rows = zip(trace.addresses, trace.lanes, trace.m0, strict=True)
        in_flight, period, reads, writes = [], 0, 0, 0
        for line in (code[index] for index in trace.instructions):
            for access in in_flight:
                is_ordered = access.unit == line.unit != "smem"
                count += len(access.fills & (line.reads if is_ordered else line.reads | line.writes))
            if line.opcode == "s_waitcnt":
                in_flight = _still_in_flight(in_flight, line)
            elif line.opcode in ("s_barrier", "s_endpgm"):
                periods[period][wave] = reads, writes
                period, reads, writes = period + 1, 0, 0
                for access in in_flight:
                    reads, writes = reads | access.reads, writes | access.writes
            elif line.unit in ("lds", "vmem", "smem"):
                touched = 0 if line.unit == "smem" else _lds_bytes(line, *next(rows))
                is_read = line.opcode.startswith("ds_read")
                new = Access(line.unit, line.writes, touched * is_read, touched * (not is_read))
                for old in in_flight if touched else ():
                    if old.unit != new.unit:
                        count += (old.writes & touched | old.reads & new.writes).bit_count()
                in_flight.append(new)
                in_flight = _held_by_counter(in_flight, line.unit)
                reads, writes = reads | new.reads, writes | new.writes
    for waves in periods.values():
        for (_, writes), (other_reads, other_writes) in permutations(waves.values(), 2):
            count += (writes & (other_reads | other_writes)).bit_count()
    return count
