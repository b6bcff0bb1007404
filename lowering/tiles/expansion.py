"""The expander of software pipelining: from the stages that a policy gives, it writes prologue and epilogue.

No branch goes round those, so they may serve iterations that do not exist. There, every window is empty,
what lags gets neutral operands, and the loop's results ignore whatever is computed.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from wavec.dialect import ops, types
from wavec.dialect.build import (
    before,
    blocks,
    children,
    clone,
    create,
    definition,
    in_order,
    retyped,
    users,
    value,
    walk,
)
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars

_Version = tuple[ir.Value, int]  # a value of the body, and the iteration for which it is computed
_Run = tuple[ir.Operation, int]  # an op, and the iteration that it serves


class Stage(NamedTuple):
    """In the loop's iteration `i`, an op serves iteration `i + ahead`. It starts with iteration `first`."""

    ahead: int = 0
    first: int = 0

    def lagged(self, by: int = 1) -> "Stage":
        return Stage(self.ahead - by, self.first - by)


class Pipeline:
    """One `scf.for`. An op with no stage stays in place, and is rematerialised for any that runs ahead."""

    def __init__(self, loop: ir.Operation) -> None:
        self.loop, self.body = loop, blocks(loop)[0]
        self.end = self.body.operations[-1].operation
        self.counter, *self.arguments = self.body.arguments
        self.start, stop, self.step, *initial = loop.operands
        self.initial = dict(zip(self.arguments, initial, strict=True))
        self.yielded = dict(zip(self.arguments, self.end.operands, strict=True))
        self.unfinished = dict(self.yielded)  # each carried value, before the ops that lag have updated it
        self.periods: dict[ir.Value, int] = {}
        self.assigned: list[tuple[ir.Operation, Stage]] = []
        self.stages: dict[ir.Operation | None, Stage] = {}  # made last: an op's hash follows its operands
        self._stops = [stop]

    def assign(self, op: ir.Operation, stage: Stage, place: ir.Operation) -> None:
        """Gives an op its stage, and puts it just before `place`."""
        op.move_before(place)
        self.assigned.append((op, stage))

    def can_lag(self, op: ir.Operation, running: ir.Value) -> bool:
        """Whether an op is the last step in updating a carried value, which it takes as `running`.

        Its other operands must come from the loop too, so that neutral ones can stand in for them.
        """
        is_last = len(users(op.result)) == 1 and op.result in self.unfinished.values()
        return is_last and len(users(running)) == 1 and all(map(self.varies, op.operands))

    def lag(self, op: ir.Operation, running: ir.Value, place: ir.Operation) -> None:
        """Has an op run an iteration late, before `place`. That must precede any use of the carried value."""
        self.unfinished[self.carrier(op.result)] = running
        self.assign(op, Stage().lagged(), place)

    def carrier(self, unfinished: ir.Value) -> ir.Value:
        return next(argument for argument in self.arguments if self.unfinished[argument] == unfinished)

    def modulo_counter(self, period: int) -> ir.Value:
        """The iteration's number modulo `period`. In the prologue it is a constant."""
        if period not in self.periods.values():
            self.periods[self.body.add_argument(types.integer(32), self.loop.location)] = period
        return next(counter for counter in self.periods if self.periods[counter] == period)

    def producer(self, result: ir.Value) -> ir.Operation | None:
        """The op of the body that computes a value."""
        return op if (op := definition(result)) is not None and op.parent == self.loop else None

    def varies(self, operand: ir.Value) -> bool:
        return operand in self.yielded or self.producer(operand) is not None

    def sources(self, values: Iterable[ir.Value], *, carried: bool = False) -> set[ir.Operation]:
        """The backward slice of some values: within one iteration, or with `carried` across them."""
        found: dict[ir.Value, ir.Operation | None] = {}
        for each in (pending := list(values)):
            if each not in found:
                found[each] = op = self.producer(each)
                pending += (operand for inner in (op, *walk(op)) for operand in inner.operands) if op else ()
                pending += [self.yielded[each]] if carried and each in self.yielded else []
        return set(filter(None, found.values()))

    def earlier_stop(self, iterations: int) -> ir.Value:
        """The bound at which the loop would stop so many iterations sooner. It saturates."""
        while len(self._stops) <= iterations:
            with before(self.loop):
                least = scalars.add(self.step, -1 << self.step.type.width - 1)
                stop = scalars.binary("maxsi", self._stops[-1], least)
                self._stops.append(scalars.binary("subi", stop, self.step))
        return self._stops[iterations]

    def expand(
        self, neutral: Callable[[ir.Value], ir.Value], peeled: int = 0, unaffected: Collection[ir.Value] = ()
    ) -> None:
        """Replaces the loop. It reads all of the old IR before it erases any, so no value can dangle.

        `neutral` makes a stand-in for an operand of a lagging op. The last `peeled` iterations go in the
        epilogue, and the rings must hold them all. One with empty windows keeps the `unaffected` arguments.
        """
        self.stages, body = dict(self.assigned), children(self.body)[:-1] if peeled else []
        staged = in_order(op for op, _ in self.assigned)
        lagging = [each for each in self.arguments if self.unfinished[each] != self.yielded[each]]

        starts = {**self.initial, **dict.fromkeys(self.periods, 0), self.counter: self.start}
        prologue = _Part(self, {(each, 0): start for each, start in starts.items()})
        prologue.known |= {(each, -1): start for each, start in self.initial.items()}
        with before(self.loop):
            for op, iteration in self._first_runs(staged):
                prologue.repeat(op, iteration)

        steady = _SteadyState(self, peeled, lagging)
        for op in staged:
            with before(op):
                steady.repeat(op, self.stages[op].ahead)
        with before(self.end):
            early = (result for op in staged if self.stages[op].ahead >= 0 for result in op.results)
            used = [each for each in early if not all(user in self.stages for user in users(each))]
            renamed = {each: steady.get(each, 0) for each in used + lagging}
            create("scf.yield", [steady.get(each, iteration + 1) for each, iteration in steady.carried])

        with before(self.loop):
            seeds = {self.unfinished[each]: self.initial[each] for each in lagging}
            past = {each: seeds.get(each) or neutral(each) for each, n in steady.carried if n < 0}
            entry = [past[each] if n < 0 else prologue.get(each, n) for each, n in steady.carried]
            bounds = [self.start, self.earlier_stop(peeled), self.step]
            new = retyped(self.loop, bounds + entry, [each.type for each in entry])

            epilogue = _Part(self, dict(zip(steady.carried, new.results, strict=True)))
            epilogue.known[self.counter, 0] = _final_counter(*bounds) if peeled else 0
            runs = self._runs(body or staged, lambda stage: range(stage.ahead, peeled))
            # Fetches and barriers go first, so that nothing parts the work of the peeled iterations.
            for op, iteration in sorted(runs, key=lambda run: self.stage(run[0]).ahead <= 0):
                epilogue.repeat(op, iteration)
            for each, result in zip(self.arguments, self.loop.results, strict=True):
                selects = 0 if each in unaffected else peeled
                renamed[result] = self.initial[each] if selects else epilogue.get(each, peeled)
                for n in range(selects):
                    choice = epilogue.exists(n), epilogue.get(each, n + 1), renamed[result]
                    renamed[result] = value("arith.select", choice, each.type)

        for old, now in renamed.items():
            old.replace_all_uses_with(now)
        self.body.append_to(new.regions[0])
        discarded = self.loop.regions[0].blocks.append()
        for op in (*staged, self.end):
            discarded.append(op)
        old_values = [*lagging, *(result for op in staged for result in op.results)]
        assert all(user.parent == self.loop for each in old_values for user in users(each))
        self.loop.erase()
        for argument in lagging:
            blocks(new)[0].erase_argument(ir.BlockArgument(argument).arg_number)

    def stage(self, op: ir.Operation | None) -> Stage:
        return self.stages.get(op, Stage())

    def _first_runs(self, staged: list[ir.Operation]) -> list[_Run]:
        """The prologue's. Loads return in order, so those of the first iteration go before later copies."""
        runs = self._runs(staged, lambda stage: range(stage.first, stage.ahead))
        later = next((at for at, (op, n) in enumerate(runs) if n > 0 and ops.Copy.matches(op)), len(runs))
        return runs[:later] + sorted(runs[later:], key=lambda run: run[1] > 0 or not ops.Load.matches(run[0]))

    def _runs(self, some: list[ir.Operation], span: Callable[[Stage], range]) -> list[_Run]:
        """In the order in which a longer loop would run them."""
        runs = [(op, iteration) for op in some for iteration in span(self.stage(op))]
        return sorted(runs, key=lambda run: run[1] - self.stage(run[0]).ahead)


