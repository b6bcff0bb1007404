"""Rewrites allocated instructions into their final forms."""

from dataclasses import replace

from wavec.machine.ir import Bank, Function, Instruction, Operand, Special
from wavec.machine.opcodes import OPCODES

_FMA, _FMAC = OPCODES["v_fma_f32"], OPCODES["v_fmac_f32"]


def expand_instructions(function: Function) -> None:
    for block in function.blocks:
        expanded: list[Instruction] = []
        for instruction in block.instructions:
            if instruction.opcode.unmasked:
                _unmask(instruction, expanded)
            elif instruction.opcode is _FMA:
                expanded.append(_shortened(instruction))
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
    return type(operand) is tuple and operand[0].bank is Bank.V


def _shortened(fma: Instruction) -> Instruction:
    """An FMA that adds to its own result has a 32-bit encoding."""
    first, second, addend = fma.uses
    if not _is_vgpr(second):
        first, second = second, first
    if addend == fma.defs[0] and _is_vgpr(second) and not (fma.modifiers or fma.negate or fma.absolute):
        fma.opcode, fma.uses = _FMAC, (first, second, addend)
    return fma
