"""Finds races on global memory: between the waves of a workgroup, and on request between workgroups.

A barrier orders the waves of a workgroup, since they share a cache that keeps their accesses in order. So a
hash table holds what each wave has done to each 64-byte line since the last barrier. Reads of an argument
that has never been written wait in a log, which is cheaper, and are entered when it first is.
"""

from wavec.emulator.core.jit import (
    Record,
    address_of,
    bytes_at,
    copy_bytes,
    describe,
    dwords,
    dwords_at,
    fail,
    helper,
    line_use_at,
    logged_read_at,
    region_at,
    routine,
    warn,
    wave_at,
    worker_at,
)
from wavec.emulator.layout import (
    FINDING,
    LINE_BUCKET_BITS,
    LINE_USE,
    LINE_USES,
    LOGGED_READ,
    LOGGED_READS,
    STAMP_OWNER,
    STAMP_WAVE,
    WAVE,
    WORKER,
    Access,
    Fault,
    Pattern,
    Touch,
)

_MANY = 0xFFFFFFFF
_LINE_SHIFT = 6
_USE_BYTES, _READ_BYTES, _FINDING_BYTES = LINE_USE.itemsize, LOGGED_READ.itemsize, FINDING.itemsize
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)


@helper(int, int)
def _conflict(earlier: int, later: int) -> bool:
    if earlier == Touch.WRITE:
        return bool(later != Touch.SAME_WRITE)
    low, high = min(earlier, later), max(earlier, later)
    if low == high or high < Touch.WRITE:
        return False
    if low == Touch.WRITE or high == Touch.WRITE or low == Touch.SAME_WRITE:
        return True
    # A loop round a compare-and-swap starts from any value, and a lock is released by another atomic.
    is_swap = low == Touch.COMPARE_AND_SWAP or high == Touch.COMPARE_AND_SWAP
    return bool(low != Touch.COHERENT_READ and (not is_swap or high > Touch.ATOMIC))


@helper(WORKER, int)
def _first_use(worker: Record, line: int) -> int:
    """The index of the newest use in the line's bucket, or -1. Buckets are never cleared."""
    bucket = line * _GOLDEN_RATIO >> (64 - LINE_BUCKET_BITS) & (1 << LINE_BUCKET_BITS) - 1
    index, worker.bucket = dwords_at(worker.buckets)[bucket], bucket
    is_current = (
        index < worker.line_use_count and line_use_at(worker.line_uses + _USE_BYTES * index).bucket == bucket
    )
    return int(index) if is_current else -1


@helper(WORKER, int, int, int)
def _bytes_touched(worker: Record, line: int, number: int, touch: int) -> int:
    """By one wave, in one way."""
    index = _first_use(worker, line)
    while index >= 0:
        use = line_use_at(worker.line_uses + _USE_BYTES * index)
        if use.line == line and use.touch == touch and (use.stamp & STAMP_OWNER) >> STAMP_WAVE == number:
            return int(use.bytes)
        index = use.next
    return 0


@helper(WAVE, LINE_USE, int, int)
def _report(wave: Record, earlier: Record, touch: int, contested: int) -> None:
    worker = worker_at(wave.worker)
    if touch < Touch.SAME_WRITE:  # the reader's own write of the same value is ordered before it
        contested &= ~_bytes_touched(worker, earlier.line, wave.number, Touch.SAME_WRITE)
    address = earlier.line << _LINE_SHIFT
    while contested and not contested >> (address & 63) & 1:
        address += 1
    if not contested:
        return
    writer = wave.number if touch >= Touch.WRITE else (earlier.stamp & STAMP_OWNER) >> STAMP_WAVE
    is_in_place = not contested & ~_bytes_touched(worker, earlier.line, writer, Touch.READ)
    if min(touch, earlier.touch) == Touch.READ and is_in_place and not worker.strict:
        reader = wave.number if touch == Touch.READ else (earlier.stamp & STAMP_OWNER) >> STAMP_WAVE
        finding = wave_at(worker.waves + reader * worker.wave_bytes).shared_read
        describe(finding, wave, Fault.WAVE_RACE, -1, address, earlier.stamp, 0)
    elif (
        touch == Touch.WRITE
        and Touch.SAME_WRITE <= earlier.touch <= touch
        and earlier.iteration == wave.iteration
    ):
        warn(wave, Pattern.COLLIDING_STORE, Fault.WAVE_RACE, -1, address, earlier.stamp, 0)
    else:
        fail(wave, Fault.WAVE_RACE, -1, address, earlier.stamp, 0)


