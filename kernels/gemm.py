"""`A @ B.T` for block-scaled (MX) matrices, on gfx950, and the pass that first puts them in its order."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.references.mx import (
    BLOCK,
    SHUFFLE_ORDER,
    SHUFFLED_DEPTH,
    SHUFFLED_ROWS,
    WEIGHT_ROWS,
    shuffle_parts,
)

_WORD = 4  # scales


class Operand(NamedTuple):
    """Shuffled codes have a row for each 16 of the matrix, and shuffled scales one for each 32."""

    codes: wl.View
    scales: wl.View
    shuffled: bool
    shuffled_scales: bool

    def fetch(self, row: wl.Tile, k: wl.Tile, shape: tuple[int, int], skips_lds: bool = False) -> wl.Tile:
        if not self.shuffled:
            return wl.stage(self.codes.tile(row, k, shape))
        bands = shape[0] // WEIGHT_ROWS
        window = self.codes.tile(row // WEIGHT_ROWS, k * WEIGHT_ROWS, (bands, shape[1] * WEIGHT_ROWS))
        blocks = wl.load(window, prefetch=True) if skips_lds else wl.stage(window)
        return blocks.reshape((bands, -1, WEIGHT_ROWS, BLOCK)).transpose(0, 2, 1, 3).reshape(shape)

    def fetch_scales(self, row: wl.Tile, k: wl.Tile, shape: tuple[int, ...], stop: Any) -> wl.Tile:
        """`stop` is where K ends, if there may be padding beyond it."""
        rows, columns = shape[0], shape[1] // BLOCK
        if not self.shuffled_scales:
            return wl.stage(self.scales.tile(row, k // BLOCK, (rows, columns)))
        band, bands = row // SHUFFLED_ROWS, rows // SHUFFLED_ROWS
        count = None if stop is None else (stop - k) // BLOCK  # zero codes would not hide a NaN beyond it
        if shape[1] < SHUFFLED_DEPTH:  # half a block, which is half of each word of `[bands, words, 4]`
            block, half = k // shape[1] >> 1, k // shape[1] & 1
            words = wl.stage(self.scales.tile(band, block * 64, half * 2, (bands, 64, 2)))
            parts = (bands, 1, _WORD, 16, 1, 2)
            if count is not None:
                words &= wl.where(wl.iota((1, 64, 1), 1) // 16 < count, 0xFF, 0).to(wl.u8)
        else:
            words = wl.stage(self.scales.tile(band, k, (bands, shape[1])))
            parts = (bands, columns // 8, _WORD, 16, 2, 2)
            if count is not None:  # a word at a time: its upper half is four scales further along K
                place = wl.iota((1, shape[1] // _WORD), 1)
                depth = (place >> 6 << 3) + (place >> 4 & 3)
                mask = wl.where(depth < count - _WORD, -1, wl.where(depth < count, 0xFFFF, 0))
                words = (words.bitcast(wl.i32) & mask).bitcast(wl.u8)
        return words.reshape(parts).transpose(0, 5, 3, 1, 4, 2).reshape((rows, columns))


def _operand(codes: wl.View, scales: wl.View, format: Any, shuffled: Any, multiple: int) -> Operand:
    """Rounding the lengths down changes nothing, but proves that windows need no masks along K."""
    codes = codes.packed(format, block=multiple * (WEIGHT_ROWS if shuffled[0] else 1))
    if shuffled[1] and scales.ndim == 2:
        scales = scales.packed(wl.u8, block=SHUFFLED_DEPTH)
    return Operand(codes, scales, *shuffled)


@wl.kernel(
    waves=lambda WAVES: WAVES,
    grid=lambda out, BLOCK_M, BLOCK_N: wl.cdiv(out.shape[-2], BLOCK_M) * wl.cdiv(out.shape[-1], BLOCK_N),
)
def scaled_gemm(
    a: wl.Tensor[wl.u8, 2],
    a_scale: wl.Tensor[wl.u8],
    b: wl.Tensor[wl.u8, 2],
    b_scale: wl.Tensor[wl.u8],
    out: wl.Tensor,
    bias: wl.Tensor = None,
    A_FORMAT: wl.Const = wl.fp4,
    B_FORMAT: wl.Const = wl.fp4,
    BLOCK_M: wl.Const = 256,
    BLOCK_N: wl.Const = 256,
    BLOCK_K: wl.Const = 256,
    WAVES: wl.Const = 4,
    WAVES_M: wl.Const = None,
    STAGES: wl.Const = 3,
    INSTRUCTION: wl.Const = 32,
    SHUFFLED_SCALES: wl.Const = False,
    SHUFFLED_A: wl.Const = False,
    SHUFFLED_B: wl.Const = False,
    B_SKIPS_LDS: wl.Const = False,
    K_MULTIPLE: wl.Const = BLOCK,
    PADDED: wl.Const = False,
) -> None:
    """K is a multiple of `K_MULTIPLE`. If `PADDED`, shuffled scales may hold anything past its end."""
    left = _operand(a, a_scale, A_FORMAT, (SHUFFLED_A, SHUFFLED_SCALES), K_MULTIPLE)
    right = _operand(b, b_scale, B_FORMAT, (SHUFFLED_B, SHUFFLED_SCALES), K_MULTIPLE)
    first, stop = 0, left.codes.shape[1] // (WEIGHT_ROWS if SHUFFLED_A else 1)
    end = stop if PADDED else None
    if out.ndim == 3:  # split-K: grid axis 1 picks the split, and each has a result of its own
        out, (first, stop) = out[wl.workgroup(1)], wl.split_of(first, stop, BLOCK_K)
        bias = None if bias is None else bias[: wl.where(wl.workgroup(1) == 0, bias.shape[0], 0)]
    m, n = wl.grouped_tile(wl.cdiv(out.shape[0], BLOCK_M), wl.cdiv(out.shape[1], BLOCK_N))
    row, column = wl.maximum(m * BLOCK_M, 0), wl.maximum(n * BLOCK_N, 0)  # spares the windows masks
    pins = {"instruction": INSTRUCTION, "waves": WAVES_M and (WAVES_M, WAVES // WAVES_M)}
    total = wl.zeros((BLOCK_M, BLOCK_N))
    for k in wl.pipeline(first, stop, BLOCK_K, stages=STAGES):
        rows = left.fetch(row, k, (BLOCK_M, BLOCK_K))
        columns = right.fetch(column, k, (BLOCK_N, BLOCK_K), B_SKIPS_LDS)
        row_scales = left.fetch_scales(row, k, rows.shape, end)
        column_scales = right.fetch_scales(column, k, columns.shape, end)
        total = wl.mma(rows, columns.T, total, a_scale=row_scales, b_scale=column_scales.T, **pins)
    if bias is not None:
        total += wl.load(bias.tile(column, (BLOCK_N,)))
    wl.store(out.tile(row, column, (BLOCK_M, BLOCK_N)), total)


def _shuffle_scales(plain: wl.View, shuffled: wl.View, band: wl.Tile, column: wl.Tile, count: int) -> None:
    scales = wl.load(plain.tile(band * SHUFFLED_ROWS, column, (SHUFFLED_ROWS, count)))
    ordered = scales.reshape(shuffle_parts(SHUFFLED_ROWS, count)).transpose(*SHUFFLE_ORDER).reshape(1, -1)
    wl.store(shuffled.tile(band, column * SHUFFLED_ROWS, ordered.shape), ordered)


def _shuffle_codes(plain: wl.View, shuffled: wl.View, band: wl.Tile, column: wl.Tile, count: int) -> None:
    codes = wl.load(plain.tile(band * WEIGHT_ROWS, column, (WEIGHT_ROWS, count)))
    ordered = codes.reshape(WEIGHT_ROWS, -1, BLOCK).transpose(1, 0, 2).reshape(1, -1)
    wl.store(shuffled.tile(band, column * WEIGHT_ROWS, ordered.shape), ordered)


@wl.kernel
def preshuffle(
    a: wl.Tensor,
    a_scale: wl.Tensor,
    b: wl.Tensor,
    b_scale: wl.Tensor,
    shuffled_a: wl.Tensor,
    shuffled_a_scale: wl.Tensor,
    shuffled_b: wl.Tensor,
    shuffled_b_scale: wl.Tensor,
    A_FORMAT: wl.Const = wl.fp4,
    B_FORMAT: wl.Const = wl.fp4,
    SCALES: wl.Const = 128,
    CODES: wl.Const = 2048,
) -> None:
    """Shuffles those that are given. A workgroup takes `SCALES` or `CODES` columns of one band of rows."""
    number = wl.workgroup(0)
    for plain, shuffled, format in (
        (a, shuffled_a, A_FORMAT),
        (b, shuffled_b, B_FORMAT),
        (a_scale, shuffled_a_scale, None),
        (b_scale, shuffled_b_scale, None),
    ):
        if plain is None:
            continue
        if format is None:
            shuffle, height, count = _shuffle_scales, SHUFFLED_ROWS, SCALES
        else:
            shuffle, height, count = _shuffle_codes, WEIGHT_ROWS, CODES
            plain, shuffled = plain.packed(format, block=BLOCK), shuffled.packed(format, block=BLOCK)
        pieces = wl.cdiv(shuffled.shape[1], height * count)
        if 0 <= number < shuffled.shape[0] * pieces:
            shuffle(plain, shuffled, number // pieces, number % pieces * count, count)
        number -= shuffled.shape[0] * pieces
