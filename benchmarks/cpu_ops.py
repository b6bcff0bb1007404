"""The CPU back end's other ops beside plain torch: `python -m benchmarks.cpu_ops`.

Both get the same float32 tensors and the same number of threads (`OMP_NUM_THREADS`). torch gets MX weights
already decoded, and a dense mask in place of a mod or of lengths.
"""

from collections.abc import Callable

import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask

import wavec
from benchmarks.cpu_attention import chosen_timing, least_times
from wavec import ops

Pair = tuple[Callable[[], object], Callable[[], object]]


def attention_pairs() -> dict[str, Pair]:
    q, k, v = torch.randn(3, 1, 8, 2048, 64)
    distance = torch.arange(2048)[:, None] - torch.arange(2048)
    bias = (-distance / 64).masked_fill(distance < 0, -torch.inf)
    block_mask = create_block_mask(lambda b, h, i, j: i >= j, 1, 1, 2048, 2048, device="cpu")
    new, (keys, values), sinks = torch.randn(8, 1, 32, 128), torch.randn(2, 8, 2048, 8, 128), torch.randn(8)
    plain = functional.scaled_dot_product_attention
    return {
        "attention with sinks, causal, 8 × 2,048 × 64": (
            lambda: ops.scaled_dot_product_attention(q, k, v, is_causal=True, sinks=sinks),
            lambda: plain(q, k, v, is_causal=True),
        ),
        "`flex_attention`, a causal decay of that size": (
            lambda: ops.flex_attention(q, k, v, lambda s, b, h, i, j: s + (j - i) / 64, block_mask),
            lambda: plain(q, k, v, bias),
        ),
        "`flash_attn_with_kvcache`, 8 × 2,048 keys, 32/8 × 128": (
            lambda: ops.flash_attn_with_kvcache(new, keys, values, cache_seqlens=2048),
            lambda: plain(*(each.transpose(1, 2) for each in (new, keys, values)), enable_gqa=True),
        ),
    }


def row_pairs() -> dict[str, Pair]:
    x, scale = torch.randn(2048, 4096), torch.randn(4096)
    codes, scales = ops.quantize_mx(torch.randn(4096, 4096))
    weight = ops.dequantize_mx(codes, scales)
    experts, ends = (
        (codes.view(8, 512, -1), scales.view(8, 512, -1)),
        torch.arange(1, 9, dtype=torch.int32) * 64,
    )
    return {
        "`rms_norm`, 2,048 × 4,096": (
            lambda: ops.rms_norm(x, (4096,), scale),
            lambda: functional.rms_norm(x, (4096,), scale),
        ),
        'the same with `quantize="fp4"`; torch does not quantise': (
            lambda: ops.rms_norm(x, (4096,), scale, quantize="fp4"),
            lambda: functional.rms_norm(x, (4096,), scale),
        ),
        "`layer_norm`, 2,048 × 4,096": (
            lambda: ops.layer_norm(x, (4096,), scale, scale),
            lambda: functional.layer_norm(x, (4096,), scale, scale),
        ),
        "`mx_linear`, 1 × 4,096 × 4,096": (
            lambda: ops.mx_linear(x[:1], codes, scales),
            lambda: x[:1] @ weight.T,
        ),
        "`mx_linear`, 512 × 4,096 × 4,096": (
            lambda: ops.mx_linear(x[:512], codes, scales),
            lambda: x[:512] @ weight.T,
        ),
        "`grouped_mx_linear`, 8 × 64 × 512 × 4,096": (
            lambda: ops.grouped_mx_linear(x[:512], *experts, ends),
            lambda: x[:512].view(8, 64, -1) @ weight.view(8, 512, -1).mT,
        ),
    }


def main() -> None:
    clock, runs = chosen_timing(__doc__)
    print("| Op | wavec | torch |\n|---|--:|--:|")
    with wavec.use("cpu"):
        for name, calls in (attention_pairs() | row_pairs()).items():
            ours, theirs = least_times(calls, clock, runs)
            print(f"| {name} | {ours * 1e3:.1f} | {theirs * 1e3:.1f} |", flush=True)


if __name__ == "__main__":
    main()
