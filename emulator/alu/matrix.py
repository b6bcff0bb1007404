"""Writes the routines that multiply matrices.

A and B come unpacked, an item to a row. The lanes of one row of B that share a block and a k are then a row
of the matrix, as are those of C and D, so the product needs no transposition.
"""

import math
from typing import Any

from wavec.emulator.alu.codegen import Routine
from wavec.emulator.alu.lanes import Lanes, fma, vector_type, where
from wavec.emulator.layout import ROW
from wavec.emulator.mfma import Product

_ROWS_AT_ONCE = {32: 4, 16: 8, 4: 4}  # enough independent sums to keep the host's FMA units busy


def _divide(value: Lanes, divisor: int) -> tuple[Lanes, Lanes]:
    return value >> divisor.bit_length() - 1, value & divisor - 1


def _output_offset(product: Product, block: Lanes, row: Lanes) -> Lanes:
    """Where a row of C or D starts, by the manual's general output layout."""
    size, is_double = product.size, product.accumulator == "f64"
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


def _scale(partial: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """Applies two E8M0 scales, in halves that cannot overflow unless the result does."""
    total = a + b
    low, high = (where(half == 0, 1 << 22, half << 23).view("f32") for half in (total >> 1, (total + 1) >> 1))
    return where((a == 255) | (b == 255), math.nan, partial * low * high)


def define_product(module: Any, name: str, product: Product) -> None:
    """The step has the slots of D, A, B and C, a mask for offsets into C, and the slots of the scales."""
    routine = Routine(module, name)
    builder, kind, size = routine.builder, product.accumulator, product.size
    d, a, b, c, c_mask, a_scales, b_scales = (routine.argument(n) for n in range(7))
    tile, groups = _ROWS_AT_ONCE[size], 64 // (size * product.blocks)
    cells = [builder.alloca(vector_type(kind, size)) for _ in range(2 * tile)]
    totals, partials = cells[:tile], cells[tile:]

    def get(cell: Any) -> Lanes:
        return Lanes(builder, builder.load(cell), kind)

    def broadcast(slot: Lanes, element: str) -> Lanes:
        return routine.splat(routine.load(slot, element, 1), size)

    with routine.loop(product.blocks) as block, routine.loop(size // tile) as tile_number:
        first_row = tile_number * tile
        offsets = [_output_offset(product, block, first_row + row) for row in range(tile)]
        for total, offset in zip(totals, offsets, strict=True):
            builder.store(routine.load(c + (offset & c_mask), kind, size).value, total)
        sums = partials if product.scaled else totals
        with routine.loop(groups) as group:
            lanes = (block + group * product.blocks) * (4 * size)
            for partial in partials:
                builder.store(get(totals[0]).like(0).value, partial)
            with routine.loop(product.items) as item:
                place = lanes + item * ROW
                right, lefts = routine.load(b + place, kind, size), a + place + first_row * 4
                for row, cell in enumerate(sums):
                    left = broadcast(lefts + 4 * row, kind)
                    result = fma(left, right, get(cell)) if left.is_float else left * right + get(cell)
                    builder.store(result.value, cell)
            if product.scaled:
                right = routine.load(b_scales + lanes, "u32", size)
                for row, (total, partial) in enumerate(zip(totals, partials, strict=True)):
                    left = broadcast(a_scales + lanes + (first_row + row) * 4, "u32")
                    builder.store((get(total) + _scale(get(partial), left, right)).value, total)
        for total, offset in zip(totals, offsets, strict=True):
            routine.store(d + offset, get(total))
    routine.finish()
