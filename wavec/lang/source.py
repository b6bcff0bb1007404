"""Finds the source of Python functions, in files and in notebook cells."""

import ast
import functools
import inspect
import linecache
import re
import sys
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from wavec.errors import CompileError, Location

Definition = ast.FunctionDef | ast.Lambda

_LIBRARIES = sys.stdlib_module_names | {"numpy", "ml_dtypes", "torch", "_pytest"}
_PRIVATE = re.compile(r"\.__\w*[^\W_]_?\b")
_texts: WeakKeyDictionary[FunctionType, tuple[CodeType, str]] = WeakKeyDictionary()
_interpreted: set[object] = set()
_Function = TypeVar("_Function")


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module's functions are called as they are, and not compiled as part of a kernel."""
    return (module or "").partition(".")[0] in _LIBRARIES or is_language(module)


def is_language(module: str | None) -> bool:
    return f"{module}.".startswith("wavec.lang.")


def is_users(function: Any) -> bool:
    if type(function) is not FunctionType:
        return False
    return function in _interpreted or not is_library(function.__globals__.get("__name__"))


def interpreted(function: _Function) -> _Function:
    """Has a function of the language compiled as a user's is, so that it can loop and branch at run time."""
    _interpreted.add(function)
    return function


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
    """A function's syntax tree, or None if it has no source."""
    code, text = function.__code__, text_of(function)
    if not text or code.co_filename == "<string>":
        return None
    if code.co_name == "<lambda>":
        return _lambda_of(code, _parsed(text))
    if found := _functions(_parsed(text)).get((code.co_firstlineno, code.co_name)):
        return found
    message = f"the source of {code.co_name} has changed since it was imported: import it again"
    raise CompileError(message, location_of(function))


def classes_tested(frame: FrameType) -> Any:
    """The classes that a frame is asking about, if it is in `isinstance` or in a class pattern."""
    text = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    classes = _class_tests(_parsed(text)).get(inspect.getframeinfo(frame, context=0).positions)
    return eval(ast.unparse(classes), frame.f_globals, frame.f_locals) if classes else ()


@functools.lru_cache(maxsize=64)
def _class_tests(tree: ast.Module) -> dict[Any, ast.expr]:
    tests = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("isinstance"), [_, classes]) | ast.MatchClass(classes):
                tests[node.lineno, node.end_lineno, node.col_offset, node.end_col_offset] = classes
    return tests


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module:
    """With private attributes under the names that Python gives them: `_Class__name`."""
    tree = ast.parse(text)
    classes = [each for each in ast.walk(tree) if type(each) is ast.ClassDef] if _PRIVATE.search(text) else []
    for owner in reversed(classes):  # the innermost first
        for node in ast.walk(owner):
            if type(node) is ast.Attribute and _PRIVATE.fullmatch(f".{node.attr}"):
                node.attr = f"_{owner.name.lstrip('_')}{node.attr}"
    return tree


@functools.lru_cache(maxsize=64)
def _functions(tree: ast.Module) -> dict[tuple[int, str], ast.FunctionDef]:
    """By first line, decorators included, and name."""
    statements: list[Any] = list(tree.body)
    for statement in statements:
        for block in ("body", "orelse", "handlers", "finalbody", "cases"):
            statements += getattr(statement, block, ())
    found: list[Any] = [each for each in statements if isinstance(each, ast.FunctionDef)]
    return {((each.decorator_list or [each])[0].lineno, each.name): each for each in found}


@functools.lru_cache(maxsize=64)
def _lambdas(tree: ast.Module) -> list[ast.Lambda]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]


def _lambda_of(code: CodeType, tree: ast.Module) -> ast.Lambda | None:
    """Of several on a line, it is the one whose body ends where the code does."""
    found = [node for node in _lambdas(tree) if node.lineno == code.co_firstlineno]
    ends = [(line, column) for _, line, _, column in code.co_positions() if line and column]
    if len(found) > 1 and ends:
        found = [each for each in found if (each.body.end_lineno, each.body.end_col_offset) == max(ends)]
    return found[0] if len(found) == 1 else None
