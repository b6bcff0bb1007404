"""Evaluates a kernel's expressions. Python computes what is known; run-time values emit ops."""

import ast
import copy
import enum
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from wavec.dialect.mlir import ir
from wavec.errors import CompileError, Location
from wavec.lang import builtins, native
from wavec.lang.active import tracer
from wavec.lang.builtins import negation, truth
from wavec.lang.control import NESTED_LINKS, Action
from wavec.lang.liveness import chain_of, names_in
from wavec.lang.ranges import limited
from wavec.lang.source import is_language
from wavec.lang.state import IGNORED, Scope, Undefined, kind_of
from wavec.lang.tile import RunTime, Tile, operand
from wavec.lang.views import View

if TYPE_CHECKING:
    from wavec.lang.interpreter import Interpreter

MAX_STEPS = 200_000
_MAX_INTEGER_BITS = 1 << 20

Outer = tuple[Mapping[str, Any], ...]  # a function's closure, its globals and the built-ins

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
}  # fmt: skip
_BINARY = {kind: getattr(operator, f"__{name}__") for kind, name in OPERATORS.items()}
_GROWTH: dict[Any, Any] = {
    operator.pow: operator.mul,
    operator.ipow: operator.mul,
    operator.lshift: operator.add,
    operator.ilshift: operator.add,
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Invert: operator.invert,
}  # fmt: skip
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: builtins.equal, ast.NotEq: builtins.unequal, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: builtins.identical,
    ast.IsNot: lambda first, second: negation(builtins.identical(first, second)),
    ast.In: lambda item, items: builtins.contains(items, item),
    ast.NotIn: lambda item, items: negation(builtins.contains(items, item)),
}  # fmt: skip
_CONVERSIONS: dict[int, Any] = {-1: lambda same: same, ord("s"): str, ord("r"): repr, ord("a"): ascii}
_NEVER_EMIT = (ast.Tuple, ast.List, ast.Slice, ast.Attribute, ast.Expr, ast.Return)  # ops of their own
_NAMESPACES = (ModuleType, type, FunctionType, enum.Enum)


