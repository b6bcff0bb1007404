"""What happens to `q @ k.T` on its way to the softmax."""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.bands import Band
from wavec.kernels.attention.blocks import BlockLists, Stretch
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
    """The scale, mods and masks of one head."""

    band: Band
    blocks: BlockLists | None  # then the band has no bounds
    scale: Any
    origin: Positions
    score_mods: list[Any]
    mask_mods: list[Any]
    sink: Any

    def at(self, row: Any, column: Any, shape: tuple[int, ...]) -> Positions:
        return self.origin._replace(row=row, column=column, shape=shape)

    @property
    def owed_scale(self) -> Any:
        """With no mods, scores stay unscaled, and the scale joins the exponential's own multiplication."""
        return None if self.score_mods else self.scale

    def scaled(self, qk: wl.Tile) -> Any:
        return qk * self.scale if self.score_mods else qk

    def modified(self, scores: Any, at: Positions) -> Any:
        for mod in self.score_mods:
            scores = mod(scores, at).to(wl.f32).broadcast_to(at.shape)
        return scores

    def allows(self, at: Positions, is_masked: bool = True) -> Any:
        """What the mask mods leave of a tile, or True."""
        allowed: Any = True
        for mod in self.mask_mods if is_masked else ():
            allowed &= mod(at)
        return allowed

    def in_band(self, at: Positions, exactly: bool = False) -> Any:
        """Queries past the last may count as in it, unless `exactly` or `by_key`."""
        if at.by_key:
            return self.band.transposed().sees(at.key, at.row, at.offset, at.key < at.keys)
        return self.band.sees(at.query, at.column, at.offset, not exactly or at.query < at.queries)

    def stretches(self, first: Any, count: Any, step: int, by_key: bool = False) -> list[Stretch]:
        """The loops over the keys that some queries see, or `by_key` over the queries that see some keys."""
        band = self.band.transposed() if by_key else self.band
        if self.blocks is None:
            return [Stretch(*band.span(first, count, step))]
        head = self.origin.head if self.origin.tokens is None else 0  # packed heads share their lists
        # Biases mostly favour near keys. If those come first, the row maximum seldom has to move.
        backwards = bool(self.score_mods) and not by_key
        return self.blocks.stretches(self.origin.batch, head, first, band.keys, backwards)

    def with_sink(self, row_max: Any, total: Any, counts: Any = True) -> tuple[Any, Any, Any]:
        """A softmax's natural row maxima and row sums once the sink has joined, and the decay of the sums."""
        if self.sink is None:
            return row_max, total, 1.0
        sink = wl.where(counts, self.sink, -math.inf)
        new_max = wl.maximum(row_max, sink)
        decay = wl.exp(row_max - new_max, fast=True)
        return new_max, total * decay + wl.exp(sink - new_max, fast=True), decay
