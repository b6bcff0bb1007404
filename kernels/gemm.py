"""`A @ B.T` for block-scaled (MX) matrices, on gfx950."""

import wavec.lang as wl
from wavec.kernels.ordering import tile_in_bands
from wavec.kernels.splitting import split_of

SCALE_BLOCK = 32
WEIGHT_ROWS = 16  # preshuffled weights lie in blocks of so many rows by one scale block
SHUFFLED_ROWS, SHUFFLED_COLUMNS = 32, 8  # of the blocks in which preshuffled scales lie


def stage_scales(
    scales: wl.View, row: wl.Tile, k: wl.Tile, shape: tuple[int, ...], shuffled: bool
) -> wl.Tile:
    rows, columns = shape[0], shape[1] // SCALE_BLOCK
    if not shuffled:
        return wl.stage(scales.tile(row, k // SCALE_BLOCK, (rows, columns)))
    band, bands = row // SHUFFLED_ROWS, rows // SHUFFLED_ROWS
    if columns < SHUFFLED_COLUMNS:  # half a block, which is half of each word of `[bands, words, 4]`
        block, half = k // shape[1] >> 1, k // shape[1] & 1
        pairs = wl.stage(scales.tile(band, block * 64, half * 2, (bands, 64, 2)))
        return pairs.reshape((bands, 4, 16, 2)).transpose(0, 3, 2, 1).reshape((rows, columns))
    blocks = wl.stage(scales.tile(band, k, (bands, columns * SHUFFLED_ROWS)))
    return (
        blocks.reshape((bands, columns // SHUFFLED_COLUMNS, 4, 16, 2, 2))
        .transpose(0, 5, 3, 1, 4, 2)
        .reshape((rows, columns))
    )


def stage_weights(b: wl.View, row: wl.Tile, k: wl.Tile, shape: tuple[int, int], shuffled: bool) -> wl.Tile:
    if not shuffled:
        return wl.stage(b.tile(row, k, shape))
    bands = shape[0] // WEIGHT_ROWS
    blocks = wl.stage(b.tile(row // WEIGHT_ROWS, k * WEIGHT_ROWS, (bands, shape[1] * WEIGHT_ROWS)))
    return blocks.reshape((bands, -1, WEIGHT_ROWS, SCALE_BLOCK)).transpose(0, 2, 1, 3).reshape(shape)


@wl.kernel(
    waves=lambda WAVES: WAVES,
    grid=lambda out, BLOCK_M, BLOCK_N: wl.cdiv(out.shape[0], BLOCK_M) * wl.cdiv(out.shape[1], BLOCK_N),
)
def scaled_gemm(
    a: wl.Tensor[wl.u8, 2],
    a_scale: wl.Tensor[wl.u8],
    b: wl.Tensor[wl.u8, 2],
    b_scale: wl.Tensor[wl.u8],
    out: wl.Tensor,
    A_FORMAT: wl.Const = wl.fp4,
    B_FORMAT: wl.Const = wl.fp4,
    BLOCK_M: wl.Const = 256,
    BLOCK_N: wl.Const = 256,
    BLOCK_K: wl.Const = 256,
    WAVES: wl.Const = 4,
    STAGES: wl.Const = 3,
    INSTRUCTION: wl.Const = 32,
    SHUFFLED_SCALES: wl.Const = False,
    SHUFFLED_B: wl.Const = False,
) -> None:
    a, b = a.packed(A_FORMAT, block=SCALE_BLOCK), b.packed(B_FORMAT, block=SCALE_BLOCK)
    first, stop = 0, a.shape[1]
    if out.ndim == 3:  # split-K: grid axis 1 picks the split, and each has a result of its own
        out, (first, stop) = out[wl.workgroup(1)], split_of(first, stop, BLOCK_K)
    m, n = tile_in_bands(wl.cdiv(out.shape[0], BLOCK_M), wl.cdiv(out.shape[1], BLOCK_N))
    row, column = m * BLOCK_M, n * BLOCK_N
    total = wl.zeros((BLOCK_M, BLOCK_N))
    for k in wl.pipeline(first, stop, BLOCK_K, stages=STAGES):
        left = wl.stage(a.tile(row, k, (BLOCK_M, BLOCK_K)))
        right = stage_weights(b, column, k, (BLOCK_N, BLOCK_K), SHUFFLED_B)
        left_scales = stage_scales(a_scale, row, k, left.shape, SHUFFLED_SCALES)
        right_scales = stage_scales(b_scale, column, k, right.shape, SHUFFLED_SCALES)
        total = wl.mma(
            left, right.T, total, a_scale=left_scales, b_scale=right_scales.T, instruction=INSTRUCTION
        )
    wl.store(out.tile(row, column, (BLOCK_M, BLOCK_N)), total)
