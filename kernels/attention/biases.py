"""The gradients of an additive mask and of the sinks. One workgroup sums each element, in order."""

from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.features import Features, Integers
from wavec.kernels.attention.gradients import fetch_queries, gradients
from wavec.kernels.attention.scale_factors import ScaleFactors, scale_factors_of
from wavec.kernels.attention.statistics import Statistics, StatisticsTensor

_SINK_TILE = (4, 2048)  # sequences and queries


@wl.kernel
def dmask(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    v: wl.Tensor[4],
    do: wl.Tensor[4],
    statistics: StatisticsTensor,
    dmask: wl.Tensor[4],
    features: Features,
    scale_factors: ScaleFactors | None = None,
    SUMMED: wl.Const = (),  # the axes of a tile along which the mask is broadcast
    BLOCK: wl.Const = 64,
) -> None:
    """Owns a tile of the mask, and visits every tile of scores that it is broadcast to."""
    steps = 1, 1, BLOCK, BLOCK
    place = wl.place_in_grid(*[wl.cdiv(dmask.shape[axis], steps[axis]) for axis in (1, 2, 3)])

    def span(axis: int, length: Any) -> tuple[Any, Any, int]:
        first = place[axis] * steps[axis]
        return first, wl.where(dmask.shape[axis] == 1, length, wl.minimum(first + 1, length)), steps[axis]

    total = wl.zeros((BLOCK, BLOCK))
    for batch in range(*span(0, features.batches)):
        for head in range(*span(1, q.shape[1])):
            kv_head, dropout = head // (q.shape[1] // k.shape[1]), features.dropout(batch, head, q.shape[1])
            views = features.by_query(batch, head, q, do, statistics)
            own_k, own_v = features.by_key(batch, kv_head, k, v)
            rules = features.scoring(batch, head, kv_head, views[0].shape[0], own_k.shape[0])
            inverse = 1.0 / scale_factors_of(scale_factors, batch, kv_head, features).do
            for row in range(*span(2, views[0].shape[0])):
                queries = fetch_queries(wl.load, features, views, row, BLOCK)
                for column in range(*span(3, own_k.shape[0])):
                    keys = wl.load(own_k.tile(column, 0, (BLOCK, features.DIM)))
                    values = wl.load(own_v.tile(column, 0, (BLOCK, features.VALUE_DIM)))
                    total += gradients(rules, dropout, queries, column, keys, values).modified * inverse
    for axis in SUMMED:
        total = total.sum(axis)
    window = dmask[place[0], place[1]].tile(place[2] * BLOCK, place[3] * BLOCK, total.shape)
    wl.store(window, features.narrowed(total, dmask))


@wl.kernel(waves=8)
def dsinks(
    sinks: wl.Tensor[1, wl.unaligned],
    statistics: StatisticsTensor,
    dsinks: wl.Tensor[1, wl.unaligned],
    cu_seqlens_q: Integers | None = None,
) -> None:
    """A sink is a key whose value is zero. A workgroup has one head."""
    head, total = wl.workgroup(), wl.zeros(_SINK_TILE)
    sink, own = sinks[head].to(wl.f32), statistics[:, head]
    if cu_seqlens_q is not None:
        own = own[:, cu_seqlens_q[0] : cu_seqlens_q[cu_seqlens_q.shape[0] - 1]]
    for batch in range(0, own.shape[0], _SINK_TILE[0]):
        for row in range(0, own.shape[1], _SINK_TILE[1]):
            found = Statistics(
                *[wl.load(own[:, :, index].tile(batch, row, _SINK_TILE)) for index in range(3)]
            )
            total += found.probabilities(sink) * found.minus_delta
    dsinks[head] = total.sum()
