"""Pads tiles to powers of two where their odd sizes would leave most threads idle.

Layouts deal only binary digits out to threads, so every thread would hold the whole of a 15 x 15 x 15 tile.
Tiles that meet in any op are padded together. The padding holds anything: accesses and reductions mask it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from wavec.dialect import types
from wavec.dialect.build import attribute, before, blocks, constant, value, walk
from wavec.dialect.layout import lowest_bit
from wavec.dialect.mlir import ir
from wavec.dialect.types import Shape
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.kernel import is_elementwise, wave_count
from wavec.lowering.tiles.propagation import carried_groups
from wavec.targets import WAVE_SIZE

_Shapes = dict[ir.Value, Shape]  # as they were before padding
_WORTH_PADDING = 2  # times fewer elements in a thread


def pad_odd_tiles(kernel: ir.Operation) -> None:
    threads, ops = wave_count(kernel) * WAVE_SIZE, list(walk(kernel))
    kinds = {result.type for op in ops for result in op.results}
    lopsided = {kind for kind in kinds if isinstance(kind, ir.ShapedType) and _gains(kind.shape, threads)}
    if not lopsided:
        return
    shapes: _Shapes = {}
    for members, touching in _components(ops):
        if any(tile.type in lopsided for tile in members) and all(map(_rule, touching)):
            shapes |= {tile: types.shape_of(tile) for tile in members}
    for tile, shape in shapes.items():
        tile.set_type(types.reshaped(tile, _padded(shape)))
    for op in ops:
        if not shapes.keys().isdisjoint([*op.operands, *op.results]) and (rule := _rule(op)):
            with before(op):
                rule(op, shapes)


def _padded(shape: Sequence[int]) -> Shape:
    return tuple(1 << (size - 1).bit_length() for size in shape)


def _gains(shape: Sequence[int], threads: int) -> bool:
    if sum(size != lowest_bit(size) for size in shape) < 2:
        return False
    held = math.prod(shape) // min(math.prod(map(lowest_bit, shape)), threads)
    return held >= _WORTH_PADDING * max(math.prod(_padded(shape)) // threads, 1)


def _components(ops: Sequence[ir.Operation]) -> Iterator[tuple[set[ir.Value], list[ir.Operation]]]:
    """Each set of tiles and windows that are connected through ops, with those ops."""
    links: dict[ir.Value, list[tuple[ir.Operation, list[ir.Value]]]] = defaultdict(list)
    for op in ops:
        if blocks(op):
            groups = [
                [*ends, *(user.operands[at] for user, at in feeds)] for feeds, ends in carried_groups(op)
            ]
        else:
            groups = [[*op.operands, *op.results]] if len(op.results) or op.name.startswith("tile.") else []
        for group in groups:
            shaped = [each for each in group if types.shape_of(each) and not types.is_pointer(each)]
            for tile in shaped:
                links[tile].append((op, shaped))
    while links:
        members, touching, stack = set(), [], [next(iter(links))]
        while stack:
            members.add(tile := stack.pop())
            for op, others in links.pop(tile, ()):
                touching.append(op)
                stack += others
        yield members, touching


def _rule(op: ir.Operation) -> Callable[[ir.Operation, _Shapes], None] | None:
    return _unchanged if is_elementwise(op) or op.name.startswith("scf.") else _RULES.get(op.name)


def _unchanged(_op: ir.Operation, _shapes: _Shapes) -> None:
    """The padding of the result comes from that of the operands."""


def _splat(number: float, element: ir.Type, shape: Shape) -> ir.Value:
    return value("tile.splat", [constant(number, element)], types.tile(shape, element))


def _below(limit: int, shape: Shape, axis: int) -> ir.Value:
    """The mask of the first `limit` elements along an axis."""
    coordinates = value("tile.iota", [], types.tile(shape, types.integer(32)), axis=axis)
    operands = [coordinates, _splat(limit, types.integer(32), shape)]
    return value("arith.cmpi", operands, types.tile(shape, types.integer(1)), predicate=scalars.LESS)


def _window(op: ir.Operation, shapes: _Shapes) -> None:
    """The tensor is made to end where the window did."""
    shape = shapes[op.result]
    for axis, size in enumerate(shape):
        if size != lowest_bit(size):
            origin, position = op.operands[2 + axis], 2 + len(shape) + axis
            far = scalars.compare("sgt", origin, (1 << 31) - 1 - size)
            end = scalars.add(origin, size)
            op.operands[position] = scalars.select(
                far, op.operands[position], scalars.binary("minsi", op.operands[position], end)
            )


def _indexed(op: ir.Operation, shapes: _Shapes) -> None:
    position = len(op.operands) - 1
    mask = op.operands[position]
    for axis, size in enumerate(shapes[mask]):
        if size != lowest_bit(size):
            mask = scalars.binary("andi", mask, _below(size, types.shape_of(mask), axis))
    op.operands[position] = mask


def _reduce(op: ir.Operation, shapes: _Shapes) -> None:
    tile, axis = op.operands[0], attribute(op, "axis")
    shape, half = types.shape_of(tile), 1 << types.bits_of(tile) - 1
    if shapes[tile][axis] != shape[axis]:
        identities = {"addf": -0.0, "maxnumf": math.nan, "minnumf": math.nan, "andi": -1, "minui": -1}
        identities |= {"maxsi": -half, "minsi": half - 1, "muli": 1, "mulf": 1.0}
        identity = identities.get(attribute(op, "combine").removeprefix("arith."), 0)
        choices = [
            _below(shapes[tile][axis], shape, axis),
            tile,
            _splat(identity, types.element_of(tile), shape),
        ]
        op.operands[0] = value("arith.select", choices, tile.type)


def _rolled(tile: ir.Value, axis: int, start: int, size: int) -> ir.Value:
    """`size` elements along an axis from `start` on, going round at its end."""
    shape = types.shape_of(tile)
    start %= shape[axis]

    def resized(length: int) -> ir.Type:
        return types.reshaped(tile, (*shape[:axis], length, *shape[axis + 1 :]))

    if (length := max(_padded([start + size])[0], shape[axis])) > shape[axis]:
        if types.is_shared(tile):
            tile = value("tile.read", [tile], types.tile(shape, types.element_of(tile)))
        tile = value("tile.concatenate", [tile] * (length // shape[axis]), resized(length), axis=axis)
    starts = tuple(start * (other == axis) for other in range(len(shape)))
    return tile if length == size else value("tile.slice", [tile], resized(size), start=starts)


def _slice(op: ir.Operation, shapes: _Shapes) -> None:
    tile, sizes = op.operands[0], types.shape_of(op.result)
    for axis, start in enumerate(attribute(op, "start")):
        tile = _rolled(tile, axis, start, sizes[axis])
    if types.is_shared(op.result) and not types.is_shared(tile):
        tile = value("tile.share", [tile], op.result.type)
    _replace(op, tile, shapes)


def _concatenate(op: ir.Operation, shapes: _Shapes) -> None:
    axis, shape = attribute(op, "axis"), types.shape_of(op.result)
    joined, start = None, 0
    for tile in op.operands:
        part = _rolled(tile, axis, -start, shape[axis])
        joined = (
            value("arith.select", [_below(start, shape, axis), joined, part], part.type) if start else part
        )
        start += shapes[tile][axis]
    _replace(op, joined, shapes)


def _replace(op: ir.Operation, tile: ir.Value, shapes: _Shapes) -> None:
    if tile in shapes:  # the operand itself, which other users see with its own shape
        tile = value("tile.reshape", [tile], tile.type)
    shapes[tile] = shapes.pop(op.result)
    op.result.replace_all_uses_with(tile)


_RULES: dict[str, Callable[[ir.Operation, _Shapes], None]] = {
    "tile.window": _window,
    "tile.reduce": _reduce,
    "tile.slice": _slice,
    "tile.concatenate": _concatenate,
    **dict.fromkeys(("tile.gather", "tile.scatter", "tile.atomic_scatter"), _indexed),
    **{
        f"tile.{name}": _unchanged
        for name in (
            "load",
            "stage",
            "share",
            "read",
            "store",
            "atomic",
            "splat",
            "iota",
            "item",
            "broadcast",
            "transpose",
            "reshape",
        )
    },
}
