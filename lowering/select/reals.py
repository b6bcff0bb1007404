"""float32 and float64 values with Python's operators, each of which emits an instruction."""

import struct
from collections.abc import Sequence

from wavec.lowering.select import booleans, dwords, pairs
from wavec.lowering.select.booleans import Bool, Mask
from wavec.lowering.select.builder import SIGN, Dword, MachineBuilder, Pair, S, V, Word
from wavec.machine.ir import Special

# Bits of v_cmp_class's operand.
NAN, INFINITE, PLUS_INFINITY, NORMAL, ZERO = 0x003, 0x204, 0x200, 0x108, 0x060
NEGATIVE = 0x018  # finite, and not zero


class Real:
    __slots__ = ("b", "top", "value", "wide")

    def __init__(self, b: MachineBuilder, value: Dword | Pair) -> None:
        self.b = b
        self.value = value
        self.wide = isinstance(value, tuple)
        self.top: Dword = value[1] if isinstance(value, tuple) else value  # the dword that holds the sign

    def with_top(self, top: Dword) -> "Real":
        return Real(self.b, (self.value[0], top) if isinstance(self.value, tuple) else top)

    def like(self, other: "Real | float") -> "Real":
        return other if isinstance(other, Real) else constant(self.b, other, self.wide)

    def name(self, stem: str) -> str:
        return f"v_{stem}_f64" if self.wide else f"v_{stem}_f32"

    def apply(self, stem: str, *others: "Real | float", negate: int = 0) -> "Real":
        return instruction(self.name(stem), [self, *map(self.like, others)], self.wide, negate)

    def __add__(self, other: "Real | float") -> "Real":
        return self.apply("add", other)

    def __sub__(self, other: "Real | float") -> "Real":
        return self.apply("add", other, negate=2) if self.wide else self.apply("sub", other)

    def __rsub__(self, other: float) -> "Real":
        return self.like(other) - self

    def __mul__(self, other: "Real | float") -> "Real":
        return self.apply("mul", other)

    def __rtruediv__(self, other: float) -> "Real":
        return self.like(other) / self

    def __neg__(self) -> "Real":
        return self.with_top(dwords.xor(self.b, self.top, SIGN))

    def __abs__(self) -> "Real":
        return self.with_top(dwords.and_(self.b, self.top, SIGN - 1))

    def __lt__(self, other: "Real | float") -> Mask:
        return self.compare("lt", other)

    def __gt__(self, other: "Real | float") -> Mask:
        return self.compare("gt", other)

    def fma(self, factor: "Real | float", addend: "Real | float") -> "Real":
        return self.apply("fma", factor, addend)

    def compare(self, relation: str, other: "Real | float") -> Mask:
        (x, y), negate, absolute = _modified([self, self.like(other)], 0)
        return booleans.vector_compare(self.b, self.name(f"cmp_{relation}"), x, y, negate, absolute)

    def is_in(self, classes: int) -> Mask:
        return booleans.vector_compare(self.b, self.name("cmp_class"), self.value, classes)

    def unless(self, condition: Bool, other: "Real | float") -> "Real":
        """This value, or the other where the condition holds."""
        mine, theirs = self.value, self.like(other).value
        if isinstance(mine, tuple) and isinstance(theirs, tuple):
            return Real(self.b, booleans.select_pair(self.b, condition, theirs, mine))
        return Real(self.b, booleans.select(self.b, condition, self.like(other).top, self.top))

    def with_sign_of(self, other: "Real") -> "Real":
        return self.with_top(self.b.valu("v_bfi_b32", SIGN - 1, self.top, other.top))

    def scaled(self, exponent: Dword) -> "Real":
        return instruction(self.name("ldexp"), [self, Real(self.b, exponent)], self.wide)

    def exponent(self) -> Dword:
        """That of `frexp`: the mantissa lies from 0.5 up to 1."""
        return self.b.valu(self.name("frexp_exp_i32"), self.value)

    def widened(self) -> "Real":
        return self if self.wide else instruction("v_cvt_f64_f32", [self], wide=True)

    def narrowed(self) -> "Real":
        return instruction("v_cvt_f32_f64", [self], wide=False) if self.wide else self

    def to_dword(self, is_signed: bool = True) -> Dword:
        return instruction(self.name("cvt_i32" if is_signed else "cvt_u32"), [self], wide=False).top

    def to_pair(self, is_signed: bool) -> Pair:
        whole = self.widened().apply("trunc")
        high = (whole * 2.0**-32).apply("floor")
        return high.fma(-(2.0**32), whole).to_dword(False), high.to_dword(is_signed)

    def from_dword(self, number: Dword) -> "Real":
        """A signed integer, in this value's precision."""
        return instruction(f"{self.name('cvt')}_i32", [Real(self.b, number)], self.wide)

    def reciprocal(self) -> "Real":
        """Good to about one unit in the last place, for a number of ordinary size."""
        inverse = self.apply("rcp")
        for _ in range(2 if self.wide else 0):
            inverse = (-self).fma(inverse, 1.0).fma(inverse, inverse)
        return inverse

    def __truediv__(self, other: "Real | float") -> "Real":
        """Correctly rounded, by the hardware's sequence for scaling, refining and mending a quotient."""
        b, divisor, size = self.b, self.like(other), 1 + self.wide
        top, bottom = (
            b.vgprs(x.value) if isinstance(x.value, tuple) else b.vgpr(x.value) for x in (self, divisor)
        )
        scaled = [
            b.valu_into(((V, size), (S, 2)), self.name("div_scale"), (x, bottom, top)) for x in (bottom, top)
        ]
        denominator, numerator = (_of_words(b, words[:size]) for words in scaled)
        inverse = denominator.reciprocal()
        if not self.wide:
            inverse = (-denominator).fma(inverse, 1.0).fma(inverse, inverse)
        quotient = numerator * inverse
        if not self.wide:
            quotient = (-denominator).fma(quotient, numerator).fma(inverse, quotient)
        residue = (-denominator).fma(quotient, numerator)
        sources = [b.vgprs(x.dwords) for x in (residue, inverse, quotient)]
        result = b.fresh(V, size, uniform=scaled[0][0].uniform)
        b.emit("s_mov_b64", [Special.VCC], [scaled[1][size:]])
        b.emit(self.name("div_fmas"), [result], sources)
        return _of_words(b, result).apply("div_fixup", Real(b, bottom), Real(b, top))  # type: ignore[arg-type]

    @property
    def dwords(self) -> tuple[Dword, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)


