"""Arrays laid out inside larger ones, whose other elements show any stray read or write."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LAYOUTS = ("dense", "padded", "misaligned", "strided", "transposed", "reversed")
_MARGIN = 16


def embed(array: NDArray[Any], layout: str) -> NDArray[Any]:
    """A copy of `array` with the given kind of strides. Around it is NaN, or 77 for integers."""
    shape = np.array(array.shape[::-1] if layout == "transposed" else array.shape)
    step = 2 if layout == "strided" else 1
    outer = shape * step
    outer[-1] += {"padded": _MARGIN + -outer[-1] % _MARGIN, "misaligned": 3}.get(layout, 0)
    filler = 77 if array.dtype.kind in "iub" else np.nan
    memory = np.full(outer.prod() + 4 * _MARGIN, filler, array.dtype)
    start = _MARGIN + -memory.ctypes.data % 16 // array.itemsize + (layout == "misaligned")
    view = memory[start : start + outer.prod()].reshape(outer)[tuple(slice(0, n * step, step) for n in shape)]
    view = {"transposed": view.T, "reversed": np.flip(view)}.get(layout, view)
    view[...] = array
    return view


def surroundings(view: NDArray[Any]) -> bytes:
    """The bytes of the memory around an embedded array."""
    inside = view.copy()
    view[...] = 0
    around = np.asarray(view.base).tobytes()
    view[...] = inside
    return around
