"""A traced mod's arithmetic on positions, done once for each row of a tile where it can be."""

import math
from typing import Any, NamedTuple

import wavec.lang as wl
from wavec.kernels.attention.mods import Positions
from wavec.references.traces import OPERATORS, Step

_LARGEST_POSITION = 2**29 + 2**20  # a tile may reach past the longest sequence


class Ramp(NamedTuple):
    """The `int32` tile `base + slope * at.offset`. Work on the base alone serves many scores."""

    base: Any
    slope: int = 0
    bound: float = math.inf  # of its magnitude

    def joined(self, op: str, other: "Ramp") -> "Ramp":
        """`op` is "add" or "sub"."""
        apply = OPERATORS[op]
        return Ramp(apply(self.base, other.base), apply(self.slope, other.slope), self.bound + other.bound)

    def tile(self, at: Positions) -> Any:
        return self.base + self.slope * at.offset if self.slope else self.base


def ramp_of(steps: list[Step], step: Step, ramps: list[Ramp], value: Any, at: Positions) -> Ramp:
    along, start = ("query", at.row) if at.by_key else ("key", at.column)
    if step.dtype != "int32":
        return Ramp(value)
    if step.op in ("query", "key"):
        return Ramp(start, 1, _LARGEST_POSITION) if step.op == along else Ramp(value, 0, _LARGEST_POSITION)
    if step.op in ("add", "sub"):
        return ramps[step.operands[0]].joined(step.op, ramps[step.operands[1]])
    if step.op in ("floordiv", "mod"):
        dividend, divisor = (steps[index] for index in step.operands)
        # A tile starts at a multiple of its size, so by such a multiple its positions have one quotient.
        is_aligned = (
            divisor.op == "constant" and divisor.number > 0 and not divisor.number % max(at.offset.shape)
        )
        if dividend.op == along and is_aligned:
            return Ramp(OPERATORS[step.op](start, divisor.number), int(step.op == "mod"), _LARGEST_POSITION)
    return Ramp(value, 0, abs(step.number) if step.op == "constant" else math.inf)


def compared(steps: list[Step], step: Step, ramps: list[Ramp], at: Positions) -> Any:
    """A comparison in fewer instructions for each score, or None."""
    left, right = (steps[index] for index in step.operands)
    is_distance = (left.op, left.dtype) == ("abs", "int32") and steps[left.operands[0]].op == "sub"
    if is_distance and step.op in ("le", "lt") and right.op == "constant" and 0 < right.number < 1 << 30:
        reach = right.number - (step.op == "lt")
        first, second = (ramps[index] for index in steps[left.operands[0]].operands)
        return first.joined("add", Ramp(reach)).joined("sub", second).tile(at).to(wl.u32) <= 2 * reach
    first, second = (ramps[index] for index in step.operands)
    if first.bound + second.bound >= 2**31 or abs(first.slope - second.slope) != 1:  # nothing may wrap
        return None
    if first.slope > second.slope:
        return OPERATORS[step.op](at.offset, second.base - first.base)
    return OPERATORS[step.op](first.base - second.base, at.offset)
