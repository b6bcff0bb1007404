"""LDS and vector memory instructions."""

import re
import struct

from wavec.emulator import instruction as ids
from wavec.emulator.alu.atomics import ATOMIC_OPS
from wavec.emulator.instruction import Instruction, Operand
from wavec.emulator.layout import ATOMIC_SLOT, EXEC_SLOT, ROW, STEP_BYTES, Access
from wavec.emulator.native import routine_address
from wavec.emulator.translate.lanes import swizzle_source
from wavec.emulator.translate.translation import Translation, allow_modifiers, unknown_opcode

_MODIFIERS = ("offset", "offen", "idxen", "lds", "glc", "slc", "scc", "sc0", "sc1", "nt")
_CACHE_CONTROL = re.compile(r"buffer_(wbl2|inv|invl2|wbinvl1|wbinvl1_vol)")
_TRANSFER = re.compile(r"[a-z]+_(load_lds|load|store)_([us]?(byte|short)(_d16(_hi)?)?|dword(x[234])?)")
_LDS_TRANSFER = re.compile(r"ds_(read|write)(2|2st64)?(_addtid)?_[biu]\d+(_d16(_hi)?)?(?:_tr_(b\d+))?")
_SCALAR_ACCESS = re.compile(r"s_(buffer_)?(load|store|atomic)_(\w+)")
_ACCESSES = {"load": Access.READ, "store": Access.WRITE, "atomic": Access.ATOMIC}
_SIGNED = re.compile(r"_(sbyte|sshort|i8|i16)")
_ATOMIC_NAMES = {
    "smin": "min_i",
    "smax": "max_i",
    "umin": "min_u",
    "umax": "max_u",
    "add_f32": "add_f32.flush",
}


def _record(translation: Translation) -> None:
    if translation.traces:
        translation.emit("record_addresses")


def _record_no_access(translation: Translation) -> None:
    """A trace has a row for each of these instructions, even one that has no addresses."""
    if translation.traces:
        translation.emit("consecutive_addresses", translation.zero, 0, 0, 0)
        _record(translation)


def _widen(translation: Translation, instruction: Instruction, result: int) -> None:
    """Puts a loaded byte or short in its place. With ECC, as here, a d16 load clears the other half."""
    opcode = instruction.opcode
    if _SIGNED.search(opcode):
        translation.move(result, translation.extract(result, 0, 8 * instruction.access_bytes, signed=True))
    if "_d16" in opcode:
        shifts = translation.row(16), translation.row(0 if opcode.endswith("_hi") else 16)
        translation.emit("zero_extend", EXEC_SLOT, result, result, *shifts)


def _stored(translation: Translation, instruction: Instruction, data: Operand) -> int:
    rows = translation.register(data)
    return translation.extract(rows, 16, 16) if instruction.opcode.endswith("_hi") else rows


def _atomic(
    translation: Translation, instruction: Instruction, name: str, first: int, second: int, result: int | None
) -> None:
    name = f"atomic_{name}"
    if name not in ATOMIC_OPS:
        raise unknown_opcode(instruction)
    step = struct.pack("<q4i", routine_address(name), *range(ATOMIC_SLOT, ATOMIC_SLOT + 32, 8))
    combine = translation.table(memoryview(step.ljust(STEP_BYTES, b"\0")).cast("I"))
    result = translation.temporary(2) if result is None else result
    translation.emit("atomic", result, first, second, instruction.access_bytes, combine)


