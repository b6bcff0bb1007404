"""Gives each thread the picks of the elements that it moves through an indexed window.

This follows `buffers`, which chooses how staged windows are loaded. Indices are rematerialised in that
layout, loads and all, since a pipelined loop could not run ahead of a conversion through LDS.
"""

import dataclasses
import itertools

from wavec.dialect import ops, types
from wavec.dialect.build import after, before, clone, definition, walk
from wavec.dialect.definition import Op
from wavec.dialect.layout import Layout, SharedLayout, layout_of, tile_type
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.conversions import convert_in_pieces, piece_bytes
from wavec.lowering.tiles.facts import Facts
from wavec.lowering.tiles.kernel import before_lds, erase_dead_ops, loop_depth
from wavec.machine.targets import Target

_DEEPEST = 64  # ops that are repeated in a row


def place_picks(kernel: ir.Operation, target: Target) -> None:
    body = walk(kernel)
    if all(window.picks is None for window in ops.Window.among(body)):
        return
    placement, facts = _Placement(target), Facts()
    for op in (op for op in body if op.name == "arith.andi"):
        _drop_masked_term(op, facts)
    for access in filter(ops.GlobalAccess.matches, body):
        placement.serve(access)
    erase_dead_ops(kernel)
    for share in (each for each in ops.Share.among(walk(kernel)) if each.layout is None):
        share.update(
            layout=str(SharedLayout.row_major(types.shape_of(share.tile), types.stored_bits(share.tile)))
        )


def _drop_masked_term(op: ir.Operation, facts: Facts) -> None:
    """`(start + tile) & 15` ignores a `start` that is a multiple of 16, and can then leave the loop."""
    total, mask = definition(op.operands[0]), ops.Splat.defining(op.operands[1])
    if total is None or total.name != "arith.addi" or mask is None:
        return
    for tile, term in itertools.permutations(total.operands):
        if (start := ops.Splat.defining(term)) and facts[mask.scalar].unsigned[1] < facts[
            start.scalar
        ].divisor:
            op.operands[0] = tile


def _layout_of_access(access: Op) -> Layout:
    if isinstance(access, ops.Stage):
        assert access.loader
        return Layout.parse(types.shape_of(access.result), access.loader)
    return layout_of(next(filter(types.is_tile, [*access.op.results, *access.op.operands])))


def _dealt(layout: Layout) -> Layout:
    """Lanes that want the same picks can each compute a part of them, and pass it on."""
    spare = layout.local_digits()[::-1]
    if layout.elements_per_thread < 4 or not spare or all(layout.lanes) or not any(layout.lanes):
        return layout
    lanes = tuple([digit or (spare.pop() if spare else None) for digit in layout.lanes])
    return Layout(layout.shape, (), lanes, layout.waves)


def _source(tile: ir.Value) -> ir.Value:
    """The tile before any change of its layout."""
    while (
        source := convert.tile if (convert := ops.Convert.defining(tile)) else before_lds(tile)
    ) is not None:
        tile = source
    return tile


def _steady_fetch(tile: ir.Value) -> ops.Load | ops.Stage | None:
    """The access that gave a tile, if another beside it would find the same."""
    fetch = ops.Stage.defining(read.tile) if (read := ops.Read.defining(tile)) else ops.Load.defining(tile)
    return None if fetch is None or fetch.coherent else fetch


def _operand_layouts(tile: ir.Value, layout: Layout) -> list[tuple[ir.Value, Layout | None]] | None:
    """The operands from which a cheap op would give a tile in a layout. A scalar has no layout."""
    if (op := definition(tile)) is None or not (record := Op.of(op)).cheap:
        return None
    if not isinstance(record, ops.Rearrangement):
        return [(operand, layout if types.is_tile(operand) else None) for operand in op.operands]
    wanted = [(operand, record.operand_layout(operand, layout)) for operand in op.operands]
    most = 4 * layout.elements_per_thread  # of a slice's source
    is_light = all(each and each.elements_per_thread <= most for _, each in wanted)
    return wanted if is_light and record.nearest_layout(layout) == layout else None


class _Placement:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.copies: dict[tuple[ir.Value, Layout], ir.Value] = {}
        self.repeatable: dict[tuple[ir.Value, Layout], bool] = {}

    def serve(self, access: ir.Operation) -> None:
        for position, operand in enumerate(access.operands):
            if (window := ops.Window.defining(operand)) and window.picks is not None:
                layout = _layout_of_access(Op.of(access)).resized(types.shape_of(window.picks))
                dealt = layout if loop_depth(operand) or loop_depth(window.picks) else _dealt(layout)
                picks = self._provide(window.picks, dealt)
                with before(access):
                    picks = picks if dealt is layout else ops.Convert(picks).emit(layout)
                    access.operands[position] = dataclasses.replace(window, picks=picks).emit()

    def _can_repeat(self, tile: ir.Value, layout: Layout, depth: int = _DEEPEST) -> bool:
        """Whether a tile can be made again, with no conversion in the loop that it is in."""
        if (key := (tile, layout)) not in self.repeatable:
            source = _source(tile)
            operands = _operand_layouts(source, layout) if depth else None
            self.repeatable[key] = bool(_steady_fetch(source)) or (
                operands is not None
                and all(
                    not wanted
                    or loop_depth(each) < loop_depth(source)
                    or self._can_repeat(each, wanted, depth - 1)
                    for each, wanted in operands
                )
            )
        return self.repeatable[key]

    def _provide(self, tile: ir.Value, layout: Layout) -> ir.Value:
        if layout_of(tile).threads != layout.threads or self._can_repeat(tile, layout):
            tile = _source(tile)
        if (tile, layout) not in self.copies:
            self.copies[tile, layout] = self._copy(tile, layout)
        return self.copies[tile, layout]

    def _copy(self, tile: ir.Value, layout: Layout) -> ir.Value:
        op, own, fetch = definition(tile), layout_of(tile), _steady_fetch(tile)
        if fetch and (own.threads != layout.threads or isinstance(fetch, ops.Stage)):
            with before(fetch.op):
                (load := ops.Load(fetch.window, fetch.cache)).emit(layout)
            self.serve(load.op)
            return load.result
        if op is not None and not fetch and self._can_repeat(tile, layout):
            wanted = _operand_layouts(tile, layout) or []
            operands = [self._provide(each, needed) if needed else each for each, needed in wanted]
            if own == layout and operands == list(op.operands):
                return tile
            with before(op):
                copy = clone(op, operands)
            for result in copy.results:
                result.set_type(tile_type(layout, types.element_of(result)))
            return copy.results[ir.OpResult(tile).result_number]
        if own == layout:
            return tile
        with after(op) if op is not None else ir.InsertionPoint.at_block_begin(tile.owner), tile.location:
            if own.threads == layout.threads:
                return ops.Convert(tile).emit(layout)
            return convert_in_pieces(tile, layout, piece_bytes(self.target))
