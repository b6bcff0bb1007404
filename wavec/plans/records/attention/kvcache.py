"""Attention to a cache of keys and values, for serving."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from wavec.lazy import NDArray, np
from wavec.plans.launches import GPU_FLOATS, cdiv
from wavec.plans.op import FLOATS, FP8, Choices, Op, Tensors
from wavec.plans.records.attention import gpu_kvcache, host_kvcache
from wavec.plans.records.attention.passes import AttentionForward
from wavec.plans.records.attention.registries import ATTENTION_LATENT
from wavec.plans.records.attention.shapes import DESCALES, AttentionOptions
from wavec.plans.views import BY_VALUE, TensorSpec, View
from wavec.runtime.arrays import describe

_CACHES, _ROTARY = ("k_cache", "v_cache"), ("rotary_cos", "rotary_sin")
_PER_SEQUENCE = ("cache_seqlens", "cache_batch_idx", "cache_leftpad")
_INDICES = (*_PER_SEQUENCE, "block_table", "cu_seqlens_q", "cu_seqlens_k")


class CacheOptions(NamedTuple):
    scale: float | None = None
    window_left: int = -1
    window_right: int = -1  # 0 is causal
    softcap: float = 0.0
    rounding: str = "nearest_even"
    max_seqlen_q: int = 0  # with `cu_seqlens_q`
    max_seqlen_k: int = 0  # if not 0, about the longest sequence, which only guides the splitting of keys
    num_splits: int = 0
    value_dim: int = 0  # in place of `v_cache`: the values are so many of the keys' first columns
    rotary_interleaved: bool = True


class AttentionWithCache(Op[CacheOptions]):
    """`out, lse`, once `k` and `v` are appended to the caches. If it fills `into`, `out` is empty."""

    name, options_type = "attention_kvcache", CacheOptions
    input_names = ("q", *_CACHES, "k", "v", *_ROTARY, *_INDICES, "alibi_slopes", "sinks", *DESCALES, "into")
    integer_inputs, written, output_count = ("cache_seqlens",), (*_CACHES, "into"), 2
    method, positional = "attention_with_cache", ("q", *_CACHES, "causal")
    module, gpu_dtypes, registries = "attention", (*GPU_FLOATS, *FP8), (ATTENTION_LATENT,)
    sizes, tolerance = ("b", "h", "hkv", "sq", "sk"), 2.0**-7
    gpu_stages = gpu_kvcache.stages
    run_on_host = host_kvcache.run

    @classmethod
    def graph_options(cls, inputs: Mapping[str, TensorSpec], causal: bool = False, **keywords: Any) -> Any:
        return CacheOptions(**{"window_right": 0 if causal else -1, **keywords})

    @classmethod
    def for_buffers(cls, options: Any, inputs: Tensors) -> tuple[Any, Tensors]:
        """Values that are a view of the keys' first columns, as in MLA, are read with the keys."""
        if not (columns := _shared_columns(inputs.get("k_cache"), inputs.get("v_cache"))):
            return options, inputs
        v = None if _shared_columns(inputs.get("k"), inputs.get("v")) == columns else inputs.get("v")
        return options._replace(value_dim=columns), {**inputs, "v_cache": None, "v": v}

    def writes(self, name: str) -> bool:
        return name == "into" or (name in _CACHES and "k" in self.inputs)

    def check(self) -> dict[str, TensorSpec]:
        self.packed = "cu_seqlens_q" in self.inputs
        q = self.given("q", (*FLOATS, *FP8), 3 if self.packed else 4)
        self.batch = self.given("cu_seqlens_q", ("int32",), 1).shape[0] - 1 if self.packed else q.shape[0]
        self.require(self.batch >= 0, "cu_seqlens_q is empty")
        self.require(self.options.num_splits >= 0, "num_splits is negative")
        self._check_caches(q)
        self._check_indices()
        self._check_new_tokens(q)
        plain = self.plain(self.packed)
        self.require(q.dtype not in FP8 or "rotary_cos" not in self.inputs, "FP8 queries cannot be rotated")
        for name in DESCALES:
            self.expect_broadcast(name, (self.batch, self.kv_heads), ("float32",))
        if "into" not in self.inputs:
            self.leaves_gaps = self.packed
            return plain.outputs
        self.expect("into", plain.out.shape, (plain.out.dtype,))
        return {"out": plain.out._replace(shape=(0,)), "lse": plain.lse}

    def plain(self, packed: bool) -> AttentionForward:
        """The same attention to keys and values that lie in tensors of their own, and fill the cache."""
        (*_, heads, dim), dtype = q = self.inputs["q"]
        queries = self.options.max_seqlen_q if self.packed else q.shape[1]
        keys = (self.capacity,) if packed else (self.batch, self.capacity)
        specs = {name: spec for name, spec in self.inputs.items() if name in ("alibi_slopes", "sinks")}
        specs["q"] = q if packed else TensorSpec((self.batch, queries, heads, dim), dtype)
        specs["k"], specs["v"] = (
            TensorSpec((*keys, self.kv_heads, size), dtype) for size in (dim, self.value_dim)
        )
        if packed:
            specs["cu_seqlens_q"] = specs["cu_seqlens_k"] = self.inputs["cu_seqlens_q"]
        shared = {name: getattr(self.options, name) for name in CacheOptions._fields[:5]}
        layout = "shd" if packed else "bshd"
        options = AttentionOptions(layout, **shared, max_seqlen_q=queries, max_seqlen_k=self.capacity)
        return AttentionForward(options, specs)

    def _check_caches(self, q: TensorSpec) -> None:
        self.paged = "block_table" in self.inputs
        is_flat = "cu_seqlens_k" in self.inputs and not self.paged
        dtypes = (q.dtype, *FP8) if q.dtype in FLOATS else (q.dtype,)
        (*outer, self.kv_heads, _), dtype = self.given("k_cache", dtypes, 3 if is_flat else 4)
        self.expect("k_cache", (*outer, self.kv_heads, q.shape[-1]), dtypes)
        if value_dim := self.options.value_dim:
            self.require("v_cache" not in self.inputs, "v_cache and value_dim exclude each other")
            self.require(0 < value_dim <= q.shape[-1], f"the keys have no {value_dim} columns of values")
        else:
            value_dim = self.given("v_cache", (dtype,), len(outer) + 2).shape[-1]
            self.expect("v_cache", (*outer, self.kv_heads, value_dim), (dtype,))
        self.value_dim, self.page_size = value_dim, outer[-1] if self.paged else 0
        self.rows, self.capacity = self.batch if is_flat else outer[0], outer[-1]
        if self.paged:
            self.require(self.page_size > 0, "the pages are empty")
            self.rows, pages = self.given("block_table", ("int32",), 2).shape
            self.capacity = pages * self.page_size

    def _check_indices(self) -> None:
        self.index_inputs = tuple(name for name in _INDICES if name in self.inputs)
        for name in self.inputs.keys() & set(_PER_SEQUENCE):
            if (name, self.inputs[name].dtype) != ("cache_seqlens", BY_VALUE.dtype):
                self.expect(name, (self.batch,), ("int32",))
        if "cu_seqlens_k" in self.inputs:
            self.require(self.packed, "cu_seqlens_k needs cu_seqlens_q")
            self.require(
                "cache_batch_idx" not in self.inputs, "cu_seqlens_k and cache_batch_idx exclude each other"
            )
            self.expect("cu_seqlens_k", (self.batch + 1,), ("int32",))
        if "cache_batch_idx" not in self.inputs:
            holder = "block_table" if self.paged else "k_cache"
            self.require(self.rows >= self.batch, f"{holder} has {self.rows} rows for {self.batch} sequences")

    def _check_new_tokens(self, q: TensorSpec) -> None:
        self.appended = 0
        if "k" not in self.inputs:
            self.require(not self.inputs.keys() & {"v", *_ROTARY}, "v and rotary embedding need new keys, k")
            return
        self.require(not self.packed, "new keys cannot be appended to a packed batch")
        self.require("cache_seqlens" in self.inputs, "appending needs cache_seqlens")
        dtypes = q.dtype, self.inputs["k_cache"].dtype
        (_, self.appended, *_), dtype = self.given("k", dtypes, 4)
        self.expect("k", (self.batch, self.appended, self.kv_heads, q.shape[-1]), dtypes)
        if self.options.value_dim:
            self.require("v" not in self.inputs, "v_cache is part of k_cache, so v must be that part of k")
        else:
            self.expect("v", (self.batch, self.appended, self.kv_heads, self.value_dim), (dtype,))
        if self.inputs.keys() & set(_ROTARY):
            angles = self.given("rotary_cos", FLOATS, 2)
            self.expect("rotary_sin", angles.shape, (angles.dtype,))
            self.require(dtype not in FP8, "FP8 keys cannot be rotated")
            self.require(
                2 * angles.shape[1] <= q.shape[-1], "rotary_cos has more pairs of columns than a head"
            )

    def arrange(self, tensors: Mapping[str, View]) -> dict[str, View]:
        """Tokens as `[batch or pages, heads, tokens, dim]`, with `into` as `out`, and always a `v_cache`."""
        arranged = dict(tensors)
        arranged["out"] = arranged.pop("into", tensors["out"])
        keys = tensors["k_cache"]
        arranged.setdefault("v_cache", keys._replace(shape=(*keys.shape[:-1], self.value_dim)))
        for name, view in arranged.items():
            if name in ("q", "k", "v", "out", *_CACHES):
                arranged[name] = view.arrange("bshd"[-len(view.shape) :], "bhsd")
        others = {name: view for name, view in tensors.items() if name in ("lse", "alibi_slopes", *DESCALES)}
        return arranged | self.plain(self.packed).arrange(others)

    check_indices = host_kvcache.check_indices

    def axes(self) -> Mapping[str, str]:
        """Sequences stand alone only if each has the row of the caches with its own number."""
        shares_rows = self.packed or self.paged or "cache_batch_idx" in self.inputs or self.rows != self.batch
        tokens = ".h." if self.packed else "b.h."
        named = dict.fromkeys(("q", "k", "v", "into", *_CACHES), tokens) | dict.fromkeys(_INDICES, "b")
        named |= dict.fromkeys(("alibi_slopes", *DESCALES), "bh") | dict.fromkeys(_ROTARY, "")
        named |= {"out": "" if "into" in self.inputs else tokens, "lse": "h." if self.packed else "bh."}
        named["sinks"] = "h"
        return {name: letters.replace("b", "." if shares_rows else "b") for name, letters in named.items()}

    def flops(self, indices: Mapping[str, NDArray[Any]]) -> int:
        """Sequences whose lengths are not at hand count as filling the cache."""
        if indices.keys() != set(self.index_inputs):
            return self.plain(False).flops({})
        spans = host_kvcache.spans(self, indices)
        pairs = sum(
            (span.queries.stop - span.queries.start) * max(span.stop - span.start, 0) for span in spans
        )
        *_, heads, dim = self.inputs["q"].shape
        return 2 * pairs * heads * (dim + self.value_dim)

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        """Decoding from pages. By default it is MLA's; `latent=0` gives the values a cache of their own."""
        latent, dtype = chosen.take("latent", True), chosen.dtype("dtype", "bf16")
        batch, heads, kv_heads = chosen.size("B", 2, 64), chosen.size("H", 16), chosen.size("HKV", 1)
        queries, keys, page = chosen.size("SQ", 1), chosen.size("SK", 300, 4096), chosen.size("PAGE", 64)
        dim, value_dim = chosen.size("D", 576 if latent else 128), chosen.size("DV", 512 if latent else 128)
        pages, cache_dtype = cdiv(keys, max(page, 1)), chosen.dtype("cache_dtype", dtype)
        specs = {
            "q": TensorSpec((batch, queries, heads, dim), dtype),
            "k_cache": TensorSpec((batch * pages, page, kv_heads, dim), cache_dtype),
            "block_table": TensorSpec((batch, pages), "int32"),
            "cache_seqlens": TensorSpec((batch,), "int32"),
        }
        if not latent:
            specs["v_cache"] = TensorSpec((batch * pages, page, kv_heads, value_dim), cache_dtype)
        return cls(CacheOptions(window_right=0, value_dim=value_dim * latent), specs)

    def sample_input(self, name: str, seed: int) -> Any:
        shape, dtype = self.inputs[name]
        if name == "block_table":
            return np.random.default_rng(seed).permutation(math.prod(shape)).astype(dtype).reshape(shape)
        return (
            np.full(shape, self.capacity, dtype)
            if name == "cache_seqlens"
            else super().sample_input(name, seed)
        )


def _shared_columns(keys: Any, values: Any) -> int:
    """How many of the keys' first columns the values are a view of, or 0."""
    whole, part = getattr(keys, "shape", None), getattr(values, "shape", None)
    if not (whole and part) or part[-1] >= whole[-1] or part[:-1] != whole[:-1]:
        return 0
    places = {(each.address, each.dtype, tuple(each.strides)) for each in map(describe, (keys, values))}
    return int(part[-1]) if len(places) == 1 else 0
