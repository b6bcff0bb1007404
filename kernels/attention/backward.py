"""The backward pass: `odo`, `dqdkdv`, then `dq_convert`. For repeatable bits, `dq` replaces the atomics."""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.dropout import Dropout
from wavec.kernels.attention.features import Features, Integers, Statistic, fetch_statistics, tokens_of
from wavec.kernels.attention.scale_factors import ScaleFactors, scale_factors_of
from wavec.kernels.attention.scores import Scoring
from wavec.kernels.ordering import place_in_grid

OVER_QUERIES: dict[str, Any] = {
    "waves": lambda WAVES: WAVES,
    "grid": lambda dq, batches, longest_q, BLOCK_Q: batches * dq.shape[1] * wl.cdiv(longest_q, BLOCK_Q),
}


def query_tile(heads: wl.Tile, longest_q: wl.Tile, rows: int) -> tuple[wl.Tile, wl.Tile, wl.Tile]:
    tiles = wl.cdiv(longest_q, rows)
    batch, head, tile = place_in_grid(heads, tiles)
    return batch, head, (tiles - 1 - tile) * rows


@wl.kernel(**OVER_QUERIES)
def odo(
    out: wl.Tensor[4],
    do: wl.Tensor[4],
    minus_delta: Statistic,
    dq: wl.Tensor[4],
    batches: wl.i32,
    longest_q: wl.i32,
    dlse: Statistic | None = None,
    cu_seqlens_q: Integers | None = None,
    DIM: wl.Const = 128,
    VALUE_DIM: wl.Const = 128,
    ZERO_DQ: wl.Const = True,
    BLOCK_Q: wl.Const = 64,
    WAVES: wl.Const = 4,
) -> None:
    """Each row's sum of `out * do`, negated. It also zeroes `dq`, which the next stage adds to."""
    batch, head, row = query_tile(out.shape[1], longest_q, BLOCK_Q)

    def rows(tensor: wl.View, *columns: int) -> Any:
        own = tokens_of(tensor, batch, head, cu_seqlens_q)
        return own.tile(row, *[0 for _ in columns], (BLOCK_Q, *columns))

    sums = -(wl.load(rows(out, VALUE_DIM)).to(wl.f32) * wl.load(rows(do, VALUE_DIM))).sum(1)
    wl.store(rows(minus_delta), sums if dlse is None else sums + wl.load(rows(dlse))[:, None])
    if ZERO_DQ:
        wl.store(rows(dq, DIM), 0.0)


@wl.kernel(**OVER_QUERIES)
def dq_convert(
    sums: wl.Tensor[wl.f32, 4],
    dq: wl.Tensor[4],
    batches: wl.i32,
    longest_q: wl.i32,
    cu_seqlens_q: Integers | None = None,
    DIM: wl.Const = 128,
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_Q: wl.Const = 64,
    WAVES: wl.Const = 4,
) -> None:
    batch, head, row = query_tile(dq.shape[1], longest_q, BLOCK_Q)
    sums, dq = (tokens_of(tensor, batch, head, cu_seqlens_q) for tensor in (sums, dq))
    total = wl.load(sums.tile(row, 0, (BLOCK_Q, DIM)))
    wl.store(dq.tile(row, 0, total.shape), total.to(dq.dtype, rounding=ROUNDING))


class Queries(NamedTuple):
    """What the gradients need of a tile of queries."""

    row: wl.Tile
    q: wl.Tile
    do: wl.Tile
    lse: wl.Tile
    minus_delta: wl.Tile
    lse_low: wl.Tile | None


def fetch_queries(fetch: Any, features: Features, views: list[Any], row: wl.Tile, rows: int) -> Queries:
    q, do, *statistics = views
    tiles = fetch(q.tile(row, 0, (rows, features.DIM))), fetch(do.tile(row, 0, (rows, features.VALUE_DIM)))
    return Queries(row, *tiles, *fetch_statistics(fetch, row, rows, *statistics))


