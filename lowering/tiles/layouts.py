"""Gives every tile a layout, and inserts a `tile.convert` where two meet."""

import dataclasses
import math
from functools import partial

from wavec.dialect import axis_ops, ops, types
from wavec.dialect.build import after, before, blocks, clone, constant, definition, remark_at, users, walk
from wavec.dialect.definition import Control, Op
from wavec.dialect.layout import Layout, moved, tile_type
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.axis_layouts import reduced_rows, short_scans, sorted_rows
from wavec.lowering.tiles.conversions import needs_lds, piece_bytes
from wavec.lowering.tiles.facts import Facts
from wavec.lowering.tiles.kernel import erase_dead_ops, has_tiles, loop_depth, wave_count
from wavec.lowering.tiles.matrix import ACCUMULATOR, MmaPlan
from wavec.lowering.tiles.mma_planning import feeds_mma, plan_mma, widen_unsupported_fp8
from wavec.lowering.tiles.padding import pad_odd_tiles
from wavec.lowering.tiles.propagation import Propagation, carried_groups, tiles
from wavec.lowering.tiles.shuffles import can_shuffle
from wavec.lowering.tiles.swaps import swapped_layouts
from wavec.lowering.tiles.windows import CACHE_LINE, STORE_REQUEST, Window, default_layout
from wavec.machine.targets import Target

_WindowAccess = ops.Load | ops.Store | ops.Atomic
# What a detour through LDS is taken to cost, in the cycles of `Window.cost`.
_DETOUR_FIXED_COST = 96
_DETOUR_COST_FACTOR = 1.5
# A prefetch may cost so many times a coalesced load: L1 takes far less energy than a detour through LDS.
_PREFETCH_COST_FACTOR = 4
_LARGEST_RELOAD = 1024  # elements; a second load of so small a tile is cheaper than a conversion


def assign_layouts(kernel: ir.Operation, target: Target) -> None:
    pad_odd_tiles(kernel)
    for mma in ops.Mma.among(walk(kernel)):
        widen_unsupported_fp8(mma, target)
    erase_dead_ops(kernel)
    assignment = _Assignment(kernel, target)
    assignment.choose()
    assignment.apply()
    erase_dead_ops(kernel)
    for op in filter(ops.Convert.matches, walk(kernel)):
        if needs_lds(op, target):
            _remark_detour(op, "its users need it shared out among the threads in another way")


def _remark_detour(op: ir.Operation, why: str) -> None:
    if loop_depth(op.result):
        what = f"{types.describe(op.result)} passes through LDS in every iteration"
        remark_at(op, "layout change", f"{what}, since {why}; `--emit layouts` shows the layouts")


