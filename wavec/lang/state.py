"""Snapshots of a kernel's Python objects, and merging them where run-time paths meet."""

import copy
import enum
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.dtypes import DType, Number
from wavec.lang.ranges import Range
from wavec.lang.source import is_library
from wavec.lang.tile import Tile, as_python, common_dtype, common_shape, describe
from wavec.lang.views import Elements, View, Window

Parts = dict[Any, Any]


@dataclass(frozen=True)
class Undefined:
    """What a variable holds when it cannot be read."""

    reason: str


IGNORED = Undefined("is not defined here")  # on a path where the value does not matter
UNBOUND = Undefined("is not defined on every path to here: give it a value before the branch or loop")


@dataclass(eq=False)
class Scope:
    variables: dict[str, Any]
    names: frozenset[str]  # those local to it, bound or not
    parent: "Scope | None" = None


@dataclass(eq=False)
class Closure:
    """A function that the interpreter runs, whether the kernel or Python calls it."""

    run: Callable[..., Any] = field(repr=False)
    scope: Scope | None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.run(*arguments, **keywords)


_ATOMS = (Tile, int, float, str, type(None), DType, Undefined, type, enum.Enum, FunctionType, ModuleType)
_RECORDS = (View, Window, Elements, Range)
_IMMUTABLE = (tuple, slice, *_RECORDS)


def _parts(item: Any) -> Parts | None:
    """What a container holds, by key."""
    if isinstance(item, _ATOMS):
        return None
    if isinstance(item, Scope):
        return dict(item.variables)
    if isinstance(item, tuple | list | deque):
        return dict(enumerate(item))
    if isinstance(item, slice):
        return {"start": item.start, "stop": item.stop, "step": item.step}
    if isinstance(item, dict):
        return dict(item)
    if isinstance(item, set):
        return dict.fromkeys(item)
    if not _is_record(item):
        return None
    slots = [name for kind in type(item).__mro__ for name in vars(kind).get("__slots__", ())]
    held = {name: getattr(item, name) for name in slots if hasattr(item, name) and name[:2] != "__"}
    return held | getattr(item, "__dict__", {})


def is_tracked(item: Any) -> bool:
    """Whether snapshots see what is assigned to an object's items and attributes."""
    return _parts(item) is not None


def _is_record(item: Any) -> bool:
    module = type(item).__module__
    is_users = not is_library(module) and not module.startswith(("iree.", "_mlir"))
    return is_users or isinstance(item, (SimpleNamespace, *_RECORDS))


def _fill(item: Any, parts: Parts) -> None:
    if isinstance(item, Scope):
        _fill(item.variables, parts)
    elif isinstance(item, list | deque):
        item.clear()
        item.extend(parts.values())
    elif isinstance(item, dict | set):
        item.clear()
        item.update(parts)
    else:
        getattr(item, "__dict__", {}).clear()
        for name, value in parts.items():
            object.__setattr__(item, name, value)


def _rebuilt(item: Any, parts: Parts) -> Any:
    if isinstance(item, tuple):
        return tuple.__new__(type(item), parts.values())
    if isinstance(item, slice):
        return slice(*parts.values())
    _fill(result := copy.copy(item), parts)
    return result


class Snapshot:
    """The contents of every container that can be reached from `roots`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.contents: dict[int, tuple[Any, Parts]] = {}
        pending = list(roots)
        while pending:
            item = pending.pop()
            if isinstance(item, Closure | MethodType):
                pending.append(item.scope if isinstance(item, Closure) else item.__self__)
            elif id(item) not in self.contents and (parts := _parts(item)) is not None:
                self.contents[id(item)] = item, parts
                pending += [part for part in parts.values() if not isinstance(part, _ATOMS)]
                if isinstance(item, Scope):
                    pending.append(item.parent)
        self.mutable = [item for item, _ in self.contents.values() if not isinstance(item, _IMMUTABLE)]

    def parts(self, item: Any) -> Parts | None:
        return self.contents[id(item)][1] if id(item) in self.contents else None

    def __getitem__(self, item: Any) -> Parts:
        return self.contents[id(item)][1]

    def restore(self) -> None:
        for item in self.mutable:
            _fill(item, self[item])

    def is_current(self) -> bool:
        return all(_identical(self[item], _parts(item) or {}) for item in self.mutable)


def _identical(first: Parts, second: Parts) -> bool:
    return first.keys() == second.keys() and all(first[key] is second[key] for key in first)


def _both(first: Parts | None, second: Parts | None) -> tuple[Parts, Parts]:
    """A container's contents on two paths, one of which may have no use for it."""
    ignored = dict.fromkeys(first or second or (), IGNORED)
    return ignored if first is None else first, ignored if second is None else second


