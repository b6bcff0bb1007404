"""Runs a kernel's statements.

`break`, `continue` and `return` set hidden variables. Where one of them is set on some run-time paths only,
it becomes a run-time value like any other variable, and guards the statements that follow.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType
from typing import Any

from wavec.errors import CompileError
from wavec.lang import debugging
from wavec.lang.builtins import any_, negation
from wavec.lang.control import NESTED_LINKS, Action
from wavec.lang.dtypes import DType
from wavec.lang.expressions import OPERATORS, Expressions
from wavec.lang.liveness import Liveness, Names, chain_of, liveness_of, names_in
from wavec.lang.ranges import MAX_UNROLLED, Range, limited
from wavec.lang.source import Definition
from wavec.lang.state import IGNORED, UNBOUND, Undefined, parts_of, reach
from wavec.lang.tile import Region, Tile, as_tile

BREAK, CONTINUE, RETURN, RESULT, COUNTER = "<break>", "<continue>", "<return>", "<result>", "<counter>"

_PLAIN_TYPES = (
    bool, int, float, str, type(None), range, tuple, list, dict, set, DType, Undefined, BuiltinFunctionType,
)  # fmt: skip

Loop = ast.For | ast.While


class Statements(Expressions):
    liveness: Liveness
    loops: list[Loop]  # those in progress

    def run(self, definition: Definition) -> Any:
        """Runs a function whose parameters are bound, and gives its result."""
        self._set({"<arguments>": tuple(self.scope.variables.values())})  # the caller may still hold them
        if isinstance(definition, ast.Lambda):
            return self.visit(definition.body)
        self.liveness, self.loops = liveness_of(definition), []
        self._set({BREAK: False, CONTINUE: False, RETURN: False, RESULT: IGNORED})
        self._block(definition.body)
        self._unless_left(lambda: self._set({RETURN: True, RESULT: None}), Names)
        if isinstance(result := self.scope.variables[RESULT], Undefined):
            raise CompileError(f"the result of {definition.name} {result.reason}", self.place(definition))
        return result

    def _has_left(self) -> bool:
        return any(flag is True for flag in self._exits().values())

    def _set(self, values: dict[str, Any]) -> None:
        self.scope.variables.update(values)

    def _exits(self) -> dict[str, Any]:
        """The ways in which control may have left the current block."""
        variables = self.scope.variables
        return {name: variables[name] for name in (BREAK, CONTINUE, RETURN) if variables[name] is not False}

    def _block(self, statements: Sequence[ast.stmt], guards: int = 0) -> None:
        """What follows a run-time exit is guarded: to the block's end or, in a long chain, to the next."""
        done = 0

        def run() -> None:
            nonlocal done
            while done < len(statements) and not self._exits():
                self.visit(statements[done])
                done += 1

        run()
        while done < len(statements) and not self._has_left():
            if guards < NESTED_LINKS:
                rest = functools.partial(self._block, statements[done:], guards + 1)
                return self._unless_left(rest, lambda: self.liveness.after(statements[-1]))
            self._unless_left(run, lambda: self.liveness.after(statements[done - 1]))
        return None

    def _unless_left(self, action: Action, live: Callable[[], Names]) -> None:
        exits = self._exits()

        def left() -> None:
            if len(exits) == 1:
                self._set(dict.fromkeys(exits, True))
            self._forget_all_but(Names())

        def stayed() -> None:
            self._set(dict.fromkeys(exits, False))
            action()
            self._forget_all_but(live())

        if not exits:
            action()
        elif (has_left := any_(exits.values())) is not True:
            self.control.branch(has_left, left, stayed, nests=False)

    def _forget_all_but(self, live: Names) -> None:
        """Drops the variables that nothing will read, so that they are not merged or carried."""
        exits = self._exits()
        if self._has_left():
            live = Names()
        if BREAK in exits or CONTINUE in exits:
            live |= self.liveness.at_head(self.loops[-1])
        self._set({name: IGNORED for name in self.liveness.forgettable if name not in live})

    def Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def Pass(self, node: ast.Pass | ast.Nonlocal) -> None:
        pass

    Nonlocal = Pass

    def Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.visit(node.value))

    def AugAssign(self, node: ast.AugAssign) -> None:
        update = functools.partial(self.operate, getattr(operator, f"__i{OPERATORS[type(node.op)]}__"))
        match node.target:
            case ast.Name(name):
                self.bind(name, update(self.lookup(name), self.visit(node.value)))
            case ast.Attribute(holder, name):
                item = self.visit(holder)
                self.set_attribute(item, name, update(self.attribute(item, name), self.visit(node.value)))
            case ast.Subscript(holder, index):
                self.heap.check_changeable(container := self.visit(holder))
                key = self.key(container, index)
                container[key] = update(container[key], self.visit(node.value))

    def FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Any = self.interpreter.closure(node, self)
        for decorator in reversed(node.decorator_list):
            function = self.interpreter.call(self.visit(decorator), [function], {})
        self.bind(node.name, function)

    def Assert(self, node: ast.Assert) -> None:
        if (condition := self.condition(node.test)) is not True:
            message = functools.partial(self.visit, node.msg) if node.msg else lambda: ast.unparse(node.test)
            if condition is False:
                raise CompileError(f"assertion failed: {self.message(message)}")
            debugging.check(condition, message())

    def Raise(self, node: ast.Raise) -> None:
        raise self.message(lambda: self.visit(node.exc)) if node.exc else RuntimeError()

    def Return(self, node: ast.Return) -> None:
        self._set({RESULT: node.value and self.visit(node.value), RETURN: True})

    def Break(self, node: ast.Break) -> None:
        self._set({BREAK: True})

    def Continue(self, node: ast.Continue) -> None:
        self._set({CONTINUE: True})

    def If(self, node: ast.If) -> None:
        tests, blocks = chain_of(node)
        sides = [functools.partial(self._side, node, block, self.tracer.region) for block in blocks]
        self.choose_first(tests, sides)

    def _side(self, node: ast.stmt, statements: Sequence[ast.stmt], outside: Region | None = None) -> None:
        self._block(statements)
        if self.tracer.region is not outside:
            self._forget_all_but(self.liveness.after(node))

    def For(self, node: ast.For) -> None:
        items = self.visit(node.iter)
        if isinstance(items, range) and (items[MAX_UNROLLED:] or not self._is_plain_python(node)):
            items = Range(items.start, items.stop, items.step)
        self.loops.append(node)
        if isinstance(items, Range):
            self._run_time_for(node, items)
        else:
            self._unrolled_for(node, items)
        self._leave(node)

    def _unrolled_for(self, node: ast.For, items: Any) -> None:
        key, source = f"<items>{len(self.loops)}", limited(items)
        while not self._has_left():
            if self._exits() and isinstance(items, Iterator):
                with self.control.speculating(items):
                    source = iter(items := list(source))
            self._set({key: items})  # so that snapshots see them
            self.heap.check("the loop's sequence", items)
            if (item := next(source, IGNORED)) is IGNORED:
                break
            self._unless_left(
                functools.partial(self._iteration, node, item), lambda: self.liveness.at_head(node)
            )
        self.scope.variables.pop(key, None)

    def While(self, node: ast.While) -> None:
        self.loops.append(node)
        if self._is_plain_python(node):
            while not self._exits() and self.visit(node.test):
                self._iteration(node)
        else:
            self._run_time_while(node, lambda: self.condition(node.test), lambda: self._iteration(node))
            is_endless = isinstance(node.test, ast.Constant) and node.test.value
            if is_endless and list(self._exits()) == [RETURN]:
                self._set({RETURN: True})
        self._leave(node)

    def _is_plain_python(self, node: Loop) -> bool:
        """Whether a loop names nothing but numbers and the like, and so can run at compile time."""
        names = names_in(node.body if isinstance(node, ast.For) else [node], ast.Load)
        values = [self.peek(name)[0] for name in names]
        if not all(map(_is_plain, values)):
            return False
        held = [item for item, _ in reach(values).values()]
        return all(_is_plain(item) and all(map(_is_plain, parts_of(item).values())) for item in held)

    def _iteration(self, node: Loop, item: Any = None) -> None:
        self.count_step()
        if isinstance(node, ast.For):
            self.assign(node.target, item)
        self._block(node.body)
        self._set({CONTINUE: False})

    def _leave(self, node: Loop) -> None:
        self.loops.pop()
        broke = self.scope.variables[BREAK]
        self._set({BREAK: False})
        if node.orelse:
            self.control.choose(broke, lambda: self._side(node, []), lambda: self._side(node, node.orelse))

    def _run_time_for(self, node: ast.For, bounds: Range) -> None:
        counts, item_of = bounds.ascending()
        if not self._leaves_early(node.body):

            def body(counter: Tile) -> None:
                self._iteration(node, item_of(counter))
                self._forget_all_but(live)

            self._forget_all_but(live := self.liveness.at_head(node))
            self.control.counted_loop(counts, body, lambda: self._guess(node))
            return
        if bounds.stages is not None:
            raise CompileError("a pipelined loop cannot `break` or `return`")
        key = f"{COUNTER}{len(self.loops)}"

        def step() -> None:
            counter = self.scope.variables[key]
            self._iteration(node, item_of(counter))
            self._set({key: counts.after(counter)})

        self._set({key: as_tile(counts.start, counts.dtype)})
        self._run_time_while(node, lambda: self.scope.variables[key] < counts.stop, step, key)
        self.scope.variables.pop(key, None)

    def _leaves_early(self, statements: Sequence[ast.stmt], exits: Any = ast.Break | ast.Return) -> bool:
        """Whether a loop's body can reach a `break` or a `return`."""
        pending = list(statements)
        for statement in pending:
            if isinstance(statement, exits):
                return True
            if isinstance(statement, Loop) and self._leaves_early(statement.body, ast.Return):
                return True
            if isinstance(statement, ast.If | Loop):
                pending += statement.orelse + (statement.body if isinstance(statement, ast.If) else [])
        return False

    def _run_time_while(self, node: Loop, test: Callable[[], Any], iteration: Action, *hidden: str) -> None:
        def goes_on() -> Any:
            stays = negation(any_(self._exits().values()))
            return self.control.choose(stays, test, lambda: False, nests=False)

        def body() -> None:
            self._set({BREAK: False, RETURN: False})
            iteration()
            self._forget_all_but(live)

        self._forget_all_but(live := self.liveness.at_head(node))
        self.control.conditional_loop(goes_on, body, lambda: self._guess(node, *hidden))

    def _guess(self, node: Loop, *hidden: str) -> None:
        """Expects an iteration to change the run-time values of the variables that it assigns."""
        variables = self.scope.variables
        for name in sorted(names_in([node], ast.Store) & self.scope.names | set(hidden)):
            variables[name] = _changed(variables.get(name, UNBOUND))


def _changed(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_changed, value))
    return Tile.unbound(value.dtype, value.shape) if isinstance(value, Tile) and not value.shared else value


def _is_plain(value: Any) -> bool:
    is_builtin_type = isinstance(value, type) and value.__module__ == "builtins"
    return type(value) in _PLAIN_TYPES or is_builtin_type or value is math
