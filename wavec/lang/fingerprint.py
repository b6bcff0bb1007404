"""A digest of everything that a kernel's Python can read, the same in every process.

It is complete only if all that the code can reach is data, the user's own code, or library code that is
listed here as depending on nothing but its arguments.
"""

import builtins
import dis
import functools
import hashlib
import inspect
import marshal
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    UnionType,
)
from typing import Any

from wavec.errors import Location
from wavec.lang.dtypes import DType
from wavec.lang.parameters import Parameter
from wavec.lang.source import closure_of, is_library, is_users, text_of
from wavec.lang.state import Closure, parts_of
from wavec.lang.tile import RunTime

_Seen = dict[int, tuple[int, Any]]  # objects by id, each with its number

_MAX_OBJECTS = 100_000
_TUPLE_FIELD: type = type(vars(Location)["line"])  # of any named tuple
_UNKNOWN = object()  # a part that cannot be digested

_WHOLLY_PURE = {"cmath", "itertools", "math", "operator", "wavec.lang"}  # even `getattr` finds nothing else
_PURE_MODULES = _WHOLLY_PURE | {
    "_bisect", "_collections", "_functools", "_heapq", "_operator", "_struct", "abc", "bisect", "builtins",
    "collections", "collections.abc", "copy", "copyreg", "dataclasses", "enum", "fractions", "functools",
    "heapq", "ml_dtypes", "numbers", "reprlib", "statistics", "struct", "types", "typing",
}  # fmt: skip
_PURE_PACKAGES = ("wavec.lang.", "wavec.references.", "wavec.errors.", "ml_dtypes.")
_IMPURE_MEMBERS = {
    "__import__", "breakpoint", "compile", "eval", "exec", "get_type_hints", "globals", "hash", "id", "input",
    "NormalDist", "open",
}  # fmt: skip
_PURE_NUMPY = {
    "arange", "array", "asarray", "clip", "cumprod", "cumsum", "dtype", "eye", "finfo", "full", "iinfo",
    "linspace", "max", "mean", "min", "ndarray", "ndindex", "ones", "prod", "round", "sum", "where", "zeros",
}  # fmt: skip
# These lead from an object to what its digest leaves out, such as every module.
_REFLECTIVE = {
    "__annotations__", "__builtins__", "__globals__", "__loader__", "__self__", "__spec__", "__subclasses__",
    "f_globals",
}  # fmt: skip
_BOOKKEEPING = {"__builtins__", "__cached__", "__loader__", "__slotnames__", "__spec__", "_abc_impl"}
_MARSHALLED = {str, bytes, int, float, bool, complex, type(None), type(...), CodeType}

