"""Finds the loops and conditionals in a region of `cf` branches, as `convert-scf-to-cf` leaves them."""

from collections.abc import Iterator
from itertools import zip_longest

from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError


def unstructured(terminator: ir.Operation) -> CompileError:
    return CompileError(
        f"'{terminator.name}': these branches do not nest as conditionals, and as loops that their first "
        "block leaves when its condition fails: write them in the scf dialect",
        source_location(terminator.location),
    )


class BranchGraph:
    def __init__(self, region: ir.Region) -> None:
        self._ends = {block: block.operations[len(block.operations) - 1].operation for block in region.blocks}
        order = {block: index for index, block in enumerate(self._ends)}
        blocks = list(order)  # one object for each, so that they compare with `is`
        self.targets = {
            block: [blocks[order[each]] for each in end.successors] for block, end in self._ends.items()
        }
        self._entered: set[ir.Block] = set()
        self._headers: set[ir.Block] = set()
        self._next: dict[ir.Block, ir.Block | None] = {}  # the block after all that each one starts
        for block, end in reversed(self._ends.items()):
            targets = self.targets[block]
            self._headers.update(target for target in targets if order[target] <= order[block])
            if (targets and end.name not in ("cf.br", "cf.cond_br")) or (
                block in self._headers and len(targets) < 2
            ):
                raise unstructured(end)
            is_conditional = len(targets) == 2 and block not in self._headers
            self._next[block] = self.join(block, None) if is_conditional else targets[-1] if targets else None

    def enter(self, block: ir.Block) -> bool:
        """Whether a block heads a loop. If branches nest, each block is entered once."""
        if block in self._entered:
            raise unstructured(self._ends[block])
        self._entered.add(block)
        return block in self._headers

    def join(self, block: ir.Block, stop: ir.Block | None) -> ir.Block | None:
        """Where the two arms of a conditional meet, or else `stop`."""
        first, second = (self._path(target, stop) for target in self.targets[block])
        seen: set[ir.Block] = set()
        for pair in zip_longest(first, second):  # in step, so that a near join is found in few steps
            for reached in filter(None, pair):
                if reached in seen:
                    return reached
                seen.add(reached)
        return stop

    def _path(self, block: ir.Block | None, stop: ir.Block | None) -> Iterator[ir.Block]:
        seen = set()
        while block is not None and block not in seen:
            seen.add(block)
            yield block
            block = None if block is stop else self._next.get(block)
