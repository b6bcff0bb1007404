"""What a `for` statement can loop over, besides Python's own collections."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import DType
from wavec.lang.functions import minimum
from wavec.lang.tile import RunTime, Tile, as_tile, common_dtype, describe, operand, static_integer

MAX_UNROLLED = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Range(RunTime):
    """A range whose loop runs at run time."""

    start: Any
    stop: Any
    step: Any
    stages: int | None = None  # of a pipeline; 0 leaves their number to the compiler
    no_copies: bool = False
    is_reversed: bool = False

    def __repr__(self) -> str:
        return "a run-time range"

    def __iter__(self) -> Iterator[Any]:
        raise CompileError("only a `for` statement can loop over a run-time range")

    def __reversed__(self) -> Any:
        return replace(self, is_reversed=not self.is_reversed)

    @property
    def dtype(self) -> DType:
        return dtypes.promote(common_dtype([self.start, self.stop, self.step]), tracer().index_type)

    def ascending(self) -> tuple["Range", Callable[[Tile], Any]]:
        """A range with a positive constant step and as many items, and how to get each item of this one."""
        start, stop, step, dtype = self.start, self.stop, self.step, self.dtype
        if not isinstance(step, Tile) and step > 0 and not self.is_reversed:
            return self, operator.pos
        low, high = where(step > 0, start, stop), where(step > 0, stop, start)
        stride = _distance(0, where(step == 0, 1, abs(as_tile(step, dtype))), dtype)
        first = minimum(as_tile(low, dtype), 0)  # from 0, the count might pass the end of its type
        last = first + ((_distance(low, high, dtype) - 1) // stride).to(dtype)
        end = where((step != 0) & (low < high), last + 1, first)
        counts = Range(first, end, 1, self.stages, self.no_copies)
        origin, step = (start + last * step, -step) if self.is_reversed else (start - first * step, step)
        return counts, lambda count: origin + count * step

    def contains(self, item: Any) -> Any:
        start, stop, step = self.start, self.stop, self.step
        between = where(step > 0, (start <= item) & (item < stop), (stop < item) & (item <= start))
        return between & (item % step == start % step)

    def after(self, item: Tile) -> Any:
        """The next item of an ascending range, or `stop`: one step past the last item may overflow."""
        if self.step == 1:
            return item + 1
        return where(_distance(item, self.stop, self.dtype) > self.step, item + self.step, self.stop)


def _signed(dtype: DType) -> DType:
    return dtypes.integer(dtypes.promote(dtype, dtypes.i32).bits, signed=True)


def _distance(low: Any, high: Any, dtype: DType) -> Tile:
    """`high - low`, unsigned so that it cannot overflow."""
    difference: Tile = as_tile(high, dtype) - as_tile(low, dtype)
    return difference.to(dtypes.integer(dtype.bits, signed=False))


def run_time_range(*bounds: Any, stages: int | None = None, no_copies: bool = False) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise CompileError(f"a range takes 1 to 3 bounds, not {len(bounds)}")
    values = [operand(bound) for bound in bounds]
    for value in values:
        if common_dtype([value]).is_float or (isinstance(value, Tile) and value.shape):
            raise CompileError(f"a range's bounds are integer scalars, not {describe(value)}")
    # Bounds are negated and subtracted, which an unsigned or narrow type could not hold.
    values = [value.to(_signed(value.dtype)) if isinstance(value, Tile) else value for value in values]
    start, stop, step = (0, *values, 1) if len(values) == 1 else (*values, 1)[:3]
    if not isinstance(step, Tile) and step == 0:
        raise CompileError("a range's step cannot be zero")
    return Range(start, stop, step, stages, no_copies)


def pipeline(*bounds: Any, stages: int | None = None, no_copies: bool = False) -> Range:
    """A `range` whose loop fetches what it stages `stages - 1` iterations ahead.

    The compiler chooses `stages` by default. With `no_copies`, a loop that copies registers is an error.
    """
    most = tracer().ops.MAX_STAGES
    if stages is not None and not 1 <= (stages := static_integer(stages, "`stages`")) <= most:
        raise CompileError(f"a pipeline has 1 to {most} stages, not {stages}")
    return run_time_range(*bounds, stages=stages or 0, no_copies=bool(no_copies))


class Unrolled(tuple[int, ...]):
    """The items of a range, which a snapshot need not look through."""


def unroll(items: Iterable[Any] | int) -> Iterable[Any]:
    """Makes a loop over a range, or over `range(items)`, run at compile time."""
    if isinstance(items, Range | Tile):
        raise CompileError("only a range whose bounds are known at compile time can be unrolled")
    items = items if isinstance(items, Iterable) else range(static_integer(items, "a count"))
    return Unrolled(limited(items)) if isinstance(items, range) else items


def limited(items: Iterable[Any]) -> Iterator[Any]:
    """The items of a loop that runs at compile time."""
    for count, item in enumerate(items):
        if count == MAX_UNROLLED:
            raise CompileError(
                f"a loop at compile time is limited to {MAX_UNROLLED} iterations: loop over a range"
            )
        yield item
