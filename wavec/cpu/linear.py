"""A linear layer with MX weights. They are decoded a band at a time, so that no wide copy of them is kept."""

import numpy as np

from wavec.cpu import mx
from wavec.cpu.precision import widen
from wavec.cpu.threads import CHUNK_ELEMENTS, parallel_map, row_chunks
from wavec.references import Array
from wavec.references.mx import BLOCK

_BAND_ELEMENTS = 1 << 20
_FEW_ROWS = 16


def forward(x: Array, weight: Array, scales: Array, format: str, activations: str | None) -> Array:
    wide = widen(x)
    if activations:
        wide = mx.dequantize(*mx.quantize(x, activations), activations, wide.dtype)
    y = np.empty((len(x), len(weight)), wide.dtype)

    def multiply(band: slice) -> None:
        np.matmul(wide, mx.dequantize(weight[band], scales[band], format, wide.dtype).T, out=y[:, band])

    # For few rows a band should stay in the cache. For many, BLAS wants it wide.
    parallel_map(multiply, _bands(scales, min(CHUNK_ELEMENTS * -(-len(x) // _FEW_ROWS), _BAND_ELEMENTS)))
    return y


def backward(dy: Array, weight: Array, scales: Array, format: str) -> Array:
    wide = widen(dy)
    dx = np.zeros((len(dy), scales.shape[1] * BLOCK), wide.dtype)
    for band in _bands(scales):
        dx += wide[:, band] @ mx.dequantize(weight[band], scales[band], format, wide.dtype)
    return dx


def _bands(scales: Array, elements: int = _BAND_ELEMENTS) -> list[slice]:
    return row_chunks(scales, elements // BLOCK)
