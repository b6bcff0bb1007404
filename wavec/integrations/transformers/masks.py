"""The masks that models get under `attn_implementation="wavec"`.

Each is the additive mask of eager attention, and so serves any code of the model's own. It also carries its
`Pattern`, which is all that wavec's attention reads. Its elements are computed only if other code needs them.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from wavec.integrations.transformers import patterns
from wavec.integrations.transformers.conditions import UNBOUNDED, conditions_of
from wavec.integrations.transformers.patterns import Pattern
from wavec.runtime.torch_internals import map_tensors, tensor_without_data


class LazyMask(Tensor):  # type: ignore[misc]
    wavec_pattern: Pattern | None
    dense: Callable[[], Tensor]

    @classmethod
    def like(cls, shape: Any, dtype: Any, device: Any, pattern: Any, dense: Any) -> "LazyMask":
        mask: LazyMask = tensor_without_data(cls, shape, dtype, device)
        mask.wavec_pattern, mask.dense = pattern, dense
        return mask

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first = args[0]
        if op in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            return cls.like(first.shape, first.dtype, first.device, first.wavec_pattern, first.dense)

        def elements(mask: LazyMask) -> Tensor:
            mask.wavec_pattern = None  # the op may write to them, or give a view that is written later
            return mask.dense()

        args, kwargs = map_tensors(cls, elements, (args, kwargs or {}))
        return op(*args, **kwargs)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: Any = torch.float32,
    device: Any = "cpu",
    **others: Any,
) -> Tensor:
    sizes = batch_size, q_length, kv_length, q_offset, kv_offset
    others["allow_is_bidirectional_skip"] = False  # None would leave it to the module's `is_causal`
    dense = partial(
        masking_utils.eager_mask, *sizes, mask_function, attention_mask, dtype, device=device, **others
    )
    # transformers asks for `vmap` when a caller has added a function, which might do anything.
    pattern = None if others.get("use_vmap") else _pattern(*sizes, mask_function, attention_mask)
    if pattern is None:
        return dense()
    if torch.compiler.is_compiling():  # which drops the elements if nothing reads them
        mask = dense()
        mask.wavec_pattern = pattern
        return mask
    return LazyMask.like((batch_size, 1, q_length, kv_length), dtype, device, pattern, cache(dense))


def _pattern(
    batch: int, queries: int, keys: int, q_offset: Any, kv_offset: Any, function: Any, padding: Tensor | None
) -> Pattern | None:
    conditions = conditions_of(function)
    if conditions is None or 0 in (batch, queries, keys):
        return None
    if conditions.window != (UNBOUNDED, UNBOUNDED) and (  # a static cache has its length on the device
        isinstance(q_offset, Tensor) or q_offset + queries != kv_offset + keys
    ):
        return None
    if conditions.sequence_ids:
        is_plain = (
            padding is None and conditions.sequence_ids[0].shape == (batch, queries) and queries == keys
        )
        return patterns.packed(conditions.window, conditions.sequence_ids[0]) if is_plain else None
    if padding is None:
        return Pattern(conditions.window)
    if padding.ndim != 2 or len(padding) != batch:
        return None
    whole = masking_utils.prepare_padding_mask(padding, keys, kv_offset)
    return patterns.padded(conditions.window, whole[:, kv_offset : kv_offset + keys].bool(), queries)
