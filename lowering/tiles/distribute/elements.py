"""Lowers what works on elements where they are: arithmetic, rearrangement and reduction within a wave."""

import bisect
import functools
import itertools

from wavec.dialect import ops, types
from wavec.dialect.build import PREDICATES, attribute, create, value
from wavec.dialect.definition import PREFIX
from wavec.dialect.layout import Coordinate, Layout, layout_of, log2, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.fragments import (
    ChunkedFragment,
    Fragment,
    looked_up,
    of_chunks,
    of_elements,
)
from wavec.lowering.tiles.distribute.rare import before_broadcasts
from wavec.lowering.tiles.distribute.thread import Thread, lower
from wavec.lowering.tiles.distribute.vectors import Place
from wavec.lowering.tiles.kernel import is_dequantized_factor


def elementwise(thread: Thread, op: ir.Operation) -> list[Fragment]:
    layout = layout_of(op.results[0])
    if 6 in map(types.bits_of, (op.operands[0], op.results[0])):
        layout = _in_long_runs(layout)
    elements = [types.element_of(result) for result in op.results]
    result_types = [ir.VectorType.get([1 << len(layout.vector)], element) for element in elements]
    attributes = {name: op.attributes[name] for name in op.attributes if not name.startswith(PREFIX)}
    operands = _rebased_comparison(thread, op, layout) or [
        thread.fragments.get(operand, operand) for operand in op.operands
    ]

    @functools.cache
    def results(first: Coordinate) -> list[ir.Value]:
        inputs = [_unpacked(each, layout, first) if isinstance(each, Fragment) else each for each in operands]
        with op.location:
            return list(map(vectors.packed, create(op.name, inputs, result_types, attributes).results))

    if is_dequantized_factor(op):  # just before each MFMA, so that few registers hold wide values
        return [ChunkedFragment(elements[0], layout, lambda first: results(first)[0])]
    return [
        of_chunks(element, layout, [results(first)[number] for first in layout.chunks])
        for number, element in enumerate(elements)
    ]


def _unpacked(fragment: Fragment, layout: Layout, first: Coordinate) -> ir.Value:
    chunk = fragment.chunk(layout, first)
    if not vectors.is_packed(fragment.element):
        return chunk
    return vectors.part(vectors.bitcast(chunk, fragment.element), 0, len(layout.chunk_offsets))


def _in_long_runs(layout: Layout) -> Layout:
    """With chunks of up to a block of 32 neighbours, which gfx950 converts to or from FP6 at once."""
    along = layout.local_digits(layout.vector[0].axis) if layout.vector else []
    return layout.with_vector(
        [*dict.fromkeys([*layout.vector, *along])][: max(log2(ops.SCALE_BLOCK), len(layout.vector))]
    )


def _rebased_comparison(thread: Thread, op: ir.Operation, layout: Layout) -> list[Fragment] | None:
    """Compares a coordinate with a limit that is the same along that axis, without adding to each coordinate.

    The thread's position is taken from the limit instead. Clamping the limit first keeps that from wrapping.
    """
    if op.name != "arith.cmpi" or PREDICATES[attribute(op, "predicate")].startswith("u"):
        return None
    for side in (0, 1):
        coordinates, limits = before_broadcasts(op.operands[side]), before_broadcasts(op.operands[1 - side])
        if (iota := ops.Iota.defining(coordinates)) is None:
            continue
        axis = iota.axis
        steady = ops.Splat.defining(limits) or types.shape_of(limits)[axis] == 1
        if steady and types.shape_of(coordinates)[axis] == layout.shape[axis]:
            limit = thread.fragments[op.operands[1 - side]]
            pair = [_steps(layout, axis), _less_position(thread, limit, layout, axis)]
            return pair[::-1] if side else pair
    return None


def _steps(layout: Layout, axis: int) -> Fragment:
    """Thread 0's coordinates along an axis."""

    def emit(first: Coordinate) -> ir.Value:
        return vectors.integers([first[axis] + offset[axis] for offset in layout.chunk_offsets])

    return ChunkedFragment(types.integer(32), layout, emit)


