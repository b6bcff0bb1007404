"""The attention of real models, against the best of AITER, MoonMath, Gluon, FlyDSL and Triton."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.cases import Case, Unavailable
from benchmarks.library_cases import ROUNDINGS
from benchmarks.peers.aiter_attention import attention_case
from benchmarks.peers.checkouts import aiter_module, script, tensor
from benchmarks.peers.flydsl_cases import FlyDsl
from benchmarks.peers.moonmath_cases import moonmath_case
from benchmarks.problems import Arrays, Attention
from benchmarks.suites import attention_decoding
from benchmarks.suites.attention_shapes import Layer, layers
from benchmarks.suites.rows import Checkouts, Row, contender
from wavec import ops
from wavec.integrations import triton

_PAGE, _CACHE_STEP = 64, 256
_GRADIENTS = ("dq", "dk", "dv")


def rows(seed: int, target: str, checkouts: Checkouts) -> Iterator[Row]:
    """Only gfx942 has rounding modes: gfx950 rounds to nearest even in hardware, at no cost."""
    in_triton = partial(triton.use, target)
    for name, even in layers(seed).items():
        for rounding in ("rtne", "rtna", "rtz") if target == "gfx942" else ("rtne",):
            layer = replace(even, rounding=rounding)
            # This kernel of AITER's has an LDS race, which it loses on the emulator. It still counts.
            races = (target, layer.dim, layer.value_dim) == ("gfx950", 192, 128)
            contenders = {
                "wavec": contender("wavec", target, layer, _wavec),
                "AITER": contender(
                    "AITER", target, layer, partial(_aiter, checkouts, target), checked=not races
                ),
                "MoonMath": contender("MoonMath", target, layer, partial(_moonmath, checkouts, target)),
                "FlyDSL": contender("FlyDSL", target, layer, partial(_flydsl, checkouts, target)),
            }
            # These round to nearest even, which serves for any mode.
            for peer, build in {"Triton": _mha, "Triton, paged": _paged, "Gluon": _gluon}.items():
                if (peer, target) != ("Gluon", "gfx942"):
                    contenders[peer] = contender(peer, target, even, partial(build, checkouts), in_triton)
            label = name if rounding == "rtne" else f"{name}-{rounding}"
            yield Row(label, target, layer.flops, "bf16", layer.bytes, contenders)
    yield from attention_decoding.rows(seed, target, checkouts)


def _packing(p: Layer) -> dict[str, Any]:
    names = ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k")
    return dict(zip(names, [*p.starts(), max(p.query_lengths), max(p.key_lengths)], strict=True))


def _wavec(p: Layer, inputs: Arrays) -> Case:
    arrays = {name: array[0] if p.ragged else array for name, array in inputs.items()}
    options = {"causal": p.causal, "window_size": (p.window, -1), "rounding": ROUNDINGS[p.rounding]}
    options |= _packing(p) if p.ragged else {}
    if p.backward:
        gradients = ops.attention_backward(*(arrays[name] for name in ("do", *"qkvo", "lse")), **options)
        return Case([], lambda: dict(zip(_GRADIENTS, gradients, strict=True)))
    forward = ops.flash_attn_varlen_func if p.ragged else ops.flash_attn_func
    o = forward(*(arrays[name] for name in "qkv"), **options)
    return Case([], lambda: {"o": o})


def _aiter(checkouts: Checkouts, target: str, p: Layer, inputs: Arrays) -> Case:
    if p.window >= 0:
        raise Unavailable("AITER's assembly has no window in the forward")
    return attention_case(target, checkouts["aiter"] / "hsa", p, inputs)


def _moonmath(checkouts: Checkouts, target: str, p: Layer, inputs: Arrays) -> Case:
    if target != "gfx942":
        raise Unavailable("MoonMath is for gfx942")
    return moonmath_case(checkouts["moonmath"], p, inputs)


def _is_plain(p: Layer) -> bool:
    is_square = p.query_lengths == p.key_lengths and not p.query_lengths[0] % 256
    return is_square and not (p.backward or p.ragged or p.window >= 0 or p.dim != p.value_dim)


def _flydsl(checkouts: Checkouts, target: str, p: Layer, inputs: Arrays) -> Case:
    if not _is_plain(p) or p.dim > 128:
        raise Unavailable("no FlyDSL kernel is set up for this")
    sizes = p.dim, p.batch, p.heads, p.kv_heads, p.query_lengths[0]
    return FlyDsl(target, checkouts["flydsl"])(Attention(False, p.causal, *sizes, p.rounding), inputs)


def _results(**tensors: Any) -> Case:
    return Case([], lambda: {name: each.float().numpy() for name, each in tensors.items()})


def _gluon(checkouts: Checkouts, p: Layer, inputs: Arrays) -> Case:
    if not _is_plain(p) or p.causal or p.dim != 128:
        raise Unavailable("the tutorial has no such kernel")
    folder = checkouts["gluon"] / "kernels" / "attention"
    tutorial = script(folder / "fmha_v3.py", folder)
    metadata, o = tutorial.MetaData(p.scale), tensor(np.zeros_like(inputs["q"]))
    metadata.layout, metadata.max_seqlens_q, metadata.max_seqlens_k = "bshd", *p.query_lengths[:1] * 2
    tutorial.run_gluon_attention(*(tensor(inputs[name]) for name in "qkv"), o, metadata)
    return _results(o=o)


def _mha(checkouts: Checkouts, p: Layer, inputs: Arrays) -> Case:
    """AITER's Triton kernels, in the configurations that it has tuned."""
    mha = aiter_module(checkouts["aiter"], "attention.mha")
    t = {name: tensor(array[0] if p.ragged else array) for name, array in inputs.items()}
    packing = {name: tensor(each) if "cu_" in name else each for name, each in _packing(p).items()}
    if p.backward:
        gradients = {name: t[name[1]].new_zeros(t[name[1]].shape) for name in _GRADIENTS}
        packing |= {} if p.ragged else {"cu_seqlens_q": None, "cu_seqlens_k": None}
        saved = (t["do"], t["q"], t["k"], t["v"], t["o"], t["lse"].T.contiguous() if p.ragged else t["lse"])
        mha.flash_attn_onekernel_backward(
            *saved, *gradients.values(), None, p.scale, None, p.causal, **packing, dropout_p=0.0
        )
        return _results(**gradients)
    options = {"causal": p.causal, "window_size": (p.window, -1)}
    if p.ragged:
        return _results(o=mha.flash_attn_varlen_func(t["q"], t["k"], t["v"], **packing, **options))
    if p.query_lengths[0] > 1:
        return _results(o=mha.flash_attn_func(t["q"], t["k"], t["v"], **options))
    lengths = tensor(np.int32(p.key_lengths))
    return _results(
        o=mha.flash_attn_with_kvcache(t["q"], *_caches(p, inputs), cache_seqlens=lengths, **options)
    )


