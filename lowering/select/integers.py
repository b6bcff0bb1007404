"""Integer arithmetic, comparisons and casts, at every width."""

from collections.abc import Callable
from functools import partial

from wavec.dialect.build import PREDICATES
from wavec.lowering.select import booleans, division, dwords, elements, pairs, sums
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import ONES, SIGN, Dword, MachineBuilder, Word
from wavec.lowering.select.elements import Element, as_bool, as_dword, as_pair, as_sum
from wavec.lowering.select.kernel_ir import OpNode
from wavec.lowering.select.selector import Selected, Selector, lowers
from wavec.lowering.select.sums import Sum


def extended(b: MachineBuilder, x: Element, width: int, is_signed: bool) -> Sum:
    """The element's value, as a sum that is right at any greater width too."""
    if width < 32 and not isinstance(x, Sum | int):
        if is_signed:
            return sums.of_pair(b, pairs.sign_extend(b, elements.sign_extended(b, x, width)))
        return sums.of_dword(b, elements.zero_extended(b, x, width))
    return sums.settled(b, as_sum(b, x, width), width, is_signed)


def _promoted(b: MachineBuilder, x: Element, y: Element, width: int, is_signed: bool) -> tuple[Sum, Sum, int]:
    """Two operands and their width, which is at least that of a register."""
    if width < 32:
        return extended(b, x, width, is_signed), extended(b, y, width, is_signed), 32
    return as_sum(b, x, width), as_sum(b, y, width), width


def compare(b: MachineBuilder, predicate: str, width: int, x: Element, y: Element) -> Bool:
    relation, is_signed = predicate[-2:], predicate[0] == "s"
    left, right, width = _promoted(b, x, y, width, is_signed)
    (least, most), (lowest, highest) = (sums.value_range(side, width, is_signed) for side in (left, right))
    verdict = _decided(relation, least - highest, most - lowest)
    if verdict is not None:
        return verdict
    if width == 64:
        ranges = [bound for side in (left, right) for bound in sums.value_range(side, 64, True)]
        if min(ranges) >= 0 and max(ranges) <= ONES:
            is_signed = False
        elif min(ranges) < -SIGN or max(ranges) >= SIGN:
            return booleans.compare_pairs(b, relation, is_signed, sums.pair(b, left), sums.pair(b, right))
    shared = _rearranged(b, left, right, relation, width, is_signed)
    if shared is not None:
        (left, right), is_signed = shared, True
    kind = "i32" if is_signed else "u32"
    return booleans.compare(b, relation, kind, sums.dword(b, left), sums.dword(b, right))


def _rearranged(
    b: MachineBuilder, x: Sum, y: Sum, relation: str, width: int, is_signed: bool
) -> tuple[Sum, Sum] | None:
    """Operands of a signed comparison with the same result, and with the constant apart from the lanes.

    Then `lane + 1 < n`, `lane + 2 < n` and so on each take one vector instruction.
    """
    if x.is_uniform:
        swapped = None if y.is_uniform else _rearranged(b, y, x, relation, width, is_signed)
        return swapped and (swapped[1], swapped[0])
    if relation in ("eq", "ne") and y.is_uniform:
        return x.plus(-x.constant), y.plus(-x.constant)
    left, right = sums.exact(x, width, is_signed), sums.exact(y, width, is_signed)
    if left is None or right is None or not (left.constant or (right.constant and not y.is_uniform)):
        return None
    gap = sums.subtract(b, left, right, 64)
    lanes, uniform = sums.split(gap)
    bound = sums.scale(uniform, -1, 64)
    if bound.low < -1 and bound.fits(-SIGN, SIGN - 1) and min(lanes.low, gap.constant) >= 0:
        # All negative bounds compare alike, and this one has room below it for the constant.
        least = dwords.extreme(b, "max_i32", sums.dword(b, bound), ONES)
        bound = sums.of_pair(b, pairs.sign_extend(b, least)).within(-1, bound.high)
    sides = lanes, bound.plus(-gap.constant)
    if bound.terms and (abs(gap.constant) <= 64 or not right.terms):  # share one subtraction, and do no other
        if gap.constant > 0:
            sides = sums.constant(gap.constant), sums.subtract(b, bound, lanes, 64)
        else:
            sides = sums.subtract(b, lanes, bound, 64), sums.constant(-gap.constant)
    return sides if all(side.fits(-SIGN, SIGN - 1) for side in sides) else None


