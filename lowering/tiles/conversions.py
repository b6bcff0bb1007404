"""Rewrites whatever moves data between threads, but for shuffles within a wave, as a trip through LDS."""

from wavec.dialect import ops, types
from wavec.dialect.build import (
    attribute,
    before,
    clone,
    definition,
    replace,
    set_attributes,
    users,
    value,
    walk,
)
from wavec.dialect.layout import Digit, Layout, layout_of, lowest_bit, tile_type
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.kernel import GLOBAL_ATOMICS, VIEWS, erase_dead_ops, is_coherent
from wavec.lowering.tiles.swaps import swaps_between
from wavec.lowering.tiles.windows import default_layout
from wavec.machine.targets import Target


def expand_conversions(kernel: ir.Operation, target: Target) -> None:
    for op in list(walk(kernel)):
        with before(op):
            if op.name == "tile.reduce":
                _reduce_across_waves(op, piece_bytes(target))
            elif op.name == "tile.convert" and _needs_lds(op, target):
                replace(op, _convert_in_pieces(op.operands[0], layout_of(op.result), piece_bytes(target)))
            elif _replicas_may_differ(op):
                # One replica tells the others what it found.
                found = clone(op, op.operands).result
                shared = ops.share(found)
                set_attributes(shared.owner, first_replica=True)
                replace(op, _read(shared, layout_of(found)))
    erase_dead_ops(kernel)


def _replicas_may_differ(op: ir.Operation) -> bool:
    """Only one replica does an atomic, and each wave would do a coherent load at another time."""
    if op.name in GLOBAL_ATOMICS:
        return bool(users(op.result)) and None in layout_of(op.result).threads
    return op.name in ("tile.load", "tile.gather") and is_coherent(op) and None in layout_of(op.result).waves


def _needs_lds(conversion: ir.Operation, target: Target) -> bool:
    source, wanted = layout_of(conversion.operands[0]), layout_of(conversion.result)
    bits = types.bits_of(conversion.result)
    return source.threads != wanted.threads and not swaps_between(source, wanted, bits, target)


def _read(shared: ir.Value, layout: Layout) -> ir.Value:
    return value("tile.read", [shared], tile_type(layout, types.element_of(shared)))


def _reduce_across_waves(op: ir.Operation, limit: int) -> None:
    """Each wave reduces its own part, and then every wave reduces all the parts."""
    source, axis = op.operands[0], attribute(op, "axis")
    layout = layout_of(source)
    split = [digit for digit in layout.waves if digit and digit.axis == axis]
    if not split:
        return
    shape = (*layout.shape[:axis], 1 << len(split), *layout.shape[axis + 1 :])
    renumbered = {digit: Digit(axis, 1 << power) for power, digit in enumerate(split)}
    parts = clone(op, [source]).result
    own = layout.mapped(shape, lambda digit: renumbered.get(digit) if digit.axis == axis else digit)
    parts.set_type(tile_type(own, types.element_of(source)))
    op.operands[0] = _convert_in_pieces(parts, layout_of(op.result).resized(shape), limit)


def piece_bytes(target: Target) -> int:
    """A larger tile is converted in pieces, so that conversions do not decide the occupancy."""
    return target.lds_bytes // 4


def _convert_in_pieces(tile: ir.Value, wanted: Layout, limit: int) -> ir.Value:
    layout, element = layout_of(tile), types.element_of(tile)
    cut = _cut(layout, wanted) if types.bytes_of(tile) > limit else None
    if cut is None:
        return _read(ops.share(tile), wanted)
    (axis, step), count = cut
    head, tail = layout.shape[:axis], layout.shape[axis + 1 :]
    exposed = (*head, layout.shape[axis] // (count * step), count, step, *tail)
    shape = (*head, exposed[axis], 1, step, *tail)
    layout, goal = layout.reshaped(exposed), wanted.reshaped(exposed)
    whole, pieces = value("tile.reshape", [tile], tile_type(layout, element)), []
    for number in range(count):
        start = Digit(axis + 1, number).coordinate(len(shape))
        piece = value("tile.slice", [whole], tile_type(layout.resized(shape), element), start=start)
        pieces.append(_convert_in_pieces(piece, goal.resized(shape), limit))
    joined = value("tile.concatenate", pieces, tile_type(goal, element), axis=axis + 1)
    return value("tile.reshape", [joined], tile_type(wanted, element))


def _cut(layout: Layout, wanted: Layout) -> tuple[Digit, int] | None:
    """A step by which both layouts stay within a thread, and the number of pieces that it makes."""
    for axis, size in enumerate(layout.shape):
        if size > lowest_bit(size):
            return Digit(axis, lowest_bit(size)), size // lowest_bit(size)
    taken = {*wanted.threads, *layout.vector, *wanted.vector}
    return next(((digit, 2) for digit in reversed(layout.local_digits()) if digit not in taken), None)


def isolate_odd_slices(kernel: ir.Operation, waves: int) -> None:
    """An LDS slice that cuts through a digit needs a row-major buffer, which a view's source is not."""
    for op in list(walk(kernel)):
        if is_odd_slice(op) and (source := definition(op.operands[0])) is not None and source.name in VIEWS:
            view = op.operands[0]
            with before(op):
                op.operands[0] = ops.share(
                    _read(view, default_layout(types.shape_of(view), types.bits_of(view), waves))
                )


def is_odd_slice(op: ir.Operation) -> bool:
    if op.name != "tile.slice" or not types.is_shared(op.result):
        return False
    edges = zip(
        attribute(op, "start"), types.shape_of(op.operands[0]), types.shape_of(op.result), strict=True
    )
    return any((start | whole) % lowest_bit(size) for start, whole, size in edges)
