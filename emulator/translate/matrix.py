"""Matrix instructions."""

from collections.abc import Callable, Sequence

from wavec.emulator.alu.fp4 import WORK_ROWS
from wavec.emulator.alu.helpers import UNPACKING_OPS
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import ROW
from wavec.emulator.mfma import SCALED_FORMATS, SHAPES, Mfma, parse_mfma
from wavec.emulator.translate.translation import (
    Refusal,
    Translation,
    allow_modifiers,
    unknown_opcode,
)

_FP4 = SCALED_FORMATS.index("fp4")
_B_LANES: tuple[Callable[[int], int], ...] = (  # by blgp
    lambda lane: lane,
    lambda lane: lane % 32,
    lambda lane: lane % 32 + 32,
    lambda lane: (lane + 16) % 64,
    lambda lane: lane % 16,
    lambda lane: lane % 16 + 16,
    lambda lane: lane % 16 + 32,
    lambda lane: lane % 16 + 48,
)


def translate_matrix(translation: Translation, instruction: Instruction) -> None:
    mfma = parse_mfma(instruction.opcode, translation.target)
    if mfma is None or mfma.shape not in SHAPES:
        raise unknown_opcode(instruction)
    if "smfmac" in instruction.opcode:
        _sparse(translation, instruction, mfma)
        return
    shape = mfma.shape
    allow_modifiers(instruction, ("cbsz", "abid", "blgp", "neg", "op_sel", "op_sel_hi"))
    result, _, _, addend, *scales = instruction.operands
    d = translation.register(result)
    c = translation.vector(addend, shape.accumulator)
    is_fp4 = mfma.formats[0] == "f8f6f4" and instruction.number("cbsz") == instruction.number("blgp") == _FP4
    if shape.accumulator == "f64":
        a, b = (translation.register(operand) for operand in instruction.operands[1:3])
        negated = [instruction.bit("neg", n) or instruction.number("blgp") >> n & 1 for n in range(3)]
        a = _negate(translation, a, 2) if negated[0] != negated[1] else a
        c = _negate(translation, c, result.count if addend.is_vector else 2) if negated[2] else c
    elif is_fp4:
        a, b = (translation.register(operand) for operand in instruction.operands[1:3])
    else:
        a, b = (_unpack(translation, instruction, mfma, side) for side in range(2))
    if c != d and abs(c - d) < result.count * ROW and addend.is_vector:
        c, original = translation.temporary(result.count), c
        translation.move(c, original, result.count, translation.all_lanes)
    fields = [_scale_field(translation, instruction, side) for side in range(len(scales))]
    slots = d, a, b, c, -1 if addend.is_vector else ROW - 1
    if is_fp4:
        left, right = fields or [(translation.row(127), 0)] * 2
        routine = f"{shape._replace(scaled=True).routine}_fp4"
        translation.emit(routine, *slots, translation.temporary(WORK_ROWS), *left, *right)
    else:
        codes = (translation.extract(*field, 8, lanes=translation.all_lanes) for field in fields)
        translation.emit(shape.routine, *slots, *codes)
    if _flushes(translation, mfma.formats[0]):
        for row in range(d, d + result.count * ROW, ROW):
            translation.emit("flush_f32", translation.all_lanes, row, row)


def _flushes(translation: Translation, form: str) -> bool:
    return translation.target == "gfx90a" and form in ("f16", "bf16")


def _negate(translation: Translation, source: int, rows: int) -> int:
    result = translation.temporary(rows)
    for row in range(rows):
        flip = translation.row(row % 2 << 31)
        translation.emit("v_xor_b32", translation.all_lanes, result + row * ROW, source + row * ROW, flip)
    return result


def _gather(translation: Translation, source: int, table: Sequence[int]) -> int:
    result = translation.temporary(len(table) // 64)
    translation.emit("gather", result, source, translation.table(table), len(table) // 64)
    return result


def _unpack(translation: Translation, instruction: Instruction, mfma: Mfma, side: int) -> int:
    """The rows of A (side 0) or B, an item to a row."""
    operand, form = instruction.operands[1 + side], mfma.formats[side]
    control = instruction.number("blgp" if side else "cbsz")
    source, size = translation.register(operand), mfma.shape.size
    if form == "f8f6f4":
        if control >= len(SCALED_FORMATS):
            raise Refusal(f"{control} is the code of no matrix format")
        form = SCALED_FORMATS[control]
        if form in ("fp8", "bf8"):
            source = _join_halves(translation, source, size)
    elif control:
        # As AMD's matrix instruction calculator has it, each run of 2^cbsz blocks takes A from one of them.
        run, chosen = size << control, size * instruction.number("abid")
        lanes = [
            _B_LANES[control](lane) if side else (lane // run * run + chosen + lane % size) % 64
            for lane in range(64)
        ]
        source = _gather(
            translation, source, [64 * row + lane for row in range(operand.count) for lane in lanes]
        )
    return _decode(translation, source, form, mfma.shape.items)


def _join_halves(translation: Translation, source: int, size: int) -> int:
    """Each half of a lane's 8 registers has a run of k from one half of the matrix. We want a single run."""
    groups = 64 // size
    runs = [(row, lane, 2 * (lane // size) + row // 4) for row in range(8) for lane in range(64)]
    table = [
        64 * (4 * (run // groups) + row % 4) + run % groups * size + lane % size for row, lane, run in runs
    ]
    return _gather(translation, source, table)


def _sparse(translation: Translation, instruction: Instruction, mfma: Mfma) -> None:
    """A has two of every four elements, and two bits of an index register place each."""
    allow_modifiers(instruction, ("cbsz", "abid"))
    d, packed, b, indices = map(translation.register, instruction.operands)
    items = mfma.shape.items
    first_bit = 0 if instruction.number("cbsz") & 3 else instruction.number("abid") * items % 32
    pairs, a = _decode(translation, packed, mfma.formats[0], items // 2), translation.temporary(items)
    for k in range(0, items, 4):
        places = indices, translation.row(first_bit + k)
        translation.emit("spread", translation.all_lanes, a + k * ROW, pairs + k // 2 * ROW, *places)
    if instruction.operands[2].count == 8:
        b = _join_halves(translation, b, mfma.shape.size)
    translation.emit(mfma.shape.routine, d, a, _decode(translation, b, mfma.formats[1], items), d, -1)


def _decode(translation: Translation, source: int, form: str, items: int) -> int:
    name = f"unpack_{form}"
    if translation.target == "gfx942" and form in ("fp8", "bf8"):
        name += ".fnuz"
    elif _flushes(translation, form):
        name += ".flush"
    result = translation.temporary(items)
    translation.emit(name, result, source, items // UNPACKING_OPS[name].results[0].repeat)
    return result


def _scale_field(translation: Translation, instruction: Instruction, side: int) -> tuple[int, int]:
    """The row that has the scales, and the offset of their bits."""
    operand = instruction.operands[4 + side]
    if not operand.is_vector:  # hardware then takes the exponent of a float, whatever op_sel says
        return translation.vector(operand, "f32"), 23
    byte = instruction.bit("op_sel", side) + 2 * instruction.bit("op_sel_hi", side, 1)
    return translation.register(operand), 8 * byte
