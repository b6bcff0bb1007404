"""Lowers loads, stores and atomics on windows, and gathers and scatters."""

from collections.abc import Callable, Iterator, Sequence

from wavec.dialect import types
from wavec.dialect.build import attribute
from wavec.dialect.layout import Coordinate, Layout, layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.addresses import FlatAddress, WindowAddresses
from wavec.lowering.tiles.distribute.fragments import ChunkedFragment, Fragment, of_chunks
from wavec.lowering.tiles.distribute.thread import Thread, branch
from wavec.lowering.tiles.layouts import longest_run
from wavec.lowering.tiles.windows import Window

_DWORD = 4


def access_attributes(op: ir.Operation, alignment: int) -> dict[str, object]:
    return {"wavec.cache": attribute(op, "cache"), "alignment": min(alignment, _DWORD)}


def _by_runs(
    op: ir.Operation,
    addresses: WindowAddresses,
    layout: Layout,
    emit: Callable[[Layout, bool], Sequence[ir.Value]],
    results: Callable[[Layout], Sequence[ir.Type]],
) -> tuple[Layout, list[ir.Value]]:
    """Emits an access with the longest runs, and again with short ones for when an edge might cut a run.

    `emit` is also told whether the edge may fall among packed elements that share bytes.
    """
    window = addresses.window
    long = layout.with_vector(window.run_digits(layout, longest_run(op, window)))
    short = layout.with_vector(window.run_digits(layout, min(longest_run(op, window), window.unbroken_run)))
    # Hardware checks a descriptor's size dword by dword.
    if (
        (long == short and not window.may_cut_bytes)
        or window.unit is None
        or (window.checked_axis == window.unit and window.bits >= 8 * _DWORD)
    ):
        return long, list(emit(long, False))
    origin, left = window.origin[window.unit], addresses.remaining(window.unit)
    whole = scalars.binary(
        "andi", scalars.binary("minui", left, window.shape[window.unit]), (1 << len(long.vector)) - 1
    )
    uncut = scalars.all_of(
        [
            scalars.compare("eq", whole, 0),
            None if window.starts_inside(window.unit) else scalars.compare("sge", origin, 0),
        ]
    )

    def emit_short() -> Sequence[ir.Value]:
        chunks = emit(short, window.may_cut_bytes)
        return chunks and of_chunks(window.element, short, chunks).chunks(long)

    return long, branch(uncut, lambda: emit(long, False), emit_short, results(long))


def load(thread: Thread, op: ir.Operation) -> Fragment:
    window, layout = Window(op.operands[0], thread.facts), layout_of(op.result)
    addresses = WindowAddresses(thread, window, layout)

    def load_bytes(first: Coordinate) -> ir.Value:
        attributes = access_attributes(op, 1)
        parts = addresses.bytes_of_run(first, None)
        return vectors.concatenate([scalars.binary("andi", at.load(1, attributes), own) for at, own in parts])

    def emit(runs: Layout, bytewise: bool) -> list[ir.Value]:
        size, at = (window.bits << len(runs.vector)) // 8, addresses.anew()
        attributes = access_attributes(op, min(window.alignment, size & -size))
        if bytewise:
            return list(map(load_bytes, runs.chunks))
        return [vectors.from_bytes(at(first).load(size, attributes), window.element) for first in runs.chunks]

    def results(runs: Layout) -> list[ir.Type]:
        return [vectors.vector_type(1 << len(runs.vector), window.element)] * len(runs.chunks)

    return of_chunks(window.element, *_by_runs(op, addresses, layout, emit, results))


def _wanted(
    thread: Thread, layout: Layout, mask: Sequence[ir.Value]
) -> Iterator[tuple[Coordinate, ir.Value | None]]:
    """Each chunk, and whether this thread should write it."""
    first_replica = thread.is_first_replica(layout.threads)
    for first in layout.chunks:
        masks = (vectors.extract(*thread.fragments[tile].find(first)) for tile in mask)
        yield first, scalars.all_of([first_replica, *masks])


def store(thread: Thread, op: ir.Operation) -> None:
    tile, target, *mask = op.operands
    window, layout, data = Window(target, thread.facts), layout_of(tile), thread.fragments[tile]
    addresses = WindowAddresses(thread, window, layout)

    def store_bytes(first: Coordinate, wanted: ir.Value | None, chunk: ir.Value) -> None:
        attributes = access_attributes(op, 1)
        for byte, (at, own) in enumerate(addresses.bytes_of_run(first, wanted)):
            old = at.load(1, attributes)
            changed = scalars.binary("andi", scalars.binary("xori", old, vectors.part(chunk, byte, 1)), own)
            at.store(scalars.binary("xori", old, changed), attributes)

    def emit(runs: Layout, bytewise: bool) -> list[ir.Value]:
        size, at = (window.bits << len(runs.vector)) // 8, addresses.anew()
        attributes = access_attributes(op, min(window.alignment, size & -size))
        for first, wanted in _wanted(thread, runs, mask):
            chunk = vectors.to_bytes(data.chunk(runs, first))
            if bytewise:
                store_bytes(first, wanted, chunk)
            else:
                at(first, wanted).store(chunk, attributes)
        return []

    _by_runs(op, addresses, layout, emit, lambda _: [])


def atomic(thread: Thread, op: ir.Operation) -> Fragment:
    tile, target, *mask = op.operands
    window, layout, data = Window(target, thread.facts), layout_of(tile), thread.fragments[tile]
    runs = layout.with_vector(window.run_digits(layout, longest_run(op, window)))
    at = WindowAddresses(thread, window, runs, atomic=True)
    found = [
        at(first, wanted).atomic(attribute(op, "kind"), data.chunk(runs, first))
        for first, wanted in _wanted(thread, runs, mask)
    ]
    return of_chunks(window.element, runs, found)


def gather(thread: Thread, op: ir.Operation) -> Fragment:
    pointer, offsets, mask = op.operands
    element = types.element_of(op.result)

    def emit(at: Coordinate) -> ir.Value:
        offset, valid = (vectors.extract(*thread.fragments[tile].find(at)) for tile in (offsets, mask))
        size = element.width // 8
        return vectors.from_bytes(
            FlatAddress(pointer, offset, valid).load(size, access_attributes(op, size)), element
        )

    return ChunkedFragment(element, layout_of(op.result).with_vector([]), emit).emitted()


def scatter(thread: Thread, op: ir.Operation) -> Fragment | None:
    """Plain or atomic."""
    tile, pointer, offsets, mask = op.operands
    layout, element, found = layout_of(tile).with_vector([]), types.element_of(tile), []
    for at, wanted in _wanted(thread, layout, [mask]):
        address = FlatAddress(pointer, vectors.extract(*thread.fragments[offsets].find(at)), wanted)
        data = thread.fragments[tile].chunk(layout, at)
        if op.name == "tile.scatter":
            address.store(vectors.to_bytes(data), access_attributes(op, element.width // 8))
        else:
            found.append(address.atomic(attribute(op, "kind"), data))
    return of_chunks(element, layout, found) if found else None
