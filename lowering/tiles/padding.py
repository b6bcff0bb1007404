"""Pads tiles to powers of two where their odd sizes would leave most threads idle.

Layouts deal only binary digits out to threads, so every thread would hold the whole of a 15 x 15 x 15 tile.
Such tiles are padded together with all that they meet. A size such as 100 is always padded.
The padding holds anything: accesses and reductions mask it.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from wavec.dialect import array_ops, axis_ops, ops, types
from wavec.dialect.build import before, error_at, walk
from wavec.dialect.definition import Control, Op, kind_of
from wavec.dialect.layout import Digit, lowest_bit, with_axis
from wavec.dialect.mlir import ir, source_location
from wavec.dialect.ops import MAX_TILE_ELEMENTS
from wavec.dialect.types import Shape
from wavec.errors import CompileError
from wavec.lowering.tiles import coordinates, scalars
from wavec.lowering.tiles.kernel import erase_dead_ops, wave_count
from wavec.lowering.tiles.propagation import carried_groups
from wavec.targets import WAVE_SIZE

_WORTH_PADDING = 2  # times fewer elements in a thread
_MOST_REPEATS = 15  # the largest odd factor of a size that a layout leaves to each thread


class _Shapes(dict[ir.Value, Shape]):
    """As they were before padding."""

    def __missing__(self, tile: ir.Value) -> Shape:
        return types.shape_of(tile)

    def is_padded(self, tile: ir.Value, axis: int) -> bool:
        return self[tile][axis] != types.shape_of(tile)[axis]


def pad_odd_tiles(kernel: ir.Operation) -> None:
    threads, body = wave_count(kernel) * WAVE_SIZE, walk(kernel)
    kinds = {kind for op in body for result in op.results if isinstance(kind := result.type, ir.ShapedType)}
    if any(_regular(kind.shape) != tuple(kind.shape) for kind in kinds):
        # Ops keep odd factors, or else cut and join tiles. So these sizes can be padded one by one.
        members = (tile for component, _ in _components(body) for tile in component)
        _pad(body, {tile: new for tile in members if (new := _regular(old := types.shape_of(tile))) != old})
        erase_dead_ops(kernel)
        body = walk(kernel)
        kinds = {kind for op in body for each in op.results if isinstance(kind := each.type, ir.ShapedType)}
    if lopsided := {kind for kind in kinds if _gains(kind.shape, threads)}:
        padded: dict[ir.Value, Shape] = {}
        for component, touching in _components(body):
            if any(tile.type in lopsided for tile in component) and all(map(_can_pad, touching)):
                padded |= {tile: _padded(types.shape_of(tile)) for tile in component}
        _pad(body, padded)


def _pad(body: Sequence[ir.Operation], padded: dict[ir.Value, Shape]) -> None:
    shapes = _Shapes({tile: types.shape_of(tile) for tile in padded})
    for tile, shape in padded.items():
        if math.prod(shape) > MAX_TILE_ELEMENTS:
            problem = f"is padded to {list(shape)}, over the limit of {MAX_TILE_ELEMENTS} elements"
            raise CompileError(f"a tile of {list(shapes[tile])} {problem}", source_location(tile.location))
        tile.set_type(types.reshaped(tile, shape))
    for op in body:
        known = filter(shapes.__contains__, (*op.operands, *op.results))
        touched = [shapes[each] for each in known if shapes[each] != types.shape_of(each)]
        if touched and not _can_pad(op):
            sizes = f"a power of two times at most {_MOST_REPEATS}"
            raise error_at(op, f"{op.name} needs sizes that are {sizes}, not {list(touched[0])}")
        if touched and not kind_of(op).ignores_padding:
            with before(op):
                _mask_padding(Op.of(op), shapes)


def _regular(shape: Sequence[int]) -> Shape:
    is_regular = [size // lowest_bit(size) <= _MOST_REPEATS for size in shape]
    return tuple(
        old if keeps else new for keeps, old, new in zip(is_regular, shape, _padded(shape), strict=True)
    )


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
            shaped = [
                each for each in group if types.role_of(each) in "tsw" and not ops.Buffer.defining(each)
            ]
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
    if issubclass(kind_of(op), ops.Slice | ops.Concatenate) and 1 < types.bits_of(op.result) < 8:
        return False  # its elements might have to move one by one
    return kind_of(op).ignores_padding or kind_of(op) in _mask_padding.registry


@_mask_padding.register
def _window(window: ops.Window, shapes: _Shapes) -> None:
    """The tensor is made to end where the window did."""

    def cut(size: ir.Value, origin: ir.Value, length: int) -> scalars.Number:
        would_wrap = scalars.compare("sgt", origin, (1 << 31) - 1 - length)
        return scalars.select(would_wrap, size, scalars.binary("minsi", size, scalars.add(origin, length)))

    axes = zip(window.sizes, window.origin, shapes[window.result], window.shape, strict=True)
    window.update(sizes=[size if n == now else cut(size, origin, n) for size, origin, n, now in axes])


@_mask_padding.register
def _reduce(reduce: ops.Reduce, shapes: _Shapes) -> None:
    tile, axis = reduce.tile, reduce.axis
    if shapes.is_padded(tile, axis):
        half = 1 << types.bits_of(tile) - 1
        identities = {"addf": -0.0, "maxnumf": math.nan, "minnumf": math.nan, "andi": -1, "minui": -1}
        identities |= {"maxsi": -half, "minsi": half - 1, "muli": 1, "mulf": 1.0}
        identity = coordinates.filled(tile, identities.get(reduce.combine.removeprefix("arith."), 0))
        reduce.update(tile=_select_below(shapes[tile][axis], axis, tile, identity))


@_mask_padding.register
def _slice(part: ops.Slice, shapes: _Shapes) -> None:
    tile = part.tile
    for axis, start in enumerate(part.start):
        tile = _shifted(tile, axis, start, part.shape[axis])
    if types.is_shared(part.result) and not types.is_shared(tile):
        tile = ops.Share(tile).emit()
    _replace(part.result, tile, shapes)


@_mask_padding.register
def _concatenate(op: ops.Concatenate, shapes: _Shapes) -> None:
    if not any(shapes.is_padded(tile, op.axis) for tile in (*op.tiles, op.result)):
        return
    joined, start = None, 0
    for tile in op.tiles:
        part = _shifted(tile, op.axis, -start, types.shape_of(op.result)[op.axis])
        joined = _select_below(start, op.axis, joined, part) if start else part
        start += shapes[tile][op.axis]
    _replace(op.result, joined, shapes)


@_mask_padding.register
def _array_access(
    access: array_ops.ArrayLoad | array_ops.ArrayStore | array_ops.ArrayAtomic, shapes: _Shapes
) -> None:
    mask = access.mask
    for axis, size in enumerate(shapes[mask]):
        if shapes.is_padded(access.mask, axis):
            mask = scalars.binary("andi", mask, _below(size, types.shape_of(mask), axis))
    access.update(mask=mask)


@_mask_padding.register
def _flip(flip: axis_ops.Flip, shapes: _Shapes) -> None:
    if shapes.is_padded(flip.tile, flip.axis):
        _replace(flip.result, _flipped(flip.tile, flip.axis, shapes[flip.tile][flip.axis]), shapes)


@_mask_padding.register
def _combining(op: axis_ops.Scan | axis_ops.Fold, shapes: _Shapes) -> None:
    """There is no identity to pad with, but a forward scan meets the padding last."""
    axis, tiles, is_fold = op.axis, op.tiles, isinstance(op, axis_ops.Fold)
    if not (shapes.is_padded(tiles[0], axis) and (is_fold or op.reverse)):
        return
    size = shapes[tiles[0]][axis]
    tiles = [_flipped(tile, axis, size) for tile in tiles] if op.reverse else tiles
    scanned = axis_ops.Scan(op.combine, [*tiles, *op.captured], op.count, axis).emit_all()
    for old, new in zip(op.op.results, scanned, strict=True):
        _replace(old, _shifted(new, axis, size - 1, 1) if is_fold else _flipped(new, axis, size), shapes)


def _flipped(tile: ir.Value, axis: int, size: int) -> ir.Value:
    sources = coordinates.flipped(ops.Iota(types.shape_of(tile), axis).emit(), size)
    return axis_ops.Take(tile, sources, axis).emit()


def _below(limit: int, shape: Shape, axis: int) -> ir.Value:
    """The mask of the first `limit` elements along an axis."""
    return coordinates.compared("slt", ops.Iota(shape, axis).emit(), limit)


def _select_below(limit: int, axis: int, first: ir.Value, rest: ir.Value) -> ir.Value:
    return scalars.choose(_below(limit, types.shape_of(rest), axis), first, rest)


def _shifted(tile: ir.Value, axis: int, start: int, size: int) -> ir.Value:
    """`size` elements along an axis from `start` on. Those beyond its ends may be anything."""
    shape = types.shape_of(tile)
    wanted = with_axis(shape, axis, size)
    if 0 <= start <= shape[axis] - size:
        first = Digit(axis, start).coordinate(len(shape))
        return tile if wanted == shape else ops.Slice(tile, first, wanted).emit()
    tile = ops.Read(tile).emit() if types.is_shared(tile) else tile
    if shape[axis] == 1:
        return ops.Broadcast(tile, wanted).emit()
    sources = coordinates.with_constant("addi", ops.Iota(wanted, axis).emit(), start)
    return axis_ops.Take(tile, sources, axis).emit()


def _replace(old: ir.Value, tile: ir.Value, shapes: _Shapes) -> None:
    tile = ops.Reshape(tile, types.shape_of(tile)).emit()  # it may be an operand, whose own shape must stay
    shapes[tile] = shapes[old]
    old.replace_all_uses_with(tile)
