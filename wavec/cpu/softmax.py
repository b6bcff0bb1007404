"""The compiled loops of attention. Tiles are contiguous `[heads, queries, keys]`.

Query `r` of a tile sees the tile's keys from `first + r` up to, but not including, `stop + r`.
"""

import math
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload

from wavec.references import Array
from wavec.references.dropout import KEY_STEPS, MULTIPLIERS, ROUNDS, WORD

# Smaller probabilities count as zero. They could change no sum, and would make slow denormal products.
_SMALLEST_EXPONENT = np.float32(-70)
_LOG2_E = np.float32(math.log2(math.e))
_LN_2 = np.float32(math.log(2))
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


def _compiled(function: Any) -> Any:
    compiled = numba.njit(function, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
    with suppress(RuntimeError):  # no folder can be written
        compiled.enable_caching()
    return compiled


@intrinsic  # type: ignore[untyped-decorator]
def _maximum(_context: Any, a: Any, b: Any) -> Any:
    """Unlike `max`, this lets LLVM vectorise a reduction."""

    def generate(_target: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        kind = operands[0].type
        signature = numba.core.cgutils.ir.FunctionType(kind, [kind, kind])
        function = builder.module.declare_intrinsic("llvm.maxnum", [kind], signature)
        return builder.call(function, operands, fastmath=("nnan", "nsz"))

    return a(a, a), generate


def _exp(x: Any) -> Any:
    """eˣ for x up to 88."""
    return math.exp(x)


@overload(_exp, jit_options={"fastmath": {"contract"}})  # type: ignore[untyped-decorator]
def _vectorisable_exp(x: Any) -> Any:
    def by_polynomial(x: Any) -> Any:
        power = np.rint(_maximum(x, _SMALLEST_EXPONENT) * _LOG2_E)
        rest, value = x - power * _LN_2, _TAYLOR[0]
        for coefficient in _TAYLOR[1:]:
            value = value * rest + coefficient
        value *= np.int32((np.int32(power) + 127) << 23).view(np.float32)
        return np.float32(0) if x < _SMALLEST_EXPONENT else value

    return by_polynomial if x == numba.float32 else _exp


@_compiled
def _visible(row: Array, first: int, stop: int) -> Array:
    """The part of a row from `first` to `stop`, after zeroing the rest."""
    first, stop = max(first, 0), max(stop, 0)
    row[:first] = 0
    row[stop:] = 0
    return row[first:stop]


@_compiled
def hide(scores: Array, attends: Array) -> None:
    """Apply a boolean mask to flat scores, with no branch to mispredict."""
    for i in range(scores.size):
        score = scores[i]
        scores[i] = score if attends[i] else scores.dtype.type(-np.inf)


@_compiled
def accumulate(scores: Array, first: int, stop: int, row_maximum: Array, total: Array, sums: Array) -> None:
    """One step of the online softmax: scores become probabilities, and `total` and `sums` are rescaled."""
    zero = scores.dtype.type(0)
    for head in range(scores.shape[0]):
        for r in range(scores.shape[1]):
            row = _visible(scores[head, r], first + r, stop + r)
            old = new = row_maximum[head, r]
            for c in range(row.size):
                new = _maximum(new, row[c])
            shift = zero if new == -np.inf else new
            added = zero
            for c in range(row.size):
                row[c] = _exp(row[c] - shift)
                added += row[c]
            decay = _exp(old - shift)
            row_maximum[head, r], total[head, r] = new, total[head, r] * decay + added
            if new != old:
                for d in range(sums.shape[2]):
                    sums[head, r, d] *= decay


@_compiled
def differentiate(scores: Array, gradients: Array, first: int, stop: int, lse: Array, delta: Array) -> None:
    """Turn scores into probabilities, and the probabilities' gradients into `ds`."""
    for head in range(scores.shape[0]):
        for r in range(scores.shape[1]):
            shift, mean = lse[head, r], delta[head, r]
            end = first + r if math.isinf(shift) else stop + r
            row = _visible(scores[head, r], first + r, end)
            gradient = _visible(gradients[head, r], first + r, end)
            for c in range(row.size):
                row[c] = _exp(row[c] - shift)
            for c in range(row.size):
                gradient[c] = row[c] * (gradient[c] - mean)


@_compiled
def draw_bytes(draws: Array, seed: int, offsets: Array, row_block: int, column_block: int) -> None:
    """Fill whole 32×32 blocks with dropout's random bytes. `offsets` has each head's Philox offset."""
    word, half = np.uint64(WORD), np.uint64(32)
    words = np.empty((4, 64), np.uint32)
    for head, m, n in np.ndindex(draws.shape[0], draws.shape[1] // 32, draws.shape[2] // 32):
        for lane in range(64):
            position = np.uint64(offsets[head] + np.uint64(lane))
            c0, c1 = position & word, position >> half
            c2, c3 = np.uint64(row_block + m), np.uint64(column_block + n)
            k0, k1 = np.uint64(seed) & word, np.uint64(seed) >> half
            for _ in range(ROUNDS):
                p0, p1 = c0 * np.uint64(MULTIPLIERS[0]), c2 * np.uint64(MULTIPLIERS[1])
                c0, c1, c2, c3 = (p1 >> half) ^ c1 ^ k0, p1 & word, (p0 >> half) ^ c3 ^ k1, p0 & word
                k0, k1 = (k0 + np.uint64(KEY_STEPS[0])) & word, (k1 + np.uint64(KEY_STEPS[1])) & word
            words[0, lane], words[1, lane], words[2, lane], words[3, lane] = c0, c1, c2, c3
        for i in range(32):
            byte = 8 * (i // 16) + i % 8
            source, row = words[byte // 4, 32 * (i // 8 % 2) :], draws[head, 32 * m + i, 32 * n :]
            for j in range(32):
                row[j] = source[j] >> 8 * (byte % 4)
