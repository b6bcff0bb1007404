"""One compute unit, turn by turn: which wave issues, and why the others do not."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator.timing import memory as queues
from wavec.emulator.timing.accesses import Stream
from wavec.emulator.timing.caches import Reuse, empty_cache
from wavec.emulator.timing.compiled import compiled
from wavec.emulator.timing.costs import Kind, Records
from wavec.emulator.timing.memory import Record
from wavec.emulator.timing.parameters import LGKM_COUNTER, SIMDS, TURN, VM_COUNTER, Hardware
from wavec.emulator.timing.placement import Integers

_NEVER = 1 << 62


class Cause(IntEnum):
    """What a wave spends a cycle on."""

    ISSUE = 0
    MATRIX_PIPE = 1
    VECTOR_PIPE = 2
    ISSUE_PORT = 3  # another wave has this turn's scalar, LDS, memory or branch slot
    LDS_QUEUE = 4
    MEMORY_QUEUE = 5
    LDS_WAIT = 6  # for the LDS or a scalar load
    MEMORY_WAIT = 7
    BARRIER = 8
    NOP = 9
    BRANCH = 10


_WAVE = np.dtype(
    [
        *((name, np.int64) for name in ("ready", "position", "end", "access", "workgroup", "priority")),
        *((name, np.int64) for name in ("packed_ready", "arrived", "vm_issued", "lgkm_issued")),
        ("vm", np.int64, VM_COUNTER),  # when the latest accesses are complete
        ("lgkm", np.int64, LGKM_COUNTER),
    ]
)
_SIMD = np.dtype(
    [
        *((name, np.int64) for name in ("vector_free", "matrix_free")),
        ("operands_read", np.int64),  # when the latest MFMA has read them, and lets LDS accesses issue
        ("scaling_wave", np.int64),  # one more than the number of the wave whose scaled MFMA is running, or 0
    ]
)
_GROUP = np.dtype([("running", np.int64), ("waiting", np.int64)])


class Timing(NamedTuple):
    """The delays that the simulation needs beside each instruction's own."""

    packed_delay: int
    taken_branch: int
    scalar_latency: int
    coherent_latency: int
    turnover: int  # from the end of a workgroup to the start of the next in its place


class Run(NamedTuple):
    cycles: int
    workgroups: int
    spent: Integers  # [instructions, causes]: the waves' cycles
    busy: dict[str, float]  # the cycles for which each queue's stage worked
    moved: dict[str, float]  # the bytes that passed each stage behind L1
    issue_times: Integers  # [resident workgroups, the stream's instructions], of the first round
    progress: Integers  # as each workgroup ends: the cycle, and the instructions issued so far


def simulate(
    stream: Stream, costs: Records, reuse: Reuse, hardware: Hardware, resident: int, count: int, share: float
) -> Run:
    """Run `count` copies of a workgroup, `resident` at a time, on `share` of the GPU's bandwidth."""
    memory = queues.idle_memory(hardware, reuse, share)
    spent = np.zeros((len(costs), len(Cause)), np.int64)
    issue_times = np.zeros((resident, len(stream.instructions)), np.int64)
    waves = np.zeros(resident * (len(stream.instruction_starts) - 1), _WAVE)
    unit = waves, np.zeros(SIMDS, _SIMD), np.zeros(resident, _GROUP), memory
    l1 = empty_cache(hardware.l1_bytes, hardware.l1_line)
    latencies = hardware.scalar_latency, hardware.last_level_latency
    timing = Timing(hardware.packed_delay, hardware.taken_branch, *latencies, hardware.turnover)
    records = spent, issue_times, np.zeros((count, 2), np.int64)
    cycles = _run(stream, costs, reuse.missed_bytes, timing, count, *unit, l1, *records)
    busy = dict(zip(queues.STAGES, memory["busy"][0].tolist(), strict=True))
    return Run(cycles, count, spent, busy, queues.moved_bytes(memory[0]), *records[1:])


