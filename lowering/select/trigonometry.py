"""Circular functions and their inverses, for arguments of any size."""

import math

from wavec.lowering.select import booleans, dwords, reals
from wavec.lowering.select.builder import ONES, SIGN, Dword, V
from wavec.lowering.select.exponentials import polynomial, sqrt
from wavec.lowering.select.reals import Real


def _quarter_turns(x: Real) -> tuple[Dword, Real]:
    """Splits a float64 angle into quarter turns and the rest, with as many digits of 2/π as it needs."""
    b = x.b
    digits = [b.valu_into(((V, 2),), "v_trig_preop_f64", (x.value, segment)) for segment in range(3)]
    first, second, third = (Real(b, (low, high)) for low, high in digits)
    x = x.scaled(booleans.select(b, x.compare("ge", 2.0**945), -128 & ONES, 0))  # the digits make up for this
    head, middle = x * first, x * second
    head_error, middle_error = x.fma(first, -head), x.fma(second, -middle)
    head = (head * 0.25).apply("rndne").fma(-4.0, head)
    carried = middle.apply("rndne")
    middle = middle - carried
    turns = (head + head_error + middle).apply("rndne")
    rest = head - turns + head_error + middle + x.fma(third, middle_error)  # exact until the digits cancel
    return (turns + carried).to_dword(), rest * (math.pi / 2)


def sin_cos(x: Real) -> tuple[Real, Real]:
    b, terms = x.b, 9 if x.wide else 5
    turns, angle = _quarter_turns(abs(x).widened())
    angle = (angle if x.wide else angle.narrowed()).unless(abs(x) < 0.75, abs(x))
    square = angle * angle
    sine = polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, terms)]).fma(
        square * angle, angle
    )
    cosine = polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(terms + 1)])
    odd = booleans.of_bit(b, turns)

    def signed(value: Real, flip: Dword) -> Real:
        return value.with_top(dwords.xor(b, value.top, dwords.and_(b, flip, SIGN)))

    return (
        signed(sine.unless(odd, cosine), dwords.xor(b, dwords.shift_left(b, turns, 30), x.top)),
        signed(cosine.unless(odd, sine), dwords.shift_left(b, dwords.add(b, turns, 1), 30)),
    )


def atan2(y: Real, x: Real) -> Real:
    b, steep = x.b, abs(y) > abs(x)
    ratio = abs(y).unless(steep, abs(x)) / abs(x).unless(steep, abs(y))
    ratio = ratio.unless(abs(x).compare("eq", abs(y)), x.like(1.0).unless(y.is_in(reals.ZERO), 0.0))
    turned = ratio > math.sqrt(2) - 1  # by an eighth of a circle, to where the series is short
    ratio = ratio.unless(turned, (ratio - 1.0) / (ratio + 1.0))
    square = ratio * ratio
    series = polynomial(square, [(-1) ** n / (2 * n + 1) for n in range(1, 21 if x.wide else 9)])
    angle = series.fma(square * ratio, ratio) + x.like(0.0).unless(turned, math.pi / 4)
    angle = angle.unless(steep, math.pi / 2 - angle)
    return angle.unless(booleans.compare(b, "lt", "i32", x.top, 0), math.pi - angle).with_sign_of(y)


def _other_side(x: Real) -> Real:
    return sqrt((1.0 - x) * (x + 1.0))


def asin(x: Real) -> Real:
    return atan2(x, _other_side(x))


def acos(x: Real) -> Real:
    return atan2(_other_side(x), x)
