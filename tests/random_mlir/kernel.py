"""A kernel under construction: its MLIR text, and beside each op what it means, in NumPy over all threads."""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import ml_dtypes
import numpy as np

INTEGERS = {
    "i1": np.bool_,
    "i8": np.uint8,
    "i16": np.uint16,
    "i32": np.uint32,
    "i64": np.uint64,
    "index": np.uint64,
}
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
WORKGROUPS = 2


class Type(NamedTuple):
    element: str
    count: int = 1  # a scalar if 1
    exact: bool = False  # an accumulator of small whole numbers, which only MFMAs change

    def __str__(self):
        return self.element if self.count == 1 else f"vector<{self.count}x{self.element}>"

    @property
    def dtype(self):
        return np.dtype((INTEGERS | FLOATS)[self.element])

    @property
    def width(self):
        return 1 if self.element == "i1" else 8 * self.dtype.itemsize

    def of(self, element):
        return Type(element, self.count)


BOOL, I32, I64, INDEX = Type("i1"), Type("i32"), Type("i64"), Type("index")


class Value(NamedTuple):
    name: str
    type: Type
    uniform: bool  # over its workgroup

    def __str__(self):
        return self.name


@dataclass
class Block:
    """Each step takes the values by name, as arrays of [thread, element], and which threads are active."""

    lines: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    values: list = field(default_factory=list)
    converged: bool = True  # every thread of the workgroup gets here

    def run(self, state, active):
        for step in self.steps:
            step(state, active)


def signed(array):
    return array.view(f"i{array.itemsize}")


def listed(items):
    return ", ".join(map(str, items))


def types_of(values):
    return listed(value.type for value in values)


class Kernel:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.block_size = self.random.choice([64, 64, 128, 96])
        self.threads = self.block_size * WORKGROUPS
        self.blocks = [Block()]
        self.parameters = {}  # name: (MLIR type, argument)
        self.budget = self.random.randint(12, 60)  # statements
        self._names = 0

    @property
    def block(self):
        return self.blocks[-1]

    @contextmanager
    def nested(self, converged, arguments=()):
        self.blocks.append(Block(values=list(arguments), converged=converged and self.block.converged))
        yield self.block
        self.blocks.pop()

    def fresh(self, kind, uniform):
        self._names += 1
        return Value(f"%v{self._names}", kind, uniform)

    def add(self, lines, step):
        self.block.lines += lines
        self.block.steps.append(step)

    def op(self, text, kind, meaning, *operands, uniform=True):
        """An op without effects. It is evaluated in every thread, active or not."""
        result = self.fresh(kind, uniform and all(operand.uniform for operand in operands))

        def step(state, active):
            computed = np.asarray(meaning(*(state[operand.name] for operand in operands)))
            state[result.name] = np.broadcast_to(
                computed.astype(kind.dtype), (self.threads, kind.count)
            ).copy()

        self.add([f"{result} = {text}"], step)
        return result

    def constant(self, kind, *numbers):
        if kind.element in INTEGERS:
            numbers = [number % (1 << kind.width) for number in numbers]
        array = np.array(numbers, kind.dtype)
        if kind.element in FLOATS:
            texts = [f"{bits:#x}" for bits in array.view(f"u{array.itemsize}")]
        else:
            texts = [str(number).lower() for number in (array if kind.width == 1 else signed(array))]
        literal = (
            texts[0] if kind.count == 1 else f"dense<{texts[0] if len(texts) == 1 else f'[{listed(texts)}]'}>"
        )
        suffix = "" if kind == BOOL else f" : {kind}"
        return self.op(f"arith.constant {literal}{suffix}", kind, lambda: array)

    def visible(self):
        return [value for block in self.blocks for value in block.values]

    def keep(self, value):
        self.block.values.append(value)
        return value

    def choose(self, values):
        """Favours recent values, which makes long chains."""
        return self.random.choice(values[-3:] if self.random.random() < 0.5 else values)