@helper(WAVE, int, int, int, int)
def _enter(wave: Record, line: int, touched: int, touch: int, stamp: int) -> None:
    worker = worker_at(wave.worker)
    if worker.line_use_count == LINE_USES:
        worker.line_use_count = 0
    first = index = _first_use(worker, line)
    bucket, own = worker.bucket, -1
    while index >= 0:
        use = line_use_at(worker.line_uses + _USE_BYTES * index)
        if use.line == line:
            if (use.stamp ^ stamp) & STAMP_OWNER >> STAMP_WAVE << STAMP_WAVE == 0:
                own = index if use.touch == touch else own
            elif use.bytes & touched and _conflict(use.touch, touch):
                _report(wave, use, touch, use.bytes & touched)
        index = use.next
    use = line_use_at(worker.line_uses + _USE_BYTES * (own if own >= 0 else worker.line_use_count))
    if own < 0:
        use.line, use.bytes, use.touch, use.bucket, use.next = line, 0, touch, bucket, first
        dwords_at(worker.buckets)[bucket] = worker.line_use_count
        worker.line_use_count += 1
    use.bytes, use.stamp, use.iteration = use.bytes | touched, stamp, wave.iteration


@helper(WAVE, LOGGED_READ)
def _enter_access(wave: Record, access: Record) -> None:
    """Neighbouring lanes that share a line are entered together."""
    line, touched = 0, 0
    for lane in range(65):
        address, own = (access.addresses[lane], access.bytes[lane]) if lane < 64 else (0, 1)
        if not own:
            continue
        if address >> _LINE_SHIFT != line and touched:
            _enter(wave, line, touched, access.touch, access.stamp)
            touched = 0
        line, start = address >> _LINE_SHIFT, address & 63
        touched |= own << start
        if start > 48 and own >> (64 - start):
            _enter(wave, line, touched, access.touch, access.stamp)
            line, touched = line + 1, own >> (64 - start)


@helper(WAVE)
def _enter_log(wave: Record) -> None:
    """The current access is the first to write its argument."""
    worker, group = worker_at(wave.worker), region_at(wave.region).group
    worker.written_groups |= group
    for index in range(1, 1 + worker.logged_read_count):
        read = logged_read_at(worker.logged_reads + _READ_BYTES * index)
        if read.group == group:
            _enter_access(wave, read)


@routine("touch data")
def check_wave_races(wave: Record, step: Record) -> None:
    """Before a store, whose rows `data` is; after an atomic that has set the wave's `changed`, if it is 1."""
    worker, touch = worker_at(wave.worker), step.touch
    group = region_at(wave.region).group if wave.region and worker.wave_count > 1 else 0
    wave.has_written |= touch >= Touch.SAME_WRITE and wave.region != 0
    waits_in_log = touch < Touch.SAME_WRITE and not worker.written_groups & group
    if not group or (waits_in_log and worker.logged_read_count == LOGGED_READS - 1):
        return
    if waits_in_log:
        worker.logged_read_count += 1
    elif not worker.written_groups & group:
        _enter_log(wave)
    access = logged_read_at(worker.logged_reads + _READ_BYTES * worker.logged_read_count * waits_in_log)
    access.touch, access.stamp, access.group = touch, wave.stamp, group
    for lane in range(64):
        access.addresses[lane], access.bytes[lane] = wave.addresses[lane], (1 << max(wave.room[lane], 0)) - 1
    if touch == Touch.WRITE:
        rows = dwords(wave, step.data)
        for lane in range(64):
            size, old, changed = wave.room[lane], wave.addresses[lane], 0
            for dword in range(size >> 2):
                changed |= (rows[64 * dword + lane] != dwords_at(old)[dword]) * (15 << 4 * dword)
            for byte in range(size * (size < 4)):
                changed |= (rows[lane] >> 8 * byte & 255 != bytes_at(old)[byte]) << byte
            wave.changed[lane] = changed
            access.bytes[lane] &= ~changed
        access.touch = Touch.SAME_WRITE
        _enter_access(wave, access)
        access.touch = Touch.WRITE
    for lane in range(64 * (step.data != 0)):
        access.bytes[lane] = wave.changed[lane]
    if not waits_in_log:
        _enter_access(wave, access)


@helper(WAVE)
def settle_shared_read(wave: Record) -> None:
    """Triton has every wave load a small block, and one store it. The others' loads then go nowhere."""
    finding, worker = wave.shared_read, worker_at(wave.worker)
    if finding.fault and wave.has_written:
        finding.pattern = Pattern.SHARED_READ
        copy_bytes(
            worker.warnings + _FINDING_BYTES * finding.instruction, address_of(finding), _FINDING_BYTES
        )
        worker.warning_count += 1
    finding.fault = wave.has_written = 0


@helper(WAVE, int, int, int, int, int)
def check_workgroup_races(wave: Record, access: int, lane: int, address: int, size: int, shadow: int) -> None:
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
