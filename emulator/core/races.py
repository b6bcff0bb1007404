"""Finds races: between waves on LDS, and between workgroups on global memory.

For each granule of LDS the shadow holds the stamp of the last write that changed it, and a mask of the
accesses since. Each bit of the mask has a plane of stamps: one for each wave and kind of access.
Granules start at 16 bytes, and are split whenever an access would cover only part of one.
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
from wavec.emulator.layout import (
    LDS_READ,
    MAX_WAVES,
    SAFE_LEAD,
    STAMP_OWNER,
    STAMP_WAVE,
    WAVE,
    WORKER,
    Access,
    Fault,
    Queue,
)

# The first plane of each kind. A write of the value that is already there harms no reader.
_READS, _SAME_WRITES, _ATOMICS = 0, MAX_WAVES, 2 * MAX_WAVES
_CHANGES = -1
_WAVES = (1 << MAX_WAVES) - 1
_CONFLICTS_WITH_READ = _WAVES << _ATOMICS
_CONFLICTS_WITH_ATOMIC = _WAVES << _READS | _WAVES << _SAME_WRITES
_MANY = 0xFFFFFFFF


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
    if worker.strict or not has_waited_for_store(wave):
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
    if (stamp & STAMP_OWNER) >> STAMP_WAVE != wave.number:
        return _is_far_ahead(wave, stamp)
    queue = Queue.LDS.value if stamp & 3 == LDS_READ else stamp & 3
    return bool(queue == wave.stamp & 3 or stamp <= wave.done[queue])


@helper(WAVE, int, int, int)
def _find(wave: Record, granule: int, planes: int, ordered: int) -> int:
    """A stamp in one of the planes that is ordered before the current access, or one that is not; else 0."""
    worker = worker_at(wave.worker)
    granules = _granules(worker)
    place, published = 2 * granules + granule, worker.published
    while planes:
        if planes & 1:
            stamp = qwords_at(worker.shadow)[place]
            if (stamp <= published[stamp & STAMP_OWNER] or _is_ordered(wave, stamp)) == ordered:
                return int(stamp)
        planes >>= 1
        place += granules
    return 0


@helper(WAVE, int, int, int, int)
def _changes(wave: Record, data: int, lane: int, start: int, size: int) -> bool:
    """Whether bytes `start` to `start + size` of a lane's data differ from those in LDS."""
    source, old = dwords(wave, data), wave.addresses[lane] + wave.bias
    if size < 4:
        new = source[64 * (start >> 2) + lane] >> 8 * (start & 3)
        return bool(
            new & 255 != bytes_at(old)[start] or (size == 2 and new >> 8 & 255 != bytes_at(old)[start + 1])
        )
    differences = 0
    for dword in range(start >> 2, (start + size) >> 2):
        differences |= source[64 * dword + lane] ^ dwords_at(old)[dword]
    return bool(differences)


@helper(WORKER)
def _split_granules(worker: Record) -> None:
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


@helper(WAVE, int, int, int)
def _check_granule(wave: Record, granule: int, plane: int, lane: int) -> None:
    """For an access that is entered in `plane`, or for a write that changes the granule."""
    worker = worker_at(wave.worker)
    writer, since = qwords_at(worker.shadow)[2 * granule], qwords_at(worker.shadow)[2 * granule + 1]
    is_excused = plane == _SAME_WRITES or _is_ordered(wave, writer)
    if not is_excused and not (plane == _READS and _find(wave, granule, since & _WAVES << _SAME_WRITES, 1)):
        rival = writer
    else:
        conflicts = (
            -1 if plane == _CHANGES else _CONFLICTS_WITH_ATOMIC if plane == _ATOMICS else _CONFLICTS_WITH_READ
        )
        rival = _find(wave, granule, since & conflicts, 0)
    if rival:
        fail(wave, Fault.LDS_RACE, lane, granule << worker.granule_shift, rival, 0)


@helper(WAVE, int, int, int)
def check_lds_races(wave: Record, access: int, size: int, data: int) -> None:
    worker = worker_at(wave.worker)
    addresses, room, published = wave.addresses, wave.room, worker.published
    bias, lds_bytes, alignment, lanes = wave.bias - worker.lds, worker.lds_bytes, size, 0
    for lane in range(64):
        is_on = (room[lane] > 0) & (addresses[lane] + bias >= 0) & (addresses[lane] + bias < lds_bytes)
        lanes |= is_on << lane
        alignment |= (addresses[lane] + bias) * is_on
    while alignment & ((1 << worker.granule_shift) - 1):
        _split_granules(worker)

    shift, shadow, granules, stamp = (
        worker.granule_shift,
        qwords_at(worker.shadow),
        _granules(worker),
        wave.stamp,
    )
    if access == Access.READ and stamp & 3 == Queue.LDS:
        stamp |= LDS_READ
        wave.read_lds_after = wave.executed - wave.released_at
    plane = _READS if access == Access.READ else _SAME_WRITES if access == Access.WRITE else _ATOMICS
    own_bit, own_stamps = (
        1 << (plane + wave.number),
        qwords_at(worker.shadow + 8 * (2 + plane + wave.number) * granules),
    )
    worker.planes_used |= own_bit
    for lane in range(64):
        first = (addresses[lane] + bias) >> shift
        for granule in range(first, first + (size >> shift) * (lanes >> lane & 1)):
            writer, since = shadow[2 * granule], shadow[2 * granule + 1]
            if plane == _SAME_WRITES and _changes(wave, data, lane, (granule - first) << shift, 1 << shift):
                _check_granule(wave, granule, _CHANGES, lane)
                shadow[2 * granule], shadow[2 * granule + 1] = stamp, 0
                continue
            if plane != _READS or writer > published[writer & STAMP_OWNER] or since & _CONFLICTS_WITH_READ:
                _check_granule(wave, granule, plane, lane)
            shadow[2 * granule + 1], own_stamps[granule] = since | own_bit, stamp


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
