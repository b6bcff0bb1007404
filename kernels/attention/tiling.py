"""Which queries a workgroup takes, and which share of their keys."""

from typing import Any, NamedTuple

import wavec.lang as wl


class Rows(NamedTuple):
    """A tile of queries: `count` tokens from `first` on, each of several heads that share a key head."""

    batch: Any
    kv_head: Any
    first_head: Any
    first: Any
    count: Any
    head: Any  # a column, which is out of range in spare rows
    token: Any  # a column
    span: slice | None  # of this sequence, if the batch is packed end to end

    def of(self, tensor: wl.View) -> Any:
        """This sequence's part of a `[batch, heads, tokens, ...]` tensor."""
        return tensor[self.batch] if self.span is None else tensor[0, :, self.span]

    def window(self, tensor: wl.View, *columns: int, start: int = 0) -> Any:
        head, token = (each.reshape(each.shape[:1]) for each in (self.head, self.token))
        return self.of(tensor).tile(head, token, *[start for _ in columns], (*head.shape, *columns))


class Tiling(NamedTuple):
    """Tiles are numbered so that the longest under a causal mask come first.

    They come in sections of key heads, whose tiles run together and so share keys in L2. The key head changes
    fastest, which keeps it to one chiplet. The keys of the first tiles may be split among workgroups.
    """

    tiles: wl.i32  # in all
    token_tiles: wl.i32  # of one head: in a sequence, or in the whole batch if that is packed
    sequence_tiles: wl.i32  # of each sequence of a packed batch, or 0 if each has as many as it needs
    tile_tokens: wl.i32
    pack: wl.i32  # the heads in a tile
    packs: wl.i32  # of each key head
    kv_heads: wl.i32
    units: wl.i32  # key heads, times the batch unless it is packed
    section: wl.i32  # in units
    split_tiles: wl.i32
    splits: wl.i32

    def share(self) -> tuple[Any, Any, Any]:
        """This workgroup's tile, its split of the keys, and the number of splits."""
        number, parts = wl.workgroup(), self.split_tiles * self.splits
        tile, split, splits = number - parts + self.split_tiles, 0, 1
        if number < parts:
            (split, tile), splits = _divide(number, self.split_tiles), self.splits
        return tile, split, splits

    def rows(self, tile: Any, bounds: wl.View | None, count: int, start: Any = 0) -> Rows:
        """So many rows of a tile, from its row `start` on."""
        # Counting from the end puts a short section first, where it cannot leave the GPU idle.
        number, each = self.tiles - 1 - tile, self.token_tiles * self.packs
        unit, place = wl.grouped_tile(self.units, each, self.section, number)
        token_tile, pack = _divide(place, self.packs)
        if bounds is None:
            (batch, kv_head), span = _divide(unit, self.kv_heads), None
        else:
            (batch, token_tile), kv_head = self._find_sequence(token_tile, bounds), unit
            span = slice(bounds[batch], bounds[batch + 1])
        first_head, first = (kv_head * self.packs + pack) * self.pack, token_tile * self.tile_tokens
        row = wl.iota((count, 1), 0) + start
        token = ((row.to(wl.f32) + 0.5) * wl.rcp(self.pack.to(wl.f32))).to(wl.i32)  # a cheap `row // pack`
        head = wl.where(token < self.tile_tokens, first_head + row - token * self.pack, -1)
        return Rows(batch, kv_head, first_head, first, self.tile_tokens, head, first + token, span)

    def _find_sequence(self, tile: Any, bounds: wl.View) -> tuple[Any, Any]:
        """Sequence `b` starts at tile `bounds[b] // tile_tokens + b`, which leaves at most one tile empty."""
        if self.sequence_tiles > 0:
            return _divide(tile, self.sequence_tiles)
        low, high = 0, bounds.shape[0] - 1
        while high - low > 1:
            middle = (low + high) >> 1
            starts_later = bounds[middle] >= (tile - middle + 1) * self.tile_tokens
            low, high = wl.where(starts_later, low, middle), wl.where(starts_later, middle, high)
        own = tile - low - _divide(bounds[low], self.tile_tokens)[0]
        return low, wl.where(own < 0, self.token_tiles, own)  # tokens before the first sequence are no one's


def _divide(number: Any, size: Any) -> tuple[Any, Any]:
    """Unsigned numbers divide in fewer instructions, and the first loads wait for these."""
    quotient = (number.to(wl.u32) // size.to(wl.u32)).to(number.dtype)
    return quotient, number - quotient * size
