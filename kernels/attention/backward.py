"""The backward pass: `odo`, `dqdkdv`, then `dq_convert`. For repeatable bits, `dq` replaces the atomics."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.dropout import Dropout, dropout
from wavec.kernels.attention.scores import Scoring, scoring
from wavec.kernels.attention.sequences import Sequence, band, place_in_grid

Statistic: Any = wl.Tensor[wl.f32, 3, wl.unaligned]  # one number for each query
Optional1: Any = wl.Tensor[1, wl.unaligned]

over_queries = wl.kernel(
    waves=lambda WAVES: WAVES,
    grid=lambda dq, batches, longest_q, BLOCK_Q: batches * dq.shape[1] * wl.cdiv(longest_q, BLOCK_Q),
)


def query_tile(heads: wl.Tile, longest_q: wl.Tile, rows: int) -> tuple[wl.Tile, wl.Tile, wl.Tile]:
    tiles = wl.cdiv(longest_q, rows)
    batch, head, tile = place_in_grid(heads, tiles)
    return batch, head, (tiles - 1 - tile) * rows


@over_queries
def odo(
    out: wl.Tensor[4],
    do: wl.Tensor[4],
    minus_delta: Statistic,
    dq: wl.Tensor[4],
    batches: wl.i32,
    longest_q: wl.i32,
    dlse: Statistic | None = None,
    cu_seqlens_q: Optional1 | None = None,
    DIM: wl.Const = 128,
    VALUE_DIM: wl.Const = 128,
    ZERO_DQ: wl.Const = True,
    BLOCK_Q: wl.Const = 64,
    WAVES: wl.Const = 4,
) -> None:
    """Each row's sum of `out * do`, negated. It also zeroes `dq`, which the next stage adds to."""
    batch, head, row = query_tile(out.shape[1], longest_q, BLOCK_Q)
    sequence = Sequence(batch, cu_seqlens_q)
    outputs, gradients = (
        wl.load(sequence.of(tensor, head).tile(row, 0, (BLOCK_Q, VALUE_DIM))) for tensor in (out, do)
    )
    sums = -(outputs.to(wl.f32) * gradients.to(wl.f32)).sum(1)
    if dlse is not None:
        sums += wl.load(sequence.of(dlse, head).tile(row, (BLOCK_Q,)))[:, None]
    wl.store(sequence.of(minus_delta, head).tile(row, (BLOCK_Q,)), sums)
    if ZERO_DQ:
        wl.store(sequence.of(dq, head).tile(row, 0, (BLOCK_Q, DIM)), 0.0)


@over_queries
def dq_convert(
    sums: wl.Tensor[wl.f32, 4],
    dq: wl.Tensor[4],
    batches: wl.i32,
    longest_q: wl.i32,
    cu_seqlens_q: Optional1 | None = None,
    DIM: wl.Const = 128,
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_Q: wl.Const = 64,
    WAVES: wl.Const = 4,
) -> None:
    batch, head, row = query_tile(dq.shape[1], longest_q, BLOCK_Q)
    source, target = (
        Sequence(batch, cu_seqlens_q).of(tensor, head).tile(row, 0, (BLOCK_Q, DIM)) for tensor in (sums, dq)
    )
    wl.store(target, wl.load(source).to(dq.dtype, rounding=ROUNDING))


class Gradients(NamedTuple):
    """What one tile of scores contributes to the gradients of one head."""

    rules: Scoring
    drop: Dropout | None
    keep_scale: wl.Tile
    rounding: str

    def of_tile(
        self,
        q: wl.Tile,
        k: wl.Tile,
        v: wl.Tile,
        do: wl.Tile,
        lse: wl.Tile,
        minus_delta: wl.Tile,
        row: wl.Tile,
        column: wl.Tile,
        masked: bool,
    ) -> tuple[wl.Tile, wl.Tile]:
        """The weights that multiplied `v`, but for dropout's scale, and the gradient of the scaled products."""
        products = wl.mma(q, k.T)
        weights = used = self.rules.probabilities(products, lse, row, column, masked)
        excess = wl.mma(do, v.T, minus_delta if self.drop is None else None)
        if self.drop is not None:
            kept = self.drop.keeps(row, column, weights.shape)
            used, excess = (
                wl.where(kept, weights, 0.0),
                wl.where(kept, excess, 0.0) * self.keep_scale + minus_delta,
            )
        slopes = weights * excess
        if self.rules.cap is not None:
            squashed = self.rules.squashed(products)
            slopes *= 1.0 - squashed * squashed
        return used.to(q.dtype, rounding=self.rounding), slopes.to(q.dtype, rounding=self.rounding)


