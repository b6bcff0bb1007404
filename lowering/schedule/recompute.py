"""Computes bits of the thread's number again in each block that needs them.

Addresses before and after a loop share them, so they would each hold a register all through it.
"""

from dataclasses import replace

from wavec.machine.dead_code import has_effect
from wavec.machine.flow import Flow
from wavec.machine.ir import VGPR, WRITES_EXEC, Function, Input, Instruction, Operand, Value
from wavec.machine.opcodes import VALU
from wavec.regalloc.edits import renamed

_LONGEST_RECIPE = 3  # instructions


def recompute_thread_bits(function: Function) -> None:
    flow = Flow(function)
    if not flow.loops or any(map(WRITES_EXEC, function.instructions())):
        return
    recipes = _recipes(function)
    outer = {loop.parent for loop in flow.loops}
    first_loop = flow.loops[0].first
    copies: list[_Copies] = []
    for index, block in enumerate(function.blocks):
        copies.append(_Copies(recipes))
        if index < first_loop:
            continue
        loop = flow.loop_of[index]
        home = index if loop is None or loop in outer else loop.preheader
        if home is None:
            continue
        own = set(block.instructions)
        for instruction in block.instructions:
            if not recipes.keys().isdisjoint(instruction.reads):
                instruction.set_uses(copies[home].of(instruction, own))
    for block, made in zip(function.blocks, copies, strict=True):
        block.instructions[:0] = made.instructions
    _remove_unread(function, recipes)


def _remove_unread(function: Function, recipes: dict[Value, Instruction]) -> None:
    originals = set(recipes.values())
    read: set[object] = set()
    for block in reversed(function.blocks):
        read.update(*(edge.arguments for edge in block.edges))
        kept = []
        for instruction in reversed(block.instructions):
            if instruction not in originals or instruction.writes[0] in read:
                read.update(instruction.reads)
                kept.append(instruction)
        block.instructions = kept[::-1]


def _recipes(function: Function) -> dict[Value, Instruction]:
    lengths = dict.fromkeys(function.inputs.get(Input.WORKITEM, ()), 0)
    recipes = {}
    for instruction in function.instructions():
        opcode = instruction.opcode
        if opcode.unit is not VALU or not (reads := instruction.reads) or reads[0] not in lengths:
            continue
        length = 1 + sum(lengths.get(value, _LONGEST_RECIPE) for value in reads)
        results = instruction.writes
        pure = not (has_effect(instruction) or opcode.reads_vcc or opcode.reads_m0)
        if pure and length <= _LONGEST_RECIPE and [result.bank for result in results] == [VGPR]:
            lengths[results[0]], recipes[results[0]] = length, instruction
    return recipes


class _Copies:
    """What one block computes again, at its start."""

    def __init__(self, recipes: dict[Value, Instruction]) -> None:
        self.recipes = recipes
        self.names: dict[Value, Value] = {}
        self.instructions: list[Instruction] = []

    def of(self, reader: Instruction, kept: set[Instruction]) -> tuple[Operand, ...]:
        return renamed(reader.uses, {value: self._name(value, kept) for value in reader.reads})

    def _name(self, value: Value, kept: set[Instruction]) -> Value:
        recipe = self.recipes.get(value)
        if recipe is None or recipe in kept:
            return value
        if value not in self.names:
            uses, self.names[value] = self.of(recipe, set()), Value(VGPR)
            self.instructions.append(replace(recipe, defs=((self.names[value],),), uses=uses))
        return self.names[value]
