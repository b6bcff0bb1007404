"""Gives LDS tiles their buffers, and is the policy that gives the ops of a pipelined loop their stages."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from wavec.dialect import ops, types
from wavec.dialect.build import (
    after,
    ancestors,
    attribute,
    before,
    children,
    constant,
    error_at,
    remark_at,
    replace,
    set_attributes,
    users,
    walk,
)
from wavec.dialect.definition import Effect, Op, has_effect
from wavec.dialect.layout import layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.expansion import Pipeline, Stage
from wavec.lowering.tiles.kernel import (
    LOOPS,
    alias_classes,
    consumers,
    erase_dead_ops,
    is_dequantized_factor,
    lds_tiles,
    wave_count,
)
from wavec.lowering.tiles.matrix import MOST_HELD, dequantized_codes
from wavec.lowering.tiles.shared_access import SharedView
from wavec.lowering.tiles.windows import widest_run
from wavec.machine.budget import SIMDS
from wavec.machine.ir import AGPR, VGPR
from wavec.machine.latencies import MEMORY_LATENCY
from wavec.machine.opcodes import VMEM
from wavec.machine.registers import ADDRESSABLE
from wavec.machine.targets import Target

OVERLAP = "tile.overlap"  # on a loop, what `distribute` may move across its barrier: "reads" or "mfmas"
SPREAD = "tile.spread"  # on such a loop, if its copies must mix with large loads into registers
MFMAS = ("amdgpu.mfma", "amdgpu.scaled_mfma")
VECTOR_REGISTERS = ADDRESSABLE[VGPR] + ADDRESSABLE[AGPR]  # of a SIMD
_REGISTER_RING_SLOTS = 2  # the registers are the stage before these
_MULTIPLY_ADDS_PER_CYCLE = 256  # of a matrix core, for 16-bit floats on gfx942
_AMPLE_CYCLES = 4 * MEMORY_LATENCY[VMEM]  # to spread loads over an iteration, and for the last to miss L2


def pipeline_loops(kernel: ir.Operation, target: Target) -> None:
    for loop in reversed([op for op in walk(kernel) if op.name == "scf.for"]):
        if (stages := attribute(loop, ops.STAGES)) is not None:
            if stages not in range(1, ops.MAX_STAGES + 1):
                raise error_at(loop, f"a pipeline has 1 to {ops.MAX_STAGES} stages, not {stages}")
            if "unsignedCmp" in loop.attributes or isinstance(loop.operands[0].type, ir.IndexType):
                raise error_at(loop, "a pipeline's counter must be a signed integer")
            del loop.attributes[ops.STAGES]
            with loop.location:
                _Policy(Pipeline(loop), stages, target).apply()
    for op in lds_tiles(kernel):
        with before(op):
            _fill(op, buffer := _new_buffer(op, 1)).emit()
        replace(op, buffer)
    erase_dead_ops(kernel)


def factors(mma: ir.Operation) -> list[ir.Value]:
    """All operands of an MMA or an MFMA but the third, which is its accumulator."""
    return [operand for position, operand in enumerate(mma.operands) if position != 2]


def early_accesses(pipeline: Pipeline) -> list[ir.Operation]:
    """The loads and staged tiles of a loop's body that would find the same in an earlier iteration."""
    is_steady = _steadiness(pipeline.loop)

    def is_repeatable(op: ir.Operation) -> bool:
        return is_steady(op) if ops.Load.matches(op) else not (has_effect(op) or ops.Reduce.matches(op))

    return [
        op
        for op in children(pipeline.body)
        if (ops.Stage.matches(op) or ops.Load.matches(op))
        and is_steady(op)
        and all(map(is_repeatable, pipeline.sources(op.operands, carried=True)))
    ]


def rings_fit(loop: ir.Operation, slots: Mapping[ir.Operation, int], target: Target) -> bool:
    """Whether so many buffers of some of a loop's LDS tiles fit, if all its others share one place."""
    others = (types.bytes_of(op.result) for op in lds_tiles(loop) if op not in slots)
    held = sum(count * types.bytes_of(tile.result) for tile, count in slots.items())
    return held + max(others, default=0) <= target.lds_bytes


def _steadiness(loop: ir.Operation) -> Callable[[ir.Operation], bool]:
    """Tells whether an access reads memory that stays the same throughout a loop."""
    writes = (op for op in walk(loop) if has_effect(op, Effect.WRITES_GLOBAL))
    written = {memory for op in writes for memory in alias_classes(op)}
    return lambda op: not ops.GlobalAccess.of(op).coherent and written.isdisjoint(alias_classes(op))


