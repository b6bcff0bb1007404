"""A GEMM with a fused SwiGLU: silu(x·gateᵀ) * (x·upᵀ). Try `wavec run examples/swiglu.py`."""

import numpy as np
from ml_dtypes import bfloat16

import wavec.lang as wl
from wavec import samples


def inputs(M, N, K):
    x = samples.normal([M, K], bfloat16, seed=1)
    gate, up = samples.normal([N, K], bfloat16, seed=2), samples.normal([N, K], bfloat16, seed=3)
    return {"x": x, "gate": gate, "up": up, "out": np.zeros((M, N), bfloat16)}


def reference(x, gate, up):
    gated, linear = (x.astype(np.float64) @ weight.astype(np.float64).T for weight in (gate, up))
    return {"out": gated * (1 + np.tanh(gated / 2)) / 2 * linear}


def grid(x, gate, up, out, BM, BN):
    if not (gate.shape == up.shape == (out.shape[1], x.shape[1]) and x.shape[0] == out.shape[0]):
        raise ValueError("x must be [M, K], gate and up [N, K], and out [M, N]")
    return wl.cdiv(out.shape[0], BM), wl.cdiv(out.shape[1], BN)


@wl.kernel(
    waves=8,
    grid=grid,
    sizes={"M": (200, 8192), "N": (136, 14336), "K": (264, 4096)},
    inputs=inputs,
    reference=reference,
    tuning={"BM": (128, 256), "BN": (64, 128)},
)
def swiglu(
    x: wl.Tensor, gate: wl.Tensor, up: wl.Tensor, out: wl.Tensor, BM: wl.Const = 256, BN: wl.Const = 128
):
    row, column = wl.workgroup(0) * BM, wl.workgroup(1) * BN
    gated, linear = wl.zeros((BM, BN)), wl.zeros((BM, BN))
    depth = 64 if wl.target() == "gfx950" else 32  # the others have 64 KiB of LDS
    for k in wl.pipeline(0, x.shape[1], depth):
        tokens = wl.stage(x.tile(row, k, (BM, depth)))
        gated = wl.mma(tokens, wl.stage(gate.tile(column, k, (BN, depth))).T, gated)
        linear = wl.mma(tokens, wl.stage(up.tile(column, k, (BN, depth))).T, linear)
    wl.store(out.tile(row, column, (BM, BN)), gated * wl.sigmoid(gated, fast=True) * linear)
