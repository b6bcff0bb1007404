"""Steps that find each lane's address, and steps that check it against its space's bounds."""

from wavec.emulator.core.global_races import check_workgroup_races
from wavec.emulator.core.jit import (
    Record,
    address_of,
    dwords,
    dwords_at,
    fail,
    helper,
    qwords,
    qwords_at,
    region_at,
    routine,
    worker_at,
)
from wavec.emulator.core.lds import check_lds, stage
from wavec.emulator.instruction import M0
from wavec.emulator.layout import (
    EXEC_SLOT,
    LDS_APERTURE,
    OUTSIDE,
    REGION_BYTES,
    SCRATCH_APERTURE,
    TRACE_ACCESS,
    WAVE,
    Access,
    Fault,
    Queue,
    slot_of,
)

_DWORD = 0xFFFFFFFF
_WORDS_SLOT = slot_of("words")
_SWIZZLED, _ADDS_LANE, _DATA_FORMAT = 1 << 31, 1 << 23, 15 << 15


@routine("low high base offset size")
def plain_addresses(wave: Record, step: Record) -> None:
    """A row of low dwords and one of high ones, plus a scalar qword and a constant."""
    low, high, enabled = dwords(wave, step.low), dwords(wave, step.high), qwords(wave, EXEC_SLOT)[0]
    base, size = qwords(wave, step.base)[0] + step.offset, step.size
    addresses, room = wave.addresses, wave.room
    for lane in range(64):
        addresses[lane] = base + low[lane] + (high[lane] << 32)
        room[lane] = size if enabled >> lane & 1 else -1


@helper(WAVE, int, int)
def _scratch_address(wave: Record, base: int, offset: int) -> int:
    """A flat address. Hardware interleaves the lanes, so `base` counts 64 bytes for each byte of one."""
    own = (SCRATCH_APERTURE << 32) + wave.number * worker_at(wave.worker).scratch_bytes * 64
    return int((SCRATCH_APERTURE << 32) + ((((base - own) >> 6) + offset) & _DWORD))


@routine("base")
def scratch_addresses(wave: Record, step: Record) -> None:
    for lane in range(64):
        wave.addresses[lane] = _scratch_address(wave, qwords(wave, step.base)[0], wave.addresses[lane])


@routine("descriptor indices offsets scalar_offset offset size unit indexed")
def buffer_addresses(wave: Record, step: Record) -> None:
    """Each `unit` bytes are in or out of range together."""
    descriptor, enabled = dwords(wave, step.descriptor), qwords(wave, EXEC_SLOT)[0]
    indices, offsets = dwords(wave, step.indices), dwords(wave, step.offsets)
    addresses, room = wave.addresses, wave.room
    scalar_offset = dwords(wave, step.scalar_offset)[0]
    base = (qwords(wave, step.descriptor)[0] & (1 << 48) - 1) + scalar_offset
    stride, records, size = descriptor[1] >> 16 & 0x3FFF, descriptor[2], step.size
    structured, whole_units, constant = step.indexed != 0 and stride != 0, -step.unit, step.offset
    limit = records - scalar_offset * worker_at(wave.worker).bounds_count_scalar_offset
    for lane in range(64):
        offset = (offsets[lane] + constant) & _DWORD
        addresses[lane] = base + ((offset + indices[lane] * stride) & _DWORD)
        in_range = size * (indices[lane] < records) if structured else min(max(limit - offset, 0), size)
        room[lane] = in_range & whole_units if enabled >> lane & 1 else -1
    swizzled, adds_lane = descriptor[1] & _SWIZZLED, descriptor[3] & _ADDS_LANE
    if swizzled and adds_lane and base >> 32 == 0:
        for lane in range(64):  # the private segment's descriptor
            addresses[lane] = _scratch_address(
                wave, base + (SCRATCH_APERTURE << 32), offsets[lane] + constant
            )
            room[lane] = size if enabled >> lane & 1 else -1
    elif enabled and (swizzled or adds_lane or (records and not descriptor[3] & _DATA_FORMAT)):
        fail(wave, Fault.DESCRIPTOR, -1, descriptor[1], descriptor[3], 0)


@routine("base scalar_offset offset size is_buffer")
def scalar_addresses(wave: Record, step: Record) -> None:
    """Makes a scalar access that of lane 0."""
    base, offset = qwords(wave, step.base)[0], (dwords(wave, step.scalar_offset)[0] & ~3) + (step.offset & ~3)
    size = step.size
    if offset < 0:
        fail(wave, Fault.NEGATIVE_OFFSET, -1, offset, 0, 0)
    if step.is_buffer:
        stride = max(base >> 48 & 0x3FFF, 1)
        size = min(max(dwords(wave, step.base)[2] * stride - offset, 0), size) & ~3
        base &= (1 << 48) - 1
    for lane in range(64):
        wave.room[lane] = -1
    wave.addresses[0], wave.room[0] = (base & ~3) + offset, size


