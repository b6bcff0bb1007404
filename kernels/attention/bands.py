"""Which keys each query sees, and so which tiles can be skipped and which need a mask."""

from typing import Any, NamedTuple

import wavec.lang as wl


class Stretch(NamedTuple):
    """The tiles from `start` to `stop`, those from `gap_at` on moved by `gap`."""

    masked: bool
    start: Any
    stop: Any
    gap_at: Any = 0
    gap: Any = 0

    def place(self, counter: wl.Tile) -> Any:
        return wl.where(counter < self.gap_at, counter, counter + self.gap) if self.masked else counter


def stretches(first: Any, clear: Any, hidden: Any, stop: Any) -> tuple[Stretch, Stretch]:
    """The tiles on both edges, which need a mask, and those between them: each gets its own loop."""
    clear = wl.maximum(clear, first)
    gap = wl.maximum(hidden - clear, 0)
    return Stretch(True, first, stop - gap, clear, gap), Stretch(False, clear, clear + gap)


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

    def key_stretches(self, row: wl.Tile, rows: int, step: int) -> tuple["Stretch", "Stretch"]:
        first, stop = self.key_span(row, rows, step)
        # Every query sees all the keys from `clear` to `hidden`.
        clear = first if self.low is None else wl.cdiv(row + rows - 1 + self.low, step) * step
        hidden = self.keys if self.high is None else wl.minimum(self.keys, row + self.high + 1)
        return stretches(first, clear, hidden // step * step, stop)

    def transposed(self) -> "Band":
        """Which queries see each key."""
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return Band(self.keys, self.queries, low, high)

    def query_stretches(self, column: wl.Tile, columns: int, step: int) -> tuple["Stretch", "Stretch"]:
        edges, inside = self.transposed().key_stretches(column, columns, step)
        hidden = wl.where(column + columns > self.keys, inside.start, inside.stop)
        return stretches(edges.start, inside.start, hidden, edges.stop + edges.gap)

    def cuts(self, row: wl.Tile, column: wl.Tile, shape: tuple[int, ...]) -> Any:
        """Whether any score of a tile is hidden."""
        cut = column + shape[1] > self.keys
        if self.high is not None:
            cut |= column + shape[1] - 1 > row + self.high
        if self.low is not None:
            cut |= column < row + shape[0] - 1 + self.low
        return cut

    def sees(self, row: wl.Tile, column: wl.Tile, shape: tuple[int, ...]) -> Any:
        diagonal, key = wl.iota((shape[0], 1), 0) + (row - column), wl.iota((1, shape[1]), 1)
        last = self.keys - 1 - column
        seen = key <= (last if self.high is None else wl.minimum(diagonal + self.high, last))
        return seen if self.low is None else seen & (key >= diagonal + self.low)
