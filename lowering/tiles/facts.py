"""Range and alignment analysis: what is proved of a scalar integer before the kernel runs."""

import math
import re
from typing import NamedTuple

from wavec.dialect import types
from wavec.dialect.build import ancestors, attribute, definition
from wavec.dialect.layout import lowest_bit
from wavec.dialect.mlir import ir
from wavec.lazy import itemsize
from wavec.lowering.tiles.kernel import argument_attribute, loop_depth, wave_count
from wavec.signature import TensorClass, short_length_limit
from wavec.targets import WAVE_SIZE

_LARGEST_DIVISOR = 1 << 30
_DERIVED_ARGUMENT = re.compile(r"(.+)\.(shape|stride)(\d+)")

Bounds = tuple[int, int]  # the least and the greatest value


class Fact(NamedTuple):
    """Integers wrap, so a value equals a number from `low` to `high` only modulo `2 ** bits`."""

    bits: int
    low: int  # within the signed range
    high: int
    divisor: int  # a power of two
    drift: int  # divides the difference between any two values that one workgroup sees; 0 if it sees one

    @property
    def signed(self) -> Bounds:
        half = 1 << self.bits - 1
        return (self.low, self.high) if self.high < half else (-half, half - 1)

    @property
    def unsigned(self) -> Bounds:
        low, whole = self.low % (1 << self.bits), 1 << self.bits
        high = low + self.high - self.low
        return (low, high) if high < whole else (0, whole - 1)

    @property
    def natural(self) -> bool:
        return self.signed[0] >= 0

    def avoids(self, low: int, high: int) -> bool:
        """Whether it is never one of these signed numbers."""
        return all(self.high < low + shift or high + shift < self.low for shift in (0, 1 << self.bits))


class TensorField(NamedTuple):
    """A kernel argument that is one size or stride of a tensor."""

    pointer: ir.Value
    kind: str
    axis: int


def constant_of(value: ir.Value) -> int | None:
    op = definition(value)
    return int(attribute(op, "value")) if op is not None and op.name == "arith.constant" else None


def tensor_class(pointer: ir.Value) -> TensorClass | None:
    name = argument_attribute(pointer, "wavec.type")
    return name and TensorClass.parse(name.value)


def tensor_field(value: ir.Value) -> TensorField | None:
    name = argument_attribute(value, "wavec.name")
    match = name and _DERIVED_ARGUMENT.fullmatch(name.value)
    if not match:
        return None
    earlier = map(value.owner.arguments.__getitem__, range(ir.BlockArgument(value).arg_number)[::-1])
    pointer = next(filter(types.is_global, earlier))
    return TensorField(pointer, match[2], int(match[3]))


