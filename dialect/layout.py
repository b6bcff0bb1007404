"""The layout algebra: where each element of a tile lives.

Every layout is a linear map on the binary digits of an element's coordinates. In registers, each bit of
the lane, wave and vector index stands for one digit. In LDS, each digit has a weight, and an address is
their sum. What is left of a size such as 96 once its digits are taken is an outer repeat.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from wavec.dialect.mlir import ir
from wavec.dialect.types import Shape

LANE_BITS = 6
Coordinate = tuple[int, ...]


class Digit(NamedTuple):
    """One binary digit of a coordinate."""

    axis: int
    step: int

    def __str__(self) -> str:
        return f"{self.axis}:{self.step}"

    def coordinate(self, rank: int) -> Coordinate:
        return (0,) * self.axis + (self.step,) + (0,) * (rank - self.axis - 1)


def lowest_bit(number: int) -> int:
    return number & -number


def log2(number: int) -> int:
    return number.bit_length() - 1


@cache
def digits(shape: Shape, axis: int) -> tuple[Digit, ...]:
    """The binary digits along an axis, lowest first."""
    return tuple(Digit(axis, 1 << power) for power in range(log2(lowest_bit(shape[axis]))))


@cache
def row_major_digits(shape: Shape) -> tuple[Digit, ...]:
    return tuple(digit for axis in reversed(range(len(shape))) for digit in digits(shape, axis))


def moved(coordinate: Coordinate, by: Sequence[int]) -> Coordinate:
    return tuple(map(operator.add, coordinate, by))


def with_axis(numbers: Sequence[int], axis: int, *new: int) -> tuple[int, ...]:
    """A shape or a coordinate, with other numbers in the place of one axis."""
    return (*numbers[:axis], *new, *numbers[axis + 1 :])


def reshape_coordinate(coordinate: Coordinate, shape: Shape, new_shape: Shape) -> Coordinate:
    index = 0
    for position, size in zip(coordinate, shape, strict=True):
        index = index * size + position
    backwards = []
    for size in reversed(new_shape):
        backwards.append(index % size)
        index //= size
    return tuple(backwards[::-1])


def as_digit(coordinate: Coordinate) -> Digit:
    """The digit of a coordinate that has only one."""
    return next(Digit(axis, step) for axis, step in enumerate(coordinate) if step)


@dataclass(frozen=True)
class Layout:
    """A tile in registers. A lane or wave bit that is None replicates.

    A thread holds its elements as chunks: short vectors, indexed by the `vector` digits.
    """

    shape: Shape
    vector: tuple[Digit, ...]
    lanes: tuple[Digit | None, ...]
    waves: tuple[Digit | None, ...]

    @cached_property
    def threads(self) -> tuple[Digit | None, ...]:
        """The digit of each bit of the thread id."""
        return self.lanes + self.waves

    @property
    def elements_per_thread(self) -> int:
        return math.prod(self.shape) >> sum(digit is not None for digit in self.threads)

    def local_digits(self, axis: int | None = None) -> list[Digit]:
        """The digits that vary within one thread, in row-major order."""
        candidates = row_major_digits(self.shape) if axis is None else digits(self.shape, axis)
        return [digit for digit in candidates if digit not in self.threads]

    def across_waves(self, axis: int) -> list[Digit]:
        """The digits along an axis that tell waves apart."""
        return [digit for digit in self.waves if digit and digit.axis == axis]

    def positions(self, axis: int, without: Iterable[Digit] = ()) -> list[int]:
        """The coordinates along an axis that thread 0 holds, but for those with a digit of `without`."""
        taken = sum(digit.step for digit in {*self.threads, *without} if digit and digit.axis == axis)
        found, position = [], 0
        while position < self.shape[axis]:
            found.append(position)
            position = (position | taken) + 1 & ~taken  # the carry skips the digits that are taken
        return found

    @cached_property
    def chunks(self) -> list[Coordinate]:
        """The first coordinate of each of thread 0's chunks."""
        return list(
            itertools.product(*(self.positions(axis, self.vector) for axis in range(len(self.shape))))
        )

    @cached_property
    def chunk_offsets(self) -> list[Coordinate]:
        """Each element's coordinate within a chunk."""
        offsets = [(0,) * len(self.shape)]
        for digit in self.vector:
            offsets += [moved(offset, digit.coordinate(len(self.shape))) for offset in offsets]
        return offsets

    def locate(self, coordinate: Coordinate) -> tuple[Coordinate, int]:
        """The chunk that holds one of thread 0's elements, and its index there."""
        chunk, index = list(coordinate), 0
        for power, (axis, step) in enumerate(self.vector):
            if chunk[axis] & step:
                chunk[axis] -= step
                index |= 1 << power
        return tuple(chunk), index

    def with_vector(self, vector: Iterable[Digit]) -> "Layout":
        vector = tuple(vector)
        return self if vector == self.vector else Layout(self.shape, vector, self.lanes, self.waves)

    def mapped(self, shape: Shape, convert: Callable[[Digit], Digit | None]) -> "Layout":
        """The layout on another shape. A digit that maps to None, or that the shape lacks, is dropped."""

        def image(digit: Digit | None) -> Digit | None:
            new = digit and convert(digit)
            return new if new and shape[new.axis] % (2 * new.step) == 0 else None

        vector = tuple(new for digit in self.vector if (new := image(digit)))
        return Layout(shape, vector, tuple(map(image, self.lanes)), tuple(map(image, self.waves)))

    def resized(self, shape: Shape) -> "Layout":
        return self.mapped(shape, lambda digit: digit)

    def transposed(self, order: Sequence[int]) -> "Layout":
        shape = tuple(self.shape[axis] for axis in order)
        return self.mapped(shape, lambda digit: Digit(order.index(digit.axis), digit.step))

    def reshaped(self, shape: Shape) -> "Layout":
        rank = len(self.shape)
        return self.mapped(
            shape, lambda digit: as_digit(reshape_coordinate(digit.coordinate(rank), self.shape, shape))
        )

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        parts = {"vector": self.vector, "lanes": self.lanes, "waves": self.waves}
        return " ".join(
            f"{name}({' '.join(str(digit or '-') for digit in part)})" for name, part in parts.items()
        )

    @staticmethod
    @cache
    def parse(shape: Shape, text: str) -> "Layout":
        vector, lanes, waves = (
            tuple(
                None if word == "-" else Digit(*map(int, word.split(":")))
                for word in part.split("(")[1].split()
            )
            for part in text.split(")")[:3]
        )
        return Layout(shape, tuple(filter(None, vector)), lanes, waves)


