"""LayerNorm on `[rows, columns]` arrays: RMSNorm's loops, which centre each row first."""

import numpy as np

from wavec.cpu import rmsnorm
from wavec.cpu.precision import working_type
from wavec.references import Array


def forward(x: Array, scale: Array | None, bias: Array | None, eps: float) -> tuple[Array, Array, Array]:
    mean = np.empty(len(x), working_type(x))
    y, inv_std = rmsnorm.forward(x, scale, bias, eps, mean)
    return y, mean, inv_std


def backward(dy: Array, x: Array, scale: Array, mean: Array, inv_std: Array) -> tuple[Array, Array, Array]:
    return rmsnorm.backward(dy, x, scale, inv_std, mean)