class Expressions:
    """The expressions of one call. A method named after a class of `ast` handles that class."""

    def __init__(self, interpreter: "Interpreter", file: str, scope: Scope, outer: Outer) -> None:
        self.interpreter = interpreter
        self.tracer = tracer()
        self.control = self.tracer.control
        self.heap = self.control.heap
        self.file = file
        self.scope = scope
        self.outer = outer
        self._callers = [ir.Location.current] if self.heap.scopes else None
        # A function of the language has no lines of its own: its ops and errors stand at the call.
        self._call = self.tracer.location() if is_language(outer[1].get("__name__")) else None

    def visit(self, node: Any, handler: Callable[[Any], Any] | None = None) -> Any:
        """Handles a node, and gives its location to the ops and errors that result."""
        kind = type(node)
        if kind is ast.Constant and handler is None:
            return node.value
        try:
            self.count_step()
            if handler is None:
                if kind is ast.Name:
                    return self.lookup(node.id)
                handler = getattr(self, kind.__name__, self._unsupported)
                if kind in _NEVER_EMIT:
                    return handler(node)
            location = ir.Location.file(*self.place(node))
            with ir.Location.callsite(location, self._callers) if self._callers else location:
                result = handler(node)
            if refusal := self.tracer.refusal:  # which Python's own code has caught
                raise refusal
            return result
        except CompileError as error:
            error.location = error.location or self.place(node)
            raise
        except RecursionError:
            raise CompileError("calls and control flow are nested too deeply", self.place(node)) from None
        except Exception as error:
            raise CompileError(_explained(node, error), self.place(node)) from error

    def count_step(self) -> None:
        self.interpreter.steps += 1
        if self.interpreter.steps > MAX_STEPS:
            raise CompileError(f"the kernel takes over {MAX_STEPS} steps of Python to compile: unroll less")

    def place(self, node: ast.expr | ast.stmt) -> Location:
        return self._call or Location(self.file, node.lineno, node.col_offset + 1)

    def _unsupported(self, node: ast.AST) -> None:
        raise CompileError(f"`{ast.unparse(node).split()[0].strip('(:')}` is not supported in a kernel")

    def owner(self, name: str) -> Scope | None:
        scope: Scope | None = self.scope
        while scope is not None and name not in scope.names:
            scope = scope.parent
        return scope

    def peek(self, name: str) -> tuple[Any, bool]:
        """A variable's value, and whether it is global."""
        if scope := self.owner(name):
            return scope.variables.get(name, IGNORED), False
        for namespace in self.outer:
            if name in namespace:
                return namespace[name], True
        return IGNORED, True

    def lookup(self, name: str) -> Any:
        value, is_global = self.peek(name)
        if type(value) is Undefined:
            raise CompileError(f"{name!r} {value.reason}")
        if kind_of(type(value)) != "atom":
            self.heap.read(name, value, is_global)
        return value

    def bind(self, name: str, value: Any) -> None:
        if (scope := self.owner(name)) is None:
            raise CompileError(f"cannot assign to {name!r}, which belongs to a function outside the kernel")
        scope.variables[name] = value

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value)
            case ast.Attribute(holder, name):
                self.set_attribute(self.visit(holder), name, value)
            case ast.Subscript(holder, key):
                self.heap.check_changeable(container := self.visit(holder))
                container[self.key(container, key)] = value
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, _unpack(list(limited(value)), targets), strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def set_attribute(self, holder: Any, name: str, value: Any) -> None:
        if isinstance(holder, RunTime):
            raise CompileError(f"the attributes of {holder} cannot be set")
        self.heap.check_changeable(holder)
        if isinstance(member := getattr(type(holder), name, None), property) and member.fset:
            self.interpreter.call(member.fset, [holder, value], {})
        else:
            setattr(holder, name, value)

    def attribute(self, holder: Any, name: str) -> Any:
        if name == "__class__":
            return self.interpreter.call(type, [holder], {})
        if name in ("value", "pointer") and isinstance(holder, RunTime):  # those are MLIR's
            raise CompileError(f"a run-time {holder} has no attribute {name!r}")
        member = getattr(type(holder), name, None)
        if isinstance(member, property):
            return self.interpreter.call(member.fget, [holder], {})
        value = getattr(holder, name)
        if kind_of(type(value)) != "atom" and (value is member or isinstance(holder, _NAMESPACES)):
            self.heap.read(name, value, is_global=True)
        return value

    def key(self, container: Any, node: ast.expr) -> Any:
        """A negative index is out of a tensor's range. One that is spelt or named so is meant otherwise."""
        if isinstance(container, View):
            for item in node.elts if isinstance(node, ast.Tuple) else [node]:
                for part in (item.lower, item.upper) if isinstance(item, ast.Slice) else [item]:
                    named = self.peek(part.id)[0] if isinstance(part, ast.Name) else None
                    if isinstance(getattr(part, "op", None), ast.USub) or (type(named) is int and named < 0):
                        raise CompileError("a tensor's indices do not count from the end: use its shape")
        native.guard(container, key := self.visit(node))
        return key

    def condition(self, node: ast.expr) -> Any:
        """A Python or a run-time bool."""
        if isinstance(node, ast.BoolOp):
            return self.visit(node, lambda node: self._short_circuit(node.op, node.values, self.condition))
        value = self.visit(node)
        return value if type(value) is bool else self.visit(node, lambda _: truth(value))

    def message(self, evaluate: Callable[[], Any]) -> Any:
        """Evaluates what will be shown at compile time."""
        outer, self.interpreter.writes_message = self.interpreter.writes_message, True
        try:
            return evaluate()
        finally:
            self.interpreter.writes_message = outer

    def _short_circuit(self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Callable[..., Any]) -> Any:
        if len(nodes) == 1:
            return evaluate(nodes[0])
        split = 1 if len(nodes) <= NESTED_LINKS else len(nodes) // 2
        first = self._short_circuit(op, nodes[:split], evaluate)
        condition, goes_on = truth(first), isinstance(op, ast.And)
        stopped = (not goes_on) if condition is first else first
        sides = [lambda: stopped, lambda: self._short_circuit(op, nodes[split:], evaluate)]
        return self.control.choose(condition, sides[goes_on], sides[not goes_on], nests=False)

    def BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node.op, node.values, self.visit)

    def IfExp(self, node: ast.IfExp) -> Any:
        tests, values = chain_of(node)
        return self.choose_first(tests, [functools.partial(self.visit, value) for value in values])

    def choose_first(self, tests: Sequence[ast.expr], actions: Sequence[Action]) -> Any:
        for name in names_in(tests[NESTED_LINKS:], ast.Store) & self.scope.names:
            self.scope.variables.setdefault(name, IGNORED)  # its action runs after the test's own branch
        return self.control.choose_first([functools.partial(self.condition, test) for test in tests], actions)

    def BinOp(self, node: ast.BinOp) -> Any:
        chain = [node]  # a long sum leans left, too far to recurse
        while type(chain[-1].left) is ast.BinOp and chain[-1].left.lineno == node.lineno:
            chain.append(chain[-1].left)
        result = self.visit(chain[-1].left)
        for link in reversed(chain):
            result = self.operate(_BINARY[type(link.op)], result, self.visit(link.right))
        return result

    def operate(self, apply: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        is_growing = apply in _GROWTH and type(left) is int is type(right)
        if is_growing and _GROWTH[apply](left.bit_length() - 1, right) > _MAX_INTEGER_BITS:
            raise CompileError(f"an integer is limited to {_MAX_INTEGER_BITS} bits at compile time")
        self.heap.check("an operand", left)  # evaluating the other may have made it stale
        native.guard(left, right)
        shown = self.tracer.tiles_shown
        try:
            return self.interpreter.checked_text(apply(left, right), shown)
        except TypeError:
            if isinstance(left, RunTime) or isinstance(right, RunTime):
                operand(left), operand(right)  # which say what is wrong
            raise

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return negation(self.condition(node.operand))
        native.guard(value := self.visit(node.operand))
        return _UNARY[type(node.op)](operand(value) if isinstance(value, RunTime) else value)

    def Compare(self, node: ast.Compare) -> Any:
        return self._compare(self.visit(node.left), node.ops, node.comparators)

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
        if isinstance(ops[0], (ast.In, ast.NotIn)) and isinstance(nodes[0], (ast.Set, ast.SetComp)):
            # Run-time values cannot be hashed, and a search does not need them to be.
            right = self.visit(nodes[0], self.List if isinstance(nodes[0], ast.Set) else self.ListComp)
        else:
            right = self.visit(nodes[0])
        result = self.operate(_COMPARISONS[type(ops[0])], left, right)
        if len(ops) == 1:
            return result
        rest = functools.partial(self._compare, right, ops[1:], nodes[1:])
        if isinstance(result, Tile) and result.shape:
            return result & rest()
        return self.control.choose(truth(result), rest, lambda: False, nests=False)

    def NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.assign(node.target, value := self.visit(node.value))
        return value

    def Attribute(self, node: ast.Attribute) -> Any:
        holder = self.visit(node.value)
        if not isinstance(getattr(type(holder), node.attr, None), (property, functools.cached_property)):
            return self.attribute(holder, node.attr)
        return self.visit(node, lambda _: self.attribute(holder, node.attr))

    def Subscript(self, node: ast.Subscript) -> Any:
        container = self.visit(node.value)
        key = self.key(container, node.slice)
        self.heap.check("the container", container)
        return container[key]

    def Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        arguments = (
            self.message(lambda: self._items(node.args)) if function is print else self._items(node.args)
        )
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            keywords = dict(**keywords, **({keyword.arg: value} if keyword.arg else value))
        self.heap.check("the call", (function, arguments, keywords))
        try:
            if id(function) in _NEED_THE_FRAME:
                return self._call_in_frame(function, arguments)
            return self.interpreter.call(function, arguments, keywords)
        except CompileError as error:
            note = f"\n  called from {self.place(node)}"
            if error.location and error.location[:2] != self.place(node)[:2] and note not in error.message:
                error.message += note
            raise

    def _call_in_frame(self, function: Any, arguments: list[Any]) -> Any:
        if function is setattr:
            return self.set_attribute(*arguments)
        if function is getattr and (len(arguments) == 2 or hasattr(*arguments[:2])):
            return self.attribute(*arguments[:2])
        if arguments:
            return function(*arguments)
        if function is super:
            return super(self.lookup("__class__"), self.scope.variables["<arguments>"][0])
        if function is globals:
            self.heap.read("globals()", self.outer[1], is_global=True)
            return self.outer[1]
        raise CompileError(f"`{function.__name__}()` is not supported in a kernel")

    def _items(self, nodes: Iterable[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if type(node) is ast.Starred:
                items += limited(self.visit(node.value))
            else:
                items.append(self.visit(node))
        return items

    def Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    def List(self, node: ast.List) -> list[Any]:
        return self._items(node.elts)

    def Set(self, node: ast.Set) -> set[Any]:
        return set(self._items(node.elts))

    def Dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result |= self.visit(value) if key is None else {self.visit(key): self.visit(value)}
        return result

    def JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(self._items(node.values))

    def FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, spec = self.visit(node.value), self.visit(node.format_spec) if node.format_spec else ""
        convert = _CONVERSIONS[node.conversion]
        return self.operate(lambda value, spec: format(convert(value), spec), value, spec)

    def Lambda(self, node: ast.Lambda) -> Any:
        return self.interpreter.closure(node, self)

    def GeneratorExp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Iterator[Any]:
        return self._comprehension(node.generators, node.elt)

    def ListComp(self, node: ast.ListComp | ast.SetComp) -> list[Any]:
        return list(self.GeneratorExp(node))

    def SetComp(self, node: ast.SetComp) -> set[Any]:
        return set(self.GeneratorExp(node))

    def DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        pair = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
        return dict(self._comprehension(node.generators, pair))

    def _comprehension(self, clauses: Sequence[ast.comprehension], element: ast.expr) -> Iterator[Any]:
        frame = copy.copy(self)
        frame.scope = Scope({}, names_in([clause.target for clause in clauses], ast.Store), self.scope)
        return frame._generate(clauses, element, self.visit(clauses[0].iter))

    def _generate(self, clauses: Sequence[ast.comprehension], element: ast.expr, items: Any) -> Iterator[Any]:
        for item in limited(items):
            self.heap.scopes.append(self.scope)
            try:
                self.count_step()
                self.assign(clauses[0].target, item)
                if not all(map(self.visit, clauses[0].ifs)):
                    continue
                value = self.visit(clauses[1].iter if clauses[1:] else element)
            finally:
                self.heap.scopes.pop()
            yield from self._generate(clauses[1:], element, value) if clauses[1:] else [value]


_NEED_THE_FRAME = {id(function) for function in (getattr, setattr, super, globals, locals, vars)}


def _explained(node: ast.AST, error: Exception) -> str:
    """A message for an exception of Python's."""
    if isinstance(node, ast.Raise):
        return f"the kernel raised {type(error).__name__}: {error}"
    reason = f"there is no key {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
    text = ast.unparse(node).partition("\n")[0]
    return f"cannot run `{text if len(text) < 60 else text[:56] + ' ...'}`: {reason}"


def _unpack(items: list[Any], targets: Sequence[ast.expr]) -> list[Any]:
    star = next((place for place, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    spare = len(items) - len(targets)
    if spare < -1 or (star is None and spare):
        raise CompileError(f"cannot unpack {len(items)} values into {len(targets)}")
    return (
        items if star is None else [*items[:star], items[star : star + spare + 1], *items[star + spare + 1 :]]
    )
