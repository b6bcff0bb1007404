"""Runs workgroups: starts their waves, gives them turns, and releases their barriers."""

from wavec.emulator.core.global_races import settle_shared_read
from wavec.emulator.core.jit import (
    Record,
    call_step,
    dwords,
    dwords_at,
    export,
    fail,
    helper,
    instruction_at,
    qwords_at,
    set_host_rounding,
    swap_qword,
    wave_at,
)
from wavec.emulator.core.lds_races import drop_published, has_waited_for_store
from wavec.emulator.core.registers import check_registers, end_block, follow_path
from wavec.emulator.layout import (
    BUDGET,
    COUNTER_LIMITS,
    INSTRUCTION_BYTES,
    LDS_READ,
    LONGEST_HAZARD,
    MODE,
    POISON,
    POLLS,
    SAFE_LEAD,
    STAMP_INSTRUCTION,
    STAMP_NUMBER,
    STAMP_REST,
    STAMP_WAVE,
    STEP_BYTES,
    TURN,
    VECTOR_SLOT,
    VSKIP_BIT,
    WAVE,
    WORKER,
    Fault,
    State,
)

_HOST_ROUNDING = 0xC480  # fesetround's argument over 256, a nibble for each of MODE's codes


@helper(WAVE, WORKER)
def _run_wave(wave: Record, worker: Record) -> None:
    counts, checks, trace, instructions = (
        qwords_at(worker.counts),
        worker.checks,
        worker.trace,
        worker.instructions,
    )
    passed_over, executed = 0, wave.executed
    while wave.turn > 0 and wave.state == State.RUNNING:
        index = wave.next
        instruction = instruction_at(instructions + index * INSTRUCTION_BYTES)
        if instruction.skip:
            wave.next, wave.executed = index + instruction.skip, wave.executed + instruction.skip
            passed_over += instruction.skip
            continue
        wave.current, wave.next = index, index + 1
        wave.executed += 1
        wave.turn -= 1
        if wave.scalars[MODE] >> VSKIP_BIT & instruction.is_vector:
            wave.clock += 1
            continue
        counts[index] += 1
        queue = instruction.queue
        if queue >= 0:
            wave.issued[queue] += 1
            owner = wave.number << STAMP_WAVE | queue
            wave.stamp = wave.issued[queue] << STAMP_NUMBER | index << STAMP_INSTRUCTION | owner
            if queue < 2:  # a full counter holds the next access back
                completed = wave.issued[queue] - COUNTER_LIMITS[queue]
                wave.done[queue] = max(wave.done[queue], completed << STAMP_NUMBER | STAMP_REST)
        if checks:
            check_registers(wave, instruction)
        if trace:
            qwords_at(trace)[worker.trace_length] = index << 4 | wave.number
            worker.trace_length += 1
        rounding = wave.scalars[MODE] >> instruction.rounding & 3 if instruction.rounding >= 0 else 0
        if rounding:
            set_host_rounding((_HOST_ROUNDING >> 4 * rounding & 15) << 8)
        step = instruction.steps
        while step < instruction.steps_end and wave.state != State.FAULTED:
            call_step(wave, step)
            step += STEP_BYTES
        if rounding:
            set_host_rounding(0)
        if instruction.ends_block:
            end_block(wave)
    worker.executed += wave.executed - executed - passed_over
    if wave.executed > worker.max_instructions:
        fail(wave, Fault.INSTRUCTION_LIMIT, -1, 0, 0, 0)


@helper(int, int)
def _poison(address: int, count: int) -> None:
    for index in range(count):
        dwords_at(address)[index] = POISON


