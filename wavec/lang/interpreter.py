"""Runs a kernel's Python at compile time: calls, and the limits on them."""

import ast
import builtins as python_builtins
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

from wavec.errors import CompileError
from wavec.lang import builtins, native, scans, source
from wavec.lang.active import tracer
from wavec.lang.expressions import Expressions, Outer
from wavec.lang.liveness import liveness_of, parameters_of
from wavec.lang.source import Definition
from wavec.lang.state import Closure, Scope
from wavec.lang.statements import Statements
from wavec.lang.tile import RunTime, Tile, describe

MAX_CALL_DEPTH = 32

# A helper with any of these is left to Python, which is right as long as it tests no run-time value.
_PYTHON_ONLY = (
    ast.Yield, ast.YieldFrom, ast.Try, ast.With, ast.Match, ast.ClassDef, ast.Import, ast.ImportFrom,
    ast.Delete, ast.Global,
)  # fmt: skip
_HIGHER_ORDER = {id(each) for each in (map, filter, functools.reduce, itertools.starmap)}
_HIGHER_ORDER |= {id(scans.associative_scan), id(scans.reduce)}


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
        if id(function) in _HIGHER_ORDER and arguments and callable(first := arguments[0]):
            arguments = [Closure("", lambda *each: self.call(first, each, {}), (first,)), *arguments[1:]]
        if isinstance(function, FunctionType):
            if source.is_language(function.__globals__.get("__name__")) and not source.is_users(function):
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
        return self._call_python(function, arguments, keywords)

    def _call_python(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        inner = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
        if id(function) not in builtins.BY_ID:
            native.guard(getattr(inner, "__post_init__", inner), *arguments, *keywords.values())
        if hasattr(function, "dispatch") and arguments and isinstance(arguments[0], Tile):
            arguments[0].check_class_test(tuple(getattr(function, "registry", ())))  # `singledispatch`
        shown = tracer().tiles_shown
        try:
            result = builtins.BY_ID.get(id(function), function)(*arguments, **keywords)
        except TypeError as error:
            if not any(isinstance(each, RunTime) for each in arguments) or isinstance(inner, FunctionType):
                raise
            name = getattr(function, "__name__", describe(function))
            raise CompileError(f"{name} cannot take {_listed(arguments, keywords)}") from error
        if hasattr(function, "cache_info"):  # the result outlives the kernel
            self.heap.read(f"{inner.__name__}(...)", result, is_global=True)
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
            definition = source.definition_of(function) if source.is_users(function) else None
            self._helpers[function] = None
            if definition and liveness_of(definition).kinds.isdisjoint(_PYTHON_ONLY):
                defaults, file = (
                    (function.__defaults__, function.__kwdefaults__),
                    function.__code__.co_filename,
                )
                self._helpers[function] = self._runner(definition, *defaults, file, None, _outer(function))
        if function.__defaults__ or function.__kwdefaults__:
            for held in function.__defaults__, function.__kwdefaults__:
                self.heap.read(f"{function.__name__}'s defaults", held, is_global=True)
        return self._helpers[function]

    def closure(self, definition: Definition, context: Expressions) -> Closure:
        declared = definition.args
        defaults = tuple(map(context.visit, declared.defaults))
        pairs = zip(declared.kwonlyargs, declared.kw_defaults, strict=True)
        keywords = {each.arg: context.visit(node) for each, node in pairs if node}
        run = self._runner(definition, defaults, keywords, context.file, context.scope, context.outer)
        return Closure(_name(definition), run, (context.scope, *defaults, *keywords.values()))

    def _runner(
        self,
        definition: Definition,
        defaults: tuple[Any, ...] | None,
        keyword_defaults: dict[str, Any] | None,
        file: str,
        parent: Scope | None,
        outer: Outer,
    ) -> Callable[..., Any]:
        bind = FunctionType(_binder(definition), {}, None, defaults)
        bind.__kwdefaults__ = keyword_defaults

        def run(*arguments: Any, **keywords: Any) -> Any:
            try:
                variables = bind(*arguments, **keywords)
            except TypeError as error:
                usage, reason = ast.unparse(definition.args), str(error).partition(" ")[2]
                raise CompileError(f"cannot call {_name(definition)}({usage}): {reason}") from None
            return self._run(definition, variables, file, parent, outer)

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


def _name(definition: Definition) -> str:
    return getattr(definition, "name", "<lambda>")


@functools.lru_cache(maxsize=1024)
def _binder(definition: Definition) -> CodeType:
    """The code of a function that has the same parameters, but no defaults, and gives them as a dict."""
    declared, names, code = definition.args, parameters_of(definition), (lambda: locals()).__code__
    stars = inspect.CO_VARARGS * bool(declared.vararg) | inspect.CO_VARKEYWORDS * bool(declared.kwarg)
    return code.replace(
        co_posonlyargcount=len(declared.posonlyargs),
        co_argcount=len(declared.posonlyargs + declared.args),
        co_kwonlyargcount=len(declared.kwonlyargs),
        co_nlocals=len(names),
        co_varnames=tuple(names),
        co_flags=code.co_flags | stars,
    )
