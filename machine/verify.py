"""Checks the rules of machine IR that `ir.py` states, and the hardware's on operands, after any pass."""

from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter

from wavec.errors import CompileError
from wavec.machine.flow import Dominators, Flow
from wavec.machine.ir import AGPR, SGPR, VGPR, Bank, Block, Function, Instruction, Operand, Value
from wavec.machine.opcodes import CONTROL, MFMA, SALU, SMEM, VALU, Opcode

_EDGE_COUNTS = {"s_endpgm": 0, "s_branch": 1, "s_cbranch": 2}  # by how a terminator's name starts
_BANK = attrgetter("bank")
_Operands = tuple[Operand, ...]
_Problems = Iterator[tuple[Instruction, str]]


def verify_function(function: Function, stage: str) -> None:
    for instruction, problem in _problems(function):
        message = f"invalid machine IR after {stage}: {instruction.opcode.name} {problem}"
        raise CompileError(message, instruction.location or function.location)


def _problems(function: Function) -> _Problems:
    blocks, written = set(function.blocks), set[object]()
    for block in function.blocks:
        yield from _check_ending(block, blocks)
        yield from _check_special_registers(block, written)
        for instruction in block.instructions:
            if not instruction.opcode.exists_on(function.target.generation):
                yield instruction, f"does not exist on {function.target.name}"
            banks = tuple(map(_BANK, instruction.writes + instruction.reads))
            if problem := _operand_problem(instruction.opcode, instruction.defs, instruction.uses, banks):
                yield instruction, problem
    is_virtual = {
        value.register < 0 for each in function.instructions() for value in (each.writes or each.reads)[:1]
    }
    if len(is_virtual) > 1:
        yield function.blocks[0].instructions[0], "starts a function that is only partly allocated"
    if True in is_virtual:
        yield from _check_ssa(function)


def ends_properly(block: Block) -> bool:
    last = block.instructions[-1].opcode.name
    return any(last.startswith(name) and len(block.edges) == count for name, count in _EDGE_COUNTS.items())


def _check_ending(block: Block, blocks: set[Block]) -> _Problems:
    *body, last = block.instructions
    if not ends_properly(block):
        yield last, f"ends a block with {len(block.edges)} edges"
    control = [each for each in body if each.opcode.unit is CONTROL]
    for early in (each for each in control if each.opcode.name.startswith(tuple(_EDGE_COUNTS))):
        yield early, "is not last in its block"
    for edge in block.edges:
        if edge.target not in blocks:
            yield last, "leads out of the function"
        if len(edge.arguments) != len(edge.target.parameters):
            yield last, f"passes {len(edge.arguments)} arguments for {len(edge.target.parameters)} parameters"
        for parameter, argument in edge.bindings():
            if parameter.bank is SGPR and isinstance(argument, Value) and argument.bank is not SGPR:
                yield last, "passes a vector to a scalar parameter"


def _check_special_registers(block: Block, written: set[object]) -> _Problems:
    written.discard("scc")
    for instruction in block.instructions:
        opcode = instruction.opcode
        if opcode.reads_scc or opcode.reads_m0 or opcode.reads_vcc:
            name = "scc" if opcode.reads_scc else "m0" if opcode.reads_m0 else "vcc"
            if name not in written:
                yield instruction, f"reads {name.upper()}, which has not been written for it"
        if opcode.writes_scc or instruction.uses_special:
            written.update(instruction.defs, ["scc"] * opcode.writes_scc)


@lru_cache(maxsize=1 << 14)  # most passes leave most operands alone; a value's bank may change in place
def _operand_problem(opcode: Opcode, defs: _Operands, uses: _Operands, banks: tuple[Bank, ...]) -> str | None:
    return next(_check_operands(opcode, defs, uses, set(banks)), None)


def _check_operands(opcode: Opcode, defs: _Operands, uses: _Operands, banks: set[Bank]) -> Iterator[str]:
    results, sources = ([each for each in side if type(each) is tuple] for side in (defs, uses))
    if any(len({value.bank for value in operand}) != 1 for operand in results + sources):
        yield "has a tuple whose values are not of one bank"
    for result, use in opcode.ties:
        tied = [each for each in (defs[result], uses[use]) if type(each) is tuple]
        if len(tied) < 2 or len({(len(each), each[0].bank) for each in tied}) > 1:
            yield "ties operands of different widths or banks"
    if opcode.unit in (SALU, SMEM) and banks - {SGPR}:
        yield "is scalar, but names a vector register"
    if opcode.unit is VALU and opcode.name != "copy":
        if AGPR in banks and "accvgpr" not in opcode.name:
            yield "names an AGPR"
        scalars = {operand for operand in sources if operand[0].bank is SGPR}
        if len(scalars) + opcode.reads_vcc > (not opcode.vgprs_only):
            yield "has more scalar sources than the constant bus carries"
    if opcode.unit is MFMA:
        if SGPR in banks or any(type(scale) is not tuple or scale[0].bank is not VGPR for scale in uses[3:]):
            yield "has a scalar operand, or a scale that is not in a VGPR"
        if type(uses[2]) is tuple and uses[2][0].bank is not results[0][0].bank:
            yield "has its accumulator and its result in different banks"


def _check_ssa(function: Function) -> _Problems:
    flow = Flow(function)
    dominators = Dominators(flow)
    defined = set(function.input_values())
    available: list[set[Value]] = []  # at the end of each block, what it defines or is given
    for index, block in enumerate(function.blocks):
        here = {*block.parameters} if index else defined | {*block.parameters}
        defined |= here
        outside = {}  # values from other blocks, with a reader of each
        for instruction in block.instructions:
            if not here.issuperset(instruction.reads):
                outside.update({value: instruction for value in instruction.reads if value not in here})
            if not defined.isdisjoint(instruction.writes):
                yield instruction, "defines a value again"
            here.update(instruction.writes)
            defined.update(instruction.writes)
        passed = [each for edge in block.edges for each in edge.values()]
        outside.update({value: block.instructions[-1] for value in passed if value not in here})
        available.append(here)
        while outside and index:
            index = dominators.parents[index]
            outside = {value: reader for value, reader in outside.items() if value not in available[index]}
        for reader in outside.values():
            yield reader, "reads a value whose definition does not dominate it"
    for loop in flow.loops:
        if loop.parent and loop.last > loop.parent.last:
            branch = function.blocks[loop.last].instructions[-1]
            yield branch, "ends a loop that is not nested in the one around it"
