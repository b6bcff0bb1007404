"""Writes the routines that read LDS, at the wave's `offsets`, into rows."""

from typing import Any

from llvmlite import ir

from wavec.emulator.alu.codegen import CHUNK, Routine
from wavec.emulator.alu.lanes import Lanes, concatenate
from wavec.emulator.layout import EXEC_SLOT, ROW, slot_of

READ_SIZES = (1, 2, 4, 8, 12, 16)


def _fetch(routine: Routine, chunk: Lanes, kind: str, width: int) -> list[Lanes]:
    """What each lane of a chunk points to. LDS is padded, so a little too much may be read."""
    address = routine.load_qword(slot_of("lds"))
    lds = routine.builder.inttoptr(address, ir.IntType(8).as_pointer())
    places = (chunk * (4 * CHUNK) + (slot_of("offsets") + 4 * lane) for lane in range(CHUNK))
    return [routine.load_from(lds, routine.load(place, "u32", 1), kind, width) for place in places]


def _deinterleave(vectors: list[Lanes]) -> list[Lanes]:
    """Turns vectors of whole lanes into one for each dword. x86 shuffles cheaply within 128 bits."""
    if len(vectors) == 1:
        return vectors
    pairs = [concatenate(vectors[start : start + 2]) for start in range(0, len(vectors), 2)]
    even, odd = (
        _deinterleave([pair.permute([first + n for n in (0, 2, 8, 10, 4, 6, 12, 14)]) for pair in pairs])
        for first in (0, 1)
    )
    return [vector for both in zip(even, odd, strict=True) for vector in both]


def _eight_lanes(values: list[Lanes]) -> list[Lanes]:
    run = 4 // values[0].width
    starts = range(0, 4, run)
    return _deinterleave(
        [concatenate(values[at : at + run] + values[4 + at : 4 + at + run]) for at in starts]
    )


def define_read(module: Any, name: str, size: int) -> None:
    """The step has the slot of the result."""
    routine = Routine(module, name)
    result, dwords = routine.argument(0), -(-size // 4)
    with routine.loop(64 // CHUNK) as chunk:
        values = _fetch(routine, chunk, "u32", 4 if dwords == 3 else dwords)
        halves = zip(_eight_lanes(values[:8]), _eight_lanes(values[8:]), strict=True)
        rows = [concatenate(list(both)) & (1 << 8 * min(size, 4)) - 1 for both in halves][:dwords]
        stores = [(result + chunk * (4 * CHUNK) + ROW * number, row) for number, row in enumerate(rows)]
        routine.store_enabled(stores, chunk * 2 + EXEC_SLOT)
    routine.finish()


def define_transposing_read(module: Any, name: str) -> None:
    """Of 16-bit elements: laid end to end, the data of 16 lanes has element j of lane i at 16j + i."""
    routine = Routine(module, name)
    with routine.loop(64 // CHUNK) as chunk:
        qwords = _fetch(routine, chunk, "u64", 1)
        elements = [concatenate(qwords[4 * j : 4 * j + 4]).recast("u16").to("u32") for j in range(4)]
        for row in range(2):
            place = routine.argument(0) + chunk * (4 * CHUNK) + ROW * row
            routine.store(place, elements[2 * row] | elements[2 * row + 1] << 16)
    routine.finish()
