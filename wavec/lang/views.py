"""Tensors in global memory, and the parts of them that can be loaded and stored."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import DType
from wavec.lang.functions import cdiv, clamp, maximum, minimum
from wavec.lang.shapes import checked_axis, full_index, iota, with_size
from wavec.lang.tile import (
    RunTime,
    Shape,
    Tile,
    as_sequence,
    as_tile,
    common_shape,
    describe,
    in_memory,
    operand,
    padded,
    static_integer,
    static_shape,
)

_FARTHER_THAN_A_TILE = 1 << 30


class Run(NamedTuple):
    """Indices that count up from a scalar along one axis of a tile."""

    first: Any
    axis: int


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
    is_near: bool = False  # whether the distances between its elements fit in i32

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

    def reshape(self, *shape: Any) -> "View":
        """The same elements in row-major order, as torch's `view` gives. One size may be -1."""
        return tracer().reshape_view(self, as_sequence(shape))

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
        """`tile(row, col, (R, C))`: a window of a static shape, which starts at a run-time place.

        A coordinate may be a tile of indices. Several such tiles go together, and make one axis.
        """
        *origin, shape = origin_and_shape or [None]
        indexed = [axis for axis, first in enumerate(origin) if _is_tile(first)]
        axes = [axis for axis in range(self.ndim) if axis not in indexed[1:]]
        fewest = 1 if indexed else self.ndim
        if (
            not isinstance(shape, Sequence)
            or len(origin) != self.ndim
            or not fewest <= len(shape) <= len(axes)
        ):
            raise CompileError(
                f"a tile of a tensor of rank {self.ndim} takes {self.ndim} coordinates, "
                f"then a tuple of {len(axes)} sizes{': tiles of indices share one' * len(indexed[1:2])}"
            )
        tracer().ops.check_shape(shape := static_shape(shape))
        coordinates = list(map(self._coordinate, origin))
        if not indexed and not any(self._is_picked(axis) for axis, size in enumerate(shape) if size > 1):
            return Window(self, tuple(coordinates), shape)
        for axis in [axis for axis in axes if axis not in indexed][: len(axes) - len(shape)]:
            axes.remove(axis)
        for axis, coordinate in enumerate(coordinates):
            if axis in indexed:
                coordinates[axis] = _along(coordinate, shape, axes.index(indexed[0]))
            elif axis in axes:
                coordinates[axis] = Run(coordinate, axes.index(axis))
        return self._window(coordinates, shape)

    def at(self, *indices: Any) -> "Window":
        """The element at one index for each axis. Indices that are tiles give a tile of elements."""
        if len(indices) != self.ndim:
            raise CompileError(f"a tensor of rank {self.ndim} takes {self.ndim} indices, not {len(indices)}")
        if self.dtype.is_packed:
            raise CompileError(f"packed {self.dtype} elements can only be reached through tiles")
        if not indices:
            return self[None].at(0)  # type: ignore[no-any-return]
        values = list(map(_integer, indices))
        if not (shape := common_shape(values)):
            return Window(self, tuple(map(self._coordinate, values)), ())
        coordinates = []
        for value in values:
            may_wrap = _is_tile(value) and value.dtype.bits < self.index_type.bits  # sooner than a window
            run = None if may_wrap else tracer().as_run(value, len(shape))
            coordinates.append(Run(self._coordinate(run.first), run.axis) if run else self._coordinate(value))
        return self._window(coordinates, shape)

    def _window(self, coordinates: Sequence[Any], shape: Shape) -> "Window":
        """The elements at a scalar, a tile or a `Run` of indices on each axis."""
        coordinates = [_simplest(coordinate, shape) for coordinate in coordinates]
        runs = {axis: each for axis, each in enumerate(coordinates) if isinstance(each, Run)}
        spanned = [along for along, size in enumerate(shape) if size > 1]
        is_indexed = any(map(_is_tile, coordinates)) or sorted(run.axis for run in runs.values()) != spanned
        is_indexed = is_indexed or any(map(self._is_picked, runs))
        if is_indexed:  # only a run of unit stride stays one, if no other index changes along it
            tiles = [
                self._indices(each, shape) if axis in runs else each for axis, each in enumerate(coordinates)
            ]
            shapes = [padded(each.shape, len(shape)) for each in filter(_is_tile, tiles)]
            runs = {
                axis: run
                for axis, run in runs.items()
                if self.axes[axis] == "u" and sum(sizes[run.axis] > 1 for sizes in shapes) == 1
            }
            coordinates = tiles
        others = {axis: each for axis, each in enumerate(coordinates) if axis not in runs}
        if self.dtype.is_packed and self.axes.index("u") in others:
            raise CompileError(
                f"packed {self.dtype} elements share bytes, so they cannot be picked one by one"
            )
        indexed = {axis: each for axis, each in others.items() if _is_tile(each)}
        offset, condition = self.offset, True
        for axis in (axis for axis in others if axis not in indexed):
            offset += self.bytes_along(axis, others[axis])
            condition = self.holds(axis, others[axis]) & condition
        alignment = sum(self.byte_strides[axis] for axis in indexed)
        axes = [(0, size, alignment, "i" if is_indexed else "a") for size in shape]
        for axis, run in runs.items():
            axes[run.axis] = run.first, self.shape[axis], self.byte_strides[axis], self.axes[axis]
        origin, sizes, strides, letters = zip(*axes, strict=True)
        view = replace(self, offset=offset, shape=sizes, byte_strides=strides, axes="".join(letters))
        return Window(
            view, origin, shape, condition, self._picks(indexed, len(shape)) if is_indexed else None
        )

    def _is_picked(self, axis: int) -> bool:
        """Whether picks reach along an axis, whose irregular stride would else need 64-bit addresses."""
        return self.is_near and self.axes[axis] == "a"

    def _indices(self, run: Run, shape: Shape) -> Any:
        return _along(iota(shape[run.axis], 0), shape, run.axis).to(self.index_type) + run.first

    def _picks(self, indices: dict[int, Tile], rank: int) -> Tile:
        """The distance in bytes to the elements at tiles of indices on some axes."""
        dtype = dtypes.i32 if self.is_near else dtypes.i64
        distance, inside = as_tile(0, dtype, (1,) * rank), True
        for axis, index in indices.items():
            stride = self.dtype.itemsize if self.axes[axis] == "u" else self.byte_strides[axis]
            # Unsigned, it widens for nothing, and is the same wherever it is in range.
            distance += index.to(self._unsigned).to(dtype) * as_tile(stride, dtypes.i64).to(dtype)
            inside = self.holds(axis, index) & inside
        return where(inside, distance, dtype.lowest)

    def __getitem__(self, key: Any) -> Any:
        """A view, or with an index for every axis, the elements there."""
        items = full_index(key, self.ndim)
        if not any(item is None or isinstance(item, slice) for item in items):
            return tracer().load(self.at(*items))
        view, axis, inside = self, 0, True
        for item in items:
            if item is None:
                view = view.spliced(axis, 0, (1,), (0,), "a")
            elif isinstance(item, slice):
                view = view._sliced(axis, item)
            else:
                place = self._coordinate(_scalar(item))
                inside = view.holds(axis, place) & inside
                view = view._advanced(axis, place).spliced(axis, 1, (), (), "")
                continue
            axis += 1
        return view if inside is True else view.emptied_unless(inside)

    def __setitem__(self, key: Any, value: Any) -> None:
        items = full_index(key, self.ndim)
        if any(item is None or isinstance(item, slice) for item in items):
            raise CompileError("assign to single elements, or use wl.store(tensor.tile(...), value)")
        tracer().store(self.at(*items), value)

    def __iter__(self) -> Any:
        raise CompileError("a tensor cannot be iterated over: loop over range(tensor.shape[0])")

    def holds(self, axis: int, coordinate: Any) -> Any:
        """Whether a coordinate of `index_type` is in range."""
        if isinstance(coordinate, int):
            return coordinate >= 0 and coordinate < self.shape[axis]
        return coordinate.to(self._unsigned) < as_tile(self.shape[axis], self._unsigned)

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

    def clamped(self, bound: Any, limit: Any) -> Any:
        """A slice's bound, from 0 to `limit`."""
        bound = _integer(_scalar(bound))
        if not isinstance(bound, Tile):
            return 0 if bound <= 0 else minimum(min(bound, self._longest), limit)
        if bound.dtype is dtypes.u64:
            bound = minimum(bound, self._longest).to(dtypes.i64)
        return clamp(bound.to(dtypes.promote(bound.dtype, self.index_type)), 0, limit).to(self.index_type)

    @property
    def _unsigned(self) -> DType:
        return dtypes.integer(self.index_type.bits, signed=False)

    @property
    def _longest(self) -> int:
        return (1 << self.index_type.bits - 1) - 1

    def spliced(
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
        stop = size if span.stop is None else self.clamped(span.stop, size)
        start = 0 if span.start is None else self.clamped(span.start, stop)
        size = stop if span.start is None else maximum(stop - start, 0)  # which shows that it is no less
        if step > 1:
            size, stride, letter = cdiv(size, step), stride * step, "a"
        return self._advanced(axis, start).spliced(axis, 1, (size,), (stride,), letter)

    def emptied_unless(self, inside: Any) -> "View":
        # The unit axis keeps its length where it can, since the width of accesses depends on it.
        axis = 1 if self.axes[0] == "u" and self.ndim > 1 else 0
        return self._resized(axis, where(inside, self.shape[axis], 0))

    def _resized(self, axis: int, size: Any) -> "View":
        return replace(self, shape=with_size(self.shape, axis, size))


@dataclass(frozen=True, eq=False, repr=False)
class Window(RunTime):
    """A block of a tensor. With no shape, it is one element, seen as a scalar.

    `condition` and `picks` are those of `ops.Window`.
    """

    tensor: View
    origin: tuple[Any, ...]
    shape: Shape
    condition: Any = True
    picks: Tile | None = None

    def __repr__(self) -> str:
        return f"a window of {self.dtype}{list(self.shape)}"

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def extent(self) -> Shape:
        return self.shape or (1,) * self.tensor.ndim

    @property
    def inside(self) -> Tile:
        """Which elements lie within the tensor."""
        tensor, inside = self.tensor, self.condition
        if self.picks is not None:
            inside = (self.picks != self.picks.dtype.lowest) & inside
        for axis, first in enumerate(self.origin):
            if tensor.axes[axis] != "i":
                indices = tensor._indices(Run(first, axis), self.shape) if self.shape else first
                inside = tensor.holds(axis, indices) & inside
        return as_tile(inside, shape=self.shape)

    def masked(self, mask: Any) -> tuple["Window", Any]:
        """The window and the mask for an access. Where it can, the window takes the mask over."""
        if mask is None:
            return self, None
        mask = as_tile(mask, dtypes.bool_)
        if not mask.shape:
            return replace(self, condition=mask & self.condition), None
        if self.picks is None or mask.ndim > len(self.shape):
            return self, mask
        axes = zip(padded(mask.shape, len(self.shape)), self.shape, self.tensor.axes, strict=True)
        if not all(own == 1 or (own, letter) == (size, "i") for own, size, letter in axes):
            return self, mask
        return replace(self, picks=where(mask, self.picks, self.picks.dtype.lowest)), None

    def emit(self) -> Any:
        tensor = self.tensor
        offset, origin, sizes = tensor.offset, list(self.origin), list(tensor.shape)
        for axis in range(tensor.ndim if tensor.index_type is dtypes.i64 else 0):
            if tensor.axes[axis] == "i":
                continue
            # A window counts in 32 bits, so it sees a long tensor from its own start on.
            skipped = maximum(origin[axis], 0)
            offset += tensor.bytes_along(axis, skipped)
            origin[axis] = clamp(origin[axis], -_FARTHER_THAN_A_TILE, 0)
            sizes[axis] = clamp(sizes[axis] - as_tile(skipped, dtypes.i64), 0, _FARTHER_THAN_A_TILE)
        is_plain = self.condition is True and self.picks is None
        window = tracer().ops.Window(
            tensor.pointer,
            as_tile(offset, dtypes.i64).value,
            [as_tile(first, dtypes.i32).value for first in origin],
            [as_tile(size, dtypes.i32).value for size in sizes],
            [as_tile(stride, dtypes.i64).value for stride in tensor.byte_strides],
            tensor.axes,
            self.extent,
            tracer().type(in_memory(tensor.dtype)),
            None if is_plain else as_tile(self.condition, dtypes.bool_).value,
            None if self.picks is None else self.picks.value,
        )
        return window.emit()


def _is_tile(value: Any) -> bool:
    return isinstance(value, Tile) and bool(value.shape)


def _along(indices: Tile, shape: Shape, axis: int) -> Tile:
    """A line of indices, laid along one axis of a shape."""
    if not max(indices.shape) == math.prod(indices.shape) == shape[axis]:
        raise CompileError(
            f"axis {axis} of a tile of {list(shape)} takes {shape[axis]} indices, not {indices}"
        )
    return indices.reshape([size if other == axis else 1 for other, size in enumerate(shape)])


def _simplest(coordinate: Any, shape: Shape) -> Any:
    """A run or a tile of one index is a scalar."""
    if isinstance(coordinate, Run):
        return coordinate.first if shape[coordinate.axis] == 1 else coordinate
    return coordinate.item() if _is_tile(coordinate) and math.prod(coordinate.shape) == 1 else coordinate


def _integer(value: Any) -> Any:
    value = operand(value)
    if value.dtype.kind in ("bool", "float") if isinstance(value, Tile) else isinstance(value, bool | float):
        raise CompileError(f"an index must be an integer, not {describe(value)}")
    return value


def _scalar(value: Any) -> Any:
    if _is_tile(value):
        raise CompileError(f"expected a scalar index, not {value}: a gather takes an index for every axis")
    return value
