"""Lowers what reorders the elements along an axis within a wave: sorting networks, flips and indexing."""

import functools

from wavec.dialect import axis_ops, ops, types
from wavec.dialect.build import value
from wavec.dialect.layout import Coordinate, Layout, layout_of, log2, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import lanes
from wavec.lowering.tiles.distribute.fragments import Fragment, of_elements
from wavec.lowering.tiles.distribute.thread import Thread, lower
from wavec.lowering.tiles.sorting import extreme

_LESS = 4  # `arith.cmpf`'s predicate


def _lane_steps(layout: Layout, axis: int) -> dict[int, int]:
    """Each step along an axis that moves to another lane, and the bit of the lane's number that it sets."""
    return {digit.step: 1 << bit for bit, digit in enumerate(layout.lanes) if digit and digit.axis == axis}


@lower.register
def _comparators(op: axis_ops.Comparators, thread: Thread) -> Fragment:
    layout, axis, source = layout_of(op.tile), op.axis, thread.fragments[op.tile]
    steps = _lane_steps(layout, axis)
    keys = {at: source.at(at) for at in layout.with_vector([]).chunks}

    def compared(at: Coordinate, mask: int, dropped: int) -> ir.Value:
        own, top = keys[at], 1 << log2(mask)
        other = keys[with_axis(at, axis, at[axis] ^ mask & ~sum(steps))]
        other = lanes.exchanged(other, sum(bit for step, bit in steps.items() if mask & step))
        if top not in steps or dropped:
            return extreme("max" if at[axis] & top and not dropped else "min", own, other)
        is_upper = scalars.compare("ne", scalars.binary("andi", thread.id, steps[top]), 0)
        if isinstance(own.type, ir.FloatType):
            is_less = value("arith.cmpf", [own, other], types.integer(1), predicate=_LESS)
        else:
            is_less = scalars.compare("slt", own, other)
        return scalars.choose(scalars.binary("xori", is_less, is_upper), own, other)

    def kept(at: Coordinate) -> ir.Value:
        return keys[
            with_axis(at, axis, sum(step for power, step in enumerate(op.kept) if at[axis] >> power & 1))
        ]

    for mask, dropped in zip(op.masks, op.drops, strict=True):
        keys = {at: compared(at, mask, dropped) for at in keys if not at[axis] & dropped}
    return of_elements(layout_of(op.result), kept)


@lower.register
def _flip(op: axis_ops.Flip, thread: Thread) -> Fragment:
    layout, axis, source = layout_of(op.tile), op.axis, thread.fragments[op.tile]
    last, bits = layout.positions(axis)[-1], sum(_lane_steps(layout, axis).values())
    return of_elements(
        layout, lambda at: lanes.exchanged(source.at(with_axis(at, axis, last - at[axis])), bits)
    )


@lower.register
def _take(op: axis_ops.Take, thread: Thread) -> Fragment:
    """The lane that has the element is asked for each of its own, unless all lanes want the same one."""
    layout, axis = layout_of(op.tile), op.axis
    source, indices = thread.fragments[op.tile], thread.fragments[op.indices]
    steps, is_uniform = _lane_steps(layout, axis), ops.Splat.defining(op.indices) is not None
    kept = [size > 1 for size in layout.shape]
    own_lane = thread.weighted(
        [1 << bit if d and d.axis != axis else 0 for bit, d in enumerate(layout.lanes)]
    )

    def taken(at: Coordinate) -> ir.Value:
        index, line = indices.at(at), tuple(map(int.__mul__, at, kept))
        lane = scalars.add(own_lane, scalars.weighted(index, [steps.get(1 << n, 0) for n in range(32)]))
        fetch: lanes.Move = functools.partial(lanes.from_lane, lane=lane) if steps else lambda own: own
        local, found = scalars.binary("andi", index, ~sum(steps)), None
        for position in layout.positions(axis):
            own = source.at(with_axis(line, axis, position))
            own = own if is_uniform else fetch(own)
            found = (
                own if found is None else scalars.choose(scalars.compare("eq", local, position), own, found)
            )
        return fetch(found) if is_uniform else found

    return of_elements(layout_of(op.result), taken)
