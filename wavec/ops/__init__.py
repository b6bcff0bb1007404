"""The library's ops, on NumPy arrays or torch tensors."""

from wavec.ops.attention import (
    attention_backward,
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
    scaled_dot_product_attention,
)
from wavec.ops.execution import last_plan
from wavec.ops.flex import flex_attention
from wavec.ops.kvcache import flash_attn_with_kvcache
from wavec.ops.linear import grouped_mx_linear, mx_linear
from wavec.ops.mx import dequantize_mx, quantize_mx, scaled_matmul, shuffle_scales, shuffle_weights
from wavec.ops.mx_storage import as_mx
from wavec.ops.norms import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward

__all__ = [
    "as_mx",
    "attention_backward",
    "dequantize_mx",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "flex_attention",
    "grouped_mx_linear",
    "last_plan",
    "layer_norm",
    "layer_norm_backward",
    "mx_linear",
    "quantize_mx",
    "rms_norm",
    "rms_norm_backward",
    "scaled_dot_product_attention",
    "scaled_matmul",
    "shuffle_scales",
    "shuffle_weights",
]
