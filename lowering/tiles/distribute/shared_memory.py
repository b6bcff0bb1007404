"""Lowers reads, writes and direct loads of LDS, and the ops that order them."""

import functools
import operator
from collections.abc import Callable

from wavec.dialect import ops, types
from wavec.dialect.build import create, segments, value
from wavec.dialect.layout import Coordinate, Layout, layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.addresses import WindowAddresses
from wavec.lowering.tiles.distribute.fragments import ChunkedFragment, Fragment, of_chunks
from wavec.lowering.tiles.distribute.thread import Thread, branch, lower
from wavec.lowering.tiles.kernel import consumers, loop_depth
from wavec.lowering.tiles.numbering import numbered
from wavec.lowering.tiles.scalars import Number
from wavec.lowering.tiles.shared_access import SharedView, plan_access
from wavec.lowering.tiles.windows import Window

# Barriers order every pair of accesses that meet, so the scheduler need not.
UNORDERED = {"wavec.unordered": True}

_Address = tuple[ir.Value, ir.Value]  # a view of LDS, and an index into it


class _SharedAddresses:
    def __init__(self, thread: Thread, tile: ir.Value, layout: Layout, *, reading: bool) -> None:
        self.view = view = SharedView(tile)
        self.buffer = view.buffer.arrangement
        self.access = plan_access(layout, self.view, self.buffer, thread.target, reading=reading)
        self.weights = [self.buffer.offset(view.distances[d]) // 8 if d else 0 for d in self.access.addressed]
        skipped = scalars.multiply(view.slot.number, view.buffer.slot_bytes) if view.slot else 0
        self.start = scalars.add(skipped, view.buffer.offset)

    def of_chunk(self, first: Coordinate) -> int:
        return self.buffer.offset(self.view.to_buffer(first)) // 8

    def of_pieces(self, thread: Thread, unit: ir.Type) -> Callable[[Coordinate], list[_Address]]:
        """For any chunk, this thread's addresses. They share a register unless a swizzle sets them apart."""
        flipped = functools.reduce(operator.or_, (bit // 8 for _, bit in self.buffer.swizzle), 0)
        own = thread.weighted([weight & ~flipped for weight in self.weights])
        low = thread.parity([weight & flipped for weight in self.weights])
        unit_bytes = unit.width // 8

        @numbered
        def base(flip: int) -> ir.Value:
            return _lds_from(thread, scalars.add(own, scalars.exclusive_or(low, flip), self.start), unit)

        def addresses(first: Coordinate) -> list[_Address]:
            starts, chunk = range(0, self.access.chunk_bytes, self.access.piece_bytes), self.of_chunk(first)
            offsets = [chunk ^ start if flipped else chunk + start for start in starts]
            return [(base(at & flipped), scalars.index((at & ~flipped) // unit_bytes)) for at in offsets]

        return addresses


@numbered
def _lds_from(thread: Thread, start: Number, unit: ir.Type) -> ir.Value:
    """A view that starts so many bytes into LDS, so that each access through it needs only a constant."""
    assert thread.lds is not None
    kind = types.shared([types.bytes_of(thread.lds) * 8 // unit.width], unit)
    return value("memref.view", [thread.lds, scalars.index(start)], kind)


def lazy_read(thread: Thread, tile: ir.Value, layout: Layout) -> ChunkedFragment:
    """Reads each chunk of an LDS tile where it is first used."""
    addresses, element = _SharedAddresses(thread, tile, layout, reading=True), types.element_of(tile)
    access = addresses.access
    is_typed = element.width > 8 and access.piece_bytes == access.chunk_bytes
    unit = element if is_typed else types.integer(8)
    pieces_of = addresses.of_pieces(thread, unit)
    piece_type = vectors.vector_type(access.piece_bytes * 8 // unit.width, unit)
    name = "amdgpu.transpose_load" if access.transposing else "vector.load"
    attributes = UNORDERED if access.transposing else {"alignment": access.piece_bytes, **UNORDERED}

    def emit(first: Coordinate) -> ir.Value:
        loaded = vectors.concatenate([value(name, at, piece_type, **attributes) for at in pieces_of(first)])
        return loaded if is_typed else vectors.from_bytes(loaded, element)

    return ChunkedFragment(element, access.layout, emit)


@lower.register
def _read(op: ops.Read, thread: Thread) -> Fragment:
    layout = layout_of(op.result)
    pieces = lazy_read(thread, op.tile, layout).emitted()
    # Narrow pieces take a register each until they are packed, which must not wait for a later loop.
    if any(loop_depth(each) > loop_depth(op.result) for user in consumers([op.op]) for each in user.results):
        return of_chunks(pieces.element, layout, pieces.chunks(layout))
    return pieces


@lower.register
def _write(op: ops.Write, thread: Thread) -> None:
    addresses = _SharedAddresses(thread, op.destination, layout_of(op.tile), reading=False)
    access, pieces_of = addresses.access, addresses.of_pieces(thread, types.integer(8))
    size = access.piece_bytes

    def emit() -> list[ir.Value]:
        for first in access.layout.chunks:
            data = vectors.to_bytes(thread.fragments[op.tile].chunk(access.layout, first))
            for number, at in enumerate(pieces_of(first)):
                operands = [vectors.part(data, number * size, size), *at]
                create("vector.store", operands, [], {"alignment": size, **UNORDERED})
        return []

    # Replicas may all write, since they write the same, unless only the first one knows the value.
    branch(thread.is_first_replica(access.layout.threads) if op.first_replica else None, emit)


@lower.register
def _copy(op: ops.Copy, thread: Thread) -> None:
    window = Window(op.window, thread.facts)
    layout = Layout.parse(window.shape, op.loader)
    source = WindowAddresses(thread, window, layout)
    destination = _SharedAddresses(thread, op.destination, layout, reading=False)
    start = scalars.add(thread.wave_weighted(destination.weights), destination.start)
    lds = _lds_from(thread, start, types.integer(8))
    piece = ir.TypeAttr.get(vectors.bytes_type((window.bits << len(layout.vector)) // 8))
    attributes = {"async": True, "transferType": piece, "wavec.cache": op.cache, **segments(1, 1, 1, 1)}
    for first in layout.chunks:
        address, at = source.in_buffer(first), destination.of_chunk(first)
        operands = [address.memory, scalars.index(address.at()), lds, scalars.index(at)]
        create("amdgpu.gather_to_lds", operands, [], attributes)


@lower.register
def _commit(_op: ops.Commit, _thread: Thread) -> None:
    create("rocdl.asyncmark")


@lower.register
def _wait(op: ops.Wait, _thread: Thread) -> None:
    create("rocdl.wait.asyncmark", [], [], {"count": ir.IntegerAttr.get(types.integer(16), op.groups)})


@lower.register
def _barrier(op: ops.Barrier, _thread: Thread) -> None:
    create("gpu.barrier" if op.memory == "global" else "amdgpu.lds_barrier")
