"""Chooses the instruction, the orientation and each wave's part for each MMA."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from wavec.dialect import ops, types
from wavec.dialect.build import before, definition, error_at, value
from wavec.dialect.definition import Control, Elementwise, kind_of
from wavec.dialect.layout import (
    LANE_BITS,
    Coordinate,
    Digit,
    Layout,
    SharedLayout,
    digits,
    log2,
    lowest_bit,
    moved,
)
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import matrix
from wavec.lowering.tiles.matrix import ACCUMULATOR, SCALES_PER_REGISTER, A, B, MmaPlan, lane_axis, side_of
from wavec.lowering.tiles.propagation import carried_groups
from wavec.lowering.tiles.shared_access import SharedView
from wavec.lowering.tiles.windows import widest_run
from wavec.machine.targets import Target

_LOOKAHEAD = 64  # values


def widen_unsupported_fp8(mma: ops.Mma, target: Target) -> None:
    """bf16 holds every FP8 value, so a target without this family's instruction can still multiply it."""

    def widened(factor: ir.Value) -> ir.Value:
        tile = ops.Read(factor).emit() if types.is_shared(factor) else factor
        return value("arith.extf", [tile], types.tile(types.shape_of(tile), ir.BF16Type.get()))

    narrow = all(str(types.element_of(factor)).startswith("f8") for factor in (mma.a, mma.b))
    if narrow and not mma.scales and not matrix.depths(mma, target):
        with before(mma.op):
            mma.update(a=widened(mma.a), b=widened(mma.b))


def plan_mma(mma: ops.Mma, known: Mapping[ir.Value, Layout], waves: int, target: Target) -> MmaPlan:
    """Fits an MMA to the layouts that its operands or its result already have, where it can."""
    depth_of = matrix.shapes(mma, target)
    chained = [
        layout
        for position, factor in enumerate((mma.a, mma.b))
        if (layout := known.get(factor))
        and not mma.scales
        and side_of(layout) in depth_of
        and lane_axis(layout) == position
        and all(digit.axis == position for digit in filter(None, layout.waves))
        and _within_one_matrix(layout.lanes, mma.sizes[0 if position == A else 2])
    ]
    result = known.get(mma.result)
    if result is None or not _is_accumulator(result, list(depth_of), mma.sizes[0]):
        result = _choose_result(mma, depth_of, chained[0] if chained else None, waves, target)
    side = side_of(result) or 0
    for layout in chained:
        if layout.lanes[: log2(side)] == result.lanes[: log2(side)] and side_of(layout) == side:
            steps = tuple(digit.step for digit in filter(None, layout.lanes[log2(side) :]))
            return MmaPlan(mma, result, steps, depth_of[side])
    return MmaPlan(mma, result, _contiguous_k_lanes(mma, side, depth_of[side]), depth_of[side])


def _within_one_matrix(chosen: Iterable[Digit | None], rows: int) -> bool:
    """Whether no digit leads to another matrix of a batch."""
    return all(digit.axis or digit.step < lowest_bit(rows) for digit in filter(None, chosen))


def _is_accumulator(layout: Layout, sides: Sequence[int], rows: int) -> bool:
    side = side_of(layout)
    if side is None or side not in sides or not _within_one_matrix((*layout.lanes, *layout.vector), rows):
        return False
    lanes, across = matrix.sides_of(layout, side)
    return len(across) == len(lanes) and all(digit.axis != lanes[0].axis for digit in across)


def _contiguous_k_lanes(mma: ops.Mma, side: int, depth: int) -> tuple[int, ...]:
    """Gives each lane enough neighbouring K for full-width reads, or for a register full of scales."""
    count = LANE_BITS - log2(side)
    if not mma.scales:
        wanted = max(widest_run(_packing(mma, position)[1 - position]) for position in (A, B))
    else:
        wanted = depth if _is_rearranged(mma.scales[0]) else depth * SCALES_PER_REGISTER
    first = max(depth, min(wanted, lowest_bit(types.shape_of(mma.a)[1]) >> count))
    return tuple(first << power for power in range(count))


def _packing(mma: ops.Mma, position: int) -> list[int]:
    """For each axis of an operand, the bits of its narrowest source whose neighbours lie along that axis."""
    factor = (mma.a, mma.b)[position]
    narrowest = [types.bits_of(factor)] * 2
    for tile, steps in _sources(factor):
        if (neighbour := _neighbour(tile)) in steps:
            axis = steps.index(neighbour)
            narrowest[axis] = min(narrowest[axis], types.bits_of(tile))
    return narrowest


