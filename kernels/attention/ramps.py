"""A traced mod's arithmetic on positions, done once for each row of a tile where it can be."""

from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.mods import Positions
from wavec.references.traces import OPERATORS, Step

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
_POSITIONS = 0, 2**29 + 2**20  # a tile may reach past the longest sequence


class Ramp(NamedTuple):
    """The `int32` tile `base + slope * at.offset`. Work on the base alone serves many scores."""

    base: Any
    slope: int = 0
    low: int = _LOWEST
    high: int = _HIGHEST

    def joined(self, op: str, other: "Ramp") -> "Ramp":
        """`op` is "add" or "sub". If that may wrap, the result may be anything."""
        apply = OPERATORS[op]
        ends = [apply(own, each) for own in (self.low, self.high) for each in (other.low, other.high)]
        bounds = (min(ends), max(ends)) if min(ends) >= _LOWEST and max(ends) <= _HIGHEST else ()
        return Ramp(apply(self.base, other.base), apply(self.slope, other.slope), *bounds)

    def tile(self, at: Positions) -> Any:
        return self.base + self.slope * at.offset if self.slope else self.base


def ramp_of(steps: list[Step], step: Step, ramps: list[Ramp], value: Any, at: Positions) -> Ramp:
    along, start = ("query", at.row) if at.by_key else ("key", at.column)
    if step.dtype != "int32":
        return Ramp(value)
    if step.op in ("query", "key"):
        return Ramp(start, 1, *_POSITIONS) if step.op == along else Ramp(value, 0, *_POSITIONS)
    if step.op in ("add", "sub"):
        return ramps[step.operands[0]].joined(step.op, ramps[step.operands[1]])
    if step.op in ("floordiv", "mod"):
        dividend, divisor = (steps[index] for index in step.operands)
        # A tile starts at a multiple of its size, so by such a multiple its positions have one quotient.
        is_aligned = (
            divisor.op == "constant" and divisor.number > 0 and not divisor.number % max(at.offset.shape)
        )
        if dividend.op == along and is_aligned:
            return Ramp(OPERATORS[step.op](start, divisor.number), int(step.op == "mod"), *_POSITIONS)
    if step.op in ("minimum", "maximum"):
        (first, second), pick = (
            (ramps[index] for index in step.operands),
            min if step.op == "minimum" else max,
        )
        return Ramp(value, 0, pick(first.low, second.low), pick(first.high, second.high))
    return Ramp(value, 0, step.number, step.number) if step.op == "constant" else Ramp(value)


def compared(steps: list[Step], step: Step, ramps: list[Ramp], at: Positions) -> Any:
    """A comparison in fewer instructions for each score, or None."""
    left, right = (steps[index] for index in step.operands)
    is_distance = (left.op, left.dtype) == ("abs", "int32") and steps[left.operands[0]].op == "sub"
    if is_distance and step.op in ("le", "lt") and right.op == "constant" and 0 < right.number < 1 << 30:
        reach = right.number - (step.op == "lt")
        first, second = (ramps[index] for index in steps[left.operands[0]].operands)
        return first.joined("add", Ramp(reach)).joined("sub", second).tile(at).to(wl.u32) <= 2 * reach
    first, second = (ramps[index] for index in step.operands)
    may_wrap = max(first.high - second.low, second.high - first.low) > _HIGHEST
    if may_wrap or abs(first.slope - second.slope) != 1:
        return None
    if first.slope > second.slope:
        return OPERATORS[step.op](at.offset, second.base - first.base)
    return OPERATORS[step.op](first.base - second.base, at.offset)
