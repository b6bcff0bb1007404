"""Arrays in LDS, which are used like tensors."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.dtypes import DType
from wavec.lang.shapes import zeros
from wavec.lang.tile import RunTime, Shape, Tile, as_tile, describe, in_memory, static_shape
from wavec.lang.views import Run, View


def lds_array(shape: int | Sequence[int], dtype: DType) -> "LdsArray":
    """A zeroed array that the workgroup shares. It is zeroed again each time that this is reached."""
    if not isinstance(dtype, DType) or (dtype.bits < 8 and dtype is not dtypes.bool_):
        raise CompileError(f"an array in LDS holds elements of whole bytes, not {describe(dtype)}")
    tracer().ops.check_shape(shape := static_shape(shape))
    count, stored = math.prod(shape), in_memory(dtype)
    buffer = Tile(
        tracer().ops.Buffer.row_major((count,), tracer().type(stored)), stored, (count,), shared=True
    )
    whole = LdsArray(buffer, stored, 0, (count,), (stored.itemsize,), "u").tile(0, (count,))
    whole.write(zeros(count, stored))
    strides = tuple(math.prod(shape[axis + 1 :]) * stored.itemsize for axis in range(len(shape)))
    return LdsArray(buffer, dtype, 0, shape, strides, "r" * (len(shape) - 1) + "u")


class LdsArray(View):
    """Its `pointer` is a tile in LDS."""

    def __repr__(self) -> str:
        return f"an array of {self.dtype} in LDS, of rank {self.ndim}"

    def packed(self, dtype: DType, axis: int = -1, block: int = 1) -> View:
        raise CompileError(f"{self} cannot be seen as {dtype}: load it, and bitcast the tile")

    def tile(self, *origin_and_shape: Any) -> Any:
        return self._in_lds(super().tile(*origin_and_shape))

    def at(self, *indices: Any) -> Any:
        return self._in_lds(super().at(*indices))

    def _in_lds(self, place: Any) -> Any:
        if isinstance(place, ArrayPlace):
            return place
        runs = map(Run, place.origin, range(self.ndim))
        return self._window(list(runs) if place.shape else place.origin, place.shape)

    def _window(self, coordinates: Sequence[Any], shape: Shape) -> Any:
        indices = [self._indices(each, shape) if isinstance(each, Run) else each for each in coordinates]
        *others, last = coordinates
        is_run = isinstance(last, Run) and last.axis == len(shape) - 1
        is_run = is_run and all(
            getattr(each, "shape", ())[-1:] in ((), (1,)) for each in indices[: len(others)]
        )
        return ArrayPlace(self, tuple(indices), shape, last.first if is_run else None)


@dataclass(frozen=True, eq=False, repr=False)
class ArrayPlace(RunTime):
    """The elements of an array at indices that broadcast together. With no shape, it is a scalar."""

    array: LdsArray
    indices: tuple[Any, ...]
    shape: Shape
    column: Any = None  # where it starts along the last axis, if its rows are runs of that

    def __repr__(self) -> str:
        return f"a place of {self.dtype}{list(self.shape)} in LDS"

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def extent(self) -> Shape:
        return self.shape or (1,)

    @property
    def inside(self) -> Tile:
        tests = (self.array.holds(axis, index) for axis, index in enumerate(self.indices))
        return as_tile(functools.reduce(operator.and_, tests), shape=self.shape)

    def masked(self, mask: Any) -> tuple["ArrayPlace", Any]:
        return self, mask

    def read(self) -> Any:
        return tracer().array_ops.ArrayLoad(*self._operands(None)).emit()

    def write(self, tile: Tile, mask: Tile | None = None) -> None:
        tracer().array_ops.ArrayStore(*self._operands(mask), tile.value).emit()

    def combine(self, kind: str, tile: Tile, mask: Tile | None, expected: Any = None) -> Any:
        return tracer().array_ops.ArrayAtomic(*self._operands(mask), tile.value, kind, expected).emit()

    def _operands(self, mask: Tile | None) -> tuple[Any, Any, Any, Any]:
        array = self.array
        start = as_tile(array.offset // array.dtype.itemsize, dtypes.i32)
        steps = (stride // array.dtype.itemsize for stride in array.byte_strides)
        strides = [step.to(dtypes.i32) if isinstance(step, Tile) else step for step in steps]
        offsets = sum((index * stride for index, stride in zip(self.indices, strides, strict=True)), start)
        granule: Any = 1
        if self.column is not None and array.axes[-1] == "u" and mask is None:
            granule = functools.reduce(
                operator.or_, [self.column, array.shape[-1], self.shape[-1], *strides[:-1]], start
            )
        wanted = self.inside if mask is None else self.inside & mask
        offsets, wanted = (as_tile(each, shape=self.extent) for each in (offsets, wanted))
        return array.pointer.value, offsets.value, wanted.value, as_tile(granule, dtypes.i32).value
