"""Moves a pipelined loop's last matrix instructions to the start of its next trip.

A trip begins with a barrier and LDS reads, during which the matrix pipe would be idle. The postponed
instructions have their operands in registers already, and fill that gap. On the first trip those are zeros.
"""

import itertools
from collections.abc import Iterator

from wavec.dialect.build import after, attribute, blocks, carry_more, children, clone, users, walk, yield_more
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.distribute import vectors

PRODUCTS = ("amdgpu.mfma", "amdgpu.scaled_mfma")
_ACCUMULATOR = 2
_GAP_CYCLES = 384
_MOST_REGISTERS = 48


def rotate_products(kernel: ir.Operation) -> None:
    for loop in reversed(list(walk(kernel))):
        if loop.name == "scf.for" and attribute(loop, "tile.pipelined"):
            del loop.attributes["tile.pipelined"]
            if postponed := list(_last_products(loop)):
                _rotate(loop, postponed[::-1])


def product_inputs(product: ir.Operation) -> list[ir.Value]:
    return [operand for position, operand in enumerate(product.operands) if position != _ACCUMULATOR]


def _last_products(loop: ir.Operation) -> Iterator[ir.Operation]:
    """From the last one back, those whose results only the next trip uses."""
    *body, end = children(blocks(loop)[0])
    cycles, held = 0, set()
    for op in reversed(body):
        if op.name in PRODUCTS:
            if users(op.result) != [end] or not all(
                isinstance(v.type, ir.VectorType) for v in product_inputs(op)
            ):
                return
            held.update(product_inputs(op))
            if cycles >= _GAP_CYCLES or vectors.registers(held) > _MOST_REGISTERS:
                return
            cycles += attribute(op, "m")
            yield op


def _rotate(loop: ir.Operation, postponed: list[ir.Operation]) -> None:
    inputs = list(dict.fromkeys(operand for op in postponed for operand in product_inputs(op)))
    sums = [next(iter(op.result.uses)).operand_number for op in postponed]
    with ir.InsertionPoint(loop), loop.location:
        zeros = [
            vectors.bitcast(vectors.zero_bytes(operand), operand.type.element_type) for operand in inputs
        ]
    loop = carry_more(loop, zeros)
    body = blocks(loop)[0]
    yield_more(loop, inputs)

    def finish(carried: list[ir.Value]) -> None:
        renamed = dict(zip(inputs, carried[-len(inputs) :], strict=True))
        for op, position in zip(postponed, sums, strict=True):
            done = clone(op, [renamed.get(operand, operand) for operand in op.operands])
            carried[position].replace_all_uses_with(done.result)
            done.operands[_ACCUMULATOR] = carried[position]

    with after(loop):
        finish(list(loop.results))
    with ir.InsertionPoint(_after_barrier(body)):
        finish(list(body.arguments)[1:])
    for op in postponed:
        op.result.replace_all_uses_with(op.operands[_ACCUMULATOR])
        op.erase()


def _after_barrier(body: ir.Block) -> ir.Operation:
    ops = children(body)
    return next(later for op, later in itertools.pairwise(ops) if op.name == "amdgpu.lds_barrier")
