"""Tensors in global memory, and the parts of them that can be loaded and stored."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import builder
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import DType
from wavec.lang.functions import cdiv, clamp
from wavec.lang.shapes import checked_axis, full_index, iota
from wavec.lang.tile import (
    Shape,
    Tile,
    as_tile,
    common_dtype,
    common_shape,
    describe,
    in_memory,
    operand,
    static_shape,
)

_LAST_COORDINATE = 2**31 - 1
_FAR_OUTSIDE = -(2**30)


@dataclass(frozen=True, eq=False)
class View:
    """A tensor argument, or part of one. What lies outside it reads as zero and is never written."""

    pointer: Any
    dtype: DType
    offset: Any  # bytes
    shape: tuple[Any, ...]
    byte_strides: tuple[Any, ...]
    axes: str  # the letters of `TensorClass`

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "View":
        return self.transpose(*range(self.ndim)[::-1])

    def transpose(self, *axes: int) -> "View":
        order = [checked_axis(axis, self.ndim) for axis in axes]
        if sorted(order) != list(range(self.ndim)):
            raise CompileError(f"{list(axes)} does not order the axes of a tensor of rank {self.ndim}")
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in order),
            byte_strides=tuple(self.byte_strides[axis] for axis in order),
            axes="".join(self.axes[axis] for axis in order),
        )

    def packed(self, dtype: DType, axis: int = -1, block: int = 1) -> "View":
        """Bytes seen as fp8, fp6 or fp4 elements, packed along an axis of unit stride, in whole blocks."""
        if self.dtype.bits != 8 or dtype.bits not in (4, 6, 8):
            raise CompileError(f"cannot see {self.dtype} as packed {dtype}: only bytes as fp8, fp6 or fp4")
        if operator.index(block) < 1:
            raise CompileError(f"a block has at least one element, not {block}")
        if dtype.bits == 8 and block == 1:
            return replace(self, dtype=dtype)
        axis = checked_axis(axis, self.ndim)
        if dtype.bits < 8 and self.axes[axis] != "u":
            raise CompileError(f"packed {dtype} elements need unit stride along axis {axis}")
        size = self.shape[axis] * 4 // 3 if dtype.bits == 6 else self.shape[axis] * (8 // dtype.bits)
        size = size // block * block if block > 1 else size
        return replace(self, dtype=dtype, shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def tile(self, *origin_and_shape: Any) -> "Window":
        """`tile(row, col, (R, C))`: a window of a static shape, which starts at a run-time place."""
        *origin, shape = origin_and_shape or [None]
        if not isinstance(shape, Sequence) or not len(origin) == len(shape) == self.ndim:
            raise CompileError(
                f"a tile of a tensor of rank {self.ndim} takes {self.ndim} coordinates, "
                f"then a tuple of {self.ndim} sizes"
            )
        builder().ops.check_shape(static_shape(shape))
        return Window(self, tuple(map(_scalar_coordinate, origin)), static_shape(shape))

    def at(self, *indices: Any) -> "Window | Elements":
        """The element at one index for each axis. Indices that are tiles give a tile of elements."""
        if len(indices) != self.ndim:
            raise CompileError(f"a tensor of rank {self.ndim} takes {self.ndim} indices, not {len(indices)}")
        if self.dtype.is_packed:
            raise CompileError(f"packed {self.dtype} elements can only be reached through tiles")
        if any(isinstance(index, Tile) and index.shape for index in indices):
            return Elements(self, tuple(map(_coordinate, indices)))
        if not indices:
            return self[None].at(0)  # type: ignore[no-any-return]
        return Window(self, tuple(map(_coordinate, indices)), ())

    def __getitem__(self, key: Any) -> Any:
        """A view, or with an index for every axis, the elements there."""
        items = full_index(key, self.ndim)
        if not any(item is None or isinstance(item, slice) for item in items):
            return memory.load(self.at(*items))
        view, axis, inside = self, 0, True
        for item in items:
            if item is None:
                view = view._spliced(axis, 0, (1,), (0,), "a")
            elif isinstance(item, slice):
                view = view._sliced(axis, item)
            else:
                place = _scalar_coordinate(item)
                inside = _within(place, view.shape[axis]) & inside
                view = view._advanced(axis, place)._spliced(axis, 1, (), (), "")
                continue
            axis += 1
        return view if inside is True else view._emptied_unless(inside)

    def __setitem__(self, key: Any, value: Any) -> None:
        items = full_index(key, self.ndim)
        if any(item is None or isinstance(item, slice) for item in items):
            raise CompileError("assign to single elements, or use wl.store(tensor.tile(...), value)")
        memory.store(self.at(*items), value)

    def __iter__(self) -> Any:
        raise CompileError("a tensor cannot be iterated over: loop over range(tensor.shape[0])")

    def _spliced(
        self, axis: int, count: int, sizes: tuple[Any, ...], strides: tuple[Any, ...], letters: str
    ) -> "View":
        """This view with `count` axes, from `axis` on, replaced."""
        return replace(
            self,
            shape=self.shape[:axis] + sizes + self.shape[axis + count :],
            byte_strides=self.byte_strides[:axis] + strides + self.byte_strides[axis + count :],
            axes=self.axes[:axis] + letters + self.axes[axis + count :],
        )

    def _advanced(self, axis: int, count: Any) -> "View":
        if self.dtype.is_packed and self.axes[axis] == "u":
            raise CompileError("index or slice the bytes before seeing them as packed elements")
        if isinstance(count, int) and count == 0:
            return self
        return replace(self, offset=self.offset + as_tile(count, dtypes.i64) * self.byte_strides[axis])

    def _sliced(self, axis: int, span: slice) -> "View":
        step = 1 if span.step is None else operator.index(span.step)
        if step < 1:
            raise CompileError(f"a step through a tensor must be positive, not {step}")
        if span.start is None and span.stop is None and step == 1:
            return self
        size, stride, letter = self.shape[axis], self.byte_strides[axis], self.axes[axis]
        stop = size if span.stop is None else _clamped(span.stop, size)
        start = 0 if span.start is None else _clamped(span.start, stop)
        size = stop - start
        if step > 1:
            size, stride, letter = cdiv(size, step), stride * step, "a"
        return self._advanced(axis, start)._spliced(axis, 1, (size,), (stride,), letter)

    def _emptied_unless(self, inside: Any) -> "View":
        # The unit axis keeps its length where it can, since the width of accesses depends on it.
        axis = 1 if self.axes[0] == "u" and self.ndim > 1 else 0
        size = where(inside, self.shape[axis], 0)
        return replace(self, shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]))


@dataclass(frozen=True, eq=False)
class Window:
    """A block of a tensor. With no shape, it is one element, seen as a scalar."""

    tensor: View
    origin: tuple[Any, ...]
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def extent(self) -> Shape:
        return self.shape or (1,) * self.tensor.ndim

    @property
    def inside(self) -> Tile:
        """Which elements lie within the tensor."""
        result: Any = True
        for axis, (first, size) in enumerate(zip(self.origin, self.tensor.shape, strict=True)):
            line = [length if other == axis else 1 for other, length in enumerate(self.shape)]
            result = _within(iota(line, axis) + first if line else first, size) & result
        return as_tile(result, shape=self.shape)

    def emit(self) -> Any:
        tensor = self.tensor
        return builder().ops.window(
            tensor.pointer,
            as_tile(tensor.offset, dtypes.i64).value,
            [as_tile(first, dtypes.i32).value for first in self.origin],
            [as_tile(size, dtypes.i32).value for size in tensor.shape],
            [as_tile(stride, dtypes.i64).value for stride in tensor.byte_strides],
            tensor.axes,
            self.extent,
            builder().type(in_memory(tensor.dtype)),
        )


@dataclass(frozen=True, eq=False)
class Elements:
    """The elements of a tensor at tiles of indices, which broadcast together."""

    tensor: View
    indices: tuple[Any, ...]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        return common_shape(self.indices)

    @property
    def extent(self) -> Shape:
        return self.shape

    @property
    def inside(self) -> Tile:
        result: Any = True
        for index, size in zip(self.indices, self.tensor.shape, strict=True):
            result = _within(index, size) & result
        return as_tile(result, shape=self.shape)

    def emit(self, mask: Any) -> tuple[Any, Any, Any]:
        """The pointer, byte offsets and mask of a gather or scatter."""
        offsets = self.tensor.offset
        for index, stride in zip(self.indices, self.tensor.byte_strides, strict=True):
            offsets = offsets + as_tile(index, dtypes.i64) * stride
        active = self.inside if mask is None else self.inside & as_tile(mask, dtypes.bool_, self.shape)
        return self.tensor.pointer, offsets.value, active.value


def _within(index: Any, size: Any) -> Any:
    if isinstance(index, int):
        return index >= 0 and index < size
    return index.to(dtypes.u32) < as_tile(size, dtypes.u32)


def _coordinate(value: Any) -> Any:
    """An index as i32. One that does not fit stays out of range."""
    value = operand(value)
    dtype = common_dtype([value])
    if dtype.kind not in ("signed", "unsigned"):
        raise CompileError(f"an index must be an integer, not {describe(value)}")
    if dtype.bits >= 32 and dtype is not dtypes.i32:
        value = clamp(value, _FAR_OUTSIDE if dtype.kind == "signed" else 0, _LAST_COORDINATE)
    return value.to(dtypes.i32) if isinstance(value, Tile) else value


def _scalar_coordinate(value: Any) -> Any:
    if isinstance(value, Tile) and value.shape:
        raise CompileError(f"expected a scalar index, not {value}: a gather takes an index for every axis")
    return _coordinate(value)


def _clamped(bound: Any, limit: Any) -> Any:
    bound = _scalar_coordinate(bound)
    return 0 if isinstance(bound, int) and bound <= 0 else clamp(bound, 0, limit)


# This builds on the classes above, whose subscripts call it.
from wavec.lang import memory  # noqa: E402
