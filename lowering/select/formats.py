"""Floating-point formats, and conversions between them and float32."""

import math
from dataclasses import dataclass

from wavec.errors import CompileError
from wavec.lowering.select import booleans, dwords, elements
from wavec.lowering.select.builder import SIGN, Dword, MachineBuilder, Word
from wavec.lowering.select.elements import Element, Field, Rounded
from wavec.lowering.select.reals import Real
from wavec.lowering.select.types import Type

NEAREST_EVEN, DOWNWARD, UPWARD, TOWARD_ZERO, NEAREST_AWAY = range(5)  # MLIR's numbers
_QUIET_NAN = 0x7FC00000
E8M0 = Type("f8E8M0FNU", 8, is_float=True)
UNIT_SCALE = 127  # E8M0's code for 1


@dataclass(frozen=True)
class Format:
    exponent: int  # bits
    mantissa: int
    bias: int
    specials: str  # "ieee"; "fn": all ones is NaN; "fnuz": minus zero is NaN; "": all are numbers

    @property
    def sign(self) -> int:
        return 1 << self.exponent + self.mantissa

    @property
    def largest(self) -> int:
        """The code of the largest finite number."""
        return self.sign - 1 - {"ieee": 1 << self.mantissa, "fn": 1}.get(self.specials, 0)


_FORMATS = {
    "f64": Format(11, 52, 1023, "ieee"),
    "f32": Format(8, 23, 127, "ieee"),
    "bf16": Format(8, 7, 127, "ieee"),
    "f16": Format(5, 10, 15, "ieee"),
    "f8E5M2": Format(5, 2, 15, "ieee"),
    "f8E4M3FN": Format(4, 3, 7, "fn"),
    "f8E5M2FNUZ": Format(5, 2, 16, "fnuz"),
    "f8E4M3FNUZ": Format(4, 3, 8, "fnuz"),
    "f6E3M2FN": Format(3, 2, 3, ""),
    "f6E2M3FN": Format(2, 3, 1, ""),
    "f4E2M1FN": Format(2, 1, 1, ""),
}
# The assembler's name for each 8-bit format that a generation of CDNA has in hardware.
NATIVE_FP8 = {
    2: {},
    3: {"f8E4M3FNUZ": "fp8", "f8E5M2FNUZ": "bf8"},
    4: {"f8E4M3FN": "fp8", "f8E5M2": "bf8"},
}


def format_of(name: str) -> Format:
    if name not in _FORMATS:
        raise CompileError(f"arithmetic on {name} is not supported")
    return _FORMATS[name]


def encode(number: float, name: str) -> int:
    """The code of the nearest number in a format. It must be finite and in range."""
    if name == E8M0.name:
        return round(math.log2(number)) + UNIT_SCALE
    form = format_of(name)
    exponent = max(math.frexp(number)[1] - 1, 1 - form.bias) if number else 1 - form.bias
    code = (exponent + form.bias - 1 << form.mantissa) + round(
        math.ldexp(abs(number), form.mantissa - exponent)
    )
    return code | form.sign if math.copysign(1, number) < 0 else code


def read(b: MachineBuilder, element: Element, source: Type) -> Real:
    """An element as float64 if it is that, else as float32, which holds every narrower format exactly."""
    if source.width == 32:
        return Real(b, elements.as_dword(b, element))
    if source.width == 64:
        return Real(b, elements.as_pair(b, element))
    if isinstance(element, Rounded) and source.name == "bf16":  # rounded straight into the upper half
        return Real(b, b.valu(element.opcode, 0, element.source))
    word, offset = elements.locate(b, element)
    if source.name == "bf16":
        return Real(b, dwords.and_(b, dwords.shift_left(b, word, 16 - offset), 0xFFFF0000))
    native = "f16" if source.name == "f16" else NATIVE_FP8[b.generation].get(source.name)
    if native is None and source.name == "f8E5M2":  # the upper half of a float16
        half = dwords.and_(b, dwords.shift_left(b, word, 8 * (offset % 16 == 0)), 0xFF00FF00)
        word, offset, native = half, offset & 16, "f16"
    if native is None:
        return _decode(b, word, offset, source)
    if native == "f16" and offset == 0:  # FP8 takes SDWA even for byte 0: gfx942's plain form is unreliable
        return Real(b, b.valu("v_cvt_f32_f16", word))
    word_1 = "dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:WORD_1"
    part = word_1 if native == "f16" else f"src0_sel:BYTE_{offset // 8}"
    return Real(b, b.valu(f"v_cvt_f32_{native}_sdwa", word, modifiers=part))


def _decode(b: MachineBuilder, word: Dword, offset: int, source: Type) -> Real:
    if source.name == E8M0.name:
        power = dwords.shift_left(b, dwords.field(b, word, offset, 8), 23)
        x = Real(b, dwords.extreme(b, "max_u32", power, 1 << 22))
        return x.fma(0.0, x)  # infinity becomes NaN
    form = format_of(source.name)
    dropped = 23 - form.mantissa
    # With its sign and mantissa where float32 has them, a number differs from that only in the bias.
    topmost = dwords.shift_left(b, word, 32 - offset - source.width)
    spread = dwords.shift_right_signed(b, topmost, 8 - form.exponent)
    aligned = Real(b, dwords.and_(b, spread, SIGN | form.sign - 1 << dropped))
    value = aligned * 2.0 ** (127 - form.bias)
    if form.specials == "fnuz":
        return value.unless(booleans.compare(b, "eq", "u32", aligned.top, SIGN), Real(b, _QUIET_NAN))
    if form.specials == "fn":
        return value.unless(abs(aligned) > Real(b, form.largest << dropped), Real(b, _QUIET_NAN))
    return value


