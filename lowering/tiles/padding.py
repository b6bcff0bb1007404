"""Pads tiles to powers of two where their odd sizes would leave most threads idle.

Layouts deal only binary digits out to threads, so every thread would hold the whole of a 15 x 15 x 15 tile.
Tiles that meet in any op are padded together. The padding holds anything: accesses and reductions mask it.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from wavec.dialect import ops, types
from wavec.dialect.build import PREDICATES, before, constant, value, walk
from wavec.dialect.definition import Control, Op, kind_of
from wavec.dialect.layout import Digit, lowest_bit, with_axis
from wavec.dialect.mlir import ir, source_location
from wavec.dialect.ops import MAX_TILE_ELEMENTS
from wavec.dialect.types import Shape
from wavec.errors import CompileError
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.kernel import wave_count
from wavec.lowering.tiles.propagation import carried_groups
from wavec.targets import WAVE_SIZE

_Shapes = dict[ir.Value, Shape]  # as they were before padding
_WORTH_PADDING = 2  # times fewer elements in a thread


def pad_odd_tiles(kernel: ir.Operation) -> None:
    threads, body = wave_count(kernel) * WAVE_SIZE, walk(kernel)
    kinds = {result.type for op in body for result in op.results}
    lopsided = {kind for kind in kinds if isinstance(kind, ir.ShapedType) and _gains(kind.shape, threads)}
    if not lopsided:
        return
    shapes: _Shapes = {}
    for members, touching in _components(body):
        if any(tile.type in lopsided for tile in members) and all(map(_can_pad, touching)):
            shapes |= {tile: types.shape_of(tile) for tile in members}
    for tile, shape in shapes.items():
        if math.prod(_padded(shape)) > MAX_TILE_ELEMENTS:
            problem = f"is padded to {list(_padded(shape))}, over the limit of {MAX_TILE_ELEMENTS} elements"
            raise CompileError(f"a tile of {list(shape)} {problem}", source_location(tile.location))
        tile.set_type(types.reshaped(tile, _padded(shape)))
    for op in body:
        if not kind_of(op).ignores_padding and not shapes.keys().isdisjoint([*op.operands, *op.results]):
            with before(op):
                _mask_padding(Op.of(op), shapes)


def _padded(shape: Sequence[int]) -> Shape:
    return tuple(1 << (size - 1).bit_length() for size in shape)


def _gains(shape: Sequence[int], threads: int) -> bool:
    if sum(size != lowest_bit(size) for size in shape) < 2:
        return False
    held = math.prod(shape) // min(math.prod(map(lowest_bit, shape)), threads)
    return held >= _WORTH_PADDING * max(math.prod(_padded(shape)) // threads, 1)


def _components(body: Sequence[ir.Operation]) -> Iterator[tuple[set[ir.Value], list[ir.Operation]]]:
    """Each set of tiles and windows that are connected through ops, with those ops."""
    links: dict[ir.Value, list[tuple[ir.Operation, list[ir.Value]]]] = defaultdict(list)
    for op in body:
        plain = [] if Control.matches(op) else [[*op.operands, *op.results]]
        groups = [each.members for each in carried_groups(op)] if len(op.regions) else plain
        for group in groups:
            shaped = [each for each in group if types.role_of(each) in "tsw"]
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


@functools.singledispatch
def _mask_padding(op: Op, shapes: _Shapes) -> None:
    """Rewrites an op whose tiles have been padded, so that the padding has no effect."""
    raise NotImplementedError


def _can_pad(op: ir.Operation) -> bool:
    return kind_of(op).ignores_padding or kind_of(op) in _mask_padding.registry


@_mask_padding.register
def _window(window: ops.Window, shapes: _Shapes) -> None:
    """The tensor is made to end where the window did."""

    def cut(size: ir.Value, origin: ir.Value, length: int) -> scalars.Number:
        would_wrap = scalars.compare("sgt", origin, (1 << 31) - 1 - length)
        return scalars.select(would_wrap, size, scalars.binary("minsi", size, scalars.add(origin, length)))

    axes = zip(window.sizes, window.origin, shapes[window.result], strict=True)
    window.update(sizes=[size if n == lowest_bit(n) else cut(size, origin, n) for size, origin, n in axes])


@_mask_padding.register
def _reduce(reduce: ops.Reduce, shapes: _Shapes) -> None:
    tile, axis = reduce.tile, reduce.axis
    shape, half = types.shape_of(tile), 1 << types.bits_of(tile) - 1
    if shapes[tile][axis] != shape[axis]:
        identities = {"addf": -0.0, "maxnumf": math.nan, "minnumf": math.nan, "andi": -1, "minui": -1}
        identities |= {"maxsi": -half, "minsi": half - 1, "muli": 1, "mulf": 1.0}
        identity = constant(identities.get(reduce.combine.removeprefix("arith."), 0), types.element_of(tile))
        reduce.update(tile=_select_below(shapes[tile][axis], axis, tile, ops.Splat(identity, shape).emit()))


@_mask_padding.register
def _slice(part: ops.Slice, shapes: _Shapes) -> None:
    tile = part.tile
    for axis, start in enumerate(part.start):
        tile = _rolled(tile, axis, start, part.shape[axis])
    if types.is_shared(part.result) and not types.is_shared(tile):
        tile = ops.Share(tile).emit()
    _replace(part.result, tile, shapes)


@_mask_padding.register
def _concatenate(op: ops.Concatenate, shapes: _Shapes) -> None:
    joined, start = None, 0
    for tile in op.tiles:
        part = _rolled(tile, op.axis, -start, types.shape_of(op.result)[op.axis])
        joined = _select_below(start, op.axis, joined, part) if start else part
        start += shapes[tile][op.axis]
    _replace(op.result, joined, shapes)


def _below(limit: int, shape: Shape, axis: int) -> ir.Value:
    """The mask of the first `limit` elements along an axis."""
    operands = [ops.Iota(shape, axis).emit(), ops.Splat(scalars.materialize(limit), shape).emit()]
    mask = types.tile(shape, types.integer(1))
    return value("arith.cmpi", operands, mask, predicate=PREDICATES.index("slt"))


def _select_below(limit: int, axis: int, first: ir.Value, rest: ir.Value) -> ir.Value:
    return value("arith.select", [_below(limit, types.shape_of(rest), axis), first, rest], rest.type)


def _rolled(tile: ir.Value, axis: int, start: int, size: int) -> ir.Value:
    """`size` elements along an axis from `start` on, going round at its end."""
    shape = types.shape_of(tile)
    start %= shape[axis]
    if (length := max(*_padded([start + size]), shape[axis])) > shape[axis]:
        tile = ops.Read(tile).emit() if types.is_shared(tile) else tile
        tile = ops.Concatenate([tile] * (length // shape[axis]), axis).emit()
    first, wanted = Digit(axis, start).coordinate(len(shape)), with_axis(shape, axis, size)
    return tile if length == size else ops.Slice(tile, first, wanted).emit()


def _replace(old: ir.Value, tile: ir.Value, shapes: _Shapes) -> None:
    if tile in shapes:  # the operand itself, which other users see with its own shape
        tile = ops.Reshape(tile, types.shape_of(tile)).emit()
    shapes[tile] = shapes.pop(old)
    old.replace_all_uses_with(tile)
