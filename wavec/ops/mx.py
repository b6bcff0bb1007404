"""The MX formats: blocks of 32 along the last axis, as `uint8` codes and scales."""

from typing import Any

from wavec.errors import Unsupported
from wavec.ops.dispatch import call
from wavec.plans.buffers import Tensor, dtype_name, library_of
from wavec.plans.records.gemm import MatmulOptions, ScaledMatmul
from wavec.plans.records.mx import ConversionOptions, Dequantize, Quantize
from wavec.references.mx import BLOCK, FORMATS, SHUFFLE_ORDER, WEIGHT_ROWS, shuffle_parts, shuffled_shape
from wavec.runtime.arrays import needs_derivative
from wavec.runtime.torch_internals import is_parameter


def quantize_mx(x: Tensor, format: str = "fp4") -> tuple[Tensor, Tensor]:
    """The codes and scales of `x`, by OCP's floor rule, rounding ties to even and saturating."""
    if needs_derivative(x) and not is_parameter(x):
        raise Unsupported(
            "quantize_mx: x needs a gradient, which integer codes cannot carry. If none is wanted, pass "
            "x.detach() or use torch.no_grad(). For a straight-through estimator, use "
            "x + (dequantize_mx(*quantize_mx(x.detach())) - x).detach()"
        )
    codes, scales = call(Quantize, ConversionOptions(format), {"x": x})
    return codes, scales


def dequantize_mx(codes: Tensor, scales: Tensor, format: str = "fp4") -> Tensor:
    """The float32 values that codes and scales stand for."""
    return call(Dequantize, ConversionOptions(format), {"codes": codes, "scales": scales})[0]


def shuffle_scales(scales: Tensor) -> Tensor:
    """Scales in AITER's padded layout, which `scaled_matmul(..., shuffled_scales=True)` reads faster."""
    library = library_of(scales)
    if scales.ndim != 2 or scales.dtype != library.uint8:
        raise Unsupported(
            f"shuffle_scales: expected a uint8 matrix, not {scales.dtype} {tuple(scales.shape)}"
        )
    shape = shuffled_shape(*scales.shape)
    padded = library.zeros(shape, dtype=scales.dtype, device=scales.device)
    padded[: scales.shape[0], : scales.shape[1]] = scales
    parts = padded.reshape(shuffle_parts(*shape))
    return library.moveaxis(parts, SHUFFLE_ORDER, tuple(range(len(SHUFFLE_ORDER)))).reshape(shape)


def shuffle_weights(b: Tensor, format: str = "fp4") -> Tensor:
    """Codes in the order that `scaled_matmul(..., shuffled_b=True)` reads faster. For FP4 it is AITER's."""
    library, size = library_of(b), BLOCK * FORMATS[format].bits // 8 if format in FORMATS else 0
    if not size or b.ndim != 2 or b.dtype != library.uint8 or b.shape[0] % WEIGHT_ROWS or b.shape[1] % size:
        raise Unsupported(
            f"shuffle_weights: expected a multiple of {WEIGHT_ROWS} rows of whole blocks of an MX format, "
            f"not {b.dtype} {tuple(b.shape)} of {format!r}"
        )
    parts = b.reshape((b.shape[0] // WEIGHT_ROWS, WEIGHT_ROWS, b.shape[1] // size, size))
    return parts.swapaxes(1, 2).reshape(b.shape)


def scaled_matmul(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    a_format: str = "fp4",
    b_format: str = "fp4",
    out_dtype: Any = None,
    *,
    shuffled_scales: bool = False,
    shuffled_b: bool = False,
) -> Tensor:
    """A·Bᵀ, for `a` of `[M, K·bits/8]`, `b` of `[N, K·bits/8]`, and scales of `[M, K/32]` and `[N, K/32]`."""
    dtype = "float32" if out_dtype is None else dtype_name(out_dtype)
    options = MatmulOptions(a_format, b_format, dtype, bool(shuffled_scales), bool(shuffled_b))
    return call(ScaledMatmul, options, {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale})[0]
