"""Floating-point arithmetic, comparisons and casts. Narrow formats are computed in float32."""

from collections.abc import Callable
from functools import partial

from wavec.lowering.select import booleans, dwords, elements, formats, integers, reals, sums
from wavec.lowering.select.builder import ONES, Dword, Word
from wavec.lowering.select.elements import Element
from wavec.lowering.select.kernel_ir import OpNode
from wavec.lowering.select.reals import Real
from wavec.lowering.select.selector import Extreme, Packed, Selected, Selector, lowers
from wavec.lowering.select.types import Type

Flags = frozenset[str]

_ORDERED = ("eq", "gt", "ge", "lt", "le", "lg", "o")
_RELATIONS = (None, *_ORDERED, "nlg", "nle", "nlt", "nge", "ngt", "neq", "u", None)  # in MLIR's order
_CLASSES = {
    "math.isnan": reals.NAN,
    "math.isinf": reals.INFINITE,
    "math.isfinite": 0x3FF ^ reals.NAN ^ reals.INFINITE,
}
# (instruction, its modifiers) for two float16 elements at a time
_PACKED_HALVES = {
    "arith.addf": ("v_pk_add_f16", ""),
    "arith.subf": ("v_pk_add_f16", "neg_lo:[0,1] neg_hi:[0,1]"),
    "arith.mulf": ("v_pk_mul_f16", ""),
    "math.fma": ("v_pk_fma_f16", ""),
    "vector.fma": ("v_pk_fma_f16", ""),
}


def _product(b: Selector, x: Real, other: Real) -> tuple[Real, Real] | None:
    """The factors of `x`, if it may fuse into an addition without moving into a loop."""
    factors = b.contractible.get(x.value)
    return factors if factors and dwords.depth(x.top) >= dwords.depth(other.top) else None


def _commute(b: Selector, stem: str, x: Real, y: Real) -> Real:
    """For a step of a reduction, the shuffle that made one operand can be left out."""
    for own, other in ((x, y), (y, x)):
        shuffle = b.shuffles.get(other.value)
        if shuffle is not None and shuffle.source is own.value and shuffle.scope is b.scope:
            return shuffle.combine(own.name(stem))
    return x.apply(stem, y)


def _add(b: Selector, flags: Flags, x: Real, y: Real) -> Real:
    for product, addend in ((y, x), (x, y)) if "contract" in flags else ():
        if factors := _product(b, product, addend):
            return factors[0].fma(factors[1], addend)
    return _commute(b, "add", x, y)


def _subtract(b: Selector, flags: Flags, x: Real, y: Real) -> Real:
    for product, addend, negate in ((x, y, 4), (y, x, 1)) if "contract" in flags else ():
        if factors := _product(b, product, addend):
            return factors[0].apply("fma", factors[1], addend, negate=negate)
    return x - y


def _multiply(b: Selector, flags: Flags, x: Real, y: Real) -> Real:
    product = x * y
    if "contract" in flags:
        b.contractible[product.value] = x, y
    return product


def _divide(b: Selector, flags: Flags, x: Real, y: Real) -> Real:
    if x.wide or not flags & {"arcp", "afn"}:
        return x / y
    return y.apply("rcp") if x.value == x.like(1.0).value else _multiply(b, flags, x, y.apply("rcp"))


def _clamped(b: Selector, x: Real, high: Real) -> Real | None:
    """`min(max(y, 0), 1)` is the `clamp` modifier of y's instruction, which also turns NaN into 0."""
    match x.value:
        case Word(origin=("v_max_f32", Word(origin=("v_exp_f32" | "v_fma_f32" as name, *sources)), 0)):
            if high.value == x.like(1.0).value:
                return Real(b, b.valu(name, *sources, modifiers="clamp"))
    return None


def _extreme(stem: str, b: Selector, flags: Flags, x: Real, y: Real) -> Real:
    """The operand that is not NaN, if there is one."""
    if stem == "min" and (clamped := _clamped(b, x, y)):
        return clamped
    for inner, other in ((x, y), (y, x)):
        top = inner.top
        if not isinstance(top, Word) or other.value in b.shuffles:
            continue
        if top.origin[0] == f"v_{stem}_f32" and top.depth >= dwords.depth(other.top):
            return Real(b, top.origin[1]).apply(f"{stem}3", Real(b, top.origin[2]), other)
    return _commute(b, stem, x, y)


