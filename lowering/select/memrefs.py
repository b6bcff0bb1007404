"""Memref views, LDS allocations and buffer descriptors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from wavec.errors import CompileError
from wavec.lowering.select import division, dwords, integers, sums
from wavec.lowering.select.builder import ONES, Dword
from wavec.lowering.select.elements import as_sum
from wavec.lowering.select.kernel_ir import OpNode, Var
from wavec.lowering.select.selector import Memref, Selected, Selector, lowers
from wavec.lowering.select.sums import Sum
from wavec.lowering.select.types import MemrefType, static

# The last dword of a descriptor for untyped accesses: a data format, which must not be zero.
_RAW_FORMAT = 7 << 12 | 4 << 15
_CACHE_SWIZZLE = 1 << 14  # beside the stride


def _times(b: Selector, x: Sum, y: Sum) -> Sum:
    return sums.multiply(b, x, y, 64)


def dot(b: Selector, xs: Sequence[Sum], ys: Sequence[Sum], width: int = 64) -> Sum:
    total = sums.ZERO
    for x, y in zip(xs, ys, strict=True):
        total = sums.add(b, total, sums.multiply(b, x, y, width), width)
    return total


def in_bytes(b: Selector, kind: MemrefType, count: Sum, width: int = 64) -> Sum:
    bits = kind.element.stored_bits
    if bits % 8 == 0:
        return sums.scale(count, bits // 8, width)
    if count.alignment * bits < 8:
        raise CompileError(f"a position in {kind.text} is not known to fall on a whole byte")
    return division.shift_right(b, count, (8 // bits).bit_length() - 1, width, is_signed=width == 64)


def first_byte(b: Selector, memref: Memref) -> Sum:
    return sums.add(b, memref.base, in_bytes(b, memref.type, memref.offset), 64)


def row_major_strides(b: Selector, sizes: Sequence[Sum], last: Sum = sums.constant(1)) -> list[Sum]:  # noqa: B008
    strides = [last]
    for size in reversed(sizes[1:]):
        strides.insert(0, _times(b, strides[0], size))
    return strides[: len(sizes)]


def _filled(b: Selector, known: Sequence[int | None], dynamic: Sequence[Var]) -> list[Sum]:
    remaining = iter(dynamic)
    return [b.sum(next(remaining)) if number is None else sums.constant(number) for number in known]


def dense(b: Selector, kind: MemrefType, base: Sum, dynamic_sizes: Sequence[Var] = ()) -> Memref:
    sizes = _filled(b, kind.sizes, dynamic_sizes)
    strides = row_major_strides(b, sizes) if kind.row_major else _filled(b, kind.strides, ())
    return Memref(kind, base, sums.constant(kind.offset or 0), sizes, strides)


def _retyped(memref: Memref, result: Var) -> Memref:
    """Takes what the new type states for certain."""
    kind = result.memref_type

    def merged(known: Sequence[int | None], found: Sequence[Sum]) -> list[Sum]:
        return [old if new is None else sums.constant(new) for new, old in zip(known, found, strict=True)]

    sizes, strides = merged(kind.sizes, memref.sizes), merged(kind.strides, memref.strides)
    return replace(memref, type=kind, sizes=sizes, strides=strides)


@lowers("memref.cast", "memref.assume_alignment", "memref.memory_space_cast")
def _cast(b: Selector, node: OpNode) -> Selected:
    source = b.memref(node.operands[0])
    if source.type.space != node.result.memref_type.space:
        raise CompileError(f"{source.type.text} cannot be moved to another memory space")
    return _retyped(source, node.result)


@lowers("memref.view")
def _view(b: Selector, node: OpNode) -> Selected:
    source, shift, *sizes = node.operands
    whole = b.memref(source)
    distance = sums.truncate(b.sum(shift)) if whole.type.space == "lds" else b.sum(shift)
    view = dense(b, node.result.memref_type, sums.add(b, first_byte(b, whole), distance, 64), sizes)
    return replace(view, descriptor=whole.descriptor, access=whole.access, argument=whole.argument)


def _offsets_sizes_strides(b: Selector, node: OpNode) -> list[list[Sum]]:
    names = "static_offsets", "static_sizes", "static_strides"
    groups = zip(names, node.segments()[1:], strict=True)
    return [_filled(b, list(map(static, node.attribute(name))), dynamic) for name, dynamic in groups]


@lowers("memref.reinterpret_cast")
def _reinterpret(b: Selector, node: OpNode) -> Selected:
    (offset,), sizes, strides = _offsets_sizes_strides(b, node)
    source = b.memref(node.operands[0])
    return replace(source, type=node.result.memref_type, offset=offset, sizes=sizes, strides=strides)


@lowers("memref.subview")
def _subview(b: Selector, node: OpNode) -> Selected:
    source, kind = b.memref(node.operands[0]), node.result.memref_type
    offsets, sizes, steps = _offsets_sizes_strides(b, node)
    strides = list(map(partial(_times, b), source.strides, steps))
    kept: list[int] = []  # the result may leave out axes of one element
    for axis, size in enumerate(node.attribute("static_sizes")):
        if len(kept) < len(kind.sizes) and kind.sizes[len(kept)] == static(size):
            kept.append(axis)
    offset = sums.add(b, source.offset, dot(b, offsets, source.strides), 64)
    view = replace(
        source, offset=offset, sizes=[sizes[at] for at in kept], strides=[strides[at] for at in kept]
    )
    return _retyped(view, node.result)


@lowers("memref.transpose")
def _transpose(b: Selector, node: OpNode) -> Selected:
    source = b.memref(node.operands[0])
    order = [int(str(axis).removeprefix("d")) for axis in node.attribute("permutation").value.results]
    sizes, strides = ([numbers[axis] for axis in order] for numbers in (source.sizes, source.strides))
    return replace(source, type=node.result.memref_type, sizes=sizes, strides=strides)


def _groups(node: OpNode) -> list[list[int]]:
    return [[int(axis) for axis in group] for group in node.attribute("reassociation")]


@lowers("memref.collapse_shape")
def _collapse(b: Selector, node: OpNode) -> Selected:
    source, groups = b.memref(node.operands[0]), _groups(node)
    sizes = [reduce(partial(_times, b), (source.sizes[axis] for axis in group)) for group in groups]
    innermost = [
        max((axis for axis in group if source.type.sizes[axis] != 1), default=group[-1]) for group in groups
    ]
    return _retyped(
        replace(source, sizes=sizes, strides=[source.strides[axis] for axis in innermost]), node.result
    )


@lowers("memref.expand_shape")
def _expand(b: Selector, node: OpNode) -> Selected:
    source = b.memref(node.operands[0])
    sizes = _filled(b, list(map(static, node.attribute("static_output_shape"))), node.operands[1:])
    strides = [
        stride
        for group, last in zip(_groups(node), source.strides, strict=True)
        for stride in row_major_strides(b, [sizes[axis] for axis in group], last)
    ]
    return _retyped(replace(source, sizes=sizes, strides=strides or sizes), node.result)


@lowers("memref.extract_strided_metadata")
def _metadata(b: Selector, node: OpNode) -> None:
    source = b.memref(node.operands[0])
    base = replace(source, type=node.result.memref_type, offset=sums.ZERO, sizes=[], strides=[])
    b.bind(node.results, [base, *([number] for number in (source.offset, *source.sizes, *source.strides))])


@lowers("memref.extract_aligned_pointer_as_index")
def _pointer(b: Selector, node: OpNode) -> Selected:
    source = b.memref(node.operands[0])
    if source.descriptor:
        raise CompileError("a buffer has no plain pointer")
    return [source.base]


@lowers("memref.dim")
def _dimension(b: Selector, node: OpNode) -> Selected:
    sizes, axis = b.memref(node.operands[0]).sizes, b.sum(node.operands[1])
    if axis.terms or not 0 <= axis.constant < len(sizes):
        raise CompileError(f"the axis must be a constant below {len(sizes)}")
    return [sizes[axis.constant]]


@lowers("memref.alloc", "memref.alloca", "memref.get_global", "gpu.dynamic_shared_memory")
def _allocated(b: Selector, node: OpNode) -> Selected:
    return b.values[node.result]  # placed before selection starts


@lowers("memref.dealloc", "memref.prefetch")
def _ignored(b: Selector, node: OpNode) -> None:
    """LDS lasts as long as the kernel, and a prefetch is only a hint."""


def _extent(b: Selector, memref: Memref) -> Sum:
    """Bytes that a buffer holds if its size is not given."""
    longest = sums.constant(0 if memref.sizes else 1)
    for span in map(partial(_times, b), memref.sizes, memref.strides):
        longest = as_sum(b, integers.apply(b, "arith.maxui", 64, longest, span), 64)
    return in_bytes(b, memref.type, longest)


def as_buffer(
    b: Selector, source: Var, valid_bytes: Sum | None = None, swizzle: Dword | None = None, reset: bool = True
) -> Memref:
    memref = b.memref(source)
    if memref.descriptor:
        return memref
    if memref.type.space != "global":
        raise CompileError(f"{memref.type.text} is not in global memory")
    base = first_byte(b, memref) if reset else memref.base
    if valid_bytes is None:
        skipped = sums.ZERO if reset else in_bytes(b, memref.type, memref.offset)
        valid_bytes = sums.add(b, _extent(b, memref), skipped, 64)
    # An address has 48 bits, so this leaves the stride field zero.
    low, high = sums.pair(b, sums.with_invariants_added(b, base, 64))
    if swizzle is not None and b.generation >= 3:
        high = dwords.or_(b, high, dwords.shift_left(b, dwords.or_(b, swizzle, _CACHE_SWIZZLE), 16))
    records = sums.dword(b, as_sum(b, integers.apply(b, "arith.minui", 64, valid_bytes, ONES), 64))
    offset = sums.ZERO if reset else memref.offset
    return replace(memref, base=sums.ZERO, offset=offset, descriptor=(low, high, records, _RAW_FORMAT))


def require_uniform(memref: Memref, divergent: bool) -> None:
    if divergent and not all(map(dwords.is_uniform, memref.descriptor)):
        raise CompileError("a buffer's base and size must be the same in all the lanes of a wave")


@lowers("amdgpu.fat_raw_buffer_cast")
def _buffer_cast(b: Selector, node: OpNode) -> Selected:
    (source,), valid, swizzle = node.segments()
    buffer = as_buffer(
        b,
        source,
        integers.extended(b, b.element(valid[0]), valid[0].type.width, False) if valid else None,
        dwords.and_(b, b.dword(swizzle[0]), _CACHE_SWIZZLE - 1) if swizzle else None,
        reset=node.attribute("resetOffset") is not None,
    )
    require_uniform(buffer, node.result.divergent)
    descriptor = tuple(part if isinstance(part, int) else b.sgpr(part) for part in buffer.descriptor)
    return replace(buffer, type=node.result.memref_type, descriptor=descriptor)
