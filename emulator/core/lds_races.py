"""Finds races between waves on LDS.

An access is published once it has been waited for and a barrier has followed; until then it is pending.

For each granule of LDS the shadow holds the stamp of the last write that changed it, and a mask of the
accesses since. Each bit of the mask has a plane of stamps: one for each wave and kind of access.
Granules start at 16 bytes, and are split whenever an access would cover only part of one.

Most reads never reach the shadow. One whose span meets that of no pending write only joins a list, from
which it is entered in the shadow if a write meets its span before it is published.
"""

import numpy as np

from wavec.emulator.core.jit import (
    Record,
    address_of,
    bytes_at,
    copy_bytes,
    dwords_at,
    fail,
    helper,
    inlined,
    qwords_at,
    specialised,
    tolerate,
    wave_at,
    words_at,
    worker_at,
)
from wavec.emulator.layout import (
    LDS_READ,
    MAX_WAVES,
    PENDING,
    PENDING_ACCESSES,
    SAFE_LEAD,
    STAGED_BYTES,
    STAMP_OWNER,
    STAMP_WAVE,
    WAVE,
    WORKER,
    Access,
    Fault,
    Pattern,
    Queue,
    slot_of,
)

# The first plane of each kind. A write of the value that is already there harms no reader.
_READS, _SAME_WRITES, _ATOMICS = 0, MAX_WAVES, 2 * MAX_WAVES
_CHANGES = -1
_WAVES = (1 << MAX_WAVES) - 1
_CONFLICTS_WITH_READ = _WAVES << _ATOMICS
_CONFLICTS_WITH_ATOMIC = _WAVES << _READS | _WAVES << _SAME_WRITES
_STAGED, _OFFSETS = slot_of("staged"), slot_of("offsets")
_OFFSETS_BYTES = 4 * 64


@helper(WORKER)
def _granules(worker: Record) -> int:
    return int((worker.lds_bytes + 15 & ~15) >> worker.granule_shift)


@helper(WAVE)
def has_waited_for_store(wave: Record) -> bool:
    """For one that it issued since the last barrier."""
    return bool(0 < wave.first_store <= wave.done[Queue.VMEM.value])


@helper(WAVE, int)
def _is_far_ahead(wave: Record, stamp: int) -> bool:
    """AITER's causal kernels store one tile's results and refill LDS for the next with no barrier between.

    Other waves may still have reads and prefetches of the last tile outstanding. Only time keeps that safe,
    so we allow it only after a wait for such a store, and with a long lead.
    """
    worker = worker_at(wave.worker)
    other = wave_at(worker.waves + ((stamp & STAMP_OWNER) >> STAMP_WAVE) * worker.wave_bytes)
    lead = wave.executed - wave.released_at
    if not has_waited_for_store(wave):
        return False
    if stamp & 3 == LDS_READ:
        return bool(lead - other.read_lds_after >= SAFE_LEAD)
    return bool(
        stamp & 3 == wave.stamp & 3 == Queue.VMEM and stamp <= other.released_with and lead >= SAFE_LEAD
    )


@helper(WAVE, int)
def _is_ordered(wave: Record, stamp: int) -> bool:
    """Whether an earlier access is sure to be over before the current one starts."""
    if stamp <= worker_at(wave.worker).published[stamp & STAMP_OWNER]:
        return True
    queue = Queue.LDS.value if stamp & 3 == LDS_READ else stamp & 3
    is_own = (stamp & STAMP_OWNER) >> STAMP_WAVE == wave.number
    return bool(is_own and (queue == wave.stamp & 3 or stamp <= wave.done[queue]))


@helper(WAVE, int, int, int)
def _report(wave: Record, stamp: int, granule: int, lane: int) -> None:
    """For an earlier access that is not ordered before the current one."""
    worker = worker_at(wave.worker)
    address = granule << worker.granule_shift
    if stamp <= worker.nearly_published[stamp & STAMP_OWNER]:
        pattern = Pattern.READ_ACROSS_BARRIER if stamp & 3 == LDS_READ else Pattern.WRITE_ACROSS_BARRIER
        tolerate(wave, pattern, Fault.LDS_RACE, lane, address, stamp, 0)
    elif (stamp & STAMP_OWNER) >> STAMP_WAVE != wave.number and _is_far_ahead(wave, stamp):
        tolerate(wave, Pattern.EARLY_REFILL, Fault.LDS_RACE, lane, address, stamp, 0)
    else:
        fail(wave, Fault.LDS_RACE, lane, address, stamp, 0)


