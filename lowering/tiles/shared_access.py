"""How a tile in registers is read from, or written to, a view of an LDS buffer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from wavec.dialect import ops, types
from wavec.dialect.layout import (
    Coordinate,
    Digit,
    Layout,
    SharedLayout,
    as_digit,
    layout_of,
    lowest_bit,
    moved,
    row_major_digits,
)
from wavec.dialect.mlir import ir
from wavec.dialect.ops import WIDEST_ACCESS
from wavec.lowering.tiles.matrix import MmaPlan
from wavec.lowering.tiles.windows import widest_run
from wavec.machine.targets import Target

_TRANSPOSED_DIGITS = {16: 2, 8: 3}  # by the bits of an element


class SharedView:
    """A tile in LDS, as the transposes, reshapes and slices that lead to it from its buffer."""

    def __init__(self, tile: ir.Value) -> None:
        self.shape = types.shape_of(tile)
        self.views: list[ops.View] = []
        while view := ops.View.defining(tile):
            self.views.append(view)
            tile = view.tile
        self.root = tile

    @cached_property
    def slot(self) -> ops.Slot | None:
        return ops.Slot.defining(self.root)

    @cached_property
    def buffer(self) -> ops.Buffer:
        """From the `pipeline` pass on."""
        return ops.Buffer.of((self.slot.buffer if self.slot else self.root).owner.operation)

    @cached_property
    def _steps(self) -> list[Callable[[Coordinate], Coordinate]]:
        return [view.source_coordinate() for view in self.views]

    def to_buffer(self, coordinate: Coordinate) -> Coordinate:
        for step in self._steps:
            coordinate = step(coordinate)
        return coordinate

    @cached_property
    def distances(self) -> dict[Digit, Coordinate]:
        """How far each digit of the view moves in the buffer."""
        rank = len(self.shape)
        back = [-position for position in self.to_buffer((0,) * rank)]
        return {d: moved(self.to_buffer(d.coordinate(rank)), back) for d in row_major_digits(self.shape)}

    def buffer_digit(self, digit: Digit) -> Digit:
        return as_digit(self.distances[digit])


@dataclass(frozen=True)
class Reader:
    """An operand through which an op reads LDS, and the layout that it reads into."""

    op: ir.Operation
    position: int
    view: SharedView
    layout: Layout


def readers(tile: ir.Value) -> Iterator[Reader]:
    uses = list(tile.uses)[::-1]
    while uses:
        use = uses.pop()
        op, position = use.owner.operation, use.operand_number
        if ops.View.matches(op):
            uses += list(op.result.uses)[::-1]
        else:
            is_mma = ops.Mma.matches(op)
            layout = MmaPlan.of(ops.Mma.of(op)).operand(position) if is_mma else layout_of(op.result)
            yield Reader(op, position, SharedView(op.operands[position]), layout)


@dataclass(frozen=True)
class SharedAccess:
    layout: Layout  # each of its chunks is moved at once
    addressed: tuple[Digit | None, ...]  # the digit by which each bit of the thread id moves the address
    chunk_bytes: int
    piece_bytes: int  # of one instruction
    transposing: bool = False

    @property
    def instructions(self) -> int:
        chunks = self.layout.elements_per_thread >> len(self.layout.vector)
        return chunks * self.chunk_bytes // self.piece_bytes


def plan_access(
    layout: Layout, view: SharedView, buffer: SharedLayout, target: Target, *, reading: bool
) -> SharedAccess:
    """The widest instructions that move a tile between these two layouts."""
    bits = buffer.element_bits
    weights = {digit: buffer.offset(distance) for digit, distance in view.distances.items()}
    local = layout.local_digits()
    by_weight = {weights[digit]: digit for digit in local}
    run: list[Digit] = []
    while 1 << len(run) < widest_run(bits) and bits << len(run) in by_weight:
        run.append(by_weight[bits << len(run)])

    def alignment(within: list[Digit | None]) -> int:
        firsts = [buffer.offset(view.to_buffer(corner)) for corner in _repeat_corners(layout.shape)]
        steps = (weight for digit, weight in weights.items() if digit not in within)
        return lowest_bit(math.gcd(*firsts, *steps, 8 * WIDEST_ACCESS)) // 8

    count = _TRANSPOSED_DIGITS.get(bits, 0) if reading and target.generation >= 4 else 0
    across, rest = list(layout.lanes[:count]), layout.threads[count:]
    neighbours = [digit and weights[digit] for digit in across] == [bits << n for n in range(count)]
    if len(run) < count <= len(local) and neighbours and alignment(across) >= 8:
        # Each lane addresses eight bytes of neighbours, and the hardware deals them out among 16 lanes.
        vector = list(dict.fromkeys([*layout.vector, *local]))[:count]
        addressed = (*rest[: 4 - count], *vector, *rest[4 - count :])
        return SharedAccess(layout.with_vector(vector), addressed, 8, 8, transposing=True)
    chunk_bytes = (bits << len(run)) // 8
    piece_bytes = min(alignment([*run]), lowest_bit(chunk_bytes)) or 1
    return SharedAccess(layout.with_vector(run), layout.threads, chunk_bytes, piece_bytes)


def _repeat_corners(shape: types.Shape) -> Iterator[Coordinate]:
    yield (0,) * len(shape)
    for axis, size in enumerate(shape):
        for position in range(lowest_bit(size), size, lowest_bit(size)):
            yield Digit(axis, position).coordinate(len(shape))
