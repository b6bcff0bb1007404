"""Which variables a function still needs at each statement: only those cross run-time control flow."""

import ast
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

from wavec.lang.source import Definition

Names = frozenset[str]

_CONSUMERS = {  # of a whole generator, at once
    "all", "any", "concatenate", "dict", "join", "list", "max", "min", "set", "sorted", "sum", "tuple",
}  # fmt: skip


def chain_of(node: ast.If | ast.IfExp) -> tuple[list[ast.expr], list[Any]]:
    """The tests of an `if` and its `elif`s, or the like in an expression, and the branches, `else` included.

    A chain may be too long to recurse along.
    """
    links: list[Any] = [node]
    while True:
        rest = links[-1].orelse if isinstance(node, ast.If) else [links[-1].orelse]
        if len(rest) != 1 or type(rest[0]) is not type(node):
            return [link.test for link in links], [*(link.body for link in links), links[-1].orelse]
        links += rest


def parameters_of(function: Definition) -> list[str]:
    """In the order in which a code object lists them."""
    declared = function.args
    parameters = *declared.posonlyargs, *declared.args, *declared.kwonlyargs, declared.vararg, declared.kwarg
    return [each.arg for each in parameters if each]


class _Summary(NamedTuple):
    reads: Names
    binds: Names  # in its own scope
    nodes: list[ast.AST]  # all but the leaves


def names_in(nodes: Iterable[ast.AST], context: type) -> Names:
    """The variables that code reads (`ast.Load`) or binds (`ast.Store`) in its own scope."""
    return Names().union(
        *[each.binds if context is ast.Store else each.reads for each in map(_summary, nodes)]
    )


@functools.lru_cache(maxsize=1 << 14)
def _summary(root: ast.AST) -> _Summary:
    """One walk finds all that is needed, in a quarter of the time that `ast.walk` alone takes."""
    reads: set[str] = set()
    binds: set[str] = set()
    nodes: list[ast.AST] = []
    pending: list[Any] = [root]
    for node in pending:
        kind = type(node)
        if kind is ast.Name:
            (reads if type(node.ctx) is ast.Load else binds).add(node.id)
        elif kind is list:
            pending += node
        elif kind is ast.Constant or not getattr(node, "_fields", None):
            continue
        elif node is not root and isinstance(node, (ast.stmt, ast.Lambda)) and kind is not ast.If:
            inner = _summary(node)
            reads |= inner.reads
            binds |= inner.binds
            nodes += inner.nodes
        else:
            nodes.append(node)
            pending += [getattr(node, name) for name in node._fields[kind is ast.comprehension :]]
            if kind is ast.Nonlocal:
                reads.update(node.names)
            elif kind is ast.AugAssign and type(node.target) is ast.Name:
                reads.add(node.target.id)
    if isinstance(root, Definition):
        binds = {root.name} if isinstance(root, ast.FunctionDef) else set()
    return _Summary(Names(reads), Names(binds), nodes)


class Liveness:
    def __init__(self, function: Definition) -> None:
        self._body = body = function.body if isinstance(function.body, list) else [function.body]
        self._nodes = [node for statement in body for node in _summary(statement).nodes]
        self.kinds = frozenset(map(type, self._nodes))  # of the syntax in it
        self._inner = [liveness_of(node) for node in self._nodes if isinstance(node, Definition)]
        self.nonlocals: set[ast.Nonlocal] = {node for node in self._nodes if type(node) is ast.Nonlocal}
        own = self.nonlocals.difference(*(other.nonlocals for other in self._inner))
        bound = names_in(body, ast.Store).union(parameters_of(function))
        self.locals: Names = bound - {name for node in own for name in node.names}
        self.reads: Names = names_in(body, ast.Load)
        self._after: dict[ast.stmt, Names] = {}
        self._at_head: dict[ast.stmt, Names] = {}

    @functools.cached_property
    def forgettable(self) -> list[str]:
        captured = [other.reads - other.locals for other in self._inner]
        return sorted(self.locals.difference(*captured, _read_lazily(self._nodes)))

    def after(self, statement: ast.stmt) -> Names:
        return self._solution[0][statement]

    def at_head(self, loop: ast.stmt) -> Names:
        """What is live before an iteration, and so also after the loop."""
        return self._solution[1][loop]

    @functools.cached_property
    def _solution(self) -> tuple[dict[ast.stmt, Names], dict[ast.stmt, Names]]:
        """Most helpers have no run-time control flow, and never need it."""
        self._block(cast(list[ast.stmt], self._body), Names(), Names())
        return self._after, self._at_head

    def _block(self, statements: Sequence[ast.stmt], live: Names, on_leaving: Names) -> Names:
        """What is live before statements. `on_leaving` is what `break` and `continue` need."""
        for statement in reversed(statements):
            self._after[statement] = live
            match statement:
                case ast.If():
                    tests, blocks = chain_of(statement)
                    sides = [self._block(block, live, on_leaving) for block in blocks]
                    live = names_in(tests, ast.Load).union(*sides)
                case ast.For() | ast.While():
                    live = self._loop(statement, live | self._block(statement.orelse, live, on_leaving))
                case ast.Break() | ast.Continue():
                    live = on_leaving
                case ast.Return() | ast.Raise():
                    live = names_in([statement], ast.Load)
                case _:
                    bound = statement.targets if isinstance(statement, ast.Assign) else []
                    live = live - names_in(bound, ast.Store) | names_in([statement], ast.Load)
        return live

    def _loop(self, loop: ast.For | ast.While, after: Names) -> Names:
        header = names_in([loop.iter if isinstance(loop, ast.For) else loop.test], ast.Load)
        bound = names_in([loop.target], ast.Store) if isinstance(loop, ast.For) else Names()
        head = self._at_head.get(loop, Names()) | after | (header if isinstance(loop, ast.While) else Names())
        while not (entry := self._block(loop.body, head, head) - bound) <= head:
            head |= entry
        self._at_head[loop] = head
        return head | header


def _read_lazily(nodes: Sequence[ast.AST]) -> Names:
    """The variables of the generator expressions that may outlive their statements."""
    generators = {node for node in nodes if isinstance(node, ast.GeneratorExp)}
    for node in nodes if generators else ():
        match node:
            case ast.Assign([ast.Tuple()], consumed) | ast.Starred(consumed):
                generators -= {consumed}
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [consumed, *_]) if name in _CONSUMERS:
                generators -= {consumed}
    return names_in(generators, ast.Load)


@functools.lru_cache(maxsize=1024)
def liveness_of(function: Definition) -> Liveness:
    return Liveness(function)
