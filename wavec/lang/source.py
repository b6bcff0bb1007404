"""Finds the source of Python functions, in files and in notebook cells."""

import ast
import functools
import linecache
import sys
from types import CellType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from wavec.errors import CompileError, Location

Definition = ast.FunctionDef | ast.Lambda

_LIBRARIES = sys.stdlib_module_names | {"numpy", "ml_dtypes", "torch", "_pytest"}
_texts: WeakKeyDictionary[FunctionType, str] = WeakKeyDictionary()


def is_library(module: str | None) -> bool:
    """Whether a module's functions are called as they are, and not compiled as part of a kernel."""
    module = module or ""
    return module.partition(".")[0] in _LIBRARIES or f"{module}.".startswith("wavec.lang.")


def text_of(function: FunctionType) -> str:
    """The file or cell that defines a function, as it was when first asked for. Empty if there is none."""
    code = function.__code__
    if function not in _texts:
        linecache.checkcache(code.co_filename)
        _texts[function] = "".join(linecache.getlines(code.co_filename, function.__globals__))
    return _texts[function]


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables that a function has captured, and that are bound."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def location_of(function: FunctionType) -> Location:
    return Location(function.__code__.co_filename, function.__code__.co_firstlineno)


def definition_of(function: FunctionType) -> Definition | None:
    """A function's syntax tree, or None if it has no source or is one of several lambdas on a line."""
    code, text = function.__code__, text_of(function)
    if not text or code.co_filename == "<string>":
        return None
    found = _definitions(text).get((code.co_name, code.co_firstlineno), [])
    if not found and code.co_name != "<lambda>":
        message = f"the source of {code.co_name} has changed since it was imported: import it again"
        raise CompileError(message, location_of(function))
    return found[0] if len(found) == 1 else None


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            line = (node.decorator_list[0] if node.decorator_list else node).lineno
            found.setdefault((node.name, line), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found
