"""The math dialect's functions: accurate, unless `fastmath<afn>` allows the hardware's estimates."""

import math
from collections.abc import Callable
from functools import partial

from wavec.lowering.select import exponentials, floats, formats, integers, powers, reals, sums, trigonometry
from wavec.lowering.select.elements import Element
from wavec.lowering.select.exponentials import LN_2, LOG2_E, LOG10_2
from wavec.lowering.select.kernel_ir import OpNode
from wavec.lowering.select.reals import Real
from wavec.lowering.select.selector import Selected, Selector, lowers

_ACCURATE: dict[str, Callable[..., Real]] = {
    "math.sqrt": exponentials.sqrt,
    "math.rsqrt": exponentials.rsqrt,
    "math.cbrt": exponentials.cbrt,
    "math.exp": exponentials.exp,
    "math.exp2": exponentials.exp2,
    "math.expm1": exponentials.expm1,
    "math.log": exponentials.log,
    "math.log2": exponentials.log2,
    "math.log10": exponentials.log10,
    "math.log1p": exponentials.log1p,
    "math.sinh": exponentials.sinh,
    "math.cosh": exponentials.cosh,
    "math.tanh": exponentials.tanh,
    "math.asinh": exponentials.asinh,
    "math.acosh": exponentials.acosh,
    "math.atanh": exponentials.atanh,
    "math.erf": exponentials.erf,
    "math.erfc": exponentials.erfc,
    "math.sin": lambda x: trigonometry.sin_cos(x)[0],
    "math.cos": lambda x: trigonometry.sin_cos(x)[1],
    "math.tan": lambda x: Real.__truediv__(*trigonometry.sin_cos(x)),
    "math.asin": trigonometry.asin,
    "math.acos": trigonometry.acos,
    "math.atan": lambda x: trigonometry.atan2(x, x.like(1.0)),
    "math.atan2": trigonometry.atan2,
    "math.powf": powers.power,
    "arith.remf": powers.remainder,
}
_APPROXIMATE: dict[str, Callable[..., Real]] = {
    "math.sqrt": lambda x: x.apply("sqrt"),
    "math.rsqrt": lambda x: x.apply("rsq"),
    "math.exp2": lambda x: x.apply("exp"),
    "math.exp": lambda x: (x * LOG2_E).apply("exp"),
    "math.log2": lambda x: x.apply("log"),
    "math.log": lambda x: x.apply("log") * LN_2,
    "math.log10": lambda x: x.apply("log") * LOG10_2,
    "math.sin": lambda x: (x * (1 / math.tau)).apply("sin"),
    "math.cos": lambda x: (x * (1 / math.tau)).apply("cos"),
    "math.tanh": lambda x: ((x * (2 * LOG2_E)).apply("exp") + 1.0).apply("rcp").fma(-2.0, 1.0),
}


@lowers(*_ACCURATE, "math.sincos")
def _function(b: Selector, node: OpNode) -> None:
    kind, flags = node.result.type, b.flags(node)
    estimates = _APPROXIMATE if "afn" in flags and kind.width < 64 else {}

    def apply(name: str) -> Selected:
        function = estimates.get(name, _ACCURATE[name])
        return b.each(node, partial(floats.compute, b, lambda _, __, *xs: function(*xs), kind, flags))

    names = ("math.sin", "math.cos") if node.name == "math.sincos" else (node.name,)
    b.bind(node.results, list(map(apply, names)))


@lowers("math.fpowi")
def _integer_power(b: Selector, node: OpNode) -> Selected:
    kind, counts = (operand.type for operand in node.operands)

    def raised(base: Element, count: Element) -> Element:
        exponent = sums.pair(b, integers.extended(b, count, counts.width, is_signed=True))
        x = formats.read(b, base, kind).widened()
        return formats.write(powers.power(x, reals.from_pair(b, exponent, is_signed=True)), kind)

    return b.each(node, raised)
