"""The vector ALU's floating-point opcodes."""

import math
from collections.abc import Callable, Iterator

from wavec.emulator.alu.integers import median
from wavec.emulator.alu.lanes import Lanes, clip, first_of, fma, is_nan, maximum, minimum, where
from wavec.emulator.alu.op import Op, uniform

_MANTISSA_BITS = {16: 10, 32: 23, 64: 52}
_SMALLEST_NORMAL = {16: 2.0**-14, 32: 2.0**-126, 64: 2.0**-1022}
_TESTS: dict[tuple[str, str], Callable[[Lanes, Lanes], Lanes]] = {  # by name, and name of the negation
    ("f", "tru"): lambda a, b: a < a,
    ("lt", "nlt"): lambda a, b: a < b,
    ("eq", "neq"): lambda a, b: a == b,
    ("le", "nle"): lambda a, b: a <= b,
    ("gt", "ngt"): lambda a, b: a > b,
    ("lg", "nlg"): lambda a, b: (a < b) | (a > b),
    ("ge", "nge"): lambda a, b: a >= b,
    ("o", "u"): lambda a, b: (a == a) & (b == b),
}


def flush(a: Lanes, size: int = 32) -> Lanes:
    """Turns what is a denormal in a float of `size` bits into a zero of its sign."""
    return where(abs(a) < _SMALLEST_NORMAL[size], a.like(0).call("copysign", a), a)


def exponent(a: Lanes) -> Lanes:
    """The biased exponent."""
    mantissa = _MANTISSA_BITS[a.size]
    return a.field(mantissa, a.size - 1 - mantissa).to("i32")


def power_of_two(n: Lanes) -> Lanes:
    """As an f64, for n from -1022 to 1023."""
    return ((n.to("i64") + 1023) << 52).view("f64")


def _ldexp(a: Lanes, n: Lanes) -> Lanes:
    if a.size < 64:
        return a.to("f64") * power_of_two(clip(n, -400, 400))
    # In three exact steps but for the last, which alone may round.
    last = clip(n, -1022, 1023)
    middle = clip(n - last, -1022, 1023)
    return a * power_of_two(clip(n - last - middle, -1022, 1023)) * power_of_two(middle) * power_of_two(last)


def _frexp(a: Lanes) -> tuple[Lanes, Lanes]:
    wide = a.to("f64")
    tiny = exponent(wide) == 0
    normal = where(tiny, wide * 2.0**64, wide)
    ordinary = (wide != 0) & (abs(wide) < math.inf)
    mantissa = (normal.bits & ~(0x7FF << 52) | 1022 << 52).view("f64")
    return where(ordinary, mantissa, wide), where(ordinary, exponent(normal) - 1022 - where(tiny, 64, 0), 0)


def _exp2(a: Lanes) -> Lanes:
    """By a Taylor series, within 1 ulp, since calling the C library for each lane is many times slower."""
    bounded = where(a < -160, -160, where(a > 160, 160, a))  # NaN stays
    whole = bounded.call("roundeven")
    series = a.like(math.log(2) ** 7 / math.factorial(7))
    for power in reversed(range(7)):
        series = fma(series, bounded - whole, math.log(2) ** power / math.factorial(power))
    exponent = (whole + 1.5 * 2**23).view("i32") - 0x4B400000  # the sum has the integer in its low bits
    low, high = (((half + 127) << 23).view("f32") for half in (exponent >> 1, (exponent + 1) >> 1))
    return series * low * high


def _periodic(name: str) -> Callable[[Lanes], Lanes]:
    """Sine or cosine of an angle in turns."""

    def compute(turns: Lanes) -> Lanes:
        result = ((turns - turns.call("roundeven")).to("f64") * (2 * math.pi)).call(name)
        return where((abs(result) < 1e-15) & (abs(turns) > 0.125), 0, result)  # what rounding pi left

    return compute


def _fract(a: Lanes, size: int) -> Lanes:
    fraction = a - a.call("floor")
    return where(
        fraction >= 1 - 2.0 ** -(_MANTISSA_BITS[size] + 1), 1 - 2.0 ** -(_MANTISSA_BITS[size] + 1), fraction
    )


def _classify(size: int) -> Op:
    mantissa = _MANTISSA_BITS[size]
    infinity = (1 << (size - 1)) - (1 << mantissa)

    def is_in(a: Lanes, classes: Lanes) -> Lanes:
        magnitude = a.field(0, size - 1)
        rank = sum((magnitude >= limit for limit in (1, 1 << mantissa, infinity)), a.like(0))
        number = where(a.field(size - 1, 1) == 1, 5 - rank, 6 + rank)
        return classes.field(where(magnitude > infinity, a.field(mantissa - 1, 1), number), 1) == 1

    return Op(f"mask <- u{size} u32", is_in)


