"""RMSNorm over the last axis."""

import numpy as np

from wavec.references import Array


def forward(x: Array, scale: Array | None, bias: Array | None, eps: float) -> tuple[Array, Array]:
    """The output, and the inverse root mean square of each row."""
    x = x.astype(np.float64)
    inv_rms = 1 / np.sqrt((x**2).mean(axis=-1) + eps)
    y = x * inv_rms[..., None]
    if scale is not None:
        y *= scale.astype(np.float64)
    if bias is not None:
        y += bias.astype(np.float64)
    return y, inv_rms


def backward(dy: Array, x: Array, scale: Array | None, inv_rms: Array) -> tuple[Array, Array, Array]:
    """The gradients of x, the scale and the bias."""
    dy, x, r = (array.astype(np.float64) for array in (dy, x, inv_rms[..., None]))
    scaled = dy if scale is None else dy * scale.astype(np.float64)
    dx = scaled * r - x * r**3 * (scaled * x).mean(axis=-1, keepdims=True)
    rows = tuple(range(x.ndim - 1))
    return dx, (dy * x * r).sum(axis=rows), dy.sum(axis=rows)
