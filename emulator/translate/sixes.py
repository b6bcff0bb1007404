"""Conversions of 32 numbers to and from the 6-bit formats. They run element by element."""

import re

from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import EXEC_SLOT, ROW
from wavec.emulator.translate.translation import Translation, allow_modifiers

SIX_BIT_CONVERSION = re.compile(r"v_cvt_scalef32_(sr_)?(pk32|2xpk16)_(\w+)_(\w+)")
_FORMATS = ("fp6", "bf6")
_COUNT = 32


def translate_six_bit_conversion(translation: Translation, instruction: Instruction) -> None:
    allow_modifiers(instruction, ())
    parts = SIX_BIT_CONVERSION.fullmatch(instruction.opcode)
    assert parts is not None
    is_stochastic, packing, result_format, source_format = parts.groups()
    result, source = map(translation.register, instruction.operands[:2])
    scale = translation.vector(instruction.operands[-1])
    if source_format != "f32":
        packed, source = source, translation.temporary(_COUNT)
        translation.emit(f"unpack_{source_format}", source, packed, 2 if source_format in _FORMATS else 16)
    values = [source + ROW * number for number in range(_COUNT)]
    if result_format not in _FORMATS:
        per_register = 1 if result_format == "f32" else 2
        for number, value in enumerate(values[::per_register]):
            translation.emit(f"scale_to_{result_format}", EXEC_SLOT, result + ROW * number, value, scale)
        return
    if packing == "2xpk16":
        halves = source, translation.register(instruction.operands[2])
        values = [half + ROW * number for number in range(_COUNT // 2) for half in halves]
    codes = translation.temporary(_COUNT)
    random = (
        translation.compute("v_mov_b32", translation.vector(instruction.operands[-2])) if is_stochastic else 0
    )
    for number, value in enumerate(values):
        if is_stochastic:
            translation.emit(
                f"narrow_to_{result_format}.sr", EXEC_SLOT, codes + ROW * number, value, random, scale
            )
            translation.emit("v_prng_b32", EXEC_SLOT, random, random)
        else:
            translation.emit(f"narrow_to_{result_format}", EXEC_SLOT, codes + ROW * number, value, scale)
    for half in range(2):
        translation.emit("pack_sixes", EXEC_SLOT, result + 3 * ROW * half, codes + 16 * ROW * half)
