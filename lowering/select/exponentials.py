"""Roots, exponentials and logarithms, good to a few units in the last place, denormals included."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest

from wavec.lowering.select import booleans, dwords, reals
from wavec.lowering.select.builder import ONES
from wavec.lowering.select.reals import Real

LOG2_E, LN_2, LOG10_2 = math.log2(math.e), math.log(2), math.log10(2)
LN_2_TAIL = 2.3190468138462996e-17  # what float64 leaves out of ln 2
_ERFC_PIVOT = 3.0


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _head_and_tail(number: float) -> tuple[float, float]:
    """Two positive float32 numbers that add up to a constant."""
    mantissa, exponent = math.frexp(number)
    head = math.ldexp(math.floor(mantissa * 2**24), exponent - 24)
    return head, number - head


def sqrt(x: Real) -> Real:
    """Correctly rounded."""
    b, shift = x.b, 128 if x.wide else 16
    small = x < (2.0**-767 if x.wide else 2.0**-96)
    x = x.scaled(booleans.select(b, small, 2 * shift, 0))
    if x.wide:
        inverse = x.apply("rsq")
        root, half_inverse = x * inverse, inverse * 0.5
        error = (-half_inverse).fma(root, 0.5)
        root, half_inverse = root.fma(error, root), half_inverse.fma(error, half_inverse)
        for _ in range(2):
            root = (-root).fma(root, x).fma(half_inverse, root)
    else:  # the instruction is off by at most one place, so its neighbours are tried
        root = x.apply("sqrt")
        below, above = (Real(b, dwords.add(b, root.top, step)) for step in (ONES, 1))
        too_large, too_small = (-below).fma(root, x).compare("le", 0.0), (-above).fma(root, x) > 0.0
        root = root.unless(too_large, below).unless(too_small, above)
    root = root.scaled(booleans.select(b, small, -shift & ONES, 0))
    return root.unless(x.is_in(reals.ZERO | reals.PLUS_INFINITY), x)


def rsqrt(x: Real) -> Real:
    if x.wide:
        return 1.0 / sqrt(x)
    denormal = abs(x) < 2.0**-126
    root = x.scaled(booleans.select(x.b, denormal, 24, 0)).apply("rsq")
    return root.scaled(booleans.select(x.b, denormal, 12, 0))


def _small_expm1(x: Real) -> Real:
    """For |x| up to ln(2) / 2."""
    series = [1 / math.factorial(power) for power in range(2, 14 if x.wide else 8)]
    return polynomial(x, series).fma(x * x, x)


def _saturate(result: Real, x: Real, low: float, high: float) -> Real:
    return result.unless(x < low, 0.0).unless(x > high, math.inf)


def exp2(x: Real) -> Real:
    if x.wide:
        whole = x.apply("rndne")
        return _saturate((_small_expm1((x - whole) * LN_2) + 1.0).scaled(whole.to_dword()), x, -1080, 1030)
    denormal = x < -126.0  # which the instruction would flush
    return (x + x.like(0.0).unless(denormal, 32.0)).apply("exp") * x.like(1.0).unless(denormal, 2.0**-32)


def exp(x: Real) -> Real:
    if x.wide:
        whole = (x * LOG2_E).apply("rndne")
        rest = whole.fma(-LN_2_TAIL, whole.fma(-LN_2, x))
        return _saturate((_small_expm1(rest) + 1.0).scaled(whole.to_dword()), x, -750, 710)
    head, tail = _head_and_tail(LOG2_E)
    product = x * head
    whole, lost = product.apply("rndne"), x.fma(tail, x.apply("fma", head, product, negate=4))
    return _saturate((product - whole + lost).apply("exp").scaled(whole.to_dword()), x, -104, 89)


def expm1(x: Real) -> Real:
    return (exp(x) - 1.0).unless(abs(x) < LN_2 / 2, _small_expm1(x).with_sign_of(x))


def log_parts(x: Real) -> tuple[Real, Real]:
    """For a finite, positive float64: an exponent, and a mantissa from sqrt(1/2) to sqrt(2)."""
    mantissa = x.apply("frexp_mant")
    low = booleans.select(x.b, mantissa < math.sqrt(0.5), 1, 0)
    return x.from_dword(dwords.subtract(x.b, x.exponent(), low)), mantissa.scaled(low)


def log_series(ratio: Real) -> Real:
    """log((1 + ratio) / (1 - ratio)), less its first term, which is twice the ratio."""
    square = ratio * ratio
    return polynomial(square, [2 / odd for odd in range(3, 27, 2)]) * (square * ratio)


def _wide_logarithm(x: Real, of_two: float, of_e: float) -> Real:
    exponent, mantissa = log_parts(x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = exponent.fma(of_two, ratio.fma(2.0, log_series(ratio)) * of_e)
    result = result.unless(x.is_in(reals.PLUS_INFINITY), x).unless(x.compare("nge", 0.0), math.nan)
    return result.unless(x.is_in(reals.ZERO), -math.inf)


def log2(x: Real) -> Real:
    if x.wide:
        return _wide_logarithm(x, 1.0, LOG2_E)
    denormal = x < 2.0**-126
    return x.scaled(booleans.select(x.b, denormal, 32, 0)).apply("log") - x.like(0.0).unless(denormal, 32.0)


def _times(x: Real, factor: float) -> Real:
    head, tail = _head_and_tail(factor)
    return x.fma(head, x * tail)


def log(x: Real) -> Real:
    return _wide_logarithm(x, LN_2, 1.0) if x.wide else _times(log2(x), LN_2)


def log10(x: Real) -> Real:
    return _wide_logarithm(x, LOG10_2, math.log10(math.e)) if x.wide else _times(log2(x), LOG10_2)


def log1p(x: Real) -> Real:
    """Corrects for what was lost in adding 1."""
    total = x + 1.0
    logarithm = log(total)
    corrected = logarithm + (x - (total - 1.0)) / total
    return corrected.unless(logarithm.is_in(reals.INFINITE), logarithm).with_sign_of(x)


def tanh(x: Real) -> Real:
    grown = expm1(abs(x) * 2.0)
    return (grown / (grown + 2.0)).unless(abs(x) > 20.0, 1.0).with_sign_of(x)


def _half_exp(x: Real) -> Real:
    """exp(x) / 2, even where exp(x) is too large."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def sinh(x: Real) -> Real:
    grown = expm1(abs(x))
    return ((grown + grown / (grown + 1.0)) * 0.5).unless(abs(x) > 22.0, _half_exp(abs(x))).with_sign_of(x)


