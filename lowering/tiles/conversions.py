"""Rewrites whatever moves data between threads, but for shuffles within a wave, to go through LDS."""

import dataclasses
import math

from wavec.dialect import array_ops, ops, types
from wavec.dialect.build import before, clone, replace, users, value, walk
from wavec.dialect.layout import Digit, Layout, digits, layout_of, log2, lowest_bit, tile_type, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.across_waves import split_across_waves
from wavec.lowering.tiles.shared_access import SharedView
from wavec.lowering.tiles.shuffles import beats_lds, can_shuffle
from wavec.lowering.tiles.swaps import swaps_between
from wavec.lowering.tiles.windows import default_layout, whole_byte_run
from wavec.machine.targets import Target

_MOST_PIECES = 64  # of a slice


def expand_conversions(kernel: ir.Operation, target: Target) -> None:
    split_across_waves(kernel)
    for share in ops.Share.among(walk(kernel)):
        _gather_bytes(share)
    for op in walk(kernel):
        if ops.Reduce.matches(op):
            with before(op):
                _reduce_across_waves(ops.Reduce.of(op), piece_bytes(target))
        elif ops.Convert.matches(op) and needs_lds(op, target):
            with before(op):
                replace(op, convert_in_pieces(op.operands[0], layout_of(op.result), piece_bytes(target)))
        elif ops.Read.matches(op) and (whole := _layout_of_whole_bytes(ops.Read.of(op))):
            with before(op):
                read = ops.Read(op.operands[0]).emit(whole)
                replace(op, convert_in_pieces(read, layout_of(op.result), piece_bytes(target)))
        elif _replicas_may_differ(op):
            with before(op):  # one replica tells the others what it found
                found = clone(op, op.operands).result
                replace(op, ops.Read(ops.Share(found, first_replica=True).emit()).emit(layout_of(found)))
    _merge_shares(kernel)


def _merge_shares(kernel: ir.Operation) -> None:
    """A tile that is converted to several layouts is written once."""
    last: dict[ir.Block, ops.Share] = {}
    for share in ops.Share.among(walk(kernel)):
        if types.bits_of(share.tile) < 8 or not all(map(ops.Read.matches, users(share.result))):
            continue
        previous = last.get(share.op.block)
        if previous and (previous.tile, previous.first_replica) == (share.tile, share.first_replica):
            replace(share.op, previous.result)
        else:
            last[share.op.block] = share


def _replicas_may_differ(op: ir.Operation) -> bool:
    """Only one replica does an atomic, and each wave would do a coherent load at another time."""
    if array_ops.ArrayAtomic.matches(op):
        return bool(users(op.result)) and None in layout_of(op.result).threads
    access = ops.GlobalAccess.of(op) if ops.GlobalAccess.matches(op) else None
    if not access or not access.observes or not types.is_tile(access.result):
        return False
    layout = layout_of(access.result)
    return None in (layout.threads if isinstance(access, ops.Atomic) else layout.waves)


def _byte_digits(layout: Layout, element_bits: int) -> tuple[Digit, ...] | None:
    """The digits of the packed elements that share bytes, if a layout's chunks start with neighbours."""
    count, axis = log2(whole_byte_run(element_bits)), layout.vector[0].axis if layout.vector else 0
    sharing = tuple(Digit(axis, 1 << power) for power in range(count))
    return sharing if layout.vector[:count] == sharing else None


def _gather_bytes(share: ops.Share) -> None:
    """A packed tile is written to LDS by threads that hold whole bytes of it."""
    layout, bits = layout_of(share.tile), types.stored_bits(share.tile)
    axes = [axis for axis, size in enumerate(layout.shape) if size % whole_byte_run(bits) == 0]
    if axes and _byte_digits(layout, bits) is None:
        whole = default_layout(layout.shape, bits, 1 << len(layout.waves), axes[-1])
        with before(share.op):
            share.update(tile=ops.Convert(share.tile).emit(whole))


def _layout_of_whole_bytes(read: ops.Read) -> Layout | None:
    """A layout to read a packed tile in, if its own would cut through the bytes."""
    if (run := whole_byte_run(types.stored_bits(read.tile))) == 1:
        return None
    view, layout = SharedView(read.tile), layout_of(read.result)
    if stage := ops.Stage.defining(view.root):
        axes = ops.Window.of(stage.window.owner.operation).axes
        sharing = digits(types.shape_of(view.root), axes.index("u"))[: log2(run)]
    else:
        sharing = layout_of(ops.Share.of(view.root.owner.operation).tile).vector[: log2(run)]
    own = [digit for digit in view.distances if view.buffer_digit(digit) in sharing]
    if set(own).isdisjoint(layout.threads):
        return None
    return default_layout(layout.shape, types.bits_of(read.tile), 1 << len(layout.waves), own[0].axis)


def needs_lds(conversion: ir.Operation, target: Target) -> bool:
    source, wanted = layout_of(conversion.operands[0]), layout_of(conversion.result)
    bits = types.bits_of(conversion.result)
    in_registers = source.threads == wanted.threads or swaps_between(source, wanted, bits, target)
    return not (in_registers or can_shuffle(source, wanted, bits))


