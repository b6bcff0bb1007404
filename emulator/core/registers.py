"""Checks each instruction's registers for missing waits and wait states.

The outcome depends only on the path that a wave has taken. So a worker remembers the paths that it has
checked, by a hash at each branch, and a wave that follows one leaves just the marks that outlive its block.
"""

from wavec.emulator.core.jit import Record, fail, helper, inlined, qwords_at, tolerate, use_at, worker_at
from wavec.emulator.layout import (
    CHECKED_PATHS,
    HIDING_PASSES,
    INSTRUCTION,
    MODE,
    PAUSE_WAIT_STATES,
    ROLES,
    STAMP_NUMBER,
    USE,
    USE_BYTES,
    VSKIP_BIT,
    WAVE,
    Fault,
    Pattern,
)


@helper(WAVE, USE, int)
def _check_wait_states(wave: Record, probe: Record, register: int) -> None:
    mark, worker = use_at(wave.marked_by[register]), worker_at(wave.worker)
    cell = mark.role * ROLES + probe.role + (mark.chain == probe.chain)
    marked_at = wave.marked_until[register] - mark.lifetime
    needed, present = qwords_at(worker.wait_states)[cell], wave.clock - marked_at
    if present >= needed:
        return
    least, pattern = qwords_at(worker.tolerated_wait_states)[cell], Pattern.FEW_WAIT_STATES
    if probe.leeway and mark.leeway and marked_at < wave.paused_at:
        least -= PAUSE_WAIT_STATES + mark.leeway * (mark.end - 1 - register) // (mark.end - mark.first)
        pattern = Pattern.EARLY_MFMA_RESULT
    if present >= least:
        tolerate(
            wave, pattern, Fault.WAIT_STATES, -1, register, wave.marked_in[register], needed << 8 | present
        )
    else:
        fail(wave, Fault.WAIT_STATES, -1, register, wave.marked_in[register], needed << 8 | present)


@helper(WAVE, INSTRUCTION, int)
def _report_load(wave: Record, instruction: Record, register: int) -> None:
    stamp = wave.loaded_by[register]
    queue = stamp & 3
    newer = wave.issued[queue] - (stamp >> STAMP_NUMBER) - (instruction.queue == queue)
    if queue < 2 and wave.passes - wave.loaded_at[register] >= HIDING_PASSES[queue]:
        tolerate(wave, Pattern.LOAD_BEHIND_MFMAS, Fault.MISSING_WAIT, -1, register, stamp, newer)
    else:
        fail(wave, Fault.MISSING_WAIT, -1, register, stamp, newer)


@helper(WAVE, INSTRUCTION)
def _probe(wave: Record, instruction: Record) -> None:
    loaded_by, marked_until, marked_by, done = wave.loaded_by, wave.marked_until, wave.marked_by, wave.done
    clock, place = wave.clock, instruction.probes
    while place < instruction.marks:
        probe, checked = use_at(place), 0
        register = probe.end
        while register > probe.first:  # downwards, since the last register of a mark is the last to be ready
            register -= 1
            stamp = loaded_by[register]
            is_in_flight = stamp > done[stamp & 3] and stamp & 3 != probe.queue
            if is_in_flight and use_at(marked_by[register]).chain != probe.chain:
                _report_load(wave, instruction, register)
            if clock < marked_until[register] and marked_by[register] != checked:
                checked = marked_by[register]
                _check_wait_states(wave, probe, register)
        place += USE_BYTES


@helper(WAVE, INSTRUCTION)
def _mark(wave: Record, instruction: Record) -> None:
    place, current, passes = instruction.marks, wave.current, wave.passes
    while place < instruction.marks_end:
        mark = use_at(place)
        stamp, until, register = wave.stamp if mark.queue >= 0 else 0, wave.clock + mark.lifetime, mark.first
        while register < mark.end:
            wave.loaded_by[register], wave.loaded_at[register] = stamp, passes
            wave.marked_until[register], wave.marked_by[register] = until, place
            wave.marked_in[register] = current
            register += 1
        place += USE_BYTES


@inlined
def check_registers(wave: Record, instruction: Record) -> None:
    if not wave.is_on_checked_path:
        _probe(wave, instruction)
    wave.clock += instruction.wait_states
    wave.passes += instruction.passes
    wave.paused_at = wave.clock if instruction.pauses else wave.paused_at
    if instruction.marks_outlive_block or not wave.is_on_checked_path:
        _mark(wave, instruction)


@helper(WAVE, int)
def follow_path(wave: Record, path: int) -> None:
    """Extends a path by the block that the wave is about to start."""
    path = (path + 2 * wave.next + (wave.scalars[MODE] >> VSKIP_BIT & 1) + 1) * 6364136223846793005
    wave.path = path ^ path >> 29 | 1
    wave.is_on_checked_path = (
        qwords_at(worker_at(wave.worker).checked_paths)[wave.path >> 8 & CHECKED_PATHS - 1] == wave.path
    )


@helper(WAVE)
def end_block(wave: Record) -> None:
    qwords_at(worker_at(wave.worker).checked_paths)[wave.path >> 8 & CHECKED_PATHS - 1] = wave.path
    wave.iteration += wave.next <= wave.current
    follow_path(wave, wave.path)
