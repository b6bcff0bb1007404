"""Guards the user's code that Python itself runs: special methods, and helpers that cannot be interpreted.

A run-time value refuses most of what such code cannot do with it. It never sees a test of its identity or
of its exact type, so those are looked for in the source.
"""

import ast
import functools
import re
from types import FunctionType
from typing import Any

from wavec.errors import CompileError
from wavec.lang import source
from wavec.lang.active import tracer
from wavec.lang.fingerprint import functions_reached

_SILENT_TESTS = re.compile(
    r"\b(is|is not|case) (True|False)\b|\btype\([^()]*\) (is|==|!=|in|not in) (not |\W)?(int|float|bool)\b"
)
_NOT_OPERATORS = ("__call__", "__init__", "__post_init__")


def guard(*values: Any) -> None:
    """Python is about to call the first value, or to apply an operator, on these values."""
    for value in values:
        cls: type = type(value)
        for function in (value,) if cls is FunctionType and source.is_users(value) else _special_methods(cls):
            heap = tracer().control.heap
            heap.watch_helper(function)
            if (problem := _silent_test(function)) and heap.is_uncertain(*values):
                raise CompileError(problem)


@functools.lru_cache(maxsize=1024)
def _special_methods(cls: type) -> list[FunctionType]:
    return [
        member
        for base in cls.__mro__
        for name, member in vars(base).items()
        if name.endswith("__") and name not in _NOT_OPERATORS and source.is_users(member)
        if member.__code__.co_filename != "<string>"  # as a dataclass's own are
    ]


@functools.lru_cache(maxsize=1024)
def _silent_test(function: FunctionType) -> str | None:
    for each in functions_reached(function):
        if (definition := source.definition_of(each)) and (
            test := _SILENT_TESTS.search(ast.unparse(definition))
        ):
            return f"Python itself runs {each.__name__}, so `{test[0]}` cannot test a run-time value"
    return None
