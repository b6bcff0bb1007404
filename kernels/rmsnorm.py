"""RMSNorm over the rows of a matrix, forward and backward.

A workgroup holds `ROWS` rows by `COLUMNS` columns, and grid axis 1 counts such blocks along a row. Rows that
fit in one block are read once. For longer rows, a kernel that runs first leaves each block's part of the
row's sum in `sums`. Every sum is in float32 and in a fixed order.
"""

import wavec.lang as wl
from wavec.kernels.ordering import workgroup_by_chiplet

_SUMS_AT_ONCE = 64


def _waves(ROWS: int, COLUMNS: int, WAVES: int) -> int:
    """`WAVES`, or as many as give each lane 16 bytes of a 16-bit block."""
    return min(WAVES, 1 << max(ROWS * COLUMNS // 512, 1).bit_length() - 1)


def _columns(vector: wl.View, column: wl.Tile, count: int) -> wl.Tile:
    return wl.load(vector.tile(column, (count,)))[None, :]


def _input(x: wl.View, residual: wl.View | None, *place: object) -> wl.Tile:
    block = wl.load(x.tile(*place))
    return block if residual is None else (block.to(wl.f32) + wl.load(residual.tile(*place))).to(x.dtype)


def _row_sums(terms: wl.Tile, sums: wl.View | None, row: wl.Tile) -> wl.Tile:
    if sums is None:
        return terms.sum(1)
    shape = (terms.shape[0], _SUMS_AT_ONCE)
    partial = wl.zeros(shape)
    for block in range(0, sums.shape[1], _SUMS_AT_ONCE):
        partial += wl.load(sums.tile(row, block, shape))
    return partial.sum(1)


@wl.kernel(waves=_waves)
def rmsnorm_fwd(
    x: wl.Tensor,
    scale: wl.Tensor,
    bias: wl.Tensor,
    residual: wl.Tensor,
    sums: wl.Tensor[wl.f32, 2, wl.unaligned],
    y: wl.Tensor,
    total: wl.Tensor,
    inv_rms: wl.Tensor[wl.f32, 1, wl.unaligned],
    eps: wl.f32,
    ROWS: wl.Const = 1,
    COLUMNS: wl.Const = 8192,
    WAVES: wl.Const = 4,
) -> None:
    """All but `x` and `y` may be None. `total` gets `x + residual`, which is what is normalised."""
    row, column, shape = workgroup_by_chiplet() * ROWS, wl.workgroup(1) * COLUMNS, (ROWS, COLUMNS)
    wl.check(sums is not None or x.shape[1] <= COLUMNS, "rows longer than COLUMNS need sums")
    block = _input(x, residual, row, column, shape)
    factors = 1 if scale is None else _columns(scale, column, COLUMNS)
    terms = None if bias is None else _columns(bias, column, COLUMNS)
    block = block.to(wl.f32)  # only now, so that no load waits for an earlier one
    if total is not None:
        wl.store(total.tile(row, column, shape), block)
    inverse = 1 / wl.sqrt(_row_sums(block * block, sums, row) / x.shape[1] + eps)
    result = block * inverse * factors
    wl.store(y.tile(row, column, shape), result if terms is None else result + terms)
    if inv_rms is not None:
        wl.store(inv_rms.tile(row, (ROWS,)), inverse, mask=None if sums is None else column == 0)


@wl.kernel(waves=_waves)
def rmsnorm_fwd_sums(
    x: wl.Tensor,
    residual: wl.Tensor,
    sums: wl.Tensor[wl.f32, 2, wl.unaligned],
    ROWS: wl.Const = 1,
    COLUMNS: wl.Const = 8192,
    WAVES: wl.Const = 4,
) -> None:
    row = wl.workgroup(0) * ROWS
    block = _input(x, residual, row, wl.workgroup(1) * COLUMNS, (ROWS, COLUMNS)).to(wl.f32)
    wl.store(sums.tile(row, wl.workgroup(1), (ROWS, 1)), (block * block).sum(1))


@wl.kernel(waves=_waves)
def rmsnorm_bwd(
    dy: wl.Tensor,
    x: wl.Tensor,
    scale: wl.Tensor,
    inv_rms: wl.Tensor[wl.f32, 1, wl.unaligned],
    sums: wl.Tensor[wl.f32, 2, wl.unaligned],
    dx: wl.Tensor,
    dscale_parts: wl.Tensor[wl.f32, 2],
    dbias_parts: wl.Tensor[wl.f32, 2],
    ROWS: wl.Const = 1,
    COLUMNS: wl.Const = 8192,
    WAVES: wl.Const = 8,
) -> None:
    """The workgroups along grid axis 0 split the rows, and each writes one row of the `_parts`."""
    part, column, shape = wl.workgroup(0), wl.workgroup(1) * COLUMNS, (ROWS, COLUMNS)
    wl.check(sums is not None or x.shape[1] <= COLUMNS, "rows longer than COLUMNS need sums")
    height = wl.cdiv(wl.cdiv(x.shape[0], ROWS), wl.workgroups(0)) * ROWS
    factors = 1 if scale is None else _columns(scale, column, COLUMNS)
    per_column = 1 / x.shape[1]
    dscale, dbias = wl.zeros(shape), wl.zeros(shape)
    for row in wl.pipeline(part * height, min(part * height + height, x.shape[0]), ROWS):
        inverse = wl.load(inv_rms.tile(row, (ROWS,)), prefetch=True)[:, None]
        normalised = wl.load(x.tile(row, column, shape), prefetch=True).to(wl.f32) * inverse
        gradient = wl.load(dy.tile(row, column, shape), prefetch=True).to(wl.f32)
        scaled = gradient * factors
        mean = _row_sums(scaled * normalised, sums, row) * per_column
        wl.store(dx.tile(row, column, shape), (scaled - normalised * mean) * inverse)
        if dscale_parts is not None:
            dscale += gradient * normalised
        if dbias_parts is not None:
            dbias += gradient
    for parts, block in ((dscale_parts, dscale), (dbias_parts, dbias)):
        if parts is not None:
            wl.store(parts.tile(part, column, (1, COLUMNS)), block.sum(0))


@wl.kernel(waves=_waves)
def rmsnorm_bwd_sums(
    dy: wl.Tensor,
    x: wl.Tensor,
    scale: wl.Tensor,
    inv_rms: wl.Tensor[wl.f32, 1, wl.unaligned],
    sums: wl.Tensor[wl.f32, 2, wl.unaligned],
    ROWS: wl.Const = 1,
    COLUMNS: wl.Const = 8192,
    WAVES: wl.Const = 4,
) -> None:
    row, column, shape = wl.workgroup(0) * ROWS, wl.workgroup(1) * COLUMNS, (ROWS, COLUMNS)
    normalised = wl.load(x.tile(row, column, shape)) * wl.load(inv_rms.tile(row, (ROWS,)))[:, None]
    scaled = wl.load(dy.tile(row, column, shape)).to(wl.f32)
    if scale is not None:
        scaled *= _columns(scale, column, COLUMNS)
    wl.store(sums.tile(row, wl.workgroup(1), (ROWS, 1)), (scaled * normalised).sum(1))


@wl.kernel(waves=_waves)
def rmsnorm_bwd_reduce(
    dscale_parts: wl.Tensor[wl.f32, 2],
    dbias_parts: wl.Tensor[wl.f32, 2],
    dscale: wl.Tensor,
    dbias: wl.Tensor,
    ROWS: wl.Const = 128,
    COLUMNS: wl.Const = 32,
    WAVES: wl.Const = 4,
) -> None:
    """Adds up the rows of the `_parts`. Grid axis 0 counts blocks of `COLUMNS`."""
    column, shape = wl.workgroup(0) * COLUMNS, (ROWS, COLUMNS)
    pairs = [pair for pair in ((dscale_parts, dscale), (dbias_parts, dbias)) if pair[1] is not None]
    totals = tuple(wl.zeros(shape) for _ in pairs)
    for row in wl.pipeline(0, pairs[0][0].shape[0], ROWS):
        blocks = [wl.load(parts.tile(row, column, shape), prefetch=True) for parts, _ in pairs]
        totals = tuple(total + block for total, block in zip(totals, blocks, strict=True))
    for (_, result), total in zip(pairs, totals, strict=True):
        wl.store(result.tile(column, (COLUMNS,)), total.sum(0))
