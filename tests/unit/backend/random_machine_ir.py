"""Random machine IR that is hard to allocate: shuffled tuples, ties, swapped loop values, nested flow."""

import random

from wavec.machine.ir import Bank, Block, Edge, Function, Input, Instruction, Value
from wavec.machine.opcodes import find_opcode
from wavec.machine.targets import TARGETS

MFMA = {"gfx90a": "v_mfma_f32_16x16x16f16", "gfx942": "v_mfma_f32_16x16x16_f16"}
MFMA["gfx950"] = MFMA["gfx942"]


def random_function(seed, target, size=60):
    return _Generator(seed, target).function(size)


def new_values(bank, count=1):
    return tuple(Value(bank) for _ in range(count))


class _Generator:
    def __init__(self, seed, target):
        self.random = random.Random(seed)
        self.result = Function("random", TARGETS[target], blocks=[Block()])
        self.result.inputs = {Input.KERNARG: new_values(Bank.S, 2), Input.WORKITEM: new_values(Bank.V)}
        self.tuples = list(self.result.inputs.values())
        self.memory = self.random.choice([4, 16, 400])  # how far back operands come from

    def function(self, size):
        self.statements(size, depth=0)
        for _ in range(8):
            self.store()
        self.emit("s_endpgm")
        return self.result

    def emit(self, name, defs=(), uses=()):
        self.result.blocks[-1].instructions.append(Instruction(find_opcode(name), tuple(defs), tuple(uses)))
        self.tuples += defs

    def pick(self, bank, width=1):
        candidates = [each for each in self.tuples if each[0].bank is bank][-self.memory :]
        values = []
        while len(values) < width:
            source = self.random.choice(candidates)
            start = self.random.choice([0, self.random.randrange(len(source))])
            values += source[start:]
        return tuple(values[:width])

    def statements(self, count, depth):
        simple = [
            self.add,
            self.scalar,
            self.constant,
            self.load,
            self.store,
            self.mfma,
            self.tied,
            self.masked,
        ]
        for _ in range(count):
            if depth < 3 and self.random.random() < 0.06:
                self.random.choice([self.loop, self.branch])(depth + 1)
            else:
                self.random.choice(simple)()

    def add(self):
        self.emit("v_add_u32", [new_values(Bank.V)], [self.pick(Bank.S), self.pick(Bank.V)])

    def scalar(self):
        self.emit("s_add_u32", [new_values(Bank.S)], [self.pick(Bank.S), self.pick(Bank.S)])

    def constant(self):
        bank = self.random.choice([Bank.S, Bank.V])
        self.emit(f"{bank}_mov_b32", [new_values(bank)], [self.random.choice([0, 7, 1000])])

    def load(self):
        if self.random.random() < 0.5:
            self.emit("s_load_dwordx4", [new_values(Bank.S, 4)], [self.pick(Bank.S, 2), 0])
        else:
            self.emit(
                "global_load_dwordx4", [new_values(Bank.V, 4)], [self.pick(Bank.V), self.pick(Bank.S, 2)]
            )

    def store(self):
        self.emit("global_store_dwordx4", [], [self.pick(Bank.V), self.pick(Bank.V, 4), self.pick(Bank.S, 2)])

    def mfma(self):
        operands = [self.pick(Bank.V, width) for width in (2, 2, 4)]
        self.emit(MFMA[self.result.target.name], [new_values(Bank.V, 4)], operands)
        self.result.blocks[-1].instructions[-1].pin = self.random.choice([None] * 9 + [Bank.A])

    def tied(self):
        self.emit("v_fmac_f32", [new_values(Bank.V)], [self.pick(Bank.V) for _ in range(3)])

    def masked(self):
        mask = new_values(Bank.S, 2)
        self.emit("v_cmp_lt_u32", [mask], [self.pick(Bank.V), self.pick(Bank.V)])
        uses = [self.pick(Bank.V), self.pick(Bank.S, 2), self.pick(Bank.V, 4), mask]
        self.emit("global_load_dwordx4.masked", [new_values(Bank.V, 4), new_values(Bank.S, 2)], uses)

    def block(self):
        shapes = [(Bank.S, 1), (Bank.S, 2), (Bank.V, 1), (Bank.V, 4)]
        tuples = [new_values(*self.random.choice(shapes)) for _ in range(self.random.randrange(8))]
        return Block([value for each in tuples for value in each]), tuples

    def edge(self, block, tuples):
        arguments = [value for each in tuples for value in self.pick(each[0].bank, len(each))]
        return Edge(block, [self.random.choice([value] * 9 + [0, 999]) for value in arguments])

    def leave(self, *edges):
        if len(edges) == 2:
            self.emit("s_cmp_lt_i32", [], [self.pick(Bank.S), 3])
        self.emit("s_cbranch_scc1" if len(edges) == 2 else "s_branch")
        self.result.blocks[-1].edges = list(edges)

    def enter(self, block, tuples):
        self.result.blocks.append(block)
        self.tuples += tuples

    def loop(self, depth):
        header, after = self.block(), self.block()
        self.leave(self.edge(*header))
        self.enter(*header)
        self.statements(self.random.randrange(12), depth)
        self.leave(self.edge(*header), self.edge(*after))
        self.enter(*after)

    def branch(self, depth):
        arm, join, visible = self.block(), self.block(), len(self.tuples)
        self.leave(self.edge(*arm), self.edge(*join))
        self.enter(*arm)
        self.statements(self.random.randrange(12), depth)
        self.leave(self.edge(*join))
        del self.tuples[visible:]
        self.enter(*join)
