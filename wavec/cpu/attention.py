"""Flash attention on `[batch, heads, tokens, dim]` arrays, in memory linear in the tokens.

The query heads that share a key head are stacked into one matrix, and small heads are stacked into one
batched product, so that every tile is worth a call of BLAS.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wavec.cpu import softmax
from wavec.cpu.precision import widen, working_type
from wavec.cpu.threads import parallel_map, slices, thread_count
from wavec.references import Array, dropout
from wavec.references.attention import COARSE_LSE, Attention, add_broadcast, additive_mask, refined
from wavec.references.rounding import narrow

TILE_ROWS = 512
TILE_KEYS = 512
TILE_ELEMENTS = 128 * 1024
DROPOUT_BLOCK = 32


class Queries(NamedTuple):
    """An index into q, and into anything else that has a row for each query."""

    batches: slice
    heads: slice
    rows: slice


class Tiling:
    """How one problem is cut into tiles, and the scores of each."""

    def __init__(self, attention: Attention, q: Array, k: Array) -> None:
        self.attention, self.q, self.k = attention, q, k
        batch, heads, queries, dim = q.shape
        kv_heads, keys = k.shape[1:3]
        self.group = heads // kv_heads
        self.scale = dim**-0.5 if attention.scale is None else attention.scale
        self.diagonal = keys - queries if attention.bottom_right else 0
        self.left, self.right = (queries + keys if bound < 0 else bound for bound in attention.window)

        rows = TILE_ROWS // self.group
        if attention.window != (-1, -1):  # short tiles waste less on the triangles at the window's edges
            rows = min(rows, max(min(keys, self.left + self.right) // 8, 64))
        rows = max(rows // DROPOUT_BLOCK, 1) * DROPOUT_BLOCK
        self.rows = slices(0, queries, rows)[::-1]  # the longest causal rows start first

        per_head = max(min(rows, queries) * self.group, dim) * max(min(TILE_KEYS, keys), 1)
        stacked = max(min(TILE_ELEMENTS // per_head, batch * kv_heads // thread_count()), 1)
        self.stacks = [
            (batches, slice(kv.start * self.group, kv.stop * self.group))
            for batches in slices(0, batch, max(stacked // kv_heads, 1))
            for kv in slices(0, kv_heads, stacked)
        ]

    def kv_heads(self, heads: slice) -> slice:
        return slice(heads.start // self.group, heads.stop // self.group)

    def stacked(self, tile: Array) -> Array:
        """A tile with one matrix for each key head."""
        batch, heads, rows, columns = tile.shape
        return tile.reshape(batch, heads // self.group, self.group * rows, columns)

    def scaled_queries(self, at: Queries) -> Array:
        return self.stacked(np.multiply(widen(self.q[at]), self.scale, order="C"))

    def sinks(self, at: Queries, dtype: Any) -> Array:
        """Each query's sink, as `[batches × heads, rows]`. Without one, it is minus infinity."""
        shape, sinks = self.q[at].shape[:3], self.attention.sinks
        found = np.full(shape, -np.inf if sinks is None else sinks[at.heads, None].astype(dtype), dtype)
        return found.reshape(shape[0] * shape[1], shape[2])

    def tiles(self, at: Queries) -> list["Tile"]:
        """The tiles in which these queries see any key."""
        first = max(at.rows.start + self.diagonal - self.left, 0) // DROPOUT_BLOCK * DROPOUT_BLOCK
        stop = min(at.rows.stop + self.diagonal + self.right, self.k.shape[2])
        tiles, mods = [Tile(self, at, each) for each in slices(first, stop, TILE_KEYS)], self.attention.mods
        return [tile for tile in tiles if mods is None or not mods.hides(tile.places)]


