"""`flex_attention`: attention with the user's own functions of scores and positions."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from wavec.errors import Unsupported
from wavec.ops.attention import heads_first, in_order_of_memory
from wavec.ops.dispatch import call, number, shape_of
from wavec.ops.naming import named
from wavec.ops.purity import state_of
from wavec.ops.tracing import Tracer
from wavec.plans.buffers import Tensor, library_of
from wavec.plans.records.attention import FlexForward
from wavec.plans.records.attention.shapes import KEY_LISTS, QUERY_LISTS, AttentionOptions
from wavec.references.traces import CAPTURED

_ONE_BLOCK = 1 << 30  # torch's size of a block for a mask that hides none
_IDENTITY = "score float"
_MOST_TEXTS = 1024

_texts: dict[Hashable, str] = {}  # of the mods whose state is known


@named(q="query", k="key", v="value")
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    *,
    sinks: Tensor | None = None,
    deterministic: bool = False,
    rounding: str = "nearest_even",
) -> Any:
    """As in `torch.nn.attention.flex_attention`: `[batch, heads, tokens, dim]`, with torch's `BlockMask`."""
    q, k, v = shape_of(query), shape_of(key), shape_of(value)
    if not len(q) == len(k) == len(v) == 4:
        raise Unsupported(
            f"flex_attention: query, key and value must have 4 axes, not shapes {q}, {k} and {v}"
        )
    if q[1] != k[1] and not enable_gqa:
        raise Unsupported(f"flex_attention: {q[1]} query heads and {k[1]} key heads need enable_gqa=True")
    if k[0] == v[0] == 1 != q[0]:
        key, value = (library_of(each).broadcast_to(each, (q[0], *each.shape[1:])) for each in (key, value))
    inputs = {"q": query, "k": key, "v": value, "sinks": sinks}
    scale = None if scale is None else number("scale", scale)
    library = library_of(query)
    is_compiling = library is not np and library.compiler.is_compiling()
    trace = library.compiler.disable(_trace) if is_compiling else _trace
    mods, tensors = trace(query, key, score_mod, block_mask)
    options = AttentionOptions("bhsd", scale, rounding=rounding, deterministic=bool(deterministic), **mods)
    inputs, options = in_order_of_memory(inputs | tensors, options)
    out, lse = call(FlexForward, options, inputs)
    return (heads_first(out, options), lse) if return_lse else heads_first(out, options)


def _trace(query: Tensor, key: Tensor, score_mod: Any, mask: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and the inputs that stand for the mods and the block mask."""
    options: dict[str, Any]
    inputs: dict[str, Any]
    tracer, options, inputs = Tracer(query), {}, {}
    if score_mod is not None and (text := _text(tracer, "score_mod", score_mod)) != _IDENTITY:
        options["score_mod"] = text
    if mask is not None:
        if not hasattr(mask, "kv_indices"):
            raise Unsupported(f"flex_attention: block_mask must be a BlockMask, not {type(mask).__name__}")
        if (text := _text(tracer, "mask_mod", mask.mask_mod)) != "constant bool 1":
            options["mask_mod"] = text
    if mask is not None and min(mask.BLOCK_SIZE) < _ONE_BLOCK:
        if tuple(mask.seq_lengths) != (lengths := (query.shape[2], key.shape[2])):
            raise Unsupported(
                f"flex_attention: block_mask is for the lengths {mask.seq_lengths}, not {lengths}"
            )
        options["block_queries"], options["block_keys"] = mask.BLOCK_SIZE
        inputs = {name: getattr(mask, name) for name in (*KEY_LISTS, *QUERY_LISTS)}
    # torch lets a scalar on the host meet tensors on a GPU.
    captured = [
        each if each.ndim or isinstance(each, np.ndarray) else each.to(query.device)
        for each in tracer.captured
    ]
    return options, inputs | dict(zip(CAPTURED, captured, strict=False))


def _text(tracer: Tracer, role: str, mod: Any) -> str:
    """Tracing takes several times as long as the rest of a call."""
    if (state := state_of(mod)) is None:
        return tracer.trace(role, mod)
    key = role, state, tracer.library is np or (tracer.library.is_grad_enabled(),)
    if (text := _texts.get(key)) is None:
        text = tracer.trace(role, mod)
        if len(_texts) >= _MOST_TEXTS:
            _texts.clear()
        if not tracer.captured:  # as it would a tensor that the mod has made
            _texts[key] = text
    return text
