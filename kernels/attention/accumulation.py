"""The stages before and after `dqdkdv`, where it adds its results up in the workspace."""

import wavec.lang as wl
from wavec.kernels.attention.features import Features, Integers, Statistic, tokens_of
from wavec.kernels.attention.statistics import StatisticsTensor, find_statistics


@wl.kernel(waves_per_simd=4)
def odo(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    out: wl.Tensor[4],
    do: wl.Tensor[4],
    lse: Statistic,
    statistics: StatisticsTensor,
    dq: wl.Tensor[4] | None,
    longest_q: wl.i32,
    features: Features,
    dlse: Statistic | None = None,
    BLOCK_Q: wl.Const = 64,
) -> None:
    """Finds the statistics, and zeroes the `dq` that the next stage adds to."""
    batch, head, tile = wl.place_in_grid(q.shape[1], wl.cdiv(longest_q, BLOCK_Q))
    row, kv_head = tile * BLOCK_Q, head // (q.shape[1] // k.shape[1])
    dq, do, *views = features.by_query(batch, head, dq, do, q, out, lse, dlse, statistics)
    (k,) = features.by_key(batch, kv_head, k)
    rules = features.scoring(batch, head, kv_head, do.shape[0], k.shape[0])
    do = wl.load(do.tile(row, 0, (BLOCK_Q, features.VALUE_DIM)))
    if dq is not None:
        wl.store(dq.tile(row, 0, (BLOCK_Q, features.DIM)), 0.0)
    find_statistics(rules, k, views, do, row, features.DIM)


@wl.kernel
def dq_convert(
    sums: wl.Tensor[wl.f32, 4],
    dq: wl.Tensor[4],
    longest_q: wl.i32,
    cu_seqlens_q: Integers | None = None,
    DIM: wl.Const = 128,
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_Q: wl.Const = 64,
) -> None:
    batch, head, tile = wl.place_in_grid(dq.shape[1], wl.cdiv(longest_q, BLOCK_Q))
    place = tile * BLOCK_Q, 0, (BLOCK_Q, DIM)
    sums, dq = (tokens_of(tensor, batch, head, cu_seqlens_q).tile(*place) for tensor in (sums, dq))
    wl.store(dq, wl.load(sums).to(dq.dtype, rounding=ROUNDING))


@wl.kernel
def add_heads(
    dk_parts: wl.Tensor[wl.f32, 4],
    dv_parts: wl.Tensor[wl.f32, 4],
    dk: wl.Tensor[4],
    dv: wl.Tensor[4],
    longest_k: wl.i32,
    cu_seqlens_k: Integers | None = None,
    DIMS: wl.Const = (128, 128),
    ROUNDING: wl.Const = "nearest_even",
    BLOCK_K: wl.Const = 32,
) -> None:
    """Each head of a gradient is the sum of a run of heads of its parts, in a fixed order."""
    batch, head, tile = wl.place_in_grid(dk.shape[1], wl.cdiv(longest_k, BLOCK_K))
    count = dk_parts.shape[1] // dk.shape[1]
    for parts, gradient, dim in zip((dk_parts, dv_parts), (dk, dv), DIMS, strict=True):
        place = tile * BLOCK_K, 0, (BLOCK_K, dim)
        own = tokens_of(parts, batch, slice(head * count, (head + 1) * count), cu_seqlens_k)
        total = wl.sum_splits(own, *place).to(gradient.dtype, rounding=ROUNDING)
        wl.store(tokens_of(gradient, batch, head, cu_seqlens_k).tile(*place), total)
