"""Branches and loops over dwords, both for a whole wave and for some of its lanes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto

from wavec.lowering.select import booleans, dwords
from wavec.lowering.select.booleans import Bool, Mask, Test
from wavec.lowering.select.builder import Dword, MachineBuilder, S, V, Word, Words
from wavec.machine.ir import Block, Edge


class Slot(Enum):
    """Where a dword is kept as it passes from block to block."""

    SCALAR = auto()
    UNIFORM = auto()  # in a VGPR
    LANES = auto()
    MASK = auto()  # half of a lane mask


Slots = Sequence[Slot]
Arm = Callable[[], Sequence[Dword]]
_MASK = [Slot.MASK] * 2


def _receive(b: MachineBuilder, block: Block, slots: Slots) -> Words:
    words = tuple(
        b.fresh(S if slot in (Slot.SCALAR, Slot.MASK) else V, uniform=slot is Slot.UNIFORM)[0]
        for slot in slots
    )
    block.parameters += words
    return words


def _in_slots(b: MachineBuilder, slots: Slots, values: Sequence[Dword]) -> list[Dword]:
    """A scalar that was computed in a VGPR is read from it here, so EXEC must not have grown since."""
    return [
        b.sgpr(value) if slot is Slot.SCALAR and isinstance(value, Word) else value
        for slot, value in zip(slots, values, strict=True)
    ]


def _edge(b: MachineBuilder, target: Block, slots: Slots, values: Sequence[Dword]) -> Edge:
    return Edge(target, [*_in_slots(b, slots, values)])


def _branch_if(b: MachineBuilder, test: Test, taken: Edge, other: Edge) -> None:
    b.emit(test.step.name, uses=b.scalar_operands(test.step.sources))
    b.branch("s_cbranch_scc1", taken, other)


def _nonempty(lanes: Words) -> Test:
    return Test("ne", "u64", lanes, (0, 0))


@contextmanager
def _only(b: MachineBuilder, lanes: Words) -> Iterator[None]:
    saved = b.fresh(S, 2)
    b.emit("s_and_saveexec_b64", [saved], [lanes])
    outer, b.narrowed = b.narrowed, True
    with b.nested():
        yield
    b.narrowed = outer
    b.set_exec(saved)


def merge(
    b: MachineBuilder, slots: Slots, lanes: Words, new: Sequence[Dword], old: Sequence[Dword]
) -> list[Dword]:
    """The new values in these lanes, and the old ones in the others."""
    merged: list[Dword] = []
    chosen = Mask(lanes, uniform=False)
    while (at := len(merged)) < len(slots):
        if slots[at] is Slot.MASK:
            masks = [Mask(b.sgprs(values[at : at + 2]), uniform=False) for values in (new, old)]
            merged += booleans.mask(b, booleans.select_bool(b, chosen, *masks))
        else:
            merged.append(
                booleans.select(b, chosen, new[at], old[at]) if slots[at] is Slot.LANES else new[at]
            )
    return merged


def uniform_branch(
    b: MachineBuilder, condition: Bool, slots: Slots, then: Arm, otherwise: Arm | None
) -> Words:
    arms = [(Block(), arm) for arm in (then, otherwise) if arm is not None]
    join = Block()
    _branch_if(b, booleans.any_lane(b, condition), Edge(arms[0][0]), Edge(arms[1][0] if otherwise else join))
    given = []
    for block, arm in arms:
        b.start(block)
        with b.nested():
            given.append(arm())
            b.branch("s_branch", _edge(b, join, slots, given[-1]))
    b.start(join)
    results = _receive(b, join, slots)
    for result, *values in zip(results, *given, strict=True):
        dwords.bounded(
            result, max(map(dwords.limit, values)), dwords.bits(values[0]) | dwords.bits(values[-1])
        )
    return results


def divergent_branch(
    b: MachineBuilder, condition: Bool, slots: Slots, then: Arm, otherwise: Arm | None
) -> list[Dword]:
    lanes = booleans.mask(b, condition)
    first = _divergent_arm(b, lanes, slots, then)
    if otherwise is None:
        return []
    second = _divergent_arm(b, booleans.mask(b, booleans.negate(b, condition)), slots, otherwise)
    return merge(b, slots, lanes, first, second)


def _divergent_arm(b: MachineBuilder, lanes: Words, slots: Slots, arm: Arm) -> Words:
    """An arm is skipped if no lane takes it, so that it can count on one being on."""
    body, join = Block(), Block()
    with _only(b, lanes):
        b.branch("s_cbranch_execz", Edge(join, [0] * len(slots)), Edge(body))
        b.start(body)
        values = arm()
        b.branch("s_branch", _edge(b, join, slots, values))
        b.start(join)
    return _receive(b, join, slots)


def repeat(
    b: MachineBuilder,
    slots: Slots,
    initial: Sequence[Dword],
    body: Callable[[Words], tuple[Sequence[Dword], Bool]],
    *,
    enter: Bool = 1,
    divergent: bool,
    hoists: bool = True,
    no_copies: bool = False,
) -> Words:
    """Runs `body` where `enter` holds, and again for as long as the condition that it returns does."""
    header, preheader, done = Block(no_copies=no_copies), Block(), Block()
    lanes = booleans.ballot(b, enter) if divergent else ()
    header_slots = [*_MASK, *slots] if divergent else slots
    if not isinstance(enter, int):
        test = _nonempty(lanes) if divergent else booleans.any_lane(b, enter)
        _branch_if(b, test, Edge(preheader), _edge(b, done, slots, initial))
        b.start(preheader)
    with b.nested(), b.loop(_edge(b, header, header_slots, [*lanes, *initial]), hoists):
        current = _receive(b, header, header_slots)
        if divergent:
            active, current = current[:2], current[2:]
            with _only(b, active):
                values, again = body(current)
                values, lanes = _in_slots(b, slots, values), booleans.ballot(b, again)
            values, test = merge(b, slots, active, values, current), _nonempty(lanes)
        else:
            values, again = body(current)
            test = booleans.any_lane(b, again)
        _branch_if(b, test, _edge(b, header, header_slots, [*lanes, *values]), _edge(b, done, slots, values))
    b.start(done)
    return _receive(b, done, slots)


def repeat_while(
    b: MachineBuilder,
    slots: Slots,
    result_slots: Slots,
    initial: Sequence[Dword],
    before: Callable[[Words], tuple[Sequence[Dword], Bool]],
    after: Arm,
    *,
    divergent: bool,
    hoists: bool,
) -> Words:
    """A loop that is left from its middle, with the values that `before` returns."""
    header, rest, done = Block(), Block(), Block()
    if divergent:  # it also carries the lanes that are still in, and the results of those that left
        initial = [*initial, *booleans.ballot(b, 1), *[0] * len(result_slots)]
    header_slots = [*slots, *_MASK, *result_slots] if divergent else slots
    with b.loop(_edge(b, header, header_slots, initial), hoists):
        current = _receive(b, header, header_slots)
        if not divergent:
            results, again = before(current)
            _branch_if(b, booleans.any_lane(b, again), Edge(rest), _edge(b, done, result_slots, results))
            b.start(rest)
            values = after()
        else:
            active, earlier = current[len(slots) :][:2], current[len(slots) + 2 :]
            with _only(b, active):
                results, again = before(current[: len(slots)])
                lanes = booleans.ballot(b, again)
            results = merge(b, result_slots, active, results, earlier)
            _branch_if(b, _nonempty(lanes), Edge(rest), _edge(b, done, result_slots, results))
            b.start(rest)
            with _only(b, lanes):
                following = _in_slots(b, slots, after())
            values = [*following, *lanes, *results]
        b.branch("s_branch", _edge(b, header, header_slots, values))
    b.start(done)
    return _receive(b, done, result_slots)
