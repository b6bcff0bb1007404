"""The forward pass: an online softmax over tiles of keys."""

import math
from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.features import Features, PerHead, descale
from wavec.kernels.attention.scores import LOG2_E, Scoring
from wavec.kernels.ordering import place_in_grid
from wavec.kernels.splitting import share_of

LOWEST = -3.4028234663852886e38
# Weights may reach 2**SLACK before the running maximum moves, which makes rescaling rare.
SLACK = 7
# FP8 has few exponents, so its weights are lifted towards the top of its range instead.
FP8_SLACK, FP8_LIFT = 1, 6


def with_positive_scale(queries: wl.Tile, rules: Scoring) -> tuple[wl.Tile, Scoring]:
    """The same scores, with the largest product giving the largest of them."""
    scale = rules.scale
    if scale <= 0:
        queries = (queries.to(wl.f32) * wl.where(scale < 0, -1.0, 0.0)).to(queries.dtype)
        scale = wl.where(scale < 0, -scale, 1.0)
    return queries, rules._replace(scale=scale)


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
    out: wl.Tensor,
    lse: wl.Tensor[wl.f32, wl.unaligned],
    longest_q: wl.i32,
    features: Features,
    v_descale: PerHead | None = None,
    BLOCK_Q: wl.Const = 128,
    BLOCK_K: wl.Const = 64,
    WAVES: wl.Const = 4,
    WAVES_PER_SIMD: wl.Const = 2,
    STAGES: wl.Const = 2,
) -> None:
    split = out.ndim == 5  # grid axis 1 shares out the keys, and each share has results of its own
    if split:
        out, lse = out[wl.workgroup(1)], lse[wl.workgroup(1)]
    group, tiles = q.shape[1] // k.shape[1], wl.cdiv(longest_q, BLOCK_Q)
    batch, kv_head, tile, member = place_in_grid(k.shape[1], tiles, group)
    head = kv_head * group + member
    row = (tiles - 1 - tile) * BLOCK_Q  # under a causal mask, the longest go first
    dropout = features.dropout(batch, head, q.shape[1])
    q, out, lse = features.by_query(batch, head, q, out, lse)
    k, v = features.by_key(batch, kv_head, k, v)
    if row >= q.shape[0]:
        return
    rules = features.scoring(batch, head, kv_head, q.shape[0], k.shape[0])
    queries, rules = with_positive_scale(wl.load(q.tile(row, 0, (BLOCK_Q, features.DIM))), rules)
    slack, lift = (FP8_SLACK, 2.0**FP8_LIFT) if q.dtype.bits == 8 else (SLACK, 1.0)

    peak, total = wl.full((BLOCK_Q, 1), LOWEST), wl.zeros((BLOCK_Q, 1))
    scores, sums = wl.full((BLOCK_Q, BLOCK_K), -math.inf), wl.zeros((BLOCK_Q, features.VALUE_DIM))
    first, stop = rules.band.key_span(row, BLOCK_Q, BLOCK_K)
    if split:
        first, stop = share_of(first, stop, BLOCK_K)
    # Each trip multiplies the next tile's keys while it exponentiates this tile's scores.
    for column in wl.pipeline(first - BLOCK_K, stop, BLOCK_K, stages=STAGES):
        next_keys = wl.stage(k.tile(column + BLOCK_K, 0, (BLOCK_K, features.DIM)))
        values = wl.stage(v.tile(column, 0, (BLOCK_K, features.VALUE_DIM)))
        weights = rules.weights(scores, peak)
        products = wl.mma(queries, next_keys.T)
        total += weights.sum(1)
        if dropout is not None:
            weights = wl.where(dropout.keeps(row, column, weights.shape), weights, 0.0)
        sums = wl.mma(features.narrowed(weights if lift == 1 else weights * lift, v), values, sums)

        scores, largest = visible_scores(rules, products, row, column + BLOCK_K)
        top = rules.shift_of(largest * rules.unit)
        moves = top > peak + rules.shift_of(slack / LOG2_E)
        new_peak = wl.where(moves, top, peak)
        decay = wl.exp2((peak - new_peak) * (LOG2_E / rules.shift_of(1.0)))
        peak, total, sums = new_peak, total * decay, wl.where(moves, sums * decay, sums, rare=True)

    gain = descale(v_descale, batch, kv_head) * features.keep_scale / lift
    result = sums * wl.where(total == 0, 0.0, gain / total)
    wl.store(out.tile(row, 0, result.shape), features.narrowed(result, out))
    wl.store(lse.tile(row, (BLOCK_Q,)), peak / rules.shift_of(1.0) + wl.log(total))
