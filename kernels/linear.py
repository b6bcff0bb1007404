"""Linear layers whose weights are in an MX format, alone or as the experts of a mixture."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec import orders
from wavec.references.mx import BLOCK

_ROWS_OF_TILES = 4  # that run together, and so share weights in L2


class Part(NamedTuple):
    """What a workgroup computes: one tile's columns of the rows from `row` up to `stop`."""

    row: Any
    stop: Any
    column: Any
    expert: Any = None


def plain_part(rows: Any, columns: Any, height: int, width: int) -> Part:
    down, across = wl.grouped_tile(wl.cdiv(rows, height), wl.cdiv(columns, width), _ROWS_OF_TILES)
    return Part(down * height, rows, across * width)


def expert_part(offsets: wl.View, rows: Any, columns: Any, height: int, width: int, groups: int) -> Part:
    """The grid has room for the worst case, and the workgroups that are left over get no rows.

    The rows past the last offset form one more group, whose expert does not exist.
    """
    starts = wl.clamp(wl.load(offsets.tile(-1, (groups,)), other=rows), 0, rows)
    starts = wl.where(wl.arange(groups) == 0, 0, starts)
    stops = wl.clamp(wl.load(offsets.tile(0, (groups,)), other=rows), 0, rows)
    counts = wl.cdiv(wl.maximum(stops - starts, 0), height)
    ends = wl.where(wl.arange(groups) <= wl.arange(groups)[:, None], counts, 0).sum(1, keepdims=False)
    down, across = ends.max().to(wl.u32), wl.cdiv(columns, width).to(wl.u32)
    number = orders.by_chiplet(wl.workgroup().to(wl.u32), down * across, wl.chiplets(), wl.minimum)
    tile, column = wl.grouped_tile(down, across, _ROWS_OF_TILES, number)
    expert = (ends <= tile).sum()
    row = wl.where(wl.arange(groups) == expert, starts + (tile - ends + counts) * height, 0).sum()
    stop = wl.minimum(wl.load(offsets.at(expert), other=rows), rows)
    return Part(row, wl.where(wl.workgroup() < down * across, stop, 0), column * width, expert)


def part_of(out: wl.View, offsets: wl.View | None, height: int, width: int, groups: int) -> Part:
    rows, columns = out.shape[-2:]
    if offsets is None:
        return plain_part(rows, columns, height, width)
    return expert_part(offsets, rows, columns, height, width, groups)


def in_slices(tile: wl.Tile, count: int) -> wl.Tile:
    """`[rows, K]` as a batch of ranges of K, so that waves can share out K and not only the results."""
    return tile.reshape(tile.shape[0], count, -1).transpose(1, 0, 2) if count > 1 else tile


def transposed(tile: wl.Tile) -> wl.Tile:
    return tile.transpose(0, 2, 1) if tile.ndim == 3 else tile.T


