"""What happens to `q @ k.T` on its way to the softmax."""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.bands import Band

LOG2_E = math.log2(math.e)
LOWEST = -3.4028234663852886e38
# Where one key has all the probability, LSE errs low: the backward then finds 1 or more, and clamps that.
LSE_MARGIN = 2.0**-20


def log_sum_exp(row_maximum: Any, row_sum: Any) -> wl.Tile:
    lowered = wl.maximum(row_maximum - LSE_MARGIN * abs(row_maximum), LOWEST)
    return wl.where(row_sum == 1, lowered, row_maximum + wl.log(row_sum))


class Scoring(NamedTuple):
    """The scale, soft cap, ALiBi slope and mask of one head. All but the scale may be None.

    With none of those, scores stay unscaled, and the scale joins the exponential's own multiplication.
    """

    band: Band
    scale: Any
    cap: wl.Tile | None
    slope: wl.Tile | None
    mask: wl.View | None
    cap_is_small: bool = False  # so that it does not magnify the error of the fast tanh

    @property
    def is_plain(self) -> bool:
        return self.cap is None and self.slope is None and self.mask is None

    def squashed(self, qk: wl.Tile) -> wl.Tile:
        return wl.tanh(qk * (self.scale / self.cap), fast=self.cap_is_small)

    def scores(self, qk: wl.Tile, row: wl.Tile, column: wl.Tile) -> Any:
        if self.is_plain:
            return qk
        scores = qk * self.scale if self.cap is None else self.squashed(qk) * self.cap
        if self.slope is not None:
            rows, columns = qk.shape
            diagonal = wl.iota((rows, 1), 0) + (row - column + self.band.keys - self.band.queries)
            scores -= self.slope * abs(diagonal.to(wl.f32) - wl.iota((1, columns), 1).to(wl.f32))
        if self.mask is not None:
            mask = wl.load(self.mask.tile(row, column, qk.shape))
            scores = wl.where(mask, scores, -math.inf) if mask.dtype is wl.bool_ else scores + mask.to(wl.f32)
        return scores

    def shift_of(self, logarithm: Any) -> Any:
        """A natural logarithm as an exponent, in the base that `power` has."""
        return logarithm * LOG2_E if self.is_plain else logarithm

    def exponents(self, scores: Any) -> Any:
        return scores * self.shift_of(self.scale) if self.is_plain else scores

    def power(self, exponents: wl.Tile) -> wl.Tile:
        # A mask may hold the lowest float, which would overflow if it were multiplied before it is shifted.
        return wl.exp2(exponents if self.is_plain else exponents * LOG2_E)

    def unnormalised(self, scores: wl.Tile, shift: wl.Tile) -> wl.Tile:
        """Plain scores are scaled and shifted in one step, which leaves the rounding error of `shift` in."""
        return self.power(wl.fma(scores, self.exponents(1.0), -shift) if self.is_plain else scores - shift)

    def probabilities(
        self,
        qk: wl.Tile,
        lse: wl.Tile,
        lse_low: Any,
        row: wl.Tile,
        column: wl.Tile,
        masked: bool = True,
    ) -> Any:
        """The softmax, once each row's log-sum-exp is known. That of a row with no key is either infinity.

        `lse_low` is None, or the second result of `refine_lse`.
        """
        if not self.is_plain:
            lse = wl.where(lse == -math.inf, math.inf, lse)
        scores = self.scores(qk, row, column)
        if lse_low is None:
            powers = self.unnormalised(scores, self.shift_of(lse))
        else:
            powers = wl.exp2((scores - lse) * LOG2_E - lse_low)
        # The rounding of a huge `lse` could make a power overflow, as could the mask of a padding row.
        powers = wl.clamp(powers, 0.0, 1.0)
        return wl.where(self.band.sees(row, column, powers.shape), powers, 0.0) if masked else powers
