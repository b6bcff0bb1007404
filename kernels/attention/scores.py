"""What happens to `q @ k.T` on its way to the softmax."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.bands import Band, Stretch
from wavec.kernels.attention.blocks import BlockLists
from wavec.kernels.attention.mods import Positions

LOG2_E = math.log2(math.e)
LOWEST = -3.4028234663852886e38
# Where one key has all the probability, LSE errs low: the backward then finds 1 or more, and clamps that.
LSE_MARGIN = 2.0**-20
_FLOAT32_RUN = 32  # the most terms that one float32 MMA sums


def dot_products(a: Any, b: Any, start: Any = None, waves: tuple[int, int] | None = None) -> Any:
    """`a @ b.T + start`. A float32 MMA rounds after every term, so a head is summed in halves."""
    if a.dtype is not wl.f32:
        return wl.mma(a, b.T, start, waves=waves)
    if a.shape[1] <= _FLOAT32_RUN:
        total = wl.mma(a, b.T, waves=waves)
    else:
        half = 1 << (a.shape[1] - 1).bit_length() - 1
        total = dot_products(a[:, :half], b[:, :half], None, waves)
        total += dot_products(a[:, half:], b[:, half:], None, waves)
    return total if start is None else total + start


def log_sum_exp(row_maximum: Any, row_sum: Any) -> wl.Tile:
    lowered = wl.maximum(row_maximum - LSE_MARGIN * abs(row_maximum), LOWEST)
    return wl.where(row_sum == 1, lowered, row_maximum + wl.log(row_sum))


class Scoring(NamedTuple):
    """The scale, mods and masks of one head.

    Plain scores stay unscaled, and the scale joins the exponential's own multiplication.
    """

    band: Band
    blocks: BlockLists | None  # then the band has no bounds
    scale: Any
    origin: Positions
    score_mods: list[Any]
    mask_mods: list[Any]
    is_plain: bool
    sink: Any

    def at(self, row: Any, column: Any, shape: tuple[int, ...]) -> Positions:
        return self.origin._replace(row=row, column=column, shape=shape)

    @property
    def owed_scale(self) -> Any:
        """What `scores` are yet to be multiplied by."""
        return self.scale if self.is_plain else 1.0

    def scaled(self, qk: wl.Tile) -> Any:
        return qk if self.is_plain else qk * self.scale

    def modified(self, scores: Any, at: Positions) -> Any:
        for mod in self.score_mods:
            scores = mod(scores, at).to(wl.f32).broadcast_to(at.shape)
        return scores

    def sees(self, at: Positions, edges: bool = True, mods: bool = True) -> Any:
        """What the band's edges and the mask mods leave of a tile, or True."""
        seen = self.band.sees(at.query, at.column, at.shape[1]) if edges else True
        for mod in self.mask_mods if mods else ():
            seen &= mod(at)
        return seen

    def scores(self, qk: wl.Tile, row: Any, column: Any, edges: bool = False, mods: bool = True) -> Any:
        at = self.at(row, column, qk.shape)
        return wl.where(self.sees(at, edges, mods), self.modified(self.scaled(qk), at), -math.inf)

    def key_stretches(self, row: Any, rows: Any, step: int, edges_apart: bool = False) -> Sequence[Stretch]:
        """The loops over the keys that these queries see. The band's edges may have one of their own."""
        if self.blocks is not None:  # heads share a tile only if they share these lists
            head = self.origin.head if self.origin.tokens is None else 0
            return self.blocks.stretches(self.origin.batch, head, row, self.band.keys)
        if edges_apart:
            return self.band.key_stretches(row, rows, step)
        return [Stretch(*self.band.key_span(row, rows, step))]

    def query_stretches(self, column: Any, columns: int, step: int) -> Sequence[Stretch]:
        if self.blocks is not None:
            return self.blocks.stretches(self.origin.batch, self.origin.head, column, self.band.queries)
        return self.band.query_stretches(column, columns, step)

    def with_sink(self, row_max: Any, total: Any, counts: Any = True) -> tuple[Any, Any, Any]:
        """A softmax's natural row maxima and row sums once the sink has joined, and the decay of the sums."""
        if self.sink is None:
            return row_max, total, 1.0
        sink = wl.where(counts, self.sink, -math.inf)
        new_max = wl.maximum(row_max, sink)
        decay = wl.exp(row_max - new_max, fast=True)
        return new_max, total * decay + wl.exp(sink - new_max, fast=True), decay
