"""Launches of AITER's assembly for paged decoding and for MLA.

Arguments sit in slots of 16 bytes, in the order of AITER's `asm_pa.cu` and `asm_mla.cu`.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.peers.aiter_launches import bind_slots

_MLA_VALUE_DIM, _MOST_MLA_SPLITS, _MLA_SPLIT_COST = 512, 16, 84.1


def paged_case(path: Path, q: Any, k: Any, v: Any, table: Any, lengths: Any, scales: Any = (0, 0)) -> Case:
    """q is `[batch, key heads, group, dim]`. k, v and their `scales` are `[pages, key heads, 16, ...]`."""
    (batch, kv_heads, group, dim), page, run = q.shape, k.shape[2], 16 // k.itemsize
    k = k.reshape(-1, kv_heads, page, dim // run, run).swapaxes(2, 3).copy()
    v = v.reshape(-1, kv_heads, page // run, run, dim).swapaxes(3, 4).copy()
    out, starts = np.zeros_like(q), np.arange(batch + 1, dtype=np.int32)
    arguments = [out, q, k, v, table, lengths, *scales, math.log2(math.e) / math.sqrt(dim), table.shape[1]]
    # Later releases read the group from the second of these slots. The first is then for speculative kernels.
    arguments += [kv_heads, q.strides[0], *k.strides[:2], group, group, starts]
    return Case([bind_slots(path, arguments, (kv_heads, batch, 1))], lambda: {"o": out})


def mla_case(path: Path, q: Any, cache: Any, tokens: Any, lengths: Any, splits: int) -> Case:
    """q is `[batch, heads, 576]`. `tokens` has the rows of the cache, for one sequence after another."""
    batch, heads, dim = q.shape
    parts = np.zeros((batch, splits, heads, _MLA_VALUE_DIM), np.float32)
    lse, sequences = np.full((*parts.shape[:3], 1), -np.inf, np.float32), np.arange(batch + 1, dtype=np.int32)
    starts, last_pages = np.cumsum([0, *lengths], dtype=np.int32), np.ones(batch, np.int32)
    arguments = [parts, lse, q, cache, starts, tokens, last_pages, dim**-0.5, heads, splits, q.strides[0]]
    arguments += [cache.strides[0], 0, sequences, splits * sequences, 0, 0, 0, splits]

    def joined() -> dict[str, Any]:
        shares = np.exp(lse - lse.max(1, keepdims=True))
        return {"o": (parts * shares).sum(1) / shares.sum(1)}

    second_stage = parts.nbytes + parts.nbytes // splits // 2
    return Case([bind_slots(path, arguments, (1, batch, splits))], joined, second_stage)


def mla_splits(lengths: Any, compute_units: int) -> int:
    """As `get_meta_param` in AITER's `mla.py` chooses: for full rounds of workgroups, and long splits."""
    batch, mean = len(lengths), sum(lengths) / len(lengths)

    def efficiency(splits: int) -> float:
        rounds = batch * splits / compute_units
        return float(rounds / math.ceil(rounds) * mean / (mean + _MLA_SPLIT_COST * splits))

    return max(range(1, _MOST_MLA_SPLITS + 1), key=efficiency)