def hold_keys(k: wl.View, column: wl.Tile, rows: int, dim: int, halves_in_lds: int) -> tuple[list[Any], Any]:
    """Keys for the scores, in parts along the head, and for dQ. In registers, each needs its own copy."""
    if halves_in_lds == 2:
        keys = wl.stage(k.tile(column, 0, (rows, dim)))
        return [keys], keys
    # Waves divide only powers of two, so with any other width several would hold the same columns for dQ.
    keys = wl.stage(k.tile(column, 0, (rows, 1 << (dim - 1).bit_length())))
    kept = halves_in_lds << dim.bit_length() - 2  # a power of two, so that no MFMA's operand is cut
    for_dq, rest = wl.load(keys), wl.load(keys[:, kept:dim])
    return [wl.stage(k.tile(column, 0, (rows, kept))), rest] if kept else [rest], for_dq


def gradients(
    rules: Scoring, dropout: Dropout | None, queries: Queries, column: wl.Tile, k: Any, v: Any, masked: bool
) -> tuple[wl.Tile, wl.Tile]:
    """The probabilities that multiplied `v`, but for dropout's scale, and `ds`: the scores' gradient."""
    qk = wl.mma(queries.q, k.T)
    probabilities = used = rules.probabilities(qk, queries.lse, queries.lse_low, queries.row, column, masked)
    if dropout is None:
        excess = wl.mma(queries.do, v.T, queries.minus_delta)
    else:
        kept = dropout.keeps(queries.row, column, probabilities.shape)
        used = wl.where(kept, probabilities, 0.0)
        excess = wl.where(kept, wl.mma(queries.do, v.T), 0.0) * dropout.scale + queries.minus_delta
    if rules.cap is None:
        return used, probabilities * excess
    squashed = rules.squashed(qk)
    return used, probabilities * excess * (1.0 - squashed * squashed)


@wl.kernel(
    waves=lambda WAVES: WAVES,
    waves_per_simd=lambda WAVES_PER_SIMD: WAVES_PER_SIMD,
    grid=lambda dk, batches, longest_k, BLOCK_K: batches * dk.shape[1] * wl.cdiv(longest_k, BLOCK_K),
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
    longest_k: wl.i32,
    features: Features,
    lse_low: Statistic | None = None,
    scale_factors: ScaleFactors | None = None,
    BLOCK_Q: wl.Const = 32,
    BLOCK_K: wl.Const = 256,
    WAVES: wl.Const = 4,
    WAVES_PER_SIMD: wl.Const = 1,
    STAGES: wl.Const = 2,
    KEY_HALVES_IN_LDS: wl.Const = 2,
) -> None:
    """Owns a tile of keys and visits every query that sees it. It adds to `dq` atomically, if given one.

    `dk` and `dv` may have more heads than `k`: each then takes the sums of its own split of the query heads.
    """
    batch, split, tile = place_in_grid(dk.shape[1], wl.cdiv(longest_k, BLOCK_K))
    column, group, kv_head = tile * BLOCK_K, q.shape[1] // dk.shape[1], split // (dk.shape[1] // k.shape[1])
    (k, v), (dk, dv) = features.by_key(batch, kv_head, k, v), features.by_key(batch, split, dk, dv)
    if column >= k.shape[0]:
        return
    values = wl.load(v.tile(column, 0, (BLOCK_K, features.VALUE_DIM)))
    key_parts, keys_for_dq = hold_keys(k, column, BLOCK_K, features.DIM, KEY_HALVES_IN_LDS)
    key_sums, value_sums = wl.zeros((BLOCK_K, features.DIM)), wl.zeros(values.shape)
    probability_factor, ds_factor, scale = scale_factors_of(scale_factors, batch, kv_head, features.scale)
    for head in range(split * group, (split + 1) * group):
        own_dq, *views = features.by_query(batch, head, dq, q, do, lse, minus_delta, lse_low)
        rules = features.scoring(batch, head, kv_head, views[0].shape[0], k.shape[0])
        dropout = features.dropout(batch, head, q.shape[1])
        for stretch in rules.band.query_stretches(column, BLOCK_K, BLOCK_Q):
            for counter in wl.pipeline(stretch.start, stretch.stop, BLOCK_Q, stages=STAGES):
                queries = fetch_queries(wl.stage, features, views, stretch.place(counter), BLOCK_Q)
                keys = wl.concatenate(key_parts, 1) if len(key_parts) > 1 else key_parts[0]
                probabilities, ds = gradients(rules, dropout, queries, column, keys, values, stretch.masked)
                value_sums = wl.mma(
                    features.narrowed(probabilities * probability_factor, q).T, queries.do, value_sums
                )
                ds = features.narrowed(ds * ds_factor, q)
                key_sums = wl.mma(ds.T, queries.q, key_sums)
                if own_dq is not None:
                    part = wl.mma(wl.share(ds), keys_for_dq) * scale
                    wl.atomic_add(own_dq.tile(queries.row, 0, part.shape), part)
    wl.store(dk.tile(column, 0, key_sums.shape), features.narrowed(key_sums * scale, dk))
    value_sums *= features.keep_scale if scale_factors is None else scale_factors[batch, kv_head, 3]
    wl.store(dv.tile(column, 0, values.shape), features.narrowed(value_sums, dv))
    # Clamping makes NaN probabilities 0, so a NaN row has missed dV. It has reached all of this tile's dK.
    if wl.isnan(key_sums[:1, :1]).item():
        for head in range(split * group, (split + 1) * group):
            (own_lse,) = features.by_query(batch, head, lse)
            band = features.scoring(batch, head, kv_head, own_lse.shape[0], k.shape[0]).band
            for row in range(*band.transposed().key_span(column, BLOCK_K, BLOCK_Q), BLOCK_Q):
                if wl.isnan(wl.load(own_lse.tile(row, (BLOCK_Q,)))).any():
                    wl.store(dv.tile(column, 0, (BLOCK_K, features.VALUE_DIM)), math.nan)


