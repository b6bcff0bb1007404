"""Kernels as a user would write them, a step away from those that the compiler was tuned on."""

import math

import numpy as np
from ml_dtypes import bfloat16

import wavec.lang as wl
from examples.gemm import inputs as gemm_inputs
from wavec import samples


@wl.kernel(
    waves=8,
    grid=lambda c: (wl.cdiv(c.shape[0], 256), wl.cdiv(c.shape[1], 128)),
    sizes={"M": (200, 4096), "N": (136, 4096), "K": (264, 4096)},
    inputs=gemm_inputs,
)
def gemm(a: wl.Tensor, b: wl.Tensor, c: wl.Tensor, SIDE_WORK: wl.Const = "count"):
    """The GEMM of the examples, with a little other work in its loop."""
    row, column = wl.workgroup(0) * 256, wl.workgroup(1) * 128
    total, sums, count = wl.zeros((256, 128)), wl.zeros((256, 1)), 0
    for k in wl.pipeline(0, a.shape[1], 64, stages=3 if wl.target() == "gfx950" else 1):
        left, right = wl.stage(a.tile(row, k, (256, 64))), wl.stage(b.tile(column, k, (128, 64)))
        if SIDE_WORK == "scale":
            total += wl.mma(left, right.T) * b[column, k].to(wl.f32)
        else:
            total = wl.mma(left, right.T, total)
        if SIDE_WORK == "count":
            count += 1
        if SIDE_WORK == "row_sum":
            sums += left.sum(1)
    wl.store(c.tile(row, column, (256, 128)), total + (sums if SIDE_WORK == "row_sum" else count))


def attention_inputs(HEADS, TOKENS, D):
    q, k, v = (samples.normal([HEADS, TOKENS, D], bfloat16, seed) for seed in range(3))
    return {"q": q, "k": k, "v": v, "out": np.zeros(q.shape, bfloat16)}


@wl.kernel(
    grid=lambda q: (wl.cdiv(q.shape[1], 128), q.shape[0]),
    sizes={"HEADS": (2, 128), "TOKENS": (150, 2048)},
    inputs=attention_inputs,
)
def attention(q: wl.Tensor, k: wl.Tensor, v: wl.Tensor, out: wl.Tensor, D: wl.Const = 128):
    """Online softmax with no pins and no pipelining by hand."""
    row, head = wl.workgroup(0) * 128, wl.workgroup(1)
    queries = wl.load(q[head].tile(row, 0, (128, D)))
    row_max, total, acc = wl.full((128, 1), -math.inf), wl.zeros((128, 1)), wl.zeros((128, D))
    for start in wl.pipeline(0, k.shape[1], 64):
        keys, values = (wl.stage(tensor[head].tile(start, 0, (64, D))) for tensor in (k, v))
        scores = wl.mma(queries, keys.T) * (math.log2(math.e) / math.sqrt(D))
        scores = wl.where(start + wl.arange(64) >= k.shape[1], -math.inf, scores, rare=True)
        new_max = wl.maximum(row_max, scores.max(1))
        probabilities, decay = wl.exp2(scores - new_max), wl.exp2(row_max - new_max)
        row_max, total = new_max, total * decay + probabilities.sum(1)
        acc = wl.mma(probabilities.to(values.dtype), values, acc * decay)
    wl.store(out[head].tile(row, 0, (128, D)), acc / total)
