"""What a cache of keys and values holds, and what is written into it."""

from typing import Any

import numpy as np

from wavec.references import Array
from wavec.references.rounding import limits


def rotated(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """Rotary embedding of `[..., tokens, dim]`, by the `[tokens, pairs]` angles' cosines and sines."""
    pairs, result = cos.shape[-1], x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    halves = np.s_[:pairs], np.s_[pairs : 2 * pairs]
    left, right = (np.s_[0 : 2 * pairs : 2], np.s_[1 : 2 * pairs : 2]) if interleaved else halves
    a, b, cos, sin = result[..., left], result[..., right], cos.astype(result.dtype), sin.astype(result.dtype)
    result[..., left], result[..., right] = a * cos - b * sin, a * sin + b * cos
    return result


def quantized(x: Array, descales: Array | None, dtype: Any) -> Array:
    """`[heads, tokens, dim]` in FP8, so that times each head's descale it stands for `x`. It saturates."""
    scaled = x.astype(np.float32) if descales is None else x.astype(np.float32) / descales[:, None, None]
    largest = float(limits(dtype).max)
    return scaled.clip(-largest, largest).astype(dtype)


def places(row: int, start: int, stop: int, table: Array | None, page_size: int) -> tuple[Any, Any]:
    """Indices along a cache's first axis and its tokens, of some positions of one sequence."""
    if table is None:
        return row, slice(start, stop)
    pages, slots = np.divmod(np.arange(start, stop), page_size)
    return table[row, pages], slots
