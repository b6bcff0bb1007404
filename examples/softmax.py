"""The softmax of each row of a matrix. Try `wavec run examples/softmax.py`."""

from math import inf

import numpy as np

import wavec.lang as wl
from wavec import samples


def inputs(ROWS, COLUMNS):
    return {"x": samples.normal([ROWS, COLUMNS], np.float32), "out": np.zeros((ROWS, COLUMNS), np.float32)}


def reference(x):
    powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    return {"out": powers / powers.sum(1, keepdims=True)}


def grid(x, out):
    if x.shape != out.shape:
        raise ValueError("x and out must have one shape")
    return x.shape[0]


@wl.kernel(
    grid=grid,
    sizes={"ROWS": (6, 32768), "COLUMNS": (1000, 4096)},
    inputs=inputs,
    reference=reference,
)
def softmax(x: wl.Tensor, out: wl.Tensor, BLOCK: wl.Const = 4096):
    """A row's first block stays in registers, so a row that fits in it is read once."""
    source, target = x[wl.workgroup(0)], out[wl.workgroup(0)]
    rest = range(BLOCK, source.shape[0], BLOCK)

    def block(start):
        return wl.load(source.tile(start, (BLOCK,)), other=-inf).to(wl.f32)

    first = block(0)
    maximum = first.max()
    for start in rest:
        maximum = max(maximum, block(start).max())

    powers = wl.exp(first - maximum, fast=True)
    total = powers.sum()
    for start in rest:
        total += wl.exp(block(start) - maximum, fast=True).sum()

    wl.store(target.tile(0, (BLOCK,)), powers * (1 / total))
    for start in rest:
        wl.store(target.tile(start, (BLOCK,)), wl.exp(block(start) - maximum, fast=True) * (1 / total))
