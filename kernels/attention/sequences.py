"""Which tokens a workgroup works on, and which keys each query sees."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.ordering import workgroup_by_chiplet


def place_in_grid(*sizes: Any) -> list[wl.Tile]:
    """This workgroup's coordinates, the last of which changes fastest. The first size is left out."""
    number, coordinates = workgroup_by_chiplet(), []
    for size in reversed(sizes):
        coordinates = [number % size, *coordinates]
        number = number // size
    return [number, *coordinates]


class Sequence(NamedTuple):
    """One entry of a batch. With `bounds`, the batch is packed end to end along the tokens."""

    batch: wl.Tile
    bounds: wl.View | None

    def of(self, tensor: wl.View, head: wl.Tile) -> Any:
        if self.bounds is None:
            return tensor[self.batch, head]
        return tensor[0, head, self.bounds[self.batch] : self.bounds[self.batch + 1]]


class Band(NamedTuple):
    """Query `i` sees the keys from `i + low` to `i + high`. None is no bound."""

    queries: wl.Tile
    keys: wl.Tile
    low: wl.Tile | None
    high: wl.Tile | None

    def key_span(self, row: wl.Tile, rows: int, step: int) -> tuple[Any, Any]:
        """The keys that these queries may see, from a multiple of `step`."""
        first = 0 if self.low is None else wl.maximum(row + self.low, 0) // step * step
        stop = (
            self.keys
            if self.high is None
            else wl.minimum(self.keys, wl.minimum(row + rows, self.queries) + self.high)
        )
        return first, stop

    def query_span(self, column: wl.Tile, columns: int, step: int) -> tuple[Any, Any]:
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return Band(self.keys, self.queries, low, high).key_span(column, columns, step)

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


def band(
    queries: wl.Tile, keys: wl.Tile, left: wl.Tile, right: wl.Tile, bottom_right: wl.Tile, kind: str
) -> Band:
    """`kind` is "none", "causal" (bounded by `right` alone) or "window". A negative bound hides nothing."""
    diagonal = wl.where(bottom_right, keys - queries, 0)
    low = wl.where(left < 0, -queries, diagonal - left) if kind == "window" else None
    high = wl.where(right < 0, keys, diagonal + right) if kind != "none" else None
    return Band(queries, keys, low, high)
