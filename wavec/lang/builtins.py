"""Python's built-in functions and tests, for operands that may be known only at run time."""

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes, native
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import Number
from wavec.lang.functions import maximum, minimum
from wavec.lang.ranges import Range, limited, run_time_range
from wavec.lang.source import is_library
from wavec.lang.tile import RunTime, Tile, as_tile, common_dtype, common_shape, describe, operand
from wavec.lang.views import View

_COMPARE_IN_ORDER: tuple[Any, ...] = tuple.__eq__, list.__eq__


def truth(value: Any) -> Tile | bool:
    if not isinstance(value, Tile):
        native.guard(value)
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
    conditions = (condition for condition in map(truth, limited(items)) if condition is not neutral)

    def rest(result: Any) -> Any:
        for condition in conditions:
            if isinstance(condition, bool):
                return condition
            result = combine(result, condition)
        return result

    if isinstance(first := next(conditions, neutral), bool):
        return first
    if not isinstance(items, Iterator):
        return rest(first)
    with tracer().control.speculating(items):
        return rest(first)


def identical(first: Any, second: Any) -> Any:
    if first is second or first is None or second is None:
        return first is second
    pair = first, second
    if all(isinstance(side, Tile | Number) for side in pair) and any(isinstance(side, Tile) for side in pair):
        if not common_shape(pair) and common_dtype(pair) is dtypes.bool_:
            return first == second
        is_unknown = not common_shape(pair) or all(isinstance(side, Tile) for side in pair)
    elif isinstance(first, View) and isinstance(second, View):
        is_unknown = first.pointer is second.pointer
    elif isinstance(first, tuple | slice) and type(first) is type(second):
        is_unknown = tracer().control.heap.is_uncertain(*pair)
    else:
        is_unknown = tracer().control.heap.may_alias(*pair)
    if is_unknown:
        raise CompileError(
            f"whether {describe(first)} and {describe(second)} are one object is known only at run time: "
            "compare values"
        )
    return False


def equal(first: Any, second: Any) -> Any:
    compare: Any = type(first).__eq__
    if compare is type(second).__eq__:
        if compare is object.__eq__:
            return identical(first, second)
        if compare is dict.__eq__ and first.keys() == second.keys():
            return equal(list(first.values()), [second[key] for key in first])
        if compare in _COMPARE_IN_ORDER and tracer().control.heap.is_uncertain(first, second):
            return len(first) == len(second) and all_(list(map(_matches, first, second)))
    return first == second


def unequal(first: Any, second: Any) -> Any:
    compare: Any = type(first).__eq__
    is_plain = compare in (object.__eq__, dict.__eq__, *_COMPARE_IN_ORDER) and compare is type(second).__eq__
    return negation(equal(first, second)) if is_plain else first != second


def _matches(first: Any, second: Any) -> Any:
    """How Python's containers compare their members."""
    return first is second or truth(equal(first, second))


def contains(collection: Any, item: Any) -> Any:
    if isinstance(collection, Range) or (isinstance(collection, range) and isinstance(item, RunTime)):
        return truth(Range(collection.start, collection.stop, collection.step).contains(operand(item)))
    search = getattr(type(collection), "__contains__", None)
    if is_library(getattr(search, "__module__", "builtins")) and not isinstance(collection, str):
        if isinstance(collection, Iterator):
            return any_(map(functools.partial(_matches, item), collection))
        if tracer().control.heap.is_uncertain(item, collection):
            return any_([_matches(item, member) for member in limited(collection)])
    return item in collection


def _get(table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    if not tracer().control.heap.is_uncertain(key):
        return dict.get(table, key, default)
    tests = [functools.partial(_matches, key, each) for each in limited(table)]
    actions = [functools.partial(lambda same: same, value) for value in (*table.values(), default)]
    return tracer().control.choose_first(tests, actions)


def _count(items: Any, item: Any) -> Any:
    is_uncertain = tracer().control.heap.is_uncertain(items, item)
    return sum(_matches(item, member) for member in (limited(items) if is_uncertain else items))


def _searching(own: Callable[..., Any]) -> Callable[..., Any]:
    def search(items: Any, item: Any, *bounds: Any) -> Any:
        _count(items, item)  # which refuses objects that may be one
        return own(items, item, *bounds)

    return search


def _id(value: Any) -> int:
    if isinstance(value, Tile) or tracer().control.heap.is_chosen(value):
        raise CompileError(f"the identity of {describe(value)} is known only at run time: compare values")
    return id(value)


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, Tile):
        value.check_class_test(classes)
    return isinstance(value, classes)


def _type(value: Tile) -> type:
    value.check_class_test(int)
    return Tile


def _extreme(
    own: Callable[..., Any], ours: Callable[..., Any], beats: Callable[..., Any]
) -> Callable[..., Any]:
    def better(best: Any, item: Any) -> Any:
        pair = operand(best), operand(item)
        if common_shape(pair) or not common_dtype(pair).is_float:
            return ours(*pair)
        return where(beats(item, best), item, best)  # as in Python, a NaN that comes first stays

    def choose(*arguments: Any, **keywords: Any) -> Any:
        items = list(arguments[0] if len(arguments) == 1 else arguments)
        at_run_time = keywords.get("key") is None and any(isinstance(item, Tile) for item in items)
        return functools.reduce(better, items) if at_run_time else own(items, **keywords)

    return choose


def _unless_static(own: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (ours if any(isinstance(item, Tile) for item in arguments) else own)(*arguments, **keywords)

    return call


def _int(value: Tile, rounding: str | None = None) -> Tile:
    wide = dtypes.widened(value.dtype)
    return value.to(dtypes.integer(wide.bits, signed=True) if wide.is_float else wide, rounding)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    all: all_,
    any: any_,
    bool: _unless_static(bool, truth),
    float: _unless_static(float, lambda value: as_tile(value, dtypes.promote(value.dtype, dtypes.f32))),
    id: _id,
    int: _unless_static(int, lambda value: _int(value)),
    isinstance: _isinstance,
    max: _extreme(max, maximum, operator.gt),
    min: _extreme(min, minimum, operator.lt),
    range: _unless_static(range, run_time_range),
    round: _unless_static(round, lambda value: _int(value, "nearest_even")),
    type: _unless_static(type, _type),
    dict.get: _get,
    **dict.fromkeys((list.count, tuple.count, deque.count), _count),
    **{own: _searching(own) for own in (list.index, list.remove, tuple.index, deque.index, deque.remove)},
    operator.contains: contains,
    operator.eq: equal,
    operator.is_: identical,
    operator.is_not: lambda first, second: negation(identical(first, second)),
    operator.ne: unequal,
    operator.not_: negation,
    operator.truth: truth,
}
BY_ID = {id(own): ours for own, ours in _REPLACEMENTS.items()}
