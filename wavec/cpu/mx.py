"""The MX formats on `[rows, columns]` arrays: decoded through tables, and multiplied by BLAS."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wavec.cpu.precision import widen
from wavec.cpu.threads import parallel_map, row_chunks
from wavec.references import Array, mx
from wavec.references.mx import BLOCK, FORMATS, NAN_SCALE, SCALE_BIAS
from wavec.references.rounding import limits

# With scales this near to 1, no element, product or sum leaves float32's normal range.
_SAFE_EXPONENT = 32


def quantize(x: Array, format: str, rule: str = "floor") -> tuple[Array, Array]:
    if x.dtype == np.float64:  # ml_dtypes would round twice, by way of float32
        return mx.quantize(x, format, rule)
    bits, element = FORMATS[format].bits, FORMATS[format].element
    limit, carry = np.float32(limits(element).max), mx.scale_carry(format, rule)
    codes = np.empty((len(x), x.shape[1] * bits // 8), np.uint8)
    scales = np.empty((len(x), x.shape[1] // BLOCK), np.uint8)

    def encode(rows: slice) -> None:
        blocks = widen(x[rows]).reshape(-1, BLOCK)
        largest = (blocks.view(np.int32) & 0x7FFFFFFF).max(axis=1)
        finite = largest >> 23 != NAN_SCALE
        exponent = np.where(finite, largest + carry, largest) >> 23
        scale = np.maximum(exponent - (np.frexp(limit)[1] - 1), 0)
        scaled = blocks * np.ldexp(np.float32(1), SCALE_BIAS - scale)[:, None]
        scaled[~finite] = 0
        elements = scaled.clip(-limit, limit).astype(element).view(np.uint8)
        codes[rows] = _regroup(elements, bits, 8).reshape(codes[rows].shape)
        scales[rows] = np.where(finite, scale, NAN_SCALE).reshape(scales[rows].shape)

    parallel_map(encode, row_chunks(x))
    return codes, scales


def dequantize(codes: Array, scales: Array, format: str, dtype: DTypeLike = np.float32) -> Array:
    bits = FORMATS[format].bits
    x = np.empty((len(codes), scales.shape[1] * BLOCK), dtype)
    values, factors = _tables(format, np.dtype(dtype))

    def decode(rows: slice) -> None:
        fields = codes[rows] if bits in (4, 8) else _regroup(codes[rows], 8, bits)
        elements = values.take(fields).view(dtype).reshape(-1, BLOCK)
        np.multiply(elements, factors[scales[rows]].reshape(-1, 1), out=x[rows].reshape(-1, BLOCK))

    parallel_map(decode, row_chunks(x))
    return x


@cache
def _tables(format: str, dtype: "np.dtype[Any]") -> tuple[Array, Array]:
    """The value of each code, or for FP4 both values of each byte as one item; and that of each scale."""
    bits, element = FORMATS[format].bits, FORMATS[format].element
    values = np.arange(2**bits, dtype=np.uint8).view(element).astype(np.float32).astype(dtype)
    if bits == 4:
        values = values[_regroup(np.arange(256, dtype=np.uint8), 8, 4)].view(f"V{2 * dtype.itemsize}").ravel()
    return values, np.append(np.ldexp(1.0, np.arange(NAN_SCALE) - SCALE_BIAS), np.nan).astype(dtype)


def scaled_matmul(a: Array, a_scale: Array, b: Array, b_scale: Array, a_format: str, b_format: str) -> Array:
    dtype = _safe_type(a_scale, b_scale)
    return dequantize(a, a_scale, a_format, dtype) @ dequantize(b, b_scale, b_format, dtype).T


def scaled_matmul_backward(
    dc: Array, a: Array, a_scale: Array, b: Array, b_scale: Array, a_format: str, b_format: str
) -> tuple[Array, Array]:
    dtype, dc = _safe_type(a_scale, b_scale), widen(dc)
    return dc @ dequantize(b, b_scale, b_format, dtype), dc.T @ dequantize(a, a_scale, a_format, dtype)


def _safe_type(*scales: Array) -> DTypeLike:
    """Blocks of zeros have the smallest scale, at which float32 loses nothing that could matter."""
    smallest = min(int(scale.min(where=scale > 0, initial=SCALE_BIAS)) for scale in scales)
    largest = max(int(scale.max(initial=SCALE_BIAS)) for scale in scales)
    return np.float32 if max(largest - SCALE_BIAS, SCALE_BIAS - smallest) <= _SAFE_EXPONENT else np.float64


def _regroup(fields: Array, bits: int, new_bits: int) -> Array:
    """A little-endian stream of `bits`-bit fields, one to a byte, cut into `new_bits`-bit ones instead."""
    period = int(np.lcm(bits, new_bits))
    old = fields.reshape(-1, period // bits).astype(np.min_scalar_type(2**period - 1), copy=False)
    words = sum((old[:, i] << i * bits for i in range(1, old.shape[1])), old[:, 0])
    new = np.empty((len(old), period // new_bits), np.uint8)
    for i in range(new.shape[1]):
        new[:, i] = (words >> i * new_bits) & (2**new_bits - 1)
    return new
