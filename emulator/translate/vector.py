"""Vector arithmetic, with its modifiers."""

import re

from wavec.emulator import instruction as ids
from wavec.emulator.alu.op import Op, Slot
from wavec.emulator.alu.tables import VECTOR_OPS
from wavec.emulator.instruction import Instruction, Operand
from wavec.emulator.layout import EXEC_SLOT, MODE_SLOT, ROW
from wavec.emulator.translate.lanes import DPP_MODIFIERS, LANE_OPCODES, apply_dpp, translate_lanes
from wavec.emulator.translate.sixes import SIX_BIT_CONVERSION, translate_six_bit_conversion
from wavec.emulator.translate.translation import Refusal, Translation, allow_modifiers, unknown_opcode

_SYNONYMS = {
    **{f"v_accvgpr_{name}_b32": "v_mov_b32" for name in ("read", "write", "mov")},
    **{
        f"v_{name}{form}_{f}": f"v_{name}_{f}"
        for name in ("fma", "mad")
        for form in ("mk", "ak")
        for f in ("f16", "f32")
    },
    **{f"v_{name}_legacy_f16": f"v_{name}_f16" for name in ("fma", "mad", "div_fixup")},
    "v_rcp_iflag_f32": "v_rcp_f32",
    "v_pk_mov_b32": "v_mov_b32",
    "v_pk_fmac_f16": "v_fma_f16",
}
_SDWA_FIELDS = ((0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32))  # offset and size, by selector
_WHOLE = 6
_PAD, _SIGN_EXTEND, _PRESERVE = range(3)
_MODIFIERS = DPP_MODIFIERS | {"sdwa", "src0_sel", "src1_sel", "dst_sel", "dst_unused"}
_MODIFIERS |= {"op_sel", "clamp", "mul", "div", "bitop3"}
_PACKED_MODIFIERS = ("op_sel", "op_sel_hi", "neg_lo", "neg_hi", "clamp")
# The older 16-bit opcodes clear the other half of their result.
_KEEPS_OTHER_HALF = re.compile(
    r"v_(mad|fma|div_fixup|min3|max3|med3|bitop3)_[fiub]16|v_(add|sub)_i16|v_ashr_pk|v_cvt_scalef32_f16"
    r"|v_cvt_sr_b?f16"
)
_IEEE_MODE = 1 << 9


def op_of(opcode: str) -> Op | None:
    """The op that computes an instruction, or each half of a packed one."""
    return VECTOR_OPS.get(_op_name(opcode))


def _op_name(opcode: str) -> str:
    return _SYNONYMS.get(opcode) or opcode.replace("v_cmpx_", "v_cmp_").replace("v_pk_", "v_")


def translate_vector(translation: Translation, instruction: Instruction) -> None:
    opcode = instruction.opcode
    if opcode in LANE_OPCODES:
        translate_lanes(translation, instruction)
    elif SIX_BIT_CONVERSION.fullmatch(opcode):
        translate_six_bit_conversion(translation, instruction)
    elif re.match(r"v_(fma|mad)_mix", opcode):
        _mixed(translation, instruction)
    elif op_of(opcode):
        (_packed if opcode.startswith("v_pk_") else _plain)(
            translation, instruction, _variant(translation, instruction)
        )
    elif opcode not in ("v_nop", "v_clrexcp"):
        raise unknown_opcode(instruction)


def _variant(translation: Translation, instruction: Instruction) -> str:
    name = _op_name(instruction.opcode)
    if translation.target == "gfx942" and f"{name}.fnuz" in VECTOR_OPS:
        return f"{name}.fnuz"
    if "clamp" not in instruction.modifiers or VECTOR_OPS[name].results[0].kind in (
        "mask",
        "f16",
        "f32",
        "f64",
    ):
        return name
    if f"{name}.clamp" not in VECTOR_OPS:
        raise Refusal(f"the emulator does not know the modifier clamp on {instruction.opcode}")
    return f"{name}.clamp"


