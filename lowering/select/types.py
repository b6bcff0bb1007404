"""What selection needs to know of an MLIR type."""

from dataclasses import dataclass, replace
from math import prod

from wavec.dialect.mlir import ir
from wavec.errors import CompileError

MAX_VECTOR_ELEMENTS = 1 << 14


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar or a vector. A scalar is handled as a vector of one element."""

    name: str  # of the element
    width: int  # of the element, in bits
    is_float: bool = False
    shape: tuple[int, ...] = ()
    count: int = 1

    @property
    def bits(self) -> int:
        return self.width * self.count

    @property
    def stored_bits(self) -> int:
        return 8 if self.bits == 1 else self.bits

    @property
    def dwords(self) -> int:
        return -(-self.bits // 32)

    def __str__(self) -> str:
        return f"vector<{'x'.join([*map(str, self.shape), self.name])}>" if self.shape else self.name


@dataclass(frozen=True, slots=True)
class MemrefType:
    """A size, stride or offset of None is dynamic."""

    text: str
    element: Type
    space: str  # "global", "lds" or "buffer"
    sizes: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    offset: int | None
    row_major: bool

    @property
    def span(self) -> int | None:
        """Bytes from the first element to the end of the last, if the type tells."""
        last = 0
        for size, stride in zip(self.sizes, self.strides, strict=True):
            if size is None or stride is None or stride < 0:
                return None
            last += (size - 1) * stride
        return max(0, -(-(last + 1) * self.element.stored_bits // 8))


_SPACES = {
    "None": "global",
    "1 : i32": "global",
    "1 : i64": "global",
    "#gpu.address_space<global>": "global",
    "#gpu.address_space<constant>": "global",
    "#hal.descriptor_type<storage_buffer>": "global",
    "3 : i32": "lds",
    "3 : i64": "lds",
    "#gpu.address_space<workgroup>": "lds",
    "#amdgpu.address_space<fat_raw_buffer>": "buffer",
}


def describe(mlir_type: ir.Type) -> Type | MemrefType:
    if isinstance(mlir_type, ir.MemRefType):
        return _describe_memref(mlir_type)
    return _describe_value(mlir_type)


def _describe_value(mlir_type: ir.Type) -> Type:
    if isinstance(mlir_type, ir.VectorType) and not mlir_type.scalable:
        shape = tuple(mlir_type.shape)
        if prod(shape) > MAX_VECTOR_ELEMENTS:
            raise CompileError(f"{mlir_type} has more than {MAX_VECTOR_ELEMENTS} elements")
        return replace(_describe_value(mlir_type.element_type), shape=shape, count=prod(shape))
    if isinstance(mlir_type, ir.IndexType):
        return Type("index", 64)
    if isinstance(mlir_type, ir.IntegerType | ir.FloatType) and mlir_type.width in (*range(1, 33), 64):
        return Type(str(mlir_type), mlir_type.width, isinstance(mlir_type, ir.FloatType))
    if str(mlir_type) == "!llvm.struct<(i32, i32)>":  # what a swap of lanes gives
        return Type("i32", 32, shape=(2,), count=2)
    raise CompileError(f"the type {mlir_type} is not supported")


def _describe_memref(memref: ir.MemRefType) -> MemrefType:
    space = _SPACES.get(str(memref.memory_space))
    if space is None:
        raise CompileError(f"the memory space of {memref} is not supported")
    row_major = memref.affine_map == ir.AffineMap.get_identity(memref.rank, memref.context)
    if not row_major and not isinstance(memref.layout, ir.StridedLayoutAttr):
        raise CompileError(f"the layout of {memref} is not written as strides")
    strides, offset = memref.get_strides_and_offset()
    element = _describe_value(memref.element_type)
    if element.bits.bit_count() > 1:  # compilers disagree on how such elements are padded
        raise CompileError(f"the size of an element of {memref} is not a power of two")
    sizes = tuple(map(static, memref.shape))
    return MemrefType(
        str(memref), element, space, sizes, tuple(map(static, strides)), static(offset), row_major
    )


def static(number: int) -> int | None:
    """None for MLIR's marker of a dynamic size, stride or position."""
    return None if number == -(1 << 63) else number
