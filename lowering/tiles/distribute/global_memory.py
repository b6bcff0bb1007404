"""Lowers loads, stores and atomics on windows."""

from collections.abc import Callable, Iterator
from functools import partial

from wavec.dialect import ops
from wavec.dialect.layout import Coordinate, Layout, layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.addresses import WindowAddresses
from wavec.lowering.tiles.distribute.fragments import Fragment, chunk_types, of_chunks
from wavec.lowering.tiles.distribute.thread import Thread, branch, lower
from wavec.lowering.tiles.slow_accesses import remark_if_slow
from wavec.lowering.tiles.windows import Window

_DWORD = 4
_Emitter = Callable[[WindowAddresses, Layout, bool, dict[str, object]], list[ir.Value]]


def _attributes(cache: str | None, alignment: int) -> dict[str, object]:
    return {"wavec.cache": cache, "alignment": min(alignment, _DWORD)}


def _by_runs(
    op: ops.Load | ops.Store, addresses: WindowAddresses, layout: Layout, emit: _Emitter
) -> tuple[Layout, list[ir.Value]]:
    """Emits an access with the longest runs, and again with short ones for when an edge cuts a run.

    `emit` is also told whether the edge may fall among packed elements that share bytes, and its attributes.
    """
    window = addresses.window
    long = layout.with_vector(window.run_digits(layout, window.longest_run(op)))
    short = layout.with_vector(window.run_digits(layout, min(window.longest_run(op), window.unbroken_run)))
    remark_if_slow(op, window, long)

    def emit_runs(runs: Layout, bytewise: bool = False, part: WindowAddresses = addresses) -> list[ir.Value]:
        size = 1 if bytewise else (window.bits << len(runs.vector)) // 8
        chunks = emit(part, runs, bytewise, _attributes(op.cache, min(window.alignment, size & -size)))
        return chunks and of_chunks(window.element, runs, chunks).chunks(long)

    is_checked = window.checked_axis == window.unit and window.bits >= 8 * _DWORD  # by hardware, in dwords
    if (long == short and not window.may_cut_bytes) or window.unit is None or is_checked:
        return long, emit_runs(long)
    origin, left = window.origin[window.unit], addresses.remaining(window.unit)
    count = scalars.binary("minui", left, window.shape[window.unit])
    left_over = scalars.binary("andi", count, (1 << len(long.vector)) - 1)
    if isinstance(op, ops.Store) and window.starts_inside(window.unit) and not window.may_cut_bytes:
        # A short store costs L2 as much as a long one, so only the run that is cut gets those.
        whole, rest = addresses.parted(window.unit, 1 << len(long.vector))
        emit_runs(long, part=whole)
        return long, branch(scalars.compare("ne", left_over, 0), partial(emit_runs, short, part=rest))
    uncut = scalars.compare("eq", left_over, 0)
    if not window.starts_inside(window.unit):
        uncut = scalars.binary("andi", uncut, scalars.compare("sge", origin, 0))
    results = chunk_types(window.element, long) if isinstance(op, ops.Load) else []
    sides = partial(emit_runs, long), partial(emit_runs, short, window.may_cut_bytes)
    return long, branch(uncut, *sides, results)


@lower.register
def _load(op: ops.Load, thread: Thread) -> Fragment:
    window, layout = Window(op.window, thread.facts), layout_of(op.result)
    addresses = WindowAddresses(thread, window, layout)

    def load(first: Coordinate, size: int, bytewise: bool, attributes: dict[str, object]) -> ir.Value:
        if not bytewise:
            return vectors.from_bytes(addresses(first).load(size, attributes), window.element)
        parts = addresses.bytes_of_run(first, None)
        return vectors.concatenate([scalars.binary("andi", at.load(1, attributes), own) for at, own in parts])

    def emit(_: object, runs: Layout, bytewise: bool, attributes: dict[str, object]) -> list[ir.Value]:
        size = (window.bits << len(runs.vector)) // 8
        firsts = [
            tuple(at - at % n for at, n in zip(first, window.repeats, strict=True)) for first in runs.chunks
        ]
        loaded = {first: load(first, size, bytewise, attributes) for first in dict.fromkeys(firsts)}
        return [loaded[first] for first in firsts]

    return of_chunks(window.element, *_by_runs(op, addresses, layout, emit))


def _wanted(
    thread: Thread, layout: Layout, mask: ir.Value | None
) -> Iterator[tuple[Coordinate, ir.Value | None]]:
    """Each chunk, and whether this thread should write it."""
    first_replica = thread.is_first_replica(layout.threads)
    for first in layout.chunks:
        allowed = None if mask is None else thread.fragments[mask].at(first)
        yield first, scalars.all_of([first_replica, allowed])


@lower.register
def _store(op: ops.Store, thread: Thread) -> None:
    window, layout, data = Window(op.window, thread.facts), layout_of(op.tile), thread.fragments[op.tile]

    def emit(
        addresses: WindowAddresses, runs: Layout, bytewise: bool, attributes: dict[str, object]
    ) -> list[ir.Value]:
        for first, wanted in _wanted(thread, runs, op.mask):
            chunk = vectors.to_bytes(data.chunk(runs, first))
            if not bytewise:
                addresses(first, wanted).store(chunk, attributes)
                continue
            for byte, (at, own) in enumerate(addresses.bytes_of_run(first, wanted)):
                old = at.load(1, attributes)
                differing = scalars.binary("xori", old, vectors.part(chunk, byte, 1))
                at.store(scalars.binary("xori", old, scalars.binary("andi", differing, own)), attributes)
        return []

    _by_runs(op, WindowAddresses(thread, window, layout), layout, emit)


@lower.register
def _atomic(op: ops.Atomic, thread: Thread) -> Fragment:
    window, layout, data = Window(op.window, thread.facts), layout_of(op.tile), thread.fragments[op.tile]
    runs = layout.with_vector(window.run_digits(layout, window.longest_run(op)))
    at = WindowAddresses(thread, window, runs, atomic=True)
    chunks = _wanted(thread, runs, op.mask)
    expected = op.expected and thread.fragments[op.expected]
    found = [
        at(first, wanted).atomic(op.kind, data.chunk(runs, first), expected and expected.at(first))
        for first, wanted in chunks
    ]
    return of_chunks(window.element, runs, found)