def _with_sign(translation: Translation, rows: int, kind: str, negate: bool, absolute: bool = False) -> int:
    if not (negate or absolute):
        return rows
    sign = 0x80008000 if kind.endswith("x2") else 0x8000 if kind.endswith("16") else 0x80000000
    masks = translation.row(~(sign * absolute)), translation.row(sign * negate)
    if not kind.endswith("64"):
        return translation.compute("set_sign", rows, *masks)
    low = translation.compute("v_mov_b32", rows)
    translation.compute("set_sign", rows + ROW, *masks)
    return low


def _source(
    translation: Translation, instruction: Instruction, op: Op, slot: Slot, position: int
) -> tuple[int, int]:
    """The rows of a source with its modifiers applied, and the mask of lanes to write."""
    operand, lanes = instruction.operands[instruction.results + position], EXEC_SLOT
    if slot.kind == "mask":
        return translation.scalar(operand, "u64"), lanes
    is_half = slot.kind == "u16" and instruction.opcode.endswith("_f16")
    rows = translation.vector(operand, "f16" if is_half else slot.kind)
    if position == 0 and "dpp" in instruction.modifiers:
        rows, lanes = apply_dpp(translation, instruction, rows, slot.dwords)
    if (selector := instruction.number(f"src{position}_sel", _WHOLE)) != _WHOLE:
        rows = translation.extract(rows, *_SDWA_FIELDS[selector], signed=operand.sign_extend)
    if instruction.bit("op_sel", position) and all(source.origin != "op_sel" for source in op.sources):
        if not slot.kind.endswith("16"):
            raise Refusal(f"the emulator does not know the modifier op_sel on {instruction.opcode}")
        rows = translation.extract(rows, 16, 16)
    return _with_sign(translation, rows, slot.kind, operand.negate, operand.absolute), lanes


def _implicit_source(translation: Translation, instruction: Instruction, slot: Slot) -> int:
    match slot.origin:
        case "dst" | "dst1":
            return translation.register(instruction.operands[slot.origin == "dst1"])
        case "vcc":
            return 4 * ids.VCC
        case "mode":
            return translation.splat(MODE_SLOT)
        case "op_sel":
            return translation.row(sum(instruction.bit("op_sel", bit) << bit for bit in range(4)))
    return translation.row(instruction.number(slot.origin)) if slot.origin else 0


def _plain(translation: Translation, instruction: Instruction, name: str) -> None:
    allow_modifiers(instruction, _MODIFIERS)
    op = VECTOR_OPS[name]
    sources, lanes, position = [], EXEC_SLOT, 0
    for slot in op.sources:
        if slot.origin or slot.kind == "lane":
            sources.append(_implicit_source(translation, instruction, slot))
            continue
        rows, written = _source(translation, instruction, op, slot, position)
        sources.append(rows)
        lanes = lanes if position else written
        position += 1
    result, *others = (translation.register(operand) for operand in instruction.operands[: len(op.results)])
    shape = op.results[0]
    field = _result_field(instruction, shape)
    value = result if field is None else translation.temporary()
    translation.emit(name, lanes, value, *others, *sources)
    if shape.kind in ("f16", "f32", "f64"):
        _scale_and_clamp(translation, instruction, value, shape.kind, lanes)
    if field is not None:
        _insert(translation, result, value, *field, lanes)
    if instruction.opcode.startswith("v_cmpx_"):
        translation.emit("s_mov_b64", EXEC_SLOT, result)


def _result_field(instruction: Instruction, shape: Slot) -> tuple[int, int, int] | None:
    """The offset and size of the part of its register that a result fills, and what becomes of the rest."""
    if (selector := instruction.number("dst_sel", _WHOLE)) != _WHOLE:
        return (*_SDWA_FIELDS[selector], instruction.number("dst_unused"))
    if shape.kind.endswith("16") and (
        instruction.bit("op_sel", 3) or _KEEPS_OTHER_HALF.match(instruction.opcode)
    ):
        return 16 * instruction.bit("op_sel", 3), 16, _PRESERVE
    return None