def _division_scale(a: Lanes, denominator: Lanes, numerator: Lanes) -> tuple[Lanes, Lanes]:
    """The manual's text has the signs of two scalings wrong: these are the ones that give a quotient."""
    scale, far, tiny = (2.0**64, 96, 23) if a.size == 32 else (2.0**128, 768, 53)
    smallest = _SMALLEST_NORMAL[a.size]
    huge_quotient = exponent(numerator) - exponent(denominator) >= far
    tiny_quotient = abs(numerator / denominator) < smallest
    tiny_denominator, huge_denominator = abs(denominator) < smallest, abs(denominator) > 1 / smallest
    has_zero = (numerator == 0) | (denominator == 0)
    scaled = first_of(
        (has_zero, math.nan),
        (huge_quotient, where(a == denominator, a * scale, a)),
        (tiny_denominator, a * scale),
        (huge_denominator & tiny_quotient, where(a == denominator, a / scale, a)),
        (huge_denominator, a / scale),
        (tiny_quotient, where(a == numerator, a * scale, a)),
        (exponent(numerator) <= tiny, a * scale),
        otherwise=a,
    )
    return scaled, ~has_zero & (huge_quotient | (tiny_quotient & ~tiny_denominator))


def _division_fma(a: Lanes, b: Lanes, c: Lanes, was_scaled: Lanes) -> Lanes:
    scale = 2.0 ** (2 * a.size)
    result = fma(a.to("f64"), b, c)
    small = result / scale
    if a.size == 64:  # a denormal result is rounded once: what the FMA dropped breaks a tie
        rest, dropped = result - small * scale, fma(a, b, c - result)
        is_tie = abs(rest) == 2.0 ** (128 - 1075)
        small = where(is_tie & (dropped != 0) & ((dropped > 0) == (rest > 0)), (result + rest) / scale, small)
    return where(was_scaled, where(abs(c) >= 2, result * scale, small), result)


def _division_fixup(quotient: Lanes, denominator: Lanes, numerator: Lanes) -> Lanes:
    exact = numerator / denominator
    ordinary = (exact != 0) & (abs(exact) < math.inf)
    return where(ordinary, quotient.call("copysign", exact), exact)


