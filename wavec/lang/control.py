"""Run-time branches and loops: runs their Python bodies into `scf` regions, and carries what they change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from wavec.dialect import build
from wavec.dialect.mlir import ir
from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.ranges import Range
from wavec.lang.state import IGNORED, Merge, Scope, Snapshot, is_tracked, joined
from wavec.lang.tile import Tile, as_tile, describe

MAX_NESTING = 24
_MAX_SPECULATED_OPS = 12
_COSTLY_OPS = ("div", "rem")

Action = Callable[[], None]
Carried = dict[Tile, Any]  # the initial value of each value that a loop carries


class Control:
    def __init__(self) -> None:
        self.scopes: list[Scope] = []  # of every call in progress
        self._regions: list[dict[str, Snapshot]] = []  # the globals that each open region has read
        self._copies: list[tuple[Any, Any]] = []

    def snapshot(self) -> Snapshot:
        return Snapshot(self.scopes)

    def watch(self, name: str, value: Any) -> None:
        """Notes a read of a global, which is in no snapshot and so must stay as it is."""
        if self._regions and name not in self._regions[-1]:
            self._regions[-1][name] = Snapshot([value])

    def check_changeable(self, container: Any) -> None:
        """Refuses a change that would not be the same as in Python on every run-time path."""
        if self._regions and not isinstance(container, Tile) and not is_tracked(container):
            raise CompileError(f"{describe(container)} cannot change under run-time control flow")
        for pair in self._copies:
            if any(container is member for member in pair):
                reachable = self.snapshot()
                if all(reachable.parts(member) is not None for member in pair):
                    kind = type(container).__name__
                    raise CompileError(f"cannot change a {kind} in place after choosing it at run time")

    def branch(self, condition: Tile, then: Action, otherwise: Action) -> None:
        base = self.snapshot()
        with self._scratch(2) as blocks:
            outcomes = []
            for block, action in zip(blocks, (then, otherwise), strict=True):
                base.restore()
                with ir.InsertionPoint(block):
                    action()
                outcomes.append(self.snapshot())
            results: dict[Tile, tuple[Any, Any]] = {}

            def leaf(first: Any, second: Any) -> Tile:
                if first is True and second is False:
                    return condition
                if first is False and second is True:
                    return ~condition
                results[result := joined(first, second)] = first, second
                return result

            self._copies += Merge(base, outcomes[0], outcomes[1], leaf).copied
            if _is_cheap(blocks):
                _select(condition, blocks, results)
                return
            for side, block in enumerate(blocks):
                with ir.InsertionPoint(block):
                    build.create("scf.yield", [_value(pair[side], tile) for tile, pair in results.items()])
            _finish("scf.if", [condition.value], list(results), blocks)

    def counted_loop(self, bounds: Range, body: Callable[[Tile], None], guess: Action) -> None:
        """An `scf.for`. The step is a positive constant."""

        def trip(blocks: Sequence[ir.Block], carried: Carried) -> None:
            counter = blocks[0].add_argument(tracer().type(bounds.dtype), ir.Location.current)
            _bind_arguments(blocks[0], carried)
            with ir.InsertionPoint(blocks[0]):
                body(Tile(counter, bounds.dtype))

        limits = [as_tile(bound, bounds.dtype).value for bound in (bounds.start, bounds.stop, bounds.step)]
        with self._settled(1, trip, guess) as (blocks, carried):
            attributes = {"tile.stages": bounds.stages, "wavec.no_copies": bounds.no_copies}
            _finish("scf.for", limits + _initial_values(carried), list(carried), blocks, attributes)

    def conditional_loop(self, test: Callable[[], Any], body: Action, guess: Action) -> None:
        """An `scf.while`."""
        conditions = []

        def trip(blocks: Sequence[ir.Block], carried: Carried) -> None:
            _bind_arguments(blocks[0], carried)
            head = self.snapshot()
            with ir.InsertionPoint(blocks[0]):
                conditions.append(as_tile(test(), dtypes.bool_))
            if not head.is_current():
                raise CompileError("a run-time loop's condition cannot assign: use `while True` and `break`")
            _bind_arguments(blocks[1], carried)
            with ir.InsertionPoint(blocks[1]):
                body()

        with self._settled(2, trip, guess) as (blocks, carried):
            with ir.InsertionPoint(blocks[0]):
                build.create("scf.condition", [conditions[-1].value, *blocks[0].arguments])
            _finish("scf.while", _initial_values(carried), list(carried), blocks)

    @contextmanager
    def _settled(
        self, regions: int, trip: Callable[[Sequence[ir.Block], Carried], None], guess: Action
    ) -> Iterator[tuple[Sequence[ir.Block], Carried]]:
        """Runs a loop's body until what it carries is known, and gives the blocks of the last run.

        `guess` changes the variables that a trip is expected to. With a right guess, one run is enough.
        """
        entry = self.snapshot()
        guess()
        while True:
            carried = self._carry(entry, self.snapshot())
            with self._scratch(regions) as blocks:
                head = self.snapshot()
                trip(blocks, carried)
                updates = self._updates(head, carried)
                if head.is_current():
                    _close(blocks, carried, updates)
                    yield blocks, carried
                    return

    def _carry(self, entry: Snapshot, later: Snapshot) -> Carried:
        carried: Carried = {}

        def leaf(initial: Any, changed: Any) -> Tile:
            carried[result := joined(initial, changed)] = initial
            return result

        self._copies += Merge(entry, entry, later, leaf).copied
        return carried

    def _updates(self, head: Snapshot, carried: Carried) -> dict[Tile, Any]:
        """What a trip has made of each carried value. Whatever else it changed stays changed."""
        updates: dict[Tile, Any] = {}

        def leaf(old: Any, new: Any) -> Tile:
            result = joined(old, new)
            if old not in carried or (result.dtype, result.shape) != (old.dtype, old.shape):
                return result
            updates[old] = new
            return cast(Tile, old)

        Merge(head, head, self.snapshot(), leaf)
        return updates

    @contextmanager
    def _scratch(self, count: int) -> Iterator[list[ir.Block]]:
        """Empty blocks, which are discarded unless they have been moved into an op."""
        if len(self._regions) == MAX_NESTING:
            raise CompileError(f"run-time control flow is nested more than {MAX_NESTING} deep")
        holder = build.create("tile.scratch", regions=count)
        self._regions.append({})
        try:
            yield [ir.Block.create_at_start(region) for region in holder.regions]
            for name, contents in self._regions[-1].items():
                if not contents.is_current():
                    raise CompileError(f"the global {name!r} cannot change under run-time control flow")
        finally:
            self._regions.pop()
            holder.erase()


def _value(source: Any, like: Tile) -> ir.Value:
    return as_tile(0 if source is IGNORED else source, like.dtype, like.shape).value


def _initial_values(carried: Carried) -> list[ir.Value]:
    return [_value(initial, tile) for tile, initial in carried.items()]


def _bind_arguments(block: ir.Block, carried: Carried) -> None:
    for tile in carried:
        tile.value = block.add_argument(tracer().type(tile.dtype, tile.shape), ir.Location.current)


def _close(blocks: Sequence[ir.Block], carried: Carried, updates: dict[Tile, Any]) -> None:
    """Ends a loop's body, and stops carrying the values that it never changes."""
    with ir.InsertionPoint(blocks[-1]):
        build.create("scf.yield", [_value(updates[tile], tile) for tile in carried if tile in updates])
    first = len(blocks[0].arguments) - len(carried)
    for place, tile in reversed(list(enumerate(carried, first))):
        if tile not in updates:
            tile.value = _value(carried.pop(tile), tile)
            for block in blocks:
                block.arguments[place].replace_all_uses_with(tile.value)
                block.erase_argument(place)


