"""Gives LDS tiles their buffers, and has pipelined loops fetch their tiles on earlier trips.

Below this pass LDS is mutable: a `tile.buffer` has slots, `tile.slot` picks one, `tile.write` fills it from
registers and `tile.copy` straight from global memory. `tile.commit` ends a group of copies, and `tile.wait`
waits for all but the newest groups. A `tile.window` may have one more operand, which empties it if false.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

from wavec.dialect import types
from wavec.dialect.build import (
    after,
    ancestors,
    attribute,
    before,
    blocks,
    carry_more,
    children,
    clone,
    create,
    definition,
    error_at,
    replace,
    set_attributes,
    users,
    value,
    walk,
    yield_more,
)
from wavec.dialect.mlir import ir
from wavec.dialect.ops import MAX_STAGES
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.draining import earlier_stop, only_multiplies, peel_last_trips
from wavec.lowering.tiles.kernel import (
    GLOBAL_WRITES,
    VIEWS,
    alias_class,
    erase_dead_ops,
    is_coherent,
    is_elementwise,
)
from wavec.lowering.tiles.shared_access import SharedView
from wavec.machine.targets import Target

_REGISTER_RING_SLOTS = 2  # the registers are the stage before these
_LARGE_SUMS = 256 << 10  # bytes
_RENAMING = (*VIEWS, "tile.convert", "tile.broadcast", "tile.concatenate")
_REPEATABLE = (
    "tile.window",
    "tile.load",
    "tile.item",
    "tile.convert",
    "tile.splat",
    "gpu.block_id",
    "gpu.grid_dim",
)


def pipeline_loops(kernel: ir.Operation, target: Target) -> None:
    for op in reversed(list(walk(kernel))):
        if op.name == "scf.for" and (stages := attribute(op, "tile.stages")) is not None:
            if not 1 <= stages <= MAX_STAGES:
                raise error_at(op, f"a pipeline has 1 to {MAX_STAGES} stages, not {stages}")
            del op.attributes["tile.stages"]
            _Pipeline(op, stages, target).build()
    for op in list(walk(kernel)):
        if op.name in ("tile.stage", "tile.share"):
            with before(op):
                buffer = _new_buffer(op, 1)
                _fill(op, op.operands[0], buffer)
            replace(op, buffer)
    erase_dead_ops(kernel)


def _new_buffer(source: ir.Operation, slots: int) -> ir.Value:
    with source.location:
        layouts = {key: attribute(source, key) for key in ("layout", "swizzled")}
        return value("tile.buffer", [], source.result.type, slots=slots, **layouts)


def _slot(buffer: ir.Value, number: scalars.Number) -> ir.Value:
    return value("tile.slot", [buffer, scalars.materialize(number)], buffer.type)


def _turn(slot: ir.Value, by: int, slots: int) -> ir.Value:
    """`(slot + by) % slots`."""
    if slots == 2:
        return scalars.binary("xori", slot, by)
    return scalars.binary("minui", scalars.add(slot, by), scalars.add(slot, by - slots))


def _fill(source: ir.Operation, data: ir.Value, destination: ir.Value) -> None:
    name = "tile.copy" if source.name == "tile.stage" else "tile.write"
    kept = {key: attribute(source, key) for key in ("loader", "cache", "first_replica")}
    with source.location:
        create(name, [data, destination], [], kept)


def _consumers(tile: ir.Value) -> Iterator[ir.Operation]:
    """The ops that read a tile's registers, under whatever name."""
    for user in users(tile):
        yield from _consumers(user.result) if user.name in _RENAMING else [user]


@dataclass
class _Fetch:
    """A `tile.stage` or a `tile.load` that runs ahead."""

    op: ir.Operation
    recipe: list[ir.Operation]  # what the loop's body computes on the way to its window
    rings: dict[ir.Operation, ir.Value]  # the buffer of the stage, or of each share of the load

    def write(self, tile: ir.Value, slot: scalars.Number) -> None:
        """Puts what a load gave in one slot of each ring."""
        for share, ring in self.rings.items():
            _fill(share, tile, _slot(ring, slot))


