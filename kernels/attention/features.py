"""The arguments that every attention kernel shares, and what they mean for one head."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention import mods
from wavec.kernels.attention.bands import Band
from wavec.kernels.attention.blocks import BlockLists
from wavec.kernels.attention.dropout import Dropout
from wavec.kernels.attention.scores import Scoring
from wavec.kernels.attention.traced import Captured, replay
from wavec.references.dropout import COUNTERS_PER_HEAD

# These never make a launch recompile, whatever their lengths.
Statistic: Any = wl.Tensor[wl.f32, 3, wl.unaligned]  # a number for each query
PerHead: Any = wl.Tensor[2, wl.strided]
Integers: Any = wl.Tensor[1, wl.unaligned]

_MOST_STAGED_BITS = 16 * 1024  # in a row of keys and one of values


def tokens_of(tensor: wl.View, batch: Any, head: Any, bounds: wl.View | None) -> Any:
    """One head of one sequence. With `bounds`, the batch is packed end to end along the tokens."""
    return tensor[batch, head] if bounds is None else tensor[0, head, bounds[batch] : bounds[batch + 1]]


class Features(NamedTuple):
    scale: wl.f32
    captured: Captured
    blocks: BlockLists
    batches: wl.i32 = 1
    cu_seqlens_q: Integers | None = None
    cu_seqlens_k: Integers | None = None
    left: wl.i32 = -1  # the window's bounds; a negative one hides nothing
    right: wl.i32 = -1
    bottom_right: wl.bool_ = True
    cap: wl.f32 = 0.0
    mask: wl.Tensor[4] | None = None
    alibi_slopes: PerHead | None = None
    sinks: wl.Tensor[1, wl.unaligned] | None = None
    q_descale: PerHead | None = None
    k_descale: PerHead | None = None
    keep_threshold: wl.u32 = 255
    keep_scale: wl.f32 = 1.0
    seed: wl.u64 = 0
    offset: wl.u64 = 0
    seed_at: Integers | None = None  # in place of `seed`
    offset_at: Integers | None = None
    DIM: wl.Const = 128
    VALUE_DIM: wl.Const = 128
    BAND: wl.Const = "none"  # or "causal", which has no left bound, or "window"
    SOFTCAP: wl.Const = "none"  # or "small" or "large"
    SCORE_MOD: wl.Const = ""  # the text of a trace
    MASK_MOD: wl.Const = ""
    COARSE: wl.Const = False  # whether probabilities are rounded to 16 bits or fewer
    DROPOUT: wl.Const = False
    ROUNDING: wl.Const = "nearest_even"

    def by_query(self, batch: Any, head: Any, *tensors: wl.View | None) -> list[Any]:
        return [None if each is None else tokens_of(each, batch, head, self.cu_seqlens_q) for each in tensors]

    def by_key(self, batch: Any, kv_head: Any, *tensors: wl.View) -> list[Any]:
        return [tokens_of(each, batch, kv_head, self.cu_seqlens_k) for each in tensors]

    def scoring(
        self, batch: Any, head: Any, kv_head: Any, queries: Any, keys: Any, tokens: Any = None
    ) -> Scoring:
        """With `tokens`, a column, the rows of a tile are those queries, and `head` is a column too."""
        diagonal = wl.where(self.bottom_right, keys - queries, 0)
        low = wl.where(self.left < 0, -queries, diagonal - self.left) if self.BAND == "window" else None
        high = wl.where(self.right < 0, keys, diagonal + self.right) if self.BAND != "none" else None
        score_mods = [] if self.SOFTCAP == "none" else [mods.soft_cap(self.cap, self.SOFTCAP == "small")]
        score_mods += [] if self.alibi_slopes is None else [mods.alibi(self.alibi_slopes[batch, head])]
        mask_mods = []
        if self.mask is not None and self.mask.dtype is wl.bool_:
            mask_mods.append(mods.boolean_mask(self.mask[batch]))
        elif self.mask is not None:
            score_mods.append(mods.additive_mask(self.mask[batch]))
        if self.SCORE_MOD:
            score_mods.append(
                lambda scores, at: replay(self.SCORE_MOD, self.captured, at, scores, self.COARSE)
            )
        if self.MASK_MOD:
            mask_mods.append(lambda at: replay(self.MASK_MOD, self.captured, at))
        return Scoring(
            Band(queries, keys, low, high),
            None if self.blocks.partial_counts is None else self.blocks,
            self.scale * descale(self.q_descale, batch, kv_head) * descale(self.k_descale, batch, kv_head),
            mods.Positions(batch, head, queries, keys, tokens),
            score_mods,
            mask_mods,
            None if self.sinks is None else self.sinks[head].to(wl.f32),
        )

    def dropout(self, batch: Any, head: Any, heads: Any) -> Dropout | None:
        if not self.DROPOUT:
            return None
        seed = self.seed if self.seed_at is None else self.seed_at[0].bitcast(wl.u64)
        offset = self.offset if self.offset_at is None else self.offset_at[0].bitcast(wl.u64)
        offset += (batch * heads + head).to(wl.u64) * COUNTERS_PER_HEAD
        return Dropout(seed, offset, self.keep_threshold, self.keep_scale)

    def stage(self, window: wl.Window) -> wl.Tile:
        """Copies a tile into LDS, unless two of the narrowest would fill that."""
        is_huge = (
            window.dtype.bits * (self.DIM + self.VALUE_DIM) > _MOST_STAGED_BITS and wl.target() != "gfx950"
        )
        return wl.load(window) if is_huge else wl.stage(window)

    def narrowed(self, tile: Any, like: Any) -> Any:
        rounding = self.ROUNDING if like.dtype is wl.bf16 else "nearest_even"
        return tile.to(like.dtype, rounding=rounding, saturate=False)  # only probabilities become FP8


def descale(factors: wl.View | None, batch: Any, kv_head: Any) -> Any:
    return 1.0 if factors is None else factors[batch, kv_head]