def _decided(relation: str, low: int, high: int) -> int | None:
    """The result of a comparison whose difference lies in this range, if that settles it."""
    holds, fails = {
        "eq": (low == high == 0, low > 0 or high < 0),
        "ne": (low > 0 or high < 0, low == high == 0),
        "lt": (high < 0, low >= 0),
        "le": (high <= 0, low > 0),
        "gt": (low > 0, high <= 0),
        "ge": (low >= 0, high < 0),
    }[relation]
    return 1 if holds else 0 if fails else None


def _on_sums(operation: Callable[..., Sum], b: MachineBuilder, width: int, x: Element, y: Element) -> Element:
    return operation(b, as_sum(b, x, width), as_sum(b, y, width), width)


def _bitwise(
    operation: Callable[..., Dword], b: MachineBuilder, width: int, x: Element, y: Element
) -> Element:
    if width <= 32:
        return operation(b, as_dword(b, x), as_dword(b, y))
    left, right = as_pair(b, x), as_pair(b, y)
    return operation(b, left[0], right[0]), operation(b, left[1], right[1])


def _and(b: MachineBuilder, width: int, x: Element, y: Element) -> Element:
    if isinstance(x, Sum) and isinstance(y, int) and y & y + 1 == 0:
        return division.modulo_power_of_two(b, x, y + 1)
    return _bitwise(dwords.and_, b, width, x, y)


def _merge_bits(
    operation: Callable[..., Dword], b: MachineBuilder, width: int, x: Element, y: Element
) -> Element:
    """`or` and `xor` add where no bit is in both operands, and a sum's constant can go into an address."""
    if isinstance(x, Word) and isinstance(y, Word) and x.bits & y.bits:
        return operation(b, x, y)
    left, right = as_sum(b, x, width), as_sum(b, y, width)
    possible = sums.possible_bits(left, width)
    if not possible & sums.possible_bits(right, width):
        return sums.add(b, left, right, width)
    if isinstance(y, int) and y & ~possible and y < SIGN and operation is dwords.xor and not left.is_uniform:
        return as_sum(b, _bitwise(operation, b, width, x, y & possible), width).plus(y & ~possible)
    return _bitwise(operation, b, width, x, y)


def _amount(b: MachineBuilder, width: int, amount: Element) -> Dword:
    return sums.dword(b, extended(b, amount, width, False))


def _shift_left(b: MachineBuilder, width: int, x: Element, y: Element) -> Element:
    amount = _amount(b, width, y)
    if isinstance(amount, int):
        return sums.scale(as_sum(b, x, width), 1 << amount % 64, width)
    if width == 64:
        return pairs.shift_left(b, as_pair(b, x), amount)
    return dwords.shift_left(b, as_dword(b, x), amount)


def _shift_right(is_signed: bool, b: MachineBuilder, width: int, x: Element, y: Element) -> Element:
    amount = _amount(b, width, y)
    if width < 32:
        x, width = extended(b, x, width, is_signed), 32
    if isinstance(amount, int):
        return division.shift_right(b, as_sum(b, x, width), amount % width, width, is_signed)
    if width == 64:
        return pairs.shift_right(b, as_pair(b, x), amount, is_signed)
    return (dwords.shift_right_signed if is_signed else dwords.shift_right)(b, as_dword(b, x), amount)


