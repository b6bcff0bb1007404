"""Tells when a mod must trace as it did before: it reaches only numbers, arithmetic and other such mods."""

import builtins
import dis
from collections.abc import Hashable
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from wavec.ops.traced_functions import FUNCTIONS

_MODULES = ("math", "numpy", "torch")
_ATTRIBUTES = {*FUNCTIONS, "inf", "pi", "e", "bool", "float32", "int32", "int64"}
_BUILTINS = {name: getattr(builtins, name) for name in ("abs", "bool", "float", "int", "max", "min", "range")}
_EFFECTS = (
    "STORE_GLOBAL",
    "STORE_DEREF",
    "STORE_ATTR",
    "STORE_SUBSCR",
    "DELETE_",
    "IMPORT_",
    "MAKE_FUNCTION",
)
_DEEPEST = 8  # which also ends a cycle


class _Impure(Exception):
    pass


def state_of(mod: Any) -> Hashable | None:
    """All that the mod's result depends on beside its arguments, or None if that is not certain."""
    try:
        return _state(mod, _DEEPEST)
    except (_Impure, ValueError):  # the second is for an empty cell
        return None


def _state(value: Any, depth: int) -> Hashable:
    kind = type(value)
    if kind is FunctionType and depth and not value.__kwdefaults__ and not value.__dict__:
        if (names := _globals_of(value.__code__)) is None:
            raise _Impure
        if not (names or value.__closure__ or value.__defaults__):
            return value.__code__  # type: ignore[no-any-return]
        reached = [value.__defaults__, *[cell.cell_contents for cell in value.__closure__ or ()]]
        reached += [value.__globals__.get(name, _BUILTINS.get(name, ...)) for name in names]
        return value.__code__, *[_state(each, depth - 1) for each in reached]
    if value is None or kind in (int, bool, str):
        return kind.__name__, value
    if kind is float:
        return value.hex()  # type: ignore[no-any-return]
    if kind is tuple and depth:
        return kind, *[_state(each, depth - 1) for each in value]
    if (kind is ModuleType and value.__name__ in _MODULES) or any(value is f for f in _BUILTINS.values()):
        return value  # type: ignore[no-any-return]
    raise _Impure


@lru_cache(1024)
def _globals_of(code: CodeType) -> tuple[str, ...] | None:
    """None if the code writes anything, or takes an attribute that is not arithmetic."""
    names = []
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith(_EFFECTS):
            return None
        if instruction.opname == "LOAD_GLOBAL":
            names.append(instruction.argval)
        elif instruction.opcode in dis.hasname and instruction.argval not in _ATTRIBUTES:
            return None
    return tuple(dict.fromkeys(names))
