"""Converting to and from the MX formats, and the float32 product that a scaled GEMM's gradients need."""

import wavec.lang as wl
from wavec.references.mx import (
    BLOCK,
    FORMATS,
    NAN_SCALE,
    SHUFFLE_ORDER,
    SHUFFLED_ROWS,
    scale_carry,
    shuffle_parts,
)
from wavec.references.rounding import limits

_MAGNITUDE = 0x7FFFFFFF
_MANTISSA_BITS = 23


def encode(x: wl.Tile, format: str, rule: str) -> tuple[wl.Tile, wl.Tile]:
    """The codes and scales of a matrix. A block with an infinity or a NaN gets a NaN scale, and zeros."""
    dtype, given = getattr(wl, format), x.reshape(x.shape[0], -1, BLOCK)
    blocks = given.to(wl.f32)
    largest = (blocks.bitcast(wl.i32) & _MAGNITUDE).max(2)  # as integers, so that a NaN wins
    finite = largest >> _MANTISSA_BITS != NAN_SCALE
    exponent = largest + scale_carry(format, rule) >> _MANTISSA_BITS
    scales = wl.maximum(exponent - (int(limits(FORMATS[format].element).maxexp) - 1), 0)
    blocks = wl.where(~finite, 0, given if dtype.bits == 6 else blocks, rare=True)
    if rule != "round_up" and not dtype.is_packed:  # cheaper than saturating, which must keep NaNs
        limit = scales.to(wl.u8).bitcast(wl.e8m0).to(wl.f32) * dtype.highest
        blocks = wl.clamp(blocks, -limit, limit)
    codes = wl.quantize(blocks, scales.to(wl.u8), dtype, saturate=dtype.is_packed)
    return codes.reshape(x.shape), wl.where(finite, scales, NAN_SCALE).reshape(x.shape[0], -1)


def store_shuffled(shuffled: wl.View, row: wl.Tile, block: wl.Tile, scales: wl.Tile) -> None:
    """`shuffled` has the six axes of that order. The rows are a power of two, and `row` a multiple of it."""
    height, (_, halves, rows, *columns) = scales.shape[0], shuffle_parts(*scales.shape)
    parts = scales.reshape(-1, min(wl.cdiv(height, rows), halves), min(height, rows), *columns)
    origin = row // SHUFFLED_ROWS, row // rows % halves, row % rows, block // 8, 0, 0
    ordered = parts.transpose(*SHUFFLE_ORDER)
    wl.store(shuffled.tile(*(origin[axis] for axis in SHUFFLE_ORDER), ordered.shape), ordered)


@wl.kernel
def quantize(
    x: wl.Tensor,
    codes: wl.Tensor,
    scales: wl.Tensor,
    FORMAT: wl.Const = "fp4",
    RULE: wl.Const = "floor",
    BLOCKS: wl.Const = 256,
) -> None:
    """Each tensor has a row for each block."""
    first = wl.workgroup(0) * BLOCKS
    elements, exponents = encode(wl.load(x.tile(first, 0, (BLOCKS, BLOCK))), FORMAT, RULE)
    wl.store(codes.packed(elements.dtype, block=BLOCK).tile(first, 0, (BLOCKS, BLOCK)), elements)
    wl.store(scales.tile(first, 0, (BLOCKS, 1)), exponents)


@wl.kernel
def dequantize(
    codes: wl.Tensor, scales: wl.Tensor, x: wl.Tensor, FORMAT: wl.Const = "fp4", BLOCKS: wl.Const = 256
) -> None:
    first = wl.workgroup(0) * BLOCKS
    elements = wl.load(codes.packed(getattr(wl, FORMAT), block=BLOCK).tile(first, 0, (BLOCKS, BLOCK)))
    values = wl.dequantize(elements, wl.load(scales.tile(first, 0, (BLOCKS, 1))))
    wl.store(x.tile(first, 0, (BLOCKS, BLOCK)), values)


@wl.kernel
def float_matmul(
    a: wl.Tensor, b: wl.Tensor, c: wl.Tensor, SIDE: wl.Const = 128, DEPTH: wl.Const = 16
) -> None:
    """`c = a @ b`."""
    across = wl.cdiv(c.shape[1], SIDE)
    row, column = wl.workgroup(0) // across * SIDE, wl.workgroup(0) % across * SIDE
    total = wl.zeros((SIDE, SIDE))
    for k in wl.pipeline(0, a.shape[1], DEPTH):
        left, right = wl.stage(a.tile(row, k, (SIDE, DEPTH))), wl.stage(b.tile(k, column, (DEPTH, SIDE)))
        total = wl.mma(left.to(wl.f32), right, total)
    wl.store(c.tile(row, column, (SIDE, SIDE)), total)
