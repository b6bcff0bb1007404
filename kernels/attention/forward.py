"""The forward pass: an online softmax over tiles of keys."""

from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.cache import Cache
from wavec.kernels.attention.combine import Parts
from wavec.kernels.attention.features import Features, PerHead, descale
from wavec.kernels.attention.key_groups import GroupedSoftmax
from wavec.kernels.attention.scores import dot_products, log_sum_exp
from wavec.kernels.attention.tiling import Tiling


@wl.kernel(waves=lambda WAVES: WAVES, waves_per_simd=lambda WAVES_PER_SIMD: WAVES_PER_SIMD)
def attention_fwd(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4] | None,  # with none, the values are the keys' first columns
    out: wl.Tensor[4],
    lse: wl.Tensor[wl.f32, 3, wl.strided],
    parts: Parts,
    features: Features,
    tiling: Tiling,
    cache: Cache,
    v_descale: PerHead | None = None,
    short_mask: wl.Tensor[4, wl.unaligned] | None = None,  # a `mask` whose length compiles nothing new
    PACKS_HEADS: wl.Const = False,
    BLOCK_Q: wl.Const = 128,
    BLOCK_K: wl.Const = 64,
    WAVES: wl.Const = 4,
    WAVES_PER_SIMD: wl.Const = 2,
    STAGES: wl.Const = 2,
    KEY_GROUPS: wl.Const = 1,
) -> None:
    features = features if short_mask is None else features._replace(mask=short_mask)
    tile, split, splits, part = tiling.share()
    rows = tiling.rows(tile, features.cu_seqlens_q, BLOCK_Q)
    batch, kv_head, length = rows.batch, rows.kv_head, rows.of(q).shape[1]
    if rows.first >= length:
        return
    sequence = cache.sequence(batch, k, features.cu_seqlens_k)
    head, tokens = (rows.head, rows.token) if PACKS_HEADS else (rows.first_head, None)
    rules = features.scoring(batch, head, kv_head, length, sequence.stop - sequence.start, tokens)
    dropout = features.dropout(batch, head, q.shape[1])
    key_at, value_at = (sequence.windows(each, kv_head) for each in (k, k if v is None else v))
    shared = features.VALUE_DIM if v is None else 0  # the keys' columns that are fetched as values
    queries = wl.load(rows.window(q, features.DIM - shared, start=shared))
    shared_queries: Any = wl.load(rows.window(q, shared)) if shared else None

    def fetch(window: wl.Window) -> Any:
        return features.stage(window) if k.dtype is q.dtype else features.stage(window).to(q.dtype)

    rounding = features.ROUNDING if q.dtype is wl.bf16 else None
    sums = (BLOCK_Q, features.VALUE_DIM), q.dtype, rules.owed_scale
    softmax: Any = GroupedSoftmax(*sums, KEY_GROUPS) if KEY_GROUPS > 1 else wl.OnlineSoftmax(*sums)
    waves = (WAVES // KEY_GROUPS, KEY_GROUPS) if KEY_GROUPS > 1 else None
    for stretch in rules.stretches(rows.first, rows.count, BLOCK_K):
        first, stop = stretch.start, stretch.stop
        if splits > 1:
            first, stop = wl.split_of(first, stop, BLOCK_K, part=(split, splits))
        for counter in wl.pipeline(wl.maximum(first, 0), stop, BLOCK_K, stages=STAGES):
            column = stretch.place(counter)
            keys = fetch(key_at(column, shared, (BLOCK_K, features.DIM - shared)))
            values = fetch(value_at(column, 0, (BLOCK_K, features.VALUE_DIM)))
            qk = dot_products(queries, keys, dot_products(shared_queries, values) if shared else None, waves)
            at = rules.at(rows.first, column, qk.shape)
            scores = rules.modified(rules.scaled(qk), at)
            scores = wl.where(rules.allows(at, stretch.is_masked), scores, softmax.hidden_score)
            edge = rules.band.cuts(rows.first, column, (rows.count, BLOCK_K))
            p = softmax.probabilities(scores, ~rules.in_band(at), edge=edge, rounding=rounding)
            if dropout is not None:
                p = wl.where(dropout.keeps(rows.first, column, p.shape), p, 0.0)
            softmax.accumulate(p, values)

    if KEY_GROUPS > 1:
        softmax.join()
    row_max, keys_total = softmax.statistics()
    row_max, total, decay = rules.with_sink(row_max, keys_total, split == 0)
    share = 1.0 if rules.sink is None else wl.where(total == 0, 0.0, keys_total * decay / total)
    gain = descale(v_descale, batch, kv_head) * features.keep_scale * share
    if splits == 1:
        wl.store(rows.window(out, features.VALUE_DIM), features.narrowed(softmax.result(gain), out))
        wl.store(rows.window(lse), log_sum_exp(row_max, total))
    else:
        parts.store(part, softmax.result(gain), row_max, total)
