"""Joining the results of a pass that was split among workgroups: by keys forward, by heads backward."""

import math
from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.features import Integers, Statistic, tokens_of
from wavec.kernels.attention.scores import LOWEST, log_sum_exp
from wavec.kernels.ordering import place_in_grid

_PARTS_AT_ONCE = 16


@wl.kernel(waves=1)
def combine(
    out_parts: wl.Tensor[wl.f32, 5],
    row_maxima: wl.Tensor[wl.f32, 4, wl.unaligned],
    row_sums: wl.Tensor[wl.f32, 4, wl.unaligned],
    out: wl.Tensor[4],
    lse: Statistic,
    longest_q: wl.i32,
    cu_seqlens_q: Integers | None = None,
    VALUE_DIM: wl.Const = 128,
    ROUNDING: wl.Const = "nearest_even",
    PARTS: wl.Const = 64,
) -> None:
    """A workgroup has one query. The parts, `PARTS` at most, lie along the axis after the tokens."""
    batch, head, row = place_in_grid(out.shape[1], longest_q)
    out_parts, row_maxima, row_sums, out, lse = (
        tokens_of(tensor, batch, head, cu_seqlens_q) for tensor in (out_parts, row_maxima, row_sums, out, lse)
    )

    def statistics(first: Any, count: int, prefetch: bool = False) -> tuple[Any, Any]:
        maxima = wl.load(row_maxima[row].tile(first, (count,)), other=-math.inf, prefetch=prefetch)
        return maxima[:, None], wl.load(row_sums[row].tile(first, (count,)), prefetch=prefetch)[:, None]

    maxima, totals = statistics(0, PARTS)
    row_maximum = wl.maximum(maxima.max(0), LOWEST)
    total = (totals * wl.exp(maxima - row_maximum, fast=True)).sum(0)
    sums = wl.zeros((_PARTS_AT_ONCE, VALUE_DIM))
    for part in wl.pipeline(0, row_sums.shape[1], _PARTS_AT_ONCE):
        own_maxima, own_totals = statistics(part, _PARTS_AT_ONCE, prefetch=True)
        block = wl.load(out_parts[row].tile(part, 0, sums.shape), prefetch=True)
        sums += block * (own_totals * wl.exp(own_maxima - row_maximum, fast=True))
    result = sums.sum(0) * wl.where(total == 0, 0.0, 1 / total)
    wl.store(out.tile(row, 0, (1, VALUE_DIM)), result.to(out.dtype, rounding=ROUNDING))
    wl.store(lse.tile(row, (1,)), log_sum_exp(row_maximum, total)[0])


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
    batch, head, tile = place_in_grid(gradient.shape[1], wl.cdiv(longest_k, BLOCK_K))
    count, place = parts.shape[1] // gradient.shape[1], (tile * BLOCK_K, 0, (BLOCK_K, DIM))
    total = wl.zeros((BLOCK_K, DIM))
    for part in wl.pipeline(head * count, (head + 1) * count, 1):
        total += wl.load(tokens_of(parts, batch, part, cu_seqlens_k).tile(*place), prefetch=True)
    gradient = tokens_of(gradient, batch, head, cu_seqlens_k)
    wl.store(gradient.tile(*place), total.to(gradient.dtype, rounding=ROUNDING))