_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]
_LOAD_ATTRIBUTE = {dis.opmap["LOAD_ATTR"], dis.opmap.get("LOAD_METHOD")}
_ATTRIBUTE_FLAG_BITS = int(sys.version_info >= (3, 12))
_UNTRACEABLE = {dis.opmap[name] for name in ("IMPORT_NAME", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")}


def fingerprint(*roots: Any) -> str:
    """Follows functions to the helpers, classes, globals and closure variables that they name."""
    return hashlib.sha256(b"".join(chunk or b"?" for chunk in _chunks(roots, {}))).hexdigest()


def complete_fingerprint(*roots: Any) -> str | None:
    """None unless it is certain to change with whatever the roots can read."""
    digest = hashlib.sha256(sys.version.encode())
    for chunk in _chunks(roots, {}):
        if chunk is None:
            return None
        digest.update(chunk)
    return None if sys.flags.optimize else digest.hexdigest()  # its bytecode lacks the kernel's asserts


def functions_reached(function: FunctionType) -> list[FunctionType]:
    """The user's functions that one can lead to, itself included."""
    seen: _Seen = {}
    deque(_chunks([function], seen), maxlen=0)
    return [item for _, item in seen.values() if is_users(item)]


def _chunks(roots: Iterable[Any], seen: _Seen) -> Iterator[bytes | None]:
    pending: list[Any] = [tuple(roots)]
    while pending and len(seen) < _MAX_OBJECTS:
        item = pending.pop()
        if item is _UNKNOWN:
            yield None
        elif id(item) in seen and type(item) is not tuple:
            yield b"again %d;" % seen[id(item)][0]
        else:
            seen.setdefault(id(item), (len(seen), item))
            try:
                parts = list(_parts(item))
            except Exception:  # it cannot say what it holds, as a file or a generator cannot
                parts = [_UNKNOWN]
            # Version 2 of the format shows nothing but values. An empty list marks each part that follows.
            for position, part in enumerate(parts):
                if type(part) not in _MARSHALLED:
                    pending.append(part)
                    parts[position] = []
            yield marshal.dumps(parts, 2)
    if pending:
        yield None


def _parts(item: Any) -> Iterable[Any]:
    """What an object stands for."""
    kind = type(item)
    if kind in (tuple, list):
        return kind.__name__, *item
    if kind in (dict, MappingProxyType):
        return "dict", *item, *item.values()
    if kind is DType:
        return "element type", item.name
    if kind is Parameter:
        return "parameter", *vars(item).values()
    if kind is _TUPLE_FIELD:
        return "tuple field", *item.__reduce__()[1]
    if kind is FunctionType:
        return _function_parts(item)
    if kind is ModuleType:
        if not _is_outside(item.__name__):
            return "module", _members(item)
        return _named(item.__name__, "") if item.__name__ in _WHOLLY_PURE else (_UNKNOWN,)
    if (numpy := sys.modules.get("numpy")) and (parts := _numpy_parts(item, numpy)):
        return numpy.__version__, *parts
    if isinstance(item, type):
        if item is inspect.Parameter.empty:
            return ("required",)
        if _is_outside(item.__module__):
            return _named(item.__module__, item.__qualname__)
        members = _members(item)
        if str(item.__doc__).startswith(f"{item.__name__}("):  # a dataclass's shows its defaults' addresses
            del members["__doc__"]
        return kind, item.__name__, item.__qualname__, item.__bases__, members
    if isinstance(item, RunTime | Closure):
        return (_UNKNOWN,)
    if kind is BuiltinFunctionType and isinstance(item.__self__, ModuleType | None):
        return _named(item.__module__ or "builtins", item.__qualname__)
    if kind in (MemberDescriptorType, GetSetDescriptorType):
        return "field", item.__name__
    if kind.__module__ == "builtins" and hasattr(kind, "__objclass__"):  # a method written in C
        return *_named(item.__objclass__.__module__, item.__qualname__), getattr(item, "__self__", None)
    if (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return "torch", repr(item)
    return kind, *_instance_parts(item)


def _instance_parts(item: Any) -> Iterable[Any]:
    if hasattr(type(item), "cache_info"):  # it may remember what a global once was
        return (item.__wrapped__ if _is_outside(item.__module__) else _UNKNOWN,)
    for holder, names in _HOLDERS.items():
        if isinstance(item, holder):
            return [getattr(item, name) for name in names]
    if isinstance(item, set | frozenset):  # the order of strings is that of their hashes, which varies
        members = list(item) if all(type(each) is int for each in item) else sorted(item, key=fingerprint)
        return members, getattr(item, "__dict__", None)
    # Pickling finds what is held in C, and fails if it cannot. A class may hide the rest from it.
    is_container = isinstance(item, tuple | list | dict | deque)
    return (getattr(item, "maxlen", None) if is_container else _reduced(item)), parts_of(item)


def _reduced(item: Any) -> Any:
    return reduced if isinstance(reduced := item.__reduce_ex__(2), str) else reduced[:3]


_HOLDERS = {
    MethodType: ("__func__", "__self__"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    UnionType: ("__args__",),
}


def _numpy_parts(item: Any, numpy: Any) -> tuple[Any, ...] | None:
    if isinstance(item, numpy.ndarray | numpy.generic):
        contents = item.tolist() if item.dtype.hasobject else item.tobytes()
        subclass = isinstance(item, numpy.ndarray) and (type(item), getattr(item, "__dict__", None))
        return subclass, item.dtype, item.shape, item.strides, contents
    if isinstance(item, numpy.dtype):
        return "dtype", repr(item), item.str
    name = getattr(item, "__name__", None) if callable(item) else None
    if isinstance(name, str) and vars(numpy).get(name) is item:
        is_scalar_type = isinstance(item, type) and issubclass(item, numpy.number | numpy.bool_)
        return name, name in _PURE_NUMPY or is_scalar_type or isinstance(item, numpy.ufunc) or _UNKNOWN
    return None


def _function_parts(function: FunctionType) -> Iterable[Any]:
    code, module = function.__code__, function.__globals__.get("__name__") or ""
    captured = closure_of(function) or None, vars(function) or None
    if _is_outside(module):
        return *_named(module, code.co_qualname), *captured
    used = {path: _resolved(function, path) for path in _global_paths(code)}
    labels = function.__name__, function.__qualname__, function.__doc__
    defaults = function.__defaults__, function.__kwdefaults__
    return _text_digest(text_of(function)), code, *labels, *defaults, *captured, used


@functools.lru_cache(maxsize=64)
def _text_digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


@functools.lru_cache(maxsize=1024)
def _global_paths(code: CodeType) -> list[str]:
    """Each global that code loads, with the attributes that it then takes: `np.linalg.norm`.

    An empty path stands for a way to globals that cannot be followed. `dis` would take ten times as long.
    """
    paths, in_path, high_bits = [] if _REFLECTIVE.isdisjoint(code.co_names) else [""], False, 0
    for opcode, low_bits in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if opcode:  # else it is an inline cache
            argument, high_bits = high_bits | low_bits, 0
            if opcode == dis.EXTENDED_ARG:
                high_bits = argument << 8
            elif in_path and opcode in _LOAD_ATTRIBUTE:
                paths[-1] += f".{code.co_names[argument >> _ATTRIBUTE_FLAG_BITS]}"
            elif (in_path := opcode == _LOAD_GLOBAL) or opcode in _UNTRACEABLE:
                paths.append(code.co_names[argument >> 1] if in_path else "")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            paths += _global_paths(constant)
        elif isinstance(constant, str) and constant in _REFLECTIVE:
            paths.append("")
    return list(dict.fromkeys(paths))


def _resolved(function: FunctionType, path: str) -> Any:
    """The object at which a path leaves modules. A module at its end may have any attribute taken later."""
    name, *attributes = path.split(".")
    value = function.__globals__.get(name, vars(builtins).get(name, _UNKNOWN))
    for attribute in attributes:
        if type(value) is ModuleType:
            value = vars(value).get(attribute, _UNKNOWN)
    return value


def _members(namespace: Any) -> dict[str, Any]:
    return {name: member for name, member in vars(namespace).items() if name not in _BOOKKEEPING}


def _named(module: str, name: str) -> tuple[Any, ...]:
    return module, name, (_is_pure(module) and name not in _IMPURE_MEMBERS) or _UNKNOWN


def _is_outside(module: str) -> bool:
    """Whether a module is known by its name, and not by its contents."""
    return is_library(module) or f"{module}.".startswith(_PURE_PACKAGES)


@functools.cache
def _is_pure(module: str) -> bool | str:
    if f"{module}.".startswith(_PURE_PACKAGES):
        return vars(sys.modules[module.partition(".")[0]]).get("__version__", True)  # type: ignore[no-any-return]
    file = getattr(sys.modules.get(module), "__file__", None) or os.__file__  # a user's may have its name
    return module in _PURE_MODULES and file.startswith(os.path.dirname(os.__file__))
