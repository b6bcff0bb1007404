"""Which variables a function still needs at each statement: only those cross run-time control flow."""

import ast
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from wavec.lang.source import Definition

Names = frozenset[str]

_CONSUMERS = {
    "all",
    "any",
    "concatenate",
    "dict",
    "join",
    "list",
    "max",
    "min",
    "prod",
    "set",
    "sorted",
    "sum",
    "tuple",
}


def links_of(node: ast.If | ast.IfExp) -> list[Any]:
    """An `if` and its `elif`s, or the like in an expression. A chain may be too long to recurse along."""
    links: list[Any] = [node]
    while True:
        rest = links[-1].orelse if isinstance(node, ast.If) else [links[-1].orelse]
        if len(rest) != 1 or type(rest[0]) is not type(node):
            return links
        links += rest


def names_in(nodes: Iterable[ast.AST], context: type) -> Names:
    """The variables that code reads (`ast.Load`) or binds (`ast.Store`) in its own scope."""
    return Names().union(*(_names(node, context) for node in nodes))


@functools.lru_cache(maxsize=1 << 14)
def _names(root: ast.AST, context: type) -> Names:
    binding, found, pending = context is ast.Store, set(), [root]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, context):
                found.add(node.id)
        elif node is not root and isinstance(node, ast.stmt) and not isinstance(node, ast.If):
            found |= _names(node, context)
        elif not binding and isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
            pending.append(node.value)
        elif not binding and isinstance(node, ast.Nonlocal):
            found.update(node.names)
        elif binding and isinstance(node, ast.FunctionDef):
            found.add(node.name)
        elif not (binding and isinstance(node, ast.Lambda | ast.comprehension)):
            pending += ast.iter_child_nodes(node)
    return frozenset(found)


class Liveness:
    def __init__(self, function: Definition) -> None:
        body = function.body if isinstance(function.body, list) else [function.body]
        nodes = [node for statement in body for node in ast.walk(statement)]
        inner = [liveness_of(node) for node in nodes if isinstance(node, Definition)]
        self.nonlocals: set[ast.Nonlocal] = {node for node in nodes if isinstance(node, ast.Nonlocal)}
        own = self.nonlocals.difference(*(other.nonlocals for other in inner))
        declared = {name for node in own for name in node.names}
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        self.locals: Names = (names_in(body, ast.Store) | parameters) - declared
        self.reads: Names = names_in(body, ast.Load)
        self.kinds = frozenset(map(type, nodes))  # of the syntax in it
        captured = Names().union(*(other.reads - other.locals for other in inner), _read_lazily(nodes))
        self.forgettable = sorted(self.locals - captured)
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}  # of a loop: before an iteration, and so also after the loop
        if isinstance(function.body, list):
            self._block(function.body, Names(), Names())

    def _block(self, statements: Sequence[ast.stmt], live: Names, on_leaving: Names) -> Names:
        """What is live before statements. `on_leaving` is what `break` and `continue` need."""
        for statement in reversed(statements):
            self.after[statement] = live
            match statement:
                case ast.If():
                    links = links_of(statement)
                    blocks = [*(link.body for link in links), links[-1].orelse]
                    sides = [self._block(block, live, on_leaving) for block in blocks]
                    live = names_in([link.test for link in links], ast.Load).union(*sides)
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
        head = self.at_head.get(loop, Names()) | after | (header if isinstance(loop, ast.While) else Names())
        while not (entry := self._block(loop.body, head, head) - bound) <= head:
            head |= entry
        self.at_head[loop] = head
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
