"""Seeing a tensor in another shape."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from wavec.dialect.build import definition
from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.debugging import check
from wavec.lang.tile import Tile, as_tile, describe, operand
from wavec.lang.views import View
from wavec.signature import REGULAR_STRIDE_LIMIT


class ArgumentAxis(NamedTuple):
    argument: int  # its pointer's place among the kernel's arguments
    axis: int
    size: Tile


def reshape_view(view: View, sizes: Sequence[Any]) -> View:
    """The axes at either end whose sizes stay are left alone. The others are merged, and then split."""
    sizes = list(map(_checked_size, sizes))
    if sum(_is(size, -1) for size in sizes) > 1 or not sizes:
        raise CompileError("a tensor's new shape needs at least one size, of which at most one is -1")
    if view.dtype.is_packed:
        raise CompileError("reshape the bytes before seeing them as packed elements")
    view, old = view if view.ndim else view[None], view.shape or (1,)
    first, last, most = 0, 0, min(len(old), len(sizes)) - 1
    while first < most and _stays(old[first], sizes[first]):
        first += 1
    while first + last < most and _stays(old[-1 - last], sizes[-1 - last]):
        last += 1
    return _split(_merged(view, range(first, len(old) - last)), first, sizes[first : len(sizes) - last])


def _checked_size(size: Any) -> Any:
    size = operand(size)
    if isinstance(size, Tile):
        if not size.shape and size.dtype.kind in ("signed", "unsigned"):
            return size
    elif type(size) is int and size >= -1:
        return size
    raise CompileError(f"a size is an integer that is not negative, or -1, not {describe(size)}")


def _is(size: Any, other: Any) -> bool:
    if isinstance(size, Tile) or isinstance(other, Tile):
        return isinstance(size, Tile) and isinstance(other, Tile) and bool(size.value == other.value)
    return bool(size == other)


def _stays(old: Any, new: Any) -> bool:
    """`t.shape[1]` serves for the first axis of `t[i]` too, although that is empty if `i` is out of range."""
    while not _is(old, new):
        choice = definition(old.value) if isinstance(old, Tile) else None
        if (
            not choice
            or choice.name != "arith.select"
            or choice.operands[2] != tracer().constant(0, old.dtype)
        ):
            return False
        old = Tile(choice.operands[1], old.dtype)
    return True


def _merged(view: View, axes: range) -> View:
    if len(axes) == 1:
        return view
    kept = [axis for axis in axes if not _is(view.shape[axis], 1)] or [axes[0]]
    sizes, strides = ([numbers[axis] for axis in kept] for numbers in (view.shape, view.byte_strides))
    letters, stride = {view.axes[axis] for axis in kept}, strides[0]
    if len(kept) > 1:
        _require_dense(view, sizes, strides)
    for size, inner in zip(sizes[1:], strides[1:], strict=True):
        stride = where(size == 1, stride, inner) if isinstance(size, Tile) else inner
    if "u" in letters and len(kept) > 1:  # no other stride is known to span the longer rows
        view, stride = replace(view, axes=view.axes.replace("r", "a")), view.dtype.itemsize
    letter = "u" if "u" in letters else "a" if "a" in letters else "r"
    return view.spliced(axes[0], len(axes), (math.prod(sizes),), (stride,), letter)


def _require_dense(view: View, sizes: list[Any], strides: list[Any]) -> None:
    """Each axis must step over all of the next. For a kernel's argument, every launch checks that."""
    if not any(isinstance(number, Tile) for number in (*sizes[1:], *strides)):
        if all(strides[at - 1] == sizes[at] * strides[at] for at in range(1, len(sizes))):
            return
    elif all(isinstance(stride, Tile) and stride.value in tracer().argument_axes for stride in strides):
        found = [tracer().argument_axes[stride.value] for stride in strides]
        if all(_is(size, each.size) for size, each in zip(sizes[1:], found[1:], strict=True)):
            tracer().merged_axes[found[0].argument].add(tuple(each.axis for each in found))
            return
    raise CompileError(
        f"cannot merge axes of {view} that have been cut, stepped through or reshaped: reshape it first"
    )


def _split(view: View, axis: int, sizes: list[Any]) -> View:
    whole, stride, letter = view.shape[axis], view.byte_strides[axis], view.axes[axis]
    if len(sizes) == 1 and (_is(sizes[0], -1) or _stays(whole, sizes[0])):
        return view
    unknown = next((place for place, size in enumerate(sizes) if _is(size, -1)), None)
    given = [size for place, size in enumerate(sizes) if place != unknown]
    # Dividing by one size after another cannot overflow, as their product might.
    rest, fits = whole, True
    for size in given:
        if _is(size, 0):
            raise CompileError("a tensor's new sizes cannot be 0")
        fits = (size > 0) & (rest % size == 0) & fits
        rest = rest // size
    fits = fits & (rest == 1) if unknown is None else fits
    if fits is False:
        raise CompileError(f"cannot reshape an axis of {whole} elements to {sizes}")
    check(fits | (whole == 0), "the new shape does not fit the tensor")
    sizes = [_length(view, rest if place == unknown else size) for place, size in enumerate(sizes)]
    stride = view.dtype.itemsize if letter == "u" else stride
    strides = [stride]
    for size in sizes[:0:-1]:
        strides.insert(0, strides[0] * (as_tile(size, dtypes.i64) if isinstance(size, Tile) else size))
    is_regular = [letter == "u" and isinstance(each, int) and each < REGULAR_STRIDE_LIMIT for each in strides]
    letters = "".join("ar"[each] for each in is_regular[:-1]) + letter
    view = view.spliced(axis, 1, tuple(sizes), tuple(strides), letters)
    return view if fits is True else view.emptied_unless(fits)


def _length(view: View, size: Any) -> Any:
    if not isinstance(size, Tile):
        return min(size, view.index_type.highest)
    return view.clamped(size, view.index_type.highest)