def _neighbour(tile: ir.Value) -> Coordinate | None:
    """The step to the next element in memory, for a tile that comes from there or from wider elements."""
    rank, access = len(types.shape_of(tile)), ops.Load.defining(tile) or ops.Stage.defining(tile)
    if access and (window := ops.Window.defining(access.window)) and "u" in window.axes:
        return Digit(window.axes.index("u"), 1).coordinate(rank)
    return Digit(rank - 1, 1).coordinate(rank) if ops.Bitcast.defining(tile) else None


def _sources(factor: ir.Value) -> Iterator[tuple[ir.Value, list[Coordinate]]]:
    """The nearest tiles that an operand is computed from, and where a step along each axis leads in them."""
    queue: list[tuple[ir.Value, list[Coordinate]]] = [(factor, [(1, 0), (0, 1)])]
    seen = {factor}
    for tile, steps in queue:
        yield tile, steps
        op = definition(tile)
        if view := ops.View.defining(tile):
            to_source = view.source_coordinate()
            back = [-at for at in to_source((0,) * len(steps[0]))]
            queue.append((view.tile, [moved(to_source(step), back) for step in steps]))
        elif op and issubclass(kind_of(op), Elementwise | ops.Read) and len(queue) < _LOOKAHEAD:
            operands = [each for each in op.operands if types.shape_of(each) and each not in seen]
            seen.update(operands)
            queue += [(operand, steps) for operand in operands]


def _is_rearranged(tile: ir.Value) -> bool:
    """Whether a tile was reshaped, as preshuffled scales are: neighbours in K then lie apart."""
    views = SharedView(tile).views
    if read := ops.Read.defining(views[-1].tile if views else tile):
        views += SharedView(read.tile).views
    return any(isinstance(view, ops.Reshape) for view in views)


def _choose_result(
    mma: ops.Mma, depth_of: Mapping[int, int], operand: Layout | None, waves: int, target: Target
) -> Layout:
    shape, kept = types.shape_of(mma.result), _sharing_a_scale_register(mma) | _sharing_a_word(mma)
    if operand is not None:
        side = side_of(operand) or 0
        lanes = list(filter(None, operand.lanes[: log2(side)]))
        given, preferred = operand.waves, None
    else:
        axis, feeds = _wanted_lane_axis(mma.result)
        given, preferred = (None,) * log2(waves), axis if feeds else None
        room = lowest_bit(shape[axis]) // 32 * (1 if feeds else lowest_bit(shape[1 - axis]) // 32)
        # Half as deep per cycle is a poor trade for the larger side's better overlap with vector work.
        large = depth_of.get(32, 0) >= depth_of.get(16, 0) and room >= waves
        side = 32 if large or 16 not in depth_of else 16
        if feeds and target.generation < 4 and _is_shared_across(mma.result, axis):
            spare = len(digits(shape, axis)) - log2(side * waves)
            kept.update(digits(shape, axis)[: max(min(spare, 2), 0)])
        lanes = _instruction_digits(mma, axis, side, kept)
    across = _instruction_digits(mma, 1 - lanes[0].axis, side, kept)
    one_wave = matrix.accumulator_layout(shape, lanes, across)
    return replace(one_wave, waves=tuple(_split_among_waves(mma, one_wave, given, preferred, kept)))


def _instruction_digits(mma: ops.Mma, axis: int, side: int, kept: set[Digit]) -> list[Digit]:
    candidates = digits(mma.sizes[:2], axis)
    return sorted(candidates, key=lambda digit: (digit in kept, -digit.step * (digit in kept)))[: log2(side)]


