"""The second launch of split-K."""

import wavec.lang as wl


@wl.kernel
def add_parts(parts: wl.Tensor[wl.f32, 2], out: wl.Tensor[1], COLUMNS: wl.Const = 1024) -> None:
    """`out = parts.sum(0)`, in a fixed order."""
    window = wl.workgroup(0) * COLUMNS, (COLUMNS,)
    wl.store(out.tile(*window), wl.sum_splits(parts, *window))
