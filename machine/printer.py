"""Machine IR as text, which `parser.py` reads back."""

import json
from collections.abc import Callable

from wavec.machine.ir import Block, Edge, Function, Instruction, Operand, Registers, Value
from wavec.machine.registers import register_name

Namer = Callable[[Registers], str]


def _operand(operand: Operand, namer: Namer) -> str:
    if type(operand) is tuple:
        return namer(operand)
    return hex(operand) if type(operand) is int and operand > 64 else str(operand)


def operand_texts(instruction: Instruction, namer: Namer) -> tuple[list[str], list[str]]:
    """An instruction's defs and uses, as the assembler spells them."""
    operands = instruction.defs + instruction.uses
    texts = [namer(each) if type(each) is tuple else _operand(each, namer) for each in operands]
    defs, uses = texts[: len(instruction.defs)], texts[len(instruction.defs) :]
    if instruction.absolute or instruction.negate:
        for index, operand in enumerate(instruction.uses):
            if instruction.absolute >> index & 1:
                uses[index] = f"|{uses[index]}|"
            if instruction.negate >> index & 1:
                uses[index] = f"-{uses[index]}" if type(operand) is tuple else f"neg({uses[index]})"
    return defs, uses


def print_function(function: Function) -> str:
    return "\n".join(_Printer(function).lines()) + "\n"


def _attributes(attributes: dict[str, object]) -> str:
    given = [
        name if value is True else f"{name}={json.dumps(value)}"
        for name, value in attributes.items()
        if value
    ]
    return f" {{{', '.join(given)}}}" if given else ""


class _Printer:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.labels = {block: f"bb{index}" for index, block in enumerate(function.blocks)}
        self.names: dict[Value, str] = {}

    def _value(self, value: Value) -> str:
        return self.names.setdefault(value, f"%{value.bank}{len(self.names)}")

    def _registers(self, registers: Registers) -> str:
        if registers[0].register >= 0:
            return register_name(registers)
        names = list(map(self._value, registers))
        return names[0] if len(names) == 1 else f"[{' '.join(names)}]"

    def _edge(self, edge: Edge) -> str:
        arguments = [
            _operand((each,) if isinstance(each, Value) else each, self._registers) for each in edge.arguments
        ]
        return self.labels[edge.target] + (f"({', '.join(arguments)})" if arguments else "")

    def _instruction(self, instruction: Instruction, edges: list[Edge]) -> str:
        for value in instruction.writes:
            self._value(value)
        defs, uses = operand_texts(instruction, self._registers)
        text = f"{', '.join(defs)} = " if defs else ""
        text += f"{instruction.opcode.name} {', '.join([*uses, *map(self._edge, edges)])}".rstrip()
        if instruction.modifiers:
            text += f" {json.dumps(instruction.modifiers)}"
        text += _attributes({**instruction.access._asdict(), "pin": instruction.pin})
        if location := instruction.location:
            text += f" at {json.dumps(location.file)}:{location.line}:{location.column}"
        return text

    def _block(self, block: Block) -> list[str]:
        parameters = f"({', '.join(map(self._value, block.parameters))})" if block.parameters else ""
        attributes = _attributes({"no_copies": block.no_copies, "rare": block.rare})
        lines = [f"{self.labels[block]}{parameters}{attributes}:"]
        lines += [f"  {self._instruction(each, [])}" for each in block.instructions[:-1]]
        return [*lines, f"  {self._instruction(block.instructions[-1], block.edges)}"]

    def lines(self) -> list[str]:
        function = self.function
        attributes = {
            "target": function.target.name,
            "block_size": function.block_size,
            "lds_bytes": function.lds_bytes,
            "scratch_bytes": function.scratch_bytes,
            "waves_per_simd": function.waves_per_simd,
            "no_spills": function.no_spills,
        }
        lines = [f"kernel {json.dumps(function.name)}{_attributes(attributes)}"]
        lines += [f"argument{_attributes(argument._asdict())}" for argument in function.arguments]
        lines += [f"input {kind.value} {self._registers(each)}" for kind, each in function.inputs.items()]
        for block in function.blocks:
            lines += self._block(block)
        return lines
