"""Run-time branches and loops: runs their Python bodies into `scf` regions, and carries what they change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from wavec.dialect import build
from wavec.dialect.mlir import ir
from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.heap import Heap
from wavec.lang.merging import joined
from wavec.lang.ranges import Range
from wavec.lang.state import IGNORED, UNBOUND, Scope, Snapshot, Undefined
from wavec.lang.tile import Region, Tile, as_tile

MAX_NESTING = 24
NESTED_LINKS = 8  # of a chain, such as of `elif`s. Nesting makes the best code, but only so much can be had.
_MAX_SPECULATED_OPS = 12
_COSTLY_OPS = ("div", "rem")

Action = Callable[[], Any]
Carried = dict[int, tuple[Tile, Any]]  # each value that a loop carries, by its id, with its initial value
Results = list[tuple[Tile, Any, Any]]  # of a branch, each with its value on either side


class Control:
    def __init__(self) -> None:
        self.heap = Heap()
        self._nesting = 0

    def choose(self, condition: Any, then: Action, otherwise: Action, nests: bool = True) -> Any:
        """`then() if condition else otherwise()`."""
        if not isinstance(condition, Tile):
            return then() if condition else otherwise()
        self.heap.scopes.append(result := Scope({"value": UNBOUND}, frozenset()))
        try:
            self.branch(
                condition,
                lambda: result.variables.update(value=then()),
                lambda: result.variables.update(value=otherwise()),
                nests,
            )
        finally:
            self.heap.scopes.pop()
        if isinstance(value := result.variables["value"], Undefined):
            raise CompileError(f"this expression {value.reason}")
        return value

    def choose_first(self, tests: Sequence[Action], actions: Sequence[Action], links: int = 0) -> Any:
        """The action of the first test that holds, or else the last one, which has no test."""
        for place, test in enumerate(tests):
            if isinstance(condition := test(), Tile):
                break
            if condition:
                return actions[place]()
        else:
            return actions[-1]()
        later = tests[place + 1 :], actions[place + 1 :]
        if links < NESTED_LINKS:
            return self.choose(
                condition, actions[place], lambda: self.choose_first(*later, links + 1), not links
            )
        # Find the action's number, and then reach it by binary search.
        number, undecided, reached = where(condition, 0, len(actions)), ~condition, [actions[place]]
        for test, action in zip(*later, strict=False):
            if (condition := self.choose(undecided, test, lambda: False, nests=False)) is undecided:
                return self._search(number, [*reached, action], 0)
            if condition is not False:
                number, undecided = where(condition, len(reached), number), undecided ^ condition
                reached.append(action)
        return self._search(number, [*reached, actions[-1]], 0)

    def _search(self, number: Tile, actions: Sequence[Action], first: int) -> Any:
        if not (half := len(actions) // 2):
            return actions[0]()
        return self.choose(
            number < first + half,
            lambda: self._search(number, actions[:half], first),
            lambda: self._search(number, actions[half:], first + half),
            nests=False,
        )

    def branch(self, condition: Tile, then: Action, otherwise: Action, nests: bool = True) -> None:
        base, outcomes, changed = self.heap.snapshot(), [], []
        results: Results = []

        def leaf(first: Any, second: Any) -> Tile:
            if first is True and second is False:
                return condition
            if first is False and second is True:
                return ~condition
            results.append((joined(first, second), first, second))
            return results[-1][0]

        with self._scratch(2, nests) as (region, blocks):
            for block, action in zip(blocks, (then, otherwise), strict=True):
                with self._inside(region, block):
                    action()
                outcomes.append(self.heap.snapshot())
                changed += self.heap.restore(base)
            self.heap.merge(outcomes[0], outcomes[1], leaf, region, changed)
            if _is_cheap(blocks):
                _select(condition, blocks, results)
                return
            for side, block in enumerate(blocks, 1):
                with ir.InsertionPoint(block):
                    build.create("scf.yield", [_value(result[side], result[0]) for result in results])
            _finish("scf.if", [condition.value], [result[0] for result in results], blocks)

    def counted_loop(self, bounds: Range, body: Callable[[Tile], None], guess: Action) -> None:
        """An `scf.for`. The step is a positive constant."""
        dtype = bounds.dtype

        def iteration(region: Region, blocks: Sequence[ir.Block], carried: Carried) -> None:
            with self._inside(region, blocks[0]):
                counter = Tile(blocks[0].add_argument(tracer().type(dtype), ir.Location.current), dtype)
                _bind_arguments(blocks[0], carried)
                body(counter)

        limits = [as_tile(bound, dtype).value for bound in (bounds.start, bounds.stop, bounds.step)]
        with self._settled(1, iteration, guess) as (blocks, tiles, initial):
            attributes = {tracer().ops.STAGES: bounds.stages, "wavec.no_copies": bounds.no_copies}
            _finish("scf.for", limits + initial, tiles, blocks, attributes)

    def conditional_loop(self, test: Action, body: Action, guess: Action) -> None:
        """An `scf.while`."""
        conditions = []

        def iteration(region: Region, blocks: Sequence[ir.Block], carried: Carried) -> None:
            head = self.heap.snapshot()
            with self._inside(region, blocks[0]):
                _bind_arguments(blocks[0], carried)
                conditions.append(as_tile(test(), dtypes.bool_))
            if head.changed():
                raise CompileError("a run-time loop's condition cannot assign: use `while True` and `break`")
            with self._inside(region, blocks[1]):
                _bind_arguments(blocks[1], carried)
                body()

        with self._settled(2, iteration, guess) as (blocks, tiles, initial):
            with ir.InsertionPoint(blocks[0]):
                build.create("scf.condition", [conditions[-1].value, *blocks[0].arguments])
            _finish("scf.while", initial, tiles, blocks)

    @contextmanager
    def speculating(self, items: Any) -> Iterator[None]:
        """Takes items from an iterator that Python, on some run-time paths, would have left alone."""
        before, effects = self.heap.snapshot(), tracer().effects
        with self.heap.watching(items):
            yield
        if effects != tracer().effects or before.changed():
            raise CompileError(
                "making these items has side effects, which a run-time exit cannot skip: use a loop"
            )

    @contextmanager
    def _settled(
        self,
        regions: int,
        iteration: Callable[[Region, Sequence[ir.Block], Carried], None],
        guess: Action,
    ) -> Iterator[tuple[Sequence[ir.Block], list[Tile], list[ir.Value]]]:
        """Runs a loop's body to a fixed point, and gives its blocks, what it carries, and the initial values.

        `guess` changes the variables that an iteration is expected to. With a right guess, one run is enough.
        """
        entry = self.heap.snapshot()
        guess()
        while True:
            carried = self._carry(entry)
            with self._scratch(regions, nests=True) as (region, blocks):
                head = self.heap.snapshot()
                iteration(region, blocks, carried)
                if (updates := self._updates(entry, head, region, carried)) is not None:
                    _close(blocks, carried, updates)
                    tiles = [tile for tile, _ in carried.values()]
                    yield blocks, tiles, [_value(initial, tile) for tile, initial in carried.values()]
                    return

    def _carry(self, entry: Snapshot) -> Carried:
        carried: Carried = {}

        def leaf(initial: Any, changed: Any) -> Tile:
            result = joined(initial, changed)
            carried[id(result)] = result, initial
            return result

        self.heap.merge(entry, self.heap.snapshot(), leaf)
        return carried

    def _updates(
        self, entry: Snapshot, head: Snapshot, region: Region, carried: Carried
    ) -> dict[int, Any] | None:
        """What an iteration has made of each carried value, or None if it has changed more than those."""
        updates: dict[int, Any] = {}

        def leaf(old: Any, new: Any) -> Tile:
            result = joined(old, new)
            if id(old) not in carried or updates.setdefault(id(old), new) is not new:
                return result
            return cast(Tile, old) if (result.dtype, result.shape) == (old.dtype, old.shape) else result

        end, changed = self.heap.snapshot(), self.heap.restore(head)
        stand_ins = head.objects.keys() - entry.objects.keys()
        knows_less = self.heap.merge(head, end, leaf, region, changed, stand_ins)
        return None if knows_less or head.changed() else updates

    @contextmanager
    def _scratch(self, count: int, nests: bool) -> Iterator[tuple[Region, list[ir.Block]]]:
        """Empty blocks, which are discarded unless they have been moved into an op."""
        if self._nesting + nests > MAX_NESTING:
            raise CompileError(f"run-time control flow is nested more than {MAX_NESTING} deep")
        holder, region = build.create("tile.scratch", regions=count), Region()
        self._nesting += nests
        try:
            yield region, [ir.Block.create_at_start(each) for each in holder.regions]
        finally:
            self._nesting -= nests
            region.is_open = False
            holder.erase()

    @contextmanager
    def _inside(self, region: Region, block: ir.Block) -> Iterator[None]:
        outer, tracer().region = tracer().region, region
        try:
            with ir.InsertionPoint(block), self.heap.watching():
                yield
        finally:
            tracer().region = outer


def _value(source: Any, like: Tile) -> ir.Value:
    return as_tile(0 if source is IGNORED else source, like.dtype, like.shape).value


def _bind_arguments(block: ir.Block, carried: Carried) -> None:
    for tile, _ in carried.values():
        tile.bind(block.add_argument(tracer().type(tile.dtype, tile.shape), ir.Location.current))


def _close(blocks: Sequence[ir.Block], carried: Carried, updates: dict[int, Any]) -> None:
    """Ends a loop's body, and stops carrying the values that it never changes."""
    with ir.InsertionPoint(blocks[-1]):
        build.create(
            "scf.yield", [_value(updates[key], carried[key][0]) for key in carried if key in updates]
        )
    first = len(blocks[0].arguments) - len(carried)
    for place, key in reversed(list(enumerate(carried, first))):
        if key not in updates:
            tile, initial = carried.pop(key)
            tile.bind(_value(initial, tile))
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
        tile.bind(value)


def _is_cheap(blocks: Sequence[ir.Block]) -> bool:
    """Whether doing the work of both sides of a branch is harmless, and quicker than branching."""
    ops = [op for block in blocks for op in build.children(block)]
    return len(ops) <= _MAX_SPECULATED_OPS and all(
        op.name.startswith("arith.")
        and not any(part in op.name for part in _COSTLY_OPS)
        and not isinstance(op.results[0].type, ir.ShapedType)
        for op in ops
    )


def _select(condition: Tile, blocks: Iterable[ir.Block], results: Results) -> None:
    for block in blocks:
        for op in build.children(block):
            ir.InsertionPoint.current.insert(op.detach_from_parent())
    for tile, first, second in results:
        if first is IGNORED or second is IGNORED:
            chosen = second if first is IGNORED else first
        elif tile.dtype is dtypes.bool_ and (first is True or second is False):
            chosen = condition | second if first is True else condition & first
        else:
            chosen = where(condition, as_tile(first, tile.dtype, tile.shape), as_tile(second, tile.dtype))
        tile.bind(_value(chosen, tile))
