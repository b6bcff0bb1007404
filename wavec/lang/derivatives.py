"""Reverse-mode differentiation of element-wise arithmetic, from the ops that it has emitted."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes, functions
from wavec.lang.arithmetic import where
from wavec.lang.tile import Tile, as_tile, describe
from wavec.references.derivatives import RULES

_LIBRARY = SimpleNamespace(**vars(functions) | {"where": where})
_RULES = {f"math.{name}": rules for name, rules in RULES.items()} | {
    **{f"arith.{name}f": RULES[name] for name in ("add", "sub", "mul", "div", "neg")},
    "arith.remf": RULES["mod"],
    "arith.maxnumf": RULES["maximum"],
    "arith.minnumf": RULES["minimum"],
    "arith.select": RULES["where"],
    "arith.extf": RULES["cast"],
    "arith.truncf": RULES["cast"],
    "math.absf": RULES["abs"],
    "math.powf": RULES["pow"],
    "math.roundeven": RULES["rint"],
}
_STEPWISE = ("arith.cmpf", "arith.fptosi", "arith.fptoui")  # their results have no gradient
_FLOATS = {dtype.mlir: dtype for dtype in (dtypes.f16, dtypes.bf16, dtypes.f32, dtypes.f64)}


def vjp(result: Tile, operands: Sequence[Tile], gradient: Any, mask: Any = True) -> list[Any]:
    """The gradients of `operands`, given that of a `result` that was computed from them element-wise.

    All have one shape. Where `mask` is false, `gradient` must be zero, and stays so at any derivative.
    """
    for tile in (result, *operands):
        if not (isinstance(tile, Tile) and tile.dtype.mlir in _FLOATS and tile.shape == result.shape):
            raise CompileError(f"wl.vjp takes float tiles of one shape, not {describe(tile)}")
    gradients = {result.value: (gradient := as_tile(gradient, shape=result.shape))}
    path, varying = _path(result.value, [tile.value for tile in operands])
    for op in reversed(path):
        if not any(value in gradients for value in op.results):
            continue
        if op.name not in _RULES:
            what = "a run-time branch or loop; use wl.where" if len(op.regions) else op.name
            raise CompileError(f"wl.vjp cannot differentiate {what}")
        tiles = [Tile(each, _dtype(each) or dtypes.bool_, result.shape) for each in (op.result, *op.operands)]
        for value, rule in zip(op.operands, _RULES[op.name], strict=True):
            if rule and value in varying:
                term = rule(_LIBRARY, gradients[op.result], *tiles)
                gradients[value] = gradients[value] + term if value in gradients else term
    found = [as_tile(gradients.get(tile.value, 0.0), shape=result.shape) for tile in operands]
    return [each if each is gradient else where(mask, each, 0.0) for each in found]


def _dtype(value: Any) -> dtypes.DType | None:
    return _FLOATS.get(str(getattr(value.type, "element_type", value.type)))


def _path(result: Any, operands: list[Any]) -> tuple[list[Any], set[Any]]:
    """The ops that lead from `operands` to `result`, in order, and the values on the way."""
    from wavec.dialect import build

    path, varying, seen = [], set(operands), set(operands)
    pending = [(result, False)]
    while pending:
        value, has_inputs = pending.pop()
        op = build.definition(value)
        if op is None or op.name in _STEPWISE or (value in seen and not has_inputs):
            continue
        inputs = [each for inner in (op, *build.walk(op)) for each in inner.operands]
        if not has_inputs:
            seen.add(value)
            pending += [(value, True), *((each, False) for each in inputs)]
        elif not varying.isdisjoint(inputs):
            path.append(op)
            varying.add(value)
    return path, varying