def _extreme_or_nan(stem: str, b: Selector, flags: Flags, x: Real, y: Real) -> Real:
    if "nnan" in flags:
        return _extreme(stem, b, flags, x, y)
    name = x.name(f"{stem}imum3")
    if not b.has(name):
        return _extreme_with_check(stem, b, x, y)
    for inner, other in ((x.top, y.top), (y.top, x.top)):
        if isinstance(inner, Word) and inner.origin[0] == name and inner.origin[2] == inner.origin[3]:
            return Real(b, b.valu(name, inner.origin[1], inner.origin[2], other))
    return Real(b, b.valu(name, x.top, y.top, y.top))


def _chain(stem: str, b: Selector, x: Real, other: Real) -> Extreme:
    known = b.extremes.get((stem, x.value))
    return known if known and dwords.depth(x.top) >= dwords.depth(other.top) else Extreme(x, 0, [x])


def _extreme_with_check(stem: str, b: Selector, x: Real, y: Real) -> Real:
    """In a chain, the numbers and the checks for NaN each take two operands at a time, and meet last."""
    first, second = (_chain(stem, b, side, other) for side, other in ((x, y), (y, x)))
    nans, unchecked = booleans.combine(b, "or", first.nans, second.nans), first.unchecked + second.unchecked
    if len(unchecked) == 2:
        nans, unchecked = booleans.combine(b, "or", nans, unchecked[0].compare("u", unchecked[1])), []
    chain = Extreme(_extreme(stem, b, frozenset(), first.number, second.number), nans, unchecked)
    for last in unchecked:
        nans = booleans.combine(b, "or", nans, last.compare("u", last))
    result = chain.number.unless(nans, float("nan"))
    b.extremes[stem, result.value] = chain
    return result


def _clamp(b: Selector, flags: Flags, x: Real, low: Real, high: Real) -> Real:
    return _extreme_or_nan("max", b, flags, _extreme_or_nan("min", b, flags, x, high), low)


def _round_away(b: Selector, flags: Flags, x: Real) -> Real:
    whole = x.apply("trunc")
    return whole + x.like(0.0).unless(abs(x - whole).compare("ge", 0.5), 1.0).with_sign_of(x)


# Each takes the selector, the fast-math flags, and its operands.
OPERATIONS: dict[str, Callable[..., Real]] = {
    "arith.addf": _add,
    "arith.subf": _subtract,
    "arith.mulf": _multiply,
    "arith.divf": _divide,
    "arith.maxnumf": partial(_extreme, "max"),
    "arith.minnumf": partial(_extreme, "min"),
    "arith.maximumnumf": lambda b, flags, x, y: _extreme("max", b, flags, x * 1.0, y * 1.0),  # quiets NaNs
    "arith.minimumnumf": lambda b, flags, x, y: _extreme("min", b, flags, x * 1.0, y * 1.0),
    "arith.maximumf": partial(_extreme_or_nan, "max"),
    "arith.minimumf": partial(_extreme_or_nan, "min"),
    "math.clampf": _clamp,
    "math.fma": lambda b, flags, x, y, z: x.fma(y, z),
    "vector.fma": lambda b, flags, x, y, z: x.fma(y, z),
    "math.floor": lambda b, flags, x: x.apply("floor"),
    "math.ceil": lambda b, flags, x: x.apply("ceil"),
    "math.trunc": lambda b, flags, x: x.apply("trunc"),
    "math.roundeven": lambda b, flags, x: x.apply("rndne"),
    "math.round": _round_away,
}


def compute(
    b: Selector, operation: Callable[..., Real], kind: Type, flags: Flags, *operands: Element
) -> Element:
    result = operation(b, flags, *[formats.read(b, operand, kind) for operand in operands])
    return result.value if kind.width >= 32 else formats.write(result, kind, no_nans="nnan" in flags)


@lowers(*OPERATIONS)
def _arithmetic(b: Selector, node: OpNode) -> Selected:
    kind = node.result.type
    if kind.name == "f16" and node.name in _PACKED_HALVES:
        name, modifiers = _PACKED_HALVES[node.name]
        columns = zip(*map(b.dwords, node.operands), strict=True)
        return Packed([b.valu(name, *sources, modifiers=modifiers) for sources in columns])
    return b.each(node, partial(compute, b, OPERATIONS[node.name], kind, b.flags(node)))


_SIGN_CHANGES: dict[str, Callable[..., Real]] = {
    "arith.negf": lambda b, flags, x: -x,
    "math.absf": lambda b, flags, x: abs(x),
    "math.copysign": lambda b, flags, x, y: x.with_sign_of(y),
}