@wl.kernel(
    waves=lambda WAVES: WAVES,
    grid=lambda k, batches, longest_k, BLOCK_K: batches * k.shape[1] * wl.cdiv(longest_k, BLOCK_K),
)
def dqdkdv(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4],
    do: wl.Tensor[4],
    lse: Statistic,
    minus_delta: Statistic,
    dq: wl.Tensor[4] | None,
    dk: wl.Tensor[4],
    dv: wl.Tensor[4],
    batches: wl.i32,
    longest_k: wl.i32,
    scale: wl.f32,
    left: wl.i32 = -1,
    right: wl.i32 = -1,
    bottom_right: wl.bool_ = True,
    cap: wl.f32 = 0.0,
    keep_threshold: wl.u32 = 255,
    keep_scale: wl.f32 = 1.0,
    seed: wl.u64 = 0,
    offset: wl.u64 = 0,
    seed_at: Optional1 | None = None,
    offset_at: Optional1 | None = None,
    cu_seqlens_q: Optional1 | None = None,
    cu_seqlens_k: Optional1 | None = None,
    mask: wl.Tensor[4] | None = None,
    alibi_slopes: wl.Tensor[2, wl.unaligned] | None = None,
    DIM: wl.Const = 128,
    VALUE_DIM: wl.Const = 128,
    BAND: wl.Const = "none",
    SOFTCAP: wl.Const = False,
    DROPOUT: wl.Const = False,
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_Q: wl.Const = 32,
    BLOCK_K: wl.Const = 256,
    WAVES: wl.Const = 4,
    STAGES: wl.Const = 2,
    KEYS_IN_LDS: wl.Const = True,
) -> None:
    """Owns a tile of keys and visits every query that sees it. Unless `dq` is None, it adds to it atomically."""
    group = q.shape[1] // k.shape[1]
    batch, kv_head, tile = place_in_grid(k.shape[1], wl.cdiv(longest_k, BLOCK_K))
    column, queries_of = tile * BLOCK_K, Sequence(batch, cu_seqlens_q).of
    k, v, dk, dv = (Sequence(batch, cu_seqlens_k).of(tensor, kv_head) for tensor in (k, v, dk, dv))
    if column >= k.shape[0]:
        return
    keys, values = (
        wl.stage(k.tile(column, 0, (BLOCK_K, DIM))),
        wl.load(v.tile(column, 0, (BLOCK_K, VALUE_DIM))),
    )
    keys_for_scores, keys_for_dq = (keys, keys) if KEYS_IN_LDS else (wl.load(keys), wl.load(keys))
    key_sums, value_sums = wl.zeros((BLOCK_K, DIM)), wl.zeros((BLOCK_K, VALUE_DIM))
    for head in range(kv_head * group, (kv_head + 1) * group):
        own_q, own_do, own_lse, own_delta = (queries_of(tensor, head) for tensor in (q, do, lse, minus_delta))
        own_dq = None if dq is None else queries_of(dq, head)
        seen = band(own_q.shape[0], k.shape[0], left, right, bottom_right, BAND)
        rules = scoring(seen, batch, head, scale, cap if SOFTCAP else None, alibi_slopes, mask)
        drop = dropout(batch * q.shape[1] + head, keep_threshold, seed, offset, seed_at, offset_at)
        gradients = Gradients(rules, drop if DROPOUT else None, keep_scale, ROUNDING)
        for stretch in seen.query_stretches(column, BLOCK_K, BLOCK_Q):
            for counter in wl.pipeline(stretch.start, stretch.stop, BLOCK_Q, stages=STAGES):
                row = stretch.place(counter)
                queries = wl.stage(own_q.tile(row, 0, (BLOCK_Q, DIM)))
                outer = wl.stage(own_do.tile(row, 0, (BLOCK_Q, VALUE_DIM)))
                statistics = (wl.stage(own.tile(row, (BLOCK_Q,)))[:, None] for own in (own_lse, own_delta))
                operands = queries, keys_for_scores, values, outer, *statistics
                weights, slopes = gradients.of_tile(*operands, row, column, stretch.masked)
                value_sums = wl.mma(weights.T, outer, value_sums)
                key_sums = wl.mma(slopes.T, queries, key_sums)
                if own_dq is not None:
                    part = wl.mma(wl.share(slopes), keys_for_dq)
                    wl.atomic_add(own_dq.tile(row, 0, (BLOCK_Q, DIM)), part * scale)
    wl.store(dk.tile(column, 0, (BLOCK_K, DIM)), (key_sums * scale).to(dk.dtype, rounding=ROUNDING))
    wl.store(
        dv.tile(column, 0, (BLOCK_K, VALUE_DIM)), (value_sums * keep_scale).to(dv.dtype, rounding=ROUNDING)
    )


