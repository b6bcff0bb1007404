"""The tile ops that move elements along one axis: scans, folds, sorting, flips and run-time indexing.

The `conversions` pass leaves each of them with data to move only within a wave.
"""

from collections.abc import Sequence
from typing import Annotated

from wavec.dialect import types
from wavec.dialect.definition import Effect, Op, Operand, refuse
from wavec.dialect.layout import Digit, Layout, digits, lowest_bit
from wavec.dialect.mlir import ir
from wavec.dialect.ops import InRegisters, Untied, resized
from wavec.dialect.types import describe, element_of, shape_of


class Combining(Op):
    """Combines `count` tiles of one shape along `axis`, in order, by an associative `func.func` on scalars.

    That takes an element of each tile for the earlier part, the same for the later part, and then the
    scalars that end `inputs`. It gives an element for each tile.
    """

    combine: str
    inputs: Annotated[Sequence[ir.Value], Operand("tbilx", "*")]
    count: int
    axis: int
    effects = Effect.NONE

    @property
    def tiles(self) -> Sequence[ir.Value]:
        return self.inputs[: self.count]

    @property
    def captured(self) -> list[ir.Value]:
        return [each for each in self.inputs if not types.is_tile(each)]

    def _types(self, size: int | None) -> list[ir.Type]:
        if len(set(map(shape_of, self.tiles))) != 1 or len(self.tiles) < self.count:
            refuse(f"cannot combine {', '.join(map(describe, self.tiles))}: their shapes differ")
        folded = resized(self.tiles[0], self.axis, size or 1)
        return [types.tile(folded if size else shape_of(each), element_of(each)) for each in self.tiles]


class Scan(Combining, name="scan"):
    """Each element, combined with all those before it; with `reverse`, all those after it, last first.

    `count` further tiles among `inputs` are the totals of equal parts of the axis, which each thread holds
    whole. They stand for what other waves hold.
    """

    reverse: bool = False

    @property
    def totals(self) -> list[ir.Value]:
        return list(filter(types.is_tile, self.inputs[self.count :]))

    def result_types(self) -> list[ir.Type]:
        return self._types(None)


class Fold(Combining, Untied, name="fold"):
    """Combines each of `parts` equal parts of the axis into one element; with `reverse`, last first."""

    reverse: bool = False
    parts: int = 1

    def result_types(self) -> list[ir.Type]:
        return self._types(self.parts)

    def result_layout(self, operand: Layout) -> Layout:
        length = operand.shape[self.axis] // self.parts

        def among_parts(digit: Digit) -> Digit | None:
            if digit.axis != self.axis:
                return digit
            return Digit(digit.axis, digit.step // length) if digit.step >= length else None

        return operand.mapped(resized(self.tiles[0], self.axis, self.parts), among_parts)


class Ordering(Untied):
    """Works on the keys along an axis whose size is a power of two: signed integers, or floats but NaN."""

    tile: InRegisters
    axis: int
    ignores_padding = True

    def _type(self, keep: int) -> ir.Type:
        shape = resized(self.tile, self.axis, keep)
        size = shape_of(self.tile)[self.axis]
        if size != lowest_bit(size) or keep < 1 or size % keep:
            refuse(f"cannot keep {keep} of the {size} sorted keys of {describe(self.tile)}")
        return types.reshaped(self.tile, shape)


class Sort(Ordering, name="sort"):
    """The `keep` least keys, in order. That is a power of two."""

    keep: int

    def result_type(self) -> ir.Type:
        return self._type(self.keep)

    def digits_by_cost(self, layout: Layout) -> list[Digit]:
        """The axis's digits: local ones, then those of lanes, then those of waves."""
        spread = [digit for digit in layout.threads if digit and digit.axis == self.axis]
        return [*(digit for digit in digits(layout.shape, self.axis) if digit not in spread), *spread]

    def result_layout(self, operand: Layout) -> Layout:
        """The order of the input does not matter, so the digits that a network uses most can be local."""
        new = dict(zip(self.digits_by_cost(operand), digits(operand.shape, self.axis), strict=True))
        layout = operand.mapped(operand.shape, lambda digit: new.get(digit, digit))
        heirs = inherited_digits(layout, self.axis, self.keep)
        return layout.mapped(
            shape_of(self.result), lambda d: None if d in heirs.values() else heirs.get(d, d)
        )


def inherited_digits(layout: Layout, axis: int, keep: int) -> dict[Digit, Digit]:
    """Two lanes that merge their least keys split them, so each lane digit takes a local digit's place."""
    merged = sorted(digit for digit in layout.lanes if digit and digit.axis == axis and digit.step >= keep)
    local = [digit for digit in layout.local_digits(axis) if digit.step < keep]
    return dict(zip(merged, reversed(local), strict=False))


class Comparators(Ordering, name="comparators"):
    """A sorting network. For each mask in turn, element `i` meets `i ^ mask`, and the lower gets the lesser.

    If the mask's entry in `drops` is a digit's step, both get it, and elements with that digit count no more.
    `kept` has the steps that are left, in their order in the result.
    """

    masks: tuple[int, ...]
    drops: tuple[int, ...]
    kept: tuple[int, ...]

    def result_type(self) -> ir.Type:
        if len(self.masks) != len(self.drops):
            refuse("each comparison of a network needs an entry in `drops`")
        return self._type(1 << len(self.kept))

    def result_layout(self, operand: Layout) -> Layout:
        new = {Digit(self.axis, step): Digit(self.axis, 1 << power) for power, step in enumerate(self.kept)}
        shape = resized(self.tile, self.axis, 1 << len(self.kept))
        return operand.mapped(shape, lambda digit: new.get(digit) if digit.axis == self.axis else digit)


class Flip(Op, name="flip"):
    tile: InRegisters
    axis: int
    effects = Effect.NONE

    def result_type(self) -> ir.Type:
        resized(self.tile, self.axis, 1)
        return self.tile.type


class Take(Untied, name="take"):
    """The elements of `tile` at `indices` (i32) along `axis`. One out of range gives any value.

    On each other axis, `tile` has the size of `indices`, or 1.
    """

    tile: InRegisters
    indices: InRegisters
    axis: int
    ignores_padding = True

    def result_type(self) -> ir.Type:
        own, shape = resized(self.tile, self.axis, 1), shape_of(self.indices)
        fits = len(own) == len(shape) and all(a in (1, b) for a, b in zip(own, shape, strict=True))
        if not fits or element_of(self.indices) != types.integer(32):
            refuse(f"cannot index {describe(self.tile)} by {describe(self.indices)} along axis {self.axis}")
        return types.tile(shape, element_of(self.tile))

    def result_layout(self, operand: Layout) -> Layout | None:
        """A smaller operand's would leave too much to one thread."""
        shape = shape_of(self.result)
        return operand.resized(shape) if all(map(int.__ge__, operand.shape, shape)) else None

    def operand_layout(self, operand: ir.Value, result: Layout) -> Layout | None:
        return result if shape_of(operand) == result.shape else None
