"""The GEMMs and the attention of AMD's Gluon tutorials for gfx950."""

from typing import Any

import torch

from benchmarks.peers.triton_users import references
from benchmarks.peers.triton_users.sources import gluon_tutorial
from benchmarks.peers.triton_users.workload import Call, integers, normal, workload


@workload({"m": 256, "n": 512, "k": 208}, targets=["gfx950"])  # the last step along k is masked
def gemm_fp16(m: int, n: int, k: int) -> Call:
    tutorial = gluon_tutorial("gemm/intra_wave/a16w16/v2_async_copy/matmul_kernel.py")
    return Call(
        [normal(m, k, dtype=torch.float16), normal(n, k, dtype=torch.float16).T],
        tutorial.matmul,
        torch.matmul,
    )


def _mxfp4(version: str, m: int, n: int, k: int) -> Call:
    tutorial = gluon_tutorial(f"gemm/inter_wave/a4w4/{version}/matmul_kernel.py")
    codes = [integers(256, rows, k // 2, dtype=torch.uint8) for rows in (m, n)]
    scales = [integers(128, k // 32, rows, dtype=torch.uint8, low=124).T for rows in (m, n)]
    return Call([*codes, *scales], tutorial.matmul, references.mxfp4_gemm)


@workload({"m": 256, "n": 512, "k": 2048}, targets=["gfx950"])
def gemm_mxfp4_16x16(m: int, n: int, k: int) -> Call:
    return _mxfp4("v1_combineBsc", m, n, k)


@workload({"m": 256, "n": 512, "k": 2048}, targets=["gfx950"])
def gemm_mxfp4_32x32(m: int, n: int, k: int) -> Call:
    return _mxfp4("v2_mfma32x32x64", m, n, k)


@workload({"batch": 1, "tokens": 512, "heads": 2}, targets=["gfx950"])
def attention(batch: int, tokens: int, heads: int) -> Call:
    tutorial = gluon_tutorial("attention/fmha_v3.py")

    def run(q: Any, k: Any, v: Any) -> Any:
        out, problem = torch.empty_like(q), tutorial.MetaData(128**-0.5)
        problem.layout, problem.max_seqlens_q, problem.max_seqlens_k = "bshd", tokens, tokens
        tutorial.run_gluon_attention(q, k, v, out, problem)
        return out

    return Call([normal(batch, tokens, heads, 128) for _ in "qkv"], run, references.attention)
