"""Rewrites allocated instructions into their final forms."""

from dataclasses import replace

from wavec.machine.ir import VGPR, Function, Instruction, Operand, Special
from wavec.machine.opcodes import OPCODES

_FMA, _FMAC = OPCODES["v_fma_f32"], OPCODES["v_fmac_f32"]
_WIDE_SHIFTS = {OPCODES[name] for name in ("v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64")}


def expand_instructions(function: Function) -> None:
    for block in function.blocks:
        expanded: list[Instruction] = []
        for instruction in block.instructions:
            if instruction.opcode.unmasked:
                _unmask(instruction, expanded)
            elif instruction.opcode is _FMA:
                expanded.append(_shortened(instruction))
            elif instruction.opcode in _WIDE_SHIFTS:
                expanded += _with_safe_count(instruction)
            else:
                expanded.append(instruction)
        block.instructions = expanded


def _unmask(instruction: Instruction, expanded: list[Instruction]) -> None:
    opcode, location = instruction.opcode.unmasked, instruction.location
    assert opcode
    *defs, saved = instruction.defs
    *uses, mask = instruction.uses
    if instruction.opcode.ties != opcode.ties:
        uses.pop()
    expanded += [
        Instruction(OPCODES["s_and_saveexec_b64"], (saved,), (mask,), location=location),
        replace(instruction, opcode=opcode, defs=tuple(defs), uses=tuple(uses)),
        Instruction(OPCODES["s_mov_b64"], (Special.EXEC,), (saved,), location=location),
    ]


def _is_vgpr(operand: Operand) -> bool:
    return type(operand) is tuple and operand[0].bank is VGPR


def _with_safe_count(shift: Instruction) -> list[Instruction]:
    """The hardware may misread a 64-bit shift's count from the last VGPR of a block of eight.

    Such a count is first copied to the low half of the result, which is even and overlaps no source.
    """
    count, number = shift.uses
    if type(count) is not tuple or count[0].bank is not VGPR or count[0].register % 8 != 7:
        return [shift]
    low = (shift.writes[0],)
    shift.set_uses((low, number))
    return [Instruction(OPCODES["v_mov_b32"], (low,), (count,), location=shift.location), shift]


def _shortened(fma: Instruction) -> Instruction:
    """An FMA that adds to its own result has a 32-bit encoding."""
    first, second, addend = fma.uses
    if not _is_vgpr(second):
        first, second = second, first
    if addend == fma.defs[0] and _is_vgpr(second) and not (fma.modifiers or fma.negate or fma.absolute):
        fma.opcode = _FMAC
        fma.set_uses((first, second, addend))
    return fma
