"""Which tiles to visit under torch's `BlockMask`. A tile lies within one block."""

from typing import Any, NamedTuple

import wavec.lang as wl

Counts: Any = wl.Tensor[3, wl.unaligned]
Indices: Any = wl.Tensor[4, wl.unaligned]


class Stretch(NamedTuple):
    """A loop over tiles. `place` turns its counter into a tile's first row or column."""

    start: Any
    stop: Any
    place: Any = lambda counter: counter
    is_masked: bool = True  # whether the mask mods apply to its tiles


class BlockLists(NamedTuple):
    """For each block that a kernel's workgroups own, of queries or of keys, the blocks that it meets."""

    partial_counts: Counts | None = None
    partial_indices: Indices | None = None
    full_counts: Counts | None = None  # of those that need no mask mod
    full_indices: Indices | None = None
    OWNED_BLOCK: wl.Const = 128
    LISTED_BLOCK: wl.Const = 128

    def stretches(self, batch: Any, head: Any, first: Any, length: Any, backwards: bool) -> list[Stretch]:
        """The loops of a tile that starts at `first`, over the `length` tokens of the other side."""
        size, block = self.LISTED_BLOCK, (batch, head, first // self.OWNED_BLOCK)

        def stretch(counts: Any, indices: Any, is_partial: bool) -> Stretch:
            def place(counter: Any) -> Any:
                number = count - 1 - counter // size if backwards else counter // size
                # An index that is out of range gives a block past the end, which has no tokens.
                index = wl.minimum(listed[number].to(wl.u32), wl.cdiv(length, size).to(wl.u32))
                return index.to(wl.i32) * size + counter % size

            listed = indices[block]
            count = wl.minimum(counts[block], listed.shape[0]).to(wl.i32)
            return Stretch(0, count * size, place, is_partial)

        full = [] if self.full_counts is None else [stretch(self.full_counts, self.full_indices, False)]
        return [*full, stretch(self.partial_counts, self.partial_indices, True)]
