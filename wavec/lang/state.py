"""A kernel's Python objects: what they hold, and snapshots of that."""

import ast
import copy
import enum
import functools
import gc
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, MappingView
from dataclasses import dataclass
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Literal

from wavec.lang.ranges import Unrolled
from wavec.lang.source import is_library
from wavec.lang.tile import RunTime

Parts = dict[Any, Any]
Reached = dict[int, tuple[Any, Parts | None]]  # objects by id
# An atom holds nothing that can change. What a mutable holds can be saved, restored and merged. An opaque
# object, such as an iterator or a NumPy array, may change in ways that cannot.
Kind = Literal["atom", "immutable", "mutable", "opaque"]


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


class Closure:
    """A function that the interpreter runs, whether the kernel or Python calls it."""

    def __init__(self, name: str, run: Callable[..., Any], held: tuple[Any, ...]) -> None:
        self.__name__ = name
        self.run = run
        self.held = held  # its scope and its defaults

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.run(*arguments, **keywords)


WRAPPERS = (
    Closure, MethodType, BuiltinMethodType, MethodWrapperType, functools.partial, MappingView,
    MappingProxyType, CellType, frozenset,
)  # fmt: skip
_ATOMS = (
    RunTime, int, float, str, bytes, range, type(None), type, enum.Enum, FunctionType, ModuleType, CodeType,
    Unrolled, ast.AST,
)  # fmt: skip
_CONTAINERS = (OrderedDict, dict, list, deque, set)
_VIEWED = ("base", "_base", "obj")  # whose memory a NumPy array, a torch tensor or a memoryview shares
_ATTRIBUTE = object()  # sets an attribute's name apart from an item's key


def _kind_of(cls: type) -> Kind:
    if issubclass(cls, _ATOMS):
        return "atom"
    if issubclass(cls, (tuple, slice)):
        return "immutable"
    if issubclass(cls, (Scope, SimpleNamespace, *_CONTAINERS)):
        return "mutable"
    if issubclass(cls, WRAPPERS):
        return "opaque"
    if cls.__module__.startswith(("wavec.lang.", "iree.", "_mlir")):
        return "atom"
    return "opaque" if is_library(cls.__module__) else "mutable"


def _slots_of(cls: type) -> list[Any]:
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    return [each for each in members if isinstance(each, MemberDescriptorType) and each.__name__[-2:] != "__"]


kind_of: Callable[[type], Kind] = functools.lru_cache(maxsize=1024)(_kind_of)
slots_of: Callable[[type], list[Any]] = functools.lru_cache(maxsize=1024)(_slots_of)


def parts_of(item: Any) -> Parts:
    """The items and attributes of an object, by key."""
    if type(item) is Scope:
        return dict(item.variables)
    if type(item) in (tuple, list):
        return dict(enumerate(item))
    parts: Parts = {}
    if isinstance(item, (tuple, list, deque)):
        parts = dict(enumerate(_container(item, tuple).__iter__(item)))
    elif isinstance(item, (dict, set)):
        parts = dict.fromkeys(item) if isinstance(item, set) else dict(_container(item).items(item))
    for slot in slots_of(type(item)):
        parts[slot] = getattr(item, slot.__name__, UNBOUND)
    for name, value in getattr(item, "__dict__", {}).items():
        parts[_ATTRIBUTE, name] = value
    return parts


def fill(item: Any, parts: Parts) -> None:
    """Makes an object hold `parts`, without running its class's own methods."""
    if type(item) is Scope:
        item.variables.clear()
        item.variables.update(parts)
        return
    items, attributes = {}, getattr(item, "__dict__", {})
    attributes.clear()
    for key, value in parts.items():
        if type(key) is tuple and key and key[0] is _ATTRIBUTE:
            attributes[key[1]] = value
        elif not isinstance(key, MemberDescriptorType):
            items[key] = value
        elif value is not UNBOUND:
            key.__set__(item, value)
        elif hasattr(item, key.__name__):
            key.__delete__(item)
    if (base := _container(item)) is None:
        return
    if base is set or list(items) != list(item if isinstance(item, dict) else range(len(item))):
        base.clear(item)  # only if it must be, since a loop may be going through it
        if base is set or not isinstance(item, dict):
            (base.update if base is set else base.extend)(item, items)
    for key, value in items.items() if base is not set else ():
        base.__setitem__(item, key, value)


def _container(item: Any, otherwise: Any = None) -> Any:
    return next((base for base in _CONTAINERS if isinstance(item, base)), otherwise)


def rebuilt(item: Any, parts: Parts) -> Any:
    if isinstance(item, tuple):
        result = tuple.__new__(type(item), [parts[place] for place in range(tuple.__len__(item))])
        fill(result, parts)
        return result
    if isinstance(item, slice):
        return slice(*(parts[getattr(slice, name)] for name in ("start", "stop", "step")))
    fill(result := copy.copy(item), parts)
    return result


def same_keys(item: Any, first: Parts, second: Parts) -> bool:
    return list(first) == list(second) if isinstance(item, dict) else first.keys() == second.keys()


def same_parts(item: Any, first: Parts, second: Parts) -> bool:
    return same_keys(item, first, second) and all(first[key] is second[key] for key in first)


def held_besides_parts(item: Any) -> Iterable[Any]:
    if type(item) is Scope:
        return (item.parent,)
    if isinstance(item, (dict, set)):
        return list(item)
    if isinstance(item, Closure):
        return item.held
    if kind_of(type(item)) != "opaque":
        return ()
    if isinstance(item, (*WRAPPERS, Iterator)):
        return gc.get_referents(item)
    return [getattr(item, name) for name in _VIEWED if hasattr(type(item), name)]


def reach(roots: Iterable[Any], scopes: bool = True) -> Reached:
    """Every object but the atoms that `roots` lead to, with the parts of those that are mutable."""
    found: Reached = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        kind = kind_of(type(item))
        if kind == "atom" or id(item) in found or (type(item) is Scope and not scopes):
            continue
        parts = None if kind == "opaque" else parts_of(item)
        found[id(item)] = item, parts if kind == "mutable" else None
        pending += [*(parts or {}).values(), *held_besides_parts(item)]
    return found


class Snapshot:
    """The contents of every mutable object that `roots` lead to."""

    def __init__(self, roots: Iterable[Any], scopes: bool = True) -> None:
        self.objects = reach(roots, scopes)
        self.stale: dict[int, tuple[Any, str]] = {}  # see `Heap`

    def parts(self, item: Any) -> Parts | None:
        return self.objects[id(item)][1] if id(item) in self.objects else None

    def changed(self) -> list[Any]:
        saved = self.objects.values()
        return [item for item, old in saved if not (old is None or same_parts(item, old, parts_of(item)))]