class Mismatch(Exception):
    """Two values cannot be one run-time value."""


def joined(first: Any, second: Any) -> Tile:
    """A run-time value, yet to be bound, of a type that holds either of two numbers or tiles."""
    values = [value for value in (first, second) if value is not IGNORED]
    tiles = [value for value in values if isinstance(value, Tile)]
    if any(tile.shared for tile in tiles):
        raise Mismatch("is a tile in LDS chosen at run time: read it into registers with wl.load first")
    dtype = common_dtype(values)
    floats = {tile.dtype for tile in tiles if tile.dtype.is_float}
    if len(floats) > 1 or len({tile.shape for tile in tiles}) > 1:
        raise _differs(first, second)
    signed = any(tile.dtype.kind == "signed" for tile in tiles)
    if dtype is dtypes.u64 and signed:
        raise _differs(first, second)
    return Tile(None, dtype, common_shape(values))


def _differs(first: Any, second: Any) -> Mismatch:
    return Mismatch(f"is {describe(first)} on one run-time path and {describe(second)} on another")


class Merge:
    """Makes the containers of `base` hold what they do in either of two later snapshots.

    `leaf` gives the run-time value that stands for two numbers or tiles that differ.
    """

    def __init__(
        self, base: Snapshot, first: Snapshot, second: Snapshot, leaf: Callable[[Any, Any], Tile]
    ) -> None:
        self.first, self.second, self.leaf = first, second, leaf
        self.copied: list[tuple[Any, Any]] = []  # each new container, with each one that it stands for
        for item, parts in [(item, self._contents(item, base[item])) for item in base.mutable]:
            _fill(item, parts)

    def _contents(self, item: Any, before: Parts) -> Parts:
        mine, theirs = self.first.parts(item), self.second.parts(item)
        if all(parts is None or _identical(parts, before) for parts in (mine, theirs)):
            return before
        first, second = _both(mine, theirs)
        if not isinstance(item, Scope):
            if first.keys() != second.keys():
                raise CompileError(
                    f"{describe(item)} cannot grow or shrink under run-time control flow "
                    "(`wl.unroll` makes a loop run at compile time)"
                )
            try:
                return self._all(item, first, second, before)
            except Mismatch as mismatch:
                raise CompileError(f"part of {describe(item)} {mismatch}") from None
        merged = {}
        for name in first | second:
            pair = first.get(name, UNBOUND), second.get(name, UNBOUND)
            try:
                merged[name] = self._value(*pair, before.get(name, UNBOUND))
            except Mismatch as mismatch:
                merged[name] = Undefined(str(mismatch))
        return merged

    def _all(self, item: Any, first: Parts, second: Parts, before: Parts) -> Parts:
        if first.keys() != second.keys():
            raise Mismatch(f"is {describe(item)} whose length or keys depend on run-time control flow")
        return {key: self._value(first[key], second[key], before.get(key, UNBOUND)) for key in first}

    def _value(self, first: Any, second: Any, before: Any) -> Any:
        if first is second or (first is before and second is IGNORED):
            return first
        if first is IGNORED and second is before:
            return second
        values = [as_python(value) for value in (first, second) if value is not IGNORED]
        for value in values:
            if isinstance(value, Undefined):
                return value
        if (
            all(isinstance(value, Number | str | range) for value in values)
            and len(set(map(repr, values))) == 1
        ):
            return second if first is IGNORED else first
        if all(isinstance(value, Tile | Number) for value in values):
            return self.leaf(*(value if value is IGNORED else as_python(value) for value in (first, second)))
        mine, theirs = self.first.parts(first), self.second.parts(second)
        model, known = (second, theirs) if first is IGNORED else (first, mine)
        if known is None and len(values) == 1:
            return model
        if known is None or len(set(map(type, values))) > 1:
            raise _differs(first, second)
        parts = self._all(model, *_both(mine, theirs), {})
        if _identical(parts, known):
            return model
        result = _rebuilt(model, parts)
        if not isinstance(result, _IMMUTABLE):
            self.copied += [(result, value) for value in values]
        return result
