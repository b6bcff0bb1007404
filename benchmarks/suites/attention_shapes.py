"""The attention layers of real models, with lengths that a seed draws."""

import itertools
import random
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from benchmarks.peers.aiter_attention import AttentionShape
from benchmarks.problems import TOLERANCE, Arrays
from wavec.references.attention import Attention


@dataclass(frozen=True)
class Layer(AttentionShape):
    window: int = -1  # the keys that a query sees before its own

    tolerance = TOLERANCE

    @property
    def flops(self) -> int:
        pairs = 0
        for queries, keys in zip(self.query_lengths, self.key_lengths, strict=True):
            seen = np.arange(keys - queries, keys) + 1 if self.causal else np.full(queries, keys)
            pairs += int(seen.clip(0, self.window + 1 if self.window >= 0 else None).sum())
        depths = 3 * self.dim + 2 * self.value_dim if self.backward else self.dim + self.value_dim
        return 2 * pairs * self.heads * depths

    @property
    def bytes(self) -> int:
        vectors = sum(self.query_lengths) * self.heads + sum(self.key_lengths) * self.kv_heads
        return vectors * 2 * (self.dim + self.value_dim) * (2 if self.backward else 1)

    def starts(self) -> list[Any]:
        """`cu_seqlens_q` and `cu_seqlens_k`."""
        return [np.cumsum([0, *each], dtype=np.int32) for each in (self.query_lengths, self.key_lengths)]

    def small(self) -> Self:
        """Lengths keep their remainders, by which peers choose their kernels."""
        queries, keys = (
            tuple(
                length if length <= 512 else 257 + (length - 1) % 256 for length in lengths[: 1 + self.ragged]
            )
            for lengths in (self.query_lengths, self.key_lengths)
        )
        queries = tuple(map(min, queries, keys))
        heads = self.heads // self.kv_heads
        return replace(self, query_lengths=queries, key_lengths=keys, heads=heads, kv_heads=1)

    def example(self) -> tuple[Arrays, Arrays]:
        inputs, reference = self.inputs(), Attention(window=(self.window, 0 if self.causal else -1))
        sides = {"dq": "q", "dk": "k", "dv": "v"} if self.backward else {"o": "q"}
        parts: dict[str, list[Any]] = {name: [] for name in sides}
        spans = (itertools.starmap(slice, itertools.pairwise(starts)) for starts in self.starts())
        for queries, keys in zip(*spans, strict=True) if self.ragged else [(slice(None), slice(None))]:
            q, k, v = (inputs[name][:, queries if name == "q" else keys].swapaxes(1, 2) for name in "qkv")
            o, lse = reference.forward(q, k, v)
            results = [o]
            if self.backward:
                inputs["o"][:, queries], inputs["lse"][..., queries] = o.swapaxes(1, 2), lse
                results = list(reference.backward(inputs["do"][:, queries].swapaxes(1, 2), q, k, v, o, lse))
            for name, result in zip(parts, results, strict=True):
                parts[name].append(result.swapaxes(1, 2))
        return inputs, {name: np.concatenate(each, 1) for name, each in parts.items()}


def layers(seed: int) -> dict[str, Layer]:
    generator = random.Random(seed)
    between, choose = generator.randint, generator.choice

    def dense(batch: int, tokens: int, heads: int, kv_heads: int, dim: int, **options: Any) -> Layer:
        lengths, past = (tokens,) * batch, options.pop("past", 0)
        value_dim = options.pop("value_dim", dim)
        return Layer(lengths, (tokens + past,) * batch, heads, kv_heads, dim, value_dim, **options)

    def ragged(batch: int, shortest: int, longest: int, *heads_and_dim: int, **options: Any) -> Layer:
        lengths = tuple(between(shortest, longest) for _ in range(batch))
        layer = dense(1, 1, *heads_and_dim, ragged=True, **options)
        return replace(layer, query_lengths=lengths, key_lengths=lengths)

    return {
        "llama-8b-prefill": dense(1, between(1500, 8192), 32, 8, 128, causal=True),
        "llama-70b-ragged-prefill": ragged(8, 100, 3000, 64, 8, 128, causal=True),
        "qwen-7b-chunked-prefill": dense(
            1, choose([512, 1024, 2048]), 28, 4, 128, causal=True, past=between(2000, 16000)
        ),
        "deepseek-v3-prefill": dense(1, between(2000, 8192), 16, 16, 192, value_dim=128, causal=True),
        "gemma-9b-prefill": dense(1, between(2000, 8192), 16, 8, 256, causal=True),
        "mistral-7b-window": dense(1, between(6000, 12000), 32, 8, 128, causal=True, window=4095),
        "gpt-oss-window": dense(between(1, 4), between(2000, 8192), 64, 8, 64, causal=True, window=127),
        "bert-base": dense(choose([32, 64, 128]), choose([128, 256, 384, 512]), 12, 12, 64),
        "vit-large": dense(choose([32, 64]), choose([197, 257, 577]), 16, 16, 64),
        "flux": dense(choose([1, 2]), 512 + choose([1024, 2304, 4096]), 24, 24, 128),
        "wan-video": dense(1, 512 * between(24, 40), 12, 12, 128),
        "llama-70b-decode": dense(choose([16, 32, 64]), 1, 64, 8, 128, causal=True, past=between(1000, 8000)),
        "qwen-7b-long-decode": dense(between(1, 4), 1, 28, 4, 128, causal=True, past=between(16000, 64000)),
        "llama-8b-training": dense(
            between(1, 2), choose([2048, 4096]), 32, 8, 128, causal=True, backward=True
        ),
        "gpt2-training": dense(choose([8, 12, 16]), 1024, 12, 12, 64, causal=True, backward=True),
        "bert-large-ragged-training": ragged(32, 60, 512, 16, 16, 64, backward=True),
    }
