"""Powers and remainders of floating-point numbers, with C's special cases."""

import math

from wavec.lowering.select import booleans, dwords, exponentials, flow, reals
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import Dword, Words
from wavec.lowering.select.exponentials import LN_2, LN_2_TAIL
from wavec.lowering.select.flow import Slot
from wavec.lowering.select.reals import Real


def _exact_sum(large: Real, small: Real) -> tuple[Real, Real]:
    """A rounded sum, and what the rounding lost."""
    total = large + small
    return total, small - (total - large)


def _wide_power(x: Real, y: Real) -> Real:
    """The logarithm is kept in two parts, since the exponent multiplies its error."""
    exponent, mantissa = exponentials.log_parts(x)
    below, (above, above_error) = mantissa - 1.0, _exact_sum(x.like(1.0), mantissa)
    ratio = below / above
    ratio_error = (-ratio).fma(above_error, (-ratio).fma(above, below)) * above.reciprocal()
    series = (ratio_error + ratio_error).fma(ratio.fma(ratio, 1.0), exponentials.log_series(ratio))
    near, near_error = _exact_sum(ratio + ratio, series)
    far = exponent * LN_2
    head, tail = _exact_sum(far, near)
    tail = tail + exponent.fma(LN_2_TAIL, exponent.fma(LN_2, -far) + near_error)
    product = y * head
    rough = exponentials.exp(product)
    result = rough.fma(y.fma(tail, y.fma(head, -product)), rough)
    return result.unless(rough.is_in(reals.ZERO | reals.INFINITE), rough)


def power(x: Real, y: Real) -> Real:
    b, size = x.b, abs(x)
    if x.wide:
        extreme = x.like(0.0).unless(booleans.combine(b, "xor", size > 1.0, y < 0.0), math.inf)
        result = _wide_power(size, y).unless(x.is_in(reals.ZERO | reals.INFINITE), extreme)
        result = result.unless(x.compare("u", y), math.nan)
    else:
        result = exponentials.exp2(y.widened() * exponentials.log2(size.widened())).narrowed()
    whole = y.apply("trunc").compare("eq", y)
    odd = booleans.combine(b, "and", whole, (y * 0.5).apply("trunc").compare("neq", y * 0.5))
    result = result.unless(booleans.combine(b, "and", size.compare("eq", 1.0), y.compare("o", y)), 1.0)
    result = result.unless(odd, result.with_sign_of(x))
    result = result.unless(
        booleans.combine(b, "and", x.is_in(reals.NEGATIVE), booleans.negate(b, whole)), math.nan
    )
    return result.unless(booleans.combine(b, "or", y.is_in(reals.ZERO), x.compare("eq", 1.0)), 1.0)


def remainder(x: Real, y: Real) -> Real:
    """Exact, as `fmod` is: each iteration takes up to 48 bits off the dividend."""
    b, dividend, divisor = x.b, abs(x).widened(), abs(y).widened()

    def reduce_once(words: Words) -> tuple[tuple[Dword, ...], Bool]:
        rest = Real(b, (words[0], words[1]))
        excess = dwords.subtract(b, dwords.subtract(b, rest.exponent(), divisor.exponent()), 48)
        step = divisor.scaled(dwords.extreme(b, "max_i32", excess, 0))
        rest = (-(rest / step).apply("trunc")).fma(step, rest)
        rest = rest.unless(rest < 0.0, rest + step)
        return rest.dwords, rest.compare("ge", divisor)

    undefined = booleans.combine(
        b, "or", x.is_in(reals.INFINITE | reals.NAN), y.is_in(reals.ZERO | reals.NAN)
    )
    enter = booleans.combine(b, "and", dividend.compare("ge", divisor), booleans.negate(b, undefined))
    low, high = flow.repeat(b, [Slot.LANES] * 2, dividend.dwords, reduce_once, enter=enter, divergent=True)
    rest = Real(b, (low, high))
    return (rest if x.wide else rest.narrowed()).with_sign_of(x).unless(undefined, math.nan)
