"""One compute unit's queues to the LDS and to global memory.

Each stage serves requests in order, so a request's whole course is known when it is issued.
"""

from typing import Any

import numpy as np

from wavec.emulator.timing.caches import Reuse, touch
from wavec.emulator.timing.compiled import compiled
from wavec.emulator.timing.costs import Kind, Records
from wavec.emulator.timing.parameters import (
    L1_BYTES_PER_CYCLE,
    L2_LINE,
    L2_WRITE,
    LDS_QUEUE,
    MEMORY_QUEUE,
    NARROW_ACCESS,
    SIMDS,
    WIDE_ACCESS,
    Hardware,
)
from wavec.emulator.timing.placement import Integers
from wavec.targets import WAVE_SIZE

Record = Any  # a row of a structured array

STAGES = ("lds", "l1", "l2", "fabric", "hbm", "atomics")
_LDS, _L1, _L2, _FABRIC, _HBM, _ATOMICS = range(len(STAGES))
_FLIGHTS = 1024  # more than fit in L1
_ADDRESS_BYTES = 4
_SIZES = ("lds_port", "l1_line")
_LATENCIES = ("lds_latency", "l1_latency", "l2_latency", "last_level_latency", "hbm_latency")

MEMORY = np.dtype(
    [
        *((name, np.int64) for name in _SIZES + _LATENCIES),
        ("rate", np.float64, len(STAGES)),  # of this compute unit's part of each stage
        ("free", np.float64, len(STAGES)),  # when each has served all that it was asked
        ("busy", np.float64, len(STAGES)),
        ("lds_in", np.int64, SIMDS // 2),  # when each pair's port is free
        ("lds_out", np.int64, SIMDS // 2),
        ("lds_queue", np.int64, (SIMDS // 2, LDS_QUEUE)),  # when the latest entries leave
        ("lds_issued", np.int64, SIMDS // 2),
        ("queue", np.int64, MEMORY_QUEUE),
        ("issued", np.int64),
        ("flight_ends", np.float64, _FLIGHTS),
        ("flight_bytes", np.int64, _FLIGHTS),
        ("oldest_flight", np.int64),
        ("next_flight", np.int64),
        ("in_flight", np.int64),
        ("last_load", np.float64),
        ("hbm_share", np.float64),
        ("flight_limit", np.float64),
        ("owed_misses", np.float64),  # misses are averages: an access misses once enough bytes are owed
        ("owed_hbm", np.float64),
        ("dirty", np.float64),  # bytes that L2 has yet to write back
        ("dirty_limit", np.float64),
    ],
    align=True,
)


def idle_memory(hardware: Hardware, reuse: Reuse, share: float) -> Records:
    """`share` is this compute unit's part of the GPU's bandwidth."""
    memory = np.zeros(1, MEMORY)
    for name in _SIZES + _LATENCIES:
        memory[name] = getattr(hardware, name)
    fitted = hardware.calibration
    requests = hardware.l2_channels * hardware.chiplets * fitted.l2_efficiency
    fabric = hardware.per_cycle(hardware.fabric_terabytes * fitted.fabric_efficiency)
    hbm = hardware.per_cycle(hardware.hbm_terabytes * fitted.hbm_efficiency)
    atomics = hardware.per_cycle(hardware.hbm_terabytes * fitted.atomic_efficiency)
    memory["flight_limit"] = hardware.l1_bytes * fitted.l1_in_flight
    share = min(share, 1 / hardware.chiplets)
    memory["rate"] = (1, 1, *(share * rate for rate in (requests, fabric, hbm, atomics)))
    memory["hbm_share"] = reuse.hbm_share
    memory["dirty_limit"] = share * hardware.l2_bytes * hardware.chiplets
    return memory


def moved_bytes(memory: Record) -> dict[str, float]:
    amounts = memory["busy"] * memory["rate"]
    return {
        "l2": L2_LINE * amounts[_L2],
        "fabric": amounts[_FABRIC] + amounts[_ATOMICS],
        "hbm": amounts[_HBM],
    }


@compiled
def lds_room(memory: Record, simd: int) -> int:
    """When a SIMD may next issue an LDS instruction."""
    return int(memory["lds_queue"][simd // 2, memory["lds_issued"][simd // 2] % LDS_QUEUE])


@compiled
def access_lds(memory: Record, simd: int, now: int, cost: Record, access: Record) -> tuple[int, int]:
    """When the wave has sent all its data, and when the access is complete."""
    pair, data = simd // 2, max(cost["bytes"], 4) * cost["accesses"]
    writes, sent, start = cost["kind"] == Kind.LDS_WRITE, now, now
    if writes:
        start = max(now, memory["lds_in"][pair])
        sent = start + (_ADDRESS_BYTES + data) * WAVE_SIZE // memory["lds_port"]
        memory["lds_in"][pair] = sent
    end = int(_serve(memory, _LDS, float(start), float(access["cycles"])))
    if not writes:
        returning = max(end - access["cycles"], memory["lds_out"][pair])
        memory["lds_out"][pair] = returning + data * WAVE_SIZE // memory["lds_port"]
    end = max(end, sent if writes else memory["lds_out"][pair])
    memory["lds_queue"][pair, memory["lds_issued"][pair] % LDS_QUEUE] = end
    memory["lds_issued"][pair] += 1
    return sent, end + memory["lds_latency"]


@compiled
def global_room(memory: Record) -> int:
    """When a vector memory instruction may next be issued."""
    return int(memory["queue"][memory["issued"] % MEMORY_QUEUE])


@compiled
def count_misses(l1: Integers, lines: Integers, access: Record, workgroup: int) -> int:
    """The sampled workgroup stands for others, which have lines of their own."""
    misses = 0
    for place in range(access["first_line"], access["first_line"] + access["line_count"]):
        misses += not touch(l1, lines[place] + (workgroup << 48))
    return misses


@compiled
def access_global(
    memory: Record, now: int, cost: Record, lines: int, misses: int, missed_bytes: float
) -> int:
    """When the access is complete. `misses` of its lines go to L2, and on average `missed_bytes` past it."""
    line_bytes = memory["l1_line"] if cost["kind"] == Kind.LOAD else L2_WRITE
    if cost["kind"] == Kind.SCRATCH:
        lines = misses = cost["bytes"] * WAVE_SIZE // line_bytes
    size = misses * line_bytes
    least = NARROW_ACCESS if cost["bytes"] <= 4 else WIDE_ACCESS
    cycles = max(least, lines * line_bytes // L1_BYTES_PER_CYCLE)
    start = _serve(memory, _L1, max(float(now), _room_in_flight(memory, size)), float(cycles)) - cycles
    memory["queue"][memory["issued"] % MEMORY_QUEUE] = start + cycles
    memory["issued"] += 1

    done = start + cycles + memory["l1_latency"] - NARROW_ACCESS
    if misses:
        requests = size / L2_LINE if cost["kind"] == Kind.LOAD else float(misses)
        done = max(done, _serve(memory, _L2, start, requests) + memory["l2_latency"])
    if cost["kind"] == Kind.LOAD:
        memory["owed_misses"] += size if np.isinf(missed_bytes) else missed_bytes
        if misses:
            done = max(done, _load_past_l2(memory, start, size))
        done = memory["last_load"] = max(done, memory["last_load"])
    elif cost["kind"] == Kind.STORE:
        done = max(done, _write_back(memory, start, size if np.isinf(missed_bytes) else missed_bytes))
    elif cost["kind"] == Kind.ATOMIC:
        done = max(done, _serve(memory, _ATOMICS, start, float(size)) + memory["last_level_latency"])
    if size:
        slot = memory["next_flight"] % _FLIGHTS
        memory["flight_ends"][slot], memory["flight_bytes"][slot] = done, size
        memory["next_flight"] += 1
        memory["in_flight"] += size
    return int(np.ceil(done))


@compiled
def flush(memory: Record, now: int) -> int:
    """When HBM has taken all that was stored, and given what loads still owe."""
    owed = memory["owed_hbm"] + memory["owed_misses"] * memory["hbm_share"]
    _write_back(memory, float(now), 0.0)
    memory["dirty"] += max(0.0, owed)
    if memory["dirty"] == 0:
        return now
    return int(np.ceil(_serve(memory, _HBM, float(now), memory["dirty"])))


@compiled
def _serve(memory: Record, stage: int, now: float, amount: float) -> float:
    cycles = amount / memory["rate"][stage]
    memory["free"][stage] = max(memory["free"][stage], now) + cycles
    memory["busy"][stage] += cycles
    return float(memory["free"][stage])


@compiled
def _room_in_flight(memory: Record, size: int) -> float:
    when = 0.0
    while memory["in_flight"] and memory["in_flight"] + size > memory["flight_limit"]:
        slot = memory["oldest_flight"] % _FLIGHTS
        when = max(when, memory["flight_ends"][slot])
        memory["in_flight"] -= memory["flight_bytes"][slot]
        memory["oldest_flight"] += 1
    return when


@compiled
def _load_past_l2(memory: Record, now: float, size: int) -> float:
    if 2 * memory["owed_misses"] < size:
        return now
    moved = max(float(size), memory["owed_misses"])  # L2 may fetch more than L1 asks for
    memory["owed_misses"] -= moved
    memory["owed_hbm"] += moved * memory["hbm_share"]
    done = _serve(memory, _FABRIC, now, moved) + memory["last_level_latency"]
    if 2 * memory["owed_hbm"] < moved:
        return float(done)
    memory["owed_hbm"] -= moved
    _write_back(memory, now, 0.0)
    return float(max(done, _serve(memory, _HBM, now, moved) + memory["hbm_latency"]))


@compiled
def _write_back(memory: Record, now: float, size: float) -> float:
    """L2 writes back while HBM is idle, or when it is full. Returns when it has room for `size` bytes."""
    idle_since = memory["free"][_HBM]
    written = min(memory["dirty"], max(0.0, now - idle_since) * memory["rate"][_HBM])
    _serve(memory, _HBM, idle_since, written)
    memory["free"][_HBM] = max(memory["free"][_HBM], now)
    memory["dirty"] += size - written
    excess = memory["dirty"] - memory["dirty_limit"]
    if excess <= 0:
        return now
    memory["dirty"] -= excess
    return _serve(memory, _HBM, now, excess)
