"""`x @ weights` for GPTQ's int4 weights, with split-K. Try `wavec run examples/int4_gemm.py`.

An int32 holds eight neighbours along N, each plus 8, and GROUP rows of K share a row of scales.
"""

import numpy as np

import wavec.lang as wl
from wavec import samples


def buffers(M, N, BM, BN, SPLITS):
    """The shapes of the splits' results, and of the counters that start as zeros."""
    tiles = wl.cdiv(M, BM), wl.cdiv(N, BN)
    return (*tiles, SPLITS, BM, BN), tiles


def inputs(M, N, K, SPLITS, BM, BN, GROUP):
    parts, arrivals = buffers(M, N, BM, BN, SPLITS)
    return {
        "x": samples.normal([M, K], np.float16, seed=1),
        "packed": samples.integers([K, N // 8], np.int32, -(2**31), 2**31),
        "scales": samples.normal([wl.cdiv(K, GROUP), N], np.float16, seed=2),
        "out": np.zeros((M, N), np.float16),
        "parts": np.zeros(parts, np.float32),
        "arrivals": np.zeros(arrivals, np.int32),
    }


def reference(x, packed, scales, GROUP):
    codes = (packed[..., None] >> np.arange(0, 32, 4) & 15).reshape(len(packed), -1)
    return {"out": x @ ((codes - 8.0) * scales.repeat(GROUP, 0)[: len(packed)])}


@wl.kernel(
    waves=lambda WAVES: WAVES,
    grid=lambda parts: parts.shape[:3],
    sizes={"M": (20, 16), "N": (264, 16384), "K": (400, 8192), "SPLITS": (2, 4)},
    inputs=inputs,
    reference=reference,
)
def int4_gemm(
    x: wl.Tensor,
    packed: wl.Tensor,
    scales: wl.Tensor,
    out: wl.Tensor,
    parts: wl.Tensor,
    arrivals: wl.Tensor,
    BM: wl.Const = 16,
    BN: wl.Const = 128,
    GROUP: wl.Const = 128,
    WAVES: wl.Const = 4,
):
    m, n, total = wl.workgroup(0), wl.workgroup(1), wl.zeros((BM, BN))
    for k in range(*wl.split_of(0, x.shape[1], GROUP, axis=2), GROUP):
        weights = wl.load(packed.tile(k, n * BN // 8, (GROUP, BN // 8))).bitcast(wl.u4).to(x.dtype) - 8
        scale = wl.load(scales.tile(k // GROUP, n * BN, (1, BN)))
        total += wl.mma(wl.load(x.tile(m * BM, k, (BM, GROUP))), weights) * scale
    is_last = True
    if parts.shape[2] > 1:
        is_last, total = wl.join_splits(total, parts[m, n], wl.workgroup(2), arrivals.at(m, n))
    if is_last:
        wl.store(out.tile(m * BM, n * BN, (BM, BN)), total)
