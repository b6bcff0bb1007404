"""Branches, waits and barriers."""

from wavec.emulator.core.jit import (
    Record,
    dwords,
    fail,
    instruction_at,
    qwords,
    qwords_at,
    routine,
    worker_at,
)
from wavec.emulator.layout import (
    INSTRUCTION_BYTES,
    LDS_BACKLOG,
    POLLS,
    STAMP_NUMBER,
    STAMP_REST,
    Fault,
    Queue,
)


@routine("target condition dwords if_set")
def branch(wave: Record, step: Record) -> None:
    condition = dwords(wave, step.condition)
    if ((condition[0] | condition[step.dwords - 1]) != 0) == step.if_set:
        wave.next = step.target


@routine("address")
def jump(wave: Record, step: Record) -> None:
    worker = worker_at(wave.worker)
    address = qwords(wave, step.address)[0]
    low, high, by_address = 0, worker.instruction_count - 1, qwords_at(worker.by_address)
    while low < high:
        middle = (low + high) >> 1
        if instruction_at(worker.instructions + by_address[middle] * INSTRUCTION_BYTES).address < address:
            low = middle + 1
        else:
            high = middle
    wave.next = by_address[low]
    if instruction_at(worker.instructions + wave.next * INSTRUCTION_BYTES).address != address:
        fail(wave, Fault.BAD_JUMP, -1, address, 0, 0)


@routine()
def note_call(wave: Record, step: Record) -> None:
    wave.called_from = wave.current


@routine("values lanes")
def poll(wave: Record, step: Record) -> None:
    """Follows an instruction that a spin loop needs. A wave that learns nothing from it gives up its turn."""
    seen = wave.current + 1
    for lane in range(step.lanes):
        if wave.room[lane] > 0:
            seen = (seen * 1_000_003 + wave.addresses[lane]) * 1_000_003 + dwords(wave, step.values)[lane]
    if seen == wave.polled[wave.current % POLLS]:
        worker_at(wave.worker).idle_polls += 1
        wave.turn = 0
    else:
        wave.polled[wave.current % POLLS], worker_at(wave.worker).news = seen, True


@routine("vmcnt lgkmcnt")
def wait(wave: Record, step: Record) -> None:
    """A count of -1 does not wait."""
    issued, done, flat_done = wave.issued, wave.done, wave.flat_done
    store_in_flight = wave.first_store > done[Queue.VMEM.value]
    for queue in range(2):
        count = step.lgkmcnt if queue == Queue.LDS else step.vmcnt
        if count >= 0:
            done[queue] = max(done[queue], (issued[queue] - count) << STAMP_NUMBER | STAMP_REST)
        if count == 0:
            flat_done[queue] = issued[Queue.FLAT.value] << STAMP_NUMBER | STAMP_REST
    if step.lgkmcnt >= 0:
        wave.nearly_done = (issued[Queue.LDS.value] - LDS_BACKLOG) << STAMP_NUMBER | STAMP_REST
    if step.lgkmcnt == 0:
        done[Queue.SMEM.value] = issued[Queue.SMEM.value] << STAMP_NUMBER | STAMP_REST
    done[Queue.FLAT.value] = min(flat_done[0], flat_done[1])
    if store_in_flight and wave.first_store <= done[Queue.VMEM.value]:
        wave.turn = 0  # on hardware, the other waves get far during such a wait


@routine("state")
def suspend(wave: Record, step: Record) -> None:
    wave.state = step.state


@routine("fault")
def refuse(wave: Record, step: Record) -> None:
    fail(wave, step.fault, -1, 0, 0, 0)


@routine("result")
def read_clock(wave: Record, step: Record) -> None:
    qwords(wave, step.result)[0] = wave.executed


@routine("rows count lanes magnitude infinity")
def watch_for_nan(wave: Record, step: Record) -> None:
    lanes = qwords(wave, step.lanes)[0]
    values = dwords(wave, step.rows)
    for index in range(64 * step.count):
        if lanes >> (index & 63) & 1 and values[index] & step.magnitude > step.infinity:
            fail(wave, Fault.NAN, index & 63, 0, 0, 0)
