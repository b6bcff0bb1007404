"""Attention to a cache of keys and values, as `flash_attn` offers it and as vLLM calls it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wavec.errors import Unsupported
from wavec.ops.dispatch import call, constant, integer, number, shape_of
from wavec.ops.naming import named
from wavec.plans.buffers import Tensor
from wavec.plans.records.attention.kvcache import AttentionWithCache, CacheOptions
from wavec.plans.records.attention.shapes import DESCALES, AttentionOptions

# vLLM's keywords for the varlen call. These only steer other kernels, and change no result.
_HINTS = ("fa_version", "scheduler_metadata", "min_seqlen_q", "aux_tensor_leading_dims")
_OTHER_NAMES = {"s_aux": "sinks", "sink_ptr": "sinks", "return_lse": "return_softmax_lse"}
# These ask for what wavec does not compute, unless they have these values.
_UNUSED = dict.fromkeys(("q_v", "output_scale", "cp_tot_seqused_k", "mask_mod", "block_sparse_tensors"))
_UNUSED |= dict.fromkeys(("aux_tensors", "dynamic_causal", "gather_kv_indices", "gather_kv_valid_length"))
_UNUSED |= {"cp_world_size": 1, "cp_rank": 0}


@named(into="out")
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    sinks: Tensor | None = None,
    q_descale: float | Tensor | None = None,
    k_descale: float | Tensor | None = None,
    v_descale: float | Tensor | None = None,
    rounding: str = "nearest_even",
    out: Tensor | None = None,
) -> Any:
    """As in `flash_attn`: writes `k` and `v` into the caches at `cache_seqlens`, and attends to them all."""
    try:
        left, right = window_size
        scale = None if softmax_scale is None else number("softmax_scale", softmax_scale)
        numbers = scale, int(left), 0 if causal else int(right), number("softcap", softcap)
        splits = int(num_splits)
    except (TypeError, ValueError, OverflowError) as error:
        wanted = "num_splits must be an integer, and window_size a pair of them"
        raise Unsupported(f"attention: {wanted} ({error})") from None
    if isinstance(cache_seqlens, int | np.integer):
        cache_seqlens = _checked_length(integer(cache_seqlens), k, k_cache, block_table)
    inputs = {
        "q": q,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "k": k,
        "v": v,
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "cache_seqlens": cache_seqlens,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
        "block_table": block_table,
        "alibi_slopes": alibi_slopes,
        "sinks": sinks,
        "q_descale": constant(q_descale, q),
        "k_descale": constant(k_descale, q),
        "v_descale": constant(v_descale, q),
        "into": out,
    }
    options = CacheOptions(*numbers, rounding, 0, 0, splits, 0, bool(rotary_interleaved))
    return _attend(options, inputs, return_softmax_lse)


def without_vllm_names(keywords: dict[str, Any]) -> dict[str, Any]:
    """The further keywords of a varlen call, in wavec's words."""
    known: dict[str, Any] = {}
    for name, value in keywords.items():
        if name in _UNUSED:
            if value is not _UNUSED[name] and not (type(value) is int and value == _UNUSED[name]):
                raise Unsupported(f"flash_attn_varlen_func: {name} is not supported")
        elif name not in _HINTS and value is not None:
            own = _OTHER_NAMES.get(name, name)
            if known.setdefault(own, value) is not value:
                raise Unsupported(f"flash_attn_varlen_func: {own} is given twice, the second time as {name}")
    return known


def serve_varlen(
    inputs: dict[str, Any], options: AttentionOptions, extras: Mapping[str, Any], splits: int
) -> Any:
    """`out, lse` of `flash_attn_varlen_func` with a `block_table`, `seqused_k`, `num_splits` or `out`."""
    refused = [name for name in extras if name not in ("sinks", "rounding", "bottom_right", *DESCALES)]
    refused += ["attn_mask"] * (inputs.pop("mask") is not None) + ["dropout_p"] * bool(options.dropout_p)
    if refused or not options.bottom_right:
        raise Unsupported(
            "flash_attn_varlen_func: block_table, seqused_k, num_splits and out cannot be combined with "
            f"{', '.join(refused) or 'bottom_right=False'}"
        )
    if inputs["cu_seqlens_q"] is None or (inputs["cu_seqlens_k"] is None and inputs["cache_seqlens"] is None):
        raise Unsupported(
            "flash_attn_varlen_func: cu_seqlens_q, and cu_seqlens_k or seqused_k, must be given"
        )
    inputs["k_cache"], inputs["v_cache"] = inputs.pop("k"), inputs.pop("v")
    inputs["sinks"] = extras.get("sinks")
    for name in DESCALES:
        inputs[name] = constant(extras.get(name), inputs["q"])
    # A plan is kept for each set of options, and this one grows with every step of decoding.
    keys_about = 1 << options.max_seqlen_k.bit_length() if type(options.max_seqlen_k) is int else 0
    window, longest = (options.window_left, options.window_right), (options.max_seqlen_q, keys_about)
    served = CacheOptions(
        options.scale, *window, options.softcap, options.rounding, *longest, integer(splits)
    )
    return _attend(served, inputs, True)


def _attend(options: CacheOptions, inputs: Mapping[str, Any], with_lse: bool) -> Any:
    out, lse = call(AttentionWithCache, options, inputs)
    out = out if inputs["into"] is None else inputs["into"]
    return (out, lse) if with_lse else out


def _checked_length(length: int, k: Any, k_cache: Any, block_table: Any) -> int:
    """A length on the host can be checked on any back end. Shapes that make no sense are left to the op."""
    new, cache = (() if each is None else shape_of(each) for each in (k, k_cache))
    pages = (0, 1) if block_table is None else shape_of(block_table)
    if (len(cache), len(pages)) == (4, 2):
        room = cache[1] * pages[1] - (new[1] if len(new) == 4 else 0)
        if not 0 <= length <= room:
            raise Unsupported(
                f"flash_attn_with_kvcache: cache_seqlens must be from 0 to {room}, not {length}"
            )
    return length
