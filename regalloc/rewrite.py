"""Leaves SSA: operands become physical registers, and copies and edge arguments become moves."""

from wavec.errors import CompileError
from wavec.machine.abi import input_registers
from wavec.machine.ir import Block, Edge, Function, Instruction, Operand, Value
from wavec.machine.opcodes import OPCODES
from wavec.machine.registers import physical
from wavec.regalloc.liveness import Liveness
from wavec.regalloc.moves import Mover, Place, Source


def _place(value: Value) -> Place:
    return value.bank, value.register


def _physical(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
    result: tuple[Operand, ...] = ()
    for each in operands:
        result += (physical(each[0].bank, each[0].register, len(each)) if type(each) is tuple else each,)
    return result


def rewrite(liveness: Liveness, mover: Mover) -> CompileError | None:
    """Returns the error to report if a loop that asserts "no copies" has some."""
    function, flow = liveness.function, liveness.flow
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
                moves = mover.move(_place(instruction.writes[0]), _place(instruction.reads[0]))
                instructions += moves
                copies += moves if block in strict else ()
            else:
                instruction.set_operands(_physical(instruction.defs), _physical(instruction.uses))
                instructions.append(instruction)
        block.instructions = instructions
        blocks.append(block)
        mover.location = instructions[-1].location
        block.edges = list(block.edges)
        wanted = list(map(_edge_moves, block.edges))
        early = _runs_before_branch(block, wanted, liveness)
        for index, edge in enumerate(block.edges):
            moves = mover.parallel(wanted[index])
            copies += moves if block in strict and edge.target in strict else ()
            edge.arguments = []
            if index == early:
                instructions[-1:-1] = moves
            elif moves:
                jump = Instruction(OPCODES["s_branch"], location=mover.location)
                blocks.append(Block([], [*moves, jump], [edge], rare=block.rare or edge.target.rare))
                block.edges[index] = Edge(blocks[-1])
    for block in blocks:
        block.parameters, block.instructions = [], mover.without_repeated_bases(block.instructions)
    function.blocks = blocks
    _receive_inputs(function, mover)
    if not copies:
        return None
    lines = sorted({each.location.line for each in copies if each.location})
    where = f" (for line {', '.join(map(str, lines))})" if lines else ""
    message = f"this loop asserts no copies, but each iteration needs {len(copies)} register moves{where}"
    return CompileError(message, copies[0].location or function.location)


def _runs_before_branch(block: Block, moves: list[dict[Place, Source]], liveness: Liveness) -> int | None:
    """The edge whose moves need no block of their own: the only one, or a likely one that harms no other."""
    if len(block.edges) < 2:
        return 0
    numbers = liveness.flow.number
    for index, edge in enumerate(block.edges):
        other = block.edges[1 - index].target
        written = [place for place, source in moves[index].items() if place != source]
        if written and (numbers[edge.target] <= numbers[block] or other.rare):
            needed = {*moves[1 - index].values(), *map(_place, liveness.live_in[numbers[other]])}
            if needed.isdisjoint(written):
                return index
    return None


def _edge_moves(edge: Edge) -> dict[Place, Source]:
    return {
        _place(parameter): argument if isinstance(argument, int) else _place(argument)
        for parameter, argument in edge.bindings()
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
