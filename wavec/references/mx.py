"""The OCP microscaling formats: blocks of 32 narrow floats that share a power-of-two scale."""

from typing import Any, NamedTuple

from wavec.lazy import np, numpy_dtype
from wavec.references import Array
from wavec.references.rounding import limits

BLOCK = 32
SCALE_BIAS = 127
NAN_SCALE = 0xFF

# AITER's layout of scales: pad them to multiples of these sizes, split both axes, and reorder the parts.
SHUFFLE_PADDING = (256, 8)
SHUFFLE_ORDER = (0, 3, 5, 2, 4, 1)
SHUFFLED_ROWS = 32  # that lie together
SHUFFLED_DEPTH = BLOCK * SHUFFLE_PADDING[1]  # the elements of a row whose scales lie together
WEIGHT_ROWS = 16  # whose blocks lie together in shuffled weights


class Format(NamedTuple):
    bits: int
    dtype: str

    @property
    def element(self) -> Any:
        return numpy_dtype(self.dtype)


FORMATS = {
    "fp4": Format(4, "float4_e2m1fn"),
    "fp6_e2m3": Format(6, "float6_e2m3fn"),
    "fp6_e3m2": Format(6, "float6_e3m2fn"),
    "fp8_e4m3": Format(8, "float8_e4m3fn"),
    "fp8_e5m2": Format(8, "float8_e5m2"),
}


SCALE_RULES = ("floor", "round_up", "even")


def scale_carry(format: str, rule: str) -> int:
    """What to add to the float32 bits of a block's largest magnitude, so that its exponent follows a rule."""
    info = limits(FORMATS[format].element)
    largest_mantissa = int(np.float32(info.max).view(np.int32)) % 2**23
    return {"floor": 0, "round_up": 2**23 - 1 - largest_mantissa, "even": 1 << 22 - int(info.nmant)}[rule]


def pack(codes: Array, bits: int) -> Array:
    """Codes of `bits` bits along the last axis, as a little-endian stream of bytes."""
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(_merge(stream), axis=-1, bitorder="little")


def unpack(packed: Array, bits: int) -> Array:
    """The inverse of `pack`: one code a byte."""
    stream = np.unpackbits(packed, axis=-1, bitorder="little")
    return np.packbits(_split(stream, bits), axis=-1, bitorder="little")[..., 0]


def quantize(x: Array, format: str, rule: str = "floor") -> tuple[Array, Array]:
    """Packed codes and scales. A block with an infinity or a NaN becomes NaN."""
    bits, element = FORMATS[format].bits, FORMATS[format].element
    info = limits(element)
    blocks = _split(x.astype(np.float64), BLOCK)
    finite = np.isfinite(blocks).all(axis=-1, keepdims=True)
    blocks = np.where(finite, blocks, 0)
    largest = np.maximum(abs(blocks).max(axis=-1, keepdims=True), 2.0**-SCALE_BIAS)
    exponent = _floor_log2(largest) - (info.maxexp - 1)
    if rule == "round_up":  # the least scale at which nothing saturates
        exponent += np.ldexp(largest, -exponent) > float(info.max)
    elif rule == "even":  # that of the largest magnitude, once it is rounded to the format's precision
        exponent += np.ldexp(largest, -_floor_log2(largest)) >= 2 - 2.0 ** -(info.nmant + 1)
    exponent = np.clip(exponent, -SCALE_BIAS, SCALE_BIAS)
    scaled = np.clip(np.ldexp(blocks, -exponent), float(info.min), float(info.max))
    spacing = np.ldexp(1.0, np.maximum(_floor_log2(scaled), info.minexp) - info.nmant)
    codes = (np.rint(scaled / spacing) * spacing).astype(element).view(np.uint8)
    scales = np.where(finite, exponent + SCALE_BIAS, NAN_SCALE).astype(np.uint8)
    return pack(_merge(codes), bits), scales[..., 0]


def dequantize(packed: Array, scales: Array, format: str) -> Array:
    bits, element = FORMATS[format].bits, FORMATS[format].element
    elements = unpack(packed, bits).view(element).astype(np.float64)
    factors = np.where(scales == NAN_SCALE, np.nan, np.ldexp(1.0, scales.astype(int) - SCALE_BIAS))
    return _merge(_split(elements, BLOCK) * factors[..., None])


def shuffled_shape(rows: int, blocks: int) -> tuple[int, int]:
    return rows + -rows % SHUFFLE_PADDING[0], blocks + -blocks % SHUFFLE_PADDING[1]


def shuffle_parts(rows: int, blocks: int) -> tuple[int, ...]:
    """The split of padded scales that `SHUFFLE_ORDER` reorders."""
    return rows // SHUFFLED_ROWS, 2, 16, blocks // 8, 2, 4


def shuffle(scales: Any, library: Any = np) -> Any:
    """A matrix of scales in AITER's layout, padded with zeros. `library` is NumPy or torch."""
    shape = shuffled_shape(*scales.shape)
    padded = library.zeros(shape, dtype=scales.dtype, device=scales.device)
    padded[: scales.shape[0], : scales.shape[1]] = scales
    parts = padded.reshape(shuffle_parts(*shape))
    return library.moveaxis(parts, SHUFFLE_ORDER, tuple(range(len(SHUFFLE_ORDER)))).reshape(shape)


def unshuffle(scales: Array) -> Array:
    """Shuffled scales in their plain order, padding included."""
    parts = np.take(shuffle_parts(*scales.shape), SHUFFLE_ORDER)
    return scales.reshape(parts).transpose(np.argsort(SHUFFLE_ORDER)).reshape(scales.shape)


def unshuffle_weights(b: Array, format: str) -> Array:
    size = BLOCK * FORMATS[format].bits // 8
    parts = b.reshape(len(b) // WEIGHT_ROWS, b.shape[1] // size, WEIGHT_ROWS, size)
    return parts.swapaxes(1, 2).reshape(b.shape)


def scaled_matmul(
    a: Array, a_scale: Array, b: Array, b_scale: Array, a_format: str = "fp4", b_format: str = "fp4"
) -> Array:
    """A·Bᵀ."""
    return dequantize(a, a_scale, a_format) @ dequantize(b, b_scale, b_format).T


def scaled_matmul_backward(
    dc: Array, a: Array, a_scale: Array, b: Array, b_scale: Array, a_format: str, b_format: str
) -> tuple[Array, Array]:
    """The gradients of the values that A and B stand for."""
    dc = dc.astype(np.float64)
    return dc @ dequantize(b, b_scale, b_format), dc.T @ dequantize(a, a_scale, a_format)


def _floor_log2(x: Array) -> Array:
    exponent: Array = np.frexp(x)[1] - 1
    return exponent


def _split(x: Array, size: int) -> Array:
    return x.reshape(*x.shape[:-1], x.shape[-1] // size, size)


def _merge(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])
