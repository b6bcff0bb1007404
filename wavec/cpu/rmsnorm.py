"""RMSNorm on `[rows, columns]` arrays, a cache-sized run of rows at a time."""

import numpy as np

from wavec.cpu.precision import widen, working_type
from wavec.cpu.threads import parallel_map, row_chunks, slices
from wavec.references import Array

# The backward adds up this many partial sums at most, whatever the number of threads.
PARTIAL_SUMS = 64


def forward(
    x: Array, scale: Array | None, bias: Array | None, eps: float, mean: Array | None = None
) -> tuple[Array, Array]:
    """Given `mean`, it fills that in and centres the rows."""
    dtype = working_type(x)
    y, inv_rms = np.empty(x.shape, x.dtype), np.empty(len(x), dtype)
    scale, bias = (None if vector is None else vector.astype(dtype) for vector in (scale, bias))

    def normalise(rows: slice) -> None:
        values = widen(x[rows])
        if mean is not None:
            mean[rows] = values.sum(axis=1) / x.shape[1]
            values = values - mean[rows, None]
            correction = values.sum(axis=1) / x.shape[1]  # for the rounding of the first sum
            values -= correction[:, None]
            mean[rows] += correction
        inv_rms[rows] = 1 / np.sqrt(np.vecdot(values, values) / x.shape[1] + eps)
        values = values * inv_rms[rows, None]
        if scale is not None:
            values *= scale
        if bias is not None:
            values += bias
        y[rows] = values

    parallel_map(normalise, row_chunks(x))
    return y, inv_rms


def backward(
    dy: Array, x: Array, scale: Array, inv_rms: Array, mean: Array | None = None
) -> tuple[Array, Array, Array]:
    dtype = working_type(x)
    dx, scale, chunks = np.empty(x.shape, x.dtype), scale.astype(dtype), row_chunks(x)

    def differentiate(split: slice) -> Array:
        sums = np.zeros((2, x.shape[1]), dtype)
        for rows in chunks[split]:
            upstream, r = widen(dy[rows]), inv_rms[rows, None].astype(dtype)
            centred = widen(x[rows]) if mean is None else widen(x[rows]) - mean[rows, None].astype(dtype)
            normalised, scaled = centred * r, upstream * scale
            sums[0] += np.einsum("rc,rc->c", upstream, normalised)
            sums[1] += upstream.sum(axis=0)
            normalised *= np.vecdot(scaled, normalised)[:, None] / x.shape[1]
            if mean is not None:
                normalised += scaled.sum(axis=1, keepdims=True) / x.shape[1]
            scaled -= normalised
            scaled *= r
            dx[rows] = scaled
        return sums

    parts = parallel_map(differentiate, slices(0, len(chunks), len(chunks) // PARTIAL_SUMS + 1))
    dscale, dbias = sum(parts, np.zeros((2, x.shape[1]), dtype))
    return dx, dscale, dbias
