"""Which keys each query sees, and so which tiles can be skipped and which need a mask."""

from typing import Any, NamedTuple

import wavec.lang as wl


class Stretch(NamedTuple):
    """A loop over tiles. `place` turns its counter into a tile's first row or column."""

    start: Any = 0
    stop: Any = 0
    place: Any = lambda counter: counter
    edges: bool = True  # whether the band's edges may cut its tiles
    mods: bool = True  # whether the mask mods apply to them


def stretches(first: Any, clear: Any, hidden: Any, stop: Any) -> tuple[Stretch, Stretch]:
    """The tiles on both edges, which need a mask, and those between them: each gets its own loop."""
    clear = wl.maximum(clear, first)
    gap = wl.maximum(hidden - clear, 0)
    edges = Stretch(first, stop - gap, lambda counter: wl.where(counter < clear, counter, counter + gap))
    return edges, Stretch(clear, clear + gap, edges=False)


class Band(NamedTuple):
    """Query `i` sees the keys from `i + low` to `i + high`. None is no bound."""

    queries: wl.Tile
    keys: wl.Tile
    low: wl.Tile | None
    high: wl.Tile | None

    def key_span(self, row: wl.Tile, rows: int, step: int) -> tuple[Any, Any]:
        """The keys that these queries may see, from a multiple of `step`."""
        first = 0 if self.low is None else wl.maximum(row + self.low, 0) // step * step
        if self.high is None:
            return first, self.keys
        return first, wl.minimum(self.keys, wl.minimum(row + rows, self.queries) + self.high)

    def key_stretches(self, row: wl.Tile, rows: int, step: int, clear: Any = True) -> tuple[Stretch, Stretch]:
        """Unless `clear`, every tile counts as lying on an edge."""
        first, stop = self.key_span(row, rows, step)
        # Every query sees all the keys from `inside` to `hidden`.
        inside = first if self.low is None else wl.cdiv(row + rows - 1 + self.low, step) * step
        hidden = self.keys if self.high is None else wl.minimum(self.keys, row + self.high + 1)
        return stretches(first, inside, wl.where(clear, hidden // step * step, 0), stop)

    def transposed(self) -> "Band":
        """Which queries see each key."""
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return Band(self.keys, self.queries, low, high)

    def query_stretches(self, column: wl.Tile, columns: int, step: int) -> tuple[Stretch, Stretch]:
        return self.transposed().key_stretches(column, columns, step, column + columns <= self.keys)

    def cuts(self, row: wl.Tile, column: wl.Tile, shape: tuple[int, ...]) -> Any:
        """Whether any score of a tile is hidden."""
        cut = column + shape[1] > self.keys
        if self.high is not None:
            cut |= column + shape[1] - 1 > row + self.high
        if self.low is not None:
            cut |= column < row + shape[0] - 1 + self.low
        return cut

    def sees(self, query: wl.Tile, column: wl.Tile, columns: int) -> Any:
        diagonal, key = query - column, wl.iota((1, columns), 1)
        last = self.keys - 1 - column
        seen = key <= (last if self.high is None else wl.minimum(diagonal + self.high, last))
        return seen if self.low is None else seen & (key >= diagonal + self.low)

    def seen_by(self, key: wl.Tile, row: wl.Tile, rows: int) -> Any:
        """As `sees`, but with the bounds found for each key, and with no query past the last."""
        band, query = self.transposed(), wl.iota((rows, 1), 0)
        last = wl.where(key < self.keys, self.queries - 1, -1)
        seen = query <= (last if band.high is None else wl.minimum(key + band.high, last)) - row
        return seen if band.low is None else seen & (query >= key + band.low - row)
