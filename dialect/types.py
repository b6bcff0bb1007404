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
    return isinstance(kind := value.type, ir.MemRefType) and kind.memory_space is not None


def is_global(value: ir.Value) -> bool:
    """Whether it is a window, or a kernel argument's pointer."""
    return isinstance(kind := value.type, ir.MemRefType) and kind.memory_space is None


def role_of(value: ir.Value) -> str:
    """A letter: tile in registers, shared tile, pointer, window, boolean, i32, long or any other scalar."""
    if not shape_of(value):
        return {"i1": "b", "i32": "i", "i64": "l"}.get(str(value.type), "x")
    if is_global(value):
        return "p" if isinstance(value.owner, ir.Block) else "w"
    return "s" if is_shared(value) else "t" if is_tile(value) else "x"


def shape_of(value: ir.Value) -> Shape:
    return tuple(kind.shape) if isinstance(kind := value.type, ir.ShapedType) else ()


def element_of(value: ir.Value) -> ir.Type:
    return kind.element_type if isinstance(kind := value.type, ir.ShapedType) else kind


def without_layout(kind: ir.Type) -> ir.Type:
    return tile(kind.shape, kind.element_type) if isinstance(kind, ir.RankedTensorType) else kind


def bits_of(value: ir.Value) -> int:
    return int(element_of(value).width)


def stored_bits(value: ir.Value) -> int:
    """Of an element in LDS, where a boolean takes a byte."""
    return 8 if bits_of(value) == 1 else bits_of(value)


def bytes_of(value: ir.Value) -> int:
    return math.prod(shape_of(value)) * bits_of(value) // 8


def reshaped(value: ir.Value, shape: Sequence[int]) -> ir.Type:
    """The type of a tile that lives where `value` does and has another shape."""
    return (shared if is_shared(value) else window if is_global(value) else tile)(shape, element_of(value))


def describe(value: ir.Value) -> str:
    return f"{element_of(value)}{list(shape_of(value)) or ''}"
