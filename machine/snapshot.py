"""A function's SSA form, kept so that scheduling or allocation can be tried again."""

from itertools import chain
from operator import attrgetter

from wavec.machine.ir import WRITES, Function


class Snapshot:
    """Neither changes a list or tuple that it found; it puts another in its place."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.inputs = function.inputs
        self.blocks = {
            block: (block.parameters, block.instructions, block.edges) for block in function.blocks
        }
        self.arguments = {edge: edge.arguments for block in function.blocks for edge in block.edges}
        self.instructions = list(function.instructions())
        self.defs, self.uses = ([*map(attrgetter(side), self.instructions)] for side in ("defs", "uses"))

    def restore(self) -> None:
        self.function.inputs = self.inputs
        self.function.blocks = list(self.blocks)
        for block, contents in self.blocks.items():
            block.parameters, block.instructions, block.edges = contents
        for edge, arguments in self.arguments.items():
            edge.arguments = arguments
        for instruction, defs, uses in zip(self.instructions, self.defs, self.uses, strict=True):
            instruction.set_operands(defs, uses)
        parameters = [block.parameters for block in self.blocks]
        for value in chain(*self.inputs.values(), *parameters, *map(WRITES, self.instructions)):
            value.register = -1
