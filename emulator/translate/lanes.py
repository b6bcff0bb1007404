"""Instructions and modifiers that move data between lanes."""

from collections.abc import Callable

from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import ROW
from wavec.emulator.translate.translation import Refusal, Translation, allow_modifiers

_NO_LANE, _NOT_WRITTEN = 64, 65


def _in_row(lane: int, place: int) -> int:
    return lane & 48 | place if 0 <= place < 16 else _NO_LANE


# The lane that each lane reads, given the modifier's number.
_DPP_PATTERNS: dict[str, Callable[[int, int], int]] = {
    "row_shl": lambda lane, n: _in_row(lane, lane % 16 + n),
    "row_shr": lambda lane, n: _in_row(lane, lane % 16 - n),
    "row_ror": lambda lane, n: _in_row(lane, (lane - n) % 16),
    "row_newbcast": _in_row,
    "row_mirror": lambda lane, n: lane ^ 15,
    "row_half_mirror": lambda lane, n: lane ^ 7,
    "row_bcast": lambda lane, n: _NO_LANE if lane <= n else (lane & 48) - 1 if n == 15 else 31,
    "wave_shl": lambda lane, n: lane + 1,
    "wave_shr": lambda lane, n: lane - 1 if lane else _NO_LANE,
    "wave_rol": lambda lane, n: (lane + 1) % 64,
    "wave_ror": lambda lane, n: (lane - 1) % 64,
}
DPP_MODIFIERS = frozenset({*_DPP_PATTERNS, "dpp", "quad_perm", "row_mask", "bank_mask", "bound_ctrl"})
_ONE_LANE = {
    "v_readfirstlane_b32": "read_first_lane",
    "v_readlane_b32": "read_lane",
    "v_writelane_b32": "write_lane",
}
_SWAP_DISTANCES = {"v_permlane16_swap_b32": 16, "v_permlane32_swap_b32": 32}
LANE_OPCODES = frozenset({*_ONE_LANE, *_SWAP_DISTANCES})


def _dpp_source(instruction: Instruction, lane: int) -> int:
    row, bank = lane // 16, lane % 16 // 4
    if not instruction.number("row_mask", 15) >> row & instruction.number("bank_mask", 15) >> bank & 1:
        return _NOT_WRITTEN
    if "quad_perm" in instruction.modifiers:
        return lane & ~3 | instruction.bit("quad_perm", lane % 4)
    (name,) = instruction.modifiers.keys() & _DPP_PATTERNS
    return _DPP_PATTERNS[name](lane, instruction.number(name))


def apply_dpp(translation: Translation, instruction: Instruction, source: int, rows: int) -> tuple[int, int]:
    """The slots of the shuffled source and of the mask of lanes to write."""
    table = translation.table([_dpp_source(instruction, lane) for lane in range(64)])
    result, written = translation.temporary(rows), translation.scalar_temporary()
    for offset in range(0, rows * ROW, ROW):
        translation.emit(
            "shuffle", result + offset, source + offset, table, written, instruction.number("bound_ctrl")
        )
    return result, written


def translate_lanes(translation: Translation, instruction: Instruction) -> None:
    allow_modifiers(
        instruction, ("bound_ctrl", "fi")
    )  # the manual's swaps read lanes that are off either way
    operands = instruction.operands
    if instruction.opcode in _ONE_LANE:
        slots = (translation.register(x) if x.is_vector else translation.scalar(x) for x in operands)
        translation.emit(_ONE_LANE[instruction.opcode], *slots)
        return
    distance = _SWAP_DISTANCES[instruction.opcode]
    first, second = map(translation.register, operands)
    before, after = translation.temporary(2), translation.temporary(2)
    translation.move(before, first, lanes=translation.all_lanes)
    translation.move(before + ROW, second, lanes=translation.all_lanes)
    table = [64 + lane - distance if lane & distance else lane for lane in range(64)]
    table += [64 + lane if lane & distance else lane + distance for lane in range(64)]
    translation.emit("gather", after, before, translation.table(table), 2)
    translation.move(first, after)
    translation.move(second, after + ROW)


def swizzle_source(pattern: int, lane: int) -> int:
    """The lane that `ds_swizzle_b32` reads."""
    if pattern >= 0xE000:
        raise Refusal("the emulator does not know the FFT mode of ds_swizzle_b32")
    if pattern >= 0xC000:
        distance, fixed = (pattern >> 5 & 31) * (-1 if pattern & 1 << 10 else 1), pattern & 31
        return lane & (32 | fixed) | (lane + distance) & 31 & ~fixed
    if pattern >= 0x8000:
        return lane & ~3 | pattern >> 2 * (lane % 4) & 3
    return (lane & (32 | pattern & 31) | pattern >> 5 & 31) ^ pattern >> 10 & 31