def _reduce_across_waves(reduce: ops.Reduce, limit: int) -> None:
    """Each wave reduces its own part, and then every wave reduces all the parts."""
    layout, axis = layout_of(reduce.tile), reduce.axis
    split = layout.across_waves(axis)
    if not split:
        return
    shape = with_axis(layout.shape, axis, 1 << len(split))
    renumbered = {digit: Digit(axis, 1 << power) for power, digit in enumerate(split)}
    own = layout.mapped(shape, lambda digit: renumbered.get(digit) if digit.axis == axis else digit)
    parts = dataclasses.replace(reduce, parts=shape[axis]).emit(own)
    # If the result is converted anyway, the parts can arrive in that layout.
    if len(followers := users(reduce.result)) == 1 and ops.Convert.matches(followers[0]):
        wanted = layout_of(followers[0].result)
        if beats_lds(wanted.elements_per_thread * shape[axis], 0, own.elements_per_thread * shape[axis]):
            reduce.result.set_type(followers[0].result.type)
    reduce.update(tile=convert_in_pieces(parts, layout_of(reduce.result).resized(shape), limit))


def piece_bytes(target: Target) -> int:
    """A larger tile is converted in pieces, so that conversions do not decide the occupancy."""
    return target.lds_bytes // 4


def convert_in_pieces(tile: ir.Value, wanted: Layout, limit: int) -> ir.Value:
    layout = layout_of(tile)
    own, other = (_byte_digits(each, types.stored_bits(tile)) for each in (layout, wanted))
    if own is None or own != other:
        return _convert_as_bytes(tile, wanted, limit)
    cut = _cut(layout, wanted) if types.bytes_of(tile) > limit else None
    if cut is None:
        return ops.Read(ops.Share(tile).emit()).emit(wanted)
    (axis, step), count = cut
    exposed = with_axis(layout.shape, axis, layout.shape[axis] // (count * step), count, step)
    shape = with_axis(exposed, axis + 1, 1)
    layout, goal = layout.reshaped(exposed), wanted.reshaped(exposed)
    whole, pieces = ops.Reshape(tile, exposed).emit(layout), []
    for number in range(count):
        start = Digit(axis + 1, number).coordinate(len(shape))
        piece = ops.Slice(whole, start, shape).emit(layout.resized(shape))
        pieces.append(convert_in_pieces(piece, goal.resized(shape), limit))
    return ops.Reshape(ops.Concatenate(pieces, axis + 1).emit(goal), wanted.shape).emit(wanted)


def _convert_as_bytes(tile: ir.Value, wanted: Layout, limit: int) -> ir.Value:
    """Packed elements that part from their neighbours take a byte each on the way."""
    layout, code = layout_of(tile), types.integer(types.bits_of(tile))
    codes = value("arith.bitcast", [tile], tile_type(layout, code))
    arrived = convert_in_pieces(
        value("arith.extui", [codes], tile_type(layout, types.integer(8))), wanted, limit
    )
    codes = value("arith.trunci", [arrived], tile_type(wanted, code))
    return value("arith.bitcast", [codes], tile_type(wanted, types.element_of(tile)))


def _cut(layout: Layout, wanted: Layout) -> tuple[Digit, int] | None:
    """A step by which both layouts stay within a thread, and the number of pieces that it makes."""
    for axis, size in enumerate(layout.shape):
        if size > lowest_bit(size):
            return Digit(axis, lowest_bit(size)), size // lowest_bit(size)
    taken = {*wanted.threads, *layout.vector, *wanted.vector}
    return next(((digit, 2) for digit in reversed(layout.local_digits()) if digit not in taken), None)


def isolate_odd_slices(kernel: ir.Operation, waves: int) -> None:
    """An LDS slice that cuts through a digit is read in pieces that cut none, where no thread's digit is cut.

    Otherwise it needs a row-major buffer, which a view's source is not.
    """
    for part in ops.Slice.among(walk(kernel)):
        if not (types.is_shared(part.tile) and is_odd_slice(part)):
            continue
        is_few = math.prod(part.shape) <= _MOST_PIECES * math.prod(part.uncut_steps())
        for read in ops.Read.among(users(part.result)) if is_few else ():
            if part.nearest_layout(layout := layout_of(read.result)) == layout:
                with before(read.op):
                    replace(read.op, _read_in_pieces(part, layout))
        if users(part.result) and ops.View.defining(view := part.tile):
            layout = default_layout(types.shape_of(view), types.bits_of(view), waves)
            with before(part.op):
                part.update(tile=ops.Share(ops.Read(view).emit(layout)).emit())


def _read_in_pieces(part: ops.Slice, layout: Layout) -> ir.Value:
    cuts = (each for each in enumerate(part.uncut_steps()) if each[1] < lowest_bit(part.shape[each[0]]))
    if (cut := next(cuts, None)) is None:
        return ops.Read(part.emit()).emit(layout)
    axis, step = cut
    shape, first = with_axis(part.shape, axis, step), part.start[axis]
    starts = (with_axis(part.start, axis, first + at) for at in range(0, part.shape[axis], step))
    pieces = [_read_in_pieces(ops.Slice(part.tile, start, shape), layout.resized(shape)) for start in starts]
    return ops.Concatenate(pieces, axis).emit(layout)


def is_odd_slice(view: ops.View) -> bool:
    steps = view.uncut_steps()
    return steps is not None and steps != list(map(lowest_bit, types.shape_of(view.result)))
