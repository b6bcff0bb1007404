"""Finds the source of Python functions, in files and in notebook cells."""

import ast
import functools
import linecache
import sys
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from wavec.errors import CompileError, Location

Definition = ast.FunctionDef | ast.Lambda

_LIBRARIES = sys.stdlib_module_names | {"numpy", "ml_dtypes", "torch", "_pytest"}
_texts: WeakKeyDictionary[FunctionType, tuple[CodeType, str]] = WeakKeyDictionary()


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module's functions are called as they are, and not compiled as part of a kernel."""
    module = module or ""
    return module.partition(".")[0] in _LIBRARIES or f"{module}.".startswith("wavec.lang.")


def text_of(function: FunctionType) -> str:
    """The file or cell that defines a function, as it was when first asked for. Empty if there is none."""
    code = function.__code__
    if function not in _texts or _texts[function][0] is not code:  # a notebook's autoreload swaps the code
        linecache.checkcache(code.co_filename)
        _texts[function] = code, "".join(linecache.getlines(code.co_filename, function.__globals__))
    return _texts[function][1]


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
    tree, line = _parsed(text), code.co_firstlineno
    found = [
        node for node in _definitions_at(tree, line) if getattr(node, "name", "<lambda>") == code.co_name
    ]
    if not found and code.co_name != "<lambda>":
        message = f"the source of {code.co_name} has changed since it was imported: import it again"
        raise CompileError(message, location_of(function))
    return found[0] if len(found) == 1 else None


_parsed = functools.lru_cache(maxsize=64)(ast.parse)


@functools.lru_cache(maxsize=1024)
def _definitions_at(tree: ast.AST, line: int) -> list[Definition]:
    """The functions whose first line, decorators included, is `line`."""
    found, pending = [], [tree]
    while pending:
        node = pending.pop()
        first = getattr((getattr(node, "decorator_list", None) or [node])[0], "lineno", 0)
        if isinstance(node, Definition) and first == line:
            found.append(node)
        if first <= line <= getattr(node, "end_lineno", line):
            pending += ast.iter_child_nodes(node)
    return found
