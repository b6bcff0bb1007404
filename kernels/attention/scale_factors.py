"""Keeping the backward's float16 operands in range, where the matrix cores flush their denormals.

The probabilities and `ds` are multiplied by a scale factor before they are narrowed, and their sums are
divided by it. `ds` is as large or as small as `do` makes it, so its factor follows from the data. `do` is an
operand too, so the kernels read a scaled copy of it.
"""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.features import Features, Integers, Statistic, tokens_of

# For each batch and key head: the largest norms of `do`, `v` and `minus_delta`, in each split of the tokens.
Extents: Any = wl.Tensor[wl.f32, 4, wl.unaligned]
# For each batch and key head: the factors of `ds`, of the sums over `ds`, of `do`, and of dV's sums.
ScaleFactors: Any = wl.Tensor[wl.f32, 3, wl.unaligned]

_MOST_SPLITS = 64
_ROWS = 64
_HIGHEST_EXPONENT = 14.0  # of a scaled operand; float16 ends at 15


def _largest_norm(x: wl.View, columns: int) -> Any:
    squares = wl.zeros((_ROWS, 1))
    for row in wl.pipeline(*wl.split_of(0, x.shape[0], _ROWS), _ROWS):
        block = wl.load(x.tile(row, 0, (_ROWS, columns)), prefetch=True).to(wl.f32)
        squares = wl.maximum(squares, (block * block).sum(1))
    return wl.sqrt(squares.max())


@wl.kernel
def measure(
    v: wl.Tensor[4],
    do: wl.Tensor[4],
    minus_delta: Statistic,
    extents: Extents,
    cu_seqlens_q: Integers | None = None,
    cu_seqlens_k: Integers | None = None,
    VALUE_DIM: wl.Const = 128,
) -> None:
    batch, kv_head = wl.workgroup(0) // v.shape[1], wl.workgroup(0) % v.shape[1]
    group, upstream, delta = do.shape[1] // v.shape[1], 0.0, 0.0
    for head in range(kv_head * group, (kv_head + 1) * group):
        own_do, own_delta = (tokens_of(each, batch, head, cu_seqlens_q) for each in (do, minus_delta))
        upstream = wl.maximum(upstream, _largest_norm(own_do, VALUE_DIM))
        delta = wl.maximum(delta, _largest_norm(own_delta[:, None], 1))
    value = _largest_norm(tokens_of(v, batch, kv_head, cu_seqlens_k), VALUE_DIM)
    for place, extent in enumerate((upstream, value, delta)):
        extents[batch, kv_head, place, wl.workgroup(1)] = extent


@wl.kernel(waves=1)
def choose_scale_factors(extents: Extents, found: ScaleFactors, scale: wl.f32, keep_scale: wl.f32) -> None:
    """The largest powers of two that no element of `ds` or `do` can overflow with."""
    batch, kv_head = wl.workgroup(0) // found.shape[1], wl.workgroup(0) % found.shape[1]
    upstream, value, delta = (
        wl.load(extents[batch, kv_head, place].tile(0, (_MOST_SPLITS,))).max() for place in range(3)
    )
    ds = _largest_factor(upstream * value * keep_scale + delta)
    do = wl.maximum(_largest_factor(upstream), 1.0)
    for place, factor in enumerate((ds / do, scale / ds, do, keep_scale / do * 2.0**-_HIGHEST_EXPONENT)):
        found[batch, kv_head, place] = factor


def _largest_factor(extent: Any) -> Any:
    return wl.exp2(wl.clamp(_HIGHEST_EXPONENT - wl.floor(wl.log2(extent)), -48.0, 48.0))


@wl.kernel
def scale_upstream(
    do: wl.Tensor[4],
    scaled: wl.Tensor[4],
    minus_delta: Statistic,
    factors: ScaleFactors,
    longest_q: wl.i32,
    cu_seqlens_q: Integers | None = None,
    VALUE_DIM: wl.Const = 128,
    BLOCK_Q: wl.Const = 64,
) -> None:
    """Scales `do` into a copy, and `minus_delta` in place."""
    batch, head, tile = wl.place_in_grid(do.shape[1], wl.cdiv(longest_q, BLOCK_Q))
    factor, row = factors[batch, head // (do.shape[1] // factors.shape[1]), 2], tile * BLOCK_Q
    do, scaled, minus_delta = (
        tokens_of(each, batch, head, cu_seqlens_q) for each in (do, scaled, minus_delta)
    )
    block = wl.load(do.tile(row, 0, (BLOCK_Q, VALUE_DIM))).to(wl.f32)
    wl.store(scaled.tile(row, 0, block.shape), block * factor)
    wl.store(minus_delta.tile(row, (BLOCK_Q,)), wl.load(minus_delta.tile(row, (BLOCK_Q,))) * factor)


class Factors(NamedTuple):
    ds: Any
    dqk: Any  # of the sums over `ds`
    do: Any
    dv: Any
    p: float


def scale_factors_of(factors: wl.View | None, batch: Any, kv_head: Any, features: Features) -> Factors:
    if factors is None:
        return Factors(1.0, features.scale, 1.0, features.keep_scale, 1.0)
    ds, dqk, do, dv = (factors[batch, kv_head, place] for place in range(4))
    return Factors(ds, dqk, do, dv, 2.0**_HIGHEST_EXPONENT)
