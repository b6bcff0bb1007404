"""NumPy and ml_dtypes, imported on first use: each takes longer than all the rest of a cache hit.

A module that takes them from here needs `from __future__ import annotations` if it names them in annotations.
"""

import re
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["NDArray", "itemsize", "ml_dtypes", "np", "numpy_dtype"]


class _Module:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(import_module(self.__name__), attribute)
        return value


if TYPE_CHECKING:
    import ml_dtypes
    import numpy as np
    from numpy.typing import NDArray
else:
    ml_dtypes, np, NDArray = _Module("ml_dtypes"), _Module("numpy"), list


@cache
def numpy_dtype(name: str) -> "np.dtype[Any]":
    """The type of this name, NumPy's own or one of ml_dtypes'."""
    return np.dtype(name if name in np.sctypeDict else getattr(ml_dtypes, name, name))


@cache
def itemsize(name: str) -> int:
    """The bytes of one element. A type's name holds its bits, and narrow ones take a whole byte."""
    if bits := re.search(r"\d+", name):
        return max(int(bits[0]) // 8, 1)
    return 1 if name == "bool" else numpy_dtype(name).itemsize
