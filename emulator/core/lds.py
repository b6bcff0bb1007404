"""Steps that access LDS. The first sets the wave's `offsets` and `lanes`; the rest check and use them."""

import numpy as np

from wavec.emulator.core.jit import (
    Record,
    address_of,
    copy_bytes,
    dwords,
    fail,
    helper,
    qwords,
    routine,
    tolerate,
    worker_at,
)
from wavec.emulator.core.lds_races import check_lds_races
from wavec.emulator.instruction import M0
from wavec.emulator.layout import (
    EXEC_SLOT,
    LARGEST_LDS,
    POISON,
    STAGED_BYTES,
    WAVE,
    Access,
    Fault,
    Pattern,
    slot_of,
)

_STAGED, _OFFSETS = slot_of("staged"), slot_of("offsets")
_M0_OFFSET = 0x3FFFC


@helper(WAVE, int, int)
def check_lds(wave: Record, access: int, size: int) -> None:
    """Lanes that are off take the offset of one that is on, so that nothing after this need mind them."""
    worker, offsets, lanes = worker_at(wave.worker), dwords(wave, _OFFSETS), wave.lanes
    if lanes != -1:
        stand_in = 0
        for lane in range(64):
            stand_in = offsets[lane] if lanes >> lane & 1 else stand_in
        for lane in range(64):
            offsets[lane] = offsets[lane] if lanes >> lane & 1 else stand_in
    lowest, highest, low_bits = offsets[0], offsets[0], offsets[0]
    for lane in range(64):
        lowest, highest = min(lowest, offsets[lane]), max(highest, offsets[lane])
        low_bits = np.uint32(low_bits | offsets[lane])
    wave.lowest, wave.highest, wave.low_bits = lowest, highest, low_bits
    if lanes and highest + size > worker.lds_bytes:
        for lane in range(64):
            if lanes >> lane & 1 and offsets[lane] + size > worker.lds_bytes:
                fail(wave, Fault.LDS_BOUNDS, lane, offsets[lane], size, 0)
    elif lanes and worker.checks:
        check_lds_races(wave, access, size)


@routine("row offset access size")
def locate_in_lds(wave: Record, step: Record) -> None:
    row, offsets, offset = dwords(wave, step.row), dwords(wave, _OFFSETS), np.uint32(step.offset)
    for lane in range(64):
        offsets[lane] = row[lane] + offset
    wave.lanes = qwords(wave, EXEC_SLOT)[0]
    check_lds(wave, step.access, step.size)


@routine("alignment")
def require_whole_wave(wave: Record, step: Record) -> None:
    """What a transposing read asks of its lanes."""
    for lane in range(64 * (wave.lanes != -1 or wave.low_bits & (step.alignment - 1) != 0)):
        if not wave.lanes >> lane & 1:
            fail(wave, Fault.PARTIAL_EXEC, lane, 0, 0, 0)
        elif wave.offsets[lane] & (step.alignment - 1):
            fail(wave, Fault.MISALIGNED, lane, wave.offsets[lane], step.alignment, 0)


@routine("size")
def expose_lds(wave: Record, step: Record) -> None:
    """Turns `offsets` into the `addresses` that atomics work on."""
    wave.bias, wave.overhangs = worker_at(wave.worker).lds, False
    for lane in range(64):
        wave.addresses[lane] = wave.offsets[lane]
        wave.room[lane] = step.size if wave.lanes >> lane & 1 else -1


@helper(WAVE, int, int)
def stage(wave: Record, data: int, size: int) -> None:
    """Lays each lane's data out as it will lie in memory."""
    rows, staged = dwords(wave, data), dwords(wave, _STAGED)
    for dword in range((size + 3) >> 2):
        for lane in range(64):
            staged[STAGED_BYTES // 4 * lane + dword] = rows[64 * dword + lane]


@routine("data size")
def stage_rows(wave: Record, step: Record) -> None:
    stage(wave, step.data, step.size)


@routine("size")
def stage_from_memory(wave: Record, step: Record) -> None:
    """Lanes out of range give zeros."""
    staged, size = address_of(wave) + _STAGED, step.size
    for lane in range(64):
        available, address = wave.room[lane], wave.addresses[lane]
        if available == 16:
            copy_bytes(staged + STAGED_BYTES * lane, address, 16)
        elif available == 4 == size:
            copy_bytes(staged + STAGED_BYTES * lane, address, 4)
        else:
            wave.staged[2 * lane] = wave.staged[2 * lane + 1] = 0
            copy_bytes(staged + STAGED_BYTES * lane, address, max(available, 0))


@routine("size")
def write_lds(wave: Record, step: Record) -> None:
    staged, lds, lanes, size = address_of(wave) + _STAGED, worker_at(wave.worker).lds, wave.lanes, step.size
    for lane in range(64):
        target, source = lds + wave.offsets[lane], staged + STAGED_BYTES * lane
        if not lanes >> lane & 1:
            continue
        if size == 16:  # a constant size makes the copy one instruction
            copy_bytes(target, source, 16)
        elif size == 8:
            copy_bytes(target, source, 8)
        elif size == 4:
            copy_bytes(target, source, 4)
        else:
            copy_bytes(target, source, size)


@routine("offset size")
def aim_load_at_lds(wave: Record, step: Record) -> None:
    """Lanes whose data would land outside LDS are turned off (CDNA4 manual, 9.1.9.1).

    An M0 beyond any LDS is meant so: it is how Triton masks such a load.
    """
    control, size, lds_bytes = wave.scalars[M0], step.size, worker_at(wave.worker).lds_bytes
    base, stride, offsets = (
        (control & _M0_OFFSET) + step.offset,
        16 if size > 4 else 4,
        dwords(wave, _OFFSETS),
    )
    wave.lanes = qwords(wave, EXEC_SLOT)[0]
    for lane in range(64):
        offsets[lane] = base + lane * stride
    for lane in range(64 * (base < 0 or base + 63 * stride + size > lds_bytes)):
        if wave.lanes >> lane & 1 and offsets[lane] + size > lds_bytes:
            if control == POISON:
                fail(wave, Fault.LDS_BOUNDS, lane, control, size, 0)
            elif base < LARGEST_LDS:
                tolerate(wave, Pattern.LOAD_PAST_LDS, Fault.LDS_BOUNDS, lane, offsets[lane], size, 0)
            wave.lanes &= ~(1 << lane)
            wave.room[lane] = -1


@routine("size")
def check_load_to_lds(wave: Record, step: Record) -> None:
    check_lds(wave, Access.WRITE, step.size)
