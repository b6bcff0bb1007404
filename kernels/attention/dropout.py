"""The dropout mask: Philox4x32 with 7 rounds, laid over the scores as Composable Kernel lays it."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.references.dropout import ROUNDS


class Dropout(NamedTuple):
    seed: wl.Tile
    offset: wl.Tile  # of this head
    threshold: wl.Tile  # the largest random byte that keeps its entry
    scale: wl.Tile  # of what is kept

    def keeps(self, row: wl.Tile, column: wl.Tile, shape: tuple[int, ...]) -> Any:
        """The mask of a tile whose rows are whole groups of 32, or half of one.

        One counter decides 16 queries of one key. Its verdicts go through LDS as one word, so that each is
        computed once, whichever threads need it.
        """
        groups, columns = wl.cdiv(shape[0], 32), shape[1]
        group, half, key = (wl.iota((groups, 2, columns), axis).to(wl.u32) for axis in range(3))
        key += column.to(wl.u32)
        position = self.offset + (key % 32 + 32 * half)
        counter = position.to(wl.u32), (position >> 32).to(wl.u32), group + (row // 32).to(wl.u32), key // 32
        words = wl.philox(counter, self.seed, ROUNDS)
        kept = [words[byte // 4] >> byte % 4 * 8 & 255 <= self.threshold for byte in range(16)]
        verdicts: Any = sum(wl.where(keep, 1 << byte, 0) for byte, keep in enumerate(kept))
        # Query `16 * upper + 8 * half + lower` of a group takes byte `8 * upper + lower`.
        if shape[0] == 16:
            byte = 8 * (row // 16 % 2) + wl.iota((1, 1, 1, 8, 1), 3)
        else:
            byte = 8 * wl.iota((1, 2, 1, 8, 1), 1) + wl.iota((1, 2, 1, 8, 1), 3)
        return (wl.share(verdicts).reshape((groups, 1, 2, 1, columns)) & 1 << byte != 0).reshape(shape)
