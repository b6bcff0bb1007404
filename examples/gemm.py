"""C = A·Bᵀ in bf16, summed in float32. Try `wavec run examples/gemm.py`."""

import numpy as np
from ml_dtypes import bfloat16

import wavec.lang as wl
from wavec import samples


def inputs(M, N, K):
    a, b = samples.normal([M, K], bfloat16, seed=1), samples.normal([N, K], bfloat16, seed=2)
    return {"a": a, "b": b, "c": np.zeros((M, N), bfloat16)}


def grid(a, b, c, BM, BN):
    if a.shape[1] != b.shape[1] or c.shape != (a.shape[0], b.shape[0]):
        raise ValueError("a, b and c must be [M, K], [N, K] and [M, N]")
    return wl.cdiv(c.shape[0], BM), wl.cdiv(c.shape[1], BN)


@wl.kernel(
    waves=8,
    grid=grid,
    sizes={"M": (200, 8192), "N": (136, 8192), "K": (264, 8192)},
    inputs=inputs,
    reference=lambda a, b: {"c": a.astype(np.float64) @ b.astype(np.float64).T},
    tuning={"BM": (128, 256), "BN": (128, 256)},
)
def gemm(a: wl.Tensor, b: wl.Tensor, c: wl.Tensor, BM: wl.Const = 256, BN: wl.Const = 128):
    row, column = wl.workgroup(0) * BM, wl.workgroup(1) * BN
    total = wl.zeros((BM, BN))
    stages = 3 if wl.target() == "gfx950" else 1  # the others have 64 KiB of LDS
    for k in wl.pipeline(0, a.shape[1], 64, stages=stages):
        left, right = wl.stage(a.tile(row, k, (BM, 64))), wl.stage(b.tile(column, k, (BN, 64)))
        total = wl.mma(left, right.T, total)
    wl.store(c.tile(row, column, (BM, BN)), total)
