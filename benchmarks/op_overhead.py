"""The host cost of a repeated op, through hip-python into a stand-in HIP runtime that does nothing.

Run `python -m benchmarks.op_overhead [PATTERN...]`. It needs torch and a C compiler. The tensors only claim
to be on a GPU, so allocating the outputs is counted, with the CPU's allocator.
"""

import sys
from collections.abc import Callable
from fnmatch import fnmatchcase

import torch
from torch.nn.attention.flex_attention import create_block_mask

from benchmarks.launch_cost import microseconds
from tests import standin
from tests.standin.tensors import all_tensors_on_a_gpu, rocm_torch
from wavec import ops


def calls() -> dict[str, Callable[[], object]]:
    q, k, v, o, do = torch.zeros(5, 1, 16, 2, 64, dtype=torch.bfloat16).unbind()
    heads_first = [each.transpose(1, 2) for each in (q, k, v)]
    packed, new = [each[0] for each in (q, k, v)], [each[:, :1].clone() for each in (q, k, v)]
    x, weight = torch.zeros(9, 512, dtype=torch.bfloat16).split(8)
    weight, lse = weight[0], torch.zeros(1, 2, 16)
    a, a_scale, b, b_scale = (torch.zeros(16, columns, dtype=torch.uint8) for columns in (256, 16) * 2)
    experts = b.view(2, 8, 256), b_scale.view(2, 8, 16), torch.tensor([4, 8], dtype=torch.int32)
    bounds, lengths, pages = (torch.tensor(each, dtype=torch.int32) for each in ([0, 16], [8], [[0]]))
    block_mask = create_block_mask(lambda b, h, q, k: q >= k, 1, 1, 16, 16, device="cpu")

    learned, learned_x = q.clone().requires_grad_(), x.clone().requires_grad_()

    def decay(score, batch, head, query, key):
        return score + (key - query)

    return {
        "flash_attn_func": lambda: ops.flash_attn_func(q, k, v, causal=True),
        "flash_attn_func, recorded by autograd": lambda: ops.flash_attn_func(learned, k, v, causal=True),
        "flash_attn_varlen_func": lambda: ops.flash_attn_varlen_func(*packed, bounds, bounds, 16, 16),
        "scaled_dot_product_attention": lambda: ops.scaled_dot_product_attention(q, k, v),
        "scaled_dot_product_attention, transposed": lambda: ops.scaled_dot_product_attention(*heads_first),
        "attention_backward": lambda: ops.attention_backward(do, q, k, v, o, lse),
        "flash_attn_with_kvcache": lambda: ops.flash_attn_with_kvcache(
            new[0], k, v, cache_seqlens=lengths, block_table=pages
        ),
        "flash_attn_with_kvcache, appending": lambda: ops.flash_attn_with_kvcache(
            new[0], k, v, new[1], new[2], cache_seqlens=lengths
        ),
        "flash_attn_varlen_func, paged": lambda: ops.flash_attn_varlen_func(
            packed[0], k, v, bounds, None, 16, 16, block_table=pages, seqused_k=lengths
        ),
        "flex_attention": lambda: ops.flex_attention(*heads_first, decay, block_mask),
        "rms_norm": lambda: ops.rms_norm(x, (512,), weight),
        "rms_norm, recorded by autograd": lambda: ops.rms_norm(learned_x, (512,), weight),
        "rms_norm, quantising": lambda: ops.rms_norm(x, (512,), weight, quantize="fp4"),
        "layer_norm": lambda: ops.layer_norm(x, (512,), weight, weight),
        "quantize_mx": lambda: ops.quantize_mx(x),
        "scaled_matmul": lambda: ops.scaled_matmul(a, a_scale, b, b_scale),
        "mx_linear": lambda: ops.mx_linear(x, b, b_scale),
        "grouped_mx_linear": lambda: ops.grouped_mx_linear(x, *experts),
    }


def main() -> None:
    patterns, timed = sys.argv[1:] or ["*"], calls()
    on_gpu = all_tensors_on_a_gpu()
    with standin.installed("gfx950", launches_do_nothing=True), rocm_torch([0].__getitem__), on_gpu:
        print("| Op | Launches | Microseconds |\n|---|--:|--:|")
        for name, call in timed.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                cost, plan = microseconds(call), ops.last_plan()
                assert plan and plan.backend == "hip"
                print(f"| {name} | {len(plan.stages)} | {cost:.1f} |", flush=True)


if __name__ == "__main__":
    main()
