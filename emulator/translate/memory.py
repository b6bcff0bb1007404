"""LDS and vector memory instructions."""

import re
import struct

from wavec.emulator import instruction as ids
from wavec.emulator.alu.atomics import ATOMIC_OPS
from wavec.emulator.instruction import Instruction, Operand
from wavec.emulator.layout import ATOMIC_SLOT, EXEC_SLOT, ROW, STEP_BYTES, Access
from wavec.emulator.native import routine_address
from wavec.emulator.translate.builder import Builder, allow_modifiers, unknown_opcode
from wavec.emulator.translate.lanes import swizzle_source

_MODIFIERS = ("offset", "offen", "idxen", "lds", "glc", "slc", "scc", "sc0", "sc1", "nt")
_CACHE_CONTROL = re.compile(r"buffer_(wbl2|inv|invl2|wbinvl1|wbinvl1_vol)")
_TRANSFER = re.compile(r"[a-z]+_(load_lds|load|store)_([us]?(byte|short)(_d16(_hi)?)?|dword(x[234])?)")
_LDS_TRANSFER = re.compile(r"ds_(read|write)(2|2st64)?(_addtid)?_[biu]\d+(_d16(_hi)?)?(?:_tr_(b\d+))?")
_SIGNED = re.compile(r"_(sbyte|sshort|i8|i16)")
_ATOMIC_NAMES = {
    "smin": "min_i",
    "smax": "max_i",
    "umin": "min_u",
    "umax": "max_u",
    "add_f32": "add_f32.flush",
}


def _record(builder: Builder) -> None:
    if builder.traces:
        builder.emit("record_addresses")


def _record_no_access(builder: Builder) -> None:
    """A trace has a row for each of these instructions, even one that has no addresses."""
    if builder.traces:
        builder.emit("consecutive_addresses", builder.zero, 0, 0, 0)
        _record(builder)


def _widen(builder: Builder, instruction: Instruction, result: int) -> None:
    """Puts a loaded byte or short in its place. With ECC, as here, a d16 load clears the other half."""
    opcode = instruction.opcode
    if _SIGNED.search(opcode):
        builder.move(result, builder.extract(result, 0, 8 * instruction.access_bytes, signed=True))
    if "_d16" in opcode:
        shifts = builder.row(16), builder.row(0 if opcode.endswith("_hi") else 16)
        builder.emit("zero_extend", EXEC_SLOT, result, result, *shifts)


def _stored(builder: Builder, instruction: Instruction, data: Operand) -> int:
    rows = builder.register(data)
    return builder.extract(rows, 16, 16) if instruction.opcode.endswith("_hi") else rows


def _atomic(builder: Builder, instruction: Instruction, name: str, first: int, second: int) -> None:
    name = f"atomic_{name}"
    if name not in ATOMIC_OPS:
        raise unknown_opcode(instruction)
    step = struct.pack("<q4i", routine_address(name), *range(ATOMIC_SLOT, ATOMIC_SLOT + 32, 8))
    combine = builder.table(memoryview(step.ljust(STEP_BYTES, b"\0")).cast("I"))
    result = builder.register(instruction.operands[0]) if instruction.results else builder.temporary(2)
    builder.emit("atomic", result, first, second, instruction.access_bytes, combine)


