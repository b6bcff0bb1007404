"""The functions that a traced mod may use, by their names in torch and NumPy, in terms of a trace's steps.

Each takes the tracer, and then the arguments of torch's function. Its operands are symbols and numbers.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from wavec.plans.buffers import dtype_name
from wavec.references.traces import FLOAT

Function = Callable[..., Any]

_LARGEST_UNROLLED_POWER = 16


def _binary(op: str, t: Any, input: Any, other: Any) -> Any:
    kind = t.common_kind([input, other])
    if kind == FLOAT and op in ("and", "or", "xor", "lshift", "rshift"):
        t.refuse(f"`{op}` on floats")
    if kind == "bool" and op in ("sub", "floordiv", "mod", "lshift", "rshift"):
        t.refuse(f"`{op}` on bools")
    result = "bool" if op in _COMPARISONS else kind
    return t.record(op, result, t.symbol(input, kind), t.symbol(other, kind))


def _with_alpha(op: str, t: Any, input: Any, other: Any, *, alpha: Any = None) -> Any:
    return _binary(op, t, input, other if alpha is None else other * alpha)


def _of_float(op: str, t: Any, input: Any) -> Any:
    return t.record(op, FLOAT, t.symbol(input, FLOAT))


def _of_same_type(op: str, t: Any, input: Any) -> Any:
    if op == "invert" and input.kind == FLOAT:
        t.refuse("`~` on a float")
    if op == "neg" and input.kind == "bool":
        t.refuse("`-` on a bool")
    is_unchanged = input.kind != FLOAT and op in ("floor", "ceil", "rint")
    return input if is_unchanged else t.record(op, input.kind, input)


def _where(t: Any, condition: Any, input: Any, other: Any) -> Any:
    kind = t.common_kind([input, other])
    return t.record("where", kind, t.symbol(condition, "bool"), t.symbol(input, kind), t.symbol(other, kind))


def _extreme(op: str, t: Any, input: Any, other: Any) -> Any:
    """A NaN wins, as in torch."""
    found = _binary(op, t, input, other)
    for each in (input, other) if found.kind == FLOAT else ():
        found = found if isinstance(each, int | float) else _where(t, each != each, each, found)
    return found


def _max_or_min(op: str, t: Any, input: Any, other: Any) -> Any:
    if isinstance(other, int):
        t.refuse(f"`{op[:3]}` along an axis")
    return _extreme(op, t, input, other)


def _clamp(t: Any, input: Any, min: Any = None, max: Any = None) -> Any:
    """At a bound, all of the gradient goes to `input`."""
    for bound, op, beyond in ((min, "maximum", "lt"), (max, "minimum", "gt")):
        if bound is not None and t.common_kind([input, bound]) == FLOAT:
            input = _where(t, _binary(beyond, t, input, bound), bound, input)
        elif bound is not None:
            input = _binary(op, t, input, bound)
    return input


def _divide(t: Any, input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _floor_divide(t, input, other)
    if rounding_mode == "trunc" and t.common_kind([input, other]) != FLOAT:
        return (input - _fmod(t, input, other)) // other
    if rounding_mode == "trunc":
        return _divide(t, input, other).trunc()
    if rounding_mode is not None:
        t.refuse(f"the rounding mode {rounding_mode!r}")
    return t.record("div", FLOAT, t.symbol(input, FLOAT), t.symbol(other, FLOAT))


def _floor_divide(t: Any, input: Any, other: Any) -> Any:
    return _binary("floordiv", t, input, other)


def _fmod(t: Any, input: Any, other: Any) -> Any:
    size = abs(input) % abs(other)
    return _where(t, input < 0, -size, size)


def _power(t: Any, input: Any, exponent: Any) -> Any:
    kind = t.common_kind([input, exponent])
    base, result = t.symbol(input, kind), t.symbol(1, kind)
    if isinstance(exponent, int | float) and exponent in range(1, _LARGEST_UNROLLED_POWER):
        return reduce(lambda product, _: product * base, range(1, int(exponent)), base)
    if kind == FLOAT and isinstance(input, int | float) and input > 0:
        return (exponent * math.log2(input)).exp2()
    if kind == FLOAT:
        return _binary("pow", t, base, exponent)
    exponent = t.symbol(exponent, kind)
    for bit in range(6):  # any higher power of a number over 1 overflows
        result, base = _where(t, exponent >> bit & 1, result * base, result), base * base
    return _where(t, (exponent < 0) & (abs(input) != 1), 0, result)


def _sigmoid(t: Any, input: Any) -> Any:
    """It and its derivative stay finite on both sides."""
    small = _where(t, input >= 0, -input, input).exp()
    return _where(t, input >= 0, 1.0, small) / (1 + small)


def _softplus(t: Any, input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    scaled = input * beta
    return _where(t, scaled > threshold, input, scaled.clamp(max=threshold).exp().log1p() / beta)


def _gelu(t: Any, input: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * input * (1 + (math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)).tanh())
    return 0.5 * input * (1 + (input * math.sqrt(0.5)).erf())


def _to(t: Any, input: Any, *targets: Any, dtype: Any = None, device: Any = None) -> Any:
    """A target is a type, a tensor whose type is meant, or a device, which makes no difference."""
    for target in (dtype, *targets):
        is_device = target is None or isinstance(target, str) or type(target).__name__ == "device"
        input = input if is_device else _as_type(t, input, target)
    return input


def _as_type(t: Any, input: Any, dtype: Any) -> Any:
    own = dtype.dtype if hasattr(dtype, "tracer") else getattr(dtype, "numpy", dtype)
    return _converted(dtype_name(own), t, input)


def _converted(name: str, t: Any, input: Any) -> Any:
    if name in ("float16", "bfloat16"):
        return t.cast(t.symbol(input), name)
    return t.symbol(input, t.kind_of(name))


def _filled(t: Any, like: Any, size: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Any:
    if size not in ((), [], 1, (1,), [1]):
        t.refuse(f"a new tensor of shape {size}")
    return _converted(dtype_name(dtype or like.dtype), t, fill_value)


def _reduction(combine: Callable[[Any, Any], Any], t: Any, input: Any, dim: Any = None) -> Any:
    if not input.shape:
        return input
    if dim is not None and len(input.shape) > 1:
        t.refuse("a reduction along one of several axes")
    return reduce(combine, input.elements().flat)


def _sum(t: Any, input: Any, dim: Any = None) -> Any:
    return _reduction(lambda a, b: a + b, t, input if "float" in str(input.dtype) else input.long(), dim)


def _dot(t: Any, input: Any, other: Any) -> Any:
    return _sum(t, input * other, -1)


def _reflected(function: Function) -> Function:
    return lambda t, input, other: function(t, other, input)


def _logical(op: str, t: Any, input: Any, other: Any) -> Any:
    return _binary(op, t, t.symbol(input, "bool"), t.symbol(other, "bool"))


_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
# The name of each operator comes first.
_OPERATORS: dict[str, Function] = {
    "add": partial(_with_alpha, "add"),
    "sub subtract": partial(_with_alpha, "sub"),
    "mul multiply": partial(_binary, "mul"),
    "truediv div divide true_divide": _divide,
    "floordiv floor_divide": _floor_divide,
    "mod remainder": partial(_binary, "mod"),
    "pow power": _power,
    "lshift bitwise_left_shift left_shift": partial(_binary, "lshift"),
    "rshift bitwise_right_shift right_shift": partial(_binary, "rshift"),
    **{f"{op} bitwise_{op}": partial(_binary, op) for op in ("and", "or", "xor")},
}
_BY_NAMES: dict[str, Function] = {
    **{f"__{names.split()[0]}__ {names}": function for names, function in _OPERATORS.items()},
    **{f"__r{names.split()[0]}__": _reflected(function) for names, function in _OPERATORS.items()},
    **{f"__{op}__ {op} {name}": partial(_binary, op) for op, name in _COMPARISONS.items()},
    **{f"logical_{op}": partial(_logical, op) for op in ("and", "or", "xor")},
    **{op: partial(_of_float, op) for op in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt")},
    **{op: partial(_of_float, op) for op in ("tanh", "sin", "cos", "erf")},
    **{op: partial(_of_same_type, op) for op in ("floor", "ceil")},
    "__rdiv__": _reflected(_divide),
    "rsub": _reflected(_OPERATORS["sub subtract"]),
    "__neg__ neg negative": partial(_of_same_type, "neg"),
    "__abs__ abs absolute": partial(_of_same_type, "abs"),
    "__invert__ invert bitwise_not": partial(_of_same_type, "invert"),
    "__round__ round rint": partial(_of_same_type, "rint"),
    "__pos__ positive clone contiguous": lambda t, input: input,
    "logical_not": lambda t, input: input == 0,
    "where": _where,
    "masked_fill": lambda t, input, mask, value: _where(t, mask, t.symbol(value, input.kind), input),
    **{op: partial(_extreme, op) for op in ("maximum", "minimum")},
    **{op[:3]: partial(_max_or_min, op) for op in ("maximum", "minimum")},
    "clamp clip": _clamp,
    "clamp_min": lambda t, input, min: _clamp(t, input, min),
    "clamp_max": lambda t, input, max: _clamp(t, input, max=max),
    "fmod": _fmod,
    "trunc fix": lambda t, input: _where(t, input < 0, input.ceil(), input.floor()),
    "sign sgn": lambda t, input: (input > 0).to(input) - (input < 0).to(input),
    "square": lambda t, input: input * input,
    "fma": lambda t, a, b, c: a * b + c,
    "reciprocal rcp": lambda t, input: 1.0 / input,
    "log10": lambda t, input: input.log() / math.log(10),
    "log1p": lambda t, input: (1.0 + input).log(),
    "expm1": lambda t, input: input.exp() - 1,
    "tan": lambda t, input: input.sin() / input.cos(),
    "sinh": lambda t, input: (input.exp() - (-input).exp()) * 0.5,
    "cosh": lambda t, input: (input.exp() + (-input).exp()) * 0.5,
    "lerp": lambda t, input, end, weight: input + weight * (end - input),
    "isnan": lambda t, input: input != input,
    "isinf": lambda t, input: abs(input) == math.inf,
    "isfinite": lambda t, input: abs(input) < math.inf,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "gelu": _gelu,
    "logsigmoid log_sigmoid": lambda t, input: -_softplus(t, -input),
    "silu": lambda t, input, inplace=False: input * _sigmoid(t, input),
    "relu": lambda t, input, inplace=False: _where(t, input <= 0, 0, input),
    "leaky_relu": lambda t, input, negative_slope=0.01, inplace=False: _where(
        t, input > 0, input, input * negative_slope
    ),
    "elu": lambda t, input, alpha=1.0, inplace=False: _where(
        t, input > 0, input, alpha * input.clamp(max=0).expm1()
    ),
    "to": _to,
    "type type_as astype": _as_type,
    "__divmod__": lambda t, input, other: (input // other, input % other),
    "__rdivmod__": lambda t, input, other: (other // input, other % input),
    **{method: partial(_converted, name) for method, name in {"int": "int32", "long": "int64"}.items()},
    **{method: partial(_converted, name) for method, name in {"float": "float32", "half": "float16"}.items()},
    **{method: partial(_converted, name) for method, name in {"double": "float64", "bool": "bool"}.items()},
    "bfloat16": partial(_converted, "bfloat16"),
    "new_full": _filled,
    "new_ones": lambda t, like, size, **keywords: _filled(t, like, size, 1, **keywords),
    "new_zeros": lambda t, like, size, **keywords: _filled(t, like, size, 0, **keywords),
    "new_tensor full_like": lambda t, like, fill_value, **keywords: _filled(
        t, like, (), fill_value, **keywords
    ),
    "ones_like": lambda t, like, **keywords: _filled(t, like, (), 1, **keywords),
    "zeros_like": lambda t, like, **keywords: _filled(t, like, (), 0, **keywords),
}
FUNCTIONS = {name: function for names, function in _BY_NAMES.items() for name in names.split()}
# These take a captured tensor that an axis is left of, and are unrolled along it.
VECTOR_FUNCTIONS: dict[str, Any] = {
    "unsqueeze": lambda t, input, dim: t.rearranged(input, partial(np.expand_dims, axis=dim)),
    "squeeze": lambda t, input, dim=None: t.rearranged(input, partial(np.squeeze, axis=dim)),
    "sum": _sum,
    "mean": lambda t, input, dim=None: _sum(t, input, dim) / math.prod(input.shape),
    "any": lambda t, input, dim=None: _reduction(lambda a, b: a | b, t, input.bool(), dim),
    "all": lambda t, input, dim=None: _reduction(lambda a, b: a & b, t, input.bool(), dim),
}
VECTOR_FUNCTIONS |= dict.fromkeys(("dot", "inner", "matmul", "__matmul__"), _dot)
