"""Leaves SSA: operands become physical registers, and copies and edge arguments become moves."""

from wavec.errors import CompileError
from wavec.machine.abi import input_registers
from wavec.machine.flow import Flow
from wavec.machine.ir import Block, Edge, Function, Instruction, Operand, Value
from wavec.machine.opcodes import OPCODES
from wavec.machine.registers import physical
from wavec.regalloc.moves import Mover, Place, Source


def _place(value: Value) -> Place:
    return value.bank, value.register


def _physical(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
    return tuple(
        [
            physical(each[0].bank, each[0].register, len(each)) if type(each) is tuple else each
            for each in operands
        ]
    )


def rewrite(function: Function, mover: Mover) -> CompileError | None:
    """Returns the error to report if a loop that asserts "no copies" has some."""
    flow = Flow(function)
    strict = {
        block for loop in flow.loops if function.blocks[loop.first].no_copies for block in flow.body(loop)
    }
    copies: list[Instruction] = []
    blocks: list[Block] = []
    for block in function.blocks:
        instructions = []
        for instruction in block.instructions:
            if instruction.opcode.name == "copy":
                mover.location = instruction.location
                moves = mover.move(_place(instruction.writes()[0]), _place(instruction.reads()[0]))
                instructions += moves
                copies += moves if block in strict else ()
            else:
                instruction.defs, instruction.uses = _physical(instruction.defs), _physical(instruction.uses)
                instructions.append(instruction)
        block.instructions = instructions
        blocks.append(block)
        mover.location = instructions[-1].location
        block.edges = list(block.edges)
        for index, edge in enumerate(block.edges):
            moves = mover.parallel(_edge_moves(edge))
            copies += moves if block in strict and edge.target in strict else ()
            edge.arguments = []
            if len(block.edges) == 1:
                instructions[-1:-1] = moves
            elif moves:
                jump = Instruction(OPCODES["s_branch"], location=mover.location)
                blocks.append(Block([], [*moves, jump], [edge]))
                block.edges[index] = Edge(blocks[-1])
    for block in blocks:
        block.parameters = []
    function.blocks = blocks
    _receive_inputs(function, mover)
    if not copies:
        return None
    lines = sorted({each.location.line for each in copies if each.location})
    where = f" (for line {', '.join(map(str, lines))})" if lines else ""
    message = f"this loop asserts no copies, but each turn needs {len(copies)} register moves{where}"
    return CompileError(message, copies[0].location or function.location)


def _edge_moves(edge: Edge) -> dict[Place, Source]:
    return {
        _place(parameter): argument if isinstance(argument, int) else _place(argument)
        for parameter, argument in zip(edge.target.parameters, edge.arguments, strict=True)
    }


def _receive_inputs(function: Function, mover: Mover) -> None:
    arrival = input_registers(function)
    mover.location = function.location
    moves: dict[Place, Source] = {
        _place(value): _place(register)
        for name, values in function.inputs.items()
        for value, register in zip(values, arrival[name], strict=True)
    }
    function.blocks[0].instructions[:0] = mover.parallel(moves)
    function.inputs = {name: arrival[name] for name in function.inputs}
