"""Rewrites a kernel on tiles as the code of one thread, in upstream dialects."""

from collections.abc import Iterable

from wavec.dialect import ops, types
from wavec.dialect.build import attribute, before, blocks, children, create, retyped, value, walk
from wavec.dialect.definition import Control, Elementwise, Op, is_tile_op
from wavec.dialect.layout import layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars

# Importing a module registers its lowerings.
from wavec.lowering.tiles.distribute import (  # noqa: F401
    arrays,
    bitcasts,
    conversions,
    elements,
    global_memory,
    mma,
    permutations,
    scans,
    vectors,
)
from wavec.lowering.tiles.distribute.fragments import chunk_types, of_chunks
from wavec.lowering.tiles.distribute.interleaving import interleave_copies
from wavec.lowering.tiles.distribute.pipelining import overlap_barriers
from wavec.lowering.tiles.distribute.rare import RareGroup, before_broadcasts, rare_groups
from wavec.lowering.tiles.distribute.thread import Thread, branch, lower
from wavec.lowering.tiles.kernel import has_tiles
from wavec.lowering.tiles.numbering import scope
from wavec.machine.targets import Target


def distribute(kernel: ir.Operation, target: Target) -> None:
    distribution = _Distribution(Thread(kernel, target, _declare_lds(kernel)))
    distribution.lower_block(blocks(kernel)[0])
    for op in reversed(distribution.replaced):
        op.erase()
    interleave_copies(distribution.control)
    overlap_barriers(distribution.control, target)
    kernel.verify()  # MLIR's own passes may crash on invalid input


def _declare_lds(kernel: ir.Operation) -> ir.Value | None:
    size = max((buffer.extent.stop for buffer in ops.Buffer.among(walk(kernel))), default=0)
    if not size:
        return None
    kernel.attributes["workgroup_attributions"] = ir.IntegerAttr.get(types.integer(64), 1)
    return blocks(kernel)[0].add_argument(types.shared([size], types.integer(8)), kernel.location)


def _chunk_types(values: Iterable[ir.Value]) -> list[ir.Type]:
    found = []
    for each in values:
        found += chunk_types(types.element_of(each), layout_of(each)) if types.is_tile(each) else [each.type]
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
                chunks = [next(supply) for _ in layout_of(each).chunks]
                self.fragments[each] = of_chunks(types.element_of(each), layout_of(each), chunks)
            else:
                each.replace_all_uses_with(next(supply))

    def _lower_control(self, op: ir.Operation) -> None:
        with before(op):
            new = retyped(op, self._chunks(op.operands), _chunk_types(op.results))
        self.replaced.append(op)
        self.control.append(new)
        self._bind(op.results, new.results)
        for old, region in zip(blocks(op), new.regions, strict=False):  # an `else` may have no block
            kinds = _chunk_types(old.arguments)
            block = region.blocks.append(*kinds, arg_locs=[op.location] * len(kinds))
            for child in children(old):
                block.append(child)
            self._bind(old.arguments, block.arguments)
            self.lower_block(block)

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
        conditions = [select.operands[0] for select in group.selects]
        uniform = ops.Splat.defining(before_broadcasts(conditions[0]))
        needed = uniform.scalar if uniform else group.scalar_test() or self._holds_in_wave(conditions)
        results = [select.result for select in group.selects]
        usual = self._chunks(select.operands[2] for select in group.selects)

        def choose() -> list[ir.Value]:
            whole = {
                each: each.operands[1] for each in group.selects if uniform or attribute(each, ops.EITHER)
            }
            for step in (*group.feeders, *(each for each in group.selects if each not in whole)):
                with step.location:
                    self._lower(step)
            return self._chunks(whole.get(each, each.result) for each in group.selects)

        self._bind(results, branch(needed, choose, lambda: usual, _chunk_types(results), unlikely=True))
