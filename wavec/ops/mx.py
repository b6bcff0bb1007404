"""The MX formats: blocks of 32 along the last axis, as codes and scales in any form that `as_mx` takes."""

from typing import Any

from wavec.errors import Unsupported
from wavec.ops.dispatch import call
from wavec.ops.mx_storage import (
    as_mx,
    check_formats,
    in_type_of,
    refuse_gradient,
    stored_codes,
    stored_scales,
)
from wavec.ops.naming import named
from wavec.plans.buffers import Tensor, dtype_name, library_of
from wavec.plans.records.gemm import ScaledMatmul
from wavec.plans.records.gemm_gpu import MatmulOptions
from wavec.plans.records.mx import ConversionOptions, Dequantize, Quantize, QuantizeOptions
from wavec.references.mx import (
    BLOCK,
    FORMATS,
    WEIGHT_ROWS,
    shuffle,
)


def quantize_mx(x: Tensor, format: str = "fp4", scale_rule: str = "floor") -> tuple[Tensor, Tensor]:
    """The codes and scales of `x`, rounding ties to even and saturating.

    `scale_rule` is OCP's `"floor"`, `"round_up"`, under which nothing saturates, or `"even"`.
    """
    refuse_gradient("quantize_mx", x=x)
    check_formats(format)
    codes, scales = call(Quantize, QuantizeOptions(format, scale_rule), {"x": x})
    return codes, scales


def dequantize_mx(codes: Tensor, scales: Tensor | None = None, format: str | None = None) -> Tensor:
    """The float32 values that codes and scales stand for."""
    codes, scales, format = as_mx(codes, scales, format)
    return call(Dequantize, ConversionOptions(format), {"codes": codes, "scales": scales})[0]


def shuffle_scales(scales: Tensor) -> Tensor:
    """Scales in AITER's padded layout, which `scaled_matmul(..., shuffled_scales=True)` reads faster."""
    library, plain = library_of(scales), stored_scales(scales)
    if plain.ndim != 2:
        raise Unsupported(f"shuffle_scales: expected a matrix, not the shape {tuple(plain.shape)}")
    return in_type_of(shuffle(plain, library), scales)


def shuffle_weights(b: Tensor, format: str | None = None) -> Tensor:
    """Codes in the order that `scaled_matmul(..., shuffled_b=True)` reads faster. For FP4 it is AITER's."""
    codes, format = stored_codes(b, format, rank=2)
    size = BLOCK * FORMATS[format].bits // 8
    if codes.ndim != 2 or codes.shape[0] % WEIGHT_ROWS or codes.shape[1] % size:
        raise Unsupported(
            f"shuffle_weights: expected a multiple of {WEIGHT_ROWS} rows of whole blocks of an MX format, "
            f"not {b.dtype} {tuple(b.shape)} of {format!r}"
        )
    parts = codes.reshape((codes.shape[0] // WEIGHT_ROWS, WEIGHT_ROWS, codes.shape[1] // size, size))
    return in_type_of(parts.swapaxes(1, 2).reshape(codes.shape), b)


@named()
def scaled_matmul(
    a: Tensor,
    a_scale: Tensor | None,
    b: Tensor,
    b_scale: Tensor | None,
    a_format: str | None = None,
    b_format: str | None = None,
    out_dtype: Any = None,
    *,
    shuffled_scales: bool = False,
    shuffled_b: bool = False,
) -> Tensor:
    """A·Bᵀ, for `a` of `[M, K·bits/8]`, `b` of `[N, K·bits/8]`, and scales of `[M, K/32]` and `[N, K/32]`."""
    a, a_scale, a_format = as_mx(a, a_scale, a_format)
    b, b_scale, b_format = as_mx(b, b_scale, b_format)
    dtype = "float32" if out_dtype is None else dtype_name(out_dtype)
    options = MatmulOptions(a_format, b_format, dtype, bool(shuffled_scales), bool(shuffled_b))
    return call(ScaledMatmul, options, {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale})[0]