def _registers(tile: ir.Value) -> int:
    return -(-layout_of(tile).elements_per_thread * types.bits_of(tile) // 32)


def _is_small(load: ir.Operation) -> bool:
    return layout_of(load.result).elements_per_thread <= widest_run(types.bits_of(load.result))


def _new_buffer(tile: ir.Operation, slots: int) -> ir.Value:
    layouts = attribute(tile, "layout"), attribute(tile, "swizzled")
    return ops.Buffer(types.shape_of(tile.result), types.element_of(tile.result), slots, *layouts).emit()


def _fill(tile: ir.Operation, destination: ir.Value) -> Op:
    if ops.Stage.matches(tile):
        return ops.Copy(tile.operands[0], destination, attribute(tile, "loader"), attribute(tile, "cache"))
    return ops.Write(tile.operands[0], destination, attribute(tile, "first_replica"))


def _place_before(op: ir.Operation) -> ir.Operation:
    """A dead op, which marks a place in a block while others move."""
    with before(op):
        return constant(0, types.integer(1)).owner.operation


@dataclass
class _Fetch:
    op: ir.Operation  # a `tile.stage` or a `tile.load`
    rings: list[ir.Operation]  # the LDS tiles that it fills: itself, or the `tile.share`s that alone use it
    slots: int  # of each
    lag: int = 0


class _Policy:
    def __init__(self, pipeline: Pipeline, stages: int, target: Target) -> None:
        self.pipeline, self.stages, self.ops = pipeline, stages, children(pipeline.body)[:-1]
        self.kernel = next(op for op in ancestors(pipeline.loop) if op.name == "gpu.func")
        self.fetches = self._find_fetches()
        self.ones: list[ir.Value] = []  # the operands of lagging ops for which zero is not neutral
        ringed = {tile: fetch.slots for fetch in self.fetches for tile in fetch.rings}
        if not rings_fit(pipeline.loop, ringed, target):
            # Tiles that only pass through LDS, as to change their layout, can all use the same place.
            for fetch in self.fetches:
                if ops.Load.matches(fetch.op) and all(map(ops.Read.matches, consumers(fetch.rings))):
                    fetch.rings = []

    def _find_fetches(self) -> list[_Fetch]:
        """Those that run ahead. Loads return in order, so a small one left in place would await them."""
        pipeline, early, fetches = self.pipeline, early_accesses(self.pipeline), []
        for op in walk(pipeline.loop):
            if op not in early and (ops.Stage.matches(op) or attribute(op, "prefetch")):
                _remark_in_place(op, pipeline.loop)
        indices = pipeline.sources(operand for op in early for operand in op.operands)
        # Loads that no one asked to prefetch share a quarter of the registers that a wave may have.
        waves = wave_count(self.kernel)
        spare = min(VECTOR_REGISTERS // -(-waves // SIMDS), ADDRESSABLE[VGPR]) // 4
        for op in early:
            if ops.Stage.matches(op):
                fetches.append(_Fetch(op, [op], self.stages))
                continue
            if not (ops.Load.of(op).prefetch or _is_small(op) or op in indices):
                if (registers := _registers(op.result)) > spare:
                    what = types.describe(op.result)
                    remark_at(
                        op, "ignored prefetch", f"{what} would take too many registers: pass prefetch=True"
                    )
                    continue
                spare -= registers
            shares = users(op.result)
            ringed = all(ops.Share.matches(user) and user.parent == op.parent for user in shares)
            fetches.append(_Fetch(op, shares if ringed else [], min(self.stages, _REGISTER_RING_SLOTS)))
        return fetches

    def apply(self) -> None:
        pipeline, stages = self.pipeline, self.stages
        if not self.fetches:
            return
        copies = [fetch for fetch in self.fetches if ops.Stage.matches(fetch.op)]
        loads = [fetch for fetch in self.fetches if fetch not in copies]
        rings = [tile for fetch in self.fetches for tile in fetch.rings]
        mmas = ops.Mma.among(self.ops)
        feeders = [set(filter(ops.Mma.matches, pipeline.sources(factors(mma.op)))) for mma in mmas]
        is_gemm = bool(rings and mmas) and not any(feeders)  # no MMA waits for another's result
        # Peeled iterations share a block with what follows the loop, so that they overlap the stores.
        peels = is_gemm and all(map(_can_speculate, self.ops))
        unaffected = self._sums_of_fetched() if peels else []
        start, first, top, late = (_place_before(self.ops[0]) for _ in range(4))
        for mma, before_it in reversed(list(zip(mmas, feeders, strict=True))):
            self._lag(mma, before_it)
        lags = bool(pipeline.assigned)
        for total in filter(types.is_tile, pipeline.yielded.values() if is_gemm else ()):
            self._lag_update(total, "arith.addf", late)  # vector work that would end an iteration
        # Copies into a ring of two have one iteration to land in, which an earlier barrier would cut short.
        barrier_is_last = peels and stages > (2 if copies else 1) and not pipeline.assigned
        # Selects must undo a peeled iteration that does not exist. Two rounds of them pay only where the
        # epilogue overlaps the kernel's stores, which a loop around this one would part from it.
        is_nested = any(op.name in LOOPS for op in ancestors(pipeline.loop))
        peeled = 0 if barrier_is_last and is_nested and not unaffected else peels + barrier_is_last

        is_exposed = lags and self._is_long_and_alone(mmas)
        meeting = Stage(1) if barrier_is_last else Stage().lagged(lags)
        for record in [ops.Wait(stages - 2)] * bool(copies) + [ops.Barrier()] * bool(rings):
            self._add(record, meeting, pipeline.end if barrier_is_last else first)
        # A lone slot is free once it has been read. After any other write of LDS, one barrier serves both.
        shares = (op for op in walk(pipeline.loop) if ops.Share.matches(op) and op not in rings)
        refill = top if stages > 1 else self._after({top, *shares, *consumers(rings)})
        indices = pipeline.sources(operand for fetch in self.fetches for operand in fetch.op.operands)
        for fetch in (fetch for fetch in loads if fetch.op not in indices):
            if not fetch.rings:  # after its last use, the next tile can take the registers of this one
                readers = consumers([fetch.op])
                unused = self._after({fetch.op, *readers, *consumers(filter(is_dequantized_factor, readers))})
                has_own = _is_small(fetch.op) and not ops.Load.of(fetch.op).prefetch
                if any(mma.op in readers and dequantized_codes(mma.b) for mma in mmas):
                    has_own |= _registers(fetch.op.result) <= MOST_HELD  # it is read until the iteration ends
                pipeline.assign(fetch.op, Stage(1), first if has_own else unused)
                continue
            self._fill_rings(fetch, 1, refill)
            # A GEMM's iteration ends with no work that could cover the issue of loads.
            ahead, place = (1, top) if stages == 1 and (is_gemm or is_exposed) else (2, refill)
            pipeline.assign(fetch.op, Stage(ahead).lagged(fetch.lag), place)
        for fetch in copies:
            self._fill_rings(fetch, stages - 1, top)
        self._fetch_indices([fetch.op for fetch in loads if fetch.op in indices], start)
        if copies:  # each wait is `stages - 1` commits behind, even if some commit nothing
            self._add(ops.Commit(), Stage(meeting.ahead, meeting.ahead - stages + 1), top)
        with after(pipeline.loop):
            if copies:
                ops.Wait(0).emit()
            if barrier_is_last and not peeled:  # copies and early reads outlast the loop's last barrier
                ops.Barrier().emit()
        for tile in rings:
            tile.erase()
        if rings and not lags:
            set_attributes(pipeline.loop, **{OVERLAP: "reads" if barrier_is_last else "mfmas"})
        if barrier_is_last and copies and any(not _is_small(fetch.op) for fetch in loads):
            set_attributes(pipeline.loop, **{SPREAD: 1})
        pipeline.expand(self._neutral, peeled, unaffected)

    def _is_long_and_alone(self, mmas: Iterable[ops.Mma]) -> bool:
        """Whether no other wave works while loads queue, and one iteration gives them ample time to land."""
        work = sum(math.prod(types.shape_of(mma.result)) * types.shape_of(mma.a)[1] for mma in mmas)
        cycles = work // wave_count(self.kernel) // _MULTIPLY_ADDS_PER_CYCLE
        return attribute(self.kernel, "wavec.waves_per_simd") == 1 and cycles >= _AMPLE_CYCLES

    def _add(self, record: Op, stage: Stage, place: ir.Operation) -> None:
        with ir.InsertionPoint(place):
            record.emit()
        self.pipeline.assign(record.op, stage, place)

    def _fetch_indices(self, loads: list[ir.Operation], place: ir.Operation) -> None:
        """Each runs a stage before the fetches that need it. It goes first, since loads return in order."""
        pipeline = self.pipeline
        for load in reversed(loads):
            fetches = ((op, stage) for op, stage in pipeline.assigned if has_effect(op, Effect.READS_GLOBAL))
            needs = [stage.ahead for op, stage in fetches if load in pipeline.sources(op.operands)]
            pipeline.assign(load, Stage(max([0, *needs]) + 1), place)
            place = load

    def _fill_rings(self, fetch: _Fetch, ahead: int, place: ir.Operation) -> None:
        for tile in fetch.rings:
            with before(self.pipeline.loop), tile.location:
                ring = _new_buffer(tile, slots := fetch.slots)
                number = self.pipeline.modulo_counter(slots) if slots > 1 else constant(0, types.integer(32))
            with before(tile):
                tile.result.replace_all_uses_with(slot := ops.Slot(ring, number).emit())
                self._add(_fill(tile, slot), Stage(ahead).lagged(fetch.lag), place)

    def _holders(self, inside: Iterable[ir.Operation]) -> list[ir.Operation]:
        """The ops of the body that are, or hold, some ops. They are in order."""
        holders = {holder for op in inside for holder in (op, *ancestors(op))}
        return [op for op in children(self.pipeline.body) if op in holders]

    def _after(self, inside: Iterable[ir.Operation]) -> ir.Operation:
        last, place = self._holders(inside)[-1], _place_before(self.pipeline.end)
        if last != self.pipeline.end:
            place.move_after(last)
        return place

    def _lag(self, mma: ops.Mma, feeders: set[ir.Operation]) -> None:
        """An MMA that waits for vector work on another's result can overlap the next iteration's instead."""
        pipeline, operands = self.pipeline, factors(mma.op)
        if not feeders or not pipeline.can_lag(mma.op, mma.accumulator):
            return
        roots = {SharedView(each).root for each in operands if types.is_shared(each)}
        own = [fetch for fetch in self.fetches if consumers(fetch.rings) == {mma.op}]
        is_packed = any(types.bits_of(each) < 8 for each in operands if types.is_tile(each))
        if not own or roots - {tile.result for fetch in own for tile in fetch.rings} or is_packed:
            return
        for fetch in own:  # or its rings would need another slot
            fetch.lag = 1
        needs = {*users(pipeline.carrier(mma.result)), *users(mma.result), self._after(feeders)}
        pipeline.lag(mma.op, mma.accumulator, self._holders(needs - {mma.op})[0])
        # A rescaling of the accumulator, as in online softmax, lags too: it then overlaps the first MMA.
        self._lag_update(mma.accumulator, "arith.mulf", self._holders({mma.op, *feeders})[0])

    def _lag_update(self, updated: ir.Value, name: str, place: ir.Operation) -> None:
        """Lags `carried * scale` or `carried + term * scale`, which a one or a zero leaves as it is."""
        pipeline, op = self.pipeline, self.pipeline.producer(updated)
        running = pipeline.carrier(updated)
        if op and op.name == name and running in set(op.operands) and pipeline.can_lag(op, running):
            pipeline.lag(op, running, place)
            operands = [(each, op) for each in op.operands if each != running]
            for operand, user in operands:  # so that it stays one FMA, and a scale is carried unspread
                self.ones += [operand] * (name == "arith.mulf")
                source = pipeline.producer(operand) if len(users(operand)) == 1 else None
                scales = source and source.name in ("arith.mulf", ops.Broadcast.name, ops.Splat.name)
                if source and scales and all(map(pipeline.varies, source.operands)):
                    pipeline.assign(source, Stage().lagged(), user)
                    operands += [(each, source) for each in source.operands]

    def _neutral(self, like: ir.Value) -> ir.Value:
        number = constant(like in self.ones, types.element_of(like))
        return (
            ops.Splat(number, types.shape_of(like)).emit(layout_of(like)) if types.is_tile(like) else number
        )

    def _sums_of_fetched(self) -> list[ir.Value]:
        """The carried sums that an iteration would leave as they are, if its windows were empty."""
        zeros: set[ir.Value] = set()
        for op in self.ops:
            moves = any(kind.matches(op) for kind in (ops.Rearrangement, ops.Bitcast, ops.Share, ops.Read))
            keeps_zeros = moves or op.name in ("arith.extf", "arith.truncf", "arith.scaling_extf")
            is_zero = keeps_zeros and zeros.issuperset(op.operands)
            is_zero |= op.name == "arith.andi" and not zeros.isdisjoint(op.operands)
            if is_zero or has_effect(op, Effect.READS_GLOBAL):
                zeros.add(op.result)

        def start(total: ir.Value) -> ir.Value:
            while (mma := ops.Mma.defining(total)) and zeros.issuperset(factors(mma.op)):
                total = mma.accumulator
            return total

        return [argument for argument, total in self.pipeline.yielded.items() if start(total) == argument]


def _remark_in_place(fetch: ir.Operation, loop: ir.Operation) -> None:
    if fetch.parent != loop:
        why = "it stands in a branch: mask it instead"
    elif _steadiness(loop)(fetch):
        why = "its place follows from a reduction, a branch, LDS, or memory that the loop writes"
    else:
        why = "it is coherent, or the loop may write its tensor"
    if fetch.parent == loop or fetch.parent.name == "scf.if":  # an inner loop may have its own pipeline
        remark_at(
            fetch, "ignored prefetch", f"{types.describe(fetch.result)} is fetched in place, since {why}"
        )


def _can_speculate(op: ir.Operation) -> bool:
    """Whether it is harmless in an iteration that does not exist, where windows are empty."""
    if has_effect(op, Effect.WRITES_GLOBAL | Effect.WRITES_LDS | Effect.ORDERS):
        return False
    return not has_effect(op, Effect.READS_GLOBAL) or any(map(ops.Window.defining, op.operands))