def _final_counter(start: ir.Value, stop: ir.Value, step: ir.Value) -> ir.Value:
    """Computed anew, and not carried, so that what is known of its sign and alignment still shows."""
    span = scalars.binary("subi", scalars.binary("maxsi", stop, start), start)
    passed = scalars.multiply(scalars.binary("ceildivui", span, step), step)
    return scalars.binary("maxsi", scalars.add(start, passed), start)


class _Part:
    """Prologue, steady state or epilogue. Iterations count from the one at which the part starts."""

    def __init__(self, pipeline: Pipeline, known: dict[_Version, scalars.Number]) -> None:
        self.pipeline, self.known = pipeline, known
        self.counter, self.last_sure = pipeline.start, -1

    def exists(self, iteration: int) -> ir.Value | None:
        """None if it is sure to. In the epilogue, it does if the whole loop has that many."""
        if iteration <= self.last_sure:
            return scalars.materialize(0, bits=1) if iteration < 0 else None
        return scalars.compare("slt", self.counter, self.pipeline.earlier_stop(iteration))

    def given(self, wanted: ir.Value, iteration: int) -> "scalars.Number | None":
        """A version that is not computed from operands."""
        pipeline = self.pipeline
        if wanted == pipeline.counter:
            return scalars.add(self.known[wanted, 0], scalars.multiply(pipeline.step, iteration))
        if not (period := pipeline.periods.get(wanted)):
            return None if pipeline.varies(wanted) else wanted
        now, by = self.known[wanted, 0], iteration % period
        if isinstance(now, int) or period == 2 or not by:
            return scalars.exclusive_or(now, by)
        return scalars.binary("minui", scalars.add(now, by), scalars.add(now, by - period))

    def get(self, wanted: ir.Value, iteration: int) -> ir.Value:
        # An explicit stack, because unrolled index arithmetic can be thousands of ops deep.
        known, pending = self.known, [(wanted, iteration)]
        while pending:
            version = each, n = pending.pop()
            if version in known:
                continue
            if (given := self.given(each, n)) is not None:
                known[version] = given
                continue
            op = definition(each)
            inputs = [(other, n) for other in op.operands] if op else [(self.pipeline.yielded[each], n - 1)]
            if missing := [other for other in reversed(inputs) if other not in known]:
                pending += [version, *missing]
            elif op:
                self.repeat(op, n)
            else:
                known[version] = known[inputs[0]]
        return scalars.materialize(known[wanted, iteration])

    def repeat(self, op: ir.Operation, iteration: int) -> None:
        if any((result, iteration) in self.known for result in op.results):
            return
        operands = [self.get(operand, iteration) for operand in op.operands]
        for position, operand in enumerate(operands if ops.GlobalAccess.matches(op) else ()):
            if (window := ops.Window.defining(operand)) and (exists := self.exists(iteration)):
                with window.op.location:
                    condition = scalars.all_of([window.condition, exists])
                    operands[position] = dataclasses.replace(window, condition=condition).emit()
        for old, new in zip(op.results, clone(op, operands).results, strict=True):
            self.known[old, iteration] = new


class _SteadyState(_Part):
    def __init__(self, pipeline: Pipeline, peeled: int, lagging: list[ir.Value]) -> None:
        versions = [(each, 0) for each in pipeline.body.arguments if each not in lagging]
        super().__init__(pipeline, {version: version[0] for version in versions})
        self.counter, self.last_sure = pipeline.counter, peeled
        self.carried = versions[1:]  # what the new loop carries, after its counter

    def given(self, wanted: ir.Value, iteration: int) -> "scalars.Number | None":
        """Data from an earlier iteration of the loop is carried. A view of LDS is made again."""
        pipeline, op = self.pipeline, self.pipeline.producer(wanted)
        if iteration < pipeline.stage(op).ahead and pipeline.varies(wanted) and not types.is_shared(wanted):
            self.carried.append((wanted, iteration))
            return pipeline.body.add_argument(wanted.type, pipeline.loop.location)
        if op and not iteration and op not in pipeline.stages:
            return wanted if op.is_before_in_block(ir.InsertionPoint.current.ref_operation) else None
        return None if op else super().given(wanted, iteration)
