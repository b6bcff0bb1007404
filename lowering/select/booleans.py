"""Truth values: a constant, a scalar comparison not yet made, or a mask with a bit for each lane."""

from itertools import chain
from typing import NamedTuple

from wavec.lowering.select import dwords
from wavec.lowering.select.builder import (
    ONES,
    Dword,
    MachineBuilder,
    Pair,
    S,
    Source,
    Step,
    Word,
    Words,
    is_scalar,
)
from wavec.machine.ir import Special


class Test(NamedTuple):
    """SCC cannot be kept, so the comparison is made again in front of each instruction that reads it."""

    relation: str  # eq, ne, lt, le, gt or ge
    kind: str  # i32, u32, or for equality u64
    x: Source
    y: Source

    @property
    def depth(self) -> int:
        sides = [side if isinstance(side, tuple) else (side,) for side in (self.x, self.y)]
        return max(map(dwords.depth, chain(*sides)))

    @property
    def step(self) -> Step:
        return Step(f"s_cmp_{self.relation.replace('ne', 'lg')}_{self.kind}", 0, (self.x, self.y))


class Mask(NamedTuple):
    """The bits of lanes that are off mean nothing."""

    words: Words
    uniform: bool


Bool = int | Test | Mask

LANE_MASK = ((S, 2),)
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}


def is_uniform(x: Bool) -> bool:
    return not isinstance(x, Mask) or x.uniform


def compare(b: MachineBuilder, relation: str, kind: str, x: Dword, y: Dword) -> Bool:
    kind = "u32" if relation in ("eq", "ne") else kind
    if is_scalar(x) and is_scalar(y):
        return Test(relation, kind, x, y)
    return vector_compare(b, f"v_cmp_{relation}_{kind}", x, y)


def vector_compare(
    b: MachineBuilder, name: str, x: Source, y: Source, negate: int = 0, absolute: int = 0
) -> Mask:
    words = [word for source in (x, y) for word in (source if isinstance(source, tuple) else (source,))]
    return Mask(
        b.valu_into(LANE_MASK, name, (x, y), (), negate, absolute), all(map(dwords.is_uniform, words))
    )


def compare_pairs(b: MachineBuilder, relation: str, is_signed: bool, x: Pair, y: Pair) -> Bool:
    equality = relation in ("eq", "ne")
    if is_signed and relation in ("lt", "ge") and y[0] == 0:
        return compare(b, relation, "i32", x[1], y[1])
    if not (is_scalar(x) and is_scalar(y)):
        return vector_compare(b, f"v_cmp_{relation}_{'i64' if is_signed and not equality else 'u64'}", x, y)
    if equality:
        return Test(relation, "u64", x, y)
    if relation in ("gt", "le"):
        x, y = y, x
    # The scalar unit cannot order 64-bit numbers, but a subtraction borrows if the first is less.
    highs = tuple(dwords.xor(b, high, is_signed << 31) for high in (x[1], y[1]))
    steps = Step("s_sub_u32", 1, (x[0], y[0])), Step("s_subb_u32", 1, highs), Step("s_cselect_b32", 1, (1, 0))
    return Test("ne" if relation in ("lt", "gt") else "eq", "u32", b.salu_run(*steps)[-1], 0)


def of_bit(b: MachineBuilder, x: Dword) -> Bool:
    bit = dwords.and_(b, x, 1)
    return bit if isinstance(bit, int) else compare(b, "ne", "u32", bit, 0)


def mask(b: MachineBuilder, x: Bool) -> Words:
    if isinstance(x, Mask):
        return x.words
    if isinstance(x, int):
        return b.salu_run(Step("s_mov_b64", 2, ((x * ONES, x * ONES),)))
    return b.salu_run(x.step, Step("s_cselect_b64", 2, ((ONES, ONES), (0, 0))))


def ballot(b: MachineBuilder, x: Bool) -> Words:
    """The lanes that are on and in which `x` holds."""
    source, result = mask(b, x), b.fresh(S, 2)
    b.emit("s_and_b64", [result], [source, Special.EXEC])
    return result


def any_lane(b: MachineBuilder, x: Bool) -> Test:
    if isinstance(x, Mask):
        return Test("ne", "u64", ballot(b, x), (0, 0))
    return Test("ne", "u32", x, 0) if isinstance(x, int) else x


def negate(b: MachineBuilder, x: Bool) -> Bool:
    if isinstance(x, int):
        return 1 - x
    if isinstance(x, Test):
        return x._replace(relation=_OPPOSITE[x.relation])
    return Mask(_negated(x) or b.salu_run(Step("s_not_b64", 2, (x.words,))), x.uniform)


def _negated(x: Mask) -> Words:
    origin = x.words[0].origin
    return origin[1] if origin[0] == "s_not_b64" else ()


def combine(b: MachineBuilder, operation: str, x: Bool, y: Bool) -> Bool:
    """`operation` is `and`, `or` or `xor`."""
    if isinstance(x, int):
        x, y = y, x
    if isinstance(y, int):
        if operation == "xor":
            return negate(b, x) if y else x
        return x if y == (operation == "and") else y
    if isinstance(x, Test) and isinstance(y, Test):
        # The one that changes in more loops comes last, so that the other can leave them.
        first, second = sorted((x, y), key=lambda test: test.depth)
        bit = select(b, first, 1, 0)
        if operation == "xor":
            return Test("ne", "u32", bit, select(b, second, 1, 0))
        return Test("ne", "u32", select(b, second, *((bit, 0) if operation == "and" else (1, bit))), 0)
    words = b.salu_run(Step(f"s_{operation}_b64", 2, (mask(b, x), mask(b, y))))
    return Mask(words, is_uniform(x) and is_uniform(y))


def select(b: MachineBuilder, condition: Bool, x: Dword, y: Dword) -> Dword:
    if isinstance(condition, int) or x == y:
        return x if condition else y
    if isinstance(condition, Test) and is_scalar(x) and is_scalar(y):
        tested = condition.x
        if (
            (x, y, condition.relation, condition.y) == (1, 0, "ne", 0)
            and isinstance(tested, Word)
            and tested.limit == 1
        ):
            return tested
        (result,) = b.salu_run(condition.step, Step("s_cselect_b32", 1, (x, y)))
    elif isinstance(condition, Mask) and _negated(condition):
        return select(b, negate(b, condition), y, x)
    else:
        result = b.valu("v_cndmask_b32", y, x, mask=mask(b, condition))
        result.uniform = is_uniform(condition) and dwords.is_uniform(x) and dwords.is_uniform(y)
    return dwords.bounded(result, max(dwords.limit(x), dwords.limit(y)), dwords.bits(x) | dwords.bits(y))


def select_pair(b: MachineBuilder, condition: Bool, x: Pair, y: Pair) -> Pair:
    low = select(b, condition, x[0], y[0])
    if all(
        dwords.is_sign_of(high, part) or (high == 0 and dwords.limit(part) >> 31 == 0)
        for part, high in (x, y)
    ):
        return low, dwords.shift_right_signed(b, low, 31)
    return low, select(b, condition, x[1], y[1])


def select_bool(b: MachineBuilder, condition: Bool, x: Bool, y: Bool) -> Bool:
    if x == y:
        return x
    if isinstance(y, int):
        return combine(b, "or", negate(b, condition), x) if y else combine(b, "and", condition, x)
    return combine(b, "or", combine(b, "and", condition, x), combine(b, "and", negate(b, condition), y))