def _two_over_pi(bits: int) -> int:
    """The first bits after the point, by Machin's formula."""
    one = 1 << (bits + 64)

    def arctangent_of_inverse(x: int) -> int:
        return sum((-1) ** n * (one // (x ** (2 * n + 1) * (2 * n + 1))) for n in range(bits // 4))

    return (2 * one << bits) // (16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239))


def _trig_segment(a: Lanes, segment: Lanes) -> Lanes:
    """53 bits of 2/pi, from the place that reducing `a` needs."""
    shift = (segment & 31) * 53 + maximum(exponent(a) - 1077, 0)
    digits = _two_over_pi(1201) << (64 * 20 - 1201)
    words = [digits >> 64 * (19 - n) & (1 << 64) - 1 for n in range(20)]
    high, low = (
        first_of(*(((shift >> 6) + offset == n, word) for n, word in enumerate(words)), otherwise=a.bits & 0)
        for offset in (0, 1)
    )
    return _ldexp(
        (high.call("fshl", low, shift) >> 11).to("f64"), -53 - shift + where(exponent(a) >= 1968, 128, 0)
    )


def _median(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return where(is_nan(a) | is_nan(b) | is_nan(c), minimum(minimum(a, b), c), median(a, b, c))


def _keeping_nan(choose: Callable[[Lanes, Lanes], Lanes]) -> Callable[..., Lanes]:
    return lambda a, b, c: where(is_nan(a) | is_nan(b) | is_nan(c), math.nan, choose(choose(a, b), c))


def _dot(size: int) -> Callable[..., Lanes]:
    def dot(a: list[Lanes], b: list[Lanes], c: Lanes) -> Lanes:
        products = (flush(x, size).to("f64") * flush(y, size) for x, y in zip(a, b, strict=True))
        return flush(sum(products, flush(c).to("f64")))

    return dot


def _of_size(size: int) -> Iterator[tuple[str, Op]]:
    f, n = f"f{size}", "i16" if size == 16 else "i32"
    for (name, negation), test in _TESTS.items():
        yield f"v_cmp_{name}_{f}", Op(f"mask <- {f} {f}", test)
        yield f"v_cmp_{negation}_{f}", Op(f"mask <- {f} {f}", lambda a, b, test=test: ~test(a, b))
    for name, rounding in ("trunc", "trunc"), ("ceil", "ceil"), ("floor", "floor"), ("rndne", "roundeven"):
        yield f"v_{name}_{f}", uniform(f, lambda a, rounding=rounding: a.call(rounding))
    yield f"v_cmp_class_{f}", _classify(size)
    yield f"v_add_{f}", uniform(f, lambda a, b: a + b)
    yield f"v_mul_{f}", uniform(f, lambda a, b: a * b)
    yield f"v_min_{f}", uniform(f, minimum)
    yield f"v_max_{f}", uniform(f, maximum)
    yield f"v_fma_{f}", uniform(f, _half_fma if size == 16 else fma)
    yield f"v_fract_{f}", uniform(f, lambda a: _fract(a, size))
    yield f"v_ldexp_{f}", Op(f"{f} <- {f} {n}", _ldexp)
    yield f"v_frexp_mant_{f}", uniform(f, lambda a: _frexp(a)[0])
    yield f"v_frexp_exp_{n}_{f}", Op(f"{n} <- {f}", lambda a: _frexp(a)[1])
    yield f"v_div_fixup_{f}", uniform(f, _division_fixup)
    yield f"clamp_{f}", uniform(f, lambda a: clip(a, 0, 1))
    roots: dict[str, Callable[[Lanes], Lanes]] = {
        "rcp": lambda a: 1 / a,
        "sqrt": lambda a: a.call("sqrt"),
        "rsq": lambda a: 1 / a.to("f64").call("sqrt"),
    }
    if size < 64:
        roots |= {"exp": _exp2, "log": lambda a: a.call("log2")}
        yield f"v_sin_{f}", uniform(f, _periodic("sin"))
        yield f"v_cos_{f}", uniform(f, _periodic("cos"))
        yield f"v_sub_{f}", uniform(f, lambda a, b: a - b)
        yield f"v_subrev_{f}", uniform(f, lambda a, b: b - a)
        yield f"v_min3_{f}", uniform(f, lambda a, b, c: minimum(minimum(a, b), c))
        yield f"v_max3_{f}", uniform(f, lambda a, b, c: maximum(maximum(a, b), c))
        yield f"v_med3_{f}", uniform(f, _median)
        yield f"v_minimum3_{f}", uniform(f, _keeping_nan(minimum))
        yield f"v_maximum3_{f}", uniform(f, _keeping_nan(maximum))
    if size > 16:
        yield f"v_fmac_{f}", Op(f"{f} <- {f} {f} {f}@dst", fma)
        yield f"v_div_scale_{f}", Op(f"{f} mask <- {f} {f} {f}", _division_scale)
        yield f"v_div_fmas_{f}", Op(f"{f} <- {f} {f} {f} mask@vcc", _division_fma)
    for name, root in roots.items():
        # The f32 forms flush denormals whatever the mode says.
        yield (
            f"v_{name}_{f}",
            uniform(f, (lambda a, root=root: flush(root(flush(a)))) if size == 32 else root),
        )


def _half_fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return fma(a.to("f64"), b, c)


def _unfused(size: int) -> Callable[..., Lanes]:
    """The old multiply-add, which rounds twice and knows no denormals."""

    def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        product = (flush(a, size) * flush(b, size)).to(f"f{size}").to("f32")
        return flush(flush(product, size) + flush(c, size), size)

    return multiply_add


FLOAT_OPS: dict[str, Op] = {
    **{name: op for size in (16, 32, 64) for name, op in _of_size(size)},
    **{f"v_mad_f{size}": uniform(f"f{size}", _unfused(size)) for size in (16, 32)},
    **{f"v_mac_f{n}": Op(f"f{n} <- f{n} f{n} f{n}@dst", _unfused(n)) for n in (16, 32)},
    "v_trig_preop_f64": Op("f64 <- f64 i32", _trig_segment),
    "v_mul_legacy_f32": uniform("f32", lambda a, b: where((a == 0) | (b == 0), 0, a * b)),
    "v_dot2_f32_f16": Op("f32 <- f16x2 f16x2 f32", _dot(16)),
    "v_dot2c_f32_f16": Op("f32 <- f16x2 f16x2 f32@dst", _dot(16)),
    "v_dot2_f32_bf16": Op("f32 <- bf16x2 bf16x2 f32", _dot(32)),
    "v_dot2c_f32_bf16": Op("f32 <- bf16x2 bf16x2 f32@dst", _dot(32)),
}
