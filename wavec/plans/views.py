"""Strided views of named buffers: a plan's tensors before they have addresses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from wavec.lazy import itemsize

WORKSPACE = "workspace"
WORKSPACE_ALIGNMENT = 256


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # NumPy's or ml_dtypes' name


BY_VALUE = TensorSpec((), "int")  # a Python integer, given anew at each run


class View(NamedTuple):
    buffer: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    offset: int = 0

    @classmethod
    def contiguous(cls, buffer: str, spec: TensorSpec, offset: int = 0) -> "View":
        shape, size = spec.shape, itemsize(spec.dtype) if spec.shape else 0
        strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(buffer, spec.dtype, shape, strides, offset)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape, self.dtype)

    @property
    def by_value(self) -> bool:
        return self.dtype == BY_VALUE.dtype

    def permute(self, *axes: int) -> "View":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes), strides=tuple(self.strides[axis] for axis in axes)
        )

    def arrange(self, axes: str, order: str) -> "View":
        """Reorder axes named by letters. One that only `order` names gets length 1."""
        added = "".join(axis for axis in order if axis not in axes)
        widened = self.broadcast((1,) * len(added) + self.shape)
        return widened.permute(*map((added + axes).index, order))

    def broadcast(self, shape: Sequence[int]) -> "View":
        kept = tuple(0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=tuple(shape), strides=(0,) * (len(shape) - len(kept)) + kept)

    def reshape(self, *shape: int) -> "View | None":
        """The same elements in another shape, or None if the strides do not allow it without a copy."""
        if math.prod(shape) != math.prod(self.shape):
            return None
        if 0 in shape:
            return View.contiguous(self.buffer, TensorSpec(shape, self.dtype), self.offset)
        old = [(size, step) for size, step in zip(self.shape, self.strides, strict=True) if size != 1]
        strides: list[int] = []
        left, stride = 1, itemsize(self.dtype)  # the evenly spaced run of elements that is being cut up
        for size in reversed(shape):
            while left % size:
                length, step = old.pop()
                if left > 1 and step != stride * left:
                    return None
                left, stride = left * length, stride if left > 1 else step
            strides.insert(0, stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(strides))


class Workspace:
    """Hands out the parts of a plan's one scratch buffer."""

    def __init__(self) -> None:
        self.bytes = 0

    def allocate(self, shape: Sequence[int], dtype: str) -> View:
        start = self.bytes + -self.bytes % WORKSPACE_ALIGNMENT
        size = max(math.prod(shape) * itemsize(dtype), 1)  # an empty tensor needs an address too
        self.bytes = start + size
        return View.contiguous(WORKSPACE, TensorSpec(tuple(shape), dtype), start)
