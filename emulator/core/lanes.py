"""Steps that move data between lanes."""

from wavec.emulator.core.jit import Record, dwords, fail, qwords, routine, worker_at
from wavec.emulator.instruction import M0
from wavec.emulator.layout import EXEC_SLOT, INDEXING_BIT, MODE, ROW, VECTOR_SLOT, Fault


@routine("result source table count")
def gather(wave: Record, step: Record) -> None:
    """Fills `count` rows, whatever EXEC is. The table has an index into the source's rows for each dword."""
    result, source, table = dwords(wave, step.result), dwords(wave, step.source), dwords(wave, step.table)
    for index in range(64 * step.count):
        result[index] = source[table[index]]


@routine("result source table written zero_fills")
def shuffle(wave: Record, step: Record) -> None:
    """DPP and swizzles. In the table, 64 stands for no lane, and 65 for a lane that is not to be written."""
    result, source, table = dwords(wave, step.result), dwords(wave, step.source), dwords(wave, step.table)
    enabled = qwords(wave, EXEC_SLOT)[0]
    written, zero_fills = 0, step.zero_fills != 0
    for lane in range(64):
        other = table[lane]
        valid = (other < 64) & (enabled >> (other & 63) & 1 != 0)
        result[lane] = source[other & 63] * valid
        written |= (valid | zero_fills & (other != 65)) << lane
    qwords(wave, step.written)[0] = written & enabled


@routine("result address source offset forward")
def permute(wave: Record, step: Record) -> None:
    result, address, source = dwords(wave, step.result), dwords(wave, step.address), dwords(wave, step.source)
    enabled = qwords(wave, EXEC_SLOT)[0]
    for lane in range(64):
        result[lane] = 0
    for lane in range(64):
        other = (address[lane] + step.offset) >> 2 & 63
        sender, receiver = (lane, other) if step.forward else (other, lane)
        if enabled >> sender & 1:
            result[receiver] = source[sender]


@routine("result source")
def read_first_lane(wave: Record, step: Record) -> None:
    enabled = qwords(wave, EXEC_SLOT)[0]
    lane = 0
    while enabled != 0 and not enabled >> lane & 1:
        lane += 1
    dwords(wave, step.result)[0] = dwords(wave, step.source)[lane]


@routine("result source lane")
def read_lane(wave: Record, step: Record) -> None:
    dwords(wave, step.result)[0] = dwords(wave, step.source)[dwords(wave, step.lane)[0] & 63]


@routine("result source lane")
def write_lane(wave: Record, step: Record) -> None:
    dwords(wave, step.result)[dwords(wave, step.lane)[0] & 63] = dwords(wave, step.source)[0]


@routine("copy register count bit writes_back")
def copy_indexed(wave: Record, step: Record) -> None:
    """Copies between a temporary and a register, whose number M0 adds to if its `bit` is set."""
    control = wave.scalars[M0]
    slot = step.register + ROW * (control & 255) * (
        control >> step.bit & wave.scalars[MODE] >> INDEXING_BIT & 1
    )
    if slot + ROW * step.count > VECTOR_SLOT + ROW * worker_at(wave.worker).vector_registers:
        fail(wave, Fault.INDEX, -1, control & 255, 0, 0)
        return
    source, target = (step.copy, slot) if step.writes_back else (slot, step.copy)
    for index in range(64 * step.count):
        dwords(wave, target)[index] = dwords(wave, source)[index]
