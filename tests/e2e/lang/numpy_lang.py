"""The part of `wavec.lang` that random kernels use, in NumPy: one workgroup at a time, in program order."""

from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np

i8, u8, i16, i32, i64, bool_ = np.int8, np.uint8, np.int16, np.int32, np.int64, np.bool_
f16, bf16, f32, f64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
fp8_e4m3, fp8_e4m3fnuz = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz

fp6_e2m3, fp4 = ml_dtypes.float6_e2m3fn, ml_dtypes.float4_e2m1fn


class Tile(np.ndarray):
    def to(self, dtype):
        return self.astype(f64 if self.dtype.kind not in "iub" else self.dtype).astype(dtype)

    def _reduce(self, function, axis):
        result = function.reduce(np.asarray(self), axis, self.dtype, keepdims=True)
        return result.item() if axis is None else tile(result)

    def sum(self, axis=None):
        return self._reduce(np.add, axis)

    def max(self, axis=None):
        return self._reduce(np.maximum, axis)

    def min(self, axis=None):
        return self._reduce(np.minimum, axis)

    def any(self, axis=None):
        return self._reduce(np.logical_or, axis)


def tile(array):
    return np.asarray(array).view(Tile)


class Place(NamedTuple):
    array: np.ndarray
    indices: list

    def select(self, mask=True):
        """Which elements take part, and their indices."""
        inside = np.broadcast_to(mask, self.indices[0].shape).copy()
        for index, size in zip(self.indices, self.array.shape, strict=True):
            inside &= (index >= 0) & (index < size)
        return inside, tuple(index[inside] for index in self.indices)


class Tensor:
    def __init__(self, array):
        self.array, self.shape = array, array.shape

    @property
    def T(self):
        return Tensor(self.array.T)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if len(key) == len(self.shape) and not any(isinstance(item, slice) for item in key):
            return load(self.at(*key))
        array = self.array
        for axis, item in reversed(list(enumerate(key))):
            before = (slice(None),) * axis
            if isinstance(item, slice):
                bounds = (bound and max(bound, 0) for bound in (item.start, item.stop))
                array = array[(*before, slice(*bounds, item.step))]
            elif 0 <= item < array.shape[axis]:
                array = array[(*before, item)]
            else:
                array = np.zeros((0,) * (array.ndim - 1), array.dtype)
        return Tensor(array)

    def tile(self, *place):
        *origin, shape = place
        return self.at(*(index + first for index, first in zip(np.indices(shape), origin, strict=True)))

    def at(self, *indices):
        return Place(self.array, np.broadcast_arrays(*indices))


def load(place, other=0, **_hints):
    if isinstance(place, Tile):
        return place
    inside, indices = place.select()
    result = np.full(inside.shape, other, place.array.dtype)
    result[inside] = place.array[indices]
    return tile(result)


def store(place, value, mask=True):
    inside, indices = place.select(mask)
    place.array[indices] = np.broadcast_to(value.to(place.array.dtype), inside.shape)[inside]


def _atomic(combine, place, value, mask=True):
    old, (inside, indices) = load(place), place.select(mask)
    combine.at(place.array, indices, np.broadcast_to(value.to(place.array.dtype), inside.shape)[inside])
    return old


atomic_add, atomic_max, atomic_min, atomic_and, atomic_or, atomic_xor = (
    partial(_atomic, combine)
    for combine in (np.add, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
)


def atomic_exchange(place, value, mask=True):
    old = load(place)
    store(place, value, mask)
    return old


def mma(a, b, acc=0, a_scale=None, b_scale=None, **_pins):
    if a_scale is not None:
        a = a.to(f64) * 2 ** (a_scale.repeat(32, 1) - 127.0)
        b = b.to(f64) * 2 ** (b_scale.repeat(32, 0) - 127.0)
    return (a.to(f64) @ b.to(f64) + acc).to(i32 if a.dtype == i8 else f32)


def iota(shape, axis):
    return tile(np.indices(shape, i32)[axis])


def full(shape, value, dtype):
    return tile(np.full(shape, value, dtype))


def where(condition, chosen, otherwise, rare=False):
    return tile(np.where(condition, chosen, otherwise))


def concatenate(tiles, axis):
    return tile(np.concatenate(tiles, axis))


def pipeline(*bounds, stages):
    return range(*bounds)


stage, share, maximum, minimum, unroll = load, tile, np.maximum, np.minimum, iter
