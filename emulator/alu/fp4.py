"""Writes the routines that multiply FP4 matrices, in integers.

Twice an FP4 number is an integer from -12 to 12, so the host's byte multiplications give the sum over a block
of 32 exactly. They take one side unsigned: A is raised by 12, and 12 times the sum of B is taken off again.
"""

from typing import Any

from wavec.emulator.alu.codegen import Routine
from wavec.emulator.alu.lanes import Lanes, fma
from wavec.emulator.alu.matrix import output_offset, scaled
from wavec.emulator.layout import ROW
from wavec.emulator.mfma import Product

_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_RAISE = 12
_WORDS = 8  # of four bytes, in a block
_ROWS_AT_ONCE = 4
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


def _unpack(routine: Routine, source: Lanes, target: Lanes, raised: int) -> None:
    """Four rows of nibbles become eight of bytes. Both sides order k alike, so the order does not matter."""
    with routine.loop(4) as row:
        for start in range(0, ROW, 32):
            words = routine.load(source + row * ROW + start, "u32", 8)
            for half in range(2):
                codes = (words >> 4 * half & 0x0F0F0F0F).recast("u8")
                table = codes.constant([(value + raised) % 256 for value in 2 * _DOUBLED], "u8")
                routine.store(
                    target + row * (2 * ROW) + (half * ROW + start), table.x86("avx2.pshuf.b", codes)
                )


def define_fp4_product(module: Any, name: str, product: Product, has_vnni: bool) -> None:
    """The step is that of any product, with packed operands, and then the slot of 20 rows to work in."""
    routine, dot, size = Routine(module, name), _ByteDot(has_vnni), product.size
    d, packed_a, packed_b, c, c_mask, a_codes, b_codes, a = (routine.argument(n) for n in range(8))
    b, corrections, a_scales, b_scales = (a + rows * ROW for rows in (_WORDS, 16, 17, 18))
    _unpack(routine, packed_a, a, _RAISE)
    _unpack(routine, packed_b, b, 0)
    for start in range(0, ROW, 4 * dot.width):
        total = None
        for word in range(_WORDS):
            right = routine.load(b + (word * ROW + start), "u32", dot.width)
            total = dot.add(total, right.like(_RAISE * 0x01010101), right)
        assert total is not None
        routine.store(corrections + start, -total)
    left_codes, right_codes = (routine.load(codes, "u32", 64) for codes in (a_codes, b_codes))
    routine.store(a_scales, left_codes << 23)
    routine.store(b_scales, (right_codes - 2) << 23)  # undoes the doubling of both sides

    def broadcast(slot: Lanes, kind: str) -> Lanes:
        return routine.splat(routine.load(slot, kind, 1), dot.width)

    def add_block(totals: list[Lanes], rows: Lanes, columns: Lanes, are_moderate: bool) -> list[Lanes]:
        correction = routine.load(corrections + columns, "u32", dot.width)
        sums = [correction if has_vnni else correction.recast("u16")] * _ROWS_AT_ONCE
        for word in range(_WORDS):
            right = routine.load(b + word * ROW + columns, "u32", dot.width)
            lefts = (broadcast(a + rows + (word * ROW + 4 * row), "u32") for row in range(_ROWS_AT_ONCE))
            sums = [dot.add(total, left, right) for total, left in zip(sums, lefts, strict=True)]
        results = []
        for row, (total, block) in enumerate(zip(totals, map(dot.finish, sums), strict=True)):
            if are_moderate:
                right = routine.load(b_scales + columns, "f32", dot.width)
                results.append(fma(block * right, broadcast(a_scales + rows + 4 * row, "f32"), total))
            else:
                right = routine.load(b_codes + columns, "u32", dot.width)
                results.append(
                    total + scaled(block * 0.25, broadcast(a_codes + rows + 4 * row, "u32"), right)
                )
        return results

    def multiply(are_moderate: bool) -> None:
        with routine.loop(size // _ROWS_AT_ONCE) as tile, routine.loop(size // dot.width) as part:
            first, column = tile * _ROWS_AT_ONCE, part * (4 * dot.width)
            offsets = [
                output_offset(product, first * 0, first + row) + column for row in range(_ROWS_AT_ONCE)
            ]
            totals = [routine.load(c + (offset & c_mask), "f32", dot.width) for offset in offsets]
            for lanes in range(0, ROW, 4 * size):
                totals = add_block(totals, first * 4 + lanes, column + lanes, are_moderate)
            for total, offset in zip(totals, offsets, strict=True):
                routine.store(d + offset, total)

    are_near = [codes - (127 - _MODERATE) <= 2 * _MODERATE for codes in (left_codes, right_codes)]
    routine.choose((are_near[0] & are_near[1]).all(), multiply)
    routine.finish()