def _finish(
    name: str,
    operands: Sequence[ir.Value],
    results: Sequence[Tile],
    blocks: Sequence[ir.Block],
    attributes: dict[str, Any] | None = None,
) -> None:
    """Creates an op around blocks, and binds its results."""
    result_types = [tracer().type(tile.dtype, tile.shape) for tile in results]
    op = build.create(name, operands, result_types, attributes, regions=len(blocks))
    for block, region in zip(blocks, op.regions, strict=True):
        block.append_to(region)
    for tile, value in zip(results, op.results, strict=True):
        tile.value = value


def _is_cheap(blocks: Sequence[ir.Block]) -> bool:
    """Whether doing the work of both sides of a branch is harmless, and quicker than branching."""
    ops = [op for block in blocks for op in build.children(block)]
    return len(ops) <= _MAX_SPECULATED_OPS and all(
        op.name.startswith("arith.")
        and not any(part in op.name for part in _COSTLY_OPS)
        and not isinstance(op.results[0].type, ir.ShapedType)
        for op in ops
    )


def _select(condition: Tile, blocks: Sequence[ir.Block], results: dict[Tile, tuple[Any, Any]]) -> None:
    for block in blocks:
        for op in build.children(block):
            ir.InsertionPoint.current.insert(op.detach_from_parent())
    for tile, (first, second) in results.items():
        if first is IGNORED or second is IGNORED:
            chosen = second if first is IGNORED else first
        elif tile.dtype is dtypes.bool_ and (first is True or second is False):
            chosen = condition | second if first is True else condition & first
        else:
            chosen = where(condition, as_tile(first, tile.dtype, tile.shape), as_tile(second, tile.dtype))
        tile.value = _value(chosen, tile)
