"""VGPR indexing: between s_set_gpr_idx_on and _off, M0 adds to the register numbers of VALU operands."""

from collections.abc import Sequence

from wavec.emulator import instruction as ids
from wavec.emulator.instruction import Instruction, Operand
from wavec.emulator.layout import INDEXING_BIT, MODE_SLOT, ROW, VECTOR_SLOT
from wavec.emulator.translate.translation import Translation
from wavec.emulator.translate.vector import translate_vector

_RESULT_BIT, _FIRST_SOURCE_BIT = 15, 12  # of M0


def indexed_instructions(code: Sequence[Instruction]) -> set[int]:
    """The VALU instructions that a wave may reach with indexing on."""
    waiting = [line.index for line in code if line.opcode == "s_set_gpr_idx_on"]
    reached = set()
    while waiting:
        index = waiting.pop()
        if index in reached or index >= len(code) or code[index].opcode in ("s_set_gpr_idx_off", "s_endpgm"):
            continue
        reached.add(index)
        line = code[index]
        waiting += [index + 1] * (line.opcode != "s_branch") + ([] if line.target is None else [line.target])
    return {index for index in reached if code[index].unit == "valu"}


def translate_index_mode(translation: Translation, instruction: Instruction) -> None:
    def set_field(register: int, value: int, offset: int, size: int) -> None:
        place = translation.constant(offset), translation.constant(((1 << size) - 1) << offset)
        translation.emit("scalar_insert", register, register, value, *place)

    action, operands = instruction.opcode.removeprefix("s_set_gpr_idx_"), instruction.operands
    if action in ("on", "idx"):
        set_field(4 * ids.M0, translation.scalar(operands[0]), 0, 8)
    if action in ("on", "mode"):
        set_field(
            4 * ids.M0, translation.constant(operands[-1].value >> 8 * (action == "on")), _FIRST_SOURCE_BIT, 4
        )
    if action in ("on", "off"):
        set_field(MODE_SLOT, translation.constant(action == "on"), INDEXING_BIT, 1)


def translate_indexed(translation: Translation, instruction: Instruction) -> None:
    """Runs the instruction on copies of the registers that its operands turn out to name."""
    operands, write_backs = list(instruction.operands), []
    for position, operand in enumerate(operands):
        if operand.is_vector:
            is_result = position < instruction.results
            bit = _RESULT_BIT if is_result else _FIRST_SOURCE_BIT + position - instruction.results
            copy = translation.temporary(operand.count)
            arguments = copy, translation.register(operand), operand.count, bit
            translation.emit("copy_indexed", *arguments, False)
            write_backs += [arguments] * is_result
            operands[position] = _naming(operand, copy)
    translate_vector(translation, instruction._replace(operands=tuple(operands)))
    for arguments in write_backs:
        translation.emit("copy_indexed", *arguments, True)


def _naming(operand: Operand, temporary: int) -> Operand:
    """Temporaries lie just below v0."""
    return operand._replace(kind="v", value=(temporary - VECTOR_SLOT) // ROW)
