"""Checks an array against the MLIR memref type of the argument that it is passed for."""

import math
import re
from typing import NamedTuple

from wavec.errors import LaunchError
from wavec.runtime.arrays import Array

_MEMREF = re.compile(r"memref<((?:(?:\d+|\?)x)*)(?:vector<((?:\d+x)+))?(\w+)>?(?:, strided<\[(.*?)\])?.*>")
_FLOAT8 = ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0FNU")
_FLOAT8_DTYPES = {f"f8{name}": f"float8_{name.lower()}" for name in _FLOAT8}
_PACKED_BITS = {"i4": 4, "f4E2M1FN": 4, "f6E2M3FN": 6, "f6E3M2FN": 6}
# The first is the natural type. NumPy files cannot hold the narrow floats, so their raw bits pass too.
_DTYPES = {
    "i1": ("bool", "uint8", "int8"),
    "i8": ("int8", "uint8", "bool", *_FLOAT8_DTYPES.values()),
    **{f"i{bits}": (f"int{bits}", f"uint{bits}") for bits in (16, 32, 64)},
    "index": ("int64", "uint64"),
    **{f"f{bits}": (f"float{bits}",) for bits in (16, 32, 64)},
    "bf16": ("bfloat16", "uint16"),
    **{name: (dtype, "uint8") for name, dtype in _FLOAT8_DTYPES.items()},
    **dict.fromkeys(_PACKED_BITS, ("uint8", "int8")),
}

Sizes = tuple[int | None, ...]  # None is dynamic


class MemRef(NamedTuple):
    text: str
    element: str
    shape: Sizes
    lanes: Sizes  # the shape of a vector element
    strides: Sizes | None  # in elements; None is row-major

    @classmethod
    def parse(cls, type_name: str) -> "MemRef | None":
        match = _MEMREF.fullmatch(type_name)
        if not match or match[3] not in _DTYPES:
            return None
        strides = None if match[4] is None else _sizes(match[4])
        return cls(type_name, match[3], _sizes(match[1]), _sizes(match[2] or ""), strides)

    @property
    def dtype(self) -> str:
        return _DTYPES[self.element][0]

    def fit(self, array: Array) -> dict[str, int]:
        """The sizes and strides to pass for `array`, by the suffixes of their arguments' names."""
        if array.dtype not in _DTYPES[self.element]:
            raise LaunchError(f"{self.text} needs an array of {self.dtype}, not {array.dtype}")
        wanted = self.shape + self.lanes
        if self.strides is None and None not in wanted:
            count = math.prod(size or 0 for size in wanted)
            if self.element in _PACKED_BITS:
                count, wanted = -(-count * _PACKED_BITS[self.element] // 8), array.shape
            if math.prod(array.shape) == count and (len(array.shape) == 1 or array.shape == wanted):
                self._check_strides(array, _row_major(array.shape))
                return {}
            raise LaunchError(f"{self.text} does not match an array of shape {array.shape}")
        if self.element in _PACKED_BITS:
            raise LaunchError(f"no array describes {self.text}: give it a static shape, or use i8")
        sizes = zip(wanted, array.shape, strict=True)
        if len(wanted) != len(array.shape) or any(size not in (None, found) for size, found in sizes):
            raise LaunchError(f"{self.text} does not match an array of shape {array.shape}")
        rank, strides = len(self.shape), _row_major(array.shape)
        width = math.prod(array.shape[rank:])
        for axis, stride in enumerate(self.strides or ()):
            given = array.strides[axis] // (width * array.itemsize)
            strides[axis] = width * (given if stride is None else stride)
        self._check_strides(array, strides)
        return {
            **{f"shape{axis}": array.shape[axis] for axis in range(rank)},
            **{f"element_stride{axis}": strides[axis] // width for axis in range(rank)},
        }

    def _check_strides(self, array: Array, strides: list[int]) -> None:
        needed = tuple(stride * array.itemsize for stride in strides)
        differ = zip(array.shape, array.strides, needed, strict=True)
        if 0 not in array.shape and any(size > 1 and found != stride for size, found, stride in differ):
            raise LaunchError(f"{self.text} needs strides of {needed} bytes, not {array.strides}")


def _sizes(text: str) -> Sizes:
    return tuple(None if size == "?" else int(size) for size in re.findall(r"-?\d+|\?", text))


def _row_major(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
