"""Removes the instructions, block parameters and inputs that nothing needs."""

from wavec.machine.ir import Function, Instruction, Special, Value
from wavec.machine.opcodes import CONTROL


def has_effect(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    if opcode.stores or opcode.fills_lds or opcode.fence or opcode.unit is CONTROL:
        return True
    if not instruction.defs:
        return not opcode.writes_scc
    return type(instruction.defs[-1]) is Special or instruction.writes_exec


def remove_dead_code(function: Function) -> None:
    definition: dict[Value, Instruction] = {}
    passed: dict[Value, list[Value | int]] = {}
    scc_source: dict[Instruction, Instruction] = {}
    work: list[Instruction] = []
    for block in function.blocks:
        scc_writer = None
        for instruction in block.instructions:
            for value in instruction.writes:
                definition[value] = instruction
            if instruction.opcode.reads_scc and scc_writer:
                scc_source[instruction] = scc_writer
            if instruction.opcode.writes_scc:
                scc_writer = instruction
            if has_effect(instruction):
                work.append(instruction)
        for edge in block.edges:
            for parameter, argument in edge.bindings():
                passed.setdefault(parameter, []).append(argument)

    kept = set(work)
    needed: set[Value] = set()
    for instruction in work:  # it grows
        if instruction in scc_source and scc_source[instruction] not in kept:
            kept.add(scc_source[instruction])
            work.append(scc_source[instruction])
        values = [*instruction.reads]
        for value in values:
            if value not in needed:
                needed.add(value)
                if (source := definition.get(value)) is None:
                    values += [each for each in passed.get(value, ()) if isinstance(each, Value)]
                elif source not in kept:
                    kept.add(source)
                    work.append(source)

    for block in function.blocks:
        block.instructions = [instruction for instruction in block.instructions if instruction in kept]
        for edge in block.edges:
            edge.arguments = [argument for parameter, argument in edge.bindings() if parameter in needed]
    for block in function.blocks:
        block.parameters = [parameter for parameter in block.parameters if parameter in needed]
    function.inputs = {name: each for name, each in function.inputs.items() if not needed.isdisjoint(each)}
