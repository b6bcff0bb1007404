"""Joining the results of a pass that was split among workgroups: by keys forward, by heads backward."""

import math
from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.features import Integers, Statistic, tokens_of
from wavec.kernels.attention.scores import LOWEST, log_sum_exp
from wavec.kernels.attention.tiling import Tiling


@wl.kernel(waves=lambda WAVES: WAVES)
def combine(
    out_parts: wl.Tensor[wl.f32, 4],
    row_maxima: Statistic,
    row_sums: Statistic,
    out: wl.Tensor[4],
    lse: Statistic,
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


@wl.kernel
def add_heads(
    parts: wl.Tensor[wl.f32, 4],
    gradient: wl.Tensor[4],
    longest_k: wl.i32,
    cu_seqlens_k: Integers | None = None,
    DIM: wl.Const = 128,
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_K: wl.Const = 32,
) -> None:
    """Each head of `gradient` is the sum of a run of heads of `parts`, in a fixed order."""
    batch, head, tile = wl.place_in_grid(gradient.shape[1], wl.cdiv(longest_k, BLOCK_K))
    count, place = parts.shape[1] // gradient.shape[1], (tile * BLOCK_K, 0, (BLOCK_K, DIM))
    total = wl.zeros((BLOCK_K, DIM))
    for part in wl.pipeline(head * count, (head + 1) * count, 1):
        total += wl.load(tokens_of(parts, batch, part, cu_seqlens_k).tile(*place), prefetch=True)
    gradient = tokens_of(gradient, batch, head, cu_seqlens_k)
    wl.store(gradient.tile(*place), total.to(gradient.dtype, rounding=ROUNDING))
