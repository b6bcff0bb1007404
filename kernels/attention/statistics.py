"""What the backward needs to know of each row of scores: its LSE, in two terms, and its sum of `out * do`.

One float32 cannot hold a huge LSE. Under a mask of -1e9, `maximum + log(sum)` rounds to the maximum, and each
key would get the probability 1.
"""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.scores import LOG2_E, LOWEST, LSE_MARGIN, Scoring, dot_products
from wavec.lang.softmax import hiding
from wavec.references.attention import COARSE_LSE, LSE_ULPS

# `[batch, heads, tokens, 4]`, with the fields of `Statistics` first on the last axis.
StatisticsTensor: Any = wl.Tensor[wl.f32, 4]

_RANGE = 128.0  # a score this far below LSE has the probability 0
_MMA_SIDE = 16


class Statistics(NamedTuple):
    high: Any  # LSE over `_RANGE`, or the row's maximum if LSE is huge
    low: Any  # then minus the base-2 logarithm of the row's sum
    minus_delta: Any = None

    def probabilities(self, scores: Any, scale: Any = None, hide: Any = lambda scores, fill: scores) -> Any:
        """The clamp keeps the rounding of huge scores, and any mask of padding, from overflowing."""
        factor, highest = hiding((1.0 if scale is None else scale) * (-1 / _RANGE))
        depth = wl.clamp(wl.fma(hide(scores, -highest), factor, self.high), 0.0, 1.0)
        return wl.exp2(wl.fma(depth, -_RANGE * LOG2_E, self.low))

    def store(self, tensor: wl.View, row: wl.Tile) -> None:
        field = wl.iota((self.high.shape[0], 4), 1)
        tile = wl.where(field == 0, self.high, wl.where(field == 1, self.low, self.minus_delta))
        wl.store(tensor.tile(row, 0, tile.shape), tile)


def fetch_statistics(fetch: Any, tensor: wl.View, row: wl.Tile, rows: int) -> Statistics:
    """`fetch` is `wl.load` or `wl.stage`."""
    tile = fetch(tensor.tile(row, 0, (rows, 4)))
    return Statistics(tile[:, :1], tile[:, 1:2], tile[:, 2:3])


def lse_in_two_terms(
    rules: Scoring, q: wl.View, k: wl.View, lse: wl.View, row: Any, shape: Any
) -> Statistics:
    """It visits the keys only if a row's LSE is huge. That of a row with no key is either infinity.

    `shape` is that of the tile of queries.
    """
    rows, dim = shape
    given = wl.load(lse.tile(row, (rows,)))[:, None]
    high, low = wl.where(given == -math.inf, math.inf, given), wl.where(wl.isnan(given), given, 0.0)
    coarse = (abs(given) > COARSE_LSE) & (abs(given) < math.inf)
    if coarse.any():
        row_max, total, largest_qk = wl.full(low.shape, LOWEST), wl.zeros(low.shape), wl.zeros(low.shape)
        for stretch in rules.stretches(row, rows, _MMA_SIDE):
            for counter in wl.pipeline(stretch.start, stretch.stop, _MMA_SIDE, stages=1):
                column = stretch.place(counter)
                whole = q.tile(row, 0, (wl.cdiv(rows, _MMA_SIDE) * _MMA_SIDE, dim))
                qk = dot_products(wl.load(whole), wl.load(k.tile(column, 0, (_MMA_SIDE, dim))))[:rows]
                at = rules.at(row, column, qk.shape)
                seen = rules.in_band(at) & rules.allows(at, stretch.is_masked)
                scores = wl.where(seen, rules.modified(qk * rules.scale, at), -math.inf)
                largest_qk = wl.maximum(largest_qk, abs(qk).max(1))
                before, row_max = row_max, wl.maximum(row_max, scores.max(1))
                total = total * wl.exp(before - row_max, True) + wl.exp(scores - row_max, True).sum(1)
        row_max, total, _ = rules.with_sink(row_max, total)
        # An LSE that these keys do not explain counts other keys too, as in ring attention, and must stay.
        own = coarse & (abs(row_max + wl.log(total) - given) <= LSE_ULPS * 2.0**-23 * abs(given))
        # Keys that tie for the whole row must all reach the clamp, however another kernel rounds `qk`.
        margin = LSE_MARGIN * wl.minimum(largest_qk * abs(rules.scale), abs(row_max))
        row_max -= wl.where(total == wl.rint(total), margin, 0.0)
        high, low = wl.where(own, row_max, high), wl.where(own, -wl.log2(total), low)
    return Statistics(high * (1 / _RANGE), low)


def row_products(do: wl.Tile, out: wl.Tile) -> Any:
    """In float32 they round as those of `do` and `v` will, so the two cancel where a row sees one key."""
    if do.dtype is not wl.f32 or do.shape[0] % _MMA_SIDE:
        return (out.to(wl.f32) * do).sum(1)
    products = dot_products(do, out)
    return wl.where(wl.iota(products.shape, 0) == wl.iota(products.shape, 1), products, 0.0).sum(1)


def find_statistics(
    rules: Scoring, k: wl.View, views: list[Any], do: wl.Tile, row: Any, dim: int
) -> Statistics:
    """Computes and stores those of a tile of queries."""
    q, out, lse, dlse, stored = views
    minus_delta = -row_products(do, wl.load(out.tile(row, 0, do.shape)))
    if dlse is not None:
        minus_delta += wl.load(dlse.tile(row, do.shape[:1]))[:, None]
    statistics = lse_in_two_terms(rules, q, k, lse, row, (do.shape[0], dim))._replace(minus_delta=minus_delta)
    statistics.store(stored, row)
    return statistics
