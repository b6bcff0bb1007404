"""What a window onto global memory allows: how wide its accesses may be, and which layouts suit it."""

import math
from functools import cache, cached_property

from wavec.dialect import ops, types
from wavec.dialect.build import error_at
from wavec.dialect.layout import LANE_BITS, Digit, Layout, blocked, digits, log2, lowest_bit, padded
from wavec.dialect.mlir import ir
from wavec.dialect.ops import WIDEST_ACCESS
from wavec.lowering.tiles.facts import Facts, constant_of, tensor_class
from wavec.lowering.tiles.runs import uniform_run
from wavec.signature import REGULAR_STRIDE_LIMIT
from wavec.targets import WAVE_SIZE

CACHE_LINE = 128
STORE_REQUEST = 64  # bytes that the L2 cache takes at a time
_BUFFER_LIMIT = 1 << 31
_PICK_COST = 24  # of the address of each row that a thread picks by index, in the cycles of `Window.cost`


def whole_byte_run(element_bits: int) -> int:
    """The fewest elements that fill whole bytes."""
    return 8 // math.gcd(8, element_bits)


def widest_run(element_bits: int, access_bytes: int = WIDEST_ACCESS) -> int:
    """The elements in an access of this size, or, where none fill it, in the next larger one."""
    return max(1, access_bytes * 8 >> log2(element_bits))


@cache
def default_layout(shape: types.Shape, element_bits: int, waves: int, axis: int = -1, run: int = 0) -> Layout:
    """Runs along `axis` that are as long as they can be, up to `run`, with no thread left idle."""
    axis %= len(shape)
    threads_fill = math.prod(map(lowest_bit, shape)) // (waves * WAVE_SIZE)
    shortest = whole_byte_run(element_bits) if element_bits > 1 else 1
    length = max(min(run or widest_run(max(element_bits, 8)), threads_fill), shortest)
    return blocked(shape, axis, digits(shape, axis)[: log2(length)], waves)