def _extreme(kind: str, is_signed: bool, b: MachineBuilder, width: int, x: Element, y: Element) -> Element:
    left, right, width = _promoted(b, x, y, width, is_signed)
    first, second = sums.value_range(left, width, is_signed), sums.value_range(right, width, is_signed)
    if first[1] <= second[0] or second[1] <= first[0]:
        return left if (first[1] <= second[0]) == (kind == "min") else right
    low, high = map(min if kind == "min" else max, first, second)
    least, most = min(first + second), max(first + second)
    if dwords.holds(least, most):
        name = f"{kind}_{'u32' if least >= 0 else 'i32'}"
        result = dwords.extreme(b, name, sums.dword(b, left), sums.dword(b, right))
        if width == 32:
            return sums.of_dword(b, result).within(low, high) if low > 0 else result
        pair = (result, 0) if low >= 0 else pairs.sign_extend(b, result)
    else:
        less = compare(b, "slt" if is_signed else "ult", 64, left, right)
        chosen = (left, right) if kind == "min" else (right, left)
        pair = booleans.select_pair(b, less, *(sums.pair(b, side) for side in chosen))
        pair = (pair[0], 0) if low >= 0 and high <= ONES else pair
    return sums.of_pair(b, pair).within(low, high) if high < 1 << 63 else pair


def _divide(kind: str, is_signed: bool, b: MachineBuilder, width: int, x: Element, y: Element) -> Element:
    return division.divide(b, kind, *_promoted(b, x, y, width, is_signed), is_signed)


def _absolute(b: MachineBuilder, width: int, x: Element) -> Element:
    return _extreme("max", True, b, width, x, _on_sums(sums.subtract, b, width, 0, x))


def _count_ones(b: MachineBuilder, width: int, x: Element) -> Element:
    low, high = sums.pair(b, extended(b, x, width, False))
    return sums.of_dword(b, dwords.add(b, dwords.count_ones(b, low), dwords.count_ones(b, high)))


def _count_zeros(leading: bool, b: MachineBuilder, width: int, x: Element) -> Element:
    count = partial(dwords.count_zeros, leading=leading)
    low, high = sums.pair(b, extended(b, x, width, False))
    if width <= 32:
        found = count(b, low if leading else dwords.or_(b, low, 1 << width & ONES))
        return sums.of_dword(b, found).plus(width - 32 if leading else 0)
    near, far = (high, low) if leading else (low, high)
    empty = booleans.compare(b, "eq", "u32", near, 0)
    return booleans.select(b, empty, dwords.add(b, count(b, far), 32), count(b, near)), 0


OPERATIONS: dict[str, Callable[..., Element]] = {
    "arith.addi": partial(_on_sums, sums.add),
    "arith.subi": partial(_on_sums, sums.subtract),
    "arith.muli": partial(_on_sums, sums.multiply),
    "arith.andi": _and,
    "arith.ori": partial(_merge_bits, dwords.or_),
    "arith.xori": partial(_merge_bits, dwords.xor),
    "arith.shli": _shift_left,
    "arith.shrui": partial(_shift_right, False),
    "arith.shrsi": partial(_shift_right, True),
    "arith.minui": partial(_extreme, "min", False),
    "arith.minsi": partial(_extreme, "min", True),
    "arith.maxui": partial(_extreme, "max", False),
    "arith.maxsi": partial(_extreme, "max", True),
    "arith.divui": partial(_divide, "truncate", False),
    "arith.divsi": partial(_divide, "truncate", True),
    "arith.floordivsi": partial(_divide, "floor", True),
    "arith.ceildivui": partial(_divide, "ceiling", False),
    "arith.ceildivsi": partial(_divide, "ceiling", True),
    "arith.remui": partial(_divide, "remainder", False),
    "arith.remsi": partial(_divide, "remainder", True),
    "math.absi": _absolute,
    "math.ctpop": _count_ones,
    "math.ctlz": partial(_count_zeros, True),
    "math.cttz": partial(_count_zeros, False),
}
_LOGIC = {"arith.andi": "and", "arith.ori": "or", "arith.xori": "xor"}


def apply(b: MachineBuilder, name: str, width: int, *operands: Element) -> Element:
    if width > 1:
        result = OPERATIONS[name](b, width, *operands)
        return result.constant % (1 << width) if isinstance(result, Sum) and not result.terms else result
    if name in _LOGIC:
        return booleans.combine(b, _LOGIC[name], *map(as_bool, operands))
    return booleans.of_bit(b, as_dword(b, OPERATIONS[name](b, width, *operands)))