def constant(b: MachineBuilder, number: float, wide: bool) -> Real:
    bits = int.from_bytes(struct.pack("<d" if wide else "<f", number), "little")
    return Real(b, pairs.constant(bits) if wide else bits)


def from_pair(b: MachineBuilder, number: Pair, is_signed: bool) -> Real:
    low = instruction("v_cvt_f64_u32", [Real(b, number[0])], wide=True)
    if number[1] == 0:
        return low
    high = instruction("v_cvt_f64_i32" if is_signed else "v_cvt_f64_u32", [Real(b, number[1])], wide=True)
    return high.fma(2.0**32, low)


def instruction(name: str, operands: list[Real], wide: bool, negate: int = 0) -> Real:
    b = operands[0].b
    if name.endswith(("_i32", "_u32")):
        sources, absolute = tuple(operand.value for operand in operands), 0
    elif "ldexp" in name:
        sources, negate, absolute = _modified(operands[:1], negate)
        sources += (operands[1].value,)
    else:
        sources, negate, absolute = _modified(operands, negate)
    return _of_words(b, b.valu_into(((V, 1 + wide),), name, sources, (), negate, absolute))


def _of_words(b: MachineBuilder, words: Sequence[Word]) -> Real:
    return Real(b, words[0] if len(words) == 1 else (words[0], words[1]))


def _modified(operands: list[Real], negate: int) -> tuple[tuple[Dword | Pair, ...], int, int]:
    """Folds negations and magnitudes into an instruction's source modifiers."""
    sources = []
    absolute = 0
    for index, operand in enumerate(operands):
        top = operand.top
        if isinstance(top, Word) and top.origin[0] == "v_xor_b32" and top.origin[2] == SIGN:
            top, negate = top.origin[1], negate ^ 1 << index
        if isinstance(top, Word) and top.origin[0] == "v_and_b32" and top.origin[2] == SIGN - 1:
            top, absolute = top.origin[1], absolute | 1 << index
        if isinstance(top, int) and negate >> index & 1:
            top, negate = top ^ SIGN, negate ^ 1 << index
        sources.append((operand.value[0], top) if isinstance(operand.value, tuple) else top)
    return tuple(sources), negate, absolute
