"""What a `for` statement can loop over, besides Python's own collections."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from wavec.errors import CompileError
from wavec.lang.active import builder
from wavec.lang.tile import Tile, common_dtype, describe, operand

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Range:
    """A range whose loop runs at run time."""

    start: Any
    stop: Any
    step: Any
    stages: int | None = None
    no_copies: bool = False

    def __iter__(self) -> Iterator[Any]:
        raise CompileError("only a `for` statement can loop over a run-time range")

    def __reversed__(self) -> Any:
        last = self.start + (self.stop - self.start - _sign(self.step)) // self.step * self.step
        return Range(last, self.start - _sign(self.step), -self.step, self.stages, self.no_copies)


def _sign(step: Any) -> Any:
    return (step > 0) * 2 - 1


def run_time_range(*bounds: Any, stages: int | None = None, no_copies: bool = False) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise CompileError(f"a range takes 1 to 3 bounds, not {len(bounds)}")
    values = [operand(bound) for bound in bounds]
    for value in values:
        if common_dtype([value]).is_float or (isinstance(value, Tile) and value.shape):
            raise CompileError(f"a range's bounds are integer scalars, not {describe(value)}")
    start, stop, step = (0, *values, 1) if len(values) == 1 else (*values, 1)[:3]
    if not isinstance(step, Tile) and step == 0:
        raise CompileError("a range's step cannot be zero")
    return Range(start, stop, step, stages, no_copies)


def pipeline(*bounds: Any, stages: int = 2, no_copies: bool = False) -> Range:
    """A `range` whose loop fetches what it stages `stages - 1` trips ahead.

    With `no_copies`, it is an error if the compiled loop copies registers.
    """
    if stages not in range(1, (most := builder().ops.MAX_STAGES) + 1):
        raise CompileError(f"a pipeline has 1 to {most} stages, not {stages}")
    return run_time_range(*bounds, stages=stages, no_copies=no_copies)


@dataclass(frozen=True)
class Unrolled:
    items: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __length_hint__(self) -> int:
        return len(self.items) if isinstance(self.items, range) else 0


def unroll(items: Iterable[Item] | int) -> Iterable[Any]:
    """Makes a loop over a range, or over `range(items)`, run at compile time."""
    if isinstance(items, Range | Tile):
        raise CompileError("only a range whose bounds are known at compile time can be unrolled")
    return Unrolled(range(items) if isinstance(items, int) else items)
