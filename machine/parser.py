"""Reads machine IR from text, for `wavec opt` and the tests of single passes."""

import json
import re
from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, v_args
from lark.exceptions import VisitError

from wavec.errors import CompileError, Location
from wavec.machine.ir import (
    Access,
    Argument,
    Bank,
    Block,
    Edge,
    Function,
    Input,
    Instruction,
    Operand,
    Registers,
    Special,
    Value,
)
from wavec.machine.opcodes import find_opcode
from wavec.machine.registers import physical
from wavec.machine.targets import TARGETS
from wavec.machine.verify import ends_properly


def is_machine_ir(text: str) -> bool:
    return re.search(r'^kernel "', text, re.MULTILINE) is not None


@cache
def _grammar() -> Lark:
    return Lark.open("ir.lark", rel_to=__file__, parser="lalr", cache=True, propagate_positions=True)


def parse_function(text: str, filename: str = "<machine IR>") -> Function:
    try:
        function: Function = _Reader(filename).transform(_grammar().parse(text + "\n"))
    except UnexpectedInput as error:
        raise CompileError("this is not machine IR", Location(filename, error.line, error.column)) from None
    except VisitError as error:
        if isinstance(error.orig_exc, CompileError):
            raise error.orig_exc from None
        # The reader passes names and attributes straight to the tables and constructors.
        location = Location(filename, getattr(getattr(error.obj, "meta", None), "line", 1))
        raise CompileError(f"bad {error.rule}: {error.orig_exc}", location) from None
    return function


class _Source(NamedTuple):
    operand: Operand
    negate: bool = False
    absolute: bool = False


def _source(use: Operand | _Source) -> _Source:
    return use if isinstance(use, _Source) else _Source(use)


@v_args(inline=True)
class _Reader(Transformer[Token, Any]):
    def __init__(self, filename: str) -> None:
        super().__init__()
        self.filename = filename
        self.values: dict[str, Value] = {}
        self.first_seen: dict[Value | Block, Token] = {}
        self.defined: set[Value | Block] = set()
        self.blocks: dict[str, Block] = defaultdict(Block)
        self.jumps: list[tuple[Edge, Token]] = []

    def _error(self, message: str, token: Token) -> CompileError:
        return CompileError(message, Location(self.filename, token.line or 1, token.column or 1))

    def _value(self, token: Token) -> Value:
        value = self.values.setdefault(token, Value(Bank(token[1])))
        self.first_seen.setdefault(value, token)
        return value

    def _define(self, *things: Value | Block) -> None:
        for thing in filter(self.first_seen.__contains__, things):
            if thing in self.defined:
                raise self._error(f"{self.first_seen[thing]} is defined twice", self.first_seen[thing])
            self.defined.add(thing)

    def registers(self, *tokens: Token) -> Registers:
        if tokens[0].type == "VALUE":
            return tuple(map(self._value, tokens))
        numbers = list(map(int, re.findall(r"\d+", tokens[0])))
        return physical(Bank(tokens[0][0]), numbers[0], numbers[-1] - numbers[0] + 1)

    def special(self, token: Token) -> Special:
        return Special(token.value)

    def number(self, token: Token) -> int | float:
        return float(token) if "." in token else int(token, 0)

    def negated(self, use: Operand | _Source) -> _Source:
        return _source(use)._replace(negate=True)

    def absolute(self, operand: Operand) -> _Source:
        return _Source(operand, absolute=True)

    def attribute(self, name: Token, value: Token | None) -> tuple[str, Any]:
        return name.value, json.loads(value or "true")

    def attributes(self, *pairs: tuple[str, Any]) -> dict[str, Any]:
        return dict(pairs)

    def location(self, file: Token, line: Token, column: Token) -> Location:
        return Location(json.loads(file), int(line), int(column))

    def edge(self, label: Token, *arguments: Registers | int) -> Edge:
        self.first_seen.setdefault(self.blocks[label], label)
        edge = Edge(self.blocks[label], [each if isinstance(each, int) else each[0] for each in arguments])
        self.jumps.append((edge, label))
        return edge

    def defs(self, *operands: Operand) -> tuple[Operand, ...]:
        return operands

    uses = defs

    def instruction(
        self,
        defs: tuple[Operand, ...],
        name: Token,
        uses: tuple[Operand | _Source | Edge, ...],
        modifiers: Token | None,
        attributes: dict[str, Any],
        location: Location | None,
    ) -> tuple[Instruction, list[Edge]]:
        sources = [_source(use) for use in uses if not isinstance(use, Edge)]
        pin = attributes.pop("pin", None)
        instruction = Instruction(
            find_opcode(name.value),
            defs,
            tuple(source.operand for source in sources),
            json.loads(modifiers or '""'),
            location,
            Access(**attributes),
            negate=sum(source.negate << index for index, source in enumerate(sources)),
            absolute=sum(source.absolute << index for index, source in enumerate(sources)),
            pin=Bank(pin) if pin else None,
        )
        self._define(*instruction.writes)
        return instruction, [use for use in uses if isinstance(use, Edge)]

    def parameters(self, *tokens: Token) -> list[Value]:
        return list(map(self._value, tokens))

    def block(
        self,
        label: Token,
        parameters: list[Value],
        attributes: dict[str, Any],
        *body: tuple[Instruction, list[Edge]],
    ) -> Block:
        block = self.blocks[label]
        self.first_seen.setdefault(block, label)
        self._define(block, *parameters)
        block.parameters = parameters
        for name, value in attributes.items():
            setattr(block, name, value)
        block.instructions, block.edges = [instruction for instruction, _ in body], body[-1][1]
        if not ends_properly(block):
            raise self._error(f"{label} must end in s_endpgm, or in a branch with its targets", label)
        return block

    def input(self, kind: Token, values: Registers) -> tuple[Input, Registers]:
        self._define(*values)
        return Input(kind.value), values

    def argument(self, attributes: dict[str, Any]) -> Argument:
        return Argument(**{"name": "", "offset": 0, **attributes})

    def start(self, name: Token, attributes: dict[str, Any], *parts: Any) -> Function:
        for thing, token in self.first_seen.items():
            if thing not in self.defined:
                raise self._error(f"{token} is never defined", token)
        for edge, label in self.jumps:
            if len(edge.arguments) != len(edge.target.parameters):
                raise self._error(f"{label} takes {len(edge.target.parameters)} arguments", label)
        return Function(
            json.loads(name),
            TARGETS[attributes.pop("target", "gfx950")],
            tuple(attributes.pop("block_size", (64, 1, 1))),
            blocks=[part for part in parts if isinstance(part, Block)],
            inputs=dict(part for part in parts if type(part) is tuple),
            arguments=[part for part in parts if isinstance(part, Argument)],
            **attributes,
        )
