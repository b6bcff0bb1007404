"""Decoding from pages, as a server does it, against AITER's assembly."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import ml_dtypes
import numpy as np

from benchmarks.cases import Case
from benchmarks.peers.aiter_decoding_attention import mla_case, mla_splits, paged_case
from benchmarks.problems import TOLERANCE, Arrays
from benchmarks.suites.rows import Checkouts, Row, contender
from wavec import ops, samples
from wavec.emulator.timing.parameters import HARDWARE
from wavec.references.attention import Attention

_FP8 = {"gfx942": "float8_e4m3fnuz", "gfx950": "float8_e4m3fn"}


@dataclass(frozen=True)
class Step:
    """One new token of each sequence, whose pages lie scattered."""

    lengths: tuple[int, ...]
    heads: int
    kv_heads: int
    page: int
    dim: int = 128
    value_dim: int = 128  # if less, the values are the keys' first columns
    cache_dtype: str = "bfloat16"

    @property
    def is_latent(self) -> bool:
        return self.value_dim < self.dim

    @property
    def tolerance(self) -> float:
        """AITER rounds the queries and the probabilities to an FP8 cache's type."""
        return TOLERANCE if self.cache_dtype == "bfloat16" else 2.0**-3

    @property
    def flops(self) -> int:
        return 2 * sum(self.lengths) * self.heads * (self.dim + self.value_dim)

    @property
    def bytes(self) -> int:
        token = self.kv_heads * self.dim * (1 if self.is_latent else 2) * np.dtype(self.cache_dtype).itemsize
        return sum(self.lengths) * token + len(self.lengths) * self.heads * 2 * (self.dim + self.value_dim)

    def small(self) -> Self:
        lengths = tuple(300 + length % 256 for length in self.lengths[:2])
        return replace(self, lengths=lengths, heads=self.heads // self.kv_heads, kv_heads=1)

    def inputs(self) -> Arrays:
        lengths = np.int32(self.lengths)
        pages = -(-lengths // self.page)
        table = np.zeros((len(lengths), pages.max()), np.int32)
        table[np.arange(pages.max()) < pages[:, None]] = np.random.default_rng(0).permutation(pages.sum())
        q = samples.normal((len(lengths), 1, self.heads, self.dim), ml_dtypes.bfloat16)
        shape, dtype = (int(pages.sum()), self.page, self.kv_heads, self.dim), np.dtype(self.cache_dtype)
        k = samples.normal(shape, dtype, 1)
        v = k[..., : self.value_dim] if self.is_latent else samples.normal(shape, dtype, 2)
        return {"q": q, "k": k, "v": v, "table": table, "lengths": lengths}

    def example(self) -> tuple[Arrays, Arrays]:
        inputs, results = self.inputs(), []
        for q, pages, length in zip(inputs["q"], inputs["table"], self.lengths, strict=True):
            k, v = (np.concatenate(inputs[name][pages])[:length] for name in "kv")
            results.append(Attention().forward(*(each.swapaxes(0, 1)[None] for each in (q, k, v)))[0])
        return inputs, {"o": np.concatenate(results)}


def steps(seed: int, target: str) -> dict[str, Step]:
    generator = random.Random(seed)

    def lengths(longest: int) -> tuple[int, ...]:
        return tuple(generator.randint(500, longest) for _ in range(generator.choice([32, 48, 64])))

    return {
        "llama-70b-paged-decode": Step(lengths(4000), 64, 8, 16),
        "llama-70b-paged-fp8-decode": Step(lengths(4000), 64, 8, 16, cache_dtype=_FP8[target]),
        "deepseek-v3-mla-16-decode": Step(lengths(8000), 16, 1, 1, 576, 512),
        "deepseek-v3-mla-128-decode": Step(lengths(8000), 128, 1, 1, 576, 512),
    }


def rows(seed: int, target: str, checkouts: Checkouts) -> Iterator[Row]:
    for name, step in steps(seed, target).items():
        builds = {"wavec": _wavec, "AITER": partial(_aiter, checkouts, target)}
        contenders = {who: contender(who, target, step, build) for who, build in builds.items()}
        yield Row(name, target, step.flops, "bf16", step.bytes, contenders)


def _wavec(p: Step, inputs: Arrays) -> Case:
    q, k, v, table, lengths = inputs.values()
    o = ops.flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths, block_table=table, causal=True)
    return Case([], lambda: {"o": o})


def _aiter(checkouts: Checkouts, target: str, p: Step, inputs: Arrays) -> Case:
    """It takes the cache in its own order."""
    (q, k, v, table, lengths), folder = inputs.values(), checkouts["aiter"] / "hsa" / target
    if p.is_latent:
        path = folder / "mla" / f"mla_dec_stage1_bf16_a16w16_subQ{p.heads}_mqa{p.heads}.co"
        tokens = table[np.arange(table.shape[1]) < lengths[:, None]]
        splits = mla_splits(p.lengths, HARDWARE[target].compute_units)
        return mla_case(path, q[:, 0], k[:, 0, 0], tokens, lengths, splits)
    q, k, v = q.reshape(len(q), p.kv_heads, -1, p.dim), k.swapaxes(1, 2), v.swapaxes(1, 2)
    if p.cache_dtype == "bfloat16":
        return paged_case(folder / "pa" / "pa_bf16_noquant_gqa8_1tg_4w.co", q, k, v, table, lengths)
    scales = np.ones((2, *k.shape[:3]), np.float32)
    return paged_case(folder / "pa" / "pa_bf16_pertokenFp8_gqa8_2tg_4w.co", q, k, v, table, lengths, scales)
