"""Scalar arithmetic, scalar memory and control flow."""

import re

from wavec.emulator import instruction as ids
from wavec.emulator.alu.scalar import SCALAR_OPS
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import EXEC_SLOT, HARDWARE_REGISTERS, MODE_SLOT, VSKIP_BIT, Fault, State
from wavec.emulator.translate.indexing import translate_index_mode
from wavec.emulator.translate.translation import Refusal, Translation, allow_modifiers, unknown_opcode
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
_NO_EFFECT = re.compile(r"s_(nop|setprio|wakeup|icache_inv|ttracedata|(inc|dec)perflevel|waitcnt)")
_SUSPENDS = {"s_endpgm": State.ENDED, "s_barrier": State.AT_BARRIER}


def translate_scalar(translation: Translation, instruction: Instruction) -> None:
    allow_modifiers(instruction, ())
    opcode, operands = instruction.opcode, instruction.operands
    if opcode in SCALAR_OPS:
        op, named = SCALAR_OPS[opcode], iter(operands)
        slots = [
            translation.scalar(operands[0] if slot.origin else next(named), slot.kind)
            if slot.origin not in _IMPLICIT
            else _IMPLICIT[slot.origin]
            for slot in op.results + op.sources
        ]
        translation.emit(opcode, *slots)
    elif opcode.startswith("s_set_gpr_idx_"):
        translate_index_mode(translation, instruction)
    elif opcode == "s_setvskip":
        bit, field = translation.scalar_temporary(), (VSKIP_BIT, 1 << VSKIP_BIT)
        translation.emit("s_bitcmp1_b32", bit, *map(translation.scalar, operands))
        translation.emit("scalar_insert", MODE_SLOT, MODE_SLOT, bit, *map(translation.constant, field))
    elif opcode == "s_getpc_b64":
        _save_next_address(translation, instruction)
    elif opcode == "s_getreg_b32":
        translation.emit(
            "scalar_extract", translation.register(operands[0]), *_field(translation, operands[1].value)
        )
    elif opcode.startswith("s_setreg"):
        register, *place = _field(translation, operands[0].value)
        translation.emit("scalar_insert", register, register, translation.scalar(operands[1]), *place)
    else:
        raise unknown_opcode(instruction)


def _field(translation: Translation, code: int) -> tuple[int, int, int]:
    """The slots of a hardware register, and of the offset and mask of a field of it."""
    offset, size = code >> 6 & 31, (code >> 11) + 1
    mask = ((1 << size) - 1) << offset
    return 4 * (HARDWARE_REGISTERS + (code & 63)), translation.constant(offset), translation.constant(mask)


def _save_next_address(translation: Translation, instruction: Instruction) -> None:
    address = translation.image_address + instruction.address + instruction.size
    translation.emit(
        "s_mov_b64", translation.register(instruction.operands[0]), translation.constant(address)
    )


def translate_control(translation: Translation, instruction: Instruction) -> None:
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "s_waitcnt":
        translation.emit("wait", *(-1 if count is None else count for count in counts(instruction)))
    elif opcode in _SUSPENDS:
        translation.emit("suspend", _SUSPENDS[opcode])
    elif opcode in _CONDITIONS or opcode in ("s_branch", "s_call_b64"):
        if instruction.target is None:
            raise Refusal("the branch does not land on an instruction of the kernel", "jump")
        if opcode == "s_call_b64":
            _save_next_address(translation, instruction)
        translation.emit("branch", instruction.target, *_CONDITIONS.get(opcode, (translation.zero, 1, False)))
    elif opcode in ("s_setpc_b64", "s_swappc_b64"):
        translation.emit("jump", translation.register(operands[-1]))
        if opcode == "s_swappc_b64":
            _save_next_address(translation, instruction)
    elif opcode == "s_sleep":
        translation.poll()
    elif opcode == "s_trap":
        translation.emit("refuse", Fault.TRAP)
    elif not _NO_EFFECT.match(opcode):
        raise unknown_opcode(instruction)
