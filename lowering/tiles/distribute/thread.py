"""The state of distributing one kernel, and each thread's position in a layout."""

import functools
from collections.abc import Callable, Sequence

from wavec.dialect import types
from wavec.dialect.build import blocks, create, error_at, value
from wavec.dialect.definition import Op
from wavec.dialect.layout import LANE_BITS, Digit, Layout
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute.fragments import Fragment
from wavec.lowering.tiles.facts import Facts
from wavec.lowering.tiles.numbering import scope
from wavec.lowering.tiles.scalars import Number
from wavec.machine.targets import Target


class Thread:
    def __init__(self, kernel: ir.Operation, target: Target, lds: ir.Value | None) -> None:
        self.target = target
        self.lds = lds
        self.facts = Facts()
        self.fragments: dict[ir.Value, Fragment] = {}
        with ir.InsertionPoint.at_block_begin(blocks(kernel)[0]):
            index, along_x = ir.IndexType.get(), ir.Attribute.parse("#gpu.dim<x>")
            ids = value("gpu.thread_id", [], index, dimension=along_x), value("gpu.subgroup_id", [], index)
            self.id, self.wave = (value("arith.index_castui", [each], types.integer(32)) for each in ids)

    def weighted(self, weights: Sequence[int]) -> Number:
        """The sum of the weights of the thread id's set bits."""
        return scalars.weighted(self.id, weights)

    def parity(self, weights: Sequence[int]) -> Number:
        """Their exclusive or, for weights that are powers of two."""
        return functools.reduce(scalars.exclusive_or, scalars.fields(self.id, *weights), 0)

    def wave_weighted(self, weights: Sequence[int]) -> Number:
        """The sum for the first thread of this wave, on the scalar unit."""
        return scalars.weighted(self.wave, weights[LANE_BITS:])

    def position(self, layout: Layout, axis: int) -> Number:
        """How far along an axis this thread's elements are from thread 0's."""
        return self.weighted([digit.step if digit and digit.axis == axis else 0 for digit in layout.threads])

    def is_first_replica(self, threads: Sequence[Digit | None]) -> ir.Value | None:
        copies = sum(1 << bit for bit, digit in enumerate(threads) if digit is None)
        return scalars.compare("eq", scalars.binary("andi", self.id, copies), 0) if copies else None


@functools.singledispatch
def lower(op: Op, thread: Thread) -> Fragment | None:
    """Emits one thread's code for a tile op, and gives its part of the result. Each op registers its own."""
    raise error_at(op.op, f"{op.op.name} has no lowering to threads")


def branch(
    condition: ir.Value | None,
    taken: Callable[[], Sequence[ir.Value]],
    otherwise: Callable[[], Sequence[ir.Value]] = list,
    results: Sequence[ir.Type] = (),
    unlikely: bool = False,
) -> list[ir.Value]:
    """An `scf.if`, or just its first side if there is no condition."""
    if condition is None:
        return list(taken())
    op = create("scf.if", [condition], results, {"wavec.unlikely": unlikely}, regions=2)
    for region, emit in zip(op.regions, (taken, otherwise), strict=True):
        with ir.InsertionPoint(region.blocks.append()), scope():
            create("scf.yield", emit())
    return list(op.results)