def _less_position(thread: Thread, limits: Fragment, layout: Layout, axis: int) -> Fragment:
    position = scalars.materialize(thread.position(layout, axis))

    @functools.cache
    def rebased(place: Place) -> Place:
        clamped = scalars.binary("maxsi", vectors.extract(*place), -1)
        return vectors.splat(scalars.binary("subi", clamped, position), 1), 0

    return Fragment(limits.element, lambda coordinate: rebased(limits.find(coordinate)))


@lower.register
def _splat(op: ops.Splat, _thread: Thread) -> Fragment:
    layout = layout_of(op.result)
    chunk = vectors.packed(vectors.splat(op.scalar, 1 << len(layout.vector)))
    return of_chunks(op.scalar.type, layout, [chunk] * len(layout.chunks))


@lower.register
def _iota(op: ops.Iota, thread: Thread) -> Fragment:
    layout, axis = layout_of(op.result), op.axis
    position = vectors.splat(scalars.materialize(thread.position(layout, axis)), 1 << len(layout.vector))
    chunks = [
        value("arith.addi", [position, steps], steps.type) for steps in _steps(layout, axis).chunks(layout)
    ]
    return of_chunks(types.integer(32), layout, chunks)


@lower.register
def _item(op: ops.Item, thread: Thread) -> None:
    own = thread.fragments[op.tile].at((0,) * len(types.shape_of(op.tile)))
    first_lane = scalars.parsed("#gpu.broadcast<first_active_lane>")
    op.result.replace_all_uses_with(
        value("gpu.subgroup_broadcast", [own], own.type, broadcast_type=first_lane)
    )


@lower.register
def _view(op: ops.View | ops.Broadcast, thread: Thread) -> Fragment:
    source, to_source = thread.fragments[op.tile], op.source_coordinate()
    return looked_up([source], layout_of(op.result), lambda at: source.find(to_source(at)))


@lower.register
def _concatenate(op: ops.Concatenate, thread: Thread) -> Fragment:
    axis, parts = op.axis, [thread.fragments[tile] for tile in op.tiles]
    starts = [0, *itertools.accumulate(types.shape_of(tile)[axis] for tile in op.tiles)]

    def find(coordinate: Coordinate) -> Place:
        number = bisect.bisect_right(starts, coordinate[axis]) - 1
        return parts[number].find(with_axis(coordinate, axis, coordinate[axis] - starts[number]))

    return looked_up(parts, layout_of(op.result), find)


@lower.register
def _reduce(op: ops.Reduce, thread: Thread) -> Fragment:
    """Within each thread, then across the lanes. Every lane ends with the same bits."""
    source, axis, whole = thread.fragments[op.tile], op.axis, layout_of(op.tile)
    kind = op.combine.removeprefix("arith.")
    kind = kind[:-1] if kind[:-1] in ("add", "mul", "and", "or", "xor") else kind
    clusters, stride = [], 1
    for is_along, bits in itertools.groupby(whole.lanes, lambda digit: digit and digit.axis == axis):
        size = 1 << len(list(bits))
        clusters += [{"cluster_size": size, "cluster_stride": stride}] if is_along else []
        stride *= size

    # A sum of products may fuse them, but only within a thread: across lanes, each would round another way.
    fusing = scalars.parsed("#arith.fastmath<contract>") if op.combine == "arith.addf" else None
    in_thread = {"kind": scalars.parsed(f"#vector.kind<{kind}>"), "fastmath": fusing}
    positions = whole.positions(axis)

    def reduced(at: Coordinate) -> ir.Value:
        own = vectors.assemble([source.find(with_axis(at, axis, position)) for position in positions])
        total = value("vector.reduction", [own], source.element, **in_thread)
        for cluster in clusters:
            sizes = {name: ir.IntegerAttr.get(types.integer(32), size) for name, size in cluster.items()}
            combine = scalars.parsed(f"#gpu.all_reduce_op<{kind}>")
            total = value("gpu.subgroup_reduce", [total], total.type, op=combine, uniform=True, **sizes)
        return total

    return of_elements(layout_of(op.result), reduced)
