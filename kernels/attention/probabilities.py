"""The softmax itself, with dropout's choices as its signs. Only tests of dropout need it."""

import wavec.lang as wl
from wavec.kernels.attention.features import Features, Statistic
from wavec.kernels.attention.scores import dot_products
from wavec.kernels.attention.statistics import lse_in_two_terms


@wl.kernel
def probabilities(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    lse: Statistic,
    probs: wl.Tensor[wl.f32, 4, wl.unaligned],
    features: Features,
    BLOCK: wl.Const = 64,
) -> None:
    batch, head, tile = wl.place_in_grid(q.shape[1], wl.cdiv(probs.shape[2], BLOCK))
    kv_head, row = head // (q.shape[1] // k.shape[1]), tile * BLOCK
    dropout = features.dropout(batch, head, q.shape[1])
    q, lse = features.by_query(batch, head, q, lse)
    (k,) = features.by_key(batch, kv_head, k)
    rules = features.scoring(batch, head, kv_head, q.shape[0], k.shape[0])
    queries = wl.load(q.tile(row, 0, (BLOCK, features.DIM)))
    statistics = lse_in_two_terms(rules, q, k, lse, row, queries.shape)
    for column in wl.pipeline(0, probs.shape[3], BLOCK, stages=1):
        qk = dot_products(queries, wl.load(k.tile(column, 0, (BLOCK, features.DIM))))
        at = rules.at(row, column, qk.shape)
        scores, seen = (
            rules.modified(rules.scaled(qk), at),
            rules.in_band(at, exactly=True) & rules.allows(at),
        )
        signed = wl.where(seen, statistics.probabilities(scores, rules.owed_scale), 0.0)
        if dropout is not None:
            signed = wl.where(dropout.keeps(row, column, signed.shape), signed, -signed)
        wl.store(probs[batch, head].tile(row, column, signed.shape), signed)
