"""Lowers the accesses to an array in LDS at run-time offsets."""

from collections.abc import Iterator
from functools import partial

from wavec.dialect import array_ops, ops, types
from wavec.dialect.build import create, value
from wavec.dialect.layout import Coordinate, Layout, digits, layout_of, log2
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.addresses import read_modify_write
from wavec.lowering.tiles.distribute.fragments import Fragment, of_chunks
from wavec.lowering.tiles.distribute.shared_memory import UNORDERED
from wavec.lowering.tiles.distribute.thread import Thread, branch, lower
from wavec.lowering.tiles.windows import widest_run


class _Runs:
    """The longest runs that an access can move at once."""

    def __init__(self, op: array_ops.ArrayAccess, thread: Thread, longest: int) -> None:
        self.op, self.thread, layout = op, thread, layout_of(op.offsets)
        self.element, self.element_bytes = types.element_of(op.array), types.stored_bits(op.array) // 8
        longest = min(longest, widest_run(8 * self.element_bytes), thread.facts[op.granule].divisor)
        along = digits(layout.shape, len(layout.shape) - 1)[: log2(longest)]
        first_spread = next((n for n, digit in enumerate(along) if digit in layout.threads), len(along))
        self.layout: Layout = layout.with_vector(along[:first_spread])
        self.bytes = self.element_bytes << first_spread
        self.start = ops.Buffer.of(op.array.owner.operation).offset

    def __iter__(self) -> Iterator[tuple[Coordinate, ir.Value, ir.Value]]:
        """Each run's first coordinate, offset and mask."""
        offsets, mask = self.thread.fragments[self.op.offsets], self.thread.fragments[self.op.mask]
        return ((first, offsets.at(first), mask.at(first)) for first in self.layout.chunks)

    def place(self, offset: scalars.Number) -> list[ir.Value]:
        address = scalars.displace(scalars.multiply(offset, self.element_bytes), self.start)
        return [self.thread.lds, scalars.index(address)]


@lower.register
def _load(op: array_ops.ArrayLoad, thread: Thread) -> Fragment:
    runs = _Runs(op, thread, ops.WIDEST_ACCESS)
    kind, chunks = vectors.bytes_type(runs.bytes), []
    for _, offset, valid in runs:
        place = runs.place(scalars.select(valid, offset, 0))
        data = value("vector.load", place, kind, alignment=runs.bytes, **UNORDERED)
        chunks.append(vectors.from_bytes(scalars.choose(valid, data, vectors.zeros(kind)), runs.element))
    return of_chunks(runs.element, runs.layout, chunks)


@lower.register
def _store(op: array_ops.ArrayStore, thread: Thread) -> None:
    runs = _Runs(op, thread, ops.WIDEST_ACCESS)
    for first, offset, valid in runs:
        data = vectors.to_bytes(thread.fragments[op.tile].chunk(runs.layout, first))
        operands = [*runs.place(offset), vectors.splat(valid, runs.bytes), data]
        create("vector.maskedstore", operands, [], {"alignment": runs.bytes, **UNORDERED})


@lower.register
def _atomic(op: array_ops.ArrayAtomic, thread: Thread) -> Fragment:
    runs = _Runs(op, thread, 1)
    first_replica = thread.is_first_replica(runs.layout.threads)
    zero = vectors.zeros(vectors.vector_type(1, runs.element))
    whole = types.shared(types.shape_of(op.array), runs.element)
    array = value("memref.view", runs.place(0), whole)

    def update(first: Coordinate, offset: ir.Value) -> list[ir.Value]:
        data = vectors.splat(thread.fragments[op.tile].at(first), 1)
        expected = op.expected and thread.fragments[op.expected].at(first)
        return [read_modify_write(op.kind, data, expected, array, offset, **UNORDERED)]

    found = []
    for first, offset, valid in runs:
        wanted = scalars.all_of([first_replica, valid])
        found += branch(wanted, partial(update, first, offset), lambda: [zero], [zero.type])
    return of_chunks(runs.element, runs.layout, found)
