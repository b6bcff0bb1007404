"""Writes the routines that multiply FP4 matrices, in integers.

Twice an FP4 number is an integer from -12 to 12, so the host's byte multiplications give the sum over a block
of 32 exactly. They take one side unsigned: B is raised by 12, and 12 times the sum of A is taken off again.
"""

from typing import Any

from wavec.emulator.alu.codegen import Routine
from wavec.emulator.alu.lanes import Lanes, fma
from wavec.emulator.alu.matrix import output_offset, scaled
from wavec.emulator.layout import ROW
from wavec.emulator.mfma import Shape

WORK_ROWS = 21
_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_LOOK_UP = {8: "avx2.pshuf.b", 16: "avx512.pshuf.b.512"}  # by the dwords of a vector
_RAISE = 12
_WORDS = 8  # of four bytes, in a block
_MODERATE = 50  # two scales whose exponents are no larger have a product that is exact


class _ByteDot:
    """Sums of products of four unsigned and four signed bytes, for each dword of a vector."""

    def __init__(self, has_vnni: bool) -> None:
        self.has_vnni = has_vnni
        self.width = 16 if has_vnni else 8

    def add(self, total: Lanes | None, unsigned: Lanes, signed: Lanes) -> Lanes:
        operands = unsigned.recast("u8"), signed.recast("u8")
        if self.has_vnni:
            start = signed.like(0) if total is None else total
            return start.x86("avx512.vpdpbusd.512", *operands, result="u32")
        pairs = operands[0].x86("avx2.pmadd.ub.sw", operands[1], result="u16")
        return pairs if total is None else total + pairs

    def finish(self, total: Lanes) -> Lanes:
        sums = total if self.has_vnni else total.x86("avx2.pmadd.wd", total.like(1), result="u32")
        return sums.view("i32").to("f32")


def _unpack(routine: Routine, source: Lanes, target: Lanes, raised: int, width: int) -> None:
    """Four rows of nibbles become eight of bytes. Both sides order k alike, so the order does not matter."""
    with routine.loop(4) as row:
        for start in range(0, ROW, 4 * width):
            words = routine.load(source + row * ROW + start, "u32", width)
            for half in range(2):
                codes = (words >> 4 * half & 0x0F0F0F0F).recast("u8")
                table = codes.constant([(value + raised) % 256 for value in width // 4 * _DOUBLED], "u8")
                routine.store(
                    target + row * (2 * ROW) + (half * ROW + start), table.x86(_LOOK_UP[width], codes)
                )


def define_fp4_mfma(module: Any, name: str, shape: Shape, has_vnni: bool) -> None:
    """The step has the slots of D, A, B and C, a mask for offsets into C, the slot of WORK_ROWS temporaries,
    and for each side the slot of its scales and the offset of their bits.
    """
    routine, dot, size = Routine(module, name), _ByteDot(has_vnni), shape.size
    d, packed_a, packed_b, c, c_mask, a = (routine.argument(n) for n in range(6))
    b, corrections, a_scales, b_scales, a_codes, b_codes = (
        a + rows * ROW for rows in (_WORDS, *range(16, WORK_ROWS))
    )
    _unpack(routine, packed_a, a, 0, dot.width)
    _unpack(routine, packed_b, b, _RAISE, dot.width)
    with routine.loop(64 // dot.width) as part:
        start, total = part * (4 * dot.width), None
        for word in range(_WORDS):
            left = routine.load(a + start + word * ROW, "u32", dot.width)
            total = dot.add(total, left.like(_RAISE * 0x01010101), left)
        assert total is not None
        routine.store(corrections + start, -total)
    left_codes, right_codes = (
        routine.load(routine.argument(n), "u32", 64).field(
            routine.splat(routine.argument(n + 1).to("u32"), 64), 8
        )
        for n in (6, 8)
    )
    routine.store(a_codes, left_codes)
    routine.store(b_codes, right_codes)
    routine.store(a_scales, (left_codes - 127) << 23)  # to add to B's exponent, which spares the multipliers
    routine.store(b_scales, (right_codes - 2) << 23)  # undoes the doubling of both sides

    def broadcast(slot: Lanes, kind: str) -> Lanes:
        return routine.splat(routine.load(slot, kind, 1), dot.width)

    def load(slot: Lanes, kind: str = "u32") -> Lanes:
        return routine.load(slot, kind, dot.width)

    def add_block(lanes: Lanes, start: Lanes, are_moderate: bool) -> None:
        """To 16 columns of D. Their part of B is loaded once, to stay in the host's registers."""
        columns = [start + column for column in range(0, 64, 4 * dot.width)]
        rights = [[load(b + lanes + column + word * ROW) for word in range(_WORDS)] for column in columns]
        factors = [load(b_scales + lanes + column) for column in columns]
        with routine.loop(size // 4) as strip, routine.loop(4) as row:  # these lie in consecutive registers
            place = lanes + strip * 16 + row * 4
            result = d + output_offset(shape, strip * 0, strip * 4) + row * ROW
            blocks = [broadcast(corrections + place, "u32").recast("u32" if has_vnni else "u16")] * len(
                columns
            )
            for word in range(_WORDS):
                left = broadcast(a + place + word * ROW, "u32")
                blocks = [
                    dot.add(block, right[word], left) for block, right in zip(blocks, rights, strict=True)
                ]
            left = broadcast((a_scales if are_moderate else a_codes) + place, "u32")
            for column, factor, block in zip(columns, factors, map(dot.finish, blocks), strict=True):
                total = load(result + column, "f32")
                if are_moderate:
                    total = fma(block, (left + factor).view("f32"), total)
                else:
                    total += scaled(block * 0.25, left, load(b_codes + lanes + column))
                routine.store(result + column, total)

    def multiply(are_moderate: bool) -> None:
        with routine.loop(64 // size) as group, routine.loop(size // 16) as part:
            add_block(group * (4 * size), part * 64, are_moderate)

    with routine.loop(size * size // 64) as register:
        routine.store(d + register * ROW, routine.load(c + (register * ROW & c_mask), "u32", 64))
    are_near = [codes - (127 - _MODERATE) <= 2 * _MODERATE for codes in (left_codes, right_codes)]
    routine.choose((are_near[0] & are_near[1]).all(), multiply)
    routine.finish()
