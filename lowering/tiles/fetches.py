"""Chooses what an author leaves open in a loop: which loads go through LDS, and how it is pipelined."""

import dataclasses
from collections.abc import Iterator, Mapping

from wavec.dialect import ops, types
from wavec.dialect.build import (
    ancestors,
    attribute,
    before,
    blocks,
    children,
    definition,
    set_attributes,
    users,
    walk,
)
from wavec.dialect.definition import Effect, Elementwise, Op, has_effect
from wavec.dialect.layout import Layout
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.conversions import piece_bytes
from wavec.lowering.tiles.expansion import Pipeline
from wavec.lowering.tiles.facts import Facts, constant_of
from wavec.lowering.tiles.kernel import LOOPS, consumers, erase_dead_ops, has_tiles, loop_depth, wave_count
from wavec.lowering.tiles.matrix import A, B, MmaPlan
from wavec.lowering.tiles.mma_planning import plan_mma, widen_unsupported_fp8
from wavec.lowering.tiles.operands import share_computed_operands
from wavec.lowering.tiles.pipelining import VECTOR_REGISTERS, early_accesses, factors
from wavec.lowering.tiles.propagation import tiles
from wavec.lowering.tiles.windows import Window, widest_run
from wavec.machine.budget import SIMDS
from wavec.machine.targets import Target
from wavec.targets import WAVE_SIZE

_LOOKAHEAD = 64  # ops from a load to its MMAs
# A load in an MMA's layout may cost this many times a coalesced one, before the way through LDS pays.
_SCATTER_ALLOWED = 2
# Waves on a SIMD that cover each other's barriers. Direct loads leave less to cover.
_ENOUGH_WAVES, _ENOUGH_WAVES_WITH_COPIES = 3, 2

_Plans = Mapping[ir.Value, MmaPlan]


def plan_fetches(kernel: ir.Operation, target: Target) -> None:
    share_computed_operands(kernel, target)
    loops = [_Loop(op, kernel, target) for op in walk(kernel) if op.name in LOOPS]
    for loop in loops:
        loop.stage_operands()
    for loop in loops:
        if ops.STAGES not in loop.op.attributes and loop.gains_from_pipelining():
            set_attributes(loop.op, **{ops.STAGES: 0})


def choose_stages(kernel: ir.Operation, target: Target) -> None:
    """By now the conversions that need LDS are known."""
    for op in walk(kernel):
        if op.name in LOOPS and attribute(op, ops.STAGES) == 0:
            set_attributes(op, **{ops.STAGES: _Loop(op, kernel, target).best_stages()})


