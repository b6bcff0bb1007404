"""Which keys each query sees, in the terms of the attention functions: a window, padding and packing."""

from typing import NamedTuple

import torch
from torch import Tensor

from wavec.integrations.transformers.conditions import UNBOUNDED


class Sequences(NamedTuple):
    """The arguments of `flash_attn_varlen_func`, for a batch whose rows are laid end to end."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int
    max_seqlen_k: int


class Pattern(NamedTuple):
    window: tuple[int, int] = (UNBOUNDED, UNBOUNDED)
    bottom_right: bool = True
    sequences: Sequences | None = None
    real_keys: Tensor | None = None  # [batch, keys], false at padding
    kept_keys: Tensor | None = None  # with padding and `sequences`, the places of the real keys
    keeps_positions: bool = True  # whether each token has the same place in its sequence as in its row


def packed(window: tuple[int, int], sequence_ids: Tensor) -> Pattern:
    """`sequence_ids` is `[batch, tokens]`, and changes where a sequence starts."""
    starts = sequence_ids.diff(prepend=sequence_ids[:, :1] - 1) != 0
    bounds = torch.cat([starts.flatten(), starts.new_ones(1)]).nonzero()[:, 0].int()
    places = torch.arange(starts.shape[1], device=starts.device)
    longest = (places - (places * starts).cummax(1).values).max().item() + 1
    return Pattern(window, sequences=Sequences(bounds, bounds, longest, longest), keeps_positions=False)


def padded(window: tuple[int, int], real: Tensor, queries: int) -> Pattern:
    """Leaves out the padding among the keys, where that moves no diagonal. All the queries stay."""
    batch, keys = real.shape
    if torch.compiler.is_compiling():  # a graph cannot depend on where the padding is
        return Pattern(window, real_keys=real)
    counts, steps = real.sum(1), real.int().diff()
    rises, falls, fewest, most = torch.stack(
        [(steps > 0).any(), (steps < 0).any(), *counts.aminmax()]
    ).tolist()
    if fewest == keys:
        return Pattern(window)
    has_diagonal = window != (UNBOUNDED, UNBOUNDED)
    from_the_top = not rises and (queries == keys or not has_diagonal)
    # For one query, copying the keys would take longer than attending to them.
    if queries == 1 or (has_diagonal and falls and not from_the_top):
        return Pattern(window, real_keys=real)
    rows = torch.arange(batch + 1, dtype=torch.int32, device=real.device)
    bounds = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    sequences = Sequences(rows * queries, bounds, queries, most)
    return Pattern(window, not from_the_top, sequences, real, real.nonzero().T, from_the_top)
