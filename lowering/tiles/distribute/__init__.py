"""Rewrites a kernel on tiles as the code of one thread, in upstream dialects."""

from collections.abc import Iterable

from wavec.dialect import ops, types
from wavec.dialect.build import (
    before,
    blocks,
    children,
    create,
    rehouse,
    value,
    walk,
)
from wavec.dialect.definition import Control, Elementwise, Op, is_tile_op
from wavec.dialect.layout import layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.allocation import extent
from wavec.lowering.tiles.distribute import elements, global_memory, mma, vectors  # noqa: F401 (they register)
from wavec.lowering.tiles.distribute.fragments import of_chunks
from wavec.lowering.tiles.distribute.pipelining import overlap_barriers
from wavec.lowering.tiles.distribute.rare import RareGroup, rare_groups
from wavec.lowering.tiles.distribute.thread import Thread, branch, lower
from wavec.lowering.tiles.kernel import has_tiles
from wavec.lowering.tiles.numbering import scope
from wavec.machine.targets import Target


def distribute(kernel: ir.Operation, target: Target) -> None:
    distribution = _Distribution(Thread(kernel, target, _declare_lds(kernel)))
    distribution.lower_block(blocks(kernel)[0])
    for op in reversed(distribution.replaced):
        op.erase()
    overlap_barriers(distribution.control)
    kernel.verify()  # MLIR's own passes may crash on invalid input


def _declare_lds(kernel: ir.Operation) -> ir.Value | None:
    size = max((extent(op).stop for op in walk(kernel) if ops.Buffer.matches(op)), default=0)
    if not size:
        return None
    kernel.attributes["workgroup_attributions"] = ir.IntegerAttr.get(types.integer(64), 1)
    return blocks(kernel)[0].add_argument(types.shared([size], types.integer(8)), kernel.location)


def _chunk_types(values: Iterable[ir.Value]) -> list[ir.Type]:
    found = []
    for each in values:
        if types.is_tile(each):
            layout = layout_of(each)
            found += [vectors.vector_type(1 << len(layout.vector), types.element_of(each))] * len(
                layout.chunks
            )
        else:
            found.append(each.type)
    return found


class _Distribution:
    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.fragments = thread.fragments
        self.replaced: list[ir.Operation] = []
        self.control: list[ir.Operation] = []  # the new loops and branches, each before those inside it

    @scope()
    def lower_block(self, block: ir.Block) -> None:
        body = children(block)
        groups = {group.selects[-1]: group for group in rare_groups(body)}
        postponed = {op for group in groups.values() for op in (*group.selects, *group.feeders)}
        for op in body:
            if len(op.regions):
                self._lower_control(op)
            elif is_tile_op(op) or has_tiles(op):
                self.replaced.append(op)
                with before(op):
                    if op in groups:
                        self._lower_rare(groups[op])
                    elif op not in postponed:
                        self._lower(op)

    def _lower(self, op: ir.Operation) -> None:
        if Control.matches(op):
            create(op.name, self._chunks(op.operands))
        elif Elementwise.matches(op):
            self.fragments.update(zip(op.results, elements.elementwise(self.thread, op), strict=True))
        elif any(isinstance(result.type, ir.MemRefType) for result in op.results):
            pass  # it only describes memory, for the accesses that use it
        elif fragment := lower(Op.of(op), self.thread):
            self.fragments[op.result] = fragment

    def _chunks(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return [
            part
            for each in values
            for part in (self.fragments[each].chunks(layout_of(each)) if types.is_tile(each) else [each])
        ]

    def _bind(self, old: Iterable[ir.Value], new: Iterable[ir.Value]) -> None:
        supply = iter(new)
        for each in old:
            if types.is_tile(each):
                layout = layout_of(each)
                self.fragments[each] = of_chunks(
                    types.element_of(each), layout, [next(supply) for _ in layout.chunks]
                )
            else:
                each.replace_all_uses_with(next(supply))

    def _lower_control(self, op: ir.Operation) -> None:
        with before(op):
            operands = self._chunks(op.operands)
        new = rehouse(
            op, operands, _chunk_types(op.results), [_chunk_types(block.arguments) for block in blocks(op)]
        )
        self.replaced.append(op)
        self.control.append(new)
        self._bind(op.results, new.results)
        for old_block, new_block in zip(blocks(op), blocks(new), strict=True):
            self._bind(old_block.arguments, new_block.arguments)
            self.lower_block(new_block)

    def _holds_in_wave(self, conditions: Iterable[ir.Value]) -> ir.Value:
        places = dict.fromkeys(
            self.fragments[tile].find(at)
            for tile in conditions
            for at in layout_of(tile).with_vector([]).chunks
        )
        anywhere = scalars.any_of(vectors.extract(*place) for place in places)
        return scalars.compare("ne", value("gpu.ballot", [anywhere], types.integer(64)), 0)

    def _lower_rare(self, group: RareGroup) -> None:
        """A wave in which no element makes the first choice skips the work that leads to it."""
        needed = group.scalar_test() or self._holds_in_wave(select.operands[0] for select in group.selects)
        results = [select.result for select in group.selects]
        usual = self._chunks(select.operands[2] for select in group.selects)

        def choose() -> list[ir.Value]:
            for step in (*group.feeders, *group.selects):
                with step.location:
                    self._lower(step)
            return self._chunks(results)

        self._bind(results, branch(needed, choose, lambda: usual, _chunk_types(results), unlikely=True))
