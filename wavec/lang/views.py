"""Tensors in global memory, and the parts of them that can be loaded and stored."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import DType
from wavec.lang.functions import cdiv, clamp, maximum, minimum
from wavec.lang.shapes import checked_axis, full_index, iota
from wavec.lang.tile import (
    RunTime,
    Shape,
    Tile,
    as_tile,
    common_shape,
    describe,
    in_memory,
    operand,
    static_integer,
    static_shape,
)

_FARTHER_THAN_A_TILE = 1 << 30


@dataclass(frozen=True, eq=False, repr=False)
class View(RunTime):
    """A tensor argument, or part of one. What lies outside it reads as zero and is never written."""

    pointer: Any
    dtype: DType
    offset: Any  # bytes
    shape: tuple[Any, ...]
    byte_strides: tuple[Any, ...]
    axes: str  # the letters of `TensorClass`
    index_type: DType = dtypes.i32  # of lengths and coordinates; i64 in a long tensor

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"a Tensor[{self.dtype}, {self.ndim}]"

    def __bool__(self) -> bool:
        return True  # `if bias:` asks whether an optional tensor was given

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
        if static_integer(block, "a block") < 1:
            raise CompileError(f"a block has at least one element, not {block}")
        if dtype.bits == 8 and block == 1:
            return replace(self, dtype=dtype)
        axis = checked_axis(axis, self.ndim)
        if dtype.bits < 8 and self.axes[axis] != "u":
            raise CompileError(f"packed {dtype} elements need unit stride along axis {axis}")
        size = self.shape[axis]
        size = size + size // 3 if dtype.bits == 6 else size * (8 // dtype.bits)
        size = size // block * block if block > 1 else size
        return replace(self._resized(axis, size), dtype=dtype)

    def tile(self, *origin_and_shape: Any) -> "Window":
        """`tile(row, col, (R, C))`: a window of a static shape, which starts at a run-time place."""
        *origin, shape = origin_and_shape or [None]
        if not isinstance(shape, Sequence) or not len(origin) == len(shape) == self.ndim:
            raise CompileError(
                f"a tile of a tensor of rank {self.ndim} takes {self.ndim} coordinates, "
                f"then a tuple of {self.ndim} sizes"
            )
        tracer().ops.check_shape(shape := static_shape(shape))
        return Window(self, tuple(self._coordinate(_scalar(first)) for first in origin), shape)

    def at(self, *indices: Any) -> "Window | Elements":
        """The element at one index for each axis. Indices that are tiles give a tile of elements."""
        if len(indices) != self.ndim:
            raise CompileError(f"a tensor of rank {self.ndim} takes {self.ndim} indices, not {len(indices)}")
        if self.dtype.is_packed:
            raise CompileError(f"packed {self.dtype} elements can only be reached through tiles")
        if any(isinstance(index, Tile) and index.shape for index in indices):
            return Elements(self, tuple(map(self._coordinate, indices)))
        if not indices:
            return self[None].at(0)  # type: ignore[no-any-return]
        return Window(self, tuple(map(self._coordinate, indices)), ())

    def __getitem__(self, key: Any) -> Any:
        """A view, or with an index for every axis, the elements there."""
        items = full_index(key, self.ndim)
        if not any(item is None or isinstance(item, slice) for item in items):
            return tracer().load(self.at(*items))
        view, axis, inside = self, 0, True
        for item in items:
            if item is None:
                view = view._spliced(axis, 0, (1,), (0,), "a")
            elif isinstance(item, slice):
                view = view._sliced(axis, item)
            else:
                place = self._coordinate(_scalar(item))
                inside = view._holds(axis, place) & inside
                view = view._advanced(axis, place)._spliced(axis, 1, (), (), "")
                continue
            axis += 1
        return view if inside is True else view._emptied_unless(inside)

    def __setitem__(self, key: Any, value: Any) -> None:
        items = full_index(key, self.ndim)
        if any(item is None or isinstance(item, slice) for item in items):
            raise CompileError("assign to single elements, or use wl.store(tensor.tile(...), value)")
        tracer().store(self.at(*items), value)

    def __iter__(self) -> Any:
        raise CompileError("a tensor cannot be iterated over: loop over range(tensor.shape[0])")

    def holds_all(self, coordinates: Iterable[Any], shape: Shape) -> Tile:
        """The mask of the places that are in range, given their coordinates along each axis."""
        result: Any = True
        for axis, coordinate in enumerate(coordinates):
            result = self._holds(axis, coordinate) & result
        return as_tile(result, shape=shape)

    def _holds(self, axis: int, coordinate: Any) -> Any:
        """Whether a coordinate of `index_type` is in range."""
        if isinstance(coordinate, int):
            return coordinate >= 0 and coordinate < self.shape[axis]
        unsigned = dtypes.integer(self.index_type.bits, signed=False)
        return coordinate.to(unsigned) < as_tile(self.shape[axis], unsigned)

    def bytes_along(self, axis: int, count: Any) -> Any:
        """The distance that `count` elements span. Packed ones must fill whole bytes."""
        count = as_tile(count, dtypes.i64)
        if self.dtype.is_packed and self.axes[axis] == "u":
            return count // 4 * 3 if self.dtype.bits == 6 else count // 2
        return count * self.byte_strides[axis]

    def _coordinate(self, value: Any) -> Any:
        """An index as `index_type`. One that does not fit stays far out of range, and keeps its alignment."""
        value, past_end = _integer(value), 1 << self.index_type.bits - 1
        if not isinstance(value, Tile):
            return value if -past_end <= value < past_end else -past_end
        if value.dtype.bits >= self.index_type.bits and value.dtype is not self.index_type:
            value = minimum(maximum(value, -past_end) if value.dtype.kind == "signed" else value, past_end)
        return value.to(self.index_type)

    def _clamped(self, bound: Any, limit: Any) -> Any:
        """A slice's bound, from 0 to `limit`."""
        bound = _integer(_scalar(bound))
        if not isinstance(bound, Tile):
            return 0 if bound <= 0 else minimum(min(bound, self._longest), limit)
        if bound.dtype is dtypes.u64:
            bound = minimum(bound, self._longest).to(dtypes.i64)
        return clamp(bound.to(dtypes.promote(bound.dtype, self.index_type)), 0, limit).to(self.index_type)

    @property
    def _longest(self) -> int:
        return (1 << self.index_type.bits - 1) - 1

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
        return replace(self, offset=self.offset + self.bytes_along(axis, count))

    def _sliced(self, axis: int, span: slice) -> "View":
        step = 1 if span.step is None else min(operator.index(span.step), self._longest)
        if step < 1:
            raise CompileError(f"a step through a tensor must be positive, not {describe(step)}")
        if span.start is None and span.stop is None and step == 1:
            return self
        size, stride, letter = self.shape[axis], self.byte_strides[axis], self.axes[axis]
        stop = size if span.stop is None else self._clamped(span.stop, size)
        start = 0 if span.start is None else self._clamped(span.start, stop)
        size = stop if span.start is None else maximum(stop - start, 0)  # which shows that it is no less
        if step > 1:
            size, stride, letter = cdiv(size, step), stride * step, "a"
        return self._advanced(axis, start)._spliced(axis, 1, (size,), (stride,), letter)

    def _emptied_unless(self, inside: Any) -> "View":
        # The unit axis keeps its length where it can, since the width of accesses depends on it.
        axis = 1 if self.axes[0] == "u" and self.ndim > 1 else 0
        return self._resized(axis, where(inside, self.shape[axis], 0))

    def _resized(self, axis: int, size: Any) -> "View":
        return replace(self, shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]))


