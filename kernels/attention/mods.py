"""The hook for scores and masks, and the library's own users of it.

A score mod is a function `(scores, at) -> scores` of a tile of scaled scores and its `Positions`. It computes
element-wise, so that the backward can differentiate it. A mask mod is `(at) -> bools`: true attends.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import wavec.lang as wl


class Positions(NamedTuple):
    """Where a tile of scores lies. It may reach past the last query and the last key."""

    batch: Any
    head: Any
    queries: Any  # the lengths of this sequence
    keys: Any
    tokens: Any = None  # a column of queries, where a tile has several heads; `head` is then one too
    reads: Any = None  # a list, to which a mod adds each tile that needs a gradient, after the place for that
    row: Any = 0
    column: Any = 0
    shape: tuple[int, ...] = ()
    by_key: bool = False  # whether a thread holds many queries of few keys, and not the reverse

    @property
    def offset(self) -> Any:
        """Counts along the axis of which a thread holds many elements."""
        return wl.iota((self.shape[0], 1), 0) if self.by_key else wl.iota((1, self.shape[1]), 1)

    @property
    def query(self) -> Any:
        return wl.iota((self.shape[0], 1), 0) + self.row if self.tokens is None else self.tokens

    @property
    def key(self) -> Any:
        return wl.iota((1, self.shape[1]), 1) + self.column

    def load(self, tensor: wl.View) -> wl.Tile:
        """This tile of a `[heads, queries, keys]` tensor."""
        if self.tokens is None:
            return wl.load(tensor[self.head].tile(self.row, self.column, self.shape))
        head, query = (each.reshape(self.shape[:1]) for each in (self.head, self.tokens))
        return wl.load(tensor.tile(head, query, self.column, self.shape))


ScoreMod = Callable[[Any, Positions], Any]
MaskMod = Callable[[Positions], Any]


def soft_cap(cap: wl.Tile, fast: bool) -> ScoreMod:
    inverse = 1.0 / cap
    return lambda scores, at: wl.tanh(scores * inverse, fast=fast) * cap


def alibi(slope: wl.Tile) -> ScoreMod:
    def bias(scores: Any, at: Positions) -> Any:
        # Distances are counted from the tile's corner, since float32 would round the positions themselves.
        diagonal = (at.query + (at.keys - at.queries - at.column)).to(wl.f32)
        return scores - slope * abs(diagonal - wl.iota((1, at.shape[1]), 1).to(wl.f32))

    return bias


def additive_mask(mask: wl.View) -> ScoreMod:
    return lambda scores, at: scores + at.load(mask).to(wl.f32)


def boolean_mask(mask: wl.View) -> MaskMod:
    return lambda at: at.load(mask)
