"""Matrix instructions."""

from wavec.errors import CompileError
from wavec.lowering.select import dwords, elements, formats
from wavec.lowering.select.builder import INLINE, V, Word
from wavec.lowering.select.kernel_ir import OpNode, Var
from wavec.lowering.select.selector import Packed, Selected, Selector, lowers
from wavec.machine.ir import Bank, Operand

# The codes that `cbsz` gives A's format, and `blgp` B's.
_SCALED_FORMATS = {"f8E4M3FN": 0, "f8E5M2": 1, "f6E2M3FN": 2, "f6E3M2FN": 3, "f4E2M1FN": 4}
_LANE_PATTERNS = (
    "none bcast_first_32 bcast_second_32 rotate_16_right "
    "bcast_first_16 bcast_second_16 bcast_third_16 bcast_fourth_16"
)
_BANKS = {"": None, "agpr": Bank.A, "vgpr": Bank.V}


def _shape(node: OpNode) -> str:
    return "x".join(str(node.number(axis)) for axis in "mnk")


def _multiply(
    b: Selector, node: OpNode, name: str, modifiers: list[str], scales: tuple[Operand, ...] = ()
) -> Selected:
    first, second, addend = map(b.dwords, node.operands[:3])
    splat = addend[0] if len(set(addend)) == 1 else None
    factors = b.vgprs(first), b.vgprs(second)
    inline = isinstance(splat, int) and (splat in INLINE if node.result.type.width == 32 else splat == 0)
    uses = *factors, splat if isinstance(splat, int) and inline else b.vgprs(addend), *scales
    bank = node.text("wavec.bank")
    if bank not in _BANKS:
        raise CompileError(f"the bank '{bank}' is neither 'agpr' nor 'vgpr'")
    result = b.fresh(V, len(addend))
    b.emit(name, [result], uses, " ".join(modifiers)).pin = _BANKS[bank]
    return Packed(result)


def _mnemonic(b: Selector, node: OpNode) -> str:
    first, second, result = (operand.type for operand in node.operands)
    fp8, blocks = formats.NATIVE_FP8[b.generation], node.number("blocks", 1)
    source = (
        f"{fp8.get(first.name)}_{fp8.get(second.name)}" if first.is_float and first.width == 8 else first.name
    )
    source = "xf32" if node.attribute("reducePrecision") is not None else source if first.is_float else "i8"
    if b.generation == 2:
        return f"v_mfma_{result.name}_{_shape(node)}{source}{'_1k' * (source == 'bf16')}"
    return f"v_mfma_{result.name}_{_shape(node)}_{f'{blocks}b_' * (blocks > 1)}{source}"


@lowers("amdgpu.mfma")
def _mfma(b: Selector, node: OpNode) -> Selected:
    first, second, _ = (operand.type for operand in node.operands)
    if node.number("k") >= 64 and first.name in _SCALED_FORMATS:
        unit = b.vgprs([formats.UNIT_SCALE])
        return _scaled(b, node, (unit, unit), (0, 0))
    name = _mnemonic(b, node)
    if not b.has(name):
        raise CompileError(
            f"no {_shape(node)} MFMA of {first} and {second} is known for {b.function.target.name}"
        )
    controls = {
        "cbsz": node.number("cbsz"),
        "abid": node.number("abid"),
        "blgp": _LANE_PATTERNS.split().index(node.keyword("blgp") or "none"),
    }
    modifiers = [f"{control}:{number}" for control, number in controls.items() if number]
    return _multiply(b, node, name, modifiers)


def _scale(b: Selector, scales: Var, index: int) -> tuple[Word, int]:
    """The register that holds a scale, and which of its bytes the scale is."""
    word, offset = elements.locate(b, b.element(scales, index % scales.type.count))
    if offset % 8:
        word, offset = dwords.shift_right(b, word, offset), 0
    return b.vgpr(word), offset // 8


@lowers("amdgpu.scaled_mfma")
def _scaled_mfma(b: Selector, node: OpNode) -> Selected:
    first, first_byte = _scale(b, node.operands[3], node.number("scalesIdxA"))
    second, second_byte = _scale(b, node.operands[4], node.number("scalesIdxB"))
    return _scaled(b, node, ((first,), (second,)), (first_byte, second_byte))


def _scaled(b: Selector, node: OpNode, scales: tuple[Operand, Operand], picked: tuple[int, int]) -> Selected:
    name = f"v_mfma_scale_f32_{_shape(node)}_f8f6f4"
    if not b.has(name):
        raise CompileError(f"{b.function.target.name} has no scaled MFMA of shape {_shape(node)}")
    modifiers = [f"op_sel:[{picked[0] & 1},{picked[1] & 1},0]"] if (picked[0] | picked[1]) & 1 else []
    modifiers.append(f"op_sel_hi:[{picked[0] >> 1},{picked[1] >> 1},0]")
    for control, operand in zip(("cbsz", "blgp"), node.operands, strict=False):
        if code := _SCALED_FORMATS[operand.type.name]:
            modifiers.append(f"{control}:{code}")
    return _multiply(b, node, name, modifiers, scales)
