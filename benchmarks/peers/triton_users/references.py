"""References in torch that several workloads share."""

from typing import Any

import torch
import torch.nn.functional as F

_FP4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def rms_norm(x: Any, weight: Any) -> Any:
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return F.layer_norm(x, weight.shape, weight, bias, 1e-6)


def rotate(x: Any, cos: Any, sin: Any) -> Any:
    """RoPE that pairs the two halves of the last axis. `cos` and `sin` are half as long."""
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


def attention(q: Any, k: Any, v: Any, causal: bool = False) -> Any:
    """On [batch, tokens, heads, size]."""
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=causal, enable_gqa=True).transpose(1, 2)


def decode(q: Any, keys: Any, values: Any, table: Any) -> Any:
    """One query for each sequence, over full pages of [pages, page size, heads, size]."""
    k, v = (cache[table.long()].flatten(1, 2) for cache in (keys, values))
    return attention(q[:, None], k, v)[:, 0]


def linear_recurrence(q: Any, k: Any, v: Any, log_decay: Any, beta: Any = None) -> Any:
    """Gated linear attention on [batch, tokens, heads, size], token by token. `beta` adds the delta rule."""
    state, outputs = q.new_zeros(q.shape[0], *k.shape[2:], v.shape[3]), []
    decay = log_decay.exp().reshape(*q.shape[:3], -1, 1)
    for t in range(q.shape[1]):
        state, value = state * decay[:, t], v[:, t]
        if beta is not None:
            value = beta[:, t, :, None] * (value - (k[:, t, :, :, None] * state).sum(2))
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(2))
    return torch.stack(outputs, 1)


def from_mxfp4(codes: Any, scales: Any) -> Any:
    values = torch.tensor([sign * each for sign in (1, -1) for each in _FP4_MAGNITUDES], device=codes.device)
    unpacked = values[torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()]
    return unpacked * (scales.float() - 127).exp2().repeat_interleave(32, 1)


def mxfp4_gemm(a: Any, b: Any, a_scales: Any, b_scales: Any) -> Any:
    return from_mxfp4(a, a_scales) @ from_mxfp4(b, b_scales).T