def translate_lds(builder: Builder, instruction: Instruction) -> None:
    allow_modifiers(instruction, ("offset", "offset0", "offset1"))
    opcode, offset = instruction.opcode, instruction.number("offset")
    if opcode in ("ds_nop", "ds_swizzle_b32", "ds_permute_b32", "ds_bpermute_b32"):
        _record_no_access(builder)
        if instruction.operands:
            _cross_lanes(builder, instruction)
        return
    if not instruction.access_bytes:
        raise unknown_opcode(instruction)
    transfer = _LDS_TRANSFER.fullmatch(opcode)
    data = list(instruction.operands[instruction.results :])
    size, offsets = instruction.access_bytes, [offset]
    if transfer and transfer[2]:
        size //= 2
        offsets = [
            instruction.number(f"offset{n}") * size * (64 if transfer[2] == "2st64" else 1) for n in (0, 1)
        ]
    if "addtid" in opcode:
        builder.emit("consecutive_addresses", 4 * ids.M0, 0xFFFF, 4, size)
    else:
        builder.emit("plain_addresses", builder.register(data.pop(0)), builder.row(0), builder.zero, 0, size)
    _record(builder)

    if transfer is None:
        name = re.sub(r"_b(32|64)$", r"_u\1", opcode[3:].replace("_rtn", "").replace("wrxchg_", "swap_"))
        builder.emit("check_lds", Access.ATOMIC, size, 0, offset)
        _atomic(builder, instruction, name, builder.register(data[0]), builder.register(data[-1]))
    elif transfer[1] == "write":
        for operand, offset in zip(data, offsets, strict=True):
            _store_to_lds(builder, _stored(builder, instruction, operand), size, offset)
    else:
        result = builder.register(instruction.operands[0])
        if transfer[6]:
            builder.emit("require_whole_wave", 8 if size == 8 else 16, offset)
        for part, offset in enumerate(offsets):
            builder.emit("check_lds", Access.READ, size, 0, offset)
            builder.emit("load", result + part * size // 4 * ROW, size)
        if transfer[6]:
            builder.emit(f"transpose_{transfer[6]}", EXEC_SLOT, result, result, 0)
        _widen(builder, instruction, result)


def _store_to_lds(builder: Builder, rows: int, size: int, offset: int) -> None:
    builder.emit("check_lds", Access.WRITE, size, rows, offset)
    builder.emit("store", rows)


def _cross_lanes(builder: Builder, instruction: Instruction) -> None:
    result, *sources = map(builder.register, instruction.operands)
    moved, offset = builder.temporary(), instruction.number("offset")
    if instruction.opcode == "ds_swizzle_b32":
        table = builder.table([swizzle_source(offset, lane) for lane in range(64)])
        builder.emit("shuffle", moved, *sources, table, builder.scalar_temporary(), True)
    else:
        builder.emit("permute", moved, *sources, offset, instruction.opcode == "ds_permute_b32")
    builder.move(result, moved)


def translate_memory(builder: Builder, instruction: Instruction) -> None:
    allow_modifiers(instruction, _MODIFIERS)
    opcode, size = instruction.opcode, instruction.access_bytes
    if _CACHE_CONTROL.fullmatch(opcode):
        _record_no_access(builder)
        return
    space, action, name = opcode.split("_", 2)
    if space == "tbuffer" or not (action == "atomic" or _TRANSFER.fullmatch(opcode)):
        raise unknown_opcode(instruction)
    if space == "buffer":
        data = instruction.operands[0]
        _buffer_addresses(builder, instruction)
    else:
        address, *rest = instruction.operands[instruction.results :]
        data = instruction.operands[0] if action == "load" else rest.pop(0)
        _flat_addresses(builder, instruction, address, rest[0] if rest else Operand("off"))
    _record(builder)

    access = {"load": Access.READ, "store": Access.WRITE, "atomic": Access.ATOMIC}[action]
    rows = builder.temporary(4) if "lds" in instruction.modifiers else builder.register(data)
    if action == "store":
        rows = _stored(builder, instruction, data)
    builder.emit("check_memory", access, size, rows, space == "flat", space != "global")
    if action == "atomic":
        name = name.removesuffix("_x2")
        name = _ATOMIC_NAMES.get(name, name if "_" in name else f"{name}_u")
        name += str(8 * size) if name.endswith(("_i", "_u")) else ""
        _atomic(builder, instruction, name, rows, rows + size // 4 * ROW * name.startswith("cmpswap"))
    elif action == "store":
        builder.emit("store", rows)
    else:
        builder.emit("load", rows, size)
        _widen(builder, instruction, rows)
    if "lds" in instruction.modifiers:
        builder.emit("consecutive_addresses", 4 * ids.M0, 0x3FFFC, 16 if size > 4 else 4, max(size, 4))
        _store_to_lds(builder, rows, max(size, 4), instruction.number("offset"))


def _buffer_addresses(builder: Builder, instruction: Instruction) -> None:
    address, descriptor, scalar_offset = instruction.operands[-3:]
    indexed, size = instruction.number("idxen"), instruction.access_bytes
    indices = builder.register(address) if indexed else builder.row(0)
    offsets = (
        builder.register(address) + indexed * ROW if "offen" in instruction.modifiers else builder.row(0)
    )
    slots = builder.register(descriptor), indices, offsets, builder.scalar(scalar_offset)
    unit = size if "atomic" in instruction.opcode else min(size, 4)
    builder.emit("buffer_addresses", *slots, instruction.number("offset"), size, unit, indexed)


def _flat_addresses(builder: Builder, instruction: Instruction, address: Operand, base: Operand) -> None:
    low = builder.vector(address)
    high = low + ROW if address.count == 2 else builder.row(0)
    offset, size = instruction.number("offset"), instruction.access_bytes
    builder.emit("plain_addresses", low, high, builder.scalar(base), offset, size)
    if instruction.opcode.startswith("scratch"):
        builder.emit("scratch_addresses", 4 * ids.FLAT_SCRATCH)
