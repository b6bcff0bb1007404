"""Kernels of vLLM: sampling, Mamba-2 and a GEMM with int4 weights."""

from importlib import import_module
from typing import Any

import torch

from benchmarks.peers.triton_users import references
from benchmarks.peers.triton_users.workload import (
    TOKENS,
    VOCABULARIES,
    Call,
    indices,
    integers,
    normal,
    workload,
)


@workload(
    {"rows": 3, "classes": 9000},
    {"rows": (16, 32), "classes": VOCABULARIES},
    must_run=True,
    work=lambda rows, classes: (0, 8 * rows * classes),
)
def top_p(rows: int, classes: int) -> Call:
    """Gives the probabilities that are left to sample from."""

    def run(logits: Any, p: Any) -> Any:
        sampling = import_module("vllm.v1.sample.ops.topk_topp_triton")
        return sampling.apply_top_k_top_p_triton(logits, None, p).softmax(-1)

    def reference(logits: Any, p: Any) -> Any:
        ranked, order = logits.softmax(-1).sort(descending=True)
        dropped = torch.empty_like(order, dtype=torch.bool).scatter(
            1, order, ranked.cumsum(-1) - ranked >= p[:, None]
        )
        return logits.masked_fill(dropped, -torch.inf).softmax(-1)

    logits = normal(rows, classes, dtype=torch.float32, scale=3)
    return Call([logits, logits.new_full([rows], 0.9)], run, reference)


@workload(
    {"tokens": 512, "heads": 16},
    {"tokens": TOKENS, "heads": (64, 128)},
    work=lambda tokens, heads: (4 * 64 * 128 * tokens * heads, 4 * tokens * (64 * heads + 8 * 128)),
)
def mamba_scan(tokens: int, heads: int) -> Call:
    chunk, size, state, groups = 256, 64, 128, 8

    def run(x: Any, steps: Any, rates: Any, b: Any, c: Any) -> Any:
        scan = import_module(
            "vllm.model_executor.layers.mamba.ops.ssd_combined"
        ).mamba_chunk_scan_combined_varlen
        out, chunks = torch.empty_like(x), tokens // chunk
        bounds = [0, tokens], range(0, tokens + 1, chunk), [chunks - 1], [0] * chunks
        scan(x, steps, rates, b, c, chunk, *map(indices, bounds), out)
        return out

    def reference(x: Any, steps: Any, rates: Any, b: Any, c: Any) -> Any:
        b, c = (each.repeat_interleave(heads // groups, 1)[None] for each in (b, c))
        return references.linear_recurrence(c, b, (x * steps[..., None])[None], (steps * rates)[None])[0]

    steps, rates = normal(tokens, heads).sigmoid() / 8, -normal(heads, dtype=torch.float32).exp()
    inputs = [
        normal(tokens, heads, size),
        steps,
        rates,
        normal(tokens, groups, state),
        normal(tokens, groups, state),
    ]
    return Call(inputs, run, reference)


@workload(
    {"m": 20, "n": 256, "k": 512},
    {"m": (16, 64, 256), "n": (4096, 14336), "k": (4096, 8192)},
    work=lambda m, n, k: (2 * m * n * k, n * k / 2 + 2 * m * (k + n)),
)
def gemm_int4(m: int, n: int, k: int) -> Call:
    def run(x: Any, packed: Any, scales: Any) -> Any:
        gemm = import_module("vllm.model_executor.kernels.linear.mixed_precision.triton_w4a16")
        return gemm._triton_w4a16_gemm_impl(x, packed, scales, None, 128, 8)

    def reference(x: Any, packed: Any, scales: Any) -> Any:
        codes = (packed[..., None] >> indices(range(0, 32, 4)) & 15).flatten(1)
        return x @ ((codes - 8) * scales.repeat_interleave(128, 0))

    packed = integers(2**31, k, n // 8, low=-(2**31))
    return Call(
        [normal(m, k, dtype=torch.float16), packed, normal(k // 128, n, dtype=torch.float16)], run, reference
    )