@helper(WORKER)
def _start_workgroup(worker: Record) -> None:
    """Takes the next one that no worker has taken."""
    place = qwords_at(worker.cursor)[0]
    while place < worker.workgroup_count and not swap_qword(worker.cursor, place, place + 1):
        place = qwords_at(worker.cursor)[0]
    if place >= worker.workgroup_count:
        return
    worker.place = place
    worker.workgroup = qwords_at(worker.order)[place] if worker.order else place
    worker.turn = 0
    _poison(worker.lds, worker.poisons * worker.lds_bytes >> 2)
    for number in range(worker.wave_count):
        address = worker.waves + number * worker.wave_bytes
        wave, initial = wave_at(address), dwords_at(worker.initial_state + number * 4 * 320)
        _poison(address + VECTOR_SLOT, worker.poisons * 64 * worker.vector_registers)
        _poison(wave.scratch, worker.poisons * 16 * worker.scratch_bytes)
        for index in range(320):
            dwords(wave, 0 if index < 256 else VECTOR_SLOT - 1024)[index] = initial[index]
        rest = worker.workgroup
        for axis in range(3):
            if worker.workgroup_id_registers[axis] >= 0:
                wave.scalars[worker.workgroup_id_registers[axis]] = rest % worker.grid[axis]
            rest //= worker.grid[axis]
        wave.state, wave.next, wave.executed, wave.released_at = State.RUNNING, worker.entry, 0, 0
        wave.clock += LONGEST_HAZARD
        wave.iteration = 0
        follow_path(wave, 0)
        for index in range(POLLS):
            wave.polled[index] = 0


@helper(WORKER)
def _release_barrier(worker: Record) -> None:
    """No wave can run. As on hardware, the barrier does not wait for waves that have ended."""
    work, ended = 0, 0
    for number in range(worker.wave_count):
        wave = wave_at(worker.waves + number * worker.wave_bytes)
        for queue in range(4):
            if wave.state == State.ENDED:
                wave.done[queue] = wave.issued[queue] << STAMP_NUMBER | STAMP_REST
            worker.published[number << STAMP_WAVE | queue] = wave.done[queue]
        owner = number << STAMP_WAVE
        worker.published[owner | LDS_READ] = wave.done[0]
        worker.nearly_published[owner | LDS_READ] = wave.issued[0] << STAMP_NUMBER | STAMP_REST
        worker.nearly_published[owner] = wave.nearly_done
        if wave.state == State.ENDED:
            wave.flat_done[0] = wave.flat_done[1] = wave.done[3]
            ended += 1
        else:
            wave.state = State.RUNNING
        wave.released_at, wave.first_store = wave.executed, 0
        wave.released_with = wave.issued[1] << STAMP_NUMBER | STAMP_REST
        work += wave.executed
    drop_published(worker)
    worker.line_use_count = worker.logged_read_count = 0
    if ended == worker.wave_count:
        for number in range(ended):
            settle_shared_read(wave_at(worker.waves + number * worker.wave_bytes))
        qwords_at(worker.work)[worker.place] = work
        worker.place = -1
        worker.finished += 1


@helper(WORKER)
def _next_wave(worker: Record) -> int:
    """The address of a wave that can run, or 0. Unless strict, waiting for a store lets others catch up."""
    chosen = 0
    for _ in range(worker.wave_count):
        address = worker.waves + worker.turn % worker.wave_count * worker.wave_bytes
        wave = wave_at(address)
        worker.turn += 1
        if wave.state == State.RUNNING:
            is_ahead = not worker.strict and has_waited_for_store(wave)
            if not is_ahead and (not chosen or wave.executed - wave.released_at < SAFE_LEAD):
                return int(address)
            chosen = chosen or address
    worker.turn += chosen != 0
    return chosen


def run(worker: Record) -> None:
    """Runs for a while. It returns early at a fault, at the end of the work or of a traced workgroup."""
    deadline = worker.executed + (TURN if worker.trace else BUDGET)
    worker.idle_polls = worker.news = 0
    while worker.executed < deadline and worker.idle_polls < worker.patience and not worker.failure.fault:
        if worker.place < 0:
            _start_workgroup(worker)
            if worker.place < 0:
                return
        turn = TURN
        if worker.random:  # a linear congruential generator
            worker.random = worker.random * 6364136223846793005 + 1442695040888963407
            worker.turn = worker.random >> 40 & 0xFFFF
            turn = 1 + (worker.random >> 24 & 0xFFF) % (TURN >> (worker.random >> 60 & 7))
        address = _next_wave(worker)
        if address:
            wave_at(address).turn = turn
            _run_wave(wave_at(address), worker)
        else:
            _release_barrier(worker)
            if worker.place < 0 and worker.trace:
                return


export(run, WORKER)