@compiled
def _run(
    stream: Stream,
    costs: Records,
    missed_bytes: NDArray[np.float64],
    timing: Timing,
    count: int,
    waves: Records,
    simds: Records,
    groups: Records,
    memories: Records,
    l1: Integers,
    spent: Integers,
    issue_times: Integers,
    progress: Integers,
) -> int:
    instructions, accesses, memory = stream.instructions, stream.accesses, memories[0]
    size, started = len(waves) // len(groups), len(groups)
    for slot in range(started):
        _start(stream, waves, groups, slot, slot, 0)
    order = _arbitrate(waves)
    now, finish, first_simd, issued, ended = 0, 0, 0, 0, 0
    while now < _NEVER:
        rotation, reorder, lds_buses = first_simd, False, 0
        for turn in range(SIMDS):
            simd, ports = (rotation + turn) % SIMDS, 0
            for place in range(simd, len(waves), SIMDS):
                wave, slot = waves[order[place]], order[place] // size
                if wave["ready"] > now:
                    continue
                index = instructions[wave["position"]]
                cost, port = costs[index], _port(costs[index]["kind"])
                until, cause = _earliest(wave, simds[simd], simd, memory, cost)
                is_lds = Kind.LDS_READ <= cost["kind"] <= Kind.LDS_SHUFFLE
                lacks_slot = is_lds and (
                    lds_buses >> simd // 2 & 1 or _is_matrix_turn(simds[simd], order[place], now)
                )
                if until <= now and (ports & port or lacks_slot):
                    until, cause = now + TURN, Cause.ISSUE_PORT
                if until > now:
                    wave["ready"] = _next_turn(until)
                    spent[index, cause.value] += wave["ready"] - now
                    continue

                ports, issued = ports | port, issued + 1
                if wave["workgroup"] < len(groups):
                    issue_times[slot, wave["position"]] = now
                wave["position"] += 1
                kind, until, cause = cost["kind"], now + cost["hold"], Cause.ISSUE
                if kind <= Kind.MATRIX:
                    _issue_vector(wave, order[place], simds[simd], now, cost, timing.packed_delay)
                elif kind == Kind.SCALAR_LOAD:
                    _expect_lgkm(
                        wave,
                        now + (timing.coherent_latency if cost["is_coherent"] else timing.scalar_latency),
                    )
                elif is_lds:
                    lds_buses |= 1 << simd // 2
                    sent, done = queues.access_lds(memory, simd, now, cost, accesses[wave["access"]])
                    _expect_lgkm(wave, done)
                    until, cause, first_simd = max(until, sent), Cause.LDS_QUEUE, simd + 1
                elif Kind.LOAD <= kind <= Kind.SCRATCH:
                    access = accesses[wave["access"]]
                    misses = lines = access["line_count"]
                    if kind == Kind.LOAD:
                        misses = queues.count_misses(l1, stream.lines, access, wave["workgroup"])
                    _expect_vm(
                        wave, queues.access_global(memory, now, cost, lines, misses, missed_bytes[index])
                    )
                    first_simd = simd + 1
                elif kind == Kind.BRANCH and instructions[wave["position"]] != index + 1:
                    until, cause = now + timing.taken_branch, Cause.BRANCH
                elif kind == Kind.PRIORITY:
                    wave["priority"], reorder = cost["priority"], True
                wave["access"] += cost["traced"]
                issuing = cost["delay"] + (0 if kind == Kind.IDLE else TURN)
                wave["ready"] = _next_turn(until) + cost["delay"]
                spent[index, Cause.ISSUE.value] += issuing
                spent[index, Cause.NOP.value if kind == Kind.IDLE else cause.value] += (
                    wave["ready"] - now - issuing
                )

                if kind == Kind.BARRIER or kind == Kind.END:
                    _arrive(
                        instructions, waves[slot * size : (slot + 1) * size], groups[slot], wave, now, spent
                    )
                    if groups[slot]["running"] == 0:
                        finish = now + TURN
                        progress[ended, 0], progress[ended, 1], ended = finish, issued, ended + 1
                        if started < count:
                            _start(stream, waves, groups, slot, started, finish + timing.turnover)
                            started, reorder = started + 1, True
        if reorder:
            order = _arbitrate(waves)
        now = _NEVER
        for place in range(len(waves)):
            now = min(now, waves[place]["ready"])
    return queues.flush(memory, finish)


@compiled
def _start(stream: Stream, waves: Records, groups: Records, slot: int, workgroup: int, now: int) -> None:
    size = len(waves) // len(groups)
    groups[slot]["running"] = size
    for member in range(size):
        wave = waves[slot * size + member]
        wave["position"], wave["end"] = (
            stream.instruction_starts[member],
            stream.instruction_starts[member + 1],
        )
        wave["access"] = stream.access_starts[member]
        wave["workgroup"], wave["ready"], wave["priority"], wave["arrived"] = workgroup, now, 0, _NEVER


@compiled
def _arbitrate(waves: Records) -> Integers:
    """Wave `n` lives on SIMD `n % 4`. Each SIMD's places go by priority, then by age."""
    order = np.arange(len(waves))
    for unsorted in range(SIMDS, len(waves)):
        for place in range(unsorted, SIMDS - 1, -SIMDS):
            before, wave = waves[order[place - SIMDS]], waves[order[place]]
            if (-wave["priority"], wave["workgroup"]) >= (-before["priority"], before["workgroup"]):
                break
            order[place - SIMDS], order[place] = order[place], order[place - SIMDS]
    return order


