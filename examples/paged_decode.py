"""Attention of one new token a sequence to a paged cache. Try `wavec run examples/paged_decode.py`."""

import math

import numpy as np
from ml_dtypes import bfloat16

import wavec.lang as wl
from wavec import samples


def inputs(B, H, HKV, S, D, PAGE):
    generator, pages = np.random.default_rng(0), wl.cdiv(S, PAGE)
    cache = [B * pages, PAGE, HKV, D]
    return {
        "q": samples.normal([B, H, D], bfloat16, seed=1),
        "k_cache": samples.normal(cache, bfloat16, seed=2),
        "v_cache": samples.normal(cache, bfloat16, seed=3),
        "page_table": generator.permutation(B * pages).astype(np.int32).reshape(B, pages),
        "lengths": np.full(B, S, np.int32),
        "out": np.zeros((B, H, D), bfloat16),
    }


def reference(q, k_cache, v_cache, page_table, lengths):
    out = np.zeros(q.shape)
    for sequence, head in np.ndindex(q.shape[:2]):
        rows = page_table[sequence], slice(None), head * k_cache.shape[2] // q.shape[1]
        keys, values = (
            np.concatenate(c[rows], dtype=np.float64)[: lengths[sequence]] for c in (k_cache, v_cache)
        )
        scores = keys @ q[sequence, head].astype(np.float64) / math.sqrt(q.shape[2])
        weights = np.exp(scores - scores.max(initial=-np.inf))
        out[sequence, head] = weights / weights.sum() @ values
    return {"out": out}


@wl.kernel(
    waves=2,
    grid=lambda q, k_cache: (k_cache.shape[2], q.shape[0], wl.cdiv(q.shape[1] // k_cache.shape[2], 16)),
    sizes={"B": (2, 128), "H": (8, 64), "HKV": (2, 8), "S": (150, 4096)},
    inputs=inputs,
    reference=reference,
    tolerance=2**-7,
)
def paged_decode(
    q: wl.Tensor,  # [sequences, heads, D]
    k_cache: wl.Tensor,  # [pages, PAGE, key heads, D]
    v_cache: wl.Tensor,
    page_table: wl.Tensor,  # [sequences, pages of a sequence]
    lengths: wl.Tensor,  # [sequences]
    out: wl.Tensor,
    D: wl.Const = 128,
    PAGE: wl.Const = 64,
    BLOCK: wl.Const = 16,  # keys at a time; it divides PAGE
):
    """A workgroup serves up to 16 of the query heads that share a key head."""
    head, sequence, row = wl.workgroup(0), wl.workgroup(1), wl.workgroup(2) * 16
    group, length = q.shape[1] // k_cache.shape[2], lengths[sequence]
    heads = slice(head * group, head * group + group)
    queries = wl.load(q[sequence, heads].tile(row, 0, (16, D)))

    peak, total, acc = wl.full((16, 1), -math.inf), wl.zeros((16, 1)), wl.zeros((16, D))
    for first in wl.pipeline(0, length, BLOCK, stages=1):  # one buffer, so that many workgroups fit in LDS
        page, slot, left = page_table[sequence, first // PAGE], first % PAGE, length - first
        live = page, slice(slot + left), head  # stale rows read as zero
        keys = wl.load(k_cache[live].tile(slot, 0, (BLOCK, D)), prefetch=True)
        values = wl.stage(v_cache[live].tile(slot, 0, (BLOCK, D)))  # it is transposed on its way through LDS
        scores = wl.mma(queries, keys.T) * (math.log2(math.e) / math.sqrt(D))
        scores = wl.where(wl.arange(BLOCK) < left, scores, -math.inf)
        new_peak = wl.maximum(peak, scores.max(1))
        weights, decay = wl.exp2(scores - new_peak), wl.exp2(peak - new_peak)
        peak, total = new_peak, total * decay + weights.sum(1)
        acc = wl.mma(weights.to(values.dtype), values, acc * decay)
    wl.store(out[sequence, heads].tile(row, 0, (16, D)), acc / total if length > 0 else 0)