class Facts:
    """Works out facts on demand. Make a new one after erasing ops."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, Fact] = {}

    def __getitem__(self, value: ir.Value) -> Fact:
        known = self._known
        # An explicit stack, because unrolled index arithmetic can be thousands of ops deep.
        stack = [] if value in known else [(value, _inputs(value))]
        while stack:
            top, inputs = stack[-1]
            if missing := [source for source in inputs if source not in known]:
                stack.append((missing[0], _inputs(missing[0])))
            else:
                known[top] = _derive(top, [known[source] for source in inputs])
                stack.pop()
        return known[value]


def _inputs(value: ir.Value) -> list[ir.Value]:
    if (op := definition(value)) is not None:
        operands = list(op.operands) if op.name.startswith("arith.") else []
        return [] if operands and isinstance(operands[0].type, ir.FloatType) else operands
    loop = value.owner.owner.operation
    is_counter = loop.name == "scf.for" and ir.BlockArgument(value).arg_number == 0
    return list(loop.operands)[:3] if is_counter else []


def _derive(value: ir.Value, inputs: list[Fact]) -> Fact:
    bits, op = 64 if isinstance(value.type, ir.IndexType) else value.type.width, definition(value)
    drift, bounds, divisor = None, None, 1
    if inputs and op is None:
        start, stop, step = inputs
        bounds = start.signed[0], max(stop.signed[1] - 1, start.signed[0])
        divisor, drift = min(start.divisor, step.divisor), math.gcd(start.drift, step.divisor)
    elif inputs and op is not None:
        name = op.name.removeprefix("arith.")
        bounds, divisor, drift = _bounds(name, inputs), _divisor(name, inputs), _drift(name, inputs)
    elif op is None:
        bounds, divisor = _argument(value, bits)
    elif op.name == "wavec.listed":  # all the tensors of a list have the class of its first
        owner = tensor_class(op.operands[0]) if types.is_global(op.operands[0]) else None
        bounds, divisor = (None, owner.alignment) if owner else _argument(op.operands[0], bits)
    elif (number := constant_of(value)) is not None:
        bounds, divisor, drift = (number, number), lowest_bit(number) or _LARGEST_DIVISOR, 0
    elif op.name in ("gpu.block_id", "gpu.grid_dim"):
        bounds, drift = (0, _most_workgroups(op) - (op.name == "gpu.block_id")), 0
    divisor, half = min(max(divisor, 1), _LARGEST_DIVISOR), 1 << bits - 1
    if drift is None:
        drift = divisor if loop_depth(value) else 0
    low, high = bounds if bounds and bounds[1] - bounds[0] < 2 * half else (-half, half - 1)
    wrapped = (low + half) % (2 * half) - half
    return Fact(bits, wrapped, wrapped + high - low, divisor, min(drift, _LARGEST_DIVISOR))


def _most_workgroups(op: ir.Operation) -> int:
    """Along the axis that an op asks about. A launch refuses more."""
    if str(attribute(op, "dimension")) != "#gpu.dim<x>":
        return (1 << 16) - 1
    kernel = next(holder for holder in ancestors(op) if holder.name == "gpu.func")
    return ((1 << 32) - 1) // (wave_count(kernel) * WAVE_SIZE)


def _bounds(name: str, inputs: list[Fact]) -> Bounds | None:
    """Of an `arith` op's result, before it wraps."""
    if name == "select":
        return min(inputs[1].low, inputs[2].low), max(inputs[1].high, inputs[2].high)
    if name in ("addi", "subi", "muli", "shli", "trunci"):
        views = [(fact.low, fact.high) for fact in inputs]
    else:
        views = [fact.unsigned if name.endswith("ui") or name == "andi" else fact.signed for fact in inputs]
    (low, high), (least, most) = views[0], views[-1]
    is_shift = least == most and 0 <= least < inputs[0].bits
    match name:
        case "extsi" | "extui" | "trunci" | "index_cast" | "index_castui":
            return low, high
        case "addi":
            return low + least, high + most
        case "subi":
            return low - most, high - least
        case "muli":
            corners = low * least, low * most, high * least, high * most
            return min(corners), max(corners)
        case "minsi" | "minui":
            return min(low, least), min(high, most)
        case "maxsi" | "maxui":
            return max(low, least), max(high, most)
        case "andi":
            return 0, min(high, most)
        case "shli" if is_shift:
            return low << least, high << least
        case "shrsi" | "shrui" if is_shift:
            return low >> least, high >> least
        case "floordivsi" | "divui" if least > 0:
            return min(low // least, low // most), max(high // least, high // most)
        case "remui" if least > 0:
            return 0, min(high, most - 1)
    return None


def _divisor(name: str, inputs: list[Fact]) -> int:
    first, last = inputs[0], inputs[-1]
    by = last.low if last.low == last.high else None
    match name:
        case "extsi" | "extui" | "trunci" | "index_cast" | "index_castui":
            return first.divisor
        case "select":
            return min(inputs[1].divisor, last.divisor)
        case "addi" | "subi" | "minsi" | "minui" | "maxsi" | "maxui" | "remsi" | "remui" | "ori" | "xori":
            return min(first.divisor, last.divisor)
        case "muli":
            return first.divisor * last.divisor
        case "andi":
            return max(first.divisor, last.divisor)
        case "shli":
            return first.divisor << (by or 0) % first.bits
        case "shrsi" | "shrui" if by is not None:
            return first.divisor >> by % first.bits
        case "floordivsi" | "divsi" | "divui" if by and by == lowest_bit(by):
            return first.divisor // by
    return 1


def _drift(name: str, inputs: list[Fact]) -> int | None:
    drift = math.gcd(*(fact.drift for fact in inputs))
    if not drift or name in ("addi", "subi"):
        return drift
    if name == "muli":
        return math.gcd(inputs[0].drift * inputs[1].divisor, inputs[1].drift * inputs[0].divisor)
    return None


def _argument(argument: ir.Value, bits: int) -> tuple[Bounds | None, int]:
    field = tensor_field(argument)
    owner = field and tensor_class(field.pointer)
    if not field or not owner:
        return None, 1
    element, letter = itemsize(owner.dtype), owner.axes[field.axis]
    if field.kind == "stride":
        return None, element if letter == "u" else owner.alignment
    limit = 1 << bits - 1 if owner.long else short_length_limit(element)
    return (0, limit - 1), owner.alignment // element if letter == "u" and len(owner.axes) > 1 else 1
