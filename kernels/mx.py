"""Converting to and from the MX formats, and the float32 product that a scaled GEMM's gradients need.

Values are `[blocks, 32]`. Codes are `[blocks * 8, bits / 2]`: a row has the bytes of four codes.
"""

import wavec.lang as wl
from wavec.references.mx import (
    BLOCK,
    FORMATS,
    NAN_SCALE,
    SCALE_BIAS,
    scale_carry,
)
from wavec.references.rounding import limits

GROUP = 4
_MAGNITUDE = 0x7FFFFFFF
_MANTISSA_BITS = 23


def fields(format: str) -> tuple[int, int, int, int, float]:
    """A format's bits, its mantissa's bits, its least and greatest exponents, and its largest value."""
    info = limits(FORMATS[format].element)
    return FORMATS[format].bits, int(info.nmant), int(info.minexp), int(info.maxexp) - 1, float(info.max)


def power_of_two(exponent: wl.Tile) -> wl.Tile:
    return ((exponent + SCALE_BIAS) << _MANTISSA_BITS).bitcast(wl.f32)


def regroup(parts: wl.Tile, bits: int, new_bits: int) -> wl.Tile:
    """Each row of four fields as one little-endian word, cut into fields of another width."""
    position = wl.iota((1, GROUP), 1)
    word = (parts << position * bits).sum(1)
    regrouped: wl.Tile = (word >> position * new_bits) & (2**new_bits - 1)
    return regrouped


@wl.kernel
def quantize(
    x: wl.Tensor,
    codes: wl.Tensor,
    scales: wl.Tensor,
    FORMAT: wl.Const = "fp4",
    RULE: wl.Const = "floor",
    BLOCKS: wl.Const = 64,
) -> None:
    bits, mantissa, least, greatest, largest = fields(FORMAT)
    first, groups = wl.workgroup(0) * BLOCKS, BLOCKS * BLOCK // GROUP
    pattern = wl.load(x.tile(first, 0, (BLOCKS, BLOCK))).to(wl.f32).bitcast(wl.i32)
    top = (pattern & _MAGNITUDE).max(1)
    finite = top >> _MANTISSA_BITS != NAN_SCALE
    scale = wl.maximum((top + scale_carry(FORMAT, RULE) >> _MANTISSA_BITS) - greatest, 0)
    wl.store(scales.tile(first, 0, (BLOCKS, 1)), wl.where(finite, scale, NAN_SCALE))

    size = wl.minimum((pattern & _MAGNITUDE).bitcast(wl.f32) * power_of_two(SCALE_BIAS - scale), largest)
    exponent = wl.maximum((size.bitcast(wl.i32) >> _MANTISSA_BITS) - SCALE_BIAS, least)
    # The leading one, and a carry from rounding, add themselves to the exponent's field.
    steps = wl.rint(size * power_of_two(mantissa - exponent)).to(wl.i32)
    code = steps + ((exponent - least) << mantissa) + wl.where(pattern < 0, 1 << bits - 1, 0)
    packed = regroup(wl.where(finite, code, 0).reshape(groups, GROUP), bits, 8)
    wl.store(codes.tile(wl.workgroup(0) * groups, 0, (groups, GROUP)), packed)


@wl.kernel
def dequantize(
    codes: wl.Tensor, scales: wl.Tensor, x: wl.Tensor, FORMAT: wl.Const = "fp4", BLOCKS: wl.Const = 64
) -> None:
    bits, mantissa, least, _, _ = fields(FORMAT)
    first, groups = wl.workgroup(0) * BLOCKS, BLOCKS * BLOCK // GROUP
    packed = wl.load(codes.tile(wl.workgroup(0) * groups, 0, (groups, GROUP)))
    if bits == 8:  # these have NaNs and infinities
        values = packed.bitcast(getattr(wl, FORMAT)).to(wl.f32)
    else:
        code = regroup(packed.to(wl.i32), 8, bits)
        size = code & (2 ** (bits - 1) - 1)
        doublings = wl.maximum((size >> mantissa) - 1, 0)
        values = (size - (doublings << mantissa)).to(wl.f32) * power_of_two(doublings + least - mantissa)
        values = wl.where(code == size, values, -values)
    scale = wl.load(scales.tile(first, 0, (BLOCKS, 1))).to(wl.i32)
    factor = wl.where(scale == 0, 2.0**-SCALE_BIAS, power_of_two(scale - SCALE_BIAS))
    factor = wl.where(scale == NAN_SCALE, float("nan"), factor)
    wl.store(x.tile(first, 0, (BLOCKS, BLOCK)), values.reshape(BLOCKS, BLOCK) * factor)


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
