"""Writes the routines that multiply matrices.

A and B come unpacked, an item to a row. The lanes of one row of B that share a block and a k are then a row
of the matrix, as are those of C and D, so the product needs no transposition.
"""

import math
from typing import Any

from wavec.emulator.alu.codegen import Routine
from wavec.emulator.alu.lanes import Lanes, fma, vector_type, where
from wavec.emulator.layout import ROW
from wavec.emulator.mfma import Shape


def _divide(value: Lanes, divisor: int) -> tuple[Lanes, Lanes]:
    return value >> divisor.bit_length() - 1, value & divisor - 1


def output_offset(shape: Shape, block: Lanes, row: Lanes) -> Lanes:
    """Where a row of C or D starts, by the manual's general output layout."""
    size, is_double = shape.size, shape.accumulator == "f64"
    if is_double and size == 4:  # the one exception, by AMD's matrix instruction calculator
        return (row * 16 + block * 4) * 4
    height = 1 if is_double else 4
    blocks_per_item = -(-64 * height // (size * size))
    rows_per_item = 64 // blocks_per_item // size
    block_high, block_low = _divide(block, blocks_per_item)
    group, row_in_group = _divide(row, height)
    group_high, group_low = _divide(group, rows_per_item)
    item = row_in_group + (group_high + block_high * (size // (height * rows_per_item))) * height
    return item * (ROW * (2 if is_double else 1)) + (group_low + block_low * rows_per_item) * (4 * size)


def scaled(partial: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """Applies two E8M0 scales, in halves that cannot overflow unless the result does."""
    total = a + b
    low, high = (where(half == 0, 1 << 22, half << 23).view("f32") for half in (total >> 1, (total + 1) >> 1))
    return where((a == 255) | (b == 255), math.nan, partial * low * high)


def define_mfma(module: Any, name: str, shape: Shape, has_avx512: bool) -> None:
    """The step has the slots of D, A, B and C, a mask for offsets into C, and the slots of the scales."""
    routine = Routine(module, name)
    builder, kind, size = routine.builder, shape.accumulator, shape.size
    d, a, b, c, c_mask, a_scales, b_scales = (routine.argument(n) for n in range(7))
    # Eight vector registers of sums keep the host's FMA units busy, and leave enough for the operands.
    width = min(size, 32 if has_avx512 else 16)
    tile, groups = 8 if has_avx512 and width == 16 else 4, 64 // (size * shape.blocks)
    totals = [builder.alloca(vector_type(kind, width)) for _ in range(tile)]

    def get(cell: Any) -> Lanes:
        return Lanes(builder, builder.load(cell), kind)

    def broadcast(slot: Lanes, element: str) -> Lanes:
        return routine.splat(routine.load(slot, element, 1), width)

    def add_group(rows: Lanes, columns: Lanes) -> None:
        sums = [get(total).like(0) if shape.scaled else get(total) for total in totals]
        for item in range(0, shape.items * ROW, ROW):
            right = routine.load(b + columns + item, kind, width)
            lefts = (broadcast(a + rows + (item + 4 * row), kind) for row in range(tile))
            sums = [
                fma(left, right, total) if left.is_float else left * right + total
                for left, total in zip(lefts, sums, strict=True)
            ]
        for row, (total, result) in enumerate(zip(totals, sums, strict=True)):
            if shape.scaled:
                scales = (
                    broadcast(a_scales + rows + 4 * row, "u32"),
                    routine.load(b_scales + columns, "u32", width),
                )
                result = get(total) + scaled(result, *scales)
            builder.store(result.value, total)

    with (
        routine.loop(shape.blocks) as block,
        routine.loop(size // tile) as strip,
        routine.loop(size // width) as part,
    ):
        first_row, column = strip * tile, part * (4 * width)
        offsets = [output_offset(shape, block, first_row + row) + column for row in range(tile)]
        for total, offset in zip(totals, offsets, strict=True):
            builder.store(routine.load(c + (offset & c_mask), kind, width).value, total)
        with routine.loop(groups) as group:
            lanes = (block + group * shape.blocks) * (4 * size)
            add_group(lanes + first_row * 4, lanes + column)
        for total, offset in zip(totals, offsets, strict=True):
            routine.store(d + offset, get(total))
    routine.finish()
