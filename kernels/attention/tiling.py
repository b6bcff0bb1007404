"""Which queries a workgroup takes, and which share of their keys."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.features import Integers

_MOST_BALANCED = 256  # sequences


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

    def window(self, tensor: wl.View, *columns: int, start: Any = 0) -> Any:
        head, token = (each.reshape(each.shape[:1]) for each in (self.head, self.token))
        return self.of(tensor).tile(head, token, *[start for _ in columns], (*head.shape, *columns))


class Tiling(NamedTuple):
    """Tiles are numbered so that the longest under a causal mask come first.

    They come in sections of key heads, whose tiles run together and so share keys in L2. The key head changes
    fastest, which keeps it to one chiplet. The keys of the first tiles may be split among workgroups.
    """

    tiles: wl.i32  # in all
    token_tiles: wl.i32  # of one head: in a sequence, or in the whole batch if it is `ragged`
    tile_tokens: wl.i32
    pack: wl.i32  # the heads in a tile
    packs: wl.i32  # of each key head
    kv_heads: wl.i32
    units: wl.i32  # key heads, times the batch unless it is `ragged`
    section: wl.i32  # in units
    ragged: wl.bool_  # whether each sequence of a packed batch has only the tiles that it needs
    split_tiles: wl.i32
    splits: wl.i32  # of each
    # Only the device knows a cache's lengths. If not 0, the sequences divide so many splits by those.
    shared_splits: wl.i32
    most_seen: wl.i32  # the keys that a window leaves of a sequence
    lengths: Integers | None = None

    def share(self) -> tuple[Any, Any, Any, Any]:
        """This workgroup's tile, its split of the keys, the number of splits, and its place among all."""
        number: Any = wl.workgroup()
        split: Any
        splits: Any
        tile, split, splits, part = number - self.split_tiles * (self.splits - 1), 0, 1, number
        if self.lengths is not None and self.shared_splits > 0:
            own, place = _divide(number, self.shared_splits)
            ends = self._ends_of_splits(self.lengths)
            batch, first = (ends <= place).sum(), wl.where(ends <= place, ends, 0).max()
            split, splits = place - first, wl.where(ends > place, ends, self.shared_splits).min() - first
            own, kv_head = _divide(own, self.kv_heads)
            tile = self.tiles - 1 - (own * self.units + batch * self.kv_heads + kv_head)
        elif number < self.split_tiles * self.splits:
            (split, tile), splits = _divide(number, self.split_tiles), self.splits
            part = tile * splits + split
        return tile, split, splits, part

    def parts_of(self, tile: Any, rows: Rows) -> slice:
        """The places of a split tile's splits."""
        first, stop = tile * self.splits, (tile + 1) * self.splits
        if self.lengths is not None and self.shared_splits > 0:
            own = _divide(self.tiles - 1 - tile, self.units)[0] * self.kv_heads + rows.kv_head
            ends = self._ends_of_splits(self.lengths)
            before, up_to = (wl.where(wl.arange(_MOST_BALANCED) < rows.batch + n, ends, 0) for n in (0, 1))
            first, stop = own * self.shared_splits + before.max(), own * self.shared_splits + up_to.max()
        return slice(first, stop)

    def rows(self, tile: Any, bounds: wl.View | None, count: int, start: Any = 0) -> Rows:
        """So many rows of a tile, from its row `start` on."""
        # Counting from the end puts a short section first, where it cannot leave the GPU idle.
        number, each = self.tiles - 1 - tile, self.token_tiles * self.packs
        unit, place = wl.grouped_tile(self.units, each, self.section, number)
        (token_tile, pack), (batch, kv_head) = _divide(place, self.packs), _divide(unit, self.kv_heads)
        if bounds is not None and self.ragged:
            batch, token_tile = self._find_sequence(token_tile, bounds)
        span = None if bounds is None else slice(bounds[batch], bounds[batch + 1])
        first_head, first = (kv_head * self.packs + pack) * self.pack, token_tile * self.tile_tokens
        row = wl.iota((count, 1), 0) + start
        token = ((row.to(wl.f32) + 0.5) * wl.rcp(self.pack.to(wl.f32))).to(wl.i32)  # a cheap `row // pack`
        head = wl.where(token < self.tile_tokens, first_head + row - token * self.pack, -1)
        return Rows(batch, kv_head, first_head, first, self.tile_tokens, head, first + token, span)

    def _find_sequence(self, tile: Any, bounds: wl.View) -> tuple[Any, Any]:
        """Sequence `b` starts at tile `bounds[b] // tile_tokens + b`, which leaves at most one tile empty."""
        low: Any = 0
        high = bounds.shape[0] - 1
        while high - low > 1:
            middle = (low + high) >> 1
            starts_later = bounds[middle] >= (tile - middle + 1) * self.tile_tokens
            low, high = wl.where(starts_later, low, middle), wl.where(starts_later, middle, high)
        own = tile - low - _divide(bounds[low], self.tile_tokens)[0]
        return low, wl.where(own < 0, self.token_tiles, own)  # tokens before the first sequence are no one's

    def _ends_of_splits(self, lengths: wl.View) -> Any:
        """Sequences get splits by length, rounded up. Bisection finds the shortest splits that suffice."""
        window, batch = lengths.tile(0, (_MOST_BALANCED,)), lengths.shape[0]
        # In units of 16 keys and one more, the sum neither overflows nor is zero.
        weights = wl.clamp(wl.load(window), 0, wl.minimum(self.most_seen, 1 << 26)) >> 4
        weights = wl.where(window.inside, weights + 1, 0)
        inverse = wl.rcp(weights.sum().to(wl.f32))

        def counts(aim: Any) -> Any:
            return wl.ceil(weights * (aim * inverse)).to(wl.i32)

        aim = self.shared_splits - batch  # leaves room for each count to round up
        for step in (batch >> 1, batch >> 2, batch >> 3):
            aim += wl.where(counts(aim + step).sum() <= self.shared_splits, step, 0)
        spare = self.shared_splits - counts(aim).sum()
        return wl.cumsum(counts(aim), 0) + wl.minimum(wl.arange(_MOST_BALANCED) + 1, spare)


def _divide(number: Any, size: Any) -> tuple[Any, Any]:
    """Unsigned numbers divide in fewer instructions, and the first loads wait for these."""
    quotient = (number.to(wl.u32) // size.to(wl.u32)).to(number.dtype)
    return quotient, number - quotient * size
