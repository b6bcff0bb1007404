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
        powers = np.exp(scores - scores.max(initial=-np.inf))
        out[sequence, head] = powers / powers.sum() @ values
    return {"out": out}


def grid(q, k_cache, v_cache, page_table, lengths, out, D, BLOCK):
    (sequences, heads, dim), (_, page_size, kv_heads, key_dim) = q.shape, k_cache.shape
    if dim > D:
        raise ValueError(f"the heads have {dim} elements: compile with D={dim}")
    if BLOCK & BLOCK - 1:
        raise ValueError("BLOCK must be a power of two")
    if v_cache.shape != k_cache.shape or out.shape != q.shape or key_dim != dim:
        raise ValueError("out must have the shape of q, v_cache that of k_cache, and all one head size")
    if heads % kv_heads or not page_size or not page_table.shape[0] == lengths.shape[0] == sequences:
        raise ValueError("key heads must divide query heads, and each sequence needs pages and a length")
    return kv_heads, sequences, wl.cdiv(heads // kv_heads, 16)


@wl.kernel(
    waves=2,
    grid=grid,
    sizes={"B": (2, 128), "H": (8, 64), "HKV": (2, 8), "S": (150, 4096), "PAGE": (64, 64)},
    inputs=inputs,
    reference=reference,
    tolerance=2**-7,
)
def paged_decode(
    q: wl.Tensor,  # [sequences, heads, head size]
    k_cache: wl.Tensor,  # [pages, page size, key heads, head size]
    v_cache: wl.Tensor,
    page_table: wl.Tensor,  # [sequences, pages of a sequence]
    lengths: wl.Tensor,  # [sequences]
    out: wl.Tensor,
    D: wl.Const = 128,  # the largest head size
    BLOCK: wl.Const = 16,  # keys at a time: a power of two
):
    """A workgroup serves up to 16 of the query heads that share a key head."""
    head, sequence, row = wl.workgroup(0), wl.workgroup(1), wl.workgroup(2) * 16
    group, page_size, width = q.shape[1] // k_cache.shape[2], k_cache.shape[1], wl.cdiv(D, 16) * 16
    length, bits = min(lengths[sequence], page_table.shape[1] * page_size), 0
    while 1 << bits < max(page_size, BLOCK):  # counting a page as a power of two spares a division
        bits += 1
    end = (length // page_size << bits) + length % page_size
    heads, scale = slice(head * group, head * group + group), math.log2(math.e) / wl.sqrt(float(q.shape[2]))
    queries = wl.load(q[sequence, heads].tile(row, 0, (16, width)))

    maximum, total, acc = wl.full((16, 1), -math.inf), wl.zeros((16, 1)), wl.zeros((16, width))
    for first in wl.pipeline(0, end, BLOCK, stages=1):  # one buffer, so that many workgroups fit in LDS
        slot = first & (1 << bits) - 1
        used = min(slot + end - first, page_size)
        live = page_table[sequence, first >> bits], slice(used), head  # stale rows read as zero
        keys = wl.load(k_cache[live].tile(slot, 0, (BLOCK, width)), prefetch=True)
        values = wl.stage(v_cache[live].tile(slot, 0, (BLOCK, width)))  # transposed on its way through LDS
        scores = wl.where(wl.arange(BLOCK) < used - slot, wl.mma(queries, keys.T) * scale, -math.inf)
        new_maximum = wl.maximum(maximum, scores.max(1))
        probabilities, decay = wl.exp2(scores - new_maximum), wl.exp2(maximum - new_maximum)
        maximum, total = new_maximum, total * decay + probabilities.sum(1)
        acc = wl.mma(probabilities.to(values.dtype), values, acc * decay)
    wl.store(out[sequence, heads].tile(row, 0, (16, width)), acc / total if length > 0 else 0)
