"""The part of `wavec.lang` that random kernels use, in NumPy: one workgroup at a time, in program order."""

from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np

from wavec.references import dropout, mx

i8, u8, i16, i32, i64, bool_ = np.int8, np.uint8, np.int16, np.int32, np.int64, np.bool_
f16, bf16, f32, f64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
fp8_e4m3, fp8_e4m3fnuz = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz

fp6_e2m3, fp4 = ml_dtypes.float6_e2m3fn, ml_dtypes.float4_e2m1fn
fp6_e3m2, fp8_e5m2, e8m0 = ml_dtypes.float6_e3m2fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
i4, u4 = ml_dtypes.int4, ml_dtypes.uint4


class Tile(np.ndarray):
    def to(self, dtype):
        return self.astype(f64 if self.dtype.kind not in "iub" else self.dtype).astype(dtype)

    def bitcast(self, dtype):
        data = np.ascontiguousarray(self).view(u8)
        data = mx.pack(data, 4) if self.dtype in (i4, u4, fp4) else data
        return tile((mx.unpack(data, 4) if dtype in (i4, u4, fp4) else data).view(dtype))

    def __getitem__(self, key):
        """A run-time index that is out of range gives zero. One that is known at compile time is refused."""
        items = key if isinstance(key, tuple) else (key,)
        array, indices = np.asarray(self), list(items)
        places = [place for place, item in enumerate(items) if item is not None and item is not ...]
        for axis, place in enumerate(places if not any(item is ... for item in items) else ()):
            if not isinstance(items[place], slice):
                array, indices[place] = _with_zero(array, items[place], axis)
        found = array[tuple(indices)]
        return tile(found) if found.ndim else found

    def _reduce(self, function, axis, keepdims):
        result = function.reduce(np.asarray(self), axis, self.dtype, keepdims=keepdims)
        return result.item() if axis is None else tile(result)

    sum, max, min, any = (
        lambda self, axis=None, keepdims=True, function=function: self._reduce(function, axis, keepdims)
        for function in (np.add, np.maximum, np.minimum, np.logical_or)
    )

    def argmax(self, axis=None, keepdims=True):
        return tile(np.argmax(_comparable(self), axis, keepdims=keepdims and axis is not None)).to(i32)

    def argmin(self, axis=None, keepdims=True):
        return tile(np.argmin(_comparable(self), axis, keepdims=keepdims and axis is not None)).to(i32)


def _comparable(x):
    return np.asarray(x, None if x.dtype.kind in "iub" else f64)


def _with_zero(array, indices, axis):
    """An array with a zero at the end of an axis, and indices that point there if they were out of range."""
    size, indices = array.shape[axis], np.asarray(indices, i64)
    longer = np.concatenate([array, np.zeros_like(array.take([0], axis))], axis)
    return longer, np.where((-size <= indices) & (indices < size), indices % size, size)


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
        if indexed := [axis for axis, first in enumerate(origin) if np.ndim(first)]:
            return self._indexed(origin, indexed, shape)
        return self.at(*(index + first for index, first in zip(np.indices(shape), origin, strict=True)))

    def _indexed(self, origin, indexed, shape):
        """The tiles of indices make one axis. The first scalars, if `shape` is short, make none."""
        scalars = [axis for axis in range(len(origin)) if axis not in indexed]
        axes = sorted([indexed[0], *scalars[len(scalars) + 1 - len(shape) :]])
        steps = dict(zip(axes, np.indices(shape), strict=True))
        return self.at(
            *(
                np.ravel(first)[steps[indexed[0]]] if axis in indexed else first + steps.get(axis, 0)
                for axis, first in enumerate(origin)
            )
        )

    def reshape(self, *shape):
        try:
            return Tensor(self.array.reshape(shape))
        except ValueError:
            return Tensor(np.zeros((0,) * len(shape), self.array.dtype))

    def at(self, *indices):
        return Place(self.array, np.broadcast_arrays(*indices))


class TensorList(list):
    def __getitem__(self, index):
        return Tensor(super().__getitem__(index) if 0 <= index < len(self) else super().__getitem__(0)[:0])


def load(place, other=0, mask=True, **_hints):
    if isinstance(place, Tile):
        return place
    inside, indices = place.select(mask)
    result = np.full(inside.shape, other, place.array.dtype)
    result[inside] = place.array[indices]
    return tile(result)


def store(place, value, mask=True):
    inside, indices = place.select(mask)
    place.array[indices] = np.broadcast_to(tile(value).to(place.array.dtype), inside.shape)[inside]


def _atomic(combine, place, value, mask=True):
    old, (inside, indices) = load(place), place.select(mask)
    combine.at(place.array, indices, np.broadcast_to(tile(value).to(place.array.dtype), inside.shape)[inside])
    return old


