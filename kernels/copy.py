"""Copying between any strides, for the plans whose kernels cannot take a tensor as it lies."""

import wavec.lang as wl


@wl.kernel
def copy(source: wl.Tensor, target: wl.Tensor, ROWS: wl.Const = 16, COLUMNS: wl.Const = 128) -> None:
    """Where the last two axes differ in length, the copy is cropped or padded with zeros."""
    down, across = wl.cdiv(target.shape[-2], ROWS), wl.cdiv(target.shape[-1], COLUMNS)
    rest, column = wl.workgroup(0) // across, wl.workgroup(0) % across * COLUMNS
    rest, row = rest // down, rest % down * ROWS
    for _ in wl.unroll(target.ndim - 2):
        rest, index = rest // target.shape[0], rest % target.shape[0]
        source, target = source[index], target[index]
    wl.store(target.tile(row, column, (ROWS, COLUMNS)), wl.load(source.tile(row, column, (ROWS, COLUMNS))))
