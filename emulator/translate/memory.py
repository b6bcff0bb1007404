"""LDS and vector memory instructions."""

import re
import struct

from wavec.emulator import instruction as ids
from wavec.emulator.alu.atomics import ATOMIC_OPS
from wavec.emulator.instruction import Instruction, Operand
from wavec.emulator.layout import ATOMIC_SLOT, EXEC_SLOT, ROW, STEP_BYTES, Access, Touch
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
}


def _record(translation: Translation) -> None:
    if translation.traces:
        translation.emit("record_addresses")


def _record_no_access(translation: Translation) -> None:
    """A trace has a row for each of these instructions, even one that has no addresses."""
    if translation.traces:
        translation.emit("plain_addresses", translation.row(0), translation.row(0), translation.zero, 0, 0)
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


def _is_partial(atomic: str) -> bool:
    """Whether it may be meant to change only a part of its word."""
    return "cmpswap" in atomic or "pk_add" in atomic


def _atomic(
    translation: Translation, instruction: Instruction, name: str, first: int, second: int, result: int | None
) -> None:
    name = f"atomic_{name}"
    if name not in ATOMIC_OPS:
        raise unknown_opcode(instruction)
    step = struct.pack("<q4i", routine_address(name), *range(ATOMIC_SLOT, ATOMIC_SLOT + 32, 8))
    combine = translation.table(memoryview(step.ljust(STEP_BYTES, b"\0")).cast("I"))
    result = translation.temporary(2) if result is None else result
    translation.emit("atomic", result, first, second, instruction.access_bytes, combine, _is_partial(name))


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
    row = _lds_address_row(translation, data.pop(0) if "addtid" not in opcode else None)
    if translation.traces:
        translation.emit("plain_addresses", row, translation.row(0), translation.zero, 0, size)
        _record(translation)

    if transfer is None:
        name = re.sub(r"_b(32|64)$", r"_u\1", opcode[3:].replace("_rtn", "").replace("wrxchg_", "swap_"))
        old = translation.register(instruction.operands[0]) if instruction.results else None
        translation.emit("locate_in_lds", row, offset, Access.ATOMIC, size)
        translation.emit("expose_lds", size)
        _atomic(
            translation, instruction, name, translation.register(data[0]), translation.register(data[-1]), old
        )
    elif transfer[1] == "write":
        for operand, offset in zip(data, offsets, strict=True):
            translation.emit("stage_rows", _stored(translation, instruction, operand), size)
            translation.emit("locate_in_lds", row, offset, Access.WRITE, size)
            translation.emit("write_lds", size)
    else:
        _read_lds(translation, instruction, row, offsets, transfer[6])


def _lds_address_row(translation: Translation, address: Operand | None) -> int:
    """With no operand, lanes take consecutive dwords from M0 on."""
    if address is not None:
        return translation.register(address)
    base = translation.extract(translation.splat(4 * ids.M0), 0, 16)
    return translation.compute("v_add_u32", base, translation.table(range(0, ROW, 4)))


def _read_lds(
    translation: Translation, instruction: Instruction, row: int, offsets: list[int], transposed: str | None
) -> None:
    result, size = translation.register(instruction.operands[0]), instruction.access_bytes // len(offsets)
    parts = [(result + part * size // 4 * ROW, offset) for part, offset in enumerate(offsets)]
    # The part that overwrites the address comes last.
    for rows, offset in sorted(parts, key=lambda part: 0 <= row - part[0] < size // 4 * ROW):
        translation.emit("locate_in_lds", row, offset, Access.READ, size)
        if transposed:
            translation.emit("require_whole_wave", 8 if size == 8 else 16)
        translation.emit("read_lds_transposed" if transposed == "b16" else f"read_lds_{size}", rows)
    if transposed and transposed != "b16":
        translation.emit(f"transpose_{transposed}", EXEC_SLOT, result, result, 0)
    _widen(translation, instruction, result)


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
        translation.emit("aim_load_at_lds", instruction.number("offset"), max(size, 4))
    _record(translation)

    access = _ACCESSES[action]
    rows = translation.temporary(4) if "lds" in instruction.modifiers else translation.register(data)
    if action == "store":
        rows = _stored(translation, instruction, data)
    translation.emit("check_memory", access, size, rows, space == "flat", space != "global")
    if action == "atomic":
        if instruction.index in translation.compared_swaps:
            translation.emit("require_swaps_in_range")
        result = translation.register(instruction.operands[0]) if instruction.results else None
        _memory_atomic(translation, instruction, name, rows, result)
    if translation.checks and space != "scratch":
        touch = _touch(translation, instruction, action, name)
        translation.emit("check_wave_races", touch, rows if touch == Touch.WRITE else _is_partial(name))
    if action == "store":
        translation.emit("store", rows)
    elif "lds" in instruction.modifiers and size >= 4:
        translation.emit("stage_from_memory", size)
    elif action == "load":
        translation.emit("load", rows, size)
        _widen(translation, instruction, rows)
    if "lds" in instruction.modifiers:
        if size < 4:
            translation.emit("stage_rows", rows, 4)
        translation.emit("check_load_to_lds", max(size, 4))
        translation.emit("write_lds", max(size, 4))
    elif instruction.results and instruction.is_coherent:
        translation.poll(translation.register(instruction.operands[0]), lanes=64)


def _touch(translation: Translation, instruction: Instruction, action: str, name: str) -> int:
    """Outside the DSL, atomics and coherent accesses may come in any order, as in LLVM's memory model."""
    if name.startswith("cmpswap"):
        return Touch.COMPARE_AND_SWAP
    if action == "atomic":
        return translation.ordered_atomics.get(instruction.index, Touch.ATOMIC)
    if instruction.is_coherent and not translation.is_dsl:
        return Touch.COHERENT_READ if action == "load" else Touch.ATOMIC
    return Touch.READ if action == "load" else Touch.WRITE


def _memory_atomic(
    translation: Translation, instruction: Instruction, name: str, rows: int, result: int | None
) -> None:
    size, name = instruction.access_bytes, name.removesuffix("_x2")
    name = _ATOMIC_NAMES.get(name, name if "_" in name else f"{name}_u")
    name += str(8 * size) if name.endswith(("_i", "_u")) else ""
    if name == "add_f32":  # whatever the mode says
        name += ".flush" if translation.target == "gfx90a" else ".exact"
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
