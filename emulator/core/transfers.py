"""Steps that move data, once its addresses have been checked. An access takes effect when it is issued."""

from wavec.emulator.core.addresses import find_region
from wavec.emulator.core.global_races import check_workgroup_races
from wavec.emulator.core.jit import (
    Record,
    address_of,
    bytes_at,
    call_step,
    dwords,
    dwords_at,
    fail,
    qwords,
    qwords_at,
    region_at,
    routine,
    swap_dword,
    swap_qword,
    words_at,
    worker_at,
)
from wavec.emulator.layout import ATOMIC_SLOT, OUTSIDE, Access, Fault


@routine("data size")
def load(wave: Record, step: Record) -> None:
    data, addresses, room, bias = dwords(wave, step.data), wave.addresses, wave.room, wave.bias
    size = step.size
    for lane in range(64):
        address, available = addresses[lane] + bias, room[lane]
        source = dwords_at(address)
        if available == 16:
            data[lane], data[64 + lane], data[128 + lane], data[192 + lane] = (
                source[0],
                source[1],
                source[2],
                source[3],
            )
        elif available == 8 == size:
            data[lane], data[64 + lane] = source[0], source[1]
        elif available == 4 == size:
            data[lane] = source[0]
        elif available == 2:
            data[lane] = words_at(address)[0]
        elif available == 1:
            data[lane] = bytes_at(address)[0]
        elif available >= 0:
            for dword in range((size + 3) >> 2):
                data[64 * dword + lane] = source[dword] if 4 * dword < available else 0


@routine("data")
def store(wave: Record, step: Record) -> None:
    data, addresses, room, bias = dwords(wave, step.data), wave.addresses, wave.room, wave.bias
    for lane in range(64):
        address, available = addresses[lane] + bias, room[lane]
        target = dwords_at(address)
        if available >= 4:
            target[0] = data[lane]
            if available >= 8:
                target[1] = data[64 + lane]
            if available >= 12:
                target[2] = data[128 + lane]
            if available >= 16:
                target[3] = data[192 + lane]
        elif available == 2:
            words_at(address)[0] = data[lane]
        elif available == 1:
            bytes_at(address)[0] = data[lane]


@routine("result first second size combine notes_changes")
def atomic(wave: Record, step: Record) -> None:
    """`combine` is the slot of a step that computes the new value, among the qwords at ATOMIC_SLOT."""
    result, first, second = dwords(wave, step.result), dwords(wave, step.first), dwords(wave, step.second)
    cells, high = qwords(wave, ATOMIC_SLOT), 64 * (step.size == 8)
    for lane in range(64):
        address, old = wave.addresses[lane] + wave.bias, 0
        wave.changed[lane] = 0
        if wave.room[lane] > 0:
            if address & (step.size - 1):
                fail(wave, Fault.MISALIGNED, lane, address - wave.bias, step.size, 0)
                return
            cells[2] = first[lane] + (first[high + lane] << 32)
            cells[3] = second[lane] + (second[high + lane] << 32)
            outside = wave.outside[lane] if wave.overhangs else 0
            while True:
                found = qwords_at(address)[0] if high else dwords_at(address)[0]
                cells[1] = old = found & ~outside | OUTSIDE & outside
                call_step(wave, address_of(wave) + step.combine)
                result_bits = cells[0] if high else dwords(wave, ATOMIC_SLOT)[0]  # as wide as it was written
                if (result_bits ^ old) & outside:
                    fail(wave, Fault.GLOBAL_BOUNDS, lane, address, step.size, Access.ATOMIC)
                    return
                new = result_bits & ~outside | found & outside
                if swap_qword(address, found, new) if high else swap_dword(address, found, new):
                    break
            if step.notes_changes:
                for byte in range(step.size):
                    wave.changed[lane] |= ((new ^ found) >> 8 * byte & 255 != 0) << byte
        if wave.room[lane] >= 0:
            result[high + lane] = old >> 32
            result[lane] = old


@routine("result count")
def scalar_load(wave: Record, step: Record) -> None:
    address, count = wave.addresses[0], wave.room[0] >> 2
    if count:
        # Compilers widen a scalar load of fewer bytes to its dword, so one byte of the last is enough.
        found = find_region(wave, address, address + 4 * count - 3, Access.READ)
        if not found:
            fail(wave, Fault.GLOBAL_BOUNDS, -1, address, 4 * count, Access.READ)
            return
        if worker_at(wave.worker).global_races:
            shadow = region_at(found).shadow + 12 * (address - region_at(found).start)
            check_workgroup_races(wave, Access.READ, -1, address, 4 * count - 3, shadow)
    for dword in range(step.count):
        dwords(wave, step.result)[dword] = dwords_at(address)[dword] if dword < count else 0