@helper(WAVE, int, int, int)
def _check_granule(wave: Record, granule: int, plane: int, lane: int) -> None:
    """For an access that is entered in `plane`, or for a write that changes the granule."""
    worker = worker_at(wave.worker)
    shadow, granules = qwords_at(worker.shadow), _granules(worker)
    writer, since = shadow[2 * granule], shadow[2 * granule + 1]
    if plane != _SAME_WRITES and not _is_ordered(wave, writer):
        is_excused = False  # a read is, if the same value was also written in good order
        for other in range(_SAME_WRITES, _SAME_WRITES + MAX_WAVES * (plane == _READS)):
            is_excused |= since >> other & 1 != 0 and _is_ordered(
                wave, shadow[(2 + other) * granules + granule]
            )
        if not is_excused:
            _report(wave, writer, granule, lane)
    if plane != _CHANGES:
        since &= _CONFLICTS_WITH_ATOMIC if plane == _ATOMICS else _CONFLICTS_WITH_READ
    place = 2 * granules + granule
    while since:
        if since & 1 and not _is_ordered(wave, shadow[place]):
            _report(wave, shadow[place], granule, lane)
        since >>= 1
        place += granules


@helper(WORKER, int)
def _fit_granules(worker: Record, low_bits: int) -> None:
    """Splits them until an access, whose addresses and size have these bits set, covers whole ones."""
    while low_bits & ((1 << worker.granule_shift) - 1):
        shadow, granules = qwords_at(worker.shadow), _granules(worker)
        for plane in range(3 * MAX_WAVES - 1, -1, -1):
            if worker.planes_used >> plane & 1:
                for place in range((3 + plane) * granules - 1, (2 + plane) * granules - 1, -1):
                    shadow[2 * place] = shadow[2 * place + 1] = shadow[place]
        for granule in range(granules - 1, -1, -1):
            writer, since = shadow[2 * granule], shadow[2 * granule + 1]
            for half in range(2 * granule, 2 * granule + 2):
                shadow[2 * half], shadow[2 * half + 1] = writer, since
        worker.granule_shift -= 1


@inlined
def _differ(first: int, second: int, shift: int) -> bool:
    """Compares a granule's worth of bytes at two host addresses."""
    if shift >= 3:
        ours, theirs, last = qwords_at(first), qwords_at(second), shift - 3
        return bool((ours[0] ^ theirs[0]) | (ours[last] ^ theirs[last]))
    if shift == 2:
        return bool(dwords_at(first)[0] != dwords_at(second)[0])
    return bool(
        words_at(first)[0] != words_at(second)[0] if shift else bytes_at(first)[0] != bytes_at(second)[0]
    )


@specialised
def _check_lanes(wave: Record, plane: int, size: int, stamp: int, shift: int) -> None:
    worker = worker_at(wave.worker)
    shadow, published = qwords_at(worker.shadow), worker.published
    own_bit, lanes, lds, staged = (
        1 << (plane + wave.number),
        wave.lanes,
        worker.lds,
        address_of(wave) + _STAGED,
    )
    own_stamps = qwords_at(worker.shadow + 8 * (2 + plane + wave.number) * _granules(worker))
    worker.planes_used |= own_bit
    for lane in range(64):
        if not lanes >> lane & 1:
            continue
        offset, done = wave.offsets[lane], 0
        while done < size:
            granule = (offset + done) >> shift
            writer, since = shadow[2 * granule], shadow[2 * granule + 1]
            is_recent = writer > published[writer & STAMP_OWNER]
            if plane == _SAME_WRITES and _differ(
                staged + STAGED_BYTES * lane + done, lds + offset + done, shift
            ):
                if is_recent or since:
                    _check_granule(wave, granule, _CHANGES, lane)
                shadow[2 * granule], shadow[2 * granule + 1] = stamp, 0
            else:
                if plane == _ATOMICS or (plane == _READS and is_recent) or since & _CONFLICTS_WITH_READ:
                    _check_granule(wave, granule, plane, lane)
                shadow[2 * granule + 1], own_stamps[granule] = since | own_bit, stamp
            done += 1 << shift


@helper(WAVE, int, int, int)
def _check_in_shadow(wave: Record, plane: int, size: int, stamp: int) -> None:
    """The commonest writes get loops of their own, in which sizes are constants."""
    worker = worker_at(wave.worker)
    _fit_granules(worker, wave.low_bits | size)
    if plane == _SAME_WRITES and size == 16 and worker.granule_shift == 4:
        _check_lanes(wave, _SAME_WRITES, 16, stamp, 4)
    elif plane == _SAME_WRITES and worker.granule_shift == 2:
        _check_lanes(wave, _SAME_WRITES, size, stamp, 2)
    else:
        _check_lanes(wave, plane, size, stamp, worker.granule_shift)


@helper(PENDING, int, int)
def _meets_any(pending: Record, start: int, end: int) -> bool:
    starts, ends, low, high, found = pending.starts, pending.ends, np.int32(start), np.int32(end), False
    for index in range(pending.count):
        found |= (starts[index] < high) & (ends[index] > low)
    return found


