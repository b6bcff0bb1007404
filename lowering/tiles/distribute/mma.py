"""Lowers `tile.mma` to matrix instructions."""

import functools

from wavec.dialect import ops, types
from wavec.dialect.build import constant, defining_name, value
from wavec.dialect.layout import Coordinate, Digit, log2, lowest_bit
from wavec.dialect.mlir import ir
from wavec.dialect.ops import SCALE_BLOCK
from wavec.lowering.tiles import matrix
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.fragments import Fragment, of_chunks
from wavec.lowering.tiles.distribute.shared_memory import lazy_read
from wavec.lowering.tiles.distribute.thread import Thread, lower
from wavec.lowering.tiles.matrix import ACCUMULATOR, SCALES_PER_REGISTER, A, B, MmaPlan
from wavec.lowering.tiles.numbering import numbered
from wavec.lowering.tiles.shared_access import SharedView

_UNIT_SCALE = 127


@lower.register
def _multiply(mma: ops.Mma, thread: Thread) -> Fragment:
    plan, operands = MmaPlan.of(mma), list(mma.op.operands)
    layouts = list(map(plan.operand, range(len(operands))))
    fragments = [
        lazy_read(thread, tile, layout) if types.is_shared(tile) else thread.fragments[tile]
        for tile, layout in zip(operands, layouts, strict=True)
    ]

    height, _, depth = mma.sizes
    band, count = lowest_bit(height), plan.result.shape[0] // height

    def coordinate(position: int, first: Coordinate, k: int, block: int = 1) -> Coordinate:
        """In an operand or its scales, for a chunk of the result. B's rows also count through a batch."""
        number = first[0] // band % count
        return (first[0], k // block) if position == A else ((number * depth + k) // block, first[1])

    @functools.cache
    def operand(position: int, at: Coordinate) -> ir.Value:
        fragment = fragments[position]
        data = fragment.chunk(layouts[position], at)
        return vectors.extract(data, 0) if plan.depth == 1 else vectors.bitcast(data, fragment.element)

    @functools.cache
    def scale_register(source: ir.Value, start: int) -> ir.Value:
        indices = range(start, start + SCALES_PER_REGISTER)
        places = [(source, index if index < vectors.length(source) else -1) for index in indices]
        return vectors.bitcast(vectors.assemble(places), ir.Float8E8M0FNUType.get())

    def scale(position: int, first: Coordinate, k: int) -> tuple[ir.Value, ir.Attribute]:
        """A register of scales, and which of its bytes to use."""
        block = coordinate(position, first, k, SCALE_BLOCK)
        source, index = fragments[matrix.A_SCALE + position].find(block) if mma.scales else (unit_scale, 0)
        byte = index % SCALES_PER_REGISTER
        return scale_register(source, index - byte), _i32(byte)

    unit_scale = vectors.splat(constant(_UNIT_SCALE, types.integer(8)), 1)
    attributes = {
        "m": _i32(plan.side),
        "n": _i32(plan.side),
        "k": _i32(matrix.instruction_k(plan.side, plan.depth)),
        "wavec.bank": mma.bank,
    }
    # The instruction's second operand is the one whose rows its result keeps on the lanes.
    order = (B, A) if matrix.lane_axis(plan.result) == A else (A, B)
    is_scaled = plan.depth == matrix.SCALED_DEPTH
    name = "amdgpu.scaled_mfma" if is_scaled else "amdgpu.mfma"
    sums = fragments[ACCUMULATOR].chunks(plan.result)
    for number, k in _order(plan):
        first = plan.result.chunks[number]
        inputs = [*(operand(position, coordinate(position, first, k)) for position in order), sums[number]]
        if is_scaled:
            registers, picks = zip(*(scale(at, first, k) for at in order), strict=True)
            inputs += registers
            attributes["scalesIdxA"], attributes["scalesIdxB"] = picks
        sums[number] = value(name, inputs, sums[number].type, **attributes)
    return of_chunks(types.element_of(mma.result), plan.result, sums)


def _order(plan: MmaPlan) -> list[tuple[int, int]]:
    """The MFMAs, each as the number of its chunk of the result and its place along K.

    A prefetched operand's registers are refilled as they fall free, which this order spreads evenly. One load
    of codes serves several steps along K, so those run together, while registers hold that much of A.
    """
    mma, left, chunks = plan.mma, plan.operand(A), plan.result.chunks
    steps = list(left.positions(1, [Digit(1, step) for step in (*plan.k_vector, *plan.k_lanes)]))
    outer, together = B if _is_prefetched(mma.b) and not _is_prefetched(mma.a) else A, 1
    if matrix.dequantized_codes(mma.b):
        held = left.elements_per_thread * types.bits_of(mma.a) // 32
        outer, together = B, 1 << log2(max(len(steps) * matrix.MOST_HELD // held, 1))
    mfmas = [(number, step) for step in range(len(steps)) for number in range(len(chunks))]
    mfmas.sort(key=lambda mfma: (mfma[1] // together, chunks[mfma[0]][outer]))
    return [(number, steps[step]) for number, step in mfmas]


def _is_prefetched(factor: ir.Value) -> bool:
    """Whether it is in registers that a loop carries."""
    root = SharedView(factor).root
    return types.is_tile(root) and defining_name(root) in (None, "scf.for")


@numbered
def _i32(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(types.integer(32), number)