def _caches(p: Layer, inputs: Arrays) -> Iterator[Any]:
    """K and V with room for more tokens in each sequence, which decoding kernels read."""
    shape = p.batch, -(-max(p.key_lengths) // _CACHE_STEP) * _CACHE_STEP, p.kv_heads, p.dim
    for name in "kv":
        cache, tokens = np.zeros(shape, inputs[name].dtype), inputs[name].reshape(-1, *shape[2:])
        for sequence, own in enumerate(np.split(tokens, p.starts()[1][1:-1])):
            cache[sequence, : len(own)] = own
        yield tensor(cache)


def _paged(checkouts: Checkouts, p: Layer, inputs: Arrays) -> Case:
    """AITER's `unified_attention`, which vLLM serves with. Each sequence's pages lie in order."""
    if p.backward or not p.causal or p.dim != p.value_dim:
        raise Unavailable("it is for causal inference only")
    unified = aiter_module(checkouts["aiter"], "attention.unified_attention").unified_attention
    k, v = (cache.view(-1, _PAGE, p.kv_heads, p.dim) for cache in _caches(p, inputs))
    q, (query_starts, key_starts) = tensor(inputs["q"]).flatten(0, 1), p.starts()
    o, table = q.new_zeros(q.shape), np.arange(len(k), dtype=np.int32).reshape(p.batch, -1)
    unified(
        q,
        k,
        v,
        o,
        cu_seqlens_q=tensor(query_starts),
        max_seqlen_q=max(p.query_lengths),
        seqused_k=tensor(np.diff(key_starts)),
        max_seqlen_k=max(p.key_lengths),
        softmax_scale=p.scale,
        causal=True,
        window_size=(p.window, 0 if p.window >= 0 else -1),
        block_table=tensor(table),
        softcap=0,
        **dict.fromkeys(("q_descale", "k_descale", "v_descale")),
    )
    return _results(o=o)