@helper(PENDING, int, int, int)
def _append(pending: Record, start: int, end: int, stamp: int) -> None:
    index = pending.count
    pending.starts[index], pending.ends[index], pending.stamps[index] = start, end, stamp
    pending.count = index + 1


@inlined
def _copy_offsets(target: int, source: int) -> None:
    copy_bytes(target, source, _OFFSETS_BYTES)


@helper(WORKER, int, int, int)
def _keep_read(worker: Record, index: int, place: int, keeps: int) -> int:
    """One step of compacting the list of reads: gives the next free place."""
    reads = worker.reads
    if keeps and place != index:
        reads.starts[place], reads.ends[place] = reads.starts[index], reads.ends[index]
        reads.stamps[place], worker.read_sizes[place] = reads.stamps[index], worker.read_sizes[index]
        _copy_offsets(
            worker.read_offsets + _OFFSETS_BYTES * place, worker.read_offsets + _OFFSETS_BYTES * index
        )
    return place + keeps


@helper(WORKER, int, int)
def _enter_reads(worker: Record, start: int, end: int) -> None:
    """Moves those that meet a span from their list to the shadow."""
    reads, kept = worker.reads, 0
    for index in range(reads.count):
        meets = reads.starts[index] < end and reads.ends[index] > start
        if meets:
            offsets, size = dwords_at(worker.read_offsets + _OFFSETS_BYTES * index), worker.read_sizes[index]
            low_bits, stamp = size, reads.stamps[index]
            for lane in range(64):
                low_bits |= offsets[lane]
            _fit_granules(worker, low_bits)
            plane, shift = _READS + ((stamp & STAMP_OWNER) >> STAMP_WAVE), worker.granule_shift
            shadow, stamps = (
                qwords_at(worker.shadow),
                qwords_at(worker.shadow + 8 * (2 + plane) * _granules(worker)),
            )
            worker.planes_used |= 1 << plane
            for lane in range(64):
                for granule in range(offsets[lane] >> shift, (offsets[lane] + size) >> shift):
                    shadow[2 * granule + 1] |= 1 << plane
                    stamps[granule] = max(stamps[granule], stamp)
        kept = _keep_read(worker, index, kept, 1 - meets)
    reads.count = kept


@helper(WAVE, int, int)
def _note_write(wave: Record, start: int, end: int) -> None:
    """When the list is nearly full, the span joins an earlier one of the same wave and queue."""
    writes = worker_at(wave.worker).writes
    for index in range(writes.count * (writes.count >= PENDING_ACCESSES - STAMP_OWNER - 1)):
        if writes.stamps[index] & STAMP_OWNER == wave.stamp & STAMP_OWNER:
            writes.starts[index], writes.ends[index] = (
                min(writes.starts[index], start),
                max(writes.ends[index], end),
            )
            writes.stamps[index] = wave.stamp
            return
    _append(writes, start, end, wave.stamp)


@helper(WAVE, int, int)
def check_lds_races(wave: Record, access: int, size: int) -> None:
    """For the wave's `offsets` and `lanes`. A write's data is staged."""
    worker = worker_at(wave.worker)
    start, end, stamp = wave.lowest, wave.highest + size, wave.stamp
    if access != Access.READ:
        wave.has_written = True
        if _meets_any(worker.reads, start, end):
            _enter_reads(worker, start, end)
        _check_in_shadow(wave, _SAME_WRITES if access == Access.WRITE else _ATOMICS, size, stamp)
        _note_write(wave, start, end)
        return
    if stamp & 3 == Queue.LDS:
        stamp |= LDS_READ
        wave.read_lds_after = wave.executed - wave.released_at
    if stamp & 3 != LDS_READ or _meets_any(worker.writes, start, end):
        _check_in_shadow(wave, _READS, size, stamp)
        return
    if worker.reads.count == PENDING_ACCESSES:
        _enter_reads(worker, 0, worker.lds_bytes)
    worker.read_sizes[worker.reads.count] = size
    _copy_offsets(worker.read_offsets + _OFFSETS_BYTES * worker.reads.count, address_of(wave) + _OFFSETS)
    _append(worker.reads, start, end, stamp)


@helper(WORKER)
def drop_published(worker: Record) -> None:
    reads, writes, published, kept = worker.reads, worker.writes, worker.published, 0
    for index in range(reads.count):
        kept = _keep_read(
            worker, index, kept, reads.stamps[index] > published[reads.stamps[index] & STAMP_OWNER]
        )
    count, reads.count, writes.count = writes.count, kept, 0
    for index in range(count):
        if writes.stamps[index] > published[writes.stamps[index] & STAMP_OWNER]:
            _append(writes, writes.starts[index], writes.ends[index], writes.stamps[index])
