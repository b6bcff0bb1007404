"""The math dialect's functions: accurate, unless `fastmath<afn>` allows the hardware's estimates."""

from collections.abc import Callable
from functools import partial

from wavec.lowering.select import exponentials, floats
from wavec.lowering.select.exponentials import LN_2, LOG2_E, LOG10_2
from wavec.lowering.select.program import Node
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
}
_APPROXIMATE: dict[str, Callable[..., Real]] = {
    "math.sqrt": lambda x: x.apply("sqrt"),
    "math.rsqrt": lambda x: x.apply("rsq"),
    "math.exp2": lambda x: x.apply("exp"),
    "math.exp": lambda x: (x * LOG2_E).apply("exp"),
    "math.log2": lambda x: x.apply("log"),
    "math.log": lambda x: x.apply("log") * LN_2,
    "math.log10": lambda x: x.apply("log") * LOG10_2,
    "math.tanh": lambda x: ((x * (2 * LOG2_E)).apply("exp") + 1.0).apply("rcp").fma(-2.0, 1.0),
}


@lowers(*_ACCURATE)
def _function(b: Selector, node: Node) -> Selected:
    kind, flags, function = node.result.type, b.flags(node), _ACCURATE[node.name]
    if "afn" in flags and kind.width < 64:
        function = _APPROXIMATE.get(node.name, function)
    return b.each(node, partial(floats.compute, b, lambda _, __, *xs: function(*xs), kind, flags))
