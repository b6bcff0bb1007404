"""Places LDS buffers, so that those that are never live together share memory."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wavec.dialect import ops, types
from wavec.dialect.build import ancestors, error_at, walk
from wavec.dialect.definition import Effect, has_effect
from wavec.dialect.layout import SharedLayout
from wavec.dialect.mlir import ir, source_location
from wavec.lowering.tiles.kernel import LOOPS, wave_count
from wavec.lowering.tiles.shared_access import SharedView
from wavec.machine.budget import MAX_WAVES, SIMDS
from wavec.machine.targets import Target

_MOST_TRIES = 8
_LISTED = 5  # buffers, in an error


@dataclass
class _Lifetime:
    buffer: ops.Buffer
    first: int
    last: int
    loop_end: int  # of the loop in whose body the buffer stands, if any

    @property
    def size(self) -> int:
        return len(self.buffer.extent)

    def __str__(self) -> str:
        what = f"{self.buffer.slots} of {types.describe(self.buffer.result)}"
        return f"{self.size} bytes: {what} at {source_location(self.buffer.op.location)}"


def allocate_lds(kernel: ir.Operation, target: Target) -> None:
    """Trades padding for swizzles, from the largest buffer down, until it costs no resident workgroup."""
    if not (lifetimes := sorted(_lifetimes(kernel), key=lambda lifetime: -lifetime.size)):
        return
    buffers = [lifetime.buffer for lifetime in lifetimes]
    padded = [buffer.arrangement for buffer in buffers]

    def place(layouts: Sequence[SharedLayout | str]) -> int:
        for buffer, layout in zip(buffers, layouts, strict=True):
            buffer.update(layout=str(layout))
        return _place(lifetimes)

    smaller = [buffer.swizzled or buffer.arrangement for buffer in buffers]
    if (needed := place(smaller)) > target.lds_bytes:  # bank conflicts are better than no kernel
        smaller = [each if isinstance(each, str) else _without_padding(each) for each in smaller]
        needed = place(smaller)
    if needed > target.lds_bytes:
        summary = f"the kernel needs {needed} bytes of LDS, and {target.name} has {target.lds_bytes}"
        raise error_at(buffers[0].op, "\n  ".join([summary, *map(str, lifetimes[:_LISTED])]))
    granules = target.lds_bytes // target.lds_granule
    resident = min(granules // -(-needed // target.lds_granule), MAX_WAVES * SIMDS // wave_count(kernel))
    room = granules // resident * target.lds_granule
    for count in [*range(min(len(buffers), _MOST_TRIES)), len(buffers)]:
        if place([*smaller[:count], *padded[count:]]) <= room:
            break
    # Buffers that share memory cost barriers, so spare room parts them: all, or else those within a loop.
    apart = [replace(each, last=sys.maxsize) for each in lifetimes]
    apart_in_loops = [replace(each, last=max(each.last, each.loop_end)) for each in lifetimes]
    for attempt in (apart, apart_in_loops, lifetimes):
        if _place(attempt) <= room:
            break


def _without_padding(layout: SharedLayout) -> SharedLayout:
    is_row_major = layout == SharedLayout.row_major(layout.shape, layout.element_bits)
    return layout if is_row_major else SharedLayout.dense(layout.shape, layout.element_bits, layout.order)


def _lifetimes(kernel: ir.Operation) -> list[_Lifetime]:
    in_lds = Effect.ALLOCATES | Effect.READS_LDS | Effect.WRITES_LDS
    accesses = [op for op in walk(kernel) if has_effect(op, in_lds)]
    ends = {holder: position for position, op in enumerate(accesses) for holder in (op, *ancestors(op))}
    lifetimes = {
        op: _Lifetime(ops.Buffer.of(op), at, at, ends[op.parent] if op.parent.name in LOOPS else at)
        for at, op in enumerate(accesses)
        if ops.Buffer.matches(op)
    }
    for op in accesses:
        for buffer in (SharedView(operand).buffer.op for operand in op.operands if types.is_shared(operand)):
            # A use inside a loop that the buffer is outside of lasts until that loop ends.
            outermost = next(holder for holder in (op, *ancestors(op)) if holder.parent == buffer.parent)
            lifetimes[buffer].last = max(lifetimes[buffer].last, ends[outermost])
    return list(lifetimes.values())


def _place(lifetimes: list[_Lifetime]) -> int:
    """Gives each buffer in turn the lowest free offset. Returns the bytes used."""
    placed: list[tuple[int, int, _Lifetime]] = []
    for own in lifetimes:
        offset, size = 0, own.size
        for start, stop, other in sorted(placed, key=lambda place: place[0]):
            if start < offset + size and other.first <= own.last and own.first <= other.last:
                offset = max(offset, stop)
        own.buffer.update(offset=offset)
        placed.append((offset, offset + size, own))
    return max(stop for _, stop, _ in placed)
