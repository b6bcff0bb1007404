"""Joining the results of a forward pass whose keys were split among workgroups."""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.features import Integers
from wavec.kernels.attention.scores import LOWEST, log_sum_exp
from wavec.kernels.attention.tiling import Tiling


class Parts(NamedTuple):
    """The results of each split of each split tile."""

    results: wl.Tensor[wl.f32, 3]
    row_maxima: wl.Tensor[wl.f32, 2, wl.unaligned]  # a huge one would absorb the logarithm of its sum
    row_sums: wl.Tensor[wl.f32, 2, wl.unaligned]

    def store(self, part: Any, result: wl.Tile, row_max: Any, total: Any) -> None:
        wl.store(self.results[part].tile(0, 0, result.shape), result)
        wl.store(self.row_maxima[part].tile(0, result.shape[:1]), row_max)
        wl.store(self.row_sums[part].tile(0, result.shape[:1]), total)


@wl.kernel(waves=1)
def combine(
    parts: Parts,
    out: wl.Tensor[4],
    lse: wl.Tensor[wl.f32, 3, wl.strided],
    tiling: Tiling,
    cu_seqlens_q: Integers | None = None,
    ROUNDING: wl.Const = "nearest_even",
    ROWS: wl.Const = 1,
    COLUMNS: wl.Const = 128,
    PARTS: wl.Const = 16,
) -> None:
    """A workgroup has some rows and columns of one split tile, and takes in `PARTS` splits at a time."""
    tile, row, column = wl.workgroup(0), wl.workgroup(1) * ROWS, wl.workgroup(2) * COLUMNS
    rows = tiling.rows(tile, cu_seqlens_q, ROWS, row)
    own = tiling.parts_of(tile, rows)
    count = own.stop - own.start
    if count == 1 or rows.first >= rows.of(out).shape[1]:  # one split has stored its own output
        return

    def fetch(tensor: wl.View, part: Any, *columns: int, other: float = 0.0) -> Any:
        window = tensor[own].tile(part, row, *[column for _ in columns], (PARTS, ROWS, *columns))
        return wl.load(window, other=other, prefetch=True).reshape((PARTS, ROWS, *(columns or [1])))

    row_max, total = wl.full((1, ROWS, 1), LOWEST), wl.zeros((1, ROWS, 1))
    sums = wl.zeros((1, ROWS, COLUMNS))
    for part in wl.pipeline(0, count, PARTS):
        maxima = fetch(parts.row_maxima, part, other=-math.inf)
        new_max = wl.maximum(row_max, maxima.max(0))
        decay = wl.exp(row_max - new_max, fast=True)
        weights = fetch(parts.row_sums, part) * wl.exp(maxima - new_max, fast=True)
        row_max, total = new_max, total * decay + weights.sum(0)
        sums = sums * decay + (fetch(parts.results, part, COLUMNS) * weights).sum(0)
    result = sums * wl.where(total == 0, 0.0, 1 / total)
    wl.store(rows.window(out, COLUMNS, start=column), result[0].to(out.dtype, rounding=ROUNDING))
    if column == 0:
        wl.store(rows.window(lse), log_sum_exp(row_max, total)[0])
