"""Joining the results of a forward pass whose keys were split among workgroups."""

import math
from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.features import Integers, Statistic
from wavec.kernels.attention.scores import LOWEST, log_sum_exp
from wavec.kernels.attention.tiling import Tiling


@wl.kernel(waves=lambda WAVES: WAVES)
def combine(
    out_parts: wl.Tensor[wl.f32, 4],
    row_maxima: Statistic,
    row_sums: Statistic,
    out: wl.Tensor[4],
    lse: wl.Tensor[wl.f32, 3, wl.strided],
    tiling: Tiling,
    cu_seqlens_q: Integers | None = None,
    VALUE_DIM: wl.Const = 128,
    ROUNDING: wl.Const = "nearest_even",
    ROWS: wl.Const = 1,
    PARTS: wl.Const = 16,
    WAVES: wl.Const = 1,
) -> None:
    """A workgroup has `ROWS` rows of one split tile, and takes in `PARTS` of its splits at a time."""
    tile, row = wl.workgroup(0), wl.workgroup(1) * ROWS
    rows = tiling.rows(tile, cu_seqlens_q, ROWS, row)

    def fetch(tensor: wl.View, part: Any, *columns: int, other: float = 0.0) -> Any:
        window = tensor[tile].tile(part, row, *[0 for _ in columns], (PARTS, ROWS, *columns))
        return wl.load(window, other=other, prefetch=True).reshape((PARTS, ROWS, *(columns or [1])))

    row_max, total, sums = (
        wl.full((1, ROWS, 1), LOWEST),
        wl.zeros((1, ROWS, 1)),
        wl.zeros((1, ROWS, VALUE_DIM)),
    )
    for part in wl.pipeline(0, tiling.splits, PARTS):
        maxima = fetch(row_maxima, part, other=-math.inf)
        new_max = wl.maximum(row_max, maxima.max(0))
        decay = wl.exp(row_max - new_max, fast=True)
        weights = fetch(row_sums, part) * wl.exp(maxima - new_max, fast=True)
        row_max, total = new_max, total * decay + weights.sum(0)
        sums = sums * decay + (fetch(out_parts, part, VALUE_DIM) * weights).sum(0)
    result = sums * wl.where(total == 0, 0.0, 1 / total)
    wl.store(rows.window(out, VALUE_DIM), result[0].to(out.dtype, rounding=ROUNDING))
    wl.store(rows.window(lse), log_sum_exp(row_max, total)[0])