@dataclass(frozen=True, eq=False, repr=False)
class _Place(RunTime):
    tensor: View

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


@dataclass(frozen=True, eq=False, repr=False)
class Window(_Place):
    """A block of a tensor. With no shape, it is one element, seen as a scalar."""

    origin: tuple[Any, ...]
    shape: Shape

    def __repr__(self) -> str:
        return f"a window of {self.dtype}{list(self.shape)}"

    @property
    def extent(self) -> Shape:
        return self.shape or (1,) * self.tensor.ndim

    @property
    def inside(self) -> Tile:
        """Which elements lie within the tensor."""
        return self.tensor.holds_all(map(self._coordinates, range(len(self.origin))), self.shape)

    def _coordinates(self, axis: int) -> Any:
        line = [length if other == axis else 1 for other, length in enumerate(self.shape)]
        return iota(line, axis).to(self.tensor.index_type) + self.origin[axis] if line else self.origin[axis]

    def emit(self) -> Any:
        tensor = self.tensor
        offset, origin, sizes = tensor.offset, list(self.origin), list(tensor.shape)
        for axis in range(tensor.ndim if tensor.index_type is dtypes.i64 else 0):
            # A window counts in 32 bits, so it sees a long tensor from its own start on.
            skipped = maximum(origin[axis], 0)
            offset += tensor.bytes_along(axis, skipped)
            origin[axis] = clamp(origin[axis], -_FARTHER_THAN_A_TILE, 0)
            sizes[axis] = clamp(sizes[axis] - as_tile(skipped, dtypes.i64), 0, _FARTHER_THAN_A_TILE)
        window = tracer().ops.Window(
            tensor.pointer,
            as_tile(offset, dtypes.i64).value,
            [as_tile(first, dtypes.i32).value for first in origin],
            [as_tile(size, dtypes.i32).value for size in sizes],
            [as_tile(stride, dtypes.i64).value for stride in tensor.byte_strides],
            tensor.axes,
            self.extent,
            tracer().type(in_memory(tensor.dtype)),
        )
        return window.emit()


@dataclass(frozen=True, eq=False, repr=False)
class Elements(_Place):
    """The elements of a tensor at tiles of indices, which broadcast together."""

    indices: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"a place of {self.dtype}{list(self.shape)}"

    @property
    def shape(self) -> Shape:
        return common_shape(self.indices)

    extent = shape

    @property
    def inside(self) -> Tile:
        return self.tensor.holds_all(self.indices, self.shape)

    def emit(self, mask: Any) -> tuple[Any, Any, Any]:
        """The pointer, byte offsets and mask of a gather or scatter."""
        offsets = self.tensor.offset
        for axis, index in enumerate(self.indices):
            offsets = offsets + self.tensor.bytes_along(axis, index)
        active = self.inside if mask is None else self.inside & as_tile(mask, dtypes.bool_, self.shape)
        return self.tensor.pointer, offsets.value, active.value


def _integer(value: Any) -> Any:
    value = operand(value)
    if value.dtype.kind in ("bool", "float") if isinstance(value, Tile) else isinstance(value, bool | float):
        raise CompileError(f"an index must be an integer, not {describe(value)}")
    return value


def _scalar(value: Any) -> Any:
    if isinstance(value, Tile) and value.shape:
        raise CompileError(f"expected a scalar index, not {value}: a gather takes an index for every axis")
    return value
