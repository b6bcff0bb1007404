"""Evaluates a kernel's expressions. Python computes what is known; run-time values emit ops."""

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wavec.dialect.mlir import ir
from wavec.errors import CompileError, Location
from wavec.lang import builtins
from wavec.lang.builtins import negation, truth
from wavec.lang.liveness import names_in
from wavec.lang.state import IGNORED, UNBOUND, Scope, Undefined
from wavec.lang.tile import Tile
from wavec.lang.views import View

if TYPE_CHECKING:
    from wavec.lang.interpreter import Interpreter

MAX_UNROLLED = 4096

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
}  # fmt: skip
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Invert: operator.invert,
}  # fmt: skip
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: builtins.contains, ast.NotIn: lambda item, items: negation(builtins.contains(item, items)),
}  # fmt: skip
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def limited(items: Iterable[Any]) -> Iterator[Any]:
    """The items of a loop that runs at compile time."""
    refusal = CompileError(f"a loop at compile time is limited to {MAX_UNROLLED} trips: loop over a range")
    if operator.length_hint(items) > MAX_UNROLLED:
        raise refusal
    for count, item in enumerate(items):
        if count == MAX_UNROLLED:
            raise refusal
        yield item


class Expressions:
    """The expressions of one call. A method named after a class of `ast` handles that class."""

    def __init__(self, interpreter: "Interpreter", file: str, scope: Scope, outer: Mapping[str, Any]) -> None:
        self.interpreter = interpreter
        self.control = interpreter.control
        self.file = file
        self.scope = scope
        self.outer = outer
        self._caller = ir.Location.current if self.control.scopes else None

    def visit(self, node: Any, handler: Callable[[Any], Any] | None = None) -> Any:
        """Handles a node, and gives its location to the ops and errors that result."""
        kind = type(node)
        if kind is ast.Constant and handler is None:
            return node.value
        try:
            self.interpreter.count_step()
            if kind is ast.Name and handler is None:
                return self.lookup(node.id)
            location = ir.Location.file(self.file, node.lineno, node.col_offset + 1)
            with location if self._caller is None else ir.Location.callsite(location, [self._caller]):
                return (handler or getattr(self, kind.__name__, self._unsupported))(node)
        except CompileError as error:
            error.location = error.location or self.place(node)
            raise
        except RecursionError:
            raise CompileError("calls and control flow are nested too deeply", self.place(node)) from None
        except Exception as error:
            raise CompileError(f"{type(error).__name__}: {error}", self.place(node)) from error

    def place(self, node: ast.expr | ast.stmt) -> Location:
        return Location(self.file, node.lineno, node.col_offset + 1)

    def _unsupported(self, node: ast.AST) -> None:
        raise CompileError(f"`{ast.unparse(node).split()[0].strip('(:')}` is not supported in a kernel")

    def owner(self, name: str) -> Scope | None:
        scope: Scope | None = self.scope
        while scope is not None and name not in scope.names:
            scope = scope.parent
        return scope

    def lookup(self, name: str) -> Any:
        scope = self.owner(name)
        value = self.outer.get(name, IGNORED) if scope is None else scope.variables.get(name, IGNORED)
        if isinstance(value, Undefined):
            raise CompileError(f"{name!r} {value.reason}")
        if scope is None:
            self.control.watch(name, value)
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
                setattr(self._changeable(holder), name, value)
            case ast.Subscript(holder, key):
                container = self._changeable(holder)
                container[self.key(container, key)] = value
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, _unpack(list(value), targets), strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _changeable(self, node: ast.expr) -> Any:
        self.control.check_changeable(container := self.visit(node))
        return container

    def key(self, container: Any, node: ast.expr) -> Any:
        if isinstance(container, View):
            for item in node.elts if isinstance(node, ast.Tuple) else [node]:
                for part in (item.lower, item.upper) if isinstance(item, ast.Slice) else [item]:
                    if isinstance(part, ast.UnaryOp) and isinstance(part.op, ast.USub):
                        raise CompileError("a tensor's indices do not count from the end: use its shape")
        return self.visit(node)

    def condition(self, node: ast.expr) -> Any:
        """A Python or a run-time bool."""
        if isinstance(node, ast.BoolOp):
            return self.visit(node, lambda node: self._short_circuit(node.op, node.values, self.condition))
        return self.visit(node, lambda node: truth(self.visit(node)))

    def choose(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not isinstance(condition, Tile):
            return then() if condition else otherwise()
        result = Scope({"value": UNBOUND}, frozenset())
        self.control.scopes.append(result)
        try:
            self.control.branch(
                condition,
                lambda: result.variables.__setitem__("value", then()),
                lambda: result.variables.__setitem__("value", otherwise()),
            )
        finally:
            self.control.scopes.pop()
        if isinstance(value := result.variables["value"], Undefined):
            raise CompileError(f"this expression {value.reason}")
        return value

    def _short_circuit(self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Callable[..., Any]) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        condition, goes_on = truth(first), isinstance(op, ast.And)
        stopped = (not goes_on) if condition is first else first
        sides = [lambda: stopped, lambda: self._short_circuit(op, nodes[1:], evaluate)]
        return self.choose(condition, sides[goes_on], sides[not goes_on])

    def BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node.op, node.values, self.visit)

    def IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        return self.choose(condition, lambda: self.visit(node.body), lambda: self.visit(node.orelse))

    def BinOp(self, node: ast.BinOp) -> Any:
        apply = getattr(operator, f"__{OPERATORS[type(node.op)]}__")
        left, right = self.visit(node.left), self.visit(node.right)
        builtins.refuse_memory(left, right)
        return apply(left, right)

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return negation(self.condition(node.operand))
        return _UNARY[type(node.op)](self.visit(node.operand))

    def Compare(self, node: ast.Compare) -> Any:
        return self._compare(self.visit(node.left), node.ops, node.comparators)

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
        right = self.visit(nodes[0])
        if not isinstance(ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            builtins.refuse_memory(left, right)
        result = _COMPARISONS[type(ops[0])](left, right)
        if len(ops) == 1:
            return result
        if isinstance(result, Tile) and result.shape:
            return result & self._compare(right, ops[1:], nodes[1:])
        return self.choose(truth(result), lambda: self._compare(right, ops[1:], nodes[1:]), lambda: False)

    def NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.assign(node.target, value := self.visit(node.value))
        return value

    def Attribute(self, node: ast.Attribute) -> Any:
        holder = self.visit(node.value)
        member = getattr(type(holder), node.attr, None)
        if isinstance(member, property):
            return self.interpreter.call(member.fget, [holder], {})
        return getattr(holder, node.attr)

    def Subscript(self, node: ast.Subscript) -> Any:
        container = self.visit(node.value)
        return container[self.key(container, node.slice)]

    def Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def Call(self, node: ast.Call) -> Any:
        function, arguments = self.visit(node.func), self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            keywords = dict(**keywords, **({keyword.arg: value} if keyword.arg else value))
        try:
            return self.interpreter.call(function, arguments, keywords)
        except CompileError as error:
            note = f"\n  called from {self.place(node)}"
            if error.location and error.location[:2] != self.place(node)[:2] and note not in error.message:
                error.message += note
            raise

    def _items(self, nodes: Iterable[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += self.visit(node.value) if isinstance(node, ast.Starred) else [self.visit(node)]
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

    def FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.visit(node.value)
        if isinstance(value, Tile) and node.conversion == -1:
            raise CompileError(f"cannot format a run-time {value}: pass it as an argument of its own")
        spec = self.visit(node.format_spec) if node.format_spec else ""
        return format(_CONVERSIONS.get(node.conversion, lambda same: same)(value), spec)

    def Lambda(self, node: ast.Lambda) -> Any:
        return self.interpreter.closure(node, self)

    def ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> list[Any]:
        return self._comprehension(node.generators, lambda: self.visit(node.elt))

    def SetComp(self, node: ast.SetComp) -> set[Any]:
        return set(self.ListComp(node))

    def GeneratorExp(self, node: ast.GeneratorExp) -> Iterator[Any]:
        return iter(self.ListComp(node))

    def DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        return dict(
            self._comprehension(node.generators, lambda: (self.visit(node.key), self.visit(node.value)))
        )

    def _comprehension(self, clauses: Sequence[ast.comprehension], element: Callable[[], Any]) -> list[Any]:
        def generate(depth: int, items: Iterable[Any]) -> Iterator[Any]:
            for item in limited(items):
                self.assign(clauses[depth].target, item)
                if not all(map(self.visit, clauses[depth].ifs)):
                    continue
                if depth + 1 == len(clauses):
                    self.interpreter.count_step()
                    yield element()
                else:
                    yield from generate(depth + 1, self.visit(clauses[depth + 1].iter))

        outermost, enclosing = self.visit(clauses[0].iter), self.scope
        self.scope = Scope({}, names_in([clause.target for clause in clauses], ast.Store), enclosing)
        self.control.scopes.append(self.scope)
        try:
            return list(generate(0, outermost))
        finally:
            self.control.scopes.pop()
            self.scope = enclosing


def _unpack(items: list[Any], targets: Sequence[ast.expr]) -> list[Any]:
    star = next((place for place, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    spare = len(items) - len(targets)
    if spare < -1 or (star is None and spare):
        raise CompileError(f"cannot unpack {len(items)} values into {len(targets)}")
    return (
        items if star is None else [*items[:star], items[star : star + spare + 1], *items[star + spare + 1 :]]
    )