def translate_lds(translation: Translation, instruction: Instruction) -> None:
    allow_modifiers(instruction, ("offset", "offset0", "offset1"))
    opcode, offset = instruction.opcode, instruction.number("offset")
    if opcode in ("ds_nop", "ds_swizzle_b32", "ds_permute_b32", "ds_bpermute_b32"):
        _record_no_access(translation)
        if instruction.operands:
            _cross_lanes(translation, instruction)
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
        translation.emit("consecutive_addresses", 4 * ids.M0, 0xFFFF, 4, size)
    else:
        translation.emit(
            "plain_addresses",
            translation.register(data.pop(0)),
            translation.row(0),
            translation.zero,
            0,
            size,
        )
    _record(translation)

    if transfer is None:
        name = re.sub(r"_b(32|64)$", r"_u\1", opcode[3:].replace("_rtn", "").replace("wrxchg_", "swap_"))
        translation.emit("check_lds", Access.ATOMIC, size, 0, offset)
        old = translation.register(instruction.operands[0]) if instruction.results else None
        _atomic(
            translation, instruction, name, translation.register(data[0]), translation.register(data[-1]), old
        )
    elif transfer[1] == "write":
        for operand, offset in zip(data, offsets, strict=True):
            _store_to_lds(translation, _stored(translation, instruction, operand), size, offset)
    else:
        result = translation.register(instruction.operands[0])
        if transfer[6]:
            translation.emit("require_whole_wave", 8 if size == 8 else 16, offset)
        for part, offset in enumerate(offsets):
            translation.emit("check_lds", Access.READ, size, 0, offset)
            translation.emit("load", result + part * size // 4 * ROW, size)
        if transfer[6]:
            translation.emit(f"transpose_{transfer[6]}", EXEC_SLOT, result, result, 0)
        _widen(translation, instruction, result)


def _store_to_lds(translation: Translation, rows: int, size: int, offset: int) -> None:
    translation.emit("check_lds", Access.WRITE, size, rows, offset)
    translation.emit("store", rows)


def _cross_lanes(translation: Translation, instruction: Instruction) -> None:
    result, *sources = map(translation.register, instruction.operands)
    moved, offset = translation.temporary(), instruction.number("offset")
    if instruction.opcode == "ds_swizzle_b32":
        table = translation.table([swizzle_source(offset, lane) for lane in range(64)])
        translation.emit("shuffle", moved, *sources, table, translation.scalar_temporary(), True)
    else:
        translation.emit("permute", moved, *sources, offset, instruction.opcode == "ds_permute_b32")
    translation.move(result, moved)


def translate_memory(translation: Translation, instruction: Instruction) -> None:
    allow_modifiers(instruction, _MODIFIERS)
    opcode, size = instruction.opcode, instruction.access_bytes
    if _CACHE_CONTROL.fullmatch(opcode):
        _record_no_access(translation)
        if "inv" in opcode:
            translation.poll()
        return
    space, action, name = opcode.split("_", 2)
    if space == "tbuffer" or not (action == "atomic" or _TRANSFER.fullmatch(opcode)):
        raise unknown_opcode(instruction)
    if space == "buffer":
        data = instruction.operands[0]
        _buffer_addresses(translation, instruction)
    else:
        address, *rest = instruction.operands[instruction.results :]
        data = instruction.operands[0] if action == "load" else rest.pop(0)
        _flat_addresses(translation, instruction, address, rest[0] if rest else Operand("off"))
    if "lds" in instruction.modifiers:
        translation.emit("mask_load_to_lds", instruction.number("offset"))
    _record(translation)

    access = _ACCESSES[action]
    rows = translation.temporary(4) if "lds" in instruction.modifiers else translation.register(data)
    if action == "store":
        rows = _stored(translation, instruction, data)
    translation.emit("check_memory", access, size, rows, space == "flat", space != "global")
    if action == "atomic":
        result = translation.register(instruction.operands[0]) if instruction.results else None
        _memory_atomic(translation, instruction, name, rows, result)
    elif action == "store":
        translation.emit("store", rows)
    else:
        translation.emit("load", rows, size)
        _widen(translation, instruction, rows)
    if "lds" in instruction.modifiers:
        translation.emit("lds_destinations", max(size, 4))
        _store_to_lds(translation, rows, max(size, 4), instruction.number("offset"))
    elif instruction.results and instruction.is_coherent:
        translation.poll(translation.register(instruction.operands[0]), lanes=64)


def _memory_atomic(
    translation: Translation, instruction: Instruction, name: str, rows: int, result: int | None
) -> None:
    size, name = instruction.access_bytes, name.removesuffix("_x2")
    name = _ATOMIC_NAMES.get(name, name if "_" in name else f"{name}_u")
    name += str(8 * size) if name.endswith(("_i", "_u")) else ""
    _atomic(translation, instruction, name, rows, rows + size // 4 * ROW * name.startswith("cmpswap"), result)


def translate_scalar_memory(translation: Translation, instruction: Instruction) -> None:
    """A store or an atomic runs as a vector one of a single lane."""
    allow_modifiers(instruction, ("offset", "glc"))
    opcode, size = instruction.opcode, instruction.access_bytes
    if opcode in ("s_memtime", "s_memrealtime"):
        translation.emit("read_clock", translation.register(instruction.operands[0]))
        return
    if opcode.startswith(("s_dcache_inv", "s_dcache_wb")):
        translation.poll()
        return
    if (parts := _SCALAR_ACCESS.fullmatch(opcode)) is None:
        raise unknown_opcode(instruction)
    is_buffer, action, name = parts.groups()
    data, base, offset = instruction.operands
    constant = instruction.number("offset") + (offset.value if offset.kind == "const" else 0)
    variable = translation.zero if offset.kind == "const" else translation.register(offset)
    translation.emit(
        "scalar_addresses", translation.register(base), variable, constant, size, bool(is_buffer)
    )
    registers = translation.register(data)
    if action == "load":
        translation.emit("scalar_load", registers, data.count)
    else:
        rows = translation.splat(registers, data.count)
        translation.emit("check_memory", _ACCESSES[action], size, rows, False, False)
        if action == "store":
            translation.emit("store", rows)
            return
        _memory_atomic(translation, instruction, name, rows, rows)
        for dword in range(size // 4 * instruction.results):
            translation.emit("read_lane", registers + 4 * dword, rows + ROW * dword, translation.zero)
    if instruction.is_coherent:
        translation.poll(registers, lanes=1)


def _buffer_addresses(translation: Translation, instruction: Instruction) -> None:
    address, descriptor, scalar_offset = instruction.operands[-3:]
    indexed, size = instruction.number("idxen"), instruction.access_bytes
    indices = translation.register(address) if indexed else translation.row(0)
    offsets = (
        translation.register(address) + indexed * ROW
        if "offen" in instruction.modifiers
        else translation.row(0)
    )
    slots = translation.register(descriptor), indices, offsets, translation.scalar(scalar_offset)
    unit = size if "atomic" in instruction.opcode else min(size, 4)
    translation.emit("buffer_addresses", *slots, instruction.number("offset"), size, unit, indexed)


def _flat_addresses(
    translation: Translation, instruction: Instruction, address: Operand, base: Operand
) -> None:
    low = translation.vector(address)
    high = low + ROW if address.count == 2 else translation.row(0)
    offset, size = instruction.number("offset"), instruction.access_bytes
    translation.emit("plain_addresses", low, high, translation.scalar(base), offset, size)
    if instruction.opcode.startswith("scratch"):
        translation.emit("scratch_addresses", 4 * ids.FLAT_SCRATCH)
