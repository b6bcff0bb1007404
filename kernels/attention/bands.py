"""Which keys each query sees, and so which tiles can be skipped and which need a mask."""

from typing import Any, NamedTuple

import wavec.lang as wl


class Band(NamedTuple):
    """Query `i` sees the keys from `i + low` to `i + high`. None is no bound."""

    queries: wl.Tile
    keys: wl.Tile
    low: wl.Tile | None
    high: wl.Tile | None

    def transposed(self) -> "Band":
        """Which queries see each key."""
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return Band(self.keys, self.queries, low, high)

    def span(self, row: wl.Tile, rows: int, step: int) -> tuple[Any, Any]:
        """The keys that these queries may see, from a multiple of `step`."""
        first = 0 if self.low is None else wl.maximum(row + self.low, 0) // step * step
        if self.high is None:
            return first, self.keys
        return first, wl.minimum(self.keys, wl.minimum(row + rows, self.queries) + self.high)

    def cuts(self, row: wl.Tile, column: wl.Tile, shape: tuple[int, ...]) -> Any:
        """Whether any score of a tile is hidden from a query that exists."""
        cut = column + shape[1] > self.keys
        if self.high is not None:
            cut |= column + shape[1] - 1 > row + self.high
        if self.low is not None:
            cut |= column < row + shape[0] - 1 + self.low
        return cut

    def sees(self, query: wl.Tile, column: wl.Tile, offset: wl.Tile, exists: Any) -> Any:
        """Whether queries see the keys `column + offset`. Each query's bounds are found only once."""
        diagonal, last = query - column, wl.where(exists, self.keys - 1 - column, -1)
        seen = offset <= (last if self.high is None else wl.minimum(diagonal + self.high, last))
        return seen if self.low is None else seen & (offset >= diagonal + self.low)
