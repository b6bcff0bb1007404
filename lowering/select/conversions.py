"""Conversions between floats, with or without an E8M0 scale. The MX formats go several elements at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from wavec.lowering.select import dwords, elements, formats
from wavec.lowering.select.builder import Dword, V
from wavec.lowering.select.elements import Element
from wavec.lowering.select.formats import E8M0, NEAREST_EVEN, TOWARD_ZERO, UNIT_SCALE
from wavec.lowering.select.kernel_ir import OpNode
from wavec.lowering.select.reals import Real, constant
from wavec.lowering.select.selector import Packed, Selected, Selector, lowers
from wavec.lowering.select.types import Type

# The assembler's names, in gfx950's scaled conversions.
_MX_NAMES = {"f4E2M1FN": "fp4", "f6E2M3FN": "fp6", "f6E3M2FN": "bf6", **formats.NATIVE_FP8[4]}
_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_BFLOAT16 = Type("bf16", 16, is_float=True)
_SIX_BIT_GROUP = 32
_FEWEST_SIXES = 8  # for which padding a group costs less than rounding in software

_Scale = tuple[Dword, int]  # a dword, and how many bits up in it the E8M0 byte lies
_UNSCALED: _Scale = UNIT_SCALE, 0
_GroupConversion = Callable[[Sequence[Element], _Scale], Sequence[Element]]


class _Conversion(NamedTuple):
    b: Selector
    source: Type
    result: Type
    divides: bool  # by the scale
    rounding: int
    no_nans: bool

    def grouping(self) -> tuple[int, _GroupConversion] | None:
        """How many elements of one scale can be converted together, and how."""
        widens = self.source.name in _MX_NAMES and self.result.width in (16, 32) and not self.divides
        narrows = self.result.name in _MX_NAMES and self.source.width in (16, 32)
        if self.b.generation < 4 or self.rounding != NEAREST_EVEN:
            return (4, self.look_up) if widens and self.source.width == 4 else None
        if widens:
            return (_SIX_BIT_GROUP, self.widen_sixes) if self.source.width == 6 else (2, self.widen_pair)
        if narrows and (self.divides or self.result.width < 8):
            return (_SIX_BIT_GROUP, self.narrow_sixes) if self.result.width == 6 else (2, self.narrow_pair)
        return None

    def factor(self, scale: _Scale) -> Real:
        if scale == _UNSCALED:
            return constant(self.b, 1.0, wide=False)
        code = dwords.field(self.b, *scale, 8)
        # The reciprocal's code is 254 less the scale's, which leaves NaN as it is.
        return formats.read(self.b, dwords.subtract(self.b, 254, code) if self.divides else code, E8M0)

    def single(self, element: Element, scale: _Scale) -> Element:
        x = formats.read(self.b, element, self.source)
        if scale == _UNSCALED:
            return self.rounded(x, self.result)
        if x.wide or self.result.width == 64:
            return self.rounded(x.widened() * self.factor(scale).widened(), self.result)
        if self.source.width == 8 and self.result.name == "bf16" and self.rounding == NEAREST_EVEN:
            # Only a subnormal result is inexact. So much lower, float32's last place is that of bfloat16.
            return self.rounded(x * 2.0**-16 * self.factor(scale) * 2.0**16, self.result)
        return self.rounded(x * self.factor(scale), self.result)

    def rounded(self, x: Real, result: Type) -> Element:
        if self.source.width <= 8 and result.name == "bf16" and self.rounding == NEAREST_EVEN:
            return formats.write(x, result, TOWARD_ZERO, no_nans=True)  # bfloat16 holds it exactly
        return formats.write(x, result, self.rounding, self.no_nans)

    def exponent_word(self, scale: _Scale) -> Dword:
        """The instructions take a scale from the exponent of a float32, and ignore its other bits."""
        word, offset = scale
        if offset > 23:
            return dwords.shift_right(self.b, word, offset - 23)
        return dwords.shift_left(self.b, word, 23 - offset)

    def widened(
        self, kind: str, codes: Sequence[Dword], scale: _Scale, count: int, select: int = 0
    ) -> Sequence[Element]:
        name = f"v_cvt_scalef32_{kind}_{self.result.name}_{_MX_NAMES[self.source.name]}"
        modifiers = f"op_sel:[{select & 1},{select >> 1},0]" if select else ""
        shape, sources = ((V, count * self.result.width // 32),), (tuple(codes), self.exponent_word(scale))
        words = self.b.valu_into(shape, name, sources, modifiers=modifiers)
        return elements.unpack(self.b, words, self.result.width, count)

    def widen_pair(self, pair: Sequence[Element], scale: _Scale) -> Sequence[Element]:
        word, offset = self.adjacent(pair)
        return self.widened("pk", [word], scale, 2, offset // (2 * self.source.width))

    def widen_sixes(self, codes: Sequence[Element], scale: _Scale) -> Sequence[Element]:
        return self.widened("pk32", elements.pack(self.b, codes, 6), scale, _SIX_BIT_GROUP)

    def adjacent(self, codes: Sequence[Element]) -> tuple[Dword, int]:
        """A dword in which some elements lie side by side, and their aligned offset in it."""
        places, width = [elements.locate(self.b, code) for code in codes], self.source.width
        word, offset = places[0]
        in_place = places == [(word, offset + width * index) for index in range(len(codes))]
        if in_place and offset % (width * len(codes)) == 0:
            return word, offset
        return elements.pack(self.b, codes, width)[0], 0

    def floats(self, values: Sequence[Element]) -> tuple[Dword, ...]:
        return tuple(formats.read(self.b, value, self.source).top for value in values)

    def narrow_pair(self, pair: Sequence[Element], scale: _Scale) -> Sequence[Element]:
        name = f"v_cvt_scalef32_pk_{_MX_NAMES[self.result.name]}_f32"
        word = self.b.valu(name, *self.floats(pair), self.exponent_word(scale))
        return elements.unpack(self.b, [word], self.result.width, 2)

    def narrow_sixes(self, values: Sequence[Element], scale: _Scale) -> Sequence[Element]:
        return elements.unpack(self.b, self.packed_sixes(values, scale), 6, len(values))

    def packed_sixes(self, values: Sequence[Element], scale: _Scale) -> Sequence[Dword]:
        """Zeros fill up the group. From bfloat16, that takes half as many registers."""
        b, code, padding = self.b, _MX_NAMES[self.result.name], _SIX_BIT_GROUP - len(values)
        sources: tuple[tuple[Dword, ...], ...]
        if self.source.name == "bf16":
            name, sources = f"pk32_{code}_bf16", (tuple(elements.pack(b, [*values, *[0] * padding], 16)),)
        else:
            numbers = self.floats(values) + (0,) * padding
            name, sources = f"2xpk16_{code}_f32", (numbers[::2], numbers[1::2])
        words = b.valu_into(((V, 6),), f"v_cvt_scalef32_{name}", (*sources, self.exponent_word(scale)))
        return words[: -(-len(values) * 6 // 32)]

    def look_up(self, codes: Sequence[Element], scale: _Scale) -> Sequence[Element]:
        """Four FP4 codes index tables of the low and the high bytes of a scale's eight 16-bit magnitudes."""
        b, half = self.b, self.result if self.result.width == 16 else _BFLOAT16
        permute, (word, offset) = partial(b.valu, "v_perm_b32"), self.one_to_a_byte(codes)
        indices = dwords.and_(b, dwords.shift_right(b, word, offset), 0x07070707)
        low, high = (permute(table[1], table[0], indices) for table in self.tables(scale, half))
        high = b.valu("v_and_or_b32", dwords.shift_left(b, word, 4 - offset), 0x80808080, high)
        halves = elements.unpack(b, [permute(high, low, 0x05010400), permute(high, low, 0x07030602)], 16, 4)
        return halves if half is self.result else [formats.read(b, each, half).top for each in halves]

    def one_to_a_byte(self, codes: Sequence[Element]) -> tuple[Dword, int]:
        """A dword with one of four FP4 codes in each byte, and their offset there."""
        b, (word, offset) = self.b, elements.locate(self.b, codes[0])
        if [elements.locate(b, code) for code in codes] == [(word, offset + 8 * at) for at in range(4)]:
            return word, offset
        word, offset = self.adjacent(codes)
        selector = 0x05010400 + 0x01010101 * offset // 8
        return b.valu("v_perm_b32", dwords.shift_right(b, word, 4), word, selector), 0

    def tables(self, scale: _Scale, half: Type) -> list[list[Dword]]:
        b = self.b
        if scale == _UNSCALED:
            codes = [formats.encode(size, half.name) for size in _FP4_MAGNITUDES]
            return [elements.pack(b, [code >> shift & 0xFF for code in codes], 8) for shift in (0, 8)]
        factor = self.factor(scale)
        entries = [self.rounded(factor if size == 1 else factor * size, half) for size in _FP4_MAGNITUDES]
        pairs = elements.pack(b, entries, 16)
        return [
            [b.valu("v_perm_b32", odd, even, selector) for even, odd in (pairs[:2], pairs[2:])]
            for selector in (0x06040200, 0x07050301)
        ]


