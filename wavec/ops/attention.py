"""Attention, with the interfaces of torch and of the `flash_attn` package."""

import math
from typing import Any, TypedDict, Unpack

import numpy as np

from wavec.errors import Unsupported
from wavec.ops.dispatch import call, constant, integer, number, shape_of
from wavec.ops.kvcache import serve_varlen, without_vllm_names
from wavec.ops.naming import named
from wavec.plans.buffers import Tensor, library_of
from wavec.plans.records.attention import AttentionBackward, AttentionForward
from wavec.plans.records.attention.shapes import DESCALES, AttentionOptions


class Extras(TypedDict, total=False):
    """The keywords that every attention function takes beyond those of its model."""

    seed: int | Tensor | None  # of dropout, by value or as one int64 beside the inputs
    offset: int | Tensor | None
    rounding: str  # of bfloat16: nearest_even, nearest_away or toward_zero
    atomic32: bool  # False adds dq up in 16 bits, in place
    bottom_right: bool  # the corner that the causal diagonal passes through
    sinks: Tensor | None  # a logit for each query head, which joins the softmax's sum and has no value
    q_descale: float | Tensor | None  # of FP8 inputs; broadcasts to [batch, key heads]
    k_descale: float | Tensor | None
    v_descale: float | Tensor | None


@named(q="query", k="key", v="value", mask="attn_mask")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    deterministic: bool = False,
    **extras: Unpack[Extras],
) -> Tensor:
    """As in `torch.nn.functional`: `[..., heads, tokens, dim]`, and causal from the top left."""
    q, k, v = shape_of(query), shape_of(key), shape_of(value)
    outer = None
    if _is_causal_bias(attn_mask):
        extras["bottom_right"] = _is_bottom_right(attn_mask, q, k)
        attn_mask, is_causal = None, True
    is_plain = len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and k[1] == v[1]
    if not (is_plain and (enable_gqa or q[1] == k[1])):
        outer, query, key, value, attn_mask = _as_four_axes(query, key, value, attn_mask, enable_gqa)
    inputs = {"q": query, "k": key, "v": value, "mask": attn_mask}
    options = _options("bhsd", dropout_p, scale, is_causal, (-1, -1), 0.0, deterministic, extras)
    if not len(q) == len(k) == len(v) == 4 or _torch_would_be_contiguous(inputs, options):
        out = _forward(inputs, options, extras)
        return out if outer is None else out.reshape((*outer, *out.shape[2:]))
    inputs, options = in_order_of_memory(inputs, options)
    return heads_first(_forward(inputs, options, extras), options)


@named(mask="attn_mask")
def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    attn_mask: Tensor | None = None,
    **extras: Unpack[Extras],
) -> Any:
    """As in `flash_attn`: `[batch, tokens, heads, dim]`, with the causal diagonal to the bottom right.

    With `return_attn_probs`, the result is `(out, lse, probs)`; `probs` is empty without dropout.
    """
    inputs = {"q": q, "k": k, "v": v, "mask": attn_mask, "alibi_slopes": alibi_slopes}
    options = _options("bshd", dropout_p, softmax_scale, causal, window_size, softcap, deterministic, extras)
    return _forward(inputs, options, extras, return_attn_probs)


@named(mask="attn_mask", k_cache="k", v_cache="v", cache_seqlens="seqused_k", into="out")
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | None = None,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    attn_mask: Tensor | None = None,
    seqused_k: Tensor | None = None,
    out: Tensor | None = None,
    num_splits: int = 0,
    **keywords: Any,
) -> Any:
    """As `flash_attn_func`, on sequences packed end to end into `[tokens, heads, dim]`.

    With `block_table`, k and v are pages. Further keywords are `Extras`, `return_softmax_lse` and vLLM's.
    """
    extras: Any = keywords and without_vllm_names(keywords)
    with_lse = extras.pop("return_softmax_lse", False)
    inputs = {"q": q, "k": k, "v": v, "mask": attn_mask, "alibi_slopes": alibi_slopes}
    inputs |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    longest: Any = max_seqlen_q, max_seqlen_k
    window = (-1, -1) if window_size is None else window_size
    options = _options(
        "shd", dropout_p, softmax_scale, causal, window, softcap, deterministic, extras, longest
    )
    if block_table is not None or seqused_k is not None or out is not None or num_splits:
        inputs |= {"block_table": block_table, "cache_seqlens": seqused_k, "into": out}
        results = serve_varlen(inputs, options, extras, num_splits)
        everything = (*results, constant(0, q, (0,))) if return_attn_probs else results
        return everything if return_attn_probs or with_lse else results[0]
    results = _forward(inputs, options, extras, return_attn_probs or with_lse)
    return results[:2] if with_lse and not return_attn_probs else results


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **keywords: Any) -> Any:
    """`flash_attn_func` of `[batch, tokens, 3, heads, dim]`."""
    return flash_attn_func(*_unpacked("qkv", qkv, 5), *args, **keywords)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **keywords: Any) -> Any:
    """`flash_attn_func` with keys and values as `[batch, tokens, 2, heads, dim]`."""
    return flash_attn_func(q, *_unpacked("kv", kv, 5), *args, **keywords)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **keywords: Any
) -> Any:
    """`flash_attn_varlen_func` of `[tokens, 3, heads, dim]`."""
    q, k, v = _unpacked("qkv", qkv, 4)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **keywords)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **keywords: Any) -> Any:
    """`flash_attn_varlen_func` with keys and values as `[tokens, 2, heads, dim]`."""
    return flash_attn_varlen_func(q, *_unpacked("kv", kv, 4), *args, **keywords)


