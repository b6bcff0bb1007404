"""The type that the CPU computes in."""

from typing import Any

import numpy as np

from wavec.references import Array


def working_type(x: Array) -> type[np.floating[Any]]:
    return np.float64 if x.dtype == np.float64 else np.float32


def widen(x: Array) -> Array:
    """`x` in its working type, with rows that BLAS can read. It may be `x` itself."""
    if x.dtype == working_type(x) and x.strides[-1] == x.itemsize:
        return x
    return x.astype(working_type(x), order="C")