def _insert(
    translation: Translation, result: int, value: int, offset: int, size: int, rest: int, lanes: int
) -> None:
    mask = ((1 << size) - 1) << offset
    if rest == _SIGN_EXTEND:
        value, mask = translation.extract(value, 0, size, signed=True), -1
    old = result if rest == _PRESERVE else translation.row(0)
    translation.emit("insert", lanes, result, old, value, translation.row(offset), translation.row(mask))


def _scale_and_clamp(
    translation: Translation, instruction: Instruction, value: int, kind: str, lanes: int
) -> None:
    factor = instruction.number("mul", 1) / instruction.number("div", 1)
    keeps_denormals = 1 << (5 if kind == "f32" else 7)
    if factor != 1 and not translation.descriptor.mode & (_IEEE_MODE | keeps_denormals):
        translation.emit(
            f"v_mul_{kind}", lanes, value, value, translation.vector(Operand("const", real=factor), kind)
        )
    if "clamp" in instruction.modifiers:
        translation.emit(f"clamp_{kind}", lanes, value, value)


def _packed(translation: Translation, instruction: Instruction, name: str) -> None:
    allow_modifiers(instruction, _PACKED_MODIFIERS)
    op, result = VECTOR_OPS[name], translation.register(instruction.operands[0])
    kind = op.results[0].kind
    is_wide = kind.endswith("32")
    operands = instruction.operands[1:] + instruction.operands[:1] * (instruction.opcode == "v_pk_fmac_f16")

    def half_of(position: int, selects_high: int, negate: int) -> int:
        operand = operands[position]
        if not is_wide:
            rows = translation.vector(operand, kind)
            rows = translation.extract(rows, 16, 16) if selects_high else rows
        elif operand.kind != "const":
            rows = translation.vector(operand._replace(value=operand.value + selects_high, count=1))
        else:
            rows = translation.row(operand.value >> 32) if selects_high else translation.vector(operand)
        return _with_sign(translation, rows, kind, bool(negate))

    if instruction.opcode == "v_pk_mov_b32":
        low, high = ([half_of(n, instruction.bit("op_sel", n), 0)] for n in range(2))
    else:
        low, high = (
            [
                half_of(n, instruction.bit(select, n, default), instruction.bit(negate, n))
                for n in range(len(operands))
            ]
            for select, default, negate in (("op_sel", 0, "neg_lo"), ("op_sel_hi", 1, "neg_hi"))
        )
    in_place = is_wide and result not in high
    halves = result if in_place else translation.temporary(2)
    for value, sources in (halves, low), (halves + ROW, high):
        translation.emit(name, EXEC_SLOT, value, *sources)
        if kind[0] == "f":
            _scale_and_clamp(translation, instruction, value, kind, EXEC_SLOT)
    if not is_wide:
        translation.emit("join_halves", EXEC_SLOT, result, halves, halves + ROW)
    elif not in_place:
        translation.move(result, halves, 2)


def _mixed(translation: Translation, instruction: Instruction) -> None:
    """An f32 multiply-add, each of whose sources may be an f16."""
    allow_modifiers(instruction, ("op_sel", "op_sel_hi", "clamp"))
    sources = []
    for position, operand in enumerate(instruction.operands[1:]):
        is_half = instruction.bit("op_sel_hi", position)
        rows = translation.vector(operand, "f16" if is_half else "f32")
        if is_half:
            rows = translation.extract(rows, 16, 16) if instruction.bit("op_sel", position) else rows
            rows = translation.compute("v_cvt_f32_f16", rows)
        sources.append(_with_sign(translation, rows, "f32", operand.negate, operand.absolute))
    result, value = translation.register(instruction.operands[0]), translation.compute("v_fma_f32", *sources)
    _scale_and_clamp(translation, instruction, value, "f32", EXEC_SLOT)
    if instruction.opcode.endswith("_f32"):
        translation.move(result, value)
    else:
        half = translation.compute("v_cvt_f16_f32", value)
        _insert(translation, result, half, 16 * ("mixhi" in instruction.opcode), 16, _PRESERVE, EXEC_SLOT)