def _sharing_a_word(mma: ops.Mma) -> set[Digit]:
    """The digits of M and N along which packed elements share a word. They are best left within a thread."""
    found: set[Digit] = set()
    for axis in () if mma.scales else (A, B):  # a scaled instruction's operands are packed along K
        if (bits := _packing(mma, axis)[axis]) < 8:
            found.update(digits(mma.sizes[:2], axis)[: log2(32 // bits)])
    return found


def _sharing_a_scale_register(mma: ops.Mma) -> set[Digit]:
    """The digits of M and N along which scales are neighbours in LDS. They are best left within a thread."""
    found: set[Digit] = set()
    for axis, scales in enumerate(mma.scales or ()):
        view = SharedView(scales)
        source = SharedLayout.row_major(types.shape_of(view.root), 1)
        along = digits(view.shape, axis) if _is_rearranged(scales) else ()
        found.update(digit for digit in along if source.offset(view.distances[digit]) < SCALES_PER_REGISTER)
    return found


def _split_among_waves(
    mma: ops.Mma,
    one_wave: Layout,
    given: Sequence[Digit | None],
    preferred_axis: int | None,
    kept: set[Digit],
) -> list[Digit | None]:
    free = [
        sorted((d for d in one_wave.local_digits(axis) if d not in one_wave.vector), key=kept.__contains__)
        for axis in (0, 1)
    ]
    band = lowest_bit(mma.sizes[0])  # higher digits pick a matrix of the batch
    if (pinned := mma.waves) is not None:
        counts = [log2(max(count, 1)) for count in pinned]
        if pinned[0] * pinned[1] != 1 << len(given) or any(counts[axis] > len(free[axis]) for axis in (0, 1)):
            raise error_at(
                mma.op, f"cannot split {types.describe(mma.result)} among {pinned} of {1 << len(given)} waves"
            )
        free[0].sort(key=lambda digit: digit.step < band)
        return [*free[1][: counts[1]], *free[0][: counts[0]]]
    # Waves that take different matrices of a batch share no operand, so that none is read twice.
    batch = iter(digit for digit in free[0] if digit.step >= band and digit not in given)
    chosen = [digit or next(batch, None) for digit in given]

    def merit(axis: int) -> tuple[bool, int]:
        splits = sum(digit.axis == axis for digit in filter(None, chosen))
        return axis == preferred_axis, one_wave.shape[axis] >> splits

    for position, digit in enumerate(chosen):
        left = {axis: [d for d in free[axis] if d not in chosen] for axis in (0, 1)}
        if digit is None and (axes := [axis for axis in (0, 1) if left[axis]]):
            chosen[position] = left[max(axes, key=merit)][0]
    return chosen


def feeds_mma(mma: ops.Mma) -> bool:
    return _wanted_lane_axis(mma.result)[1]


def _wanted_lane_axis(result: ir.Value) -> tuple[int, bool]:
    """The axis that the first lane bits should follow, and whether a later MMA is the reason.

    By default that is the rows: with neighbouring columns in one lane, row sums and stores are cheap.
    """
    axis = 0
    for user, position, flipped in _onward_uses(result):
        if ops.Mma.matches(user) and position in (A, B):
            return position ^ flipped, True
        if ops.Atomic.matches(user):
            axis = int(not flipped)
    return axis, False


def _is_shared_across(result: ir.Value, axis: int) -> bool:
    """Whether a result goes through LDS to an MMA that sums over this axis, and so reads along it."""
    return any(
        ops.Mma.matches(reader) and side in (A, B) and 1 - side == axis ^ flipped ^ transposes
        for user, _, flipped in _onward_uses(result)
        if ops.Share.matches(user)
        for reader, side, transposes in _onward_uses(user.result)
    )


def _onward_uses(result: ir.Value) -> Iterator[tuple[ir.Operation, int, bool]]:
    """The nearest uses of the values that take over a layout, and whether each sees it transposed."""
    queue, seen = [(result, False)], {result}
    for tile, flipped in queue:
        for use in tile.uses:
            user = use.owner.operation
            yield user, use.operand_number, flipped
            transposes = ops.Transpose.matches(user) and ops.Transpose.of(user).order == (1, 0)
            for follower in _followers(user, use.operand_number) if len(queue) < _LOOKAHEAD else ():
                if follower not in seen:
                    seen.add(follower)
                    queue.append((follower, flipped != transposes))


def _followers(user: ir.Operation, position: int) -> list[ir.Value]:
    """The values that take over the layout of an operand."""
    accumulates = ops.Mma.matches(user) and position == ACCUMULATOR
    if accumulates or issubclass(kind_of(user), Elementwise | ops.Transpose | ops.Slice):
        return list(user.results)
    groups = carried_groups(user if len(user.regions) else user.parent) if Control.matches(user) else []
    return [each for feeds, values in groups if (user, position) in feeds for each in values]
