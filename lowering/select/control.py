"""The scf dialect, and selects."""

from collections.abc import Callable, Sequence
from functools import partial

from wavec.lowering.select import booleans, carried, dwords, flow, integers, pairs, sums, vectors
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import ONES, Dword, Words
from wavec.lowering.select.elements import as_pair
from wavec.lowering.select.flow import Slot
from wavec.lowering.select.kernel_ir import OpNode, Region, Var
from wavec.lowering.select.selector import Memref, Selected, Selector, lowers
from wavec.lowering.select.sums import Sum

# A divergent branch this short runs in every lane, with its memory accesses masked.
_MAX_FLATTENED_OPS = 24
_FLATTENABLE = ("arith.", "math.", "vector.", "memref.load", "memref.store", "memref.view", "memref.subview")
# A loop of constant length is unrolled if that makes no more ops than this.
_MAX_UNROLLED_OPS = 64

_Arm = Callable[[], list[Selected]]


@lowers("arith.select")
def _select(b: Selector, node: OpNode) -> Selected:
    condition, x, y = node.operands
    if not isinstance(b.values[x], Memref):
        return vectors.select(b, list(b.elements(condition)) * (x.type.count // condition.type.count), x, y)
    sides = [carried.flatten(b, node.results, [b.values[side]]) for side in (x, y)]
    return carried.unflatten(
        b, node.results, list(map(partial(booleans.select, b, b.condition(condition)), *sides))
    )[0]


def _choose(
    b: Selector, condition: Bool, divergent: bool, results: list[Var], then: _Arm, otherwise: _Arm | None
) -> list[Selected]:
    if isinstance(condition, int):
        return then() if condition else otherwise() if otherwise else []
    branch = (
        flow.divergent_branch if divergent and not booleans.is_uniform(condition) else flow.uniform_branch
    )
    first, second = (partial(_flattened, b, results, arm) for arm in (then, otherwise or list))
    flat = branch(b, condition, carried.slots(results), first, second if otherwise else None)
    return carried.unflatten(b, results, flat)


def _flattened(b: Selector, results: list[Var], arm: _Arm) -> list[Dword]:
    return carried.flatten(b, results, arm())


@lowers("scf.if")
def _if(b: Selector, node: OpNode) -> None:
    condition, divergent = b.condition(node.operands[0]), node.operands[0].divergent
    then, otherwise = (partial(b.lower, region) for region in node.regions)
    rare = node.attribute("wavec.unlikely") is not None and not isinstance(condition, int)
    inside = [inner for region in node.regions for inner in region.nodes]
    short = len(inside) <= _MAX_FLATTENED_OPS and all(inner.name.startswith(_FLATTENABLE) for inner in inside)
    if short and divergent and not rare and not booleans.is_uniform(condition):
        sides = []
        for predicate, arm in ((condition, then), (booleans.negate(b, condition), otherwise)):
            b.predicate = predicate
            sides.append(_flattened(b, node.results, arm))
        b.predicate = 1
        merged = flow.merge(b, carried.slots(node.results), booleans.mask(b, condition), *sides)
        b.bind(node.results, carried.unflatten(b, node.results, merged))
    else:
        first = b.rarely()(then) if rare else then
        second = otherwise if node.results or node.regions[1].nodes else None
        b.bind(node.results, _choose(b, condition, divergent, node.results, first, second))


@lowers("scf.index_switch")
def _switch(b: Selector, node: OpNode) -> None:
    (index,), (default, *cases) = node.operands, node.regions
    table = sorted(zip(node.numbers("cases"), cases, strict=True), key=lambda case: case[0])

    def search(rows: Sequence[tuple[int, Region]]) -> list[Selected]:
        if not rows:
            return b.lower(default)
        if len(rows) == 1:
            relation, pivot, arms = "eq", rows[0][0], (partial(b.lower, rows[0][1]), partial(search, ()))
        else:
            half = len(rows) // 2
            relation, pivot = "slt", rows[half][0]
            arms = partial(search, rows[:half]), partial(search, rows[half:])
        condition = integers.compare(b, relation, 64, b.element(index), sums.constant(pivot))
        return _choose(b, condition, index.divergent, node.results, *arms)

    b.bind(node.results, search(table))


@lowers("scf.execute_region")
def _execute(b: Selector, node: OpNode) -> None:
    b.bind(node.results, b.lower(node.regions[0]))


def _holds_loop(node: OpNode) -> bool:
    """Values are hoisted only out of innermost loops: out of others, they would crowd the inner one."""
    inside = (inner for region in node.regions for inner in region.nodes if inner.regions)
    return any(inner.name in ("scf.for", "scf.while") or _holds_loop(inner) for inner in inside)


def _pack_matrix_operands(b: Selector, node: OpNode) -> None:
    """Packed only before an inner loop, their narrow elements would stay live too, for the next time."""
    for inner in (inner for region in node.regions for inner in region.nodes):
        if inner.regions:
            _pack_matrix_operands(b, inner)
        elif inner.name in ("amdgpu.mfma", "amdgpu.scaled_mfma"):
            for operand in inner.operands[:2]:
                if operand in b.values:
                    b.dwords(operand)  # value numbering finds the result again


class _Counter:
    """A loop's induction variable, in 32 bits if its bounds allow."""

    def __init__(self, b: Selector, node: OpNode) -> None:
        self.b = b
        width, self.is_signed = node.operands[0].type.width, node.attribute("unsignedCmp") is None
        self.lower, self.upper, self.step = (
            integers.extended(b, b.element(bound), width, self.is_signed) for bound in node.operands[:3]
        )
        self.least = sums.value_range(self.lower, 64, self.is_signed)[0]
        self.most = sums.value_range(self.upper, 64, self.is_signed)[1] - 1
        past = self.most + sums.value_range(self.step, 64, self.is_signed)[1]
        fits = dwords.holds(self.least, past)
        self.size = 1 if fits or width <= 32 else 2
        self.may_wrap = self.size == 1 and not fits  # on the step past its last value

    def flatten(self, number: Sum) -> list[Dword]:
        return [sums.dword(self.b, number)] if self.size == 1 else list(sums.pair(self.b, number))

    def read(self, words: Words) -> Sum:
        short = self.least >= 0 and self.most <= ONES
        dwords.bounded(
            words[0], self.most if short else ONES, -min(self.lower.alignment, self.step.alignment)
        )
        pair = (words[0], 0) if short else (words[0], words[1]) if self.size == 2 else None
        number = sums.of_pair(self.b, pair or pairs.sign_extend(self.b, words[0]))
        return number.within(self.least, self.most) if self.most < 1 << 63 else number

    def advance(self, number: Sum) -> tuple[list[Dword], Bool]:
        b, following = self.b, self.flatten(sums.add(self.b, number, self.step, 64))
        if self.size == 2:
            pair = following[0], following[1]
            return following, booleans.compare_pairs(b, "lt", self.is_signed, pair, as_pair(b, self.upper))
        if self.may_wrap:
            excess = dwords.subtract(b, following[0], sums.dword(b, self.upper))
            return following, booleans.compare(b, "ge", "u32", excess, sums.dword(b, self.step))
        kind = "u32" if self.least >= 0 else "i32"
        return following, booleans.compare(b, "lt", kind, following[0], sums.dword(b, self.upper))

    def unrolled(self, ops: int) -> range | None:
        if self.lower.terms or self.upper.terms or self.step.terms or self.step.constant <= 0:
            return None
        iterations = -((self.least - self.most - 1) // self.step.constant)
        is_short = iterations * ops <= _MAX_UNROLLED_OPS
        return range(self.least, self.most + 1, self.step.constant) if is_short else None


@lowers("scf.for")
def _for(b: Selector, node: OpNode) -> None:
    (body,), counter = node.regions, _Counter(b, node)
    index, *variables = body.arguments
    values = [b.values[operand] for operand in node.operands[3:]]
    enter = integers.compare(b, "slt" if counter.is_signed else "ult", 64, counter.lower, counter.upper)
    iterations = None if any(inner.regions for inner in body.nodes) else counter.unrolled(len(body.nodes) + 1)
    if enter == 0 or iterations is not None:
        for number in iterations or ():
            values = b.lower(body, [[number % (1 << index.type.width)], *values])
        b.bind(node.results, values)
        return

    if _holds_loop(node):
        _pack_matrix_operands(b, node)

    def iterate(current: Words) -> tuple[list[Dword], Bool]:
        number = counter.read(current[: counter.size])
        yielded = b.lower(body, [[number], *carried.unflatten(b, variables, current[counter.size :])])
        following, again = counter.advance(number)
        return following + carried.flatten(b, variables, yielded), again

    final = flow.repeat(
        b,
        [Slot.LANES if index.divergent else Slot.SCALAR] * counter.size + carried.slots(variables),
        counter.flatten(counter.lower) + carried.flatten(b, variables, values),
        iterate,
        enter=enter,
        divergent=any(bound.divergent for bound in node.operands[:3]),
        hoists=not _holds_loop(node),
        no_copies=node.attribute("wavec.no_copies") is not None,
    )
    b.bind(node.results, carried.unflatten(b, variables, final[counter.size :]))


@lowers("scf.while")
def _while(b: Selector, node: OpNode) -> None:
    first, second = node.regions
    condition, *forwarded = first.yielded

    def before(current: Words) -> tuple[list[Dword], Bool]:
        values = b.lower(first, carried.unflatten(b, first.arguments, current))
        return carried.flatten(b, node.results, values[1:]), b.condition(condition)

    def after() -> list[Dword]:
        return carried.flatten(b, first.arguments, b.lower(second, [b.values[var] for var in forwarded]))

    final = flow.repeat_while(
        b,
        carried.slots(first.arguments),
        carried.slots(node.results),
        carried.flatten(b, first.arguments, [b.values[operand] for operand in node.operands]),
        before,
        after,
        divergent=condition.divergent,
        hoists=not _holds_loop(node),
    )
    b.bind(node.results, carried.unflatten(b, node.results, final))


@lowers("cf.assert")
def _assert(b: Selector, node: OpNode) -> None:
    def trap() -> list[Dword]:
        with b.rarely():
            b.emit("s_trap", uses=[2])  # the trap that ROCm takes to mean an abort
        return []

    failed = booleans.negate(b, b.condition(node.operands[0]))
    if failed != 0:
        flow.uniform_branch(b, failed, [], trap, None)