@compiled
def _port(kind: int) -> int:
    """The issue slot that an instruction takes, as a bit. The vector ALU has a clock of its own."""
    if Kind.SCALAR <= kind <= Kind.SCALAR_LOAD:
        return 1
    if Kind.LDS_READ <= kind <= Kind.LDS_SHUFFLE:
        return 2
    if Kind.LOAD <= kind <= Kind.SCRATCH:
        return 4
    return 8 if kind == Kind.BRANCH else 0


@compiled
def _earliest(wave: Record, pipes: Record, simd: int, memory: Record, cost: Record) -> tuple[int, Cause]:
    """When an instruction can be issued, and what it waits for."""
    kind = cost["kind"]
    if kind <= Kind.MATRIX:
        matrix = 0 if kind == Kind.VECTOR else pipes["matrix_free"]
        if kind == Kind.PACKED:
            matrix = max(matrix, wave["packed_ready"])
        if matrix >= pipes["vector_free"]:
            return matrix, Cause.MATRIX_PIPE
        return pipes["vector_free"], Cause.VECTOR_PIPE
    if Kind.LDS_READ <= kind <= Kind.LDS_SHUFFLE:
        return max(queues.lds_room(memory, simd), _lgkm_reaches(wave, LGKM_COUNTER - 1)), Cause.LDS_QUEUE
    if Kind.LOAD <= kind <= Kind.SCRATCH:
        return max(queues.global_room(memory), _vm_reaches(wave, VM_COUNTER - 1)), Cause.MEMORY_QUEUE
    if kind == Kind.WAIT:
        vm, lgkm = _vm_reaches(wave, cost["vm"]), _lgkm_reaches(wave, cost["lgkm"])
        return (vm, Cause.MEMORY_WAIT) if vm > lgkm else (lgkm, Cause.LDS_WAIT)
    return (_vm_reaches(wave, 0) if kind == Kind.END else 0), Cause.MEMORY_WAIT


@compiled
def _is_matrix_turn(pipes: Record, number: int, now: int) -> bool:
    """Whether the SIMD is reading an MFMA's operands, or loading the scales of another wave's next one."""
    is_scaling = pipes["scaling_wave"] != 0 and pipes["scaling_wave"] != number + 1
    return bool(now < pipes["operands_read"] or (is_scaling and 0 <= pipes["matrix_free"] - now <= TURN))


@compiled
def _issue_vector(
    wave: Record, number: int, pipes: Record, now: int, cost: Record, packed_delay: int
) -> None:
    pipes["vector_free"] = now + cost["hold"]
    if cost["matrix_cycles"]:
        pipes["matrix_free"] = now + cost["matrix_cycles"]
        pipes["operands_read"] = now + 2 * TURN * (cost["hold"] == 2 * TURN)
        pipes["scaling_wave"] = (number + 1) * cost["is_scaled"]
        wave["packed_ready"] = pipes["matrix_free"] + packed_delay


@compiled
def _arrive(
    instructions: NDArray[np.int32], members: Records, group: Record, wave: Record, now: int, spent: Integers
) -> None:
    """A wave reaches a barrier or its end. The others do not wait for one that has ended."""
    wave["ready"] = _NEVER
    if wave["position"] == wave["end"]:
        group["running"] -= 1
    else:
        group["waiting"] += 1
        wave["arrived"] = now
    if group["waiting"] == group["running"]:
        group["waiting"] = 0
        for place in range(len(members)):
            member = members[place]
            if member["arrived"] != _NEVER:
                spent[instructions[member["position"] - 1], Cause.BARRIER.value] += now - member["arrived"]
                member["ready"], member["arrived"] = now + TURN, _NEVER


@compiled
def _expect_vm(wave: Record, done: int) -> None:
    wave["vm"][wave["vm_issued"] % VM_COUNTER] = max(done, _vm_reaches(wave, 0))
    wave["vm_issued"] += 1


@compiled
def _expect_lgkm(wave: Record, done: int) -> None:
    wave["lgkm"][wave["lgkm_issued"] % LGKM_COUNTER] = max(done, _lgkm_reaches(wave, 0))
    wave["lgkm_issued"] += 1


@compiled
def _vm_reaches(wave: Record, count: int) -> int:
    return int(wave["vm"][(wave["vm_issued"] - 1 - count) % VM_COUNTER]) if count < VM_COUNTER else 0


@compiled
def _lgkm_reaches(wave: Record, count: int) -> int:
    return int(wave["lgkm"][(wave["lgkm_issued"] - 1 - count) % LGKM_COUNTER]) if count < LGKM_COUNTER else 0


@compiled
def _next_turn(cycle: int) -> int:
    return (cycle + TURN - 1) & -TURN