class _Pipeline:
    """Rewrites one loop. On each trip, after one barrier, it refills the slots that the last trip read."""

    def __init__(self, loop: ir.Operation, stages: int, target: Target) -> None:
        self.loop = loop
        self.target = target
        self.stages = stages
        self.body = blocks(loop)[0]
        self.written = {alias_class(op) for op in walk(loop) if op.name in GLOBAL_WRITES}
        self.copies: list[_Fetch] = []
        self.loads: list[_Fetch] = []
        # If a trip ends with no work to cover the issue of loads, those for lone slots go at its start.
        self.loads_within_trip = False

    def build(self) -> None:
        with before(self.loop):
            self._find_fetches()
            if not self.copies and not self.loads:
                return
            multiplies = self._only_multiplies()
            self.loads_within_trip = multiplies and self.stages == 1
            first_loads = self._prologue()
            rings = [ring for fetch in self.copies + self.loads for ring in fetch.rings.values()]
            sizes = sorted({attribute(ring.owner, "slots") for ring in rings} - {1})
            first_slots = [scalars.materialize(0) for _ in sizes]
            drained = multiplies and self.stages > 1
            # Copies into a ring of two have one trip to land in, which an earlier barrier would cut short.
            reads_ahead = drained and (self.stages > 2 or not self.copies)
            if reads_ahead:
                self._await_trip()
        count = len(self.body.arguments)
        self.loop = carry_more(self.loop, [*first_loads, *first_slots])
        self.body = blocks(self.loop)[0]
        carried = list(self.body.arguments)[count:]
        loaded, slots = carried[: len(self.loads)], dict(zip(sizes, carried[len(self.loads) :], strict=True))
        reads_done = self._after_ring_reads()
        with ir.InsertionPoint(children(self.body)[0]), self.loop.location:
            next_slots = [_turn(slot, 1, size) for size, slot in slots.items()]
            if rings and not reads_ahead:
                self._await_trip()
            next_loads = [
                self._advance_load(f, tile, slots, reads_done)
                for f, tile in zip(self.loads, loaded, strict=True)
            ]
            self._advance_copies(slots)
        for fetch in self.copies + self.loads:
            for source, ring in fetch.rings.items():
                with before(source):
                    source.result.replace_all_uses_with(
                        _slot(ring, slots.get(attribute(ring.owner, "slots"), 0))
                    )
        yield_more(self.loop, [*next_loads, *next_slots])
        if rings:
            set_attributes(self.loop, **{"tile.reads_ahead" if reads_ahead else "tile.pipelined": True})
        with after(self.loop):
            if drained:
                with before(children(self.body)[-1]) if reads_ahead else nullcontext():
                    self._await_trip()
                second = (
                    [self._await_second_trip(slots)] if reads_ahead and self._drains_two(count - 1) else []
                )
                peel_last_trips(self.loop, count - 1, [{}, *second])
            if self.copies:
                create("tile.wait", [], [], {"groups": 0})
        for source in (source for fetch in self.copies + self.loads for source in fetch.rings):
            source.erase()

    def _only_multiplies(self) -> bool:
        shared = [source for fetch in self.copies + self.loads for source in fetch.rings]
        fetched = [*shared, *(fetch.op for fetch in self.loads)]
        return bool(shared) and only_multiplies(self.loop, fetched)

    def _drains_two(self, sums: int) -> bool:
        """Whether the sums take so long to store that it pays to finish the first of them a trip sooner."""
        size = sum(map(types.bytes_of, list(self.loop.results)[:sums]))
        return size >= _LARGE_SUMS and all(fetch.rings for fetch in self.loads)

    def _await_second_trip(self, slots: dict[int, ir.Value]) -> dict[ir.Value, ir.Value]:
        """Brings the second trip after the loop's last into LDS. Gives the slots that it is in."""
        results = list(self.loop.results)[-len(self.loads) - len(slots) :]
        left = zip(slots, results[len(self.loads) :], strict=True)
        following = {size: _turn(slot, 1, size) for size, slot in left}
        for fetch, tile in zip(self.loads, results, strict=False):
            fetch.write(tile, following[_REGISTER_RING_SLOTS])
        self._await_trip(further=1)
        return {slots[size]: slot for size, slot in following.items()}

    def _await_trip(self, further: int = 0) -> None:
        if self.copies:
            create("tile.wait", [], [], {"groups": self.stages - 2 - further})
        create("tile.barrier")

    def _after_ring_reads(self) -> ir.Operation:
        """Where lone slots can be refilled. After any other write of LDS, one barrier serves both."""
        ringed = {share.result for fetch in self.loads for share in fetch.rings}

        def delays(op: ir.Operation) -> bool:
            roots = (SharedView(tile).root for tile in op.operands if types.is_shared(tile))
            return op.name == "tile.share" or not ringed.isdisjoint(roots)

        ops = children(self.body)
        return next(
            (later for op, later in reversed(list(pairwise(ops))) if any(map(delays, (op, *walk(op))))),
            ops[-1],
        )

    def _find_fetches(self) -> None:
        for op in children(self.body):
            if op.name != "tile.stage" and not (op.name == "tile.load" and attribute(op, "prefetch")):
                continue
            recipe = self._recipe(op)
            if recipe is None:
                continue
            if op.name == "tile.stage":
                self.copies.append(_Fetch(op, recipe, {op: _new_buffer(op, self.stages)}))
                continue
            shares = users(op.result)
            ringed = all(user.name == "tile.share" and user.parent == self.loop for user in shares)
            slots = min(self.stages, _REGISTER_RING_SLOTS)
            rings = {share: _new_buffer(share, slots) for share in shares if ringed}
            self.loads.append(_Fetch(op, recipe, rings))
        if self._least_lds() > self.target.lds_bytes:
            # Tiles that only pass through LDS, as to change their layout, can take turns in one place.
            for fetch in self.loads:
                if all(user.name == "tile.read" for share in fetch.rings for user in users(share.result)):
                    fetch.rings = {}

    def _least_lds(self) -> int:
        """The bytes of all the rings, and of the largest other tile that a trip puts in LDS."""
        rings = {source: ring for fetch in self.copies + self.loads for source, ring in fetch.rings.items()}
        others = (op for op in walk(self.loop) if op.name in ("tile.stage", "tile.share") and op not in rings)
        held = sum(attribute(ring.owner, "slots") * types.bytes_of(ring) for ring in rings.values())
        return held + max((types.bytes_of(op.result) for op in others), default=0)

    def _recipe(self, fetch: ir.Operation) -> list[ir.Operation] | None:
        """The ops that lead to a fetch, or None if a later trip's cannot be computed yet."""
        needed, stack = set(), [fetch]
        while stack:
            op = stack.pop()
            if op.name in ("tile.load", "tile.stage") and (
                alias_class(op) in self.written or is_coherent(op)
            ):
                return None
            for operand in op.operands:
                source = definition(operand)
                if source is None and operand in list(self.body.arguments)[1:]:
                    return None
                if source is not None and source.parent == self.loop and source not in needed:
                    if not (is_elementwise(source) or source.name in _REPEATABLE) or attribute(
                        source, "prefetch"
                    ):
                        return None
                    needed.add(source)
                    stack.append(source)
        return [op for op in children(self.body) if op in needed]

    def _window(self, fetch: _Fetch, counter: ir.Value, trips: int) -> ir.Value:
        """The fetch's window, `trips` after the one at `counter`. Past the last trip it is empty."""
        distance = scalars.multiply(self.loop.operands[2], trips)
        renamed = {self.body.arguments[0]: scalars.add(counter, distance)}
        for op in fetch.recipe:
            copy = clone(op, [renamed.get(operand, operand) for operand in op.operands])
            renamed.update(zip(op.results, copy.results, strict=True))
        window = renamed.get(fetch.op.operands[0], fetch.op.operands[0]).owner.operation
        reached = scalars.compare("slt", counter, earlier_stop(self.loop, trips))
        with window.location:
            return value(
                "tile.window", [*window.operands, reached], window.result.type, axes=attribute(window, "axes")
            )

    def _load(self, fetch: _Fetch, counter: ir.Value, trips: int) -> ir.Value:
        return clone(fetch.op, [self._window(fetch, counter, trips)]).result

    def _copy_all(self, counter: ir.Value, trips: int, slot: scalars.Number) -> None:
        for fetch in self.copies:
            _fill(fetch.op, self._window(fetch, counter, trips), _slot(fetch.rings[fetch.op], slot))
        create("tile.commit")

    def _prologue(self) -> list[ir.Value]:
        start = self.loop.operands[0]
        tiles = [self._load(fetch, start, 0) for fetch in self.loads]
        for trip in range(self.stages - 1 if self.copies else 0):
            self._copy_all(start, trip, trip)
        for position, fetch in enumerate(self.loads):
            fetch.write(tiles[position], 0)
            if fetch.rings and not self.loads_within_trip:
                tiles[position] = self._load(fetch, start, 1)
        return tiles

    def _advance_load(
        self, fetch: _Fetch, tile: ir.Value, slots: dict[int, ir.Value], reads_done: ir.Operation
    ) -> ir.Value:
        """Loads the next tile once the last one has been used, so that both can share their registers."""
        counter = self.body.arguments[0]
        if fetch.rings and self.stages > 1:
            slot = _turn(slots[_REGISTER_RING_SLOTS], 1, _REGISTER_RING_SLOTS)
            fetch.write(tile, slot)
            return self._load(fetch, counter, 2)
        if fetch.rings:  # a lone slot is free only once the trip has read it
            fresh = self._load(fetch, counter, 1) if self.loads_within_trip else tile
            with before(reads_done):
                fetch.write(fresh, 0)
                return tile if self.loads_within_trip else self._load(fetch, counter, 2)
        holders = {op for user in _consumers(fetch.op.result) for op in (user, *ancestors(user))}
        last = [op for op in children(self.body)[:-1] if op in holders or op == fetch.op][-1]
        fetch.op.result.replace_all_uses_with(tile)
        with after(last):
            return self._load(fetch, counter, 1)

    def _advance_copies(self, slots: dict[int, ir.Value]) -> None:
        if self.copies:
            ahead = self.stages - 1
            self._copy_all(self.body.arguments[0], ahead, _turn(slots[self.stages], ahead, self.stages))