@lowers("arith.extf", "arith.truncf", "arith.convertf", "arith.scaling_extf", "arith.scaling_truncf")
def _convert(b: Selector, node: OpNode) -> Selected:
    source, divides = node.operands[0], node.name == "arith.scaling_truncf"
    rounding, no_nans = node.number("roundingmode"), "nnan" in b.flags(node)
    conversion = _Conversion(b, source.type, node.result.type, divides, rounding, no_nans)
    values, scales = b.elements(source), _scales(b, node)
    if grouping := conversion.grouping():
        size, convert = grouping
        starts = range(0, len(values), size)
        if all(scales[start : start + size] == [scales[start]] * size for start in starts):
            return [each for start in starts for each in convert(values[start : start + size], scales[start])]
        is_part = _FEWEST_SIXES <= len(values) < size and scales == [scales[0]] * len(values)
        if is_part and convert == conversion.narrow_sixes:
            return Packed(conversion.packed_sixes(values, scales[0]))
    return list(map(conversion.single, values, scales))


def _scales(b: Selector, node: OpNode) -> list[_Scale]:
    if len(node.operands) == 1:
        return [_UNSCALED] * node.result.type.count
    kind, codes = node.operands[1].type, b.elements(node.operands[1])
    if kind.name != E8M0.name:
        codes = [formats.write(formats.read(b, scale, kind), E8M0) for scale in codes]
    return [elements.locate(b, code) for code in codes]
