"""What is known of a scalar integer before the kernel runs."""

import re
from typing import NamedTuple

from wavec.dialect.build import attribute, definition
from wavec.dialect.layout import lowest_bit
from wavec.dialect.mlir import ir
from wavec.lazy import itemsize
from wavec.lowering.tiles.kernel import argument_attributes
from wavec.signature import TensorClass

_ZERO_DIVISOR = 1 << 30
_CASTS = ("arith.extsi", "arith.trunci", "arith.index_cast", "arith.index_castui")
_DIVISIONS = ("arith.floordivsi", "arith.divsi", "arith.divui")
_DERIVED_ARGUMENT = re.compile(r"(.+)\.(shape|stride)(\d+)")


class Fact(NamedTuple):
    divisor: int = 1  # a power of two
    natural: bool = False  # not negative, unless the arithmetic overflowed


class TensorField(NamedTuple):
    """A kernel argument that is one size or stride of a tensor."""

    pointer: ir.Value
    kind: str
    axis: int


def constant_of(value: ir.Value) -> int | None:
    op = definition(value)
    return int(attribute(op, "value")) if op is not None and op.name == "arith.constant" else None


def tensor_class(pointer: ir.Value) -> TensorClass | None:
    name = argument_attributes(pointer).get("wavec.type")
    return name and TensorClass.parse(name.value)


def tensor_field(value: ir.Value) -> TensorField | None:
    name = argument_attributes(value).get("wavec.name")
    match = name and _DERIVED_ARGUMENT.fullmatch(name.value)
    if not match:
        return None
    earlier = list(value.owner.arguments)[: ir.BlockArgument(value).arg_number]
    pointer = next(argument for argument in reversed(earlier) if isinstance(argument.type, ir.MemRefType))
    return TensorField(pointer, match[2], int(match[3]))


class Facts:
    """Works out facts on demand. Make a new one after erasing ops."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, Fact] = {}

    def __getitem__(self, value: ir.Value) -> Fact:
        # An explicit stack, because unrolled index arithmetic can be thousands of ops deep.
        stack = [value]
        while value not in self._known:
            inputs = _inputs(stack[-1])
            if missing := [source for source in inputs if source not in self._known]:
                stack += missing
            else:
                done = stack.pop()
                divisor, natural = _derive(done, [self._known[source] for source in inputs])
                self._known[done] = Fact(min(max(divisor, 1), _ZERO_DIVISOR), natural)
        return self._known[value]


def _inputs(value: ir.Value) -> list[ir.Value]:
    if (op := definition(value)) is not None:
        scalar_arithmetic = op.name.startswith("arith.")
        return [
            source
            for source in op.operands
            if scalar_arithmetic and not isinstance(source.type, ir.FloatType)
        ]
    loop = value.owner.owner.operation
    if loop.name == "scf.for" and ir.BlockArgument(value).arg_number == 0:
        return [loop.operands[0], loop.operands[2]]
    return []


def _derive(value: ir.Value, inputs: list[Fact]) -> tuple[int, bool]:
    op = definition(value)
    if op is None:
        return (min(fact.divisor for fact in inputs), inputs[0].natural) if inputs else _argument_fact(value)
    if op.name == "arith.constant":
        number = int(attribute(op, "value"))
        return lowest_bit(number) or _ZERO_DIVISOR, number >= 0
    if op.name == "arith.select":
        inputs = inputs[1:]
    divisors = [fact.divisor for fact in inputs]
    all_natural, any_natural = all(fact.natural for fact in inputs), any(fact.natural for fact in inputs)
    by = constant_of(op.operands[1]) if len(inputs) == len(op.operands) == 2 else None
    match op.name:
        case "gpu.block_id" | "gpu.grid_dim":
            return 1, True
        case name if name in _CASTS:
            return inputs[0]
        case "arith.extui":
            return divisors[0], True
        case "arith.addi" | "arith.select" | "arith.minsi" | "arith.minui" | "arith.remui" | "arith.remsi":
            return min(divisors), all_natural
        case "arith.subi":
            return min(divisors), False
        case "arith.maxsi":
            return min(divisors), any_natural
        case "arith.muli":
            return divisors[0] * divisors[1], all_natural
        case "arith.andi":
            return max(divisors), any_natural
        case "arith.shli":
            return divisors[0] << (by or 0) % 64, inputs[0].natural
        case "arith.shrsi" | "arith.shrui":
            return 1 if by is None else divisors[0] >> by % 64, inputs[0].natural
        case name if name in _DIVISIONS:
            return divisors[0] // by if by and by == lowest_bit(by) else 1, all_natural
    return Fact()


def _argument_fact(argument: ir.Value) -> Fact:
    field = tensor_field(argument)
    owner = field and tensor_class(field.pointer)
    if not field or not owner:
        return Fact()
    element, letter = itemsize(owner.dtype), owner.axes[field.axis]
    if field.kind == "stride":
        return Fact(element if letter == "u" else owner.alignment)
    return Fact(owner.alignment // element if letter == "u" and len(owner.axes) > 1 else 1, True)
