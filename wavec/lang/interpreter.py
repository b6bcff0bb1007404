"""Runs a kernel's Python at compile time: calls, and the limits on them."""

import ast
import builtins as python_builtins
import functools
import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any

from wavec.errors import CompileError
from wavec.lang import builtins, source
from wavec.lang.control import Control
from wavec.lang.expressions import Expressions
from wavec.lang.liveness import liveness_of
from wavec.lang.source import Definition
from wavec.lang.state import Closure, Scope
from wavec.lang.statements import Statements

MAX_CALL_DEPTH = 32
MAX_STEPS = 200_000

# A helper with any of these is left to Python, which is right as long as it tests no run-time value.
_PYTHON_ONLY = (
    ast.Yield, ast.YieldFrom, ast.Try, ast.With, ast.Match, ast.ClassDef, ast.Import, ast.ImportFrom,
    ast.Delete,
)  # fmt: skip


class Interpreter:
    def __init__(self) -> None:
        self.control = Control()
        self._steps = 0
        self._depth = 0

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise CompileError(f"the kernel takes over {MAX_STEPS} steps of Python to compile: unroll less")

    def run_kernel(self, function: FunctionType, arguments: Mapping[str, Any]) -> Any:
        definition = source.definition_of(function)
        if definition is None:
            raise CompileError("cannot find the kernel's source: define it in a file or a notebook")
        return self._run(definition, dict(arguments), function.__code__.co_filename, None, _outer(function))

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Calls anything. The user's own functions are interpreted, so they may branch at run time."""
        if isinstance(function, MethodType):
            return self.call(function.__func__, [function.__self__, *arguments], keywords)
        if isinstance(function, functools.partial):
            return self.call(function.func, [*function.args, *arguments], {**function.keywords, **keywords})
        if definition := _interpretable(function):
            variables = _bound(inspect.signature(function, follow_wrapped=False), arguments, keywords)
            return self._run(definition, variables, function.__code__.co_filename, None, _outer(function))
        if _interpretable(method := type(function).__call__):
            return self.call(method, [function, *arguments], keywords)
        if type(function) is type and _interpretable(initializer := getattr(function, "__init__", None)):
            instance = function.__new__(function, *arguments, **keywords)
            self.call(initializer, [instance, *arguments], keywords)
            return instance
        return builtins.BY_ID.get(id(function), function)(*arguments, **keywords)

    def closure(self, definition: Definition, context: Expressions) -> Closure:
        signature, scope = _signature(definition.args, context), context.scope

        def run(*arguments: Any, **keywords: Any) -> Any:
            variables = _bound(signature, arguments, keywords)
            return self._run(definition, variables, context.file, scope, context.outer)

        return Closure(run, scope)

    def _run(
        self,
        definition: Definition,
        variables: dict[str, Any],
        file: str,
        parent: Scope | None,
        outer: Mapping[str, Any],
    ) -> Any:
        if self._depth == MAX_CALL_DEPTH:
            raise CompileError(f"calls are nested more than {MAX_CALL_DEPTH} deep")
        scope = Scope(variables, liveness_of(definition).locals, parent)
        frame = Statements(self, file, scope, outer)
        self._depth += 1
        self.control.scopes.append(scope)
        try:
            return frame.run(definition)
        finally:
            self.control.scopes.pop()
            self._depth -= 1


def _interpretable(function: Any) -> Definition | None:
    if not isinstance(function, FunctionType) or source.is_library(function.__globals__.get("__name__")):
        return None
    if "__class__" in function.__code__.co_freevars:  # it calls `super()`
        return None
    definition = source.definition_of(function)
    return definition if definition and liveness_of(definition).kinds.isdisjoint(_PYTHON_ONLY) else None


def _outer(function: FunctionType) -> Mapping[str, Any]:
    return ChainMap(source.closure_of(function), function.__globals__, vars(python_builtins))


def _bound(
    signature: inspect.Signature, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    bound = signature.bind(*arguments, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def _signature(declared: ast.arguments, context: Expressions) -> inspect.Signature:
    positional = len(declared.posonlyargs + declared.args)
    defaults = iter([None] * (positional - len(declared.defaults)) + declared.defaults + declared.kw_defaults)
    parameters = []
    for kind, nodes in (
        (Parameter.POSITIONAL_ONLY, declared.posonlyargs),
        (Parameter.POSITIONAL_OR_KEYWORD, declared.args),
        (Parameter.VAR_POSITIONAL, [declared.vararg]),
        (Parameter.KEYWORD_ONLY, declared.kwonlyargs),
        (Parameter.VAR_KEYWORD, [declared.kwarg]),
    ):
        for node in filter(None, nodes):
            default = None if node in (declared.vararg, declared.kwarg) else next(defaults)
            value = Parameter.empty if default is None else context.visit(default)
            parameters.append(Parameter(node.arg, kind, default=value))
    return inspect.Signature(parameters)
