"""Small changes to SSA code that the allocator's passes share."""

from wavec.machine.ir import Block, Instruction, Operand, Value
from wavec.machine.opcodes import OPCODES

_COPY = OPCODES["copy"]


def copy(destination: Value, source: Value, beside: Instruction) -> Instruction:
    return Instruction(_COPY, ((destination,),), ((source,),), location=beside.location)


def insert_before(blocks: list[Block], additions: dict[Instruction, list[Instruction]]) -> None:
    for block in blocks if additions else ():
        if not additions.keys().isdisjoint(block.instructions):
            block.instructions = [new for old in block.instructions for new in (*additions.get(old, ()), old)]


def renamed(operands: tuple[Operand, ...], names: dict[Value, Value]) -> tuple[Operand, ...]:
    return tuple(
        tuple([names.get(value, value) for value in operand]) if type(operand) is tuple else operand
        for operand in operands
    )
