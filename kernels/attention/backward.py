"""The backward pass, either as `dq` and `dqdkdv`, or as `odo`, `dqdkdv` with atomics and `dq_convert`."""

from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.features import Features, Statistic
from wavec.kernels.attention.gradients import fetch_queries, gradients
from wavec.kernels.attention.scale_factors import ScaleFactors, scale_factors_of
from wavec.kernels.attention.statistics import StatisticsTensor, find_statistics
from wavec.kernels.attention.traced import add_gradient


def place_in_sections(features: Features, kv_heads: Any, each: Any, section: Any) -> tuple[Any, Any, Any]:
    """This workgroup's batch, its key head, and which of the `each` tiles of that head it takes.

    A section of key heads runs together, with the head changing fastest, which keeps each to one chiplet.
    Counting from the end puts a short section first, where it cannot leave the GPU idle.
    """
    number = wl.workgroups() - 1 - wl.workgroup()
    unit, tile = wl.grouped_tile(features.batches * kv_heads, each, section, number)
    return unit // kv_heads, unit % kv_heads, each - 1 - tile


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


@wl.kernel(waves=lambda WAVES: WAVES, waves_per_simd=lambda WAVES_PER_SIMD: WAVES_PER_SIMD)
def dqdkdv(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4],
    do: wl.Tensor[4],
    statistics: StatisticsTensor,
    dq: wl.Tensor | None,
    dk: wl.Tensor[4],
    dv: wl.Tensor[4],
    longest_k: wl.i32,
    section: wl.i32,
    features: Features,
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
    splits, group = dk.shape[1] // k.shape[1], q.shape[1] // dk.shape[1]
    tiles = wl.cdiv(longest_k, BLOCK_K) * splits
    batch, kv_head, tile = place_in_sections(features, k.shape[1], tiles, section)
    column, split = tile // splits * BLOCK_K, kv_head * splits + tile % splits
    (k, v), (dk, dv) = features.by_key(batch, kv_head, k, v), features.by_key(batch, split, dk, dv)
    if column >= k.shape[0]:
        return
    if dq is not None and dq.ndim == 3:  # rows a constant apart save the registers of their addresses
        dq = dq.reshape(dq.shape[0], dq.shape[1], -1, features.DIM)
    values = wl.load(v.tile(column, 0, (BLOCK_K, features.VALUE_DIM)))
    key_parts, keys_for_dq = hold_keys(k, column, BLOCK_K, features.DIM, KEY_HALVES_IN_LDS)
    key_sums, value_sums = wl.zeros((BLOCK_K, features.DIM)), wl.zeros(values.shape)
    factors = scale_factors_of(scale_factors, batch, kv_head, features)
    for head in range(split * group, (split + 1) * group):
        own_dq, *views = features.by_query(batch, head, dq, q, do, statistics)
        rules = features.scoring(batch, head, kv_head, views[0].shape[0], k.shape[0])
        dropout = features.dropout(batch, head, q.shape[1])
        for stretch in rules.stretches(column, BLOCK_K, BLOCK_Q, by_key=True):
            for counter in wl.pipeline(stretch.start, stretch.stop, BLOCK_Q, stages=STAGES):
                queries = fetch_queries(features.stage, features, views, stretch.place(counter), BLOCK_Q)
                keys = wl.concatenate(key_parts, 1) if len(key_parts) > 1 else key_parts[0]
                p, ds, *_ = gradients(rules, dropout, queries, column, keys, values, stretch.is_masked, True)
                value_sums = wl.mma(features.narrowed(p * factors.p, q).T, queries.do, value_sums)
                ds = features.narrowed(ds * factors.ds, q)
                key_sums = wl.mma(ds.T, queries.q, key_sums)
                if own_dq is not None:
                    part = wl.mma(wl.share(ds), keys_for_dq) * factors.dqk
                    wl.atomic_add(own_dq.tile(queries.row, 0, part.shape), part)
    wl.store(dk.tile(column, 0, key_sums.shape), features.narrowed(key_sums * factors.dqk, dk))
    wl.store(dv.tile(column, 0, values.shape), features.narrowed(value_sums * factors.dv, dv))


@wl.kernel(waves=lambda WAVES: WAVES, waves_per_simd=lambda WAVES_PER_SIMD: WAVES_PER_SIMD)
def dq(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4],
    do: wl.Tensor[4],
    statistics: StatisticsTensor,
    dq: wl.Tensor[4],
    longest_q: wl.i32,
    section: wl.i32,
    features: Features,
    out: wl.Tensor[4] | None = None,
    lse: Statistic | None = None,
    dlse: Statistic | None = None,
    scale_factors: ScaleFactors | None = None,
    BLOCK_Q: wl.Const = 128,
    BLOCK_K: wl.Const = 32,
    WAVES: wl.Const = 4,
    WAVES_PER_SIMD: wl.Const = 2,
    STAGES: wl.Const = 2,
) -> None:
    """Owns a tile of queries and visits every key that it sees. Given `out`, it stands in for `odo` too."""
    tiles, group = wl.cdiv(longest_q, BLOCK_Q), q.shape[1] // k.shape[1]
    batch, kv_head, tile = place_in_sections(features, k.shape[1], tiles * group, section)
    row, head = (tiles - 1 - tile // group) * BLOCK_Q, kv_head * group + tile % group  # the longest first
    dropout = features.dropout(batch, head, q.shape[1])
    dq, do, *views = features.by_query(batch, head, dq, do, q, out, lse, dlse, statistics)
    k, v = features.by_key(batch, kv_head, k, v)
    if row >= dq.shape[0]:
        return
    rules = features.scoring(batch, head, kv_head, dq.shape[0], k.shape[0])
    queries = fetch_queries(wl.load, features, [views[0], do, views[-1]], row, BLOCK_Q)
    if out is not None:
        found = find_statistics(rules, k, views, queries.do, row, features.DIM)
        queries = queries._replace(statistics=found)
    sums, factors = wl.zeros(queries.q.shape), scale_factors_of(scale_factors, batch, kv_head, features)
    for stretch in rules.stretches(row, BLOCK_Q, BLOCK_K):
        for counter in wl.pipeline(stretch.start, stretch.stop, BLOCK_K, stages=STAGES):
            column = stretch.place(counter)
            keys = features.stage(k.tile(column, 0, (BLOCK_K, features.DIM)))
            values = features.stage(v.tile(column, 0, (BLOCK_K, features.VALUE_DIM)))
            _, ds, _, captured = gradients(rules, dropout, queries, column, keys, values, stretch.is_masked)
            sums = wl.mma(features.narrowed(ds * factors.ds, q), keys, sums)
            for place, terms in captured:
                add_gradient(place, terms * (1.0 / factors.do))
    wl.store(dq.tile(row, 0, sums.shape), features.narrowed(sums * factors.dqk, dq))
