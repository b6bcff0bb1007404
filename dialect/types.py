"""The tile dialect's types, which are builtin ones in three roles.

A `tensor` is a tile in registers, a `memref` in workgroup memory a tile in LDS, and any other `memref` a
window onto global memory. A plain scalar has one value for the whole workgroup.
"""

import math
from collections.abc import Sequence

from wavec.dialect.mlir import ir

Shape = tuple[int, ...]


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def tile(shape: Sequence[int], element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), element)


def shared(shape: Sequence[int], element: ir.Type) -> ir.Type:
    return ir.MemRefType.get(list(shape), element, None, ir.Attribute.parse("#gpu.address_space<workgroup>"))


def window(shape: Sequence[int], element: ir.Type) -> ir.Type:
    return ir.MemRefType.get(list(shape), element)


def pointer() -> ir.Type:
    return ir.MemRefType.get([1], integer(8))


def is_tile(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def is_shared(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType) and value.type.memory_space is not None


def is_window(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType) and value.type.memory_space is None


def is_pointer(value: ir.Value) -> bool:
    return is_window(value) and isinstance(value.owner, ir.Block)


def shape_of(value: ir.Value) -> Shape:
    return tuple(value.type.shape) if isinstance(value.type, ir.ShapedType) else ()


def element_of(value: ir.Value) -> ir.Type:
    return value.type.element_type if isinstance(value.type, ir.ShapedType) else value.type


def bits_of(value: ir.Value) -> int:
    return int(element_of(value).width)


def bytes_of(value: ir.Value) -> int:
    return math.prod(shape_of(value)) * bits_of(value) // 8


def reshaped(value: ir.Value, shape: Sequence[int]) -> ir.Type:
    """The type of a tile that lives where `value` does and has another shape."""
    return (shared if is_shared(value) else window if is_window(value) else tile)(shape, element_of(value))


def describe(value: ir.Value) -> str:
    return f"{element_of(value)}{list(shape_of(value)) or ''}"
