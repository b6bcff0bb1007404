"""Runs a kernel's Python at compile time: calls, and the limits on them."""

import ast
import builtins as python_builtins
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from wavec.errors import CompileError
from wavec.lang import builtins, source
from wavec.lang.active import tracer
from wavec.lang.expressions import Expressions, Outer
from wavec.lang.liveness import liveness_of
from wavec.lang.source import Definition
from wavec.lang.state import Closure, Scope
from wavec.lang.statements import Statements
from wavec.lang.tile import RunTime, describe

MAX_CALL_DEPTH = 32

# A helper with any of these is left to Python, which is right as long as it tests no run-time value.
_PYTHON_ONLY = (
    ast.Yield, ast.YieldFrom, ast.Try, ast.With, ast.Match, ast.ClassDef, ast.Import, ast.ImportFrom,
    ast.Delete, ast.Global,
)  # fmt: skip
# The tests that a run-time value cannot refuse for itself.
_SILENT_TESTS = re.compile(
    r"\b(is|is not|case) (True|False)\b|(\bcase |\bisinstance\(.*)\b(int|float|bool)\b"
)
_HIGHER_ORDER = {id(each) for each in (map, filter, functools.reduce, itertools.starmap)}


class Interpreter:
    def __init__(self) -> None:
        self.heap = tracer().control.heap
        self.steps = 0
        self.writes_message = False  # for compile time, in which a tile may stand for its type and shape
        self._depth = 0
        self._helpers: dict[FunctionType, Callable[..., Any] | None] = {}

    def run_kernel(self, function: FunctionType, arguments: Mapping[str, Any]) -> Any:
        definition = source.definition_of(function)
        if definition is None:
            raise CompileError("cannot find the kernel's source: define it in a file or a notebook")
        return self._run(definition, dict(arguments), function.__code__.co_filename, None, _outer(function))

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Calls anything. The user's own functions are interpreted, so they may branch at run time."""
        if isinstance(function, MethodType):
            function, arguments = function.__func__, [function.__self__, *arguments]
        if isinstance(function, FunctionType):
            if function.__globals__.get("__name__", "").startswith("wavec.lang."):
                return _call_own(function, arguments, keywords)
            if helper := self._helper(function):
                return helper(*arguments, **keywords)
        elif isinstance(function, Closure):
            return function.run(*arguments, **keywords)
        elif isinstance(function, functools.partial):
            return self.call(function.func, [*function.args, *arguments], {**function.keywords, **keywords})
        elif isinstance(function, BuiltinMethodType):
            method = getattr(type(function.__self__), function.__name__, None)
            if id(method) in builtins.BY_ID:
                function, arguments = method, [function.__self__, *arguments]
        elif not callable(function):
            raise CompileError(f"{describe(function)} cannot be called")
        elif self._helper(method := type(function).__call__):
            return self.call(method, [function, *arguments], keywords)
        elif type(function).__call__ is type.__call__ and self._helper(function.__init__):
            instance = function.__new__(function, *arguments, **keywords)
            self.call(function.__init__, [instance, *arguments], keywords)
            return instance
        if id(function) in _HIGHER_ORDER and arguments and (first := arguments[0]) is not None:
            arguments = [Closure("", lambda *each: self.call(first, each, {}), (first,)), *arguments[1:]]
        return self._call_python(function, arguments, keywords)

    def _call_python(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        inner = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
        if isinstance(inner, FunctionType) and not source.is_library(inner.__globals__.get("__name__")):
            self.heap.watch_helper(inner)
            definition = source.definition_of(inner)
            test = definition and _SILENT_TESTS.search(ast.unparse(definition))
            if test and self.heap.is_uncertain(*arguments, *keywords.values()):
                raise CompileError(
                    f"Python itself runs {inner.__name__}, so `{test[0]}` cannot test a run-time value"
                )
        shown = tracer().tiles_shown
        try:
            result = builtins.BY_ID.get(id(function), function)(*arguments, **keywords)
        except TypeError as error:
            if not any(isinstance(each, RunTime) for each in arguments) or isinstance(inner, FunctionType):
                raise
            name = getattr(function, "__name__", describe(function))
            raise CompileError(f"{name} cannot take {_listed(arguments, keywords)}") from error
        return self.checked_text(result, shown)

    def checked_text(self, result: Any, shown: int) -> Any:
        """Refuses text that has a tile's type where Python would have its value."""
        if tracer().tiles_shown != shown and isinstance(result, str) and not self.writes_message:
            raise CompileError("cannot format a run-time value as text: pass it to wl.print as it is")
        return result

    def _helper(self, function: Any) -> Callable[..., Any] | None:
        """How to interpret a function, unless it is for Python to run."""
        if not isinstance(function, FunctionType):
            return None
        if function not in self._helpers:
            is_users = not source.is_library(function.__globals__.get("__name__"))
            definition = source.definition_of(function) if is_users else None
            self._helpers[function] = None
            if definition and liveness_of(definition).kinds.isdisjoint(_PYTHON_ONLY):
                keywords = function.__kwdefaults__ or {}
                defaults = (
                    function.__defaults__ or (),
                    [keywords.get(each.arg, Parameter.empty) for each in definition.args.kwonlyargs],
                )
                file = function.__code__.co_filename
                self._helpers[function] = self._runner(definition, *defaults, file, None, _outer(function))
        if function.__defaults__ or function.__kwdefaults__:
            for held in function.__defaults__, function.__kwdefaults__:
                self.heap.read(f"{function.__name__}'s defaults", held, is_global=True)
        return self._helpers[function]

    def closure(self, definition: Definition, context: Expressions) -> Closure:
        defaults = [context.visit(node) for node in definition.args.defaults]
        keywords = [context.visit(node) if node else Parameter.empty for node in definition.args.kw_defaults]
        run = self._runner(definition, defaults, keywords, context.file, context.scope, context.outer)
        return Closure(getattr(definition, "name", "<lambda>"), run, (context.scope, *defaults, *keywords))

    def _runner(
        self,
        definition: Definition,
        defaults: Sequence[Any],
        keyword_defaults: Sequence[Any],
        file: str,
        parent: Scope | None,
        outer: Outer,
    ) -> Callable[..., Any]:
        declared = definition.args
        names = [each.arg for each in declared.posonlyargs + declared.args]
        is_simple = not (declared.vararg or declared.kwarg or declared.kwonlyargs)

        def run(*arguments: Any, **keywords: Any) -> Any:
            if is_simple and len(arguments) == len(names) and not keywords:
                return self._run(definition, dict(zip(names, arguments, strict=True)), file, parent, outer)
            try:
                bound = _signature(declared, defaults, keyword_defaults).bind(*arguments, **keywords)
            except TypeError as error:
                name = getattr(definition, "name", "lambda")
                raise CompileError(f"cannot call {name}({ast.unparse(declared)}): {error}") from None
            bound.apply_defaults()
            return self._run(definition, dict(bound.arguments), file, parent, outer)

        return run

    def _run(
        self, definition: Definition, variables: dict[str, Any], file: str, parent: Scope | None, outer: Outer
    ) -> Any:
        if self._depth == MAX_CALL_DEPTH:
            raise CompileError(f"calls are nested more than {MAX_CALL_DEPTH} deep")
        frame = Statements(self, file, Scope(variables, liveness_of(definition).locals, parent), outer)
        self._depth += 1
        self.heap.scopes.append(frame.scope)
        try:
            return frame.run(definition)
        finally:
            self.heap.scopes.pop()
            self._depth -= 1


def _call_own(function: FunctionType, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls a function of the language. An argument of the wrong kind may fail anywhere in it."""
    try:
        return function(*arguments, **keywords)
    except (TypeError, AttributeError, ValueError, OverflowError) as error:
        declared = inspect.signature(function).parameters.values()
        usage = inspect.Signature([each.replace(annotation=each.empty) for each in declared])
        raise CompileError(
            f"{function.__name__}{usage} cannot take {_listed(arguments, keywords)}"
        ) from error


def _listed(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    named = (f"{name}={describe(each)}" for name, each in keywords.items())
    return f"({', '.join([*map(describe, arguments), *named])})"


def _outer(function: FunctionType) -> Outer:
    return source.closure_of(function), function.__globals__, vars(python_builtins)


def _signature(
    declared: ast.arguments, defaults: Sequence[Any], keywords: Sequence[Any]
) -> inspect.Signature:
    required = len(declared.posonlyargs + declared.args) - len(defaults)
    values = iter([*[Parameter.empty] * required, *defaults, *keywords])
    return inspect.Signature(
        [
            Parameter(
                node.arg,
                kind,
                default=Parameter.empty if node in (declared.vararg, declared.kwarg) else next(values),
            )
            for kind, nodes in (
                (Parameter.POSITIONAL_ONLY, declared.posonlyargs),
                (Parameter.POSITIONAL_OR_KEYWORD, declared.args),
                (Parameter.VAR_POSITIONAL, [declared.vararg]),
                (Parameter.KEYWORD_ONLY, declared.kwonlyargs),
                (Parameter.VAR_KEYWORD, [declared.kwarg]),
            )
            for node in filter(None, nodes)
        ]
    )
