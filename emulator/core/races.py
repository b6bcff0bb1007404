"""Finds races: between waves on LDS, and between workgroups on global memory.

For each granule of LDS the shadow holds the stamp of the last write that changed it, and a mask of the
accesses since. Each bit of the mask has a plane of stamps: one for each wave and kind of access.
"""

from wavec.emulator.core.jit import (
    Record,
    bytes_at,
    dwords,
    dwords_at,
    fail,
    helper,
    qwords_at,
    wave_at,
    worker_at,
)
from wavec.emulator.layout import LDS_READ, MAX_WAVES, STAMP_OWNER, STAMP_WAVE, WAVE, Access, Fault, Queue

# The first plane of each kind. A write of the value that is already there harms no reader.
_READS, _SAME_WRITES, _ATOMICS = 0, MAX_WAVES, 2 * MAX_WAVES
_WAVES = (1 << MAX_WAVES) - 1
_CONFLICTS_WITH_READ = _WAVES << _ATOMICS
_CONFLICTS_WITH_ATOMIC = _WAVES << _READS | _WAVES << _SAME_WRITES
_MANY = 0xFFFFFFFF
_SAFE_LEAD = 256  # instructions


@helper(WAVE, int)
def _is_far_ahead(wave: Record, stamp: int) -> bool:
    """AITER's causal kernels store one tile's results and refill LDS for the next with no barrier between.

    Other waves may still have reads and prefetches of the last tile outstanding. Only time keeps that safe,
    so we allow it only after a wait for such a store, and with a long lead.
    """
    worker = worker_at(wave.worker)
    other = wave_at(worker.waves + ((stamp & STAMP_OWNER) >> STAMP_WAVE) * worker.wave_bytes)
    lead = wave.executed - wave.released_at
    if worker.strict or not 0 < wave.first_store <= wave.done[Queue.VMEM.value]:
        return False
    if stamp & 3 == LDS_READ:
        return bool(lead - other.read_lds_after >= _SAFE_LEAD)
    return bool(
        stamp & 3 == wave.stamp & 3 == Queue.VMEM and stamp <= other.released_with and lead >= _SAFE_LEAD
    )


@helper(WAVE, int)
def _is_ordered(wave: Record, stamp: int) -> bool:
    """Whether an earlier access is sure to be over before the current one starts."""
    if stamp <= worker_at(wave.worker).published[stamp & STAMP_OWNER]:
        return True
    if (stamp & STAMP_OWNER) >> STAMP_WAVE != wave.number:
        return _is_far_ahead(wave, stamp)
    queue = Queue.LDS.value if stamp & 3 == LDS_READ else stamp & 3
    return bool(queue == wave.stamp & 3 or stamp <= wave.done[queue])


@helper(WAVE, int, int, int)
def _find(wave: Record, granule: int, planes: int, ordered: int) -> int:
    """A stamp in one of the planes that is ordered before the current access, or one that is not; else 0."""
    worker = worker_at(wave.worker)
    granules = worker.lds_bytes >> worker.granule_shift
    place = 2 * granules + granule
    while planes:
        if planes & 1 and _is_ordered(wave, qwords_at(worker.shadow)[place]) == ordered:
            return int(qwords_at(worker.shadow)[place])
        planes >>= 1
        place += granules
    return 0


@helper(WAVE, int, int, int, int)
def _changes(wave: Record, data: int, lane: int, start: int, size: int) -> bool:
    """Whether bytes `start` to `start + size` of a lane's data differ from those in LDS."""
    source, old = dwords(wave, data), wave.addresses[lane] + wave.bias
    if size == 4 and start & 3 == 0:
        return bool(source[16 * start + lane] != dwords_at(old + start)[0])
    for byte in range(start, start + size):
        if source[64 * (byte >> 2) + lane] >> 8 * (byte & 3) & 255 != bytes_at(old)[byte]:
            return True
    return False


@helper(WAVE, int, int, int)
def check_lds_races(wave: Record, access: int, size: int, data: int) -> None:
    worker = worker_at(wave.worker)
    shift, shadow, published = worker.granule_shift, qwords_at(worker.shadow), worker.published
    granules, stamp = worker.lds_bytes >> shift, wave.stamp
    if access == Access.READ and stamp & 3 == Queue.LDS:
        stamp |= LDS_READ
        wave.read_lds_after = wave.executed - wave.released_at
    for lane in range(64):
        address = wave.addresses[lane] + wave.bias - worker.lds
        if wave.room[lane] <= 0 or not 0 <= address < worker.lds_bytes:
            continue
        for granule in range(address >> shift, ((address + size - 1) >> shift) + 1):
            writer, since = shadow[2 * granule], shadow[2 * granule + 1]
            if writer <= published[writer & STAMP_OWNER] or _is_ordered(wave, writer):
                writer = 0
            plane, conflicts = _READS, _CONFLICTS_WITH_READ
            if access == Access.WRITE:
                start = max((granule << shift) - address, 0)
                if _changes(wave, data, lane, start, min(((granule + 1) << shift) - address, size) - start):
                    plane, conflicts = -1, -1
                else:
                    plane, writer = _SAME_WRITES, 0
            elif access == Access.ATOMIC:
                plane, conflicts = _ATOMICS, _CONFLICTS_WITH_ATOMIC
            elif writer and _find(wave, granule, since & _WAVES << _SAME_WRITES, 1):
                writer = 0
            rival = _find(wave, granule, since & conflicts, 0) if since & conflicts and not writer else writer
            if rival:
                fail(wave, Fault.LDS_RACE, lane, max(granule << shift, address), rival, 0)
                return
            if plane < 0:
                shadow[2 * granule], shadow[2 * granule + 1] = stamp, 0
            else:
                plane += wave.number
                shadow[2 * granule + 1] = since | 1 << plane
                shadow[(2 + plane) * granules + granule] = stamp


@helper(WAVE, int, int, int, int, int)
def check_global_races(wave: Record, access: int, lane: int, address: int, size: int, shadow: int) -> None:
    """For each byte and kind of access, the shadow has 1 + the workgroup that made it, or `_MANY`."""
    own = worker_at(wave.worker).workgroup + 1
    for byte in range(size):
        owners = dwords_at(shadow + 12 * byte)
        for other in range(3):
            owner = owners[other]
            if owner != 0 and owner != own and (other != access or access == Access.WRITE):
                fail(
                    wave, Fault.GLOBAL_RACE, lane, address + byte, -1 if owner == _MANY else owner - 1, other
                )
        owners[access] = own if owners[access] == 0 or owners[access] == own else _MANY