def blocked(
    shape: Shape, inner_axis: int, vector: Sequence[Digit], waves: int, first_lanes: Sequence[Digit] = ()
) -> Layout:
    """Neighbouring lanes hold neighbouring chunks along `inner_axis`; waves split the other axes first."""
    order = [inner_axis, *(axis for axis in reversed(range(len(shape))) if axis != inner_axis)]
    free = [digit for axis in order for digit in digits(shape, axis) if digit not in vector]
    free = list(dict.fromkeys([*first_lanes, *free]))
    rest = sorted(free[LANE_BITS:], key=lambda digit: digit.axis == inner_axis)
    return Layout(shape, tuple(vector), padded(free, LANE_BITS), padded(rest, log2(waves)))


def padded(chosen: Sequence[Digit], count: int) -> tuple[Digit | None, ...]:
    return (*chosen, *[None] * count)[:count]


def layout_of(tile: ir.Value) -> Layout:
    kind = tile.type
    return Layout.parse(tuple(kind.shape), kind.encoding.value)


def tile_type(layout: Layout, element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(list(layout.shape), element, ir.StringAttr.get(str(layout)))


@cache
def _weigh(position: int, weights: tuple[int, ...]) -> int:
    *binary, repeat = weights
    return (position >> len(binary)) * repeat + sum(
        w for power, w in enumerate(binary) if position >> power & 1
    )


@dataclass(frozen=True)
class SharedLayout:
    """A tile in LDS: for each axis, the weight in bits of each digit and then of the outer repeat.

    Padding goes into the weights: addresses stay sums, so one base register serves a whole access. Where
    there is no room to pad, the digits of `swizzle` flip a low bit of the address instead.
    """

    shape: Shape
    element_bits: int
    weights: tuple[tuple[int, ...], ...]
    swizzle: tuple[tuple[Digit, int], ...] = ()

    @staticmethod
    def of_digits(shape: Shape, element_bits: int, weights: dict[Digit, int]) -> "SharedLayout":
        """A layout with these weights, and the outer repeats beyond them."""
        span = sum(weights.values()) + element_bits
        rows = []
        for axis, size in enumerate(shape):
            rows.append((*(weights[digit] for digit in digits(shape, axis)), span))
            span *= size // lowest_bit(size)
        return SharedLayout(shape, element_bits, tuple(rows))

    @staticmethod
    def dense(shape: Shape, element_bits: int, order: Sequence[Digit]) -> "SharedLayout":
        weights = {digit: element_bits << power for power, digit in enumerate(order)}
        return SharedLayout.of_digits(shape, element_bits, weights)

    @staticmethod
    def row_major(shape: Shape, element_bits: int) -> "SharedLayout":
        rows = tuple(
            tuple(
                element_bits * math.prod(shape[axis + 1 :]) << power
                for power in range(log2(lowest_bit(size)) + 1)
            )
            for axis, size in enumerate(shape)
        )
        return SharedLayout(shape, element_bits, rows)

    def weight(self, digit: Digit) -> int:
        return self.weights[digit.axis][log2(digit.step)]

    @property
    def order(self) -> list[Digit]:
        return sorted(row_major_digits(self.shape), key=self.weight)

    def offset(self, coordinate: Coordinate) -> int:
        """In bits."""
        total = 0
        for position, row in zip(coordinate, self.weights, strict=True):
            total += _weigh(position, row) if position else 0
        for (axis, step), flipped in self.swizzle:
            total ^= flipped if coordinate[axis] & step else 0
        return total

    @cached_property
    def bytes(self) -> int:
        last = replace(self, swizzle=()).offset(tuple(size - 1 for size in self.shape))
        return (last + self.element_bits) // 8

    def __str__(self) -> str:
        weights = " | ".join(" ".join(map(str, row)) for row in self.weights)
        return weights + "".join(f" ^ {digit}:{flipped}" for digit, flipped in self.swizzle)

    @staticmethod
    @cache
    def parse(shape: Shape, element_bits: int, text: str) -> "SharedLayout":
        weights, *terms = text.split("^")
        rows = tuple(tuple(map(int, row.split())) for row in weights.split("|"))
        numbers = (map(int, term.split(":")) for term in terms)
        return SharedLayout(
            shape, element_bits, rows, tuple((Digit(axis, step), bit) for axis, step, bit in numbers)
        )
