"""Python's built-in functions, for calls that involve run-time values."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.functions import maximum, minimum
from wavec.lang.ranges import run_time_range
from wavec.lang.tile import Tile, operand
from wavec.lang.views import Elements, View, Window


def refuse_memory(*operands: Any) -> None:
    """Python would compare a part of a tensor as an object, and silently find it unequal to every number."""
    for value in operands:
        if isinstance(value, View | Window | Elements) and not any(other is None for other in operands):
            operand(value)  # says to load it


def truth(value: Any) -> Tile | bool:
    if not isinstance(value, Tile):
        if not isinstance(value, View):  # `if bias:` asks whether an optional tensor was given
            refuse_memory(value)
        return bool(value)
    if value.shape:
        raise CompileError(
            f"a condition must be a scalar, not {value}: use wl.where, & and |, .any() or .all()"
        )
    return value.to(dtypes.bool_)


def negation(value: Any) -> Tile | bool:
    condition = truth(value)
    return ~condition if isinstance(condition, Tile) else not condition


def any_(items: Iterable[Any]) -> Any:
    return _fold(operator.or_, items, False)


def all_(items: Iterable[Any]) -> Any:
    return _fold(operator.and_, items, True)


def _fold(combine: Callable[[Any, Any], Any], items: Iterable[Any], neutral: bool) -> Any:
    conditions = [condition for condition in map(truth, items) if condition is not neutral]
    if any(isinstance(condition, bool) for condition in conditions):
        return not neutral
    return functools.reduce(combine, conditions, neutral)


def contains(item: Any, collection: Any) -> Any:
    return any_(item == member for member in collection) if isinstance(item, Tile) else item in collection


def _extreme(own: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*arguments: Any, **keywords: Any) -> Any:
        items = list(arguments[0] if len(arguments) == 1 else arguments)
        at_run_time = not keywords and any(isinstance(item, Tile) for item in items)
        return ours(*items) if at_run_time else own(items, **keywords)

    return choose


def _unless_static(own: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (ours if any(isinstance(item, Tile) for item in arguments) else own)(*arguments, **keywords)

    return call


def _int(value: Tile) -> Tile:
    return value if value.dtype.kind in ("signed", "unsigned") else value.to(dtypes.i32)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    all: all_,
    any: any_,
    bool: _unless_static(bool, truth),
    float: _unless_static(float, lambda value: value.to(dtypes.promote(value.dtype, dtypes.f32))),
    int: _unless_static(int, _int),
    max: _extreme(max, maximum),
    min: _extreme(min, minimum),
    range: _unless_static(range, run_time_range),
}
BY_ID = {id(own): ours for own, ours in _REPLACEMENTS.items()}
