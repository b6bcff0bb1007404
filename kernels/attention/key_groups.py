"""Waves that take different keys of a tile, for the same queries.

Each then has more rows, and so reads less of K and V from LDS for each FLOP, while tiles stay small enough
to fill the GPU evenly.
"""

from typing import Any

import wavec.lang as wl


class GroupedSoftmax(wl.OnlineSoftmax):
    """Each of `groups` runs of a tile's columns has a softmax of its own, until `join`."""

    def __init__(self, shape: tuple[int, int], dtype: Any, scale: Any, groups: int) -> None:
        super().__init__((groups * shape[0], shape[1]), dtype, scale)
        self.groups = groups

    def probabilities(self, scores: wl.Tile, hidden: Any = None, **options: Any) -> wl.Tile:
        (rows, columns), groups = scores.shape, self.groups

        def stacked(tile: Any) -> Any:
            runs = tile.broadcast_to(scores.shape).reshape((rows, groups, columns // groups))
            return runs.transpose(1, 0, 2).reshape((groups * rows, columns // groups))

        return super().probabilities(stacked(scores), stacked(hidden), **options)

    def accumulate(self, probabilities: wl.Tile, values: wl.Tile) -> None:
        operands = map(self._by_group, (probabilities, values, self.sums))
        self.sums = wl.mma(*operands).reshape(self.sums.shape)

    def join(self) -> None:
        shifts, totals, sums = map(self._by_group, (self._shift, self._total, self.sums))
        shift = shifts.max(0)
        decay = self._power(shifts - shift)
        self._shift, self._total, self.sums = shift[0], (totals * decay).sum(0)[0], (sums * decay).sum(0)[0]

    def _by_group(self, tile: Any) -> Any:
        return tile.reshape((self.groups, tile.shape[0] // self.groups, tile.shape[1]))