@lowers(*_SIGN_CHANGES)
def _change_sign(b: Selector, node: OpNode) -> Selected:
    kind = node.result.type
    if formats.format_of(kind.name).specials == "fnuz":  # the sign bit alone means NaN
        return b.each(node, partial(compute, b, _SIGN_CHANGES[node.name], kind, frozenset()))
    signs = sum(1 << kind.width * (index + 1) - 1 for index in range(max(kind.count, 32 // kind.width)))

    def change_dword(index: int, x: Dword, y: Dword = 0) -> Dword:
        sign = signs >> 32 * index & ONES
        if node.name == "arith.negf":
            return dwords.xor(b, x, sign)
        return b.valu("v_bfi_b32", sign, y, x) if sign and y != 0 else dwords.and_(b, x, sign ^ ONES)

    return Packed(list(map(change_dword, range(kind.dwords), *map(b.dwords, node.operands))))


@lowers("arith.cmpf")
def _compare(b: Selector, node: OpNode) -> Selected:
    kind, predicate = node.operands[0].type, node.number("predicate")
    relation = _RELATIONS[predicate]
    if relation is None:
        return [int(predicate > 0)] * kind.count
    return b.each(node, lambda x, y: formats.read(b, x, kind).compare(relation, formats.read(b, y, kind)))


@lowers(*_CLASSES)
def _classify(b: Selector, node: OpNode) -> Selected:
    return b.each(node, lambda x: formats.read(b, x, node.operands[0].type).is_in(_CLASSES[node.name]))


@lowers("math.isnormal")
def _is_normal(b: Selector, node: OpNode) -> Selected:
    kind = node.operands[0].type
    smallest = 2.0 ** (1 - formats.format_of(kind.name).bias)

    def is_normal(element: Element) -> Element:
        x = formats.read(b, element, kind)
        return booleans.combine(b, "and", x.is_in(reals.NORMAL), abs(x).compare("ge", smallest))

    return b.each(node, is_normal)


@lowers("arith.sitofp", "arith.uitofp")
def _from_integer(b: Selector, node: OpNode) -> Selected:
    width, result, is_signed = node.operands[0].type.width, node.result.type, node.name == "arith.sitofp"

    is_exact = width <= 8 and result.name in ("f16", "bf16")
    rounding = formats.TOWARD_ZERO if is_exact else formats.NEAREST_EVEN  # which takes fewer instructions

    def convert(element: Element) -> Element:
        if width in (4, 8) and not is_signed:
            word, offset = elements.locate(b, element)
            if width == 4:  # one mask serves four elements
                word = dwords.and_(b, dwords.shift_right(b, word, offset % 8), 0x0F0F0F0F)
            x = Real(b, b.valu(f"v_cvt_f32_ubyte{offset // 8}", word))
            return formats.write(x, result, rounding, no_nans=True)
        number = integers.extended(b, element, width, is_signed)
        least, most = sums.value_range(number, 64, is_signed)
        if dwords.holds(least, most):
            name = f"v_cvt_f{max(result.width, 32)}_{'u32' if least >= 0 else 'i32'}"
            x = reals.instruction(name, [Real(b, sums.dword(b, number))], result.width == 64)
            return formats.write(x, result, rounding, no_nans=True)
        low, high = sums.pair(b, number)
        if result.width < 64:  # past 53 bits, gather the lowest into one, so that only the last step rounds
            sticky = dwords.or_(b, low, dwords.add(b, dwords.and_(b, low, 0x7FF), 0x7FF))
            large = booleans.compare(b, "ge", "u32", dwords.add(b, high, is_signed << 20), 1 << 21)
            low = booleans.select(b, large, dwords.and_(b, sticky, ONES ^ 0x7FF), low)
        return formats.write(reals.from_pair(b, (low, high), is_signed), result, no_nans=True)

    return b.each(node, convert)


@lowers("arith.fptosi", "arith.fptoui")
def _to_integer(b: Selector, node: OpNode) -> Selected:
    source, width, is_signed = node.operands[0].type, node.result.type.width, node.name == "arith.fptosi"

    def convert(element: Element) -> Element:
        x = formats.read(b, element, source)
        if width == 1:
            return booleans.of_bit(b, x.to_dword(is_signed))
        return x.to_pair(is_signed) if width == 64 else x.to_dword(is_signed)

    return b.each(node, convert)
