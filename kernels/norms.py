"""RMSNorm and LayerNorm over the rows of a matrix, forward and backward. LayerNorm is the one with a `mean`.

A workgroup holds `ROWS` rows by `COLUMNS` columns, and grid axis 1 counts such blocks along a row. Rows that
fit in one block are read once. For longer rows, a kernel that runs first leaves each block's part of the
row's sums in `sums` and `block_means`. Every sum is in float32 and in a fixed order.
"""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.mx import encode, store_shuffled
from wavec.references.mx import BLOCK

PerRow: Any = wl.Tensor[wl.f32, 1, wl.unaligned]
PerBlock: Any = wl.Tensor[wl.f32, 2, wl.unaligned]

_SUMS_AT_ONCE = 64


def _waves(ROWS: int, COLUMNS: int, WAVES: int) -> int:
    """`WAVES`, or as many as give each lane 16 bytes of a 16-bit block."""
    return min(WAVES, 1 << max(ROWS * COLUMNS // 512, 1).bit_length() - 1)


def _columns(vector: wl.View, column: wl.Tile, count: int) -> wl.Tile:
    return wl.load(vector.tile(column, (count,)))[None, :]


def _input(x: wl.View, residual: wl.View | None, *place: object) -> wl.Tile:
    block = wl.load(x.tile(*place))
    if residual is None:
        return block
    return (block.to(wl.f32) + wl.load(residual.tile(*place))).to(residual.dtype)


def _row_sums(terms: wl.Tile, sums: wl.View | None, row: wl.Tile) -> wl.Tile:
    if sums is None:
        return terms.sum(1)
    shape = (terms.shape[0], _SUMS_AT_ONCE)
    partial = wl.zeros(shape)
    for block in range(0, sums.shape[1], _SUMS_AT_ONCE):
        partial += wl.load(sums.tile(row, block, shape))
    return partial.sum(1)


def _mean(block: wl.Tile, count: Any) -> wl.Tile:
    """A step of refinement makes the quotient exact if it can be, for less than a division costs."""
    total, per_column = block.sum(1), 1 / count
    estimate = total * per_column
    return wl.fma(wl.fma(-estimate, float(count), total), per_column, estimate)


def _moments(block: wl.Tile, count: Any, dtype: Any, step: int = 1) -> tuple[Any, Any, Any]:
    """The first `count` columns less their mean, that mean, and the sum of their squares.

    It takes two passes, so that a large mean costs no accuracy. The other columns must hold zeros. If
    `count` is a multiple of `step`, one test serves so many columns.
    """
    mean = _mean(block, count)
    if step == 1:
        centred = wl.where(wl.iota((1, block.shape[1]), 1) >= count, 0.0, block - mean, rare=True)
    else:
        runs = block.reshape(block.shape[0], -1, step)
        inside = wl.iota((1, runs.shape[1], 1), 1) * step < count
        centred = (runs - wl.where(inside, mean[:, :, None], 0.0)).reshape(block.shape)
    squares = (centred * centred).sum(1)
    if dtype.bits < 32:
        return centred, mean, squares
    correction = _mean(centred, count)  # the rounding of the first sum is as coarse as float32 data
    squares -= correction * correction * count
    return centred - correction, mean + correction, wl.where(squares < 0, 0.0, squares)


def _joined_moments(means: wl.View, sums: wl.View, row: wl.Tile, shape: Any, length: Any) -> tuple[Any, Any]:
    """The mean and the sum of squares of whole rows, from those of their blocks of `shape`."""
    first, some = wl.load(means.tile(row, 0, (shape[0], 1))), (shape[0], _SUMS_AT_ONCE)
    shifts, squares = wl.zeros(some), wl.zeros(some)
    for block in range(0, means.shape[1], _SUMS_AT_ONCE):
        counts = wl.clamp(length - (wl.iota(some, 1) + block) * shape[1], 0, shape[1]).to(wl.f32)
        shift = wl.load(means.tile(row, block, some)) - first
        shifts += counts * shift
        squares += wl.load(sums.tile(row, block, some)) + counts * shift * shift
    mean_shift = shifts.sum(1) / length
    return first + mean_shift, squares.sum(1) - mean_shift * mean_shift * length


class Forward(NamedTuple):
    """All but `x` and `y` may be None. `total` gets `x + residual`, which is what is normalised.

    With a `FORMAT`, `y` and `y_scales` get the MX codes and scales of the result.
    """

    x: wl.Tensor
    scale: wl.Tensor
    bias: wl.Tensor
    residual: wl.Tensor
    sums: PerBlock  # of squares
    y: wl.Tensor
    total: wl.Tensor
    inv_rms: PerRow  # of the centred rows, in LayerNorm
    eps: wl.f32
    mean: PerRow = None
    block_means: PerBlock = None
    y_scales: wl.Tensor[wl.u8, wl.unaligned] = None
    ROWS: wl.Const = 1
    COLUMNS: wl.Const = 8192
    WAVES: wl.Const = 4
    FORMAT: wl.Const = None
    RULE: wl.Const = "floor"
    SHUFFLED_SCALES: wl.Const = False

    def run(self) -> None:
        x, sums, shape = self.x, self.sums, (self.ROWS, self.COLUMNS)
        row, column = wl.workgroup_by_chiplet() * self.ROWS, wl.workgroup(1) * self.COLUMNS
        wl.check(sums is not None or x.shape[1] <= self.COLUMNS, "rows longer than COLUMNS need sums")
        block = _input(x, self.residual, row, column, shape)
        factors = 1 if self.scale is None else _columns(self.scale, column, self.COLUMNS)
        terms = None if self.bias is None else _columns(self.bias, column, self.COLUMNS)
        dtype, block = block.dtype, block.to(wl.f32)  # only now, so that no load waits for an earlier one
        if self.total is not None:
            wl.store(self.total.tile(row, column, shape), block)
        if self.mean is None:
            mean, squares = None, _row_sums(block * block, sums, row)
        elif sums is None:
            block, mean, squares = _moments(block, x.shape[1], dtype, 1 if self.FORMAT is None else BLOCK)
        else:
            mean, squares = _joined_moments(self.block_means, sums, row, shape, x.shape[1])
            block -= mean
        inverse = 1 / wl.sqrt(squares / x.shape[1] + self.eps)
        result = block * inverse * factors
        self.store(result if terms is None else result + terms, row, column)
        for tensor, statistic in ((self.inv_rms, inverse), (self.mean, mean)):
            if tensor is not None:
                wl.store(
                    tensor.tile(row, (self.ROWS,)), statistic, mask=None if sums is None else column == 0
                )

    def store(self, result: wl.Tile, row: wl.Tile, column: wl.Tile) -> None:
        if self.FORMAT is None:
            wl.store(self.y.tile(row, column, result.shape), result)
            return
        codes, scales = encode(result.to(self.x.dtype), self.FORMAT, self.RULE)
        wl.store(self.y.packed(codes.dtype, block=BLOCK).tile(row, column, result.shape), codes)
        if not self.SHUFFLED_SCALES:
            wl.store(self.y_scales.tile(row, column // BLOCK, scales.shape), scales)
            return
        scales = wl.load(wl.share(scales))  # or a block's lanes would each repeat the work of storing it
        # The grid covers the padding too, which gets zeros.
        rows, blocks = row + wl.iota((self.ROWS, 1), 0), column // BLOCK + wl.iota((1, scales.shape[1]), 1)
        inside = (rows < self.x.shape[0]) & (blocks < self.x.shape[1] // BLOCK)
        store_shuffled(self.y_scales, row, column // BLOCK, wl.where(inside, scales, 0))


class Backward(NamedTuple):
    """The workgroups along grid axis 0 split the rows, and each writes one row of the `_parts`."""

    dy: wl.Tensor
    x: wl.Tensor
    scale: wl.Tensor
    inv_rms: PerRow
    sums: PerBlock  # of dy·scale times the normalised x
    dx: wl.Tensor
    dscale_parts: wl.Tensor[wl.f32, 2]
    dbias_parts: wl.Tensor[wl.f32, 2]
    mean: PerRow = None
    block_means: PerBlock = None  # of dy·scale, each over the whole row's length
    ROWS: wl.Const = 1
    COLUMNS: wl.Const = 8192
    WAVES: wl.Const = 8

    def run(self) -> None:
        x, shape = self.x, (self.ROWS, self.COLUMNS)
        part, column = wl.workgroup(0), wl.workgroup(1) * self.COLUMNS
        wl.check(self.sums is not None or x.shape[1] <= self.COLUMNS, "rows longer than COLUMNS need sums")
        height = wl.cdiv(wl.cdiv(x.shape[0], self.ROWS), wl.workgroups(0)) * self.ROWS
        factors = 1 if self.scale is None else _columns(self.scale, column, self.COLUMNS)
        per_column = 1 / x.shape[1]
        dscale, dbias = wl.zeros(shape), wl.zeros(shape)
        for row in wl.pipeline(part * height, min(part * height + height, x.shape[0]), self.ROWS):
            normalised, inverse = _normalised(x, self.mean, self.inv_rms, row, column, shape, prefetch=True)
            gradient = wl.load(self.dy.tile(row, column, shape), prefetch=True).to(wl.f32)
            scaled = gradient * factors
            projection = _row_sums(scaled * normalised, self.sums, row) * per_column
            if self.mean is not None:
                scaled -= _row_sums(scaled, self.block_means, row) * (per_column if self.sums is None else 1)
            wl.store(self.dx.tile(row, column, shape), (scaled - normalised * projection) * inverse)
            if self.dscale_parts is not None:
                dscale += gradient * normalised
            if self.dbias_parts is not None:
                dbias += gradient
        for parts, block in ((self.dscale_parts, dscale), (self.dbias_parts, dbias)):
            if parts is not None:
                wl.store(parts.tile(part, column, (1, self.COLUMNS)), block.sum(0))


def _normalised(
    x: wl.View, mean: Any, inv_rms: wl.View, row: wl.Tile, column: wl.Tile, shape: Any, prefetch: bool = False
) -> tuple[Any, Any]:
    inverse = wl.load(inv_rms.tile(row, shape[:1]), prefetch=prefetch)[:, None]
    block = wl.load(x.tile(row, column, shape), prefetch=prefetch).to(wl.f32)
    if mean is not None:
        block -= wl.load(mean.tile(row, shape[:1]), prefetch=prefetch)[:, None]
    return block * inverse, inverse


@wl.kernel(waves=_waves)
def rmsnorm_fwd(norm: Forward) -> None:
    norm.run()


@wl.kernel(waves=_waves)
def layernorm_fwd(norm: Forward) -> None:
    norm.run()


@wl.kernel(waves=_waves)
def rmsnorm_bwd(norm: Backward) -> None:
    norm.run()


@wl.kernel(waves=_waves)
def layernorm_bwd(norm: Backward) -> None:
    norm.run()


@wl.kernel(waves=_waves)
def forward_sums(
    x: wl.Tensor,
    residual: wl.Tensor,
    sums: PerBlock,
    block_means: PerBlock = None,
    ROWS: wl.Const = 1,
    COLUMNS: wl.Const = 8192,
    WAVES: wl.Const = 4,
) -> None:
    row, column = wl.workgroup(0) * ROWS, wl.workgroup(1) * COLUMNS
    block = _input(x, residual, row, column, (ROWS, COLUMNS))
    dtype, block = block.dtype, block.to(wl.f32)
    if block_means is None:
        squares = (block * block).sum(1)
    else:
        _, mean, squares = _moments(block, min(x.shape[1] - column, COLUMNS), dtype)
        wl.store(block_means.tile(row, wl.workgroup(1), (ROWS, 1)), mean)
    wl.store(sums.tile(row, wl.workgroup(1), (ROWS, 1)), squares)


@wl.kernel(waves=_waves)
def backward_sums(
    dy: wl.Tensor,
    x: wl.Tensor,
    scale: wl.Tensor,
    inv_rms: PerRow,
    sums: PerBlock,
    mean: PerRow = None,
    block_means: PerBlock = None,
    ROWS: wl.Const = 1,
    COLUMNS: wl.Const = 8192,
    WAVES: wl.Const = 4,
) -> None:
    row, column, shape = wl.workgroup(0) * ROWS, wl.workgroup(1) * COLUMNS, (ROWS, COLUMNS)
    normalised, _ = _normalised(x, mean, inv_rms, row, column, shape)
    scaled = wl.load(dy.tile(row, column, shape)).to(wl.f32)
    if scale is not None:
        scaled *= _columns(scale, column, COLUMNS)
    wl.store(sums.tile(row, wl.workgroup(1), (ROWS, 1)), (scaled * normalised).sum(1))
    if block_means is not None:
        wl.store(block_means.tile(row, wl.workgroup(1), (ROWS, 1)), scaled.sum(1) / x.shape[1])


@wl.kernel(waves=_waves)
def backward_reduce(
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
