"""The derivatives of element-wise functions, for NumPy arrays and for the DSL's tiles alike.

A function has a rule for each operand. A rule takes the library (`xp`), the gradient of the result (`g`), the
result (`y`) and the operands, and gives that operand's gradient. None stands for a gradient of zero.
"""

import math
from collections.abc import Callable
from typing import Any

Rule = Callable[..., Any] | None


def _same(xp: Any, g: Any, *_: Any) -> Any:
    return g


def _negated(xp: Any, g: Any, *_: Any) -> Any:
    return -g


def _share(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    """Operands of a maximum or minimum that tie get half each, as in torch."""
    return xp.where(a == b, g * 0.5, xp.where(a == y, g, 0.0))


def _signed(xp: Any, g: Any, sign: Any) -> Any:
    return xp.where(sign > 0, g, xp.where(sign < 0, -g, 0.0))


_EXTREME: tuple[Rule, ...] = _share, lambda xp, g, y, a, b: _share(xp, g, y, b, a)

RULES: dict[str, tuple[Rule, ...]] = {
    "add": (_same, _same),
    "sub": (_same, _negated),
    "mul": (lambda xp, g, y, a, b: g * b, lambda xp, g, y, a, b: g * a),
    "div": (lambda xp, g, y, a, b: g / b, lambda xp, g, y, a, b: -g * y / b),
    "fma": (lambda xp, g, y, a, b, c: g * b, lambda xp, g, y, a, b, c: g * a, _same),
    "pow": (
        lambda xp, g, y, a, b: xp.where(b == 0, 0.0, g * b * a ** (b - 1)),
        lambda xp, g, y, a, b: xp.where(a == 0, 0.0, g * y * xp.log(a)),
    ),
    "mod": (_same, lambda xp, g, y, a, b: g * (y - a) / b),
    "copysign": (lambda xp, g, y, a, b: _signed(xp, g, a * y), None),
    "maximum": _EXTREME,
    "minimum": _EXTREME,
    "where": (
        None,
        lambda xp, g, y, condition, a, b: xp.where(condition, g, 0.0),
        lambda xp, g, y, condition, a, b: xp.where(condition, 0.0, g),
    ),
    "cast": (_same,),
    "neg": (_negated,),
    "abs": (lambda xp, g, y, a: _signed(xp, g, a),),
    "exp": (lambda xp, g, y, a: g * y,),
    "exp2": (lambda xp, g, y, a: g * y * math.log(2),),
    "log": (lambda xp, g, y, a: g / a,),
    "log2": (lambda xp, g, y, a: g / (a * math.log(2)),),
    "sqrt": (lambda xp, g, y, a: g * 0.5 / y,),
    "rsqrt": (lambda xp, g, y, a: g * -0.5 * y * y * y,),
    "tanh": (lambda xp, g, y, a: g * (1.0 - y * y),),
    "sin": (lambda xp, g, y, a: g * xp.cos(a),),
    "cos": (lambda xp, g, y, a: -g * xp.sin(a),),
    "erf": (lambda xp, g, y, a: g * xp.exp(-a * a) * (2 / math.sqrt(math.pi)),),
    **dict.fromkeys(("floor", "ceil", "rint", "round", "trunc"), (None,)),
}