class Window:
    """A `tile.window`, with what is proved of its operands."""

    def __init__(self, value: ir.Value, facts: Facts) -> None:
        op = ops.Window.of(value.owner.operation)
        self.facts = facts
        self.pointer, self.offset, self.condition = op.pointer, op.offset, op.condition
        self.picks = op.picks
        self.origin, self.sizes, self.strides, self.axes = op.origin, op.sizes, op.strides, op.axes
        self.shape, self.element, self.bits = tuple(op.shape), op.element, int(op.element.width)
        self.unit = self.axes.index("u") if "u" in self.axes else None
        self.spanned = [axis for axis, size in enumerate(self.shape) if size > 1]
        self.rows = [axis for axis in self.spanned if self.axes[axis] not in "ui"]  # a stride apart
        run = whole_byte_run(self.bits)
        if run > 1 and (facts[self.origin[unit := self.axes.index("u")]].divisor | self.shape[unit]) % run:
            raise error_at(
                op.op, f"a tile of {self.element} must start at, and span, a multiple of {run} elements"
            )

    @property
    def fits_buffer(self) -> bool:
        """Whether every element is within 32 bits of the first."""
        if self.picks is not None:
            return types.bits_of(self.picks) == 32
        reach = sum(self.shape[axis] for axis in self.rows) + 1
        return (
            all(self.axes[axis] == "r" for axis in self.rows) and reach * REGULAR_STRIDE_LIMIT < _BUFFER_LIMIT
        )

    def starts_inside(self, axis: int) -> bool:
        """Whether the window starts at or after element 0, or else lies wholly before it."""
        fact = self.facts[self.origin[axis]]
        return fact.divisor >= self.shape[axis] or fact.avoids(1 - self.shape[axis], -1)

    @cached_property
    def cut(self) -> list[int]:
        """The axes that a tensor's edge may cross. Along any other, all is inside or all is outside."""

        def is_whole(axis: int) -> bool:
            if self.axes[axis] == "i":  # it ends with the window, unless that has been padded
                return constant_of(self.sizes[axis]) == self.shape[axis]
            edges = self.facts[self.origin[axis]].divisor, self.facts[self.sizes[axis]].divisor
            return min(edges) >= self.shape[axis]

        return [axis for axis in self.spanned if not is_whole(axis)]

    @cached_property
    def checked_axis(self) -> int | None:
        """The axis whose end a buffer descriptor's size can mark, so that it needs no mask."""
        candidates = (self.rows or self.spanned) if self.picks is None else []
        simple = self.fits_buffer and len(candidates) == 1 and all(map(self.starts_inside, self.spanned))
        return candidates[0] if simple and (self.rows or not self.may_cut_bytes) else None

    @property
    def may_cut_bytes(self) -> bool:
        """Whether the tensor may end among packed elements that share bytes."""
        run = whole_byte_run(self.bits)
        return self.unit is not None and run > 1 and self.facts[self.sizes[self.unit]].divisor < run

    @cached_property
    def alignment(self) -> int:
        """Bytes that divide the address of each row's first element."""
        owner = tensor_class(self.pointer)
        divisors = [owner.alignment if owner else 1, self.facts[self.offset].divisor]
        for axis, (origin, stride) in enumerate(zip(self.origin, self.strides, strict=True)):
            start = self.facts[origin].divisor
            if axis == self.unit:
                divisors.append(lowest_bit(start * self.bits) // 8)
            else:
                divisors.append(self.facts[stride].divisor * (1 if axis in self.spanned else start))
        return max(min(divisors), self.bits // 8, 1)

    @cached_property
    def aligned_run(self) -> int:
        """The most elements that one access may move. From a dword up, hardware asks only dword alignment."""
        if self.unit is None:
            return 1
        run = widest_run(self.bits, WIDEST_ACCESS if self.alignment >= 4 else self.alignment)
        run >>= run * self.bits > 8 * WIDEST_ACCESS
        return min(max(run, whole_byte_run(self.bits)), lowest_bit(self.shape[self.unit]))

    @cached_property
    def unbroken_run(self) -> int:
        """The longest run that the tensor's edges never cut."""
        if self.unit is None:
            return 1
        edges = min(self.facts[self.origin[self.unit]].divisor, self.facts[self.sizes[self.unit]].divisor)
        return min(self.aligned_run, max(edges, whole_byte_run(self.bits)))

    @cached_property
    def repeats(self) -> list[int]:
        """For each axis, the length of the runs whose elements all have one address."""
        is_plain = [letter != "i" or axis in self.cut for axis, letter in enumerate(self.axes)]
        return [
            1 if plain else uniform_run(self.picks, axis, self.facts) for axis, plain in enumerate(is_plain)
        ]

    def longest_run(self, access: ops.Load | ops.Store | ops.Atomic) -> int:
        """The most elements that one instruction of an access can move."""
        longest = widest_run(self.bits)
        if not isinstance(access, ops.Load) and access.mask is not None:
            longest = (
                1 if self.unit is None else min(longest, uniform_run(access.mask, self.unit, self.facts))
            )
        if not isinstance(access, ops.Atomic):
            return longest
        paired = access.kind == "addf" and self.bits == 16 and self.fits_buffer and not access.observes
        return min(2, longest, self.unbroken_run) if paired and self.alignment >= 4 else 1

    def run_digits(self, layout: Layout, longest: int) -> list[Digit]:
        """The digits of the contiguous runs, of at most `longest` elements, that each thread holds."""
        run: list[Digit] = []
        if self.unit is not None:
            for digit in digits(self.shape, self.unit)[: log2(min(longest, self.aligned_run))]:
                if digit in layout.threads:
                    break
                run.append(digit)
        return run

    def coalesced(self, waves: int, longest: int) -> Layout:
        axis = -1 if self.unit is None else self.unit
        return default_layout(self.shape, self.bits, waves, axis, min(longest, self.aligned_run))

    def coalesced_like(self, other: Layout, longest: int) -> Layout:
        """Lanes that cover whole cache lines, and otherwise as much of another layout as can be kept."""
        plain = self.coalesced(1 << len(other.waves), longest)
        line = [digit for digit in filter(None, plain.lanes) if self._within_line(digit)]
        waves = [digit for digit in filter(None, other.waves) if digit not in (*plain.vector, *line)]
        kept = sorted(filter(None, other.lanes), key=lambda digit: digit.axis == self.unit)
        candidates = dict.fromkeys([*line, *kept, *filter(None, plain.threads), *plain.local_digits()])
        free = [digit for digit in candidates if digit not in (*plain.vector, *waves)]
        if len(free) < LANE_BITS:
            return plain
        among_waves = padded([*waves, *free[LANE_BITS:]], len(other.waves))
        return Layout(self.shape, plain.vector, tuple(free[:LANE_BITS]), among_waves)

    def _within_line(self, digit: Digit, line: int = CACHE_LINE) -> bool:
        return digit.axis == self.unit and digit.step * self.bits < 8 * line

    def cost(self, layout: Layout, longest: int, line: int = CACHE_LINE) -> int:
        """Roughly the cycles for which one wave's accesses hold the CU's path to memory."""
        run = 1 << len(self.run_digits(layout, longest))
        lines = 1 << sum(not self._within_line(digit, line) for digit in filter(None, layout.lanes))
        accesses = layout.elements_per_thread // run * max(4 if run * self.bits <= 32 else 16, 2 * lines)
        picked = [axis for axis in self.spanned if self.axes[axis] == "i"]
        return accesses + sum(_PICK_COST << len(layout.local_digits(axis)) for axis in picked)