@wl.kernel(**OVER_QUERIES, waves_per_simd=lambda WAVES_PER_SIMD: WAVES_PER_SIMD)
def dq(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4],
    do: wl.Tensor[4],
    lse: Statistic,
    minus_delta: Statistic,
    dq: wl.Tensor[4],
    longest_q: wl.i32,
    features: Features,
    lse_low: Statistic | None = None,
    scale_factors: ScaleFactors | None = None,
    BLOCK_Q: wl.Const = 128,
    BLOCK_K: wl.Const = 32,
    WAVES: wl.Const = 4,
    WAVES_PER_SIMD: wl.Const = 2,
    STAGES: wl.Const = 2,
) -> None:
    """Owns a tile of queries and visits every key that it sees, so nothing is added atomically."""
    batch, head, row = query_tile(q.shape[1], longest_q, BLOCK_Q)
    kv_head, dropout = head // (q.shape[1] // k.shape[1]), features.dropout(batch, head, q.shape[1])
    dq, *views = features.by_query(batch, head, dq, q, do, lse, minus_delta, lse_low)
    k, v = features.by_key(batch, kv_head, k, v)
    if row >= dq.shape[0]:
        return
    queries = fetch_queries(wl.load, features, views, row, BLOCK_Q)
    rules = features.scoring(batch, head, kv_head, dq.shape[0], k.shape[0])
    sums = wl.zeros(queries.q.shape)
    _, ds_factor, scale = scale_factors_of(scale_factors, batch, kv_head, features.scale)
    for stretch in rules.band.key_stretches(row, BLOCK_Q, BLOCK_K):
        for counter in wl.pipeline(stretch.start, stretch.stop, BLOCK_K, stages=STAGES):
            column = stretch.place(counter)
            keys = wl.stage(k.tile(column, 0, (BLOCK_K, features.DIM)))
            values = wl.stage(v.tile(column, 0, (BLOCK_K, features.VALUE_DIM)))
            _, ds = gradients(rules, dropout, queries, column, keys, values, stretch.masked)
            sums = wl.mma(features.narrowed(ds * ds_factor, q), keys, sums)
    wl.store(dq.tile(row, 0, sums.shape), features.narrowed(sums * scale, dq))
