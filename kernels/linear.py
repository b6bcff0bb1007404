"""Linear layers whose weights are in an MX format, alone or as the experts of a mixture."""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec import orders
from wavec.kernels.linear_range import Shift, shift_into
from wavec.references.mx import BLOCK

_MMA_ROWS = 16
_PADDING = 16  # bytes after each row of scales in LDS, against bank conflicts
_SCALES_AT_ONCE = 8192  # whose range a workgroup finds
_PARTS_AT_ONCE = 12 << 10  # partial sums, which every target's LDS holds
_ROWS_OF_TILES = 4  # that run together, and so share weights in L2


class Part(NamedTuple):
    """What a workgroup computes: the rows from `row` up to `stop`, and the columns from `column` to `end`."""

    row: Any
    stop: Any
    column: Any
    end: Any
    expert: Any


def part_of(out: wl.View, height: int, width: Any) -> Part:
    """The first loads wait for this, so a single row of tiles is spared the divisions."""
    tile: Any = 0
    (rows, columns), column = out.shape[-2:], wl.workgroup()
    if rows > height:
        tile, column = wl.grouped_tile(wl.cdiv(rows, height), wl.cdiv(columns, width), _ROWS_OF_TILES)
    return Part(tile * height, rows, column * width, column * width + width, None)


def part_of_mixture(out: wl.View, offsets: wl.View, shape: tuple[int, int], places: Any, groups: int) -> Part:
    """The grid has room for any offsets, and the workgroups that are left over get no rows.

    The rows past the last offset form one more group, whose expert does not exist. Tiles are narrowed so that
    they fill rounds of `places` workgroups.
    """
    (rows, columns), height = out.shape[-2:], shape[0]
    starts, stops = (wl.clamp(wl.load(offsets.tile(at, (groups,))), 0, rows) for at in (-1, 0))
    ends = wl.cumsum(wl.cdiv(wl.maximum(stops - starts, 0), height), 0)
    down = ends[-1] + wl.cdiv(rows - wl.clamp(offsets[offsets.shape[0] - 1], 0, rows), height)
    down, columns = down.to(wl.u32), columns.to(wl.u32)
    width = wl.full((), shape[1], wl.u32)
    if places is not None:
        width = orders.balanced_width(columns, shape[1], down, places.to(wl.u32))
    across, number = wl.cdiv(columns, width), wl.workgroup().to(wl.u32)
    is_busy = number < down * across
    number = orders.by_chiplet(number, down * across, wl.chiplets(), wl.minimum)
    tile, column = wl.grouped_tile(down, across, _ROWS_OF_TILES, number)
    expert, width = wl.minimum((ends <= tile).sum(), offsets.shape[0]), width.to(column.dtype)
    row = wl.clamp(offsets[expert - 1], 0, rows) + (tile - wl.where(ends <= tile, ends, 0).max()) * height
    stop = wl.minimum(wl.load(offsets.at(expert), other=rows), rows)
    return Part(row, wl.where(is_busy, stop, row), column * width, column * width + width, expert)


