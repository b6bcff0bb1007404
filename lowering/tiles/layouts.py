"""Gives every tile a layout, and inserts a `tile.convert` where two meet."""

import math
from functools import partial

from wavec.dialect import ops, types
from wavec.dialect.build import (
    after,
    attribute,
    before,
    blocks,
    clone,
    definition,
    set_attributes,
    users,
    value,
    walk,
)
from wavec.dialect.layout import Layout, tile_type
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.conversions import piece_bytes
from wavec.lowering.tiles.facts import Facts
from wavec.lowering.tiles.kernel import erase_dead_ops, wave_count
from wavec.lowering.tiles.matrix import ACCUMULATOR, Product
from wavec.lowering.tiles.padding import pad_odd_tiles
from wavec.lowering.tiles.products import feeds_product, plan_product, widen_unsupported_fp8
from wavec.lowering.tiles.propagation import (
    Propagation,
    carried_groups,
    operand_layout,
    tiles,
    uncut_steps,
)
from wavec.lowering.tiles.swaps import swapped_layouts
from wavec.lowering.tiles.windows import CACHE_LINE, STORE_REQUEST, Window, default_layout, widest_run
from wavec.machine.targets import Target

# What a trip through LDS is taken to cost, in the cycles of `Window.cost`.
_DETOUR_FIXED_COST = 96
_DETOUR_COST_FACTOR = 1.5
_LARGEST_RELOAD = 1024  # elements; a second load of so small a tile is cheaper than a conversion


def assign_layouts(kernel: ir.Operation, target: Target) -> None:
    pad_odd_tiles(kernel)
    for op in list(walk(kernel)):
        if op.name == "tile.mma":
            widen_unsupported_fp8(op, target)
    erase_dead_ops(kernel)
    assignment = _Assignment(kernel, target)
    assignment.choose()
    assignment.apply()
    erase_dead_ops(kernel)


def longest_run(access: ir.Operation, window: Window) -> int:
    """The most elements that one instruction of a load, store or atomic can move."""
    if access.name == "tile.load":
        return widest_run(window.bits)
    if len(access.operands) > 2:  # masked element by element
        return 1
    if access.name == "tile.atomic":
        paired = attribute(access, "kind") == "addf" and window.bits == 16 and window.fits_buffer
        return (
            min(2, window.unbroken_run)
            if paired and window.alignment >= 4 and not users(access.result)
            else 1
        )
    return widest_run(window.bits)