@routine()
def require_swaps_in_range(wave: Record, step: Record) -> None:
    for lane in range(64):
        if wave.room[lane] == 0:
            fail(wave, Fault.UNDEFINED_SWAP, lane, 0, 0, 0)


@routine()
def record_addresses(wave: Record, step: Record) -> None:
    worker = worker_at(wave.worker)
    entry = qwords_at(worker.accesses + 8 * TRACE_ACCESS * worker.access_count)
    entry[0], entry[1], entry[2] = wave.number, 0, wave.scalars[M0]
    for lane in range(64):
        entry[1] |= (wave.room[lane] > 0) << lane
        entry[3 + lane] = wave.addresses[lane]
    worker.access_count += 1


@helper(WAVE, int, int, int)
def find_region(wave: Record, start: int, end: int, access: int) -> int:
    """The address of a region that allows the access, or 0."""
    worker = worker_at(wave.worker)
    for index in range(worker.region_count):
        region = region_at(worker.regions + index * REGION_BYTES)
        if region.start <= start <= end <= region.end and (region.writable or access == Access.READ):
            return int(worker.regions + index * REGION_BYTES)
    return 0


@helper(WAVE, int, int)
def _allow_overhang(wave: Record, lane: int, access: int) -> bool:
    """An atomic on a narrower value works on the aligned word round it, which may reach past the array."""
    address, outside = wave.addresses[lane], 0
    is_allowed = access == Access.ATOMIC or (
        access == Access.READ and worker_at(wave.worker).loads_whole_words
    )
    if wave.room[lane] != 4 or address & 3 or not is_allowed:
        return False
    for byte in range(4):
        outside |= 0 if find_region(wave, address + byte, address + byte + 1, access) else 255 << 8 * byte
    if outside == _DWORD:
        return False
    wave.outside[lane], wave.overhangs = outside, True
    if access == Access.READ:
        wave.words[lane] = dwords_at(address)[0] & ~outside | OUTSIDE & outside
        wave.addresses[lane] = address_of(wave) + _WORDS_SLOT + 8 * lane
    return True


@routine("access size data reaches_lds reaches_scratch")
def check_memory(wave: Record, step: Record) -> None:
    """Checks flat addresses, and turns them into the host's."""
    worker = worker_at(wave.worker)
    addresses, room = wave.addresses, wave.room
    wave.bias, wave.overhangs = 0, False
    if step.access == Access.WRITE and not wave.first_store and wave.stamp & 3 != Queue.SMEM:
        wave.first_store = wave.stamp
    lowest, highest = 1 << 62, 0
    for lane in range(64):
        lowest = min(lowest, addresses[lane] if room[lane] > 0 else 1 << 62)
        highest = max(highest, min(addresses[lane], 1 << 62) + room[lane] if room[lane] > 0 else 0)
    wave.region = find_region(wave, lowest, highest, step.access)
    if wave.region and not worker.global_races:
        return
    lds_lanes = 0
    for lane in range(64):
        address, size = addresses[lane], room[lane]
        offset, wave.outside[lane] = address & _DWORD, 0
        if size <= 0:
            continue
        if address >> 32 == SCRATCH_APERTURE and step.reaches_scratch:
            if offset + size > worker.scratch_bytes:
                fail(wave, Fault.SCRATCH_BOUNDS, lane, offset, size, 0)
            addresses[lane] = wave.scratch + lane * worker.scratch_bytes + offset
        elif address >> 32 == LDS_APERTURE and step.reaches_lds:
            addresses[lane], wave.offsets[lane], lds_lanes = (
                worker.lds + offset,
                offset,
                lds_lanes | 1 << lane,
            )
        else:
            found = find_region(wave, address, address + size, step.access)
            wave.region = found or wave.region
            if not found:
                if not _allow_overhang(wave, lane, step.access):
                    fail(wave, Fault.GLOBAL_BOUNDS, lane, address, size, step.access)
            elif worker.global_races:
                shadow = region_at(found).shadow + 12 * (address - region_at(found).start)
                check_workgroup_races(wave, step.access, lane, address, size, shadow)
    if lds_lanes:
        wave.lanes = lds_lanes
        stage(wave, step.data, step.size)
        check_lds(wave, step.access, step.size)
