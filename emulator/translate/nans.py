"""The steps that `Settings.stop_on_nan` adds."""

from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import EXEC_SLOT, ROW
from wavec.emulator.translate.translation import Translation
from wavec.emulator.translate.vector import op_of

# The bits of the magnitude and of infinity, in the dword that has the exponent.
_FORMATS = {
    "f16": (0x7FFF, 0x7C00),
    "bf16": (0x7FFF, 0x7F80),
    "f32": (0x7FFFFFFF, 0x7F800000),
    "f64": (0x7FFFFFFF, 0x7FF00000),
}


def _result_kind(instruction: Instruction) -> str:
    opcode = instruction.opcode
    if instruction.unit == "mfma":
        return opcode.replace("_scale", "").split("_")[2]
    if "_mix" in opcode:
        return opcode[-3:]
    op = op_of(opcode)
    # A division that is later fixed up makes NaNs on its way, by design.
    return op.results[0].kind if op and not opcode.startswith(("v_div_scale", "v_div_fmas")) else ""


def watch_for_nans(translation: Translation, instruction: Instruction) -> None:
    kind = _result_kind(instruction)
    if (limits := _FORMATS.get(kind.removesuffix("x2"))) is None:
        return
    result = instruction.operands[0]
    lanes = translation.all_lanes if instruction.unit == "mfma" else EXEC_SLOT
    shifts = [0]
    if kind.endswith("x2") or (kind == "f16" and instruction.opcode.startswith("v_pk_")):
        shifts = [0, 16]
    elif kind == "f16" and (
        instruction.bit("op_sel", 3) or "mixhi" in instruction.opcode or instruction.number("dst_sel") == 5
    ):
        shifts = [16]
    for row in range(kind == "f64", result.count, 1 + (kind == "f64")):
        for shift in shifts:
            magnitude, infinity = (limit << shift for limit in limits)
            translation.emit(
                "watch_for_nan", translation.register(result) + row * ROW, 1, lanes, magnitude, infinity
            )
