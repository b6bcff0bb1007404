"""Where a sequence's keys and values lie: in a plain tensor, a row of a cache, or pages."""

from collections.abc import Callable
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.features import Integers, tokens_of

_LONGEST = 2**30


class Sequence(NamedTuple):
    """The positions from `start` to `stop` of one row of the cache, or of one row of the table of pages."""

    row: Any
    start: Any
    stop: Any
    bounds: wl.View | None  # of a packed batch, in place of rows
    pages: wl.View | None
    page_size: int

    def windows(self, cache: wl.View, head: Any) -> Callable[[Any, int, tuple[int, int]], Any]:
        """One head's `tile`. What lies past `stop` may be anything, NaN too, and so reads as zero."""
        if (pages := self.pages) is None:
            own = tokens_of(cache, self.row, head, self.bounds)[self.start : self.stop]
            return lambda first, column, shape: own.tile(first, column, shape)
        pool = cache[:, head]

        def window(first: Any, column: int, shape: tuple[int, int]) -> Any:
            if self.page_size % shape[0] == 0 and not isinstance(self.start, wl.Tile):  # all in one page
                page, slot = _page_and_slot(first, self.page_size)
                return pool[pages[page], : slot + self.stop - first].tile(slot, column, shape)
            position = self.start + first + wl.arange(shape[0])
            page, slot = _page_and_slot(position, self.page_size)
            return pool.tile(pages[page], wl.where(position < self.stop, slot, -1), column, shape)

        return window

    def token(self, cache: wl.View, position: Any) -> Any:
        """All heads at one position."""
        if self.pages is None:
            return cache[self.row, :, position]
        page, slot = _page_and_slot(position, self.page_size)
        return cache[self.pages[page], :, slot]


def _page_and_slot(position: Any, page_size: int) -> tuple[Any, Any]:
    position = position.to(wl.u32)
    return (position // page_size).to(wl.i32), (position % page_size).to(wl.i32)


class Cache(NamedTuple):
    cache_seqlens: Integers | None = None  # where each sequence ended before this call
    cache_length: wl.u64 = _LONGEST  # in place of those
    appended: wl.i32 = 0
    cache_batch_idx: Integers | None = None
    cache_leftpad: Integers | None = None
    block_table: wl.Tensor[wl.i32, 2, wl.strided] | None = None
    PAGE: wl.Const = 0

    def length_before(self, batch: Any) -> Any:
        given = self.cache_length if self.cache_seqlens is None else self.cache_seqlens[batch]
        return wl.minimum(given, _LONGEST).to(wl.i32)

    def sequence(self, batch: Any, k: wl.View, bounds: wl.View | None = None) -> Sequence:
        row = batch if self.cache_batch_idx is None else self.cache_batch_idx[batch]
        start = 0 if self.cache_leftpad is None else wl.maximum(self.cache_leftpad[batch], 0)
        pages = None if self.block_table is None else self.block_table[row]
        room = tokens_of(k, row, 0, bounds).shape[0] if pages is None else pages.shape[0] * self.PAGE
        if pages is not None and bounds is not None:
            room = wl.minimum(room, bounds[batch + 1] - bounds[batch])
        stop = wl.maximum(wl.minimum(self.length_before(batch) + self.appended, room), start)
        return Sequence(row, start, stop, bounds, pages, self.PAGE)