@lowers(*OPERATIONS)
def _arithmetic(b: Selector, node: OpNode) -> Selected:
    width = node.result.type.width
    if node.name == "arith.addi" and width == 32:
        flags = b.flags(node, "overflowFlags")
        if "nuw" in flags or "nsw" in flags:
            return b.each(node, partial(_add_without_wrapping, b, "nuw" not in flags))
    return b.each(node, partial(apply, b, node.name, width))


def _add_without_wrapping(b: MachineBuilder, is_signed: bool, x: Element, y: Element) -> Element:
    """The promise lets a constant move into an address's immediate field, or across a comparison."""
    operands = [as_sum(b, side, 32) for side in (x, y)]
    left, right = (sums.settled(b, side, 32, is_signed) for side in operands)
    total = sums.add(b, left, right, 64).within(*((-SIGN, SIGN - 1) if is_signed else (0, ONES)))
    hides_terms = left.terms is not operands[0].terms or right.terms is not operands[1].terms
    if hides_terms or left.wrapping or right.wrapping:
        total.wrapping = sums.add(b, sums.truncate(operands[0]), sums.truncate(operands[1]), 32)
    return total


@lowers("arith.cmpi")
def _compare(b: Selector, node: OpNode) -> Selected:
    predicate = PREDICATES[node.number("predicate")]
    return b.each(node, partial(compare, b, predicate, node.operands[0].type.width))


@lowers("arith.extui", "arith.extsi", "arith.trunci", "arith.index_cast", "arith.index_castui")
def _cast(b: Selector, node: OpNode) -> Selected:
    source, width = node.operands[0].type.width, node.result.type.width
    is_signed = node.name in ("arith.extsi", "arith.index_cast")

    def widen(x: Element) -> Element:
        wide = extended(b, x, source, is_signed)
        if source == 32 and width == 64 and isinstance(x, Sum) and wide.terms is not x.terms:
            wide.wrapping = sums.truncate(x)
        return wide if wide.terms else wide.constant % (1 << width)

    def narrow(x: Element) -> Element:
        if source == 64 and not isinstance(x, int):
            x = x if isinstance(x, Sum) else as_pair(b, x)[0]
        if isinstance(x, int):
            return x % (1 << width)
        return booleans.of_bit(b, as_dword(b, x)) if width == 1 else x

    return (
        b.values[node.operands[0]] if source == width else b.each(node, widen if source < width else narrow)
    )


@lowers("arith.mului_extended", "arith.mulsi_extended")
def _multiply_extended(b: Selector, node: OpNode) -> None:
    width, is_signed = node.result.type.width, "mulsi" in node.name

    def halves(x: Element, y: Element) -> tuple[Element, Element]:
        if width == 32 and not is_signed and node.uses_result():
            return pairs.full_product(b, as_dword(b, x), as_dword(b, y))
        left, right = (sums.pair(b, extended(b, side, width, is_signed)) for side in (x, y))
        product = pairs.multiply(b, left, right)
        if width <= 32:
            return product[0], pairs.shift_right(b, product, width)[0]
        high = pairs.multiply_high(b, left, right)
        for one, other in ((left, right), (right, left)) if is_signed else ():
            negative = booleans.compare(b, "lt", "i32", one[1], 0)
            high = pairs.subtract(b, high, booleans.select_pair(b, negative, other, (0, 0)))
        return product, high

    b.bind(node.results, list(zip(*map(halves, *map(b.elements, node.operands)), strict=True)))


@lowers("arith.addui_extended", "arith.subui_extended")
def _add_extended(b: Selector, node: OpNode) -> None:
    width, adds = node.result.type.width, "addui" in node.name
    left, right = map(b.elements, node.operands)
    results = b.each(node, partial(apply, b, "arith.addi" if adds else "arith.subi", width))
    carries = map(partial(compare, b, "ult", width), results if adds else left, right)
    b.bind(node.results, [results, list(carries)])