def write(x: Real, result: Type, rounding: int = NEAREST_EVEN, no_nans: bool = False) -> Element:
    """Rounds to the elements of a type, once."""
    b = x.b
    if result.width == 64:
        return x.widened().value
    if result.width == 32 and (rounding == NEAREST_EVEN or not x.wide):
        return x.narrowed().value
    if result.width == 32 and rounding == TOWARD_ZERO:
        return _narrow_toward_zero(x)
    if x.wide:  # an odd last bit stands for what was cut off, so that rounding again is right
        truncated = _narrow_toward_zero(x)
        inexact = Real(b, truncated).widened().compare("lg", x)
        x = Real(b, booleans.select(b, inexact, dwords.or_(b, truncated, 1), truncated))
    if result.name == "bf16" and rounding not in (DOWNWARD, UPWARD):
        return _to_bfloat16(x, rounding, no_nans)
    if result.name == "f16" and rounding == TOWARD_ZERO:
        return Rounded("v_cvt_pkrtz_f16_f32", x.top)
    if result.name == E8M0.name and rounding in (NEAREST_EVEN, TOWARD_ZERO):  # MLIR takes the exponent's bits
        return dwords.field(b, x.top, 23, 8)
    if rounding != NEAREST_EVEN:
        raise CompileError(f"this rounding mode is not supported for {result.name}")
    packed = f"v_cvt_pk_{NATIVE_FP8[b.generation].get(result.name, result.name)}_f32"
    if b.has(packed):
        return Rounded(packed, x.top)
    return b.valu("v_cvt_f16_f32", x.top) if result.name == "f16" else _round(x, format_of(result.name))


def _narrow_toward_zero(x: Real) -> Dword:
    nearest = x.narrowed()
    return booleans.select(
        x.b, abs(nearest).widened() > abs(x), dwords.subtract(x.b, nearest.top, 1), nearest.top
    )


def _to_bfloat16(x: Real, rounding: int, no_nans: bool) -> Element:
    b = x.b
    if rounding == NEAREST_EVEN and b.has("v_cvt_pk_bf16_f32"):
        return Rounded("v_cvt_pk_bf16_f32", x.top)
    rounded = x.top
    if rounding == NEAREST_EVEN:
        rounded = b.valu("v_add3_u32", x.top, dwords.field(b, x.top, 16, 1), 0x7FFF)
    elif rounding == NEAREST_AWAY:
        rounded = dwords.add(b, x.top, 0x8000)
    # Arithmetic sets a NaN's highest mantissa bit, so cutting its result short leaves a NaN.
    quiet = isinstance(x.top, Word) and x.top.origin[0].endswith("_f32")
    if not no_nans and not (quiet and rounding == TOWARD_ZERO):
        # One instruction in place of a comparison and a select: x / 1 is a quiet NaN if x is any NaN.
        rounded = Real(b, rounded).apply("div_fixup", 1.0, x).top
    return rounded >> 16 if isinstance(rounded, int) else Field(rounded, 16)


def _round(x: Real, form: Format) -> Dword:
    """To nearest even. Too large a number becomes infinite, else NaN, else the largest."""
    b = x.b
    code = (_magnitude_by_lines if form.exponent == 2 else _magnitude_by_bits)(x, form)
    code = dwords.extreme(b, "min_u32", code, form.largest + bool(form.specials))
    if form.specials == "ieee":
        code = booleans.select(b, x.compare("u", x), form.sign - 1, code)
    sign = dwords.shift_left(b, dwords.shift_right(b, x.top, 31), form.exponent + form.mantissa)
    if form.specials == "fnuz":
        sign = booleans.select(b, booleans.compare(b, "eq", "u32", code, 0), 0, sign)
    return dwords.or_(b, code, sign)


def _magnitude_by_bits(x: Real, form: Format) -> Dword:
    b, dropped, magnitude = x.b, 23 - form.mantissa, abs(x)
    carrier = x.like(2.0 ** (dropped + 1 - form.bias))  # its last place is the format's smallest number
    tiny = dwords.subtract(b, (magnitude + carrier).top, carrier.top)
    rebiased = dwords.subtract(b, magnitude.top, (127 - form.bias << 23) - (1 << dropped - 1) + 1)
    normal = dwords.shift_right(b, dwords.add(b, rebiased, dwords.field(b, x.top, dropped, 1)), dropped)
    return booleans.select(b, magnitude < 2.0 ** (1 - form.bias), tiny, normal)


def _magnitude_by_lines(x: Real, form: Format) -> Dword:
    """With two bits of exponent, the code is the least of three linear functions of the magnitude.

    Their coefficients are subnormal, so each FMA rounds to a whole number, whose bits are that integer.
    """
    b, half, steps = x.b, abs(x * 0.5), 1 << form.mantissa
    lines = [half.fma(Real(b, 2 * steps >> binade), Real(b, binade * steps)).top for binade in range(3)]
    return b.valu("v_min3_u32", *lines)