@over_queries
def dq(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4],
    do: wl.Tensor[4],
    lse: Statistic,
    minus_delta: Statistic,
    dq: wl.Tensor[4],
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
    seed_at: Optional1 | None = None,
    offset_at: Optional1 | None = None,
    cu_seqlens_q: Optional1 | None = None,
    cu_seqlens_k: Optional1 | None = None,
    mask: wl.Tensor[4] | None = None,
    alibi_slopes: wl.Tensor[2, wl.unaligned] | None = None,
    DIM: wl.Const = 128,
    VALUE_DIM: wl.Const = 128,
    BAND: wl.Const = "none",
    SOFTCAP: wl.Const = False,
    DROPOUT: wl.Const = False,
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_Q: wl.Const = 256,
    BLOCK_K: wl.Const = 32,
    WAVES: wl.Const = 8,
    STAGES: wl.Const = 2,
) -> None:
    """Owns a tile of queries and visits every key that it sees, so nothing is added atomically."""
    batch, head, row = query_tile(q.shape[1], longest_q, BLOCK_Q)
    kv_head = head // (q.shape[1] // k.shape[1])
    drop = dropout(batch * q.shape[1] + head, keep_threshold, seed, offset, seed_at, offset_at)
    q, do, lse, minus_delta, dq = (
        Sequence(batch, cu_seqlens_q).of(tensor, head) for tensor in (q, do, lse, minus_delta, dq)
    )
    k, v = (Sequence(batch, cu_seqlens_k).of(tensor, kv_head) for tensor in (k, v))
    if row >= q.shape[0]:
        return
    queries, outer = wl.load(q.tile(row, 0, (BLOCK_Q, DIM))), wl.load(do.tile(row, 0, (BLOCK_Q, VALUE_DIM)))
    statistics = [wl.load(tensor.tile(row, (BLOCK_Q,)))[:, None] for tensor in (lse, minus_delta)]
    seen = band(q.shape[0], k.shape[0], left, right, bottom_right, BAND)
    rules = scoring(seen, batch, head, scale, cap if SOFTCAP else None, alibi_slopes, mask)
    gradients = Gradients(rules, drop if DROPOUT else None, keep_scale, ROUNDING)
    sums = wl.zeros((BLOCK_Q, DIM))
    for stretch in seen.key_stretches(row, BLOCK_Q, BLOCK_K):
        for counter in wl.pipeline(stretch.start, stretch.stop, BLOCK_K, stages=STAGES):
            column = stretch.place(counter)
            keys = wl.stage(k.tile(column, 0, (BLOCK_K, DIM)))
            values = wl.stage(v.tile(column, 0, (BLOCK_K, VALUE_DIM)))
            _, slopes = gradients.of_tile(
                queries, keys, values, outer, *statistics, row, column, stretch.masked
            )
            sums = wl.mma(slopes, keys, sums)
    wl.store(dq.tile(row, 0, (BLOCK_Q, DIM)), (sums * scale).to(dq.dtype, rounding=ROUNDING))
