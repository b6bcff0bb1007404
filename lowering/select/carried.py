"""Turns values of any type into the dwords that blocks pass to each other, and back."""

from collections.abc import Iterator, Sequence
from itertools import islice

from wavec.lowering.select import booleans, elements, sums
from wavec.lowering.select.booleans import Mask, Test
from wavec.lowering.select.builder import Dword
from wavec.lowering.select.flow import Slot
from wavec.lowering.select.kernel_ir import Var
from wavec.lowering.select.selector import Memref, Packed, Selected, Selector
from wavec.lowering.select.sums import Sum
from wavec.lowering.select.types import MemrefType


def slots(variables: Sequence[Var]) -> list[Slot]:
    return [slot for var in variables for slot in _slots(var)]


def _slots(var: Var) -> list[Slot]:
    kind = var.any_type
    if isinstance(kind, MemrefType):
        size = 2 * (1 + _layout(kind).count(None)) + 4 * (kind.space == "buffer")
        return [Slot.LANES if var.divergent else Slot.SCALAR] * size
    if kind.width == 1:
        return [Slot.MASK] * 2 * kind.count if var.divergent else [Slot.SCALAR] * kind.count
    scalar = not kind.is_float and kind.dwords <= 2
    return [Slot.LANES if var.divergent else Slot.SCALAR if scalar else Slot.UNIFORM] * kind.dwords


def _layout(kind: MemrefType) -> list[int | None]:
    return [kind.offset, *kind.sizes, *kind.strides]


def flatten(b: Selector, variables: Sequence[Var], values: Sequence[Selected]) -> list[Dword]:
    """`variables` are those that will receive the values."""
    flat: list[Dword] = []
    for var, value in zip(variables, values, strict=True):
        if isinstance(value, Memref):
            parts = zip(_layout(var.memref_type), [value.offset, *value.sizes, *value.strides], strict=True)
            for number in [value.base, *(number for known, number in parts if known is None)]:
                flat += sums.pair(b, number)
            flat += value.descriptor
        elif var.type.width == 1:
            for truth in map(elements.as_bool, b.elements(var, value)):
                flat += booleans.mask(b, truth) if var.divergent else [booleans.select(b, truth, 1, 0)]
        else:
            flat += b.dwords(var, value)
    return flat


def unflatten(b: Selector, variables: Sequence[Var], flat: Sequence[Dword]) -> list[Selected]:
    remaining = iter(flat)
    return [_rebuild(b, var, remaining) for var in variables]


def _rebuild(b: Selector, var: Var, flat: Iterator[Dword]) -> Selected:
    kind = var.any_type
    if isinstance(kind, MemrefType):

        def number(known: int | None) -> Sum:
            return sums.of_pair(b, (next(flat), next(flat))) if known is None else sums.constant(known)

        base, offset = number(None), number(kind.offset)
        sizes, strides = list(map(number, kind.sizes)), list(map(number, kind.strides))
        return Memref(kind, base, offset, sizes, strides, tuple(islice(flat, 4 * (kind.space == "buffer"))))
    if kind.width > 1:
        return Packed(list(islice(flat, kind.dwords)))
    if var.divergent:
        return [Mask(b.sgprs(islice(flat, 2)), uniform=False) for _ in range(kind.count)]
    return [Test("ne", "u32", b.sgpr(word), 0) for word in islice(flat, kind.count)]
