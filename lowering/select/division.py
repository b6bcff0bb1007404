"""Integer division, for which the hardware has no instruction."""

from wavec.lowering.select import booleans, dwords, pairs, reals, sums
from wavec.lowering.select.builder import ONES, Dword, MachineBuilder, Pair, Word, is_scalar
from wavec.lowering.select.sums import Sum


def shift_right(b: MachineBuilder, x: Sum, amount: int, width: int, is_signed: bool) -> Sum:
    whole = sums.ZERO
    found = sums.exact(x, width, is_signed)
    if found is not None:
        quotient, rest = sums.divide_terms(found, 1 << amount)
        if rest.low >> amount == rest.high >> amount:
            return quotient.plus(rest.low >> amount).within(found.low >> amount, found.high >> amount)
        if rest.fits(0, ONES):
            whole, x, is_signed = quotient, rest, False
    if width == 64:
        shifted = sums.of_pair(b, pairs.shift_right(b, sums.pair(b, x), amount, is_signed))
    else:
        shift = dwords.shift_right_signed if is_signed else dwords.shift_right
        shifted = sums.of_dword(b, shift(b, sums.dword(b, x), amount))
    return sums.add(b, whole, shifted, width)


def modulo_power_of_two(b: MachineBuilder, x: Sum, modulus: int) -> Sum:
    _, rest = sums.divide_terms(x, modulus)
    if rest.fits(0, modulus - 1):
        return rest
    if modulus <= 1 << 32:
        return sums.of_dword(b, dwords.and_(b, sums.dword(b, rest), modulus - 1))
    low, high = sums.pair(b, rest)
    return sums.of_pair(b, (low, dwords.and_(b, high, modulus - 1 >> 32)))


def divide(b: MachineBuilder, kind: str, x: Sum, y: Sum, width: int, is_signed: bool) -> Sum:
    """`kind` is `truncate`, `floor` or `ceiling` for a quotient, or `remainder` for C's."""
    power = y.constant if not y.terms and y.constant > 0 and y.constant.bit_count() == 1 else 0
    if kind == "floor" and 0 < power < 1 << width - 1:
        return shift_right(b, x, power.bit_length() - 1, width, is_signed)
    signs = [_sign(b, side, width) if is_signed else 0 for side in (x, y)]
    magnitudes = [_magnitude(b, side, sign, width) for side, sign in zip((x, y), signs, strict=True)]
    quotient, remainder = _divide_unsigned(b, magnitudes[0], magnitudes[1], width)
    if kind == "remainder":
        return _with_sign(b, remainder, signs[0], width)
    negative = dwords.xor(b, signs[0], signs[1])
    away = {"truncate": 0, "floor": negative, "ceiling": dwords.xor(b, negative, ONES)}[kind]
    if away != 0:
        low, high = sums.pair(b, remainder) if width == 64 else (sums.dword(b, remainder), 0)
        inexact = dwords.extreme(b, "min_u32", dwords.or_(b, low, high), 1)
        quotient = sums.add(b, quotient, sums.of_dword(b, dwords.and_(b, inexact, away)), width)
    return _with_sign(b, quotient, negative, width)


def _sign(b: MachineBuilder, x: Sum, width: int) -> Dword:
    """All ones for a negative number, else zero."""
    low, high = sums.value_range(x, width, True)
    if low >= 0 or high < 0:
        return 0 if low >= 0 else ONES
    return dwords.shift_right_signed(b, sums.pair(b, x)[1] if width == 64 else sums.dword(b, x), 31)


def _magnitude(b: MachineBuilder, x: Sum, sign: Dword, width: int) -> Sum:
    if sign == 0:
        return x
    magnitude = _with_sign(b, x, sign, width)
    narrow = width == 64 and max(map(abs, sums.value_range(x, 64, True))) <= ONES
    return sums.of_dword(b, sums.dword(b, magnitude)) if narrow else magnitude


def _with_sign(b: MachineBuilder, x: Sum, sign: Dword, width: int) -> Sum:
    if isinstance(sign, int):
        return sums.scale(x, -1 if sign else 1, width)
    if width == 32:
        return sums.of_dword(b, dwords.subtract(b, dwords.xor(b, sums.dword(b, x), sign), sign))
    low, high = (dwords.xor(b, half, sign) for half in sums.pair(b, x))
    result = pairs.subtract(b, (low, high), (sign, sign))
    return sums.of_pair(b, pairs.sign_extend(b, result[0]) if x.fits(0, ONES >> 1) else result)


