"""The forward pass: an online softmax over tiles of keys."""

import math
from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.dropout import dropout
from wavec.kernels.attention.scores import LOG2_E, Scoring, scoring
from wavec.kernels.attention.sequences import Sequence, band, place_in_grid

LOWEST = -3.4028234663852886e38
# Weights may reach 2**SLACK before the running maximum moves, which makes rescaling rare.
SLACK = 7
# FP8 has few exponents, so its weights are lifted towards the top of its range instead.
FP8_SLACK, FP8_LIFT = 1, 6


def with_positive_scale(queries: wl.Tile, scale: wl.Tile) -> tuple[wl.Tile, wl.Tile]:
    """The same scores, with the largest product giving the largest of them."""
    if scale <= 0:
        queries = (queries.to(wl.f32) * wl.where(scale < 0, -1.0, 0.0)).to(queries.dtype)
        scale = wl.where(scale < 0, -scale, 1.0)
    return queries, scale


def visible_scores(rules: Scoring, products: wl.Tile, row: wl.Tile, column: wl.Tile) -> tuple[Any, Any]:
    """A tile's scores and each row's largest. Only the few tiles on an edge pay for a mask."""
    scores = rules.scores(products, row, column)
    largest = scores.max(1)
    if rules.band.cuts(row, column, scores.shape):
        scores = wl.where(rules.band.sees(row, column, scores.shape), scores, -math.inf)
        largest = scores.max(1)
    return scores, largest


@wl.kernel(
    waves=lambda WAVES: WAVES,
    waves_per_simd=lambda WAVES_PER_SIMD: WAVES_PER_SIMD,
    grid=lambda q, batches, longest_q, BLOCK_Q: batches * q.shape[1] * wl.cdiv(longest_q, BLOCK_Q),
)
def attention_fwd(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4],
    out: wl.Tensor[4],
    lse: wl.Tensor[wl.f32, 3, wl.unaligned],
    batches: wl.i32,
    longest_q: wl.i32,
    scale: wl.f32,
    left: wl.i32 = -1,
    right: wl.i32 = -1,
    bottom_right: wl.bool_ = True,
    cap: wl.f32 = 0.0,
    keep_threshold: wl.u32 = 255,
    keep_scale: wl.f32 = 1.0,
    seed: wl.u64 = 0,
    offset: wl.u64 = 0,
    seed_at: wl.Tensor[1, wl.unaligned] | None = None,
    offset_at: wl.Tensor[1, wl.unaligned] | None = None,
    cu_seqlens_q: wl.Tensor[1, wl.unaligned] | None = None,
    cu_seqlens_k: wl.Tensor[1, wl.unaligned] | None = None,
    mask: wl.Tensor[4] | None = None,
    alibi_slopes: wl.Tensor[2, wl.unaligned] | None = None,
    q_descale: wl.Tensor[2, wl.unaligned] | None = None,
    k_descale: wl.Tensor[2, wl.unaligned] | None = None,
    v_descale: wl.Tensor[2, wl.unaligned] | None = None,
    DIM: wl.Const = 128,
    VALUE_DIM: wl.Const = 128,
    BAND: wl.Const = "none",
    SOFTCAP: wl.Const = False,
    DROPOUT: wl.Const = False,
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_Q: wl.Const = 256,
    BLOCK_K: wl.Const = 64,
    WAVES: wl.Const = 8,
    WAVES_PER_SIMD: wl.Const = 2,
    STAGES: wl.Const = 2,
) -> None:
    group, tiles = q.shape[1] // k.shape[1], wl.cdiv(longest_q, BLOCK_Q)
    batch, kv_head, tile, member = place_in_grid(k.shape[1], tiles, group)
    head, row = (
        kv_head * group + member,
        (tiles - 1 - tile) * BLOCK_Q,
    )  # under a causal mask, the longest first
    drop = dropout(batch * q.shape[1] + head, keep_threshold, seed, offset, seed_at, offset_at)
    q, out, lse = (Sequence(batch, cu_seqlens_q).of(tensor, head) for tensor in (q, out, lse))
    k, v = (Sequence(batch, cu_seqlens_k).of(tensor, kv_head) for tensor in (k, v))
    if row >= q.shape[0]:
        return
    q_gain, k_gain, v_gain = (
        1.0 if descale is None else descale[batch, kv_head] for descale in (q_descale, k_descale, v_descale)
    )
    queries, scale = with_positive_scale(wl.load(q.tile(row, 0, (BLOCK_Q, DIM))), scale * (q_gain * k_gain))
    seen = band(q.shape[0], k.shape[0], left, right, bottom_right, BAND)
    rules = scoring(seen, batch, head, scale, cap if SOFTCAP else None, alibi_slopes, mask)
    slack, lift = (FP8_SLACK, 2.0**FP8_LIFT) if q.dtype.bits == 8 else (SLACK, 1.0)

    peak, total = wl.full((BLOCK_Q, 1), LOWEST), wl.zeros((BLOCK_Q, 1))
    scores, sums = wl.full((BLOCK_Q, BLOCK_K), -math.inf), wl.zeros((BLOCK_Q, VALUE_DIM))
    first, stop = seen.key_span(row, BLOCK_Q, BLOCK_K)
    # Each trip multiplies the next tile's keys while it exponentiates this tile's scores.
    for column in wl.pipeline(first - BLOCK_K, stop, BLOCK_K, stages=STAGES):
        next_keys = wl.stage(k.tile(column + BLOCK_K, 0, (BLOCK_K, DIM)))
        values = wl.stage(v.tile(column, 0, (BLOCK_K, VALUE_DIM)))
        weights = rules.weights(scores, peak)
        products = wl.mma(queries, next_keys.T)
        total += weights.sum(1)
        if DROPOUT:
            weights = wl.where(drop.keeps(row, column, weights.shape), weights, 0.0)
        sums = wl.mma((weights if lift == 1 else weights * lift).to(v.dtype, rounding=ROUNDING), values, sums)

        scores, largest = visible_scores(rules, products, row, column + BLOCK_K)
        top = rules.shift_of(largest * rules.unit)
        moves = top > peak + rules.shift_of(slack / LOG2_E)
        new_peak = wl.where(moves, top, peak)
        decay = wl.exp2((peak - new_peak) * (LOG2_E / rules.shift_of(1.0)))
        peak, total, sums = new_peak, total * decay, wl.where(moves, sums * decay, sums, rare=True)

    gain = wl.where(total == 0, 0.0, (v_gain * keep_scale / lift) / total)
    wl.store(out.tile(row, 0, (BLOCK_Q, VALUE_DIM)), (sums * gain).to(out.dtype, rounding=ROUNDING))
    wl.store(lse.tile(row, (BLOCK_Q,)), peak / rules.shift_of(1.0) + wl.log(total))
