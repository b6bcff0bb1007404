"""Split-K: dividing a long loop among workgroups, when a problem has too few tiles to fill a GPU."""

import math
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.arithmetic import where
from wavec.lang.functions import cdiv, maximum, minimum, workgroup, workgroups
from wavec.lang.memory import atomic_add, load, store
from wavec.lang.shapes import zeros
from wavec.lang.source import interpreted
from wavec.lang.tile import Tile, describe
from wavec.lang.views import View, Window

_ELEMENTS_AT_ONCE = 1 << 13  # of the splits' results: 32 registers in each of four waves
_MOST_SPLITS_AT_ONCE = 16


def split_of(first: Any, stop: Any, step: Any, axis: int = 1, *, part: Any = None) -> tuple[Any, Any]:
    """This workgroup's part of a range that a grid axis splits, in whole steps. It may be empty.

    `part`, a pair of a split's number and the number of splits, stands in for the grid axis.
    """
    if not isinstance(step, Tile) and not (hasattr(step, "__index__") and step > 0):
        raise CompileError(f"a range is split in steps of a positive integer, not {describe(step)}")
    split, splits = part or (workgroup(axis), workgroups(axis))
    length = cdiv(cdiv(maximum(stop - first, 0), step), splits) * step
    first += split * length
    return first, minimum(first + length, stop)


@interpreted
def sum_splits(parts: View, *window: Any, cache: str | None = None) -> Tile:
    """The sum of `parts[split].tile(*window)` over all splits, in a fixed order."""
    count = _splits_at_once(parts, window)
    origin, shape = window[:-1], window[-1]
    total = zeros(shape, dtypes.widened(parts.dtype))
    for first in range(0, parts.shape[0], count):
        total += load(parts.tile(first, *origin, (count, *shape)), cache=cache).sum(0, keepdims=False)
    return total


@interpreted
def join_splits(part: Tile, parts: View, split: Any, arrivals: Window) -> tuple[Tile, Tile]:
    """Adds up the splits' results within the launch, in a fixed order. No workgroup waits for another.

    Each stores its `part` as `parts[split]`. Gives whether this workgroup was the last to do so, and for that
    one the sum. `arrivals` is a counter that must be zero before the launch, and is so again after it.
    """
    window = _whole(part, parts)
    store(parts[split].tile(*window), part, cache="coherent")
    is_last = atomic_add(arrivals, 1) == parts.shape[0] - 1
    store(arrivals, 0, mask=is_last)
    return is_last, sum_splits(parts[: where(is_last, parts.shape[0], 0)], *window, cache="coherent")


def _splits_at_once(parts: View, window: tuple[Any, ...]) -> int:
    if not (isinstance(parts, View) and len(window) == parts.ndim and isinstance(window[-1], tuple)):
        raise CompileError("sum_splits takes a tensor of splits, and then an origin and a shape within one")
    return min(1 << max(_ELEMENTS_AT_ONCE // math.prod(window[-1]), 1).bit_length() - 1, _MOST_SPLITS_AT_ONCE)


def _whole(part: Tile, parts: View) -> tuple[Any, ...]:
    if not (isinstance(part, Tile) and isinstance(parts, View) and parts.ndim == part.ndim + 1):
        raise CompileError(f"the splits of {describe(part)} need one more axis, unlike {describe(parts)}")
    return *[0] * part.ndim, part.shape