atomic_add, atomic_max, atomic_min, atomic_and, atomic_or, atomic_xor = (
    partial(_atomic, combine)
    for combine in (np.add, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
)


def atomic_exchange(place, value, mask=True):
    old = load(place)
    store(place, value, mask)
    return old


def atomic_cas(place, expected, value, mask=True):
    old = load(place)
    store(place, value, mask & (old == expected) & (np.signbit(old) == np.signbit(expected)))
    return where(mask, old, 0).to(old.dtype)


def _factors(scales, shape):
    factors = np.asarray(scales).view(e8m0).astype(f64)
    for axis in range(-factors.ndim, 0):
        factors = factors.repeat(shape[axis] // factors.shape[axis], axis)
    return factors


def dequantize(codes, scales, dtype=f32):
    return tile(codes.astype(f64) * _factors(scales, codes.shape)).to(dtype)


def quantize(x, scales, dtype, saturate=True):
    limit = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
    return tile(np.clip(x.astype(f64) / _factors(scales, x.shape), -limit, limit)).to(dtype)


def mma(a, b, acc=0, a_scale=None, b_scale=None, **_pins):
    left, right = (
        x.to(f64) if scale is None else dequantize(x, scale, f64) for x, scale in ((a, a_scale), (b, b_scale))
    )
    return (left @ right + acc).to(i32 if a.dtype == i8 else f32)


def random_bits(seed, counters):
    wide = np.asarray(counters).view(f"u{counters.itemsize}").astype(np.uint64)
    return tile(dropout.philox((wide & dropout.WORD, wide >> 32, 0, 0), int(seed), rounds=10)[..., 0])


def random_uniform(seed, counters):
    return (random_bits(seed, counters) >> 8).to(f32) / 2**24


log1p, expm1 = np.log1p, np.expm1


def iota(shape, axis):
    return tile(np.indices(shape, i32)[axis])


def arange(size):
    return iota((size,), 0)


def full(shape, value, dtype):
    return tile(np.full(shape, value, dtype))


def where(condition, chosen, otherwise, rare=False):
    return tile(np.where(condition, chosen, otherwise))


def concatenate(tiles, axis):
    return tile(np.concatenate(tiles, axis))


def associative_scan(combine, xs, axis, reverse=False):
    is_group, order = isinstance(xs, tuple), slice(None, None, -1 if reverse else 1)
    arrays = [each.copy() for each in np.broadcast_arrays(*(xs if is_group else [xs]))]
    lines = [np.moveaxis(each, axis, -1)[..., order] for each in arrays]
    with np.errstate(over="ignore"):
        for *line, at in (place for place in np.ndindex(lines[0].shape) if place[-1]):
            sides = [tuple(each[(*line, step)] for each in lines) for step in (at - 1, at)]
            found = combine(*sides) if is_group else [combine(*(side[0] for side in sides))]
            for each, value in zip(lines, found, strict=True):
                each[(*line, at)] = value
    return tuple(map(tile, arrays)) if is_group else tile(arrays[0])


def reduce(combine, xs, axis):
    scanned = associative_scan(combine, xs, axis)
    return tuple(each.take([-1], axis) for each in scanned) if type(xs) is tuple else scanned.take([-1], axis)


def cumsum(x, axis, reverse=False):
    wide = x if x.itemsize >= 4 else x.to(i32 if x.dtype.kind in "iub" else f32)
    return flip(cumsum(flip(x, axis), axis), axis) if reverse else tile(np.cumsum(wide, axis, wide.dtype))


def argsort(x, axis=-1, descending=False):
    """Descending as JAX has it: equal elements still keep their order."""
    if descending:
        return x.shape[axis] - 1 - flip(argsort(flip(x, axis), axis), axis)
    return tile(np.argsort(_comparable(x), axis, kind="stable")).to(i32)


def sort(x, axis=-1, descending=False):
    return take_along_axis(x, argsort(x, axis, descending), axis)


def top_k(x, k):
    return sort(x, descending=True)[..., :k], argsort(x, descending=True)[..., :k]


def take_along_axis(x, indices, axis):
    return tile(np.take_along_axis(*_with_zero(np.asarray(x), indices, axis), axis))


def flip(x, axis=None):
    return tile(np.flip(np.asarray(x), axis))


def stack(tiles, axis=0):
    return tile(np.stack(tiles, axis))


def histogram(x, bins):
    values = np.asarray(x)
    return tile(np.bincount(values[(values >= 0) & (values < bins)], minlength=bins)).to(i32)


def lds_array(shape, dtype):
    return Tensor(np.zeros(shape, dtype))


def pipeline(*bounds, stages):
    return range(*bounds)


stage, share, maximum, minimum, unroll = load, tile, np.maximum, np.minimum, iter
