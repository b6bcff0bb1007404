"""An online softmax that rescales rarely."""

import ctypes
import math
from types import SimpleNamespace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.arithmetic import redone, where
from wavec.lang.casts import truncated
from wavec.lang.dtypes import DType
from wavec.lang.functions import exp2, fma, log, maximum, target
from wavec.lang.matrix import mma
from wavec.lang.shapes import full, zeros
from wavec.lang.tile import Tile, describe

_LOG2_E = math.log2(math.e)
_LOWEST, _TINIEST = -3.4028234663852886e38, 2.0**-149
# How far a tile's probabilities may grow before the row maximum that they are relative to must move.
_LARGEST_SUM = 2.0**12
# FP8 has few exponents, so its probabilities are scaled towards the top of its range, and may grow little.
# E4M3's FNUZ form lies one exponent lower at both ends, so half the gain keeps the same probabilities.
_FP8_GAIN, _E4M3_FNUZ_GAIN = 64.0, 32.0
_FP8_RUN, _FP8_LARGEST_RUN = 4, 7.0  # which the gains make 448 and 224
# Where float16 denormals are flushed, they are scaled too, or a long row would lose its small ones.
_F16_LARGEST_SUM, _F16_GAIN = 2.0**7, 2.0**8
# A larger maximum is rounded so coarsely that each score must be rounded as it was, before the subtraction.
_LARGEST_MAXIMUM = 2.0**12


def hiding(factor: Any) -> tuple[Any, Any]:
    """The factor in float32, kept from zero, and a score that it turns into minus infinity."""
    factor = factor.to(dtypes.f32) if isinstance(factor, Tile) else ctypes.c_float(factor).value
    return where(factor == 0, _TINIEST, factor), where(factor < 0, math.inf, -math.inf)


class OnlineSoftmax(SimpleNamespace):  # whose attributes, unlike those of the language's classes, loops carry
    """`softmax(scale * scores) @ values`, from one tile of columns at a time.

    `shape` is that of the result, and `dtype` that of the values. The maximum that the probabilities are
    relative to moves only when they would grow too large, so most tiles need no maximum and no rescaling.
    """

    def __init__(self, shape: tuple[int, int], dtype: DType, scale: Any = None) -> None:
        if not (isinstance(shape, tuple) and len(shape) == 2):
            raise CompileError(f"the result of a softmax has rows and columns, not {describe(shape)}")
        if not (isinstance(dtype, DType) and dtype.is_float and 8 <= dtype.bits <= 32):
            raise CompileError(f"probabilities are floats of 8 to 32 bits, not {describe(dtype)}")
        self.dtype = dtype
        # A scale joins the change to base 2. Without one, scores may be any float, such as a mask's lowest,
        # which would overflow if it were multiplied before it is shifted.
        factor, self.hidden_score = hiding(1.0 if scale is None else scale * _LOG2_E)
        self._factor = None if scale is None else factor
        self._shift, self._total = full((shape[0], 1), _LOWEST), zeros((shape[0], 1))
        self.sums = zeros(shape)

    def add(self, scores: Tile, values: Tile, hidden: Any = None) -> None:
        """Takes in one more tile of columns. A score counts for nothing where `hidden` is true."""
        self.accumulate(self.probabilities(scores, hidden), values)

    def accumulate(self, probabilities: Tile, values: Tile) -> None:
        self.sums = mma(probabilities, values, self.sums)

    def probabilities(
        self, scores: Tile, hidden: Any = None, *, edge: Any = None, rounding: str | None = None
    ) -> Tile:
        """The first half of `add`, for kernels that change the probabilities before they `accumulate` them.

        `edge` is a scalar that is true wherever `hidden` may be. Only then is `hidden` computed.
        """
        if not (isinstance(scores, Tile) and scores.ndim == 2 and scores.shape[0] == self._total.shape[0]):
            raise CompileError(f"expected scores of {self._total.shape[0]} rows, not {describe(scores)}")
        scores, gain = scores.to(dtypes.f32), self._gain
        factor: Any = _LOG2_E if self._factor is None else self._factor
        if hidden is not None:
            masked = where(hidden, self.hidden_score, scores, rare=edge is None)
            scores = masked if edge is None else where(edge, masked, scores, rare=True)

        def narrowed(tile: Tile) -> Tile:
            return tile.to(self.dtype, rounding=rounding, saturate=False)

        shift = self._shift - math.log(gain) * self._base if gain > 1 else self._shift
        shift = shift * _LOG2_E if self._factor is None else shift
        p = exp2(fma(scores, factor, -shift))  # a shift large enough for its rounding to show is unusual
        # FP8 must not overflow. Sums of neighbours show that in fewer instructions.
        run = _FP8_RUN if self.dtype.bits == 8 and not p.shape[1] % _FP8_RUN else 1
        runs = p.reshape((p.shape[0], p.shape[1] // run, run)).sum(2, keepdims=False) if run > 1 else p
        added = runs.sum(1)
        # A NaN is unusual. To keep one would cost an instruction for each element that software rounds.
        rounded = truncated(p, self.dtype, rounding, "nnan") if self.dtype is dtypes.bf16 else narrowed(p)
        usual = self._shift, self._total + added, rounded
        if self.dtype.bits == 8:
            size, limit = runs.max(1), _FP8_LARGEST_RUN * gain
        else:
            size, limit = added, (_F16_LARGEST_SUM if gain > 1 else _LARGEST_SUM) * gain
        unusual = ~(size <= limit) | (abs(self._shift) > _LARGEST_MAXIMUM)

        exponents = scores if self._factor is None else scores * factor
        new_max = maximum(self._shift, exponents.max(1))
        decay, p = self._power(self._shift - new_max), self._power(exponents - new_max) * gain
        careful = new_max, self._total * decay + p.sum(1), narrowed(p)

        self.sums = redone(unusual, self.sums * where(unusual, decay, 1.0), self.sums)
        self._shift, self._total, p = (
            where(unusual, *pair, rare=True) for pair in zip(careful, usual, strict=True)
        )
        return p

    def result(self, factor: Any = 1.0) -> Any:
        """In float32, times `factor`. A row whose scores were all hidden is zero."""
        return self.sums * where(self._total == 0, 0.0, factor / self._total)

    def statistics(self) -> tuple[Any, Any]:
        """Columns `m` and `sum(exp(scale * scores - m))`. `m` is the largest scaled score, or near it."""
        return self._shift / self._base, self._total / self._gain

    def log_sum_exp(self) -> Any:
        shift, total = self.statistics()
        return shift + log(total)

    @property
    def _base(self) -> float:
        """What turns a natural logarithm into an exponent for `_power`."""
        return 1.0 if self._factor is None else _LOG2_E

    @property
    def _gain(self) -> float:
        """The probability of a score at the maximum."""
        if self.dtype.bits == 8:
            return _E4M3_FNUZ_GAIN if self.dtype is dtypes.fp8_e4m3fnuz else _FP8_GAIN
        return _F16_GAIN if self.dtype is dtypes.f16 and target() == "gfx90a" else 1.0

    def _power(self, exponents: Any) -> Tile:
        return exp2(exponents * _LOG2_E if self._factor is None else exponents)