@wl.kernel(waves=lambda WAVES: WAVES)
def linear(
    x: wl.Tensor,
    x_scale: wl.Tensor,
    weight: wl.Tensor,
    weight_scale: wl.Tensor,
    bias: wl.Tensor,
    offsets: wl.Tensor,
    rows: wl.Tensor,
    out: wl.Tensor,
    FORMAT: wl.Const = wl.fp4,
    X_FORMAT: wl.Const = wl.fp4,
    GROUPS: wl.Const = 64,
    BLOCK_M: wl.Const = 16,
    BLOCK_N: wl.Const = 64,
    BLOCK_K: wl.Const = 256,
    SLICES: wl.Const = 1,
    WAVES: wl.Const = 4,
    STAGES: wl.Const = 2,
    STAGED: wl.Const = 1,
    INSTRUCTION: wl.Const = 16,
    WAVES_M: wl.Const = 1,
) -> None:
    """`out = x @ weight.T + bias`. With three axes, `out` has a result for each split of K."""
    part = part_of(out, offsets, BLOCK_M, BLOCK_N, GROUPS)
    first, stop = 0, weight_scale.shape[-1] * BLOCK
    if out.ndim == 3:
        out, (first, stop) = out[wl.workgroup(1)], wl.split_of(first, stop, BLOCK_K)
    if offsets is not None:
        if part.row >= part.stop:
            return
        stop = wl.where(part.expert < weight.shape[0], stop, 0)
        weight, weight_scale = weight[part.expert], weight_scale[part.expert]
        bias = None if bias is None else bias[part.expert]
    weight = weight.packed(FORMAT, block=BLOCK)
    x = x if x_scale is None else x.packed(X_FORMAT, block=BLOCK)
    picked = part.row
    if rows is not None:
        picked = wl.load(rows[: part.stop].tile(part.row, (BLOCK_M,)), other=-1)
    elif offsets is not None:
        x = x[: part.stop]

    fetch = wl.stage if STAGED & 1 else lambda window: wl.load(window, prefetch=True)
    fetch_scales = wl.stage if STAGED in (1, 2) else lambda window: wl.load(window, prefetch=True)
    total = wl.zeros((SLICES,) * (SLICES > 1) + (BLOCK_M, BLOCK_N))
    for k in wl.pipeline(first, stop, BLOCK_K, stages=STAGES):
        left = in_slices(wl.stage(x.tile(picked, k, (BLOCK_M, BLOCK_K))), SLICES)
        right = in_slices(fetch(weight.tile(part.column, k, (BLOCK_N, BLOCK_K))), SLICES)
        blocks = k // BLOCK, BLOCK_K // BLOCK
        right_scales = in_slices(
            fetch_scales(weight_scale.tile(part.column, blocks[0], (BLOCK_N, blocks[1]))), SLICES
        )
        left_scales = None
        if x_scale is not None:
            left_scales = in_slices(wl.stage(x_scale.tile(picked, blocks[0], (BLOCK_M, blocks[1]))), SLICES)
        waves = WAVES_M * SLICES, WAVES // (WAVES_M * SLICES)
        total = wl.mma(
            left,
            transposed(right),
            total,
            a_scale=left_scales,
            b_scale=transposed(right_scales),
            instruction=INSTRUCTION,
            waves=waves,
        )
    total = total.sum(0, keepdims=False) if SLICES > 1 else total
    if bias is not None:
        total += wl.where(wl.workgroup(1) == 0, wl.load(bias.tile(part.column, (BLOCK_N,))), 0)
    wl.store(out[: part.stop].tile(part.row, part.column, (BLOCK_M, BLOCK_N)), total)


@wl.kernel
def linear_backward(
    dy: wl.Tensor,
    weight: wl.Tensor,
    weight_scale: wl.Tensor,
    offsets: wl.Tensor,
    dx: wl.Tensor,
    FORMAT: wl.Const = wl.fp4,
    GROUPS: wl.Const = 64,
    SIDE: wl.Const = 128,
) -> None:
    """`dx = dy @ weight`. The codes are packed across the sum, so they are dequantised into LDS."""
    part, stop, depth = part_of(dx, offsets, SIDE, SIDE, GROUPS), dy.shape[1], 1024 // dy.dtype.bits
    if offsets is not None:
        if part.row >= part.stop:
            return
        stop = wl.where(part.expert < weight.shape[0], stop, 0)
        weight, weight_scale = weight[part.expert], weight_scale[part.expert]
    weight, total = weight.packed(FORMAT, block=BLOCK), wl.zeros((SIDE, SIDE))
    for n in wl.pipeline(0, stop, depth):
        codes = wl.load(weight.tile(n, part.column, (depth, SIDE)), prefetch=True)
        scales = wl.load(weight_scale.tile(n, part.column // BLOCK, (depth, SIDE // BLOCK)))
        values = wl.share(wl.dequantize(codes, scales, dy.dtype))
        total = wl.mma(wl.stage(dy.tile(part.row, n, (SIDE, depth))), values, total)
    wl.store(dx[: part.stop].tile(part.row, part.column, (SIDE, SIDE)), total)
