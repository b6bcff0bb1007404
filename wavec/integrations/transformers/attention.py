"""The attention function that transformers calls."""

from typing import Any

import torch
from torch import Tensor

from wavec import ops
from wavec.errors import Unsupported
from wavec.integrations.transformers.conditions import UNBOUNDED
from wavec.integrations.transformers.masks import LazyMask
from wavec.integrations.transformers.patterns import Pattern, Sequences

# Models hand all their keywords down to attention. These say nothing about it that the mask does not.
_IRRELEVANT = frozenset(
    (
        *("position_ids", "position_embeddings", "cache_position", "seq_idx", "token_type_ids"),
        *("use_cache", "return_dict", "logits_to_keep", "output_hidden_states", "output_router_logits"),
        *("labels", "shift_labels", "num_items_in_batch", "ignore_index"),
    )
)


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,  # the sinks
    position_bias: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    max_length_q: int | None = None,
    max_length_k: int | None = None,
    deterministic: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """It takes `[batch, heads, tokens, dim]`, and gives `[batch, tokens, heads, dim]`."""
    if others.get("output_attentions") is None:
        others["output_attentions"] = getattr(getattr(module, "config", None), "output_attentions", None)
    asked = [name for name, given in others.items() if given is not None and given is not False]
    if refused := [name for name in asked if name not in _IRRELEVANT]:
        raise _refusal(", ".join(refused))
    batch = max(len(query), len(key))  # learned queries have a batch of one
    q, k, v = (each.expand(batch, -1, -1, -1).transpose(1, 2) for each in (query, key, value))
    pattern = getattr(attention_mask, "wavec_pattern", None)
    if attention_mask is None:
        pattern = Pattern(_window(module, is_causal, sliding_window))
    elif pattern is not None and attention_mask.shape == (batch, 1, q.shape[1], k.shape[1]):
        attention_mask = None
    else:
        pattern = Pattern()
    lengths = cu_seq_lens_q, cu_seq_lens_k, max_length_q, max_length_k
    if any(each is not None for each in lengths):
        if attention_mask is not None or pattern.real_keys is not None:
            raise _refusal("cu_seq_lens_q beside padding or a dense mask")
        pattern = Pattern(pattern.window, sequences=_sequences(*lengths), keeps_positions=False)

    mask = _both(position_bias, attention_mask)
    if mask is not None and not pattern.keeps_positions:
        if pattern.real_keys is None:
            raise _refusal("position_bias on packed sequences")
        pattern = Pattern(pattern.window, real_keys=pattern.real_keys)
    options: dict[str, Any] = {"window_size": pattern.window, "bottom_right": pattern.bottom_right}
    options["softcap"] = softcap or 0.0
    options |= {"dropout_p": dropout, "softmax_scale": scaling, "deterministic": bool(deterministic)}
    options |= {} if s_aux is None else {"sinks": s_aux}
    if pattern.sequences is None:
        if pattern.real_keys is not None:
            mask = _both(mask, pattern.real_keys[:, None, None])
        return ops.flash_attn_func(q, k, v, attn_mask=mask, **options), None
    kept = pattern.kept_keys
    k, v = (each.flatten(0, 1) if kept is None else each[kept[0], kept[1]] for each in (k, v))
    if mask is not None and mask.shape[-1] != 1:
        mask = mask[..., : pattern.sequences.max_seqlen_k]
    out = ops.flash_attn_varlen_func(q.flatten(0, 1), k, v, *pattern.sequences, attn_mask=mask, **options)
    return out.unflatten(0, q.shape[:2]), None


def _refusal(what: str) -> Unsupported:
    return Unsupported(f'attn_implementation="wavec" cannot honour {what}: use "eager" for that')


def _window(module: Any, is_causal: bool | None, size: int | None) -> tuple[int, int]:
    """That of a model which builds no mask. transformers counts the query's own key in `size`."""
    causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
    if size is not None and not (isinstance(size, int) and size > 0):
        raise _refusal(f"sliding_window={size}")
    reach = UNBOUNDED if size is None else size - 1
    return reach, 0 if causal else reach


def _sequences(queries: Any, keys: Any, longest_q: Any, longest_k: Any) -> Sequences:
    if queries is None or keys is None:
        raise _refusal("packing without both cu_seq_lens_q and cu_seq_lens_k")
    if not (isinstance(queries, Tensor) and isinstance(keys, Tensor)):
        raise _refusal("cu_seq_lens_q and cu_seq_lens_k that are not tensors")
    queries, keys = queries.flatten().int(), keys.flatten().int()
    longest_q = queries.diff().max().item() if longest_q is None else longest_q
    longest_k = keys.diff().max().item() if longest_k is None else longest_k
    return Sequences(queries, keys, longest_q, longest_k)


def _both(bias: Tensor | None, mask: Tensor | None) -> Tensor | None:
    """`bias` is additive, and `mask` of either kind."""
    if isinstance(mask, LazyMask):
        mask = mask.dense()
    if bias is None or mask is None:
        return mask if bias is None else bias
    return bias.where(mask, -torch.inf) if mask.dtype == torch.bool else bias + mask
