"""The matrix instructions, and the layouts in which they take and give tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wavec.dialect import ops, types
from wavec.dialect.build import definition, error_at
from wavec.dialect.layout import LANE_BITS, Digit, Layout, layout_of, log2, lowest_bit
from wavec.dialect.mlir import ir
from wavec.dialect.ops import SCALE_BLOCK, SCALED_FORMATS
from wavec.lowering.tiles.kernel import is_dequantized_factor
from wavec.machine.targets import Target

A, B, ACCUMULATOR, A_SCALE, B_SCALE = range(5)  # operands of `tile.mma`
SCALED_DEPTH = 32
SCALES_PER_REGISTER = 4
MOST_HELD = 64  # registers of A, while each load of B's codes is dequantised


class _Family(NamedTuple):
    elements: tuple[str, ...]
    mixed: bool  # whether A and B may differ
    generations: tuple[int, ...]
    depth: int  # elements of K in each lane


_FAMILIES = (
    _Family(SCALED_FORMATS, True, (4,), SCALED_DEPTH),
    _Family(("i8",), False, (4,), 16),
    _Family(("f16", "bf16"), False, (4,), 8),
    _Family(("f8E4M3FN", "f8E5M2"), True, (4,), 8),
    _Family(("f8E4M3FNUZ", "f8E5M2FNUZ"), True, (3,), 8),
    _Family(("i8",), False, (3, 4), 8),
    _Family(("i8",), False, (2,), 4),
    _Family(("f16", "bf16"), False, (2, 3, 4), 4),
    _Family(("f32",), False, (2, 3, 4), 1),
)


def depths(mma: ops.Mma, target: Target) -> list[int]:
    """The depth of each instruction that takes an MMA's element types, deepest first."""
    elements = {str(types.element_of(factor)) for factor in (mma.a, mma.b)}
    return [
        family.depth
        for family in _FAMILIES
        if target.generation in family.generations
        and elements <= set(family.elements)
        and (family.mixed or len(elements) == 1)
        and (family.depth == SCALED_DEPTH or not mma.scales)
    ]


def instruction_k(side: int, depth: int) -> int:
    return depth * (1 << LANE_BITS) // side


def shapes(mma: ops.Mma, target: Target) -> dict[int, int]:
    """For each side of instruction that can compute an MMA, its greatest depth."""
    m, n, k = mma.sizes
    what = f"{types.describe(mma.a)} by {types.describe(mma.b)}"
    op, available = mma.op, depths(mma, target)
    if not available:
        kind = "scaled matrix" if mma.scales else "matrix"
        raise error_at(op, f"{target.name} has no {kind} instruction that multiplies {what}")
    sides = [side for side in (32, 16) if mma.instruction in (None, side) and not (m | n) % side]
    if not sides:
        raise error_at(
            op, f"cannot multiply {what} with instructions of side 32: M and N must be multiples of it"
        )
    fitting = {
        side: depth for depth in reversed(available) for side in sides if k % instruction_k(side, depth) == 0
    }
    if not fitting:
        raise error_at(
            op, f"cannot multiply {what}: K must be a multiple of {instruction_k(sides[0], available[-1])}"
        )
    return fitting


def accumulator_layout(shape: types.Shape, lanes: Sequence[Digit], across: Sequence[Digit]) -> Layout:
    """One wave's result from instructions whose two sides are these digits."""
    upper_lanes = across[2 : 2 + LANE_BITS - len(lanes)]
    vector = tuple(digit for digit in across if digit not in upper_lanes)
    return Layout(shape, vector, (*lanes, *upper_lanes), ())


def sides_of(accumulator: Layout, side: int) -> tuple[list[Digit], list[Digit]]:
    """The reverse of `accumulator_layout`."""
    lanes, vector = list(filter(None, accumulator.lanes)), accumulator.vector
    return lanes[: log2(side)], [*vector[:2], *lanes[log2(side) :], *vector[2:]]


def side_of(layout: Layout) -> int | None:
    """The instruction side that a layout suits: so many lanes along one axis, the rest along the other."""
    if len(layout.shape) != 2 or None in layout.lanes:
        return None
    axes = [digit.axis for digit in filter(None, layout.lanes)]
    for side in (16, 32):
        if axes == [axes[0]] * log2(side) + [1 - axes[0]] * (LANE_BITS - log2(side)):
            return side
    return None


def lane_axis(layout: Layout) -> int:
    return next(filter(None, layout.lanes)).axis


def dequantized_codes(factor: ir.Value) -> ir.Value | None:
    """The narrow codes behind an MMA's operand, if they are widened just before each MFMA."""
    while view := ops.View.defining(factor):
        factor = view.tile
    op = definition(factor)
    return op.operands[0] if op and is_dequantized_factor(op) else None


@dataclass(frozen=True)
class MmaPlan:
    """How a `tile.mma` maps onto instructions.

    A sum does not care in which order it meets K, so the digits of K may go to any lane or vector bits, as
    long as both operands agree. That is what lets one MMA's result feed the next from registers.
    """

    mma: ops.Mma
    result: Layout
    k_lanes: tuple[int, ...]  # the steps of K that the upper lane bits stand for
    depth: int

    @staticmethod
    def of(mma: ops.Mma) -> "MmaPlan":
        assert mma.k_lanes and mma.depth
        return MmaPlan(mma, layout_of(mma.result), mma.k_lanes, mma.depth)

    @property
    def k(self) -> int:
        return types.shape_of(self.mma.a)[1]

    @property
    def side(self) -> int:
        return 1 << LANE_BITS - len(self.k_lanes)

    @property
    def k_vector(self) -> list[int]:
        free = [1 << power for power in range(log2(lowest_bit(self.k))) if 1 << power not in self.k_lanes]
        codes = self.depth == 4 and free[:3] == [1, 2, 4] and dequantized_codes(self.mma.b)
        if codes and types.bits_of(codes) == 4:  # a table takes one code from each byte of a word
            free.pop(0)
        return free[: log2(self.depth)]

    def operand(self, position: int) -> Layout:
        if position == ACCUMULATOR:
            return self.result
        if position in (A_SCALE, B_SCALE):
            steps = [step // SCALE_BLOCK for step in self.k_lanes]
            return self._layout(position - A_SCALE, self.k // SCALE_BLOCK, [], steps)
        vector, lanes = self.k_vector, list(self.k_lanes)
        if self.mma.scales and types.bits_of((self.mma.a, self.mma.b)[position]) == 8:
            # A lane's FP8 bytes are two halves of different scale blocks.
            vector[-1], lanes = lanes[-1], [vector[-1], *lanes[:-1]]
        return self._layout(position, self.k, vector, lanes)

    def _layout(self, axis: int, k: int, vector: Sequence[int], lanes: Sequence[int]) -> Layout:
        result, m = self.result, self.mma.sizes[0]
        band = lowest_bit(m)
        rows = sides_of(result, self.side)[axis != lane_axis(result)]

        def followed(wave: Digit | None) -> Digit | None:
            if wave and axis == B and wave.axis == 0 and wave.step >= band:  # it picks a matrix of the batch
                return Digit(0, wave.step // band * k)
            return wave if wave and wave.axis == axis else None

        return Layout(
            (result.shape[0], k) if axis == A else (result.shape[0] // m * k, result.shape[1]),
            tuple(Digit(1 - axis, step) for step in vector),
            (*rows, *(Digit(1 - axis, step) for step in lanes)),
            tuple(map(followed, result.waves)),
        )
