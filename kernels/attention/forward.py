"""The forward pass: an online softmax over tiles of keys."""

import math

import wavec.lang as wl
from wavec.kernels.attention.features import Features, PerHead, descale, flushes_denormals
from wavec.kernels.attention.scores import LOWEST, log_sum_exp
from wavec.kernels.ordering import place_in_grid
from wavec.kernels.splitting import split_of

# How far a tile's probabilities may grow before the row maximum that they are relative to must move.
LARGEST_SUM = 2.0**12
# FP8 has few exponents, so its probabilities are scaled towards the top of its range, and may grow little.
FP8_LARGEST_PROBABILITY, FP8_SCALE = 2.0, 64.0
# Where float16 denormals are flushed, they are scaled too, or a long row would lose its small ones.
F16_LARGEST_SUM, F16_SCALE = 2.0**7, 2.0**8
# A larger maximum is rounded so coarsely that each score must be rounded as it was, before the subtraction.
LARGEST_MAXIMUM = 2.0**12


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
    row_sums: wl.Tensor[wl.f32, 4, wl.unaligned] | None = None,  # of splits; `lse` then gets the row maxima
    BLOCK_Q: wl.Const = 128,
    BLOCK_K: wl.Const = 64,
    WAVES: wl.Const = 4,
    WAVES_PER_SIMD: wl.Const = 2,
    STAGES: wl.Const = 2,
) -> None:
    split = out.ndim == 5  # grid axis 1 splits the keys, and each split has results of its own
    if row_sums is not None:
        out, lse, row_sums = out[wl.workgroup(1)], lse[wl.workgroup(1)], row_sums[wl.workgroup(1)]
    group, tiles = q.shape[1] // k.shape[1], wl.cdiv(longest_q, BLOCK_Q)
    batch, kv_head, tile, member = place_in_grid(k.shape[1], tiles, group)
    head = kv_head * group + member
    row = (tiles - 1 - tile) * BLOCK_Q  # under a causal mask, the longest go first
    dropout = features.dropout(batch, head, q.shape[1])
    q, out, lse, row_sums = features.by_query(batch, head, q, out, lse, row_sums)
    k, v = features.by_key(batch, kv_head, k, v)
    if row >= q.shape[0]:
        return
    rules = features.scoring(batch, head, kv_head, q.shape[0], k.shape[0])
    queries = wl.load(q.tile(row, 0, (BLOCK_Q, features.DIM)))
    is_fp8, value_shape = q.dtype.bits == 8, (BLOCK_K, features.VALUE_DIM)
    largest_sum, p_scale = (F16_LARGEST_SUM, F16_SCALE) if flushes_denormals(v) else (LARGEST_SUM, 1.0)
    p_scale = FP8_SCALE if is_fp8 else p_scale
    mmas_dominate = features.DIM > 64 and dropout is None and not is_fp8
    first, stop = rules.band.key_span(row, BLOCK_Q, BLOCK_K)
    if split:
        first, stop = split_of(first, stop, BLOCK_K)

    row_max, total = wl.full((BLOCK_Q, 1), LOWEST), wl.zeros((BLOCK_Q, 1))
    sums = wl.zeros((BLOCK_Q, features.VALUE_DIM))
    for column in wl.pipeline(first, stop, BLOCK_K, stages=STAGES):
        keys = features.stage(k.tile(column, 0, (BLOCK_K, features.DIM)))
        values = features.stage(v.tile(column, 0, value_shape))
        scores = rules.scores(wl.mma(queries, keys.T), row, column)
        if WAVES_PER_SIMD > 1 and mmas_dominate:
            wl.fence()  # one wave's MMAs then overlap another's softmax

        # Most tiles lie on no edge and hold no score far above `row_max`, so they need no mask or maximum.
        shift = row_max - rules.shift_of(math.log(p_scale)) if p_scale > 1 else row_max
        p = rules.unnormalised(scores, shift)
        added = p.sum(1)
        usual = row_max, total + added, sums, features.narrowed(p, v)
        too_large = p.max(1) > FP8_LARGEST_PROBABILITY * p_scale if is_fp8 else added > largest_sum * p_scale
        unusual = too_large | (abs(row_max) > LARGEST_MAXIMUM) | rules.band.cuts(row, column, scores.shape)

        exponents = wl.where(rules.band.sees(row, column, scores.shape), rules.exponents(scores), -math.inf)
        new_max = wl.maximum(row_max, exponents.max(1))
        decay, p = rules.power(row_max - new_max), rules.power(exponents - new_max) * p_scale
        careful = new_max, total * decay + p.sum(1), sums * decay, features.narrowed(p, v)

        row_max, total, sums, narrow_p = (
            wl.where(unusual, *pair, rare=True) for pair in zip(careful, usual, strict=True)
        )
        if dropout is not None:
            narrow_p = wl.where(dropout.keeps(row, column, narrow_p.shape), narrow_p, 0.0)
        sums = wl.mma(narrow_p, values, sums)

    row_max, total = row_max / rules.shift_of(1.0), total / p_scale
    row_max, total, decay = rules.with_sink(row_max, total, wl.workgroup(1) == 0)
    gain = descale(v_descale, batch, kv_head) * features.keep_scale / p_scale * decay
    result = sums * wl.where(total == 0, 0.0, gain / total)
    wl.store(out.tile(row, 0, result.shape), features.narrowed(result, out))
    wl.store(lse.tile(row, (BLOCK_Q,)), row_max if split else log_sum_exp(row_max, total))
    if split:  # a huge maximum would absorb the logarithm of the sum
        wl.store(row_sums.tile(row, (BLOCK_Q,)), total)
