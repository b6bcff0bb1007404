"""Keeping MX weights exact beside float16 activations, though their scales reach far beyond that type.

A workgroup first reads the scales of its weights. As a rule one shift of them all brings every weight into
float16's range, and the sums are shifted back. If none does, the workgroup multiplies in float32.
"""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.references.mx import NAN_SCALE, SCALE_BIAS

_HIGHEST_EXPONENT, _LOWEST_NORMAL, _LOWEST_SUBNORMAL = 15, -14, -24  # of float16
# Under a lower scale, 2²⁴ of the largest terms add up to less than any float16. Blocks of zeros have one.
_NEGLIGIBLE_SCALE = 46


class Shift(NamedTuple):
    exponent: Any  # None where the weights are used as they are
    is_exact: Any = True

    def of_scales(self, scales: wl.Tile) -> wl.Tile:
        if self.exponent is None:
            return scales
        shifted: wl.Tile = wl.maximum(scales.to(wl.i32) + self.exponent, 0)
        return shifted.to(wl.u8)

    def undone(self, sums: wl.Tile) -> wl.Tile:
        if self.exponent is None:
            return sums
        unshifted: wl.Tile = sums * (SCALE_BIAS - self.exponent).to(wl.u8).bitcast(wl.e8m0).to(wl.f32)
        return unshifted


def shift_into(
    dtype: wl.DType, codes: wl.DType, scales: wl.View, rows: Any, blocks: Any, shape: tuple[int, int]
) -> Shift:
    """For the scales in these ranges of rows and blocks, which it reads in tiles of `shape`."""
    if dtype is not wl.f16:
        return Shift(None)
    lowest, highest = wl.full(shape, NAN_SCALE, wl.i32), wl.full(shape, _NEGLIGIBLE_SCALE, wl.i32)
    for row in range(rows[0], rows[1], shape[0]):
        for block in range(blocks[0], blocks[1], shape[1]):
            tile = wl.load(scales[: rows[1], : blocks[1]].tile(row, block, shape)).to(wl.i32)
            lowest = wl.minimum(lowest, wl.where(tile < _NEGLIGIBLE_SCALE, NAN_SCALE, tile))
            highest = wl.maximum(highest, tile)
    least, most = lowest.min(), highest.max()
    exponent = SCALE_BIAS + _HIGHEST_EXPONENT - math.floor(math.log2(codes.highest)) - most
    floor = _LOWEST_NORMAL if wl.target() == "gfx90a" else _LOWEST_SUBNORMAL  # its MMAs flush subnormals
    needed = SCALE_BIAS + floor - (codes.least_exponent - codes.mantissa_bits)
    return Shift(exponent, (least + exponent >= needed) & (most < NAN_SCALE))
