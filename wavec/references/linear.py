"""A linear layer whose weights are in an MX format."""

from wavec.lazy import np
from wavec.references import Array, mx


def forward(x: Array, weight: Array, scales: Array, format: str, activations: str | None) -> Array:
    """`x @ weight.T`. With `activations`, x is first rounded to that format."""
    x = mx.dequantize(*mx.quantize(x, activations), activations) if activations else x.astype(np.float64)
    return x @ mx.dequantize(weight, scales, format).T


def backward(dy: Array, weight: Array, scales: Array, format: str) -> Array:
    """The gradient of x."""
    return dy.astype(np.float64) @ mx.dequantize(weight, scales, format)
