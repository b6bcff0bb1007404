"""What compiled code assumes of a tensor argument.

A launch classifies each tensor, and a kernel is compiled once for each class. The code object carries the
class as the argument's type name, so a launch can refuse a tensor that the code would get wrong.
"""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

# Offsets within a tile fit in 32 bits when its rows are less than this many bytes apart.
REGULAR_STRIDE_LIMIT = 1 << 20
WIDE_ALIGNMENT = 16
# In a smaller tensor any element is a 31-bit offset away, even from a tile that starts before the tensor.
NEAR_LIMIT = (1 << 31) - (1 << 22)
NEAR, FAR = "N", "F"

_TYPE_NAME = re.compile(r"(\w+)\[([ura]*)\]@(\d+)(L?)([NF]?)((?:\{\d+(?:,\d+)+\})*)")


def short_length_limit(itemsize: int) -> int:
    """Lengths below this are passed, and indexed, in 32 bits. A byte may hold two packed elements."""
    return 1 << (30 if itemsize == 1 else 31)


@dataclass(frozen=True)
class TensorClass:
    """Written as `bfloat16[aru]@16`: the element type, a letter for each axis, and the alignment.

    An axis is `u` if its stride is one element, `r` (regular) if its stride is at least the length of the
    `u` axis and under `REGULAR_STRIDE_LIMIT` bytes, and `a` if its stride may be anything. A final `L`
    marks a long tensor, whose lengths are i64. A tensor is far (`F`) if it spans `NEAR_LIMIT` bytes or has a
    negative stride, and code that is right only for other tensors asks for a near one (`N`).
    Code that sees several axes as one lists them last, as in `{0,1}`.
    """

    dtype: str  # NumPy's or ml_dtypes' name
    axes: str
    alignment: int  # bytes that divide the address and, from rank 2, other strides and the `u` axis's length
    long: bool = False
    reach: str = ""  # or `NEAR` or `FAR`
    merged: tuple[tuple[int, ...], ...] = ()

    def __str__(self) -> str:
        merged = "".join(f"{{{','.join(map(str, axes))}}}" for axes in self.merged)
        return f"{self.dtype}[{self.axes}]@{self.alignment}{'L' * self.long}{self.reach}{merged}"

    @staticmethod
    @cache
    def parse(type_name: str) -> "TensorClass | None":
        """The class that a type name spells, or None for a name from another compiler."""
        if not (match := _TYPE_NAME.fullmatch(type_name)):
            return None
        merged = tuple(tuple(map(int, axes.split(","))) for axes in re.findall(r"[\d,]+", match[6]))
        if any(axis >= len(match[2]) for axes in merged for axis in axes):
            return None
        return TensorClass(match[1], match[2], int(match[3]), bool(match[4]), match[5], merged)

    @classmethod
    def common(cls, dtype: str, rank: int) -> "TensorClass":
        """The class of an aligned row-major tensor."""
        return cls(dtype, "u".rjust(rank, "r") if rank else "", WIDE_ALIGNMENT)

    def accepts(self, actual: "TensorClass") -> bool:
        """Whether code compiled for this class is right for a tensor of class `actual`."""
        return (
            (self.dtype, len(self.axes)) == (actual.dtype, len(actual.axes))
            and self.alignment <= actual.alignment
            and self.long >= actual.long
            and (self.reach, actual.reach) != (NEAR, FAR)
            and all(needed in ("a", found) for needed, found in zip(self.axes, actual.axes, strict=True))
        )

    def unmergeable(self, itemsize: int, shape: Sequence[int], strides: Sequence[int]) -> str | None:
        """Why the code cannot merge the axes of a tensor that it otherwise accepts, if it cannot."""
        for axes in self.merged if 0 not in shape else ():
            kept = [axis for axis in axes if shape[axis] > 1]
            is_unit = (
                not kept or strides[kept[-1]] == itemsize or all(self.axes[axis] != "u" for axis in axes)
            )
            if not is_unit or any(strides[a] != shape[b] * strides[b] for a, b in itertools.pairwise(kept)):
                return f"the kernel merges axes {list(axes)}, so pass a contiguous copy"
            if not self.long and math.prod(shape[axis] for axis in axes) >= short_length_limit(itemsize):
                return f"the kernel merges axes {list(axes)}, but their length would not fit in 32 bits"
        return None


def list_of(name: str) -> str:
    """The list that an argument such as `params[3]` belongs to; for any other, nothing."""
    return name.partition("[")[0] if name.endswith("]") else ""


def reached_through(name: str) -> str:
    """The argument through whose pointer the code reaches this one."""
    return f"{owner}[0]" if (owner := list_of(name)) else name


def classify(
    dtype: str, itemsize: int, address: int, shape: Sequence[int], strides: Sequence[int]
) -> tuple[TensorClass, tuple[int, ...]]:
    """The class of a tensor with these strides in bytes, and the strides in bytes to pass for it.

    The two sets of strides differ where a stride means nothing: on an axis of length 1, or with no elements.
    """
    trivial = [axis for axis, size in enumerate(shape) if size == 1 or 0 in shape]
    contiguous = [axis for axis, stride in enumerate(strides) if stride == itemsize and axis not in trivial]
    unit = max(contiguous or trivial, default=None)
    row_bytes = itemsize if unit is None else itemsize * max(shape[unit], 1)
    passed = tuple(
        itemsize if axis == unit else row_bytes if axis in trivial else stride
        for axis, stride in enumerate(strides)
    )
    axes = "".join(
        "u" if axis == unit else "r" if row_bytes <= stride < REGULAR_STRIDE_LIMIT else "a"
        for axis, stride in enumerate(passed)
    )
    low_bits = address | (row_bytes if len(shape) > 1 else 0)
    for axis, stride in enumerate(passed):
        low_bits |= 0 if axis == unit else stride
    alignment = next((size for size in (WIDE_ALIGNMENT, 4) if low_bits % size == 0), 1)
    long = max(shape, default=0) >= short_length_limit(itemsize)
    span = sum((size - 1) * stride for size, stride in zip(shape, passed, strict=True))
    is_far = long or span >= NEAR_LIMIT or min(passed, default=0) < 0
    return TensorClass(dtype, axes, max(alignment, itemsize), long, FAR * is_far), passed