class _Assignment:
    def __init__(self, kernel: ir.Operation, target: Target) -> None:
        self.ops = list(walk(kernel))
        self.target = target
        self.waves = wave_count(kernel)
        self.facts = Facts()
        self.propagation = Propagation(kernel)
        self.layouts = self.propagation.layouts
        self.products: dict[ir.Value, Product] = {}
        self.copies: dict[tuple[ir.Value, Layout], ir.Value] = {}

    def choose(self) -> None:
        """Matrix products choose first, then global accesses and whatever is left, the largest first."""
        spread = self.propagation.spread
        # A product that feeds another goes first, even if it does so only on a loop's next trip.
        for op in sorted(
            (op for op in self.ops if op.name == "tile.mma"), key=lambda op: not feeds_product(op)
        ):
            self.products[op.result] = plan_product(op, self.layouts, self.waves, self.target)
            spread(op.result, self.products[op.result].result)
        for result, product in self.products.items():
            op = result.owner.operation
            for position, operand in enumerate(op.operands):
                if position != ACCUMULATOR and types.is_tile(operand):
                    spread(operand, product.operand(op, position))
        wishes = [wish for op in self.ops if (wish := self._global_wish(op))]
        for op in self.ops:
            arguments = [argument for block in blocks(op) for argument in block.arguments]
            wishes += [(tile, self._default(tile)) for tile in tiles([*op.results, *arguments])]
        for tile, layout in sorted(wishes, key=lambda wish: -math.prod(wish[1].shape)):
            spread(tile, layout)

    def _global_wish(self, op: ir.Operation) -> tuple[ir.Value, Layout] | None:
        if op.name not in ("tile.load", "tile.store", "tile.atomic"):
            return None
        tile, source = (op.result, op.operands[0]) if op.name == "tile.load" else list(op.operands)[:2]
        window = Window(source, self.facts)
        return tile, window.coalesced(self.waves, longest_run(op, window))

    def _default(self, tile: ir.Value) -> Layout:
        return default_layout(types.shape_of(tile), types.bits_of(tile), self.waves)

    def _current(self, tile: ir.Value) -> Layout:
        return self.layouts.get(tile) or self._default(tile)

    def apply(self) -> None:
        for tile, layout in self.layouts.items():
            tile.set_type(tile_type(layout, types.element_of(tile)))
        for op in self.ops:
            if len(op.regions):
                for feeds, values in carried_groups(op):
                    for user, position in feeds if types.is_tile(values[0]) else ():
                        self._require(user, position, self.layouts[values[0]])
            elif not op.name.startswith("scf.") and not self.propagation.free.keys() & set(op.results):
                self._settle(op)

    def _settle(self, op: ir.Operation) -> None:
        """Makes an op's operands and results agree."""
        operands, results = tiles(op.operands), tiles(op.results)
        if op.name == "tile.mma":
            self._settle_product(op, self.products[op.result])
        elif op.name == "tile.load":
            self._settle_load(op)
        elif op.name in ("tile.store", "tile.atomic"):
            current, window = self.layouts.get(operands[0]), Window(op.operands[1], self.facts)
            self._settle_at(op, self._efficient(op, window, current))
        elif op.name == "tile.reduce":
            layout = self._current(operands[0])
            self._require(op, 0, layout)
            self._produce(op, layout.resized(types.shape_of(op.result)))
        elif operands:
            self._settle_at(op, self.layouts[results[0]] if results else self._current(operands[0]))

    def _settle_at(self, op: ir.Operation, layout: Layout) -> None:
        """Computes `op` in a layout, or as near to it as the op allows."""
        first = tiles(op.operands)[:1]
        if op.name == "tile.slice" and not operand_layout(op, first[0], layout):
            self._slice_in_lds(op, layout)
            return
        achieved = layout
        if op.name == "tile.concatenate":
            steps = uncut_steps(op)
            achieved = layout.mapped(
                layout.shape, lambda digit: digit if digit.step < steps[digit.axis] else None
            )
        for position, operand in enumerate(op.operands):
            if types.is_tile(operand):
                self._require(op, position, operand_layout(op, operand, achieved) or achieved)
        self._produce(op, achieved)

    def _slice_in_lds(self, op: ir.Operation, layout: Layout) -> None:
        source = op.operands[0]
        whole = self._provide(source, self._current(source))
        with before(op):
            part = ops.read(ops.slice_(ops.share(whole), attribute(op, "start"), layout.shape))
        part.set_type(op.result.type)
        self._redirect(op.result, part)

    def _settle_product(self, op: ir.Operation, product: Product) -> None:
        set_attributes(op, k_lanes=product.k_lanes, depth=product.depth)
        for position, operand in enumerate(op.operands):
            if types.is_tile(operand):
                wanted = product.result if position == ACCUMULATOR else product.operand(op, position)
                self._require(op, position, wanted)
        self._produce(op, product.result)

    def _settle_load(self, op: ir.Operation) -> None:
        window, wanted = Window(op.operands[0], self.facts), self.layouts[op.result]
        layout = self._efficient(op, window, wanted)
        if layout.threads == wanted.threads or types.bytes_of(op.result) >= 2 * piece_bytes(self.target):
            self._produce(op, layout)
            return
        with before(op):
            staged = ops.read(ops.stage(op.operands[0], attribute(op, "cache")))
        staged.set_type(op.result.type)
        self._redirect(op.result, staged)

    def _efficient(self, access: ir.Operation, window: Window, layout: Layout | None) -> Layout:
        """The layout for a global access: the tile's own, unless lane swaps or a detour through LDS pay."""
        longest = longest_run(access, window)
        best = window.coalesced_like(layout, longest) if layout else window.coalesced(self.waves, longest)
        line = STORE_REQUEST if access.name == "tile.store" else CACHE_LINE
        cost = partial(window.cost, longest=longest, line=line)
        detour = cost(best) * _DETOUR_COST_FACTOR + _DETOUR_FIXED_COST
        if layout and access.name == "tile.store" and cost(layout) > cost(best):
            swapped = (each for each, _ in swapped_layouts(layout, window.bits, self.target))
            layout = min([layout, *swapped], key=cost)
        if (
            access.name == "tile.atomic"
            and layout
            and len(window.run_digits(layout, longest)) < len(best.vector)
        ):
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
                    converted = value("tile.convert", [result], tile_type(promised, element))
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
        op, element = definition(tile), types.element_of(tile)
        if op is None:
            with ir.InsertionPoint.at_block_begin(tile.owner), tile.location:
                return value("tile.convert", [tile], tile_type(layout, element))
        if not self._is_cheaper_again(op, tile, layout):
            with after(op):
                return value("tile.convert", [tile], tile_type(layout, element))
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
            holder = value("tile.convert", [before_settling], before_settling.type).owner
        self._settle_at(copy, layout)
        return holder.operands[0]

    def _is_cheaper_again(self, op: ir.Operation, tile: ir.Value, layout: Layout) -> bool:
        if tile in self.propagation.free:
            return True
        small_load = op.name == "tile.load" and math.prod(layout.shape) <= _LARGEST_RELOAD
        small_load = small_load and attribute(op, "cache") != "coherent"  # it might find other values
        return (op.name == "tile.read" or small_load) and layout.threads != self.layouts[tile].threads
