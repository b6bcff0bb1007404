"""The host cost of a repeated op, through hip-python into a stand-in HIP runtime that does nothing.

Run `python -m benchmarks.op_overhead`. It needs torch and a C compiler. The tensors are torch's CPU tensors,
made to claim that they are on a GPU, so allocating the outputs is counted, with the CPU's allocator.
"""

from collections.abc import Callable

import torch

from benchmarks.launch_cost import microseconds
from tests import standin
from tests.standin.tensors import all_tensors_on_a_gpu, rocm_torch
from wavec import ops


def calls() -> dict[str, Callable[[], object]]:
    q, k, v, o, do = torch.zeros(5, 1, 16, 2, 64, dtype=torch.bfloat16).unbind()
    x, weight = torch.zeros(9, 512, dtype=torch.bfloat16).split(8)
    weight, lse = weight[0], torch.zeros(1, 2, 16)
    a, a_scale, b, b_scale = (torch.zeros(16, columns, dtype=torch.uint8) for columns in (256, 16) * 2)
    return {
        "flash_attn_func": lambda: ops.flash_attn_func(q, k, v, causal=True),
        "scaled_dot_product_attention": lambda: ops.scaled_dot_product_attention(q, k, v),
        "rms_norm": lambda: ops.rms_norm(x, (512,), weight),
        "scaled_matmul": lambda: ops.scaled_matmul(a, a_scale, b, b_scale),
        "attention_backward (three launches)": lambda: ops.attention_backward(do, q, k, v, o, lse),
    }


def main() -> None:
    on_gpu = all_tensors_on_a_gpu()
    with standin.installed("gfx950", launches_do_nothing=True), rocm_torch([0].__getitem__), on_gpu:
        print("| Op | Microseconds |\n|---|--:|")
        for name, call in calls().items():
            print(f"| `{name}` | {microseconds(call):.1f} |", flush=True)
            assert (plan := ops.last_plan()) and plan.backend == "hip"


if __name__ == "__main__":
    main()