def cosh(x: Real) -> Real:
    grown = exp(abs(x))
    return ((grown + 1.0 / grown) * 0.5).unless(abs(x) > 22.0, _half_exp(abs(x)))


def _inverse_hyperbolic(x: Real, excess: Real) -> Real:
    """log(1 + excess), which tends to log(2x)."""
    huge = x > 2.0**28
    return log1p(excess.unless(huge, x - 1.0)) + x.like(0.0).unless(huge, LN_2)


def asinh(x: Real) -> Real:
    size = abs(x)
    return _inverse_hyperbolic(size, size + x * x / (sqrt(x.fma(x, 1.0)) + 1.0)).with_sign_of(x)


def acosh(x: Real) -> Real:
    excess = x - 1.0
    return _inverse_hyperbolic(x, excess + sqrt(excess * (x + 1.0))).unless(x < 1.0, math.nan)


def atanh(x: Real) -> Real:
    return (log1p(abs(x) * 2.0 / (1.0 - abs(x))) * 0.5).with_sign_of(x)


def cbrt(x: Real) -> Real:
    """An estimate from the logarithm, then a Newton step."""
    size = abs(x)
    root = exp2(log2(size) * (1 / 3))
    root = (size / (root * root) - root).fma(1 / 3, root)
    return root.with_sign_of(x).unless(x.is_in(reals.ZERO | reals.INFINITE), x)


def _scaled_erfc(x: float) -> float:
    """exp(x²) · erfc(x), by a continued fraction where those two would lose digits."""
    if x < 1:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for level in range(400, 0, -1):
        fraction = x + level / 2 / fraction
    return 1 / math.sqrt(math.pi) / fraction


@cache
def _erfc_coefficients(degree: int) -> list[float]:
    """Of (1 + 2x) · exp(x²) · erfc(x), which is nearly flat, in powers of (x - pivot) / (x + pivot)."""
    count = 4 * degree
    angles = [math.pi * (index + 0.5) / count for index in range(count)]
    arguments = [_ERFC_PIVOT / math.tan(angle / 2) ** 2 for angle in angles]
    excesses = [(1 + 2 * x) * _scaled_erfc(x) - 1.125 for x in arguments]  # small numbers add up more exactly
    coefficients = [1.125] + [0.0] * degree
    previous, chebyshev = [0, 1], [1]
    for order in range(degree + 1):
        samples = (excess * math.cos(order * angle) for excess, angle in zip(excesses, angles, strict=True))
        weight = math.fsum(samples) * (2 if order else 1) / count
        for power, factor in enumerate(chebyshev):
            coefficients[power] += weight * factor
        following = zip_longest([0, *chebyshev], previous, fillvalue=0)
        previous, chebyshev = chebyshev, [2 * shifted - older for shifted, older in following]
    return coefficients


def erfc(x: Real) -> Real:
    size = abs(x).unless(abs(x) > 28.0, 28.0)
    flat = polynomial(
        (size - _ERFC_PIVOT) * (size + _ERFC_PIVOT).reciprocal(), _erfc_coefficients(25 if x.wide else 10)
    )
    square, scaled = size * size, flat * size.fma(2.0, 1.0).reciprocal()
    tail = scaled.fma((-size).fma(size, square), scaled) * exp(-square)  # with the square's rounding undone
    return tail.unless(x < 0.0, 2.0 - tail)


def erf(x: Real) -> Real:
    series = [
        2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1)
        for n in range(18 if x.wide else 10)
    ]
    return (1.0 - erfc(abs(x))).with_sign_of(x).unless(abs(x) < 1.0, polynomial(x * x, series) * x)
