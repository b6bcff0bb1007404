"""A digest of everything that a kernel's code depends on, the same in every process."""

import enum
import functools
import hashlib
import linecache
import os
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from wavec.lang.source import closure_of, is_library, text_of


def fingerprint(*roots: Any) -> str:
    """Follows functions to the helpers, classes, globals and closure variables that they name."""
    digest = hashlib.sha256()
    seen: dict[tuple[int, tuple[str, ...]], tuple[int, Any]] = {}
    pending: list[tuple[Any, tuple[str, ...]]] = [(root, ()) for root in roots]
    while pending:
        item, names = pending.pop()
        if isinstance(item, str | bytes | int | float | None):
            digest.update(f"{type(item).__name__} {len(str(item))} {item!s}".encode(errors="replace"))
            continue
        key = (id(item), names if isinstance(item, ModuleType) else ())
        if key in seen and not isinstance(item, tuple):
            digest.update(f"again {seen[key][0]};".encode())
            continue
        seen.setdefault(key, (len(seen), item))
        if isinstance(item, FunctionType):
            names = tuple(_names(item.__code__))
        parts = list(_parts(item, names))
        digest.update(f"{type(item).__qualname__} {len(parts)};".encode())
        pending += [(part, names) for part in parts]
    return digest.hexdigest()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _parts(item: Any, names: tuple[str, ...]) -> Iterable[Any]:
    """What an object stands for. `names` are those in the function through which it was reached."""
    if item is os.getenv or (item is os and {"environ", "getenv"}.intersection(names)):
        return sorted(os.environ.items())
    match item:
        case FunctionType() if not is_library(item.__globals__.get("__name__")):
            used = _select(item.__globals__, names) | closure_of(item)
            return text_of(item), item.__code__, item.__defaults__, item.__kwdefaults__, vars(item), used
        case CodeType():
            place = item.co_filename, item.co_firstlineno
            return *place, item.co_code, item.co_consts, item.co_names, item.co_varnames
        case ModuleType() if not is_library(item.__name__):
            text = "".join(linecache.getlines(getattr(item, "__file__", None) or ""))  # for `getattr`
            return item.__name__, text, _select(vars(item), names)
        case ModuleType():
            return (item.__name__,)
        case type() if not is_library(item.__module__):
            members = {name: member for name, member in vars(item).items() if name not in _BOOKKEEPING}
            return item.__qualname__, item.__bases__, members
        case type() | FunctionType():
            return item.__module__, item.__qualname__, getattr(item, "__wrapped__", None)
        case tuple() | list():
            return type(item), *item
        case dict():
            return [part for pair in item.items() for part in pair]
        case set() | frozenset():
            return sorted(map(fingerprint, item))
        case enum.Enum():
            return type(item), item.name, item.value
        case MethodType():
            return item.__func__, item.__self__
        case property():
            return (item.fget,)
        case functools.cached_property():
            return (item.func,)
        case functools.partial():
            return item.func, item.args, item.keywords
    if hasattr(item, "__wrapped__"):
        return (item.__wrapped__,)
    if hasattr(type(item), "tolist"):
        return str(getattr(item, "dtype", "")), item.tolist()
    kind: Any = type(item)
    return kind, kind.__getstate__(item) or repr(item).partition(" at 0x")[0]


def _select(namespace: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


_BOOKKEEPING = {"__dict__", "__weakref__", "__annotations__", "__doc__", "__dataclass_fields__", "_abc_impl"}
