"""The gradients of one tile of scores, which every kernel of the backward starts from."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.dropout import Dropout
from wavec.kernels.attention.features import Features
from wavec.kernels.attention.scores import Scoring, dot_products
from wavec.kernels.attention.statistics import Statistics, fetch_statistics


class Queries(NamedTuple):
    """What the gradients need of a tile of queries."""

    row: wl.Tile
    q: wl.Tile
    do: wl.Tile
    statistics: Statistics


def fetch_queries(fetch: Any, features: Features, views: list[Any], row: Any, rows: int) -> Queries:
    q, do, statistics = views
    tiles = fetch(q.tile(row, 0, (rows, features.DIM))), fetch(do.tile(row, 0, (rows, features.VALUE_DIM)))
    return Queries(row, *tiles, fetch_statistics(fetch, statistics, row, rows))


class Gradients(NamedTuple):
    p: Any  # the probabilities that multiplied `v`, but for dropout's scale
    ds: Any  # of the scaled scores
    modified: Any  # of what the mods made of those
    captured: list[tuple[Any, Any]]  # of the tiles that the mods read, each after the place to add it to


def gradients(
    rules: Scoring,
    dropout: Dropout | None,
    queries: Queries,
    column: Any,
    k: Any,
    v: Any,
    is_masked: bool = True,
    by_key: bool = False,
) -> Gradients:
    scaled, minus_delta = rules.scaled(dot_products(queries.q, k)), queries.statistics.minus_delta
    at = rules.at(queries.row, column, scaled.shape)._replace(reads=[], by_key=by_key)
    scores, allowed = rules.modified(scaled, at), rules.allows(at, is_masked)
    sums_queries = by_key or bool(at.reads)  # past the last of them, a mod may give anything
    edge = rules.band.cuts(at.row, column, at.shape) | (sums_queries and at.row + at.shape[0] > at.queries)

    def hide(tile: Any, fill: Any) -> Any:
        return wl.where(edge, wl.where(rules.in_band(at, sums_queries), tile, fill), tile, rare=True)

    probabilities = queries.statistics.probabilities(scores, rules.owed_scale, hide)
    probabilities = used = wl.where(allowed, probabilities, 0.0)
    if dropout is None:
        excess = dot_products(queries.do, v, minus_delta)
    else:
        kept = dropout.keeps(queries.row, column, at.shape)
        used = wl.where(kept, probabilities, 0.0)
        excess = wl.where(kept, dot_products(queries.do, v), 0.0) * dropout.scale + minus_delta
    ds = probabilities * excess
    found = wl.vjp(scores, [scaled, *[tile for _, tile in at.reads]], ds, allowed)
    before, *others = [hide(each, 0.0) for each in found] if rules.score_mods else found
    return Gradients(used, before, ds, [(read[0], each) for read, each in zip(at.reads, others, strict=True)])
