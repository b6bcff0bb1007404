"""Split-K: dividing a long loop along grid axis 1 when a problem has too few tiles to fill a GPU."""

from typing import Any

import wavec.lang as wl


def split_of(first: Any, stop: Any, step: int) -> tuple[Any, Any]:
    """This workgroup's split of a range, in whole steps. It may be empty."""
    length = wl.cdiv(wl.cdiv(wl.maximum(stop - first, 0), step), wl.workgroups(1)) * step
    first += wl.workgroup(1) * length
    return first, wl.minimum(first + length, stop)


@wl.kernel
def add_parts(
    parts: wl.Tensor[wl.f32, 2], out: wl.Tensor[1], PARTS: wl.Const = 8, COLUMNS: wl.Const = 1024
) -> None:
    """`out = parts.sum(0)`, in a fixed order."""
    column = wl.workgroup(0) * COLUMNS
    total = wl.zeros((COLUMNS,))
    for first in range(0, parts.shape[0], PARTS):
        total = sum([wl.load(parts[first + part].tile(column, (COLUMNS,))) for part in range(PARTS)], total)
    wl.store(out.tile(column, (COLUMNS,)), total)