@dataclass
class Tile:
    tiling: Tiling
    at: Queries
    columns: slice

    @property
    def keys(self) -> tuple[slice, slice, slice]:
        """An index into k and v."""
        return self.at.batches, self.tiling.kv_heads(self.at.heads), self.columns

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in (*self.at, self.columns))

    @property
    def window(self) -> tuple[int, int]:
        """The columns that the first row sees: the first, and one past the last."""
        diagonal = self.at.rows.start + self.tiling.diagonal - self.columns.start
        return diagonal - self.tiling.left, diagonal + self.tiling.right + 1

    @property
    def places(self) -> tuple[Array, ...]:
        """The batch, head, query and key of its scores."""
        return tuple(np.ogrid[(*self.at, self.columns)])

    def by_head(self, values: Array) -> Array:
        return values.reshape(-1, *self.shape[2:])

    def cap(self, scores: Array) -> Array | None:
        """Apply the soft cap in place, and return the hyperbolic tangents."""
        if not (limit := self.tiling.attention.softcap):
            return None
        squashed: Array = np.tanh(scores / limit)
        np.multiply(squashed, limit, out=scores)
        return squashed

    def add_biases(self, scores: Array) -> None:
        attention, q, k = self.tiling.attention, self.tiling.q, self.tiling.k
        scores = scores.reshape(self.shape)
        if attention.mods is not None:
            scores[...] = attention.mods.apply(scores, self.places)
        if attention.alibi_slopes is not None:
            slopes = np.broadcast_to(attention.alibi_slopes, q.shape[:2])[self.at[:2]]
            rows, columns = (np.arange(size, dtype=scores.dtype) for size in self.shape[2:])
            diagonal = rows[:, None] + (self.at.rows.start - self.columns.start + k.shape[2] - q.shape[2])
            scores -= slopes[..., None, None] * abs(columns - diagonal)
        if attention.mask is not None:
            mask = np.broadcast_to(attention.mask, (*q.shape[:3], k.shape[2]))[(*self.at, self.columns)]
            if mask.dtype == bool:
                softmax.hide(scores.reshape(-1), mask.flatten())
            else:
                scores += additive_mask(mask, scores.dtype)

    def online_softmax(self, queries: Array, row_maximum: Array, total: Array, sums: Array) -> Array:
        """The unnormalised probabilities. The last three arguments are updated in place."""
        scores: Array = queries @ widen(self.tiling.k[self.keys]).mT
        self.cap(scores)
        self.add_biases(scores)
        softmax.accumulate(self.by_head(scores), *self.window, row_maximum, total, sums)
        return scores

    def dropout_factors(self, like: Array) -> Array:
        attention = self.tiling.attention
        batches, heads = np.ogrid[self.at[:2]]
        steps = (
            (dropout.COUNTERS_PER_HEAD * (batches * self.tiling.q.shape[1] + heads)).astype(np.uint64).ravel()
        )
        rows, columns = self.shape[2:]
        draws = np.empty((steps.size, *(size + -size % DROPOUT_BLOCK for size in (rows, columns))), np.uint8)
        corner = self.at.rows.start // DROPOUT_BLOCK, self.columns.start // DROPOUT_BLOCK
        softmax.draw_bytes(draws, np.uint64(attention.seed), steps + np.uint64(attention.offset), *corner)
        kept = draws[:, :rows, :columns] <= dropout.keep_threshold(attention.dropout_p)
        factors: Array = kept * like.dtype.type(dropout.keep_scale(attention.dropout_p))
        return factors.reshape(like.shape)


def forward(
    attention: Attention, q: Array, k: Array, v: Array, out: Array, lse: Array, rounding: str
) -> None:
    if not q.size:
        return
    tiling = Tiling(attention, q, k)

    def attend(at: Queries) -> None:
        queries, shape = tiling.scaled_queries(at), out[at].shape
        sums = np.zeros((shape[0] * shape[1], *shape[2:]), queries.dtype)
        row_maximum = tiling.sinks(at, sums.dtype)
        total = (row_maximum != -np.inf).astype(sums.dtype)
        for tile in tiling.tiles(at):
            scores = tile.online_softmax(queries, row_maximum, total, sums)
            if attention.dropout_p:
                scores *= tile.dropout_factors(scores)
            sums += (scores @ widen(v[tile.keys])).reshape(sums.shape)
        sums *= np.where(total == 0, 0, 1 / total)[..., None]
        out[at] = narrow(sums, out.dtype, rounding).reshape(shape)
        lse[at] = (row_maximum + np.log(total)).reshape(shape[:3])

    parallel_map(attend, [Queries(*stack, rows) for stack in tiling.stacks for rows in tiling.rows])