def _divide_unsigned(b: MachineBuilder, x: Sum, y: Sum, width: int) -> tuple[Sum, Sum]:
    divisor = 0 if y.terms else y.constant % (1 << width)
    if divisor.bit_count() == 1:
        return shift_right(b, x, divisor.bit_length() - 1, width, False), modulo_power_of_two(b, x, divisor)
    if sums.value_range(x, width, False)[1] < sums.value_range(y, width, False)[0]:
        return sums.ZERO, x
    if any(sums.value_range(side, width, False)[1] > ONES for side in (x, y)):
        wide_quotient, wide_remainder = _divide_pairs(b, sums.pair(b, x), sums.pair(b, y))
        if 0 < divisor <= ONES:
            return sums.of_pair(b, wide_quotient), sums.of_dword(b, wide_remainder[0]).within(0, divisor - 1)
        return sums.of_pair(b, wide_quotient), sums.of_pair(b, wide_remainder)
    dividend, by = sums.dword(b, x), sums.dword(b, y)
    quotient = _divide_by_constant(b, dividend, divisor) if divisor else _divide_dwords(b, dividend, by)
    if isinstance(quotient, Word):
        quotient = b.sgpr(quotient) if quotient.uniform else quotient
        quotient = dwords.bounded(quotient, dwords.limit(dividend) // (divisor or 1))
    remainder = dwords.subtract(b, dividend, dwords.multiply(b, quotient, by))
    if divisor and isinstance(remainder, Word):
        remainder = dwords.bounded(remainder, divisor - 1)
    return sums.of_dword(b, quotient), sums.of_dword(b, remainder)


def _divide_by_constant(b: MachineBuilder, x: Dword, divisor: int) -> Dword:
    """Multiplies by a reciprocal rounded up, whose error is too small to reach the next integer."""
    for shift in range(32 + divisor.bit_length()):
        factor = -(-(1 << shift) // divisor)
        if (factor * divisor - (1 << shift)) * dwords.limit(x) < 1 << shift:
            if factor * dwords.limit(x) <= ONES and shift < 32:
                return dwords.shift_right(b, dwords.multiply(b, x, factor), shift)
            if factor <= ONES and shift >= 32:
                return dwords.shift_right(b, dwords.multiply_high(b, x, factor), shift - 32)
    # The reciprocal needs 33 bits. Its top bit adds `x`, in halves so that nothing overflows.
    shift = divisor.bit_length()
    partial = dwords.multiply_high(b, x, (1 << 32 + shift) // divisor + 1 & ONES)
    half = dwords.add(b, dwords.shift_right(b, dwords.subtract(b, x, partial), 1), partial)
    return dwords.shift_right(b, half, shift - 1)


def _divide_dwords(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    """Multiplies by a float64 reciprocal, whose excess is too small to reach the next integer.

    The hardware's is good to 23 bits. One Newton step makes that 46, and adds an excess of 2**-34.
    """
    divisor = reals.from_pair(b, (y, 0), is_signed=False)
    rough = divisor.apply("rcp")
    inverse = (-divisor).fma(rough, 1 + 2.0**-34).fma(rough, rough)
    if not (is_scalar(x) and is_scalar(y) and dwords.depth(x) > dwords.depth(y)):
        return (reals.from_pair(b, (x, 0), is_signed=False) * inverse).to_dword(is_signed=False)
    # A loop keeps to the scalar unit. With 32 bits of the reciprocal, the quotient is at most 1 short.
    quotient = dwords.multiply_high(b, x, b.sgpr((inverse * 2.0**32).to_dword(is_signed=False)))
    short = booleans.compare(b, "ge", "u32", dwords.subtract(b, x, dwords.multiply(b, quotient, y)), y)
    return booleans.select(b, short, dwords.add(b, quotient, 1), quotient)


def _divide_pairs(b: MachineBuilder, x: Pair, y: Pair) -> tuple[Pair, Pair]:
    """Two float64 estimates, each a little low and good to 48 bits, leave the quotient at most 1 short."""
    if isinstance(y[0], int) and isinstance(y[1], int) and pairs.limit(y):
        inverse = reals.constant(b, (1 - 2.0**-49) / pairs.limit(y), wide=True)
    else:
        inverse = reals.from_pair(b, y, is_signed=False).reciprocal() * (1 - 2.0**-49)
    quotient: Pair = (0, 0)
    remainder = x
    for _ in range(2):
        estimate = (reals.from_pair(b, remainder, is_signed=False) * inverse).to_pair(is_signed=False)
        step = sums.pair(b, sums.of_pair(b, estimate))
        quotient = pairs.add(b, quotient, step)
        remainder = pairs.subtract(b, remainder, pairs.multiply(b, step, y))
    short = booleans.compare_pairs(b, "ge", False, remainder, y)
    return (
        booleans.select_pair(b, short, pairs.add(b, quotient, (1, 0)), quotient),
        booleans.select_pair(b, short, pairs.subtract(b, remainder, y), remainder),
    )