class Operand(NamedTuple):
    values: wl.View
    scales: wl.View | None
    rows: wl.Tile  # the first, or each of them
    height: int

    def window(self, k: Any, depth: int) -> Any:
        return self.values.tile(self.rows, k, (self.height, depth))

    def scale_window(self, k: Any, depth: int) -> Any:
        return self.scales and self.scales.tile(self.rows, k // BLOCK, (self.height, depth // BLOCK))


def _rows_of(window: Any, staged: bool = True) -> wl.Tile:
    """Fewer rows than an MMA's are repeated to fill it. So few need not pass through LDS."""
    height, depth = window.shape
    if height >= _MMA_ROWS:
        return wl.stage(window) if staged else wl.load(window, prefetch=True)
    return wl.load(window, prefetch=True).broadcast_to(_MMA_ROWS // height, height, depth).reshape(-1, depth)


def _sum_of(parts: wl.Tile) -> wl.Tile:
    """A reduction would give every wave the whole sum. From LDS, each adds up only what it stores."""
    slices = parts.shape[0]
    if slices == 1 or math.prod(parts.shape) > _PARTS_AT_ONCE:
        return parts.sum(0, keepdims=False)
    shared = wl.share(parts)
    total = wl.load(shared[0])
    for at in wl.unroll(range(1, slices)):
        total += wl.load(shared[at])
    return total


class Loop(NamedTuple):
    depth: int
    slices: int  # ranges of K within a tile, which different waves take as the matrices of a batch
    stages: int
    staged: bool  # whether the weights pass through LDS
    span: int
    pins: dict[str, Any]
    shift: Shift

    def product(self, x: Operand, weight: Operand, first: Any, stop: Any) -> wl.Tile:
        """A cache line holds the scales of many iterations. L1 would lose it in between, so LDS keeps it."""
        span = self.span // self.depth * self.depth
        total, blocks = wl.zeros((self.slices, max(x.height, _MMA_ROWS), weight.height)), span // BLOCK
        if span <= self.depth or weight.scales is None:
            total = self._added(total, x, weight, first, stop, None)
        else:
            weight = weight._replace(scales=weight.scales[:, : stop // BLOCK])
            for start in range(first, stop, span):
                scales = wl.load(weight.scale_window(start, span))  # under way while the array is zeroed
                kept = wl.lds_array((weight.height, blocks + _PADDING), wl.u8)
                wl.store(kept.tile(0, 0, scales.shape), scales)
                total = self._added(total, x, weight, start, wl.minimum(start + span, stop), kept)
        return total

    def _added(
        self, total: wl.Tile, x: Operand, weight: Operand, first: Any, stop: Any, kept: Any
    ) -> wl.Tile:
        # LDS takes much energy, so x passes it by unless waves share it, or L1 is too small to stand in.
        depth, stages_x = self.depth, self.staged or self.pins["waves"][1] > 1 or wl.target() == "gfx90a"
        for k in wl.pipeline(first, stop, depth, stages=self.stages):
            if kept is None:
                scales = (wl.stage if self.staged else wl.load)(weight.scale_window(k, depth))
            else:
                scales = wl.load(kept.tile(0, (k - first) // BLOCK, (weight.height, depth // BLOCK)))
            left, window = self._sliced(_rows_of(x.window(k, depth), stages_x)), weight.window(k, depth)
            right = wl.stage(window) if self.staged else wl.load(window, prefetch=True)
            right, scales = (
                self._sliced(each).transpose(0, 2, 1) for each in (right, self.shift.of_scales(scales))
            )
            left_scales = None if x.scales is None else self._sliced(_rows_of(x.scale_window(k, depth)))
            total = wl.mma(left, right, total, a_scale=left_scales, b_scale=scales, **self.pins)
        return total

    def _sliced(self, tile: wl.Tile) -> wl.Tile:
        return tile.reshape(tile.shape[0], self.slices, -1).transpose(1, 0, 2)


def _product_in_float32(x: Operand, weight: Operand, first: Any, stop: Any) -> wl.Tile:
    total = wl.zeros((x.height, weight.height))
    for k in range(first, stop, BLOCK):
        codes, scales = wl.load(weight.window(k, BLOCK)), wl.load(weight.scale_window(k, BLOCK))
        total = wl.mma(wl.load(x.window(k, BLOCK)).to(wl.f32), codes.T, total, b_scale=scales.T)
    return total[None]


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
    places: wl.i32,
    width: wl.i32,
    steps: wl.i32,
    FORMAT: wl.Const = wl.fp4,
    X_FORMAT: wl.Const = wl.fp4,
    GROUPS: wl.Const = 64,
    BLOCK_M: wl.Const = 16,
    BLOCK_N: wl.Const = 64,
    BLOCK_K: wl.Const = 256,
    SLICES: wl.Const = 1,
    WAVES: wl.Const = 4,
    STAGES: wl.Const = 2,
    STAGED: wl.Const = True,
    INSTRUCTION: wl.Const = 16,
    SPAN: wl.Const = 1,
    HEIGHTS: wl.Const = 1,
) -> None:
    """`out = x @ weight.T + bias`. With three axes, `out` has a result for each `steps` of `BLOCK_K`.

    A tile may be narrower than `BLOCK_N`, so that every compute unit loads an equal share of the weights: it
    has `width` columns, or in a mixture as many as suit `places` workgroups.
    """
    if offsets is None:
        part = part_of(out, BLOCK_M, width // orders.WIDTH_STEP * orders.WIDTH_STEP)
    else:
        part = part_of_mixture(out, offsets, (BLOCK_M, BLOCK_N), places, GROUPS)
    if part.row >= part.stop:
        return
    first, stop = 0, weight_scale.shape[-1] * BLOCK
    if out.ndim == 3:
        out, first = out[wl.workgroup(1)], wl.maximum(wl.workgroup(1) * steps * BLOCK_K, 0)
        stop = wl.minimum(first + steps * BLOCK_K, stop)
    if offsets is not None:
        stop = wl.where(part.expert < weight.shape[0], stop, 0)
        weight, weight_scale, bias = (
            weight[part.expert],
            weight_scale[part.expert],
            bias and bias[part.expert],
        )
    end = part.end
    right = Operand(weight[:end].packed(FORMAT, block=BLOCK), weight_scale[:end], part.column, BLOCK_N)
    values = x if x_scale is None else x.packed(X_FORMAT, block=BLOCK)
    pins = {"instruction": INSTRUCTION, "waves": (SLICES, WAVES // SLICES)}
    spans = (part.column, end), (first // BLOCK, stop // BLOCK)
    at_once = BLOCK_N, _SCALES_AT_ONCE >> (BLOCK_N - 1).bit_length()
    shift = shift_into(x.dtype, FORMAT, weight_scale, *spans, at_once)
    loop = Loop(BLOCK_K // 2 if x.dtype.bits == 32 else BLOCK_K, SLICES, STAGES, STAGED, SPAN, pins, shift)

    def compute(product: Any, shift: Shift, row: Any, last: Any, height: int) -> None:
        if rows is None:
            left = Operand(values[:last], x_scale, row, height)
        else:
            left = Operand(values, x_scale, wl.load(rows[:last].tile(row, (height,)), other=-1), height)
        parts = product(left, right, first, stop)
        added = bias and wl.where(wl.workgroup(1) == 0, wl.load(bias.tile(part.column, (BLOCK_N,))), 0)
        band = parts.shape[1] if parts.shape[0] == 1 else INSTRUCTION
        for at in wl.unroll(range(0, height, band)):
            total = shift.undone(_sum_of(parts[:, at : at + band])[:height])
            total = total if added is None else total + added
            wl.store(out[:last, :end].tile(row + at, part.column, total.shape), total)

    if not shift.is_exact:
        last = wl.minimum(part.row + BLOCK_M, part.stop)
        for row in range(part.row, last, _MMA_ROWS):
            compute(_product_in_float32, Shift(None), row, last, _MMA_ROWS)
        return
    # An expert's last tile takes the least of a few heights that holds its rows.
    step = BLOCK_M if offsets is None else BLOCK_M // HEIGHTS
    needed = wl.minimum(wl.cdiv(part.stop - part.row, step) * step, BLOCK_M)
    for height in wl.unroll(range(step, BLOCK_M + 1, step)):
        if step == BLOCK_M or needed == height:
            compute(loop.product, shift, part.row, part.stop, height)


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
    if offsets is None:
        part = part_of(dx, SIDE, SIDE)
    else:
        part = part_of_mixture(dx, offsets, (SIDE, SIDE), None, GROUPS)
    stop, block, blocks = dy.shape[1], part.column // BLOCK, SIDE // BLOCK
    if part.row >= part.stop:
        return
    if offsets is not None:
        stop = wl.where(part.expert < weight.shape[0], stop, 0)
        weight, weight_scale = weight[part.expert], weight_scale[part.expert]
    weight, spans = weight.packed(FORMAT, block=BLOCK), ((0, stop), (block, block + blocks))

    def compute(dtype: wl.DType, shift: Shift) -> None:
        total, depth = wl.zeros((SIDE, SIDE)), 1024 // dtype.bits
        for n in wl.pipeline(0, stop, depth):
            codes = wl.load(weight.tile(n, part.column, (depth, SIDE)), prefetch=True)
            scales = shift.of_scales(wl.load(weight_scale.tile(n, block, (depth, blocks))))
            values = wl.share(wl.dequantize(codes, scales, dtype))
            total = wl.mma(wl.stage(dy.tile(part.row, n, (SIDE, depth))).to(dtype), values, total)
        wl.store(dx[: part.stop].tile(part.row, part.column, (SIDE, SIDE)), shift.undone(total))

    shift = shift_into(dy.dtype, FORMAT, weight_scale, *spans, (_SCALES_AT_ONCE // blocks, blocks))
    if shift.is_exact:
        compute(dy.dtype, shift)
    else:
        compute(wl.f32, Shift(None))