def backward(
    attention: Attention,
    saved: tuple[Array, Array, Array, Array, Array, Array, Array | None],
    gradients: tuple[Array, Array, Array],
    rounding: str,
) -> None:
    """Fill `gradients` (dq, dk, dv) from `saved` (do, q, k, v, o, lse, dlse)."""
    do, q, k, v, o, lse, dlse = saved
    dq, dk, dv = gradients
    if not q.size:
        dk[...] = dv[...] = 0
        return
    tiling, dtype = Tiling(attention, q, k), working_type(q)
    sink_terms = np.zeros(lse.shape if attention.dsinks is not None else ())

    def refined_lse(at: Queries, queries: Array, given: Array) -> tuple[Array, Array]:
        row_maximum = tiling.sinks(at, dtype)
        total = (row_maximum != -np.inf).astype(dtype)
        for tile in tiling.tiles(at):
            tile.online_softmax(queries, row_maximum, total, np.empty((*given.shape, 0), dtype))
        return refined(given, row_maximum, total, dtype)

    def differentiate(at: Queries, key_sums: Array, value_sums: Array) -> None:
        queries, upstream = tiling.scaled_queries(at), widen(do[at])
        delta = np.vecdot(upstream, widen(o[at])) - (0 if dlse is None else dlse[at])
        shift, delta = (np.array(row, dtype, order="C").reshape(-1, row.shape[2]) for row in (lse[at], delta))
        if (np.isfinite(shift) & (abs(shift) > COARSE_LSE)).any():
            # Dividing a row's upstream gradients is the same as dividing its probabilities.
            shift, divisor = refined_lse(at, queries, shift)
            upstream, delta = upstream / divisor.reshape(*upstream.shape[:3], 1), delta / divisor
        if attention.dsinks is not None:
            sunk = np.exp(tiling.sinks(at, dtype) - np.where(np.isinf(shift), np.inf, shift))
            sink_terms[at] = (sunk * delta).reshape(sink_terms[at].shape)
        upstream, sums = tiling.stacked(upstream), np.zeros_like(queries)
        for tile in tiling.tiles(at):
            keys = widen(k[tile.keys])
            scores, dscores = queries @ keys.mT, upstream @ widen(v[tile.keys]).mT
            squashed = tile.cap(scores)
            tile.add_biases(scores)
            if attention.dropout_p:
                dscores *= (kept := tile.dropout_factors(scores))
            softmax.differentiate(tile.by_head(scores), tile.by_head(dscores), *tile.window, shift, delta)
            if attention.dropout_p:
                scores *= kept
            if attention.dmask is not None:
                add_broadcast(attention.dmask, (*at, tile.columns), dscores.reshape(tile.shape))
            if attention.mods is not None and attention.mods.score_mod:
                scaled, given = (each.reshape(tile.shape) for each in (queries @ keys.mT, dscores))
                dscores = attention.mods.pull_back(scaled, tile.places, given).reshape(dscores.shape)
            if squashed is not None:
                dscores *= 1 - squashed * squashed
            value_sums[:, :, tile.columns] += scores.mT @ upstream
            key_sums[:, :, tile.columns] += dscores.mT @ queries
            sums += dscores @ keys
        dq[at] = narrow(sums * tiling.scale, dq.dtype, rounding).reshape(dq[at].shape)

    def sum_rows(stack: tuple[slice, slice], split: list[slice]) -> list[Array]:
        sums = [np.zeros(array[stack[0], tiling.kv_heads(stack[1])].shape, dtype) for array in (k, v)]
        for rows in split:
            differentiate(Queries(*stack, rows), *sums)
        return sums

    def store(stack: tuple[slice, slice], sums: list[Array]) -> None:
        for gradient, total in zip((dk, dv), sums, strict=True):
            gradient[stack[0], tiling.kv_heads(stack[1])] = narrow(total, gradient.dtype, rounding)

    # With too few heads to go round, threads split each head's rows, and add up their sums in a fixed order.
    # They also do where heads share a mask's gradient, of which each thread then has rows of its own.
    # One thread does all that would add to the same elements.
    splits, dmask = min(thread_count(), len(tiling.rows)), attention.dmask
    is_serial = bool(attention.mods and attention.mods.gradients) or (
        dmask is not None and dmask.shape[2] == 1
    )
    if len(tiling.stacks) >= splits and not is_serial and (dmask is None or dmask.shape[:2] == q.shape[:2]):
        parallel_map(lambda stack: store(stack, sum_rows(stack, tiling.rows)), tiling.stacks)
    else:
        splits = 1 if is_serial else max(splits, 1)
        for stack in tiling.stacks:
            parts = parallel_map(partial(sum_rows, stack), [tiling.rows[i::splits] for i in range(splits)])
            store(stack, [sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True)])
    if attention.dsinks is not None:
        attention.dsinks[...] -= sink_terms.sum((0, 2))
