"""Scalar arithmetic, scalar memory and control flow."""

import re

from wavec.emulator import instruction as ids
from wavec.emulator.alu.scalar import SCALAR_OPS
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import EXEC_SLOT, HARDWARE_REGISTERS, Fault, State
from wavec.emulator.translate.builder import Builder, Refusal, allow_modifiers, unknown_opcode
from wavec.emulator.translate.indexing import translate_index_mode
from wavec.emulator.waits import counts

_IMPLICIT = {"scc": 4 * ids.SCC, "exec": EXEC_SLOT}
_CONDITIONS = {  # the slot, its dwords, and whether to branch if it is not zero
    "s_cbranch_scc0": (4 * ids.SCC, 1, False),
    "s_cbranch_scc1": (4 * ids.SCC, 1, True),
    "s_cbranch_vccz": (4 * ids.VCC, 2, False),
    "s_cbranch_vccnz": (4 * ids.VCC, 2, True),
    "s_cbranch_execz": (EXEC_SLOT, 2, False),
    "s_cbranch_execnz": (EXEC_SLOT, 2, True),
}
_NO_EFFECT = re.compile(
    r"s_(nop|setprio|sleep|wakeup|icache_inv|dcache_(inv|wb)|ttracedata|(inc|dec)perflevel|waitcnt)"
)
_SUSPENDS = {"s_endpgm": State.ENDED, "s_barrier": State.AT_BARRIER}


def translate_scalar(builder: Builder, instruction: Instruction) -> None:
    allow_modifiers(instruction, ())
    opcode, operands = instruction.opcode, instruction.operands
    if opcode in SCALAR_OPS:
        op, named = SCALAR_OPS[opcode], iter(operands)
        slots = [
            builder.scalar(operands[0] if slot.origin else next(named), slot.kind)
            if slot.origin not in _IMPLICIT
            else _IMPLICIT[slot.origin]
            for slot in op.results + op.sources
        ]
        builder.emit(opcode, *slots)
    elif opcode.startswith("s_set_gpr_idx_"):
        translate_index_mode(builder, instruction)
    elif opcode == "s_getpc_b64":
        _save_next_address(builder, instruction)
    elif opcode == "s_getreg_b32":
        builder.emit("scalar_extract", builder.register(operands[0]), *_field(builder, operands[1].value))
    elif opcode.startswith("s_setreg"):
        register, *place = _field(builder, operands[0].value)
        builder.emit("scalar_insert", register, register, builder.scalar(operands[1]), *place)
    else:
        raise unknown_opcode(instruction)


def _field(builder: Builder, code: int) -> tuple[int, int, int]:
    """The slots of a hardware register, and of the offset and mask of a field of it."""
    offset, size = code >> 6 & 31, (code >> 11) + 1
    mask = ((1 << size) - 1) << offset
    return 4 * (HARDWARE_REGISTERS + (code & 63)), builder.constant(offset), builder.constant(mask)


def _save_next_address(builder: Builder, instruction: Instruction) -> None:
    address = builder.image_address + instruction.address + instruction.size
    builder.emit("s_mov_b64", builder.register(instruction.operands[0]), builder.constant(address))


def translate_control(builder: Builder, instruction: Instruction) -> None:
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "s_waitcnt":
        builder.emit("wait", *(-1 if count is None else count for count in counts(instruction)))
    elif opcode in _SUSPENDS:
        builder.emit("suspend", _SUSPENDS[opcode])
    elif opcode in _CONDITIONS or opcode in ("s_branch", "s_call_b64"):
        if instruction.target is None:
            raise Refusal("the branch does not land on an instruction of the kernel", "jump")
        if opcode == "s_call_b64":
            _save_next_address(builder, instruction)
        builder.emit("branch", instruction.target, *_CONDITIONS.get(opcode, (builder.zero, 1, False)))
    elif opcode in ("s_setpc_b64", "s_swappc_b64"):
        builder.emit("jump", builder.register(operands[-1]))
        if opcode == "s_swappc_b64":
            _save_next_address(builder, instruction)
    elif opcode == "s_trap":
        builder.emit("refuse", Fault.TRAP)
    elif not _NO_EFFECT.match(opcode):
        raise unknown_opcode(instruction)


def translate_scalar_memory(builder: Builder, instruction: Instruction) -> None:
    allow_modifiers(instruction, ("offset", "glc"))
    opcode = instruction.opcode
    if re.match(r"s_(buffer_)?load_dword", opcode):
        result, base, offset = instruction.operands
        constant = instruction.number("offset") + (offset.value if offset.kind == "const" else 0)
        variable = builder.zero if offset.kind == "const" else builder.register(offset)
        slots = builder.register(result), result.count, builder.register(base), variable
        builder.emit("scalar_load", *slots, constant, "buffer" in opcode)
    elif opcode in ("s_memtime", "s_memrealtime"):
        builder.emit("read_clock", builder.register(instruction.operands[0]))
    elif not _NO_EFFECT.match(opcode):
        raise unknown_opcode(instruction)
