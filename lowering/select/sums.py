"""Integers kept as sums of multiples of words, until an instruction needs them in a register.

A sum can be split into what varies by lane, what is uniform and what is constant, and added up in the
order that leaves the least inside a loop. Its range often shows that 32 bits of it are enough.
"""

from dataclasses import dataclass

from wavec.lowering.select import dwords, pairs
from wavec.lowering.select.builder import INLINE, ONES, SIGN, Dword, MachineBuilder, Pair, Word, is_scalar

# A word stands for its unsigned value, and a pair for its signed one.
Atom = Word | Pair
Terms = dict[Atom, int]

# Longer sums are added up, so that chains of additions cost no more than their length.
_MAX_TERMS = 8


@dataclass(slots=True, eq=False)
class Sum:
    """The exact integer lies from `low` to `high`. The value meant is that integer modulo 2**width."""

    terms: Terms
    constant: int
    low: int
    high: int
    wrapping: "Sum | None" = None  # equal modulo 2**32, with terms that this one hides in a register

    def fits(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def plus(self, constant: int) -> "Sum":
        return Sum(self.terms, self.constant + constant, self.low + constant, self.high + constant)

    def within(self, low: int, high: int) -> "Sum":
        """The same sum, known by other means to stay in this range."""
        low, high = max(low, self.low), min(high, self.high)
        return Sum(self.terms, self.constant, low, high) if low <= high else self.plus(0)

    @property
    def is_uniform(self) -> bool:
        return all(map(is_scalar, self.terms))

    @property
    def alignment(self) -> int:
        """A power of two that divides the sum."""
        low_bits = self.constant | 1 << 64
        for atom, factor in self.terms.items():
            low_bits |= factor * dwords.alignment(_low(atom))
        return low_bits & -low_bits


def constant(value: int) -> Sum:
    return Sum({}, value, value, value)


ZERO = constant(0)


def of_terms(terms: Terms, offset: int = 0) -> Sum:
    low = high = offset
    for atom, factor in terms.items():
        least, most = (0, atom.limit) if isinstance(atom, Word) else _pair_range(atom)
        low += factor * (least if factor > 0 else most)
        high += factor * (most if factor > 0 else least)
    return Sum(terms, offset, low, high)


def of_dword(b: MachineBuilder, dword: Dword) -> Sum:
    if isinstance(dword, int):
        return constant(dword)
    return Sum({b.sgpr(dword) if dword.uniform else dword: 1}, 0, 0, dword.limit)


def of_pair(b: MachineBuilder, pair: Pair) -> Sum:
    low, high = pair
    if isinstance(high, int):
        return of_dword(b, low).plus(dwords.signed(high) << 32)
    if not is_scalar(pair) and dwords.is_uniform(low) and high.uniform:
        pair = b.sgpr(low), b.sgpr(high)
    return of_terms({pair: 1})


def _pair_range(pair: Pair) -> tuple[int, int]:
    if dwords.limit(pair[1]) < SIGN:
        return 0, pairs.limit(pair)
    half = SIGN if dwords.is_sign_of(pair[1], pair[0]) else 1 << 63
    return -half, half - 1


def _low(atom: Atom) -> Dword:
    return atom if isinstance(atom, Word) else atom[0]


def exact(x: Sum, width: int, is_signed: bool) -> Sum | None:
    """The sum whose exact integer is the value of `x`, if its range shows that it never wraps."""
    least = -(1 << width - 1) if is_signed else 0
    wraps = x.low - least >> width
    if wraps != x.high - least >> width:
        return None
    return x.plus(-wraps << width) if wraps else x


def settled(b: MachineBuilder, x: Sum, width: int, is_signed: bool) -> Sum:
    """Like `exact`, adding the sum up if it may wrap. An unsigned 64-bit result may still be inexact."""
    found = exact(x, width, is_signed)
    if found is not None:
        return found
    if width == 64:
        return of_pair(b, pair(b, x))
    if is_signed:
        return of_pair(b, pairs.sign_extend(b, dwords.signed_field(b, dword(b, x), 0, width)))
    return of_dword(b, dwords.field(b, dword(b, x), 0, width))


def value_range(x: Sum, width: int, is_signed: bool) -> tuple[int, int]:
    found = exact(x, width, is_signed)
    least = -(1 << width - 1) if is_signed else 0
    return (least, least + (1 << width) - 1) if found is None else (found.low, found.high)


def possible_bits(x: Sum, width: int) -> int:
    """The bits that may be set."""
    found = exact(x, width, False)
    if found is None:
        return -x.alignment & (1 << width) - 1
    coarse = -x.alignment & (1 << found.high.bit_length()) - 1
    disjoint = found.constant
    for atom, factor in found.terms.items():
        is_shift = factor >= 0 and factor.bit_count() <= 1
        if not (isinstance(atom, Word) and is_shift) or disjoint & atom.bits * factor:
            return coarse
        disjoint |= atom.bits * factor
    return coarse & disjoint if disjoint >= 0 else coarse


def truncate(x: Sum) -> Sum:
    """For a use that needs only the low 32 bits, and not the range."""
    return x.wrapping or x


def add(b: MachineBuilder, x: Sum, y: Sum, width: int) -> Sum:
    if not x.terms or not y.terms:
        return x.plus(y.constant) if x.terms else y.plus(x.constant)
    terms = x.terms.copy()
    for atom, factor in y.terms.items():
        terms[atom] = terms.get(atom, 0) + factor
        if terms[atom] == 0:
            del terms[atom]
    total = Sum(terms, x.constant + y.constant, x.low + y.low, x.high + y.high)
    if len(terms) < len(x.terms) + len(y.terms):  # terms that cancel narrow the range
        return of_terms(terms, total.constant).within(total.low, total.high)
    if len(terms) <= _MAX_TERMS:
        return total
    lanes, uniform = split(total)
    return add(b, _collapse(b, lanes, width), _collapse(b, uniform, width), width).plus(total.constant)


def _collapse(b: MachineBuilder, x: Sum, width: int) -> Sum:
    if x.high - x.low > ONES:
        return _in_registers(b, x, width)
    return of_dword(b, dword(b, x.plus(-x.low))).plus(x.low)


def subtract(b: MachineBuilder, x: Sum, y: Sum, width: int) -> Sum:
    return add(b, x, scale(y, -1, width), width)


def scale(x: Sum, factor: int, width: int) -> Sum:
    factor = dwords.signed(factor, width)
    if factor == 1:
        return x
    low, high = sorted((x.low * factor, x.high * factor))
    terms = {atom: old * factor for atom, old in x.terms.items() if factor}
    if max(-low, high) >> 2 * width:  # keep the numbers from growing without end
        wrapped = {atom: dwords.signed(new, width) for atom, new in terms.items() if new % (1 << width)}
        return of_terms(wrapped, dwords.signed(x.constant * factor, width))
    return Sum(terms, x.constant * factor, low, high)


def multiply(b: MachineBuilder, x: Sum, y: Sum, width: int) -> Sum:
    if not x.terms or not y.terms:
        return scale(x, y.constant, width) if x.terms else scale(y, x.constant, width)
    if x.is_uniform:
        x, y = y, x
    if y.is_uniform and not x.is_uniform:  # as in (row + 4) * stride, where rows share the lane's product
        lanes, uniform = split(x)
        if lanes.low >= 0 and uniform.low + x.constant >= 0:
            rest = multiply(b, uniform.plus(x.constant), y, width)
            return add(b, _product(b, lanes, y, width), rest, width)
    return _product(b, x, y, width)


def _product(b: MachineBuilder, x: Sum, y: Sum, width: int) -> Sum:
    if width <= 32:
        return of_dword(b, dwords.multiply(b, dword(b, x), dword(b, y)))
    return of_pair(b, pairs.multiply(b, pair(b, x), pair(b, y)))


def split(x: Sum) -> tuple[Sum, Sum]:
    """The terms that vary by lane, and those that do not. Neither has the constant."""
    lanes: Terms = {}
    uniform: Terms = {}
    for atom, factor in x.terms.items():
        (uniform if is_scalar(atom) else lanes)[atom] = factor
    return of_terms(lanes), of_terms(uniform)


def with_invariants_added(b: MachineBuilder, x: Sum, width: int) -> Sum:
    """Adds up outside the current loop all that does not change in it: for a sum unlike most others."""
    moving = {atom: factor for atom, factor in x.terms.items() if _rank((atom, factor))[0] >= b.depth}
    fixed = {atom: factor for atom, factor in x.terms.items() if atom not in moving}
    if not moving or not fixed:
        return x
    return add(b, _in_registers(b, of_terms(fixed, x.constant), width), of_terms(moving), width)


def _in_registers(b: MachineBuilder, x: Sum, width: int) -> Sum:
    return of_pair(b, pair(b, x)) if width == 64 else of_dword(b, dword(b, x))


def divide_terms(x: Sum, divisor: int) -> tuple[Sum, Sum]:
    """`quotient` and `rest` such that `x == quotient * divisor + rest`, with no instruction emitted."""
    whole = {atom: factor // divisor for atom, factor in x.terms.items() if factor % divisor == 0}
    rest = {atom: factor for atom, factor in x.terms.items() if factor % divisor}
    return of_terms(whole, x.constant // divisor), of_terms(rest, x.constant % divisor)


def _in_order(x: Sum, width: int) -> tuple[list[tuple[Atom, int]], list[tuple[Atom, int]]]:
    """The lanes' terms and the uniform ones, those from outside loops first."""
    terms = [(atom, dwords.signed(factor, width)) for atom, factor in x.terms.items()]
    if len(terms) > 1:
        terms.sort(key=_rank)
    return [term for term in terms if not is_scalar(term[0])], [term for term in terms if is_scalar(term[0])]


def _rank(term: tuple[Atom, int]) -> tuple[int, bool, int]:
    atom, factor = term
    words = [word for word in ((atom,) if isinstance(atom, Word) else atom) if isinstance(word, Word)]
    return max(word.depth for word in words), factor < 0, words[0].serial


def dword(b: MachineBuilder, x: Sum) -> Dword:
    """The low 32 bits."""
    if not x.terms:
        return x.constant & ONES
    if x.constant == 0 and len(x.terms) == 1:
        ((atom, factor),) = x.terms.items()
        if factor == 1:
            return _low(atom)
    key = x.constant, *x.terms.items()
    if (known := b.totals.get(key)) is not None and known.scope.open:
        return known
    lanes, uniform = _in_order(x, 32)
    last = x.constant & ONES if lanes and uniform and x.constant & ONES in INLINE else 0  # for v_add3_u32
    total = _add_dwords(b, x.constant - last & ONES, uniform)
    total = dwords.add(b, _add_dwords(b, total, lanes), last)
    certain = of_terms(x.terms, x.constant)  # the sum's own range may rest on an op's promise not to wrap
    if isinstance(total, Word) and certain.fits(0, ONES):
        total = dwords.bounded(total, certain.high, -x.alignment)
    if isinstance(total, Word):
        b.totals[key] = total
    return total


def _add_dwords(b: MachineBuilder, rest: Dword, terms: list[tuple[Atom, int]]) -> Dword:
    """Adds `rest` last, so that sums which differ only in it share the work."""
    total: Dword = 0
    for atom, factor in terms:
        part = dwords.multiply(b, _low(atom), abs(factor))
        if factor < 0 and total == 0 and dwords.depth(rest) <= dwords.depth(part):
            total, rest = rest, 0
        total = dwords.subtract(b, total, part) if factor < 0 else dwords.add(b, total, part)
    return dwords.add(b, total, rest)


def pair(b: MachineBuilder, x: Sum) -> Pair:
    x = exact(x, 64, True) or x
    if not x.terms:
        return pairs.constant(x.constant)
    if x.fits(0, ONES):
        return dword(b, x), 0
    if x.fits(-SIGN, SIGN - 1):
        return pairs.sign_extend(b, dword(b, x))
    lanes, uniform = _in_order(x, 64)
    return _add_pairs(b, _add_pairs(b, pairs.constant(x.constant), uniform), lanes)


def _add_pairs(b: MachineBuilder, rest: Pair, terms: list[tuple[Atom, int]]) -> Pair:
    small = of_terms({atom: factor for atom, factor in terms if of_terms({atom: factor}).fits(0, ONES)})
    total: Pair = (0, 0)
    if len(small.terms) > 1 and small.fits(0, ONES):
        rest = pairs.add(b, (dword(b, small), 0), rest)
        terms = [term for term in terms if term[0] not in small.terms]
    for atom, factor in terms:
        part = pairs.multiply(b, (atom, 0) if isinstance(atom, Word) else atom, pairs.constant(abs(factor)))
        if factor < 0 and total == (0, 0):
            total, rest = rest, total
        total = pairs.subtract(b, total, part) if factor < 0 else pairs.add(b, total, part)
    return pairs.add(b, total, rest)
