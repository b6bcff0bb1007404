"""LSE in two terms, for rows whose scores are so large that one float32 has lost their sum.

Under a mask of -1e9, `maximum + log(sum)` rounds to the maximum, and each key would get the probability 1.
"""

import math

import wavec.lang as wl
from wavec.kernels.attention.backward import query_tile
from wavec.kernels.attention.features import Features, Statistic
from wavec.kernels.attention.scores import LOWEST, LSE_MARGIN
from wavec.references.attention import COARSE_LSE, LSE_ULPS


@wl.kernel
def refine_lse(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    lse: Statistic,
    lse_high: Statistic,
    lse_low: Statistic,
    longest_q: wl.i32,
    features: Features,
    BLOCK_Q: wl.Const = 64,
    BLOCK_K: wl.Const = 32,
) -> None:
    """Gives `lse` and 0, or for such a row its maximum and the base-2 logarithm of its sum."""
    batch, head, row = query_tile(q.shape[1], longest_q, BLOCK_Q)
    kv_head = head // (q.shape[1] // k.shape[1])
    q, lse, lse_high, lse_low = features.by_query(batch, head, q, lse, lse_high, lse_low)
    (k,) = features.by_key(batch, kv_head, k)
    high, low = wl.load(lse.tile(row, (BLOCK_Q,)))[:, None], wl.zeros((BLOCK_Q, 1))
    coarse = (abs(high) > COARSE_LSE) & (abs(high) < math.inf)
    if coarse.any():
        rules = features.scoring(batch, head, kv_head, q.shape[0], k.shape[0])
        queries = wl.load(q.tile(row, 0, (BLOCK_Q, features.DIM)))
        row_maximum, total, largest_qk = wl.full(low.shape, LOWEST), wl.zeros(low.shape), wl.zeros(low.shape)
        for column in range(*rules.band.key_span(row, BLOCK_Q, BLOCK_K), BLOCK_K):
            qk = wl.mma(queries, wl.load(k.tile(column, 0, (BLOCK_K, features.DIM))).T)
            scores = rules.scores(qk, row, column)
            scores = wl.where(rules.band.sees(row, column, scores.shape), scores, -math.inf)
            largest_qk = wl.maximum(largest_qk, abs(qk).max(1))
            before, row_maximum = row_maximum, wl.maximum(row_maximum, scores.max(1))
            total = total * rules.power(before - row_maximum) + rules.power(scores - row_maximum).sum(1)
        # An LSE that these keys do not explain counts other keys too, as in ring attention, and must stay.
        own = coarse & (abs(row_maximum + wl.log(total) - high) <= LSE_ULPS * 2.0**-23 * abs(high))
        # Another kernel may round `qk` otherwise, but not the bias: only the first needs a margin.
        margin = LSE_MARGIN * wl.minimum(largest_qk * abs(rules.scale), abs(row_maximum))
        row_maximum -= wl.where(total == 1, margin, 0.0)
        high, low = wl.where(own, row_maximum, high), wl.where(own, wl.log2(total), 0.0)
    wl.store(lse_high.tile(row, (BLOCK_Q,)), high)
    wl.store(lse_low.tile(row, (BLOCK_Q,)), low)
