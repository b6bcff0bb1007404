"""Attention problems to run, time, tune and build."""

import math
from typing import Any

from wavec import samples
from wavec.lazy import np, numpy_dtype
from wavec.plans.op import FP8, Choices
from wavec.plans.records.attention.shapes import DESCALES, AttentionOp, AttentionOptions
from wavec.plans.views import BY_VALUE, TensorSpec

_FIXED_OPTIONS = {"layout", "scale", "max_seqlen_q", "max_seqlen_k", "probabilities"}
_FIXED_OPTIONS |= {"score_mod", "mask_mod", "block_queries", "block_keys", "captured_gradients"}


def forward_problem(chosen: Choices) -> tuple[AttentionOptions, dict[str, TensorSpec]]:
    batch, heads = chosen.size("B", 1, 8), chosen.size("H", 2, 64)
    kv_heads, tokens = chosen.size("HKV", math.gcd(heads, 8)), chosen.size("S", 200, 8192)
    queries, keys, dim = chosen.size("SQ", tokens), chosen.size("SK", tokens), chosen.size("D", 128)
    value_dim, dtype = chosen.size("DV", dim), chosen.dtype("dtype", "bf16")
    packed = chosen.take("varlen", False)
    defaults = AttentionOptions(window_right=0 if chosen.take("causal", False) else -1)._asdict()
    options = AttentionOptions(
        "shd" if packed else chosen.take("layout", "bshd"),
        chosen.take("scale", 1 / math.sqrt(max(dim, 1))),
        max_seqlen_q=queries,
        max_seqlen_k=keys,
        **{
            name: chosen.take(name, default)
            for name, default in defaults.items()
            if name not in _FIXED_OPTIONS
        },
    )

    def tensor(length: int, count: int, width: int) -> TensorSpec:
        sizes = {"b": batch, "s": length * (batch if packed else 1), "h": count, "d": width}
        return TensorSpec(tuple(sizes.get(axis, 0) for axis in options.layout), dtype)

    specs = {"q": tensor(queries, heads, dim), "k": tensor(keys, kv_heads, dim)}
    specs["v"] = tensor(keys, kv_heads, value_dim)
    if packed:
        specs |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), TensorSpec((batch + 1,), "int32"))
    if (mask := chosen.dtype("mask", "none")) != "none":
        specs["mask"] = TensorSpec((queries, keys), dtype if mask == "additive" else mask)
    if chosen.take("alibi", False):
        specs["alibi_slopes"] = TensorSpec((heads,), "float32")
    if chosen.take("sinks", False):
        specs["sinks"] = TensorSpec((heads,), "float32")
    if options.dropout_p:
        specs |= {"seed": BY_VALUE, "offset": BY_VALUE}
    if dtype in FP8:
        specs |= dict.fromkeys(DESCALES, TensorSpec((batch, kv_heads), "float32"))
    return options, specs


def make_input(op: AttentionOp, name: str, seed: int) -> Any:
    shape, dtype = spec = op.inputs[name]
    if name in op.index_inputs:
        return np.arange(shape[0], dtype=dtype) * (op.shape.queries if name.endswith("q") else op.shape.keys)
    if name in ("alibi_slopes", *DESCALES):
        return np.random.default_rng(seed).uniform(0.25, 1, shape).astype(dtype)
    if name == "lse":  # of the right size, for a problem that is only timed
        return np.full(shape, math.log(max(op.shape.keys, 1)) + 0.5, dtype)
    if dtype == "bool":
        return samples.integers(shape, dtype, 0, 4, seed)
    return seed if spec == BY_VALUE else samples.normal(shape, numpy_dtype(dtype), seed)