@dataclasses.dataclass
class _Loop:
    op: ir.Operation
    kernel: ir.Operation
    target: Target

    @property
    def body(self) -> list[ir.Operation]:
        return children(blocks(self.op)[-1])

    def stage_operands(self) -> None:
        """Stages the loads that feed MMAs, where waves share them or their lanes would be scattered."""
        waves, facts = wave_count(self.kernel), Facts()
        loads = [load for load in ops.Load.among(self.body) if not (load.prefetch or load.coherent)]
        mmas = ops.Mma.among(self.body) if loads else []
        for mma in mmas:
            widen_unsupported_fp8(mma, self.target)
        plans = {mma.result: plan_mma(mma, {}, waves, self.target) for mma in mmas}
        wanted = [(load, list(_operand_layouts(load.result, plans))) for load in loads if plans]
        slots = min(attribute(self.op, ops.STAGES) or 1, 2)  # registers can hold the others
        chosen = [
            load
            for load, layouts in wanted
            if _pays_to_stage(layouts, Window(load.window, facts), waves, self.target.generation >= 4)
        ]
        for load in chosen:
            if self.lds_needed(slots) + slots * types.bytes_of(load.result) <= self.lds_limit():
                with before(load.op):
                    _use_in_lds(load.result, ops.Stage(load.window, load.cache).emit())
        if chosen:
            erase_dead_ops(self.kernel)

    def lds_needed(self, slots: int) -> int:
        """At most, while the loop runs with so many buffers for each tile that it stages."""
        around, total, passing = {self.op, *ancestors(self.op)}, 0, 0
        for op in (op for op in walk(self.kernel) if has_effect(op, Effect.ALLOCATES)):
            if _only_passes_through(op):  # all such tiles can use one place, and it is free between loops
                passing = max(passing, types.bytes_of(op.result) * (self.op in ancestors(op)))
            elif op.parent in around or self.op in ancestors(op):
                ring = slots if op.parent == self.op else attribute(op.parent, ops.STAGES) or 1
                total += sum(map(types.bytes_of, op.results)) * (ring if ops.Stage.matches(op) else 1)
        return total + passing

    def lds_limit(self) -> int:
        """Any work but finding, fetching and multiplying tiles may need room for a conversion."""
        indexing, sizes = set[ir.Operation](), [0]
        for op in map(Op.of, filter(has_tiles, reversed(walk(self.op)[:-1]))):
            readers = [user for result in op.op.results for user in users(result)]
            if isinstance(op, ops.Window) or (op.cheap and indexing.issuperset(readers)):
                indexing.add(op.op)
            elif not isinstance(op, ops.Load | ops.Stage | ops.Mma | ops.View):
                sizes += map(types.bytes_of, tiles([*op.op.operands, *op.op.results]))
        return self.target.lds_bytes - min(max(sizes), piece_bytes(self.target))

    def gains_from_pipelining(self) -> bool:
        """Whether it is an innermost `for` loop that may repeat, and could fetch tiles ahead."""
        if self.op.name != "scf.for" or any(op.name in LOOPS for op in walk(self.op)):
            return False
        start, stop, step = map(constant_of, list(self.op.operands)[:3])
        if step is None or (start is not None and stop is not None and stop - start <= step):
            return False
        return any(types.bytes_of(op.result) >= WAVE_SIZE for op in early_accesses(Pipeline(self.op)))

    def best_stages(self) -> int:
        """The most that are of use and cost no resident workgroup that the SIMDs would miss."""
        pipeline, waves, copies = Pipeline(self.op), wave_count(self.kernel), self.target.generation >= 4
        staged = [op for op in self.body if ops.Stage.matches(op)]
        if not staged:
            return 2
        carried = sum(types.bytes_of(each) for each in pipeline.arguments if types.is_tile(each))
        # A loop is taken to need as many registers again as it carries.
        by_registers = max(VECTOR_REGISTERS // max(2 * carried // (4 * WAVE_SIZE * waves), 1), 1)
        enough = min(_ENOUGH_WAVES_WITH_COPIES if copies else _ENOUGH_WAVES, by_registers)
        enough = 1 if _is_persistent(self.kernel) else enough

        def resident(stages: int) -> int:
            return min(self.target.lds_bytes // self.lds_needed(stages), -(-enough * SIMDS // waves))

        # Only a GEMM's iterations are so short that a copy needs more than one of them to arrive.
        mmas = ops.Mma.among(self.body)
        is_gemm = not any(any(map(ops.Mma.matches, pipeline.sources(factors(mma.op)))) for mma in mmas)
        deepest = 3 if copies and is_gemm and all(map(ops.Mma.matches, consumers(staged))) else 2
        has_picks = any(each.picks is not None for each in ops.Window.among(self.body))  # placed later
        limit = self.lds_limit() if has_picks else self.target.lds_bytes
        fitting = [stages for stages in range(2, deepest + 1) if self.lds_needed(stages) <= limit]
        # With no room for a third buffer, spare registers are that stage. Twice as many hold the operands.
        fetched = sum(types.bytes_of(op.result) for op in staged)
        has_spares = carried + 3 * fetched <= VECTOR_REGISTERS * 4 * WAVE_SIZE * min(waves, SIMDS)
        if deepest == 3 and fitting and 3 * fetched > self.target.lds_bytes and has_spares:
            return 3
        fewest = 2 if copies else 1  # copies need two buffers, and are worth a workgroup
        return max((stages for stages in fitting if resident(stages) == resident(fewest)), default=1)


def _is_persistent(kernel: ir.Operation) -> bool:
    """Whether a loop strides by the grid's size. A compute unit then usually gets one workgroup."""
    sizes = [cast for op in walk(kernel) if op.name == "gpu.grid_dim" for cast in users(op.result)]
    steps = (op for size in sizes for op in users(size.result) if op.name in ("arith.addi", "arith.muli"))
    return any(definition(each) is None and loop_depth(each) for step in steps for each in step.operands)


def _only_passes_through(op: ir.Operation) -> bool:
    """Whether a tile is written to LDS and read back at once, as in a conversion."""
    if not (ops.Share.matches(op) or (ops.Stage.matches(op) and op.parent.name not in LOOPS)):
        return False
    following = ir.InsertionPoint.after(op).ref_operation.operation
    return ops.Read.matches(following) and users(op.result) == [following]


def _operand_layouts(tile: ir.Value, plans: _Plans) -> Iterator[Layout | None]:
    """The layout that each MMA asks of a tile that it multiplies; None if a view on the way allows none."""
    queue: list[tuple[ir.Value, list[ops.View]]] = [(tile, [])]
    for value, views in queue:
        for use in value.uses:
            user, position = use.owner.operation, use.operand_number
            if ops.Mma.matches(user) and user.result in plans and position in (A, B):
                layout: Layout | None = plans[user.result].operand(position)
                for view in reversed(views):
                    layout = layout and view.operand_layout(view.tile, layout)
                yield layout
            elif len(queue) < _LOOKAHEAD and (ops.View.matches(user) or Elementwise.matches(user)):
                queue.append((user.results[0], [*views, *ops.View.among([user])]))


def _pays_to_stage(layouts: list[Layout | None], window: Window, waves: int, copies: bool) -> bool:
    """`copies` says whether the target loads straight into LDS, with no registers on the way."""
    longest = widest_run(window.bits)
    if not layouts or all(layout and layout.elements_per_thread <= longest for layout in layouts):
        return False
    # What several MMAs read would hold its registers for so long that the next load came late.
    if (copies and len(layouts) > 1) or (layout := layouts[0]) is None or None in layout.waves:
        return True
    coalesced = window.cost(window.coalesced(waves, longest), longest)
    agree = all(other and other.threads == layout.threads for other in layouts)
    return not agree or window.cost(layout, longest) > _SCATTER_ALLOWED * coalesced


def _use_in_lds(tile: ir.Value, shared: ir.Value) -> None:
    """Gives a tile's users its copy in LDS: views and MMAs take it where it is, and the others read it."""
    for user, position in [(use.owner.operation, use.operand_number) for use in tile.uses]:
        with before(user):
            if ops.View.matches(user):
                _use_in_lds(user.result, dataclasses.replace(ops.View.of(user), tile=shared).emit())
            else:
                in_place = ops.Mma.matches(user) and position in (A, B)
                user.operands[position] = shared if in_place else ops.Read(shared).emit()
