"""Moves the first LDS reads of a loop that ends in a barrier to the end of the trip before.

The barrier and these reads can then overlap that trip's last matrix instructions, and the next trip starts
with operands in its registers.
"""

from collections.abc import Iterable, Sequence

from wavec.dialect.build import (
    attribute,
    before,
    blocks,
    carry_more,
    children,
    clone,
    definition,
    walk,
    yield_more,
)
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.rotation import PRODUCTS, product_inputs

_COVERED_CYCLES = 384  # of matrix work: by then, reads that the trip itself issues are back
_MOST_REGISTERS = 36


def read_ahead(kernel: ir.Operation) -> None:
    for loop in reversed(list(walk(kernel))):
        if loop.name == "scf.for" and attribute(loop, "tile.reads_ahead"):
            del loop.attributes["tile.reads_ahead"]
            if reads := _first_reads(loop):
                _carry(loop, reads)


def _sources(loop: ir.Operation, values: Iterable[ir.Value]) -> set[ir.Operation]:
    """The ops of a loop's body that some values are computed by."""
    found, stack = set(), list(values)
    while stack:
        op = definition(stack.pop())
        if op is not None and op.parent == loop and op not in found:
            found.add(op)
            stack += op.operands
    return found


def _first_reads(loop: ir.Operation) -> list[ir.Operation]:
    body = children(blocks(loop)[0])
    lds_reads = {op for op in body if attribute(op, "wavec.unordered") and len(op.results)}
    chosen: set[ir.Operation] = set()
    cycles = 0
    for product in (op for op in body if op.name in PRODUCTS):
        more = chosen | (_sources(loop, product_inputs(product)) & lds_reads)
        if cycles >= _COVERED_CYCLES or vectors.registers(op.result for op in more) > _MOST_REGISTERS:
            break
        chosen, cycles = more, cycles + attribute(product, "m")
    return [op for op in body if op in chosen]


def _carry(loop: ir.Operation, reads: Sequence[ir.Operation]) -> None:
    """The reads' addresses follow from the slots that the loop carries."""
    needed = _sources(loop, [read.result for read in reads])
    recipe = [op for op in children(blocks(loop)[0]) if op in needed]

    def repeat(holder: ir.Operation, carried: Iterable[ir.Value]) -> list[ir.Value]:
        renamed = dict(zip(list(blocks(holder)[0].arguments)[1:], carried, strict=False))
        for op in recipe:
            renamed[op.result] = clone(op, [renamed.get(operand, operand) for operand in op.operands]).result
        return [renamed[read.result] for read in reads]

    with before(loop):
        firsts = repeat(loop, list(loop.operands)[3:])
    loop = carry_more(loop, firsts)
    end = children(blocks(loop)[0])[-1]
    with before(end):
        nexts = repeat(loop, end.operands)
    yield_more(loop, nexts)
    for read, carried in zip(reads, list(blocks(loop)[0].arguments)[-len(reads) :], strict=True):
        read.result.replace_all_uses_with(carried)
        read.erase()
