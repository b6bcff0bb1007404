"""Tells a kernel's author why an access to global memory is slower than it could be."""

import math

from wavec.dialect import ops, types
from wavec.dialect.build import remark_at
from wavec.dialect.layout import Layout
from wavec.lowering.tiles.windows import Window
from wavec.signature import REGULAR_STRIDE_LIMIT

_WIDE_ENOUGH = 8  # bytes


def remark_if_slow(access: ops.Load | ops.Store, window: Window, runs: Layout) -> None:
    """`runs` has a chunk for each instruction. A tile too small to give each thread a wide run is let be."""
    if math.prod(window.shape) * window.bits // 8 < ops.WIDEST_ACCESS << len(runs.threads):
        return
    what, size = types.describe(access.window), (window.bits << len(runs.vector)) // 8
    if size < _WIDE_ENOUGH and (why := _why_narrow(access, window)):
        remark_at(access.op, "narrow access", f"{what} moves {size} bytes at a time, since {why}")
    if not window.fits_buffer:
        why = f"its rows overlap, are stepped through, or lie {REGULAR_STRIDE_LIMIT >> 20} MiB or more apart"
        why = (
            why if window.picks is None else "its tensor spans about 2 GiB or more, or has a negative stride"
        )
        remark_at(access.op, "slow path", f"{what} needs a 64-bit address for each lane, since {why}")


def _why_narrow(access: ops.Load | ops.Store, window: Window) -> str | None:
    if window.unit not in window.spanned:
        if window.picks is None:
            return "it does not span the tensor's axis of unit stride"
        return "no index counts up alone, as `k + wl.arange(n)` does, along the tensor's axis of unit stride"
    if window.longest_run(access) * window.bits < 8 * _WIDE_ENOUGH:
        return (
            "its mask may change between neighbouring elements: slice the tensor to end where the mask does"
        )
    if window.alignment < 4:
        return "its rows may start off a multiple of 4 bytes"
    return None