@named(mask="attn_mask", out="o")
def attention_backward(
    do: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    *,
    attn_mask: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    mask_gradient: bool = False,
    **extras: Unpack[Extras],
) -> tuple[Tensor, ...]:
    """`dq, dk, dv` of `flash_attn_func`, or with `cu_seqlens` of `flash_attn_varlen_func`.

    The gradient of `sinks` follows if they are given, and then with `mask_gradient` that of `attn_mask`.
    """
    layout, longest = "bshd", (0, 0)
    if cu_seqlens_q is not None:
        if max_seqlen_q is None or max_seqlen_k is None:
            raise Unsupported("attention_backward: cu_seqlens need max_seqlen_q and max_seqlen_k")
        layout, longest = "shd", (max_seqlen_q, max_seqlen_k)
    inputs = {"q": q, "k": k, "v": v, "do": do, "out": o, "lse": lse, "mask": attn_mask}
    inputs |= {"alibi_slopes": alibi_slopes, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    options = _options(
        layout, dropout_p, softmax_scale, causal, window_size, softcap, deterministic, extras, longest
    )
    _add_extras(inputs, options, extras)
    options = options._replace(mask_gradient=True) if mask_gradient else options
    return tuple(call(AttentionBackward, options, inputs))


def in_order_of_memory(inputs: dict[str, Any], options: AttentionOptions) -> tuple[Any, AttentionOptions]:
    """`bhsd` inputs with their axes ordered as q's strides are, so that the output's will be too."""
    if isinstance(q := inputs["q"], np.ndarray):
        return inputs, options
    strides, order = q.stride(), [0, 1, 2]
    for left in (0, 1, 0):  # a sort that torch.compile follows with symbolic strides
        if 0 < strides[order[left]] < strides[order[left + 1]]:
            order[left], order[left + 1] = order[left + 1], order[left]
    if order == [0, 1, 2]:
        return inputs, options
    permuted = {name: inputs[name].permute(*order, 3) for name in "qkv"}
    return inputs | permuted, options._replace(layout="".join("bhs"[axis] for axis in order) + "d")


def heads_first(out: Tensor, options: AttentionOptions) -> Tensor:
    return out if options.layout == "bhsd" else out.permute(*[options.layout.index(axis) for axis in "bhsd"])


def _torch_would_be_contiguous(inputs: dict[str, Any], options: AttentionOptions) -> bool:
    """torch's fused kernels follow the strides of q. For these problems, it has none."""
    q, k, v, mask = (inputs[name] for name in ("q", "k", "v", "mask"))
    if np in map(library_of, (q, k, v)) or q.stride(3) != 1:
        return True
    learns_mask = getattr(mask, "requires_grad", False)
    return bool(q.is_cpu and (options.dropout_p or q.shape[3] != v.shape[3] or learns_mask))


def _unpacked(name: str, packed: Tensor, rank: int) -> tuple[Tensor, ...]:
    if len(shape := shape_of(packed)) != rank or shape[-3] != len(name):
        wanted = f"{rank} axes, the last of them [{len(name)}, heads, dim]"
        raise Unsupported(f"attention: {name} must have {wanted}, not shape {tuple(shape)}")
    return tuple(np.moveaxis(packed, -3, 0) if isinstance(packed, np.ndarray) else packed.unbind(-3))


def _options(
    layout: str,
    dropout_p: float,
    scale: float | None,
    causal: bool,
    window: tuple[int, int],
    softcap: float,
    deterministic: bool,
    extras: Extras,
    longest: tuple[int, int] = (0, 0),
) -> AttentionOptions:
    try:
        left, right = window
        return AttentionOptions(
            layout,
            None if scale is None else number("scale", scale),
            int(left),
            0 if causal else int(right),
            bool(extras.get("bottom_right", layout != "bhsd")),
            number("softcap", softcap),
            number("dropout_p", dropout_p),
            integer(longest[0]),
            integer(longest[1]),
            extras.get("rounding", "nearest_even"),
            bool(extras.get("atomic32", True)),
            bool(deterministic),
        )
    except (TypeError, ValueError, OverflowError) as error:
        wanted = "max_seqlen must be an integer, and window_size a pair of them"
        raise Unsupported(f"attention: {wanted} ({error})") from None


def _is_causal_bias(mask: Any) -> bool:
    """torch's `causal_upper_left` and `causal_lower_right` give tensors whose elements mean nothing."""
    return mask is not None and any(kind.__name__ == "CausalBias" for kind in type(mask).__mro__)


def _is_bottom_right(bias: Any, q: tuple[int, ...], k: tuple[int, ...]) -> bool:
    lengths = bias.seq_len_q, bias.seq_len_kv
    if lengths != (*q[-2:-1], *k[-2:-1]):
        raise Unsupported(f"attention: a causal bias of lengths {lengths} does not fit shapes {q} and {k}")
    return bool(bias.variant.name == "LOWER_RIGHT")


def _add_extras(inputs: dict[str, Any], options: AttentionOptions, extras: Any) -> None:
    if _is_causal_bias(inputs["mask"]):
        raise Unsupported("attention: only scaled_dot_product_attention takes a causal bias; use causal=True")
    for name, value in extras.items():
        if name not in Extras.__annotations__:
            raise TypeError(f"attention got an unexpected keyword argument {name!r}")
        if name == "sinks":
            inputs[name] = value
        elif name in DESCALES:
            inputs[name] = constant(value, inputs["q"])
    if options.dropout_p:
        offset = extras.get("offset")
        inputs["seed"], inputs["offset"] = _word(extras.get("seed")), _word(0 if offset is None else offset)


def _forward(
    inputs: dict[str, Any], options: AttentionOptions, extras: Extras, everything: bool = False
) -> Any:
    q = inputs["q"]
    if options.dropout_p or extras or inputs["mask"] is not None:
        _add_extras(inputs, options, extras)
    if options.dropout_p and inputs["seed"] is None:
        inputs["seed"] = _draw_seed(q)
    if not everything:
        return call(AttentionForward, options, inputs)[0]
    if options.dropout_p:
        return tuple(call(AttentionForward, options._replace(probabilities=True), inputs))
    return *call(AttentionForward, options, inputs), constant(0, q, (0,))


def _word(value: Any) -> Any:
    """A seed or offset as a signed 64-bit number, which is how torch carries it."""
    if not isinstance(value, (int, np.integer)):
        return value
    value = int(value)
    if not -(2**63) <= value < 2**64:
        raise Unsupported(f"attention: the seed and offset must fit in 64 bits, and {value} does not")
    return value if value < 2**63 else value - 2**64


def _draw_seed(like: Tensor) -> Any:
    """From the global generator of the inputs' library. On a GPU it stays there, so graphs can capture it."""
    library = library_of(like)
    if library is np:
        return int(np.random.randint(2**63, dtype=np.int64))
    return library.randint(2**63 - 1, (1,), device=like.device)


def _as_four_axes(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool
) -> tuple[tuple[int, ...], Tensor, Tensor, Tensor, Tensor | None]:
    """Broadcast as torch does, and merge the batch axes. The first result is the output's outer shape."""
    library, tensors = library_of(query), (query, key, value)
    shapes = [tuple(tensor.shape) for tensor in tensors]
    rank = max(len(shape) for shape in shapes)
    if min(len(shape) for shape in shapes) < 2:
        raise Unsupported(f"attention: query, key and value need two axes or more, not shapes {shapes}")
    padded = [(1,) * (max(rank, 4) - len(shape)) + shape for shape in shapes]
    outer = []
    for axis in range(len(padded[0]) - 2):
        sizes = [shape[axis] for shape in padded]
        size = ([length for length in sizes if length != 1] or [1])[0]
        shared = grouped and axis == len(padded[0]) - 3
        if any(
            length not in (1, size) and not (shared and length and size % length == 0) for length in sizes
        ):
            hint = (
                "; key heads must divide query heads" if grouped else "; grouped heads need enable_gqa=True"
            )
            raise Unsupported(f"attention: query, key and value of shapes {shapes} do not broadcast{hint}")
        outer.append(size)
    batch, heads = tuple(outer[:-1]), outer[-1]
    kv_heads = padded[1][-3] if padded[1][-3] == padded[2][-3] else heads

    def spread(tensor: Tensor, shape: tuple[int, ...], count: int) -> Tensor:
        found, matrix = shape[-3], shape[-2:]
        tensor = tensor.reshape((*shape[:-2], 1, *matrix))
        tensor = library.broadcast_to(tensor, (*batch, found, count // max(found, 1), *matrix))
        return tensor.reshape((math.prod(batch), count, *matrix))

    if mask is not None and len(batch) > 1 and len(shape_of(mask)) > 3:
        shape = (1,) * (rank - mask.ndim) + tuple(mask.shape)
        if len(shape) > rank or any(size not in (1, full) for size, full in zip(shape, batch, strict=False)):
            raise Unsupported(f"attention: attn_mask {tuple(mask.shape)} does not broadcast to batch {batch}")
        mask = spread(mask, shape, shape[-3])
    query, key, value = (
        spread(*each) for each in zip(tensors, padded, (heads, kv_heads, kv_heads), strict=True)
    )
    return tuple(outer[len(outer) + 2 - rank :]), query, key, value, mask