class _Assignment:
    def __init__(self, kernel: ir.Operation, target: Target) -> None:
        self.body = [Op.of(op) for op in walk(kernel) if has_tiles(op) or len(op.regions)]
        self.target = target
        self.waves = wave_count(kernel)
        self.facts = Facts()
        self.propagation = Propagation(self.body)
        self.layouts = self.propagation.layouts
        self.plans: dict[ir.Value, MmaPlan] = {}
        self.copies: dict[tuple[ir.Value, Layout], ir.Value] = {}

    def choose(self) -> None:
        """Short scans and MMAs choose first, then sorts, global accesses and the rest, the largest first."""
        spread = self.propagation.spread
        for tile, layout in short_scans(self.body, self.waves):
            spread(tile, layout)
        # An MMA that feeds another goes first, even if it does so only in a loop's next iteration.
        mmas = sorted((op for op in self.body if isinstance(op, ops.Mma)), key=feeds_mma, reverse=True)
        for mma in mmas:
            self.plans[mma.result] = plan_mma(mma, self.layouts, self.waves, self.target)
            spread(mma.result, self.plans[mma.result].result)
        for mma in mmas:
            for position, operand in enumerate(mma.op.operands):
                if position != ACCUMULATOR and types.is_tile(operand):
                    spread(operand, self.plans[mma.result].operand(position))
        hints = list(sorted_rows(self.body, self.waves))
        hints += [self._coalesced(op) for op in self.body if isinstance(op, _WindowAccess)]
        hints += reduced_rows(self.body, self.waves)
        for op in self.body:
            arguments = [argument for block in blocks(op.op) for argument in block.arguments]
            left = tiles([*op.op.results, *arguments])
            hints += [(tile, self._default(tile)) for tile in left if tile not in self.layouts]
        for tile, layout in sorted(hints, key=lambda hint: -math.prod(hint[1].shape)):
            spread(tile, layout)

    def _coalesced(self, access: _WindowAccess) -> tuple[ir.Value, Layout]:
        window = Window(access.window, self.facts)
        tile = access.result if isinstance(access, ops.Load) else access.tile
        return tile, window.coalesced(self.waves, window.longest_run(access))

    def _default(self, tile: ir.Value) -> Layout:
        return default_layout(types.shape_of(tile), types.bits_of(tile), self.waves)

    def _current(self, tile: ir.Value) -> Layout:
        return self.layouts.get(tile) or self._default(tile)

    def apply(self) -> None:
        for tile, layout in self.layouts.items():
            tile.set_type(tile_type(layout, types.element_of(tile)))
        for op in (each.op for each in self.body):
            if len(op.regions):
                for feeds, values in carried_groups(op):
                    for user, position in feeds if types.is_tile(values[0]) else ():
                        self._require(user, position, self.layouts[values[0]])
            elif not Control.matches(op) and not self.propagation.free.keys() & set(op.results):
                self._settle(Op.of(op))

    def _settle(self, op: Op) -> None:
        """Makes an op's operands and results agree."""
        operands, results = tiles(op.op.operands), tiles(op.op.results)
        if isinstance(op, ops.Mma):
            self._settle_mma(op, self.plans[op.result])
        elif isinstance(op, ops.Load):
            self._settle_load(op)
        elif isinstance(op, ops.Store | ops.Atomic):
            self._settle_at(op, self._efficient(op, self.layouts.get(op.tile)))
        elif operands:
            placed = [tile for tile in (*results, *operands) if tile in self.layouts]  # others are made anew
            self._settle_at(op, self._current((placed or operands)[0]))

    def _settle_at(self, op: Op, layout: Layout) -> None:
        """Computes `op` in a layout, or as near to it as the op allows."""
        if isinstance(op, ops.View) and self._needs_lds(op, layout):
            if not (isinstance(op, ops.Slice) and self._slice_in_wave(op)):
                self._view_in_lds(op)
            return
        if isinstance(op, ops.Rearrangement):
            layout = op.nearest_layout(layout)
        is_tied = bool(op.tied())
        for position, operand in enumerate(op.op.operands):
            if types.is_tile(operand):
                wanted = layout if is_tied else op.operand_layout(operand, layout)
                if wanted is None:  # the result follows the operand
                    wanted = self._current(self._first_alike(op, operand))
                    layout = op.result_layout(wanted) or layout
                self._require(op.op, position, wanted)
        self._produce(op.op, layout)

    def _first_alike(self, op: Op, operand: ir.Value) -> ir.Value:
        """Operands of one shape share a layout: that of the first which is not rematerialised."""
        alike = (each for each in op.op.operands if types.shape_of(each) == types.shape_of(operand))
        return next(filter(self.layouts.__contains__, alike), operand)

    def _slice_in_wave(self, part: ops.Slice) -> bool:
        """Takes one row or column by shuffles, if each wave has what it wants of that."""
        own, wanted, shape = self._current(part.tile), self.layouts[part.result], tuple(part.shape)
        cut = [axis for axis, size in enumerate(shape) if size != own.shape[axis]]
        if len(cut) != 1 or shape[cut[0]] != 1 or own.across_waves(cut[0]):
            return False
        if not can_shuffle(layout := own.resized(shape), wanted, types.bits_of(part.tile)):
            return False
        with before(part.op):
            index = ops.Splat(constant(part.start[cut[0]], types.integer(32)), shape).emit(layout)
            taken = axis_ops.Take(self._provide(part.tile, own), index, cut[0]).emit(layout)
            self._redirect(part.result, ops.Convert(taken).emit(wanted))
        return True

    def _needs_lds(self, view: ops.View, layout: Layout) -> bool:
        """A slice that many threads hold alike would otherwise have them all hold its whole source."""
        wanted, own = view.operand_layout(view.tile, layout), self._current(view.tile)
        if not (wanted and isinstance(view, ops.Slice)) or view.tile in self.propagation.free:
            return not wanted
        if wanted.elements_per_thread <= own.elements_per_thread:
            return False
        written = math.prod(view.enclosing(own).shape)
        slices = sum(ops.Slice.matches(user) and user.result in self.layouts for user in users(view.tile))
        fits = written * types.stored_bits(view.tile) <= 8 * piece_bytes(self.target)
        return fits and slices * written <= math.prod(own.shape)  # or one conversion serves them all for less

    def _view_in_lds(self, view: ops.View) -> None:
        _remark_detour(view.op, "other threads hold the elements that it selects")
        whole, changes = self._provide(view.tile, own := self._current(view.tile)), {}
        with before(view.op):
            if isinstance(view, ops.Slice) and (block := view.enclosing(own)).shape != own.shape:
                whole = dataclasses.replace(block, tile=whole).emit(own.resized(tuple(block.shape)))
                changes["start"] = moved(view.start, [-first for first in block.start])
            shared = dataclasses.replace(view, tile=ops.Share(whole).emit(), **changes).emit()
            self._redirect(view.result, ops.Read(shared).emit(self.layouts[view.result]))

    def _settle_mma(self, mma: ops.Mma, plan: MmaPlan) -> None:
        mma.update(k_lanes=plan.k_lanes, depth=plan.depth)
        for position, operand in enumerate(mma.op.operands):
            if types.is_tile(operand):
                self._require(mma.op, position, plan.operand(position))
        self._produce(mma.op, plan.result)

    def _settle_load(self, load: ops.Load) -> None:
        wanted = self.layouts[load.result]
        layout = self._efficient(load, wanted)
        if layout.threads == wanted.threads or types.bytes_of(load.result) >= 2 * piece_bytes(self.target):
            self._produce(load.op, layout)
            return
        with before(load.op):
            self._redirect(load.result, ops.Read(ops.Stage(load.window, load.cache).emit()).emit(wanted))

    def _efficient(self, access: _WindowAccess, layout: Layout | None) -> Layout:
        """The layout for a global access: the tile's own, unless lane swaps or a detour through LDS pay."""
        window, is_store = Window(access.window, self.facts), isinstance(access, ops.Store)
        longest = window.longest_run(access)
        best = window.coalesced_like(layout, longest) if layout else window.coalesced(self.waves, longest)
        cost = partial(window.cost, longest=longest, line=STORE_REQUEST if is_store else CACHE_LINE)
        detour = cost(best) * _DETOUR_COST_FACTOR + _DETOUR_FIXED_COST
        if layout and isinstance(access, ops.Load) and access.prefetch:
            # Registers were asked for, and waves that load the same find it in L1.
            replicas = layout.elements_per_thread / best.elements_per_thread
            detour = max(detour, cost(best) * max(replicas, _PREFETCH_COST_FACTOR))
        if layout and is_store and cost(layout) > cost(best):
            swapped = (each for each, _ in swapped_layouts(layout, window.bits, self.target))
            layout = min([layout, *swapped], key=cost)
        is_atomic = isinstance(access, ops.Atomic)
        if layout and is_atomic and len(window.run_digits(layout, longest)) < len(best.vector):
            layout = None  # a lone 16-bit atomic is a compare-and-swap loop
        chosen = layout if layout and cost(layout) <= detour else best
        return chosen.with_vector(window.run_digits(chosen, longest))

    def _produce(self, op: ir.Operation, layout: Layout) -> None:
        """Has `op` give its results in `layout`, and converts them to what their users were promised."""
        for result in tiles(op.results):
            promised, element = self.layouts[result], types.element_of(result)
            if layout != promised:
                result.set_type(tile_type(layout, element))
                with after(op):
                    converted = ops.Convert(result).emit(promised)
                self._redirect(result, converted)
                converted.owner.operands[0] = result
                self.layouts[result] = layout
                self.copies[converted, layout] = result

    def _redirect(self, old: ir.Value, new: ir.Value) -> None:
        self.layouts[new] = self.layouts[old]
        old.replace_all_uses_with(new)

    def _require(self, op: ir.Operation, position: int, layout: Layout) -> None:
        op.operands[position] = self._provide(op.operands[position], layout)

    def _provide(self, tile: ir.Value, layout: Layout) -> ir.Value:
        """A tile in a given layout, made beside the tile itself, outside any loop around its user."""
        if self.layouts.get(tile) == layout:
            return tile
        if (tile, layout) not in self.copies:
            self.copies[tile, layout] = self._copy(tile, layout)
        return self.copies[tile, layout]

    def _copy(self, tile: ir.Value, layout: Layout) -> ir.Value:
        op = definition(tile)
        if op is None:
            with ir.InsertionPoint.at_block_begin(tile.owner), tile.location:
                return ops.Convert(tile).emit(layout)
        if not self._is_cheaper_again(op, tile, layout):
            with after(op):
                return ops.Convert(tile).emit(layout)
        with before(op):
            copy = clone(op, op.operands)
        for original, result in zip(op.results, copy.results, strict=True):
            result.set_type(tile_type(layout, types.element_of(result)))
            self.layouts[result] = layout
            self.copies[original, layout] = result
        before_settling = copy.results[ir.OpResult(tile).result_number]
        if tile not in self.propagation.free:
            return before_settling
        # Settling may put another value in the copy's place; a stand-in user finds out which.
        with after(copy):
            holder = ops.Convert(before_settling).emit().owner
        self._settle_at(Op.of(copy), layout)
        return holder.operands[0]

    def _is_cheaper_again(self, op: ir.Operation, tile: ir.Value, layout: Layout) -> bool:
        if tile in self.propagation.free:
            return True
        load = ops.Load.defining(tile)  # a coherent one might find other values
        small_load = load is not None and not load.coherent and math.prod(layout.shape) <= _LARGEST_RELOAD
        return (ops.Read.matches(op) or small_load) and layout.threads != self.layouts[tile].threads
