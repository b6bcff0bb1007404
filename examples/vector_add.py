"""Adds two vectors. Try `wavec run examples/vector_add.py`."""

import numpy as np

import wavec.lang as wl
from wavec import samples


def inputs(N):
    x, y = samples.normal([N], np.float32, seed=1), samples.normal([N], np.float32, seed=2)
    return {"x": x, "y": y, "out": np.zeros(N, np.float32)}


def grid(x, y, out, BLOCK):
    if not x.shape == y.shape == out.shape:
        raise ValueError("x, y and out must have one shape")
    return wl.cdiv(out.shape[0], BLOCK)


@wl.kernel(
    grid=grid,
    sizes={"N": (5000, 1 << 27)},
    inputs=inputs,
    reference=lambda x, y: {"out": x + y},
    tuning={"BLOCK": (1024, 2048, 4096, 8192)},
)
def vector_add(x: wl.Tensor, y: wl.Tensor, out: wl.Tensor, BLOCK: wl.Const = 4096):
    start = wl.workgroup(0) * BLOCK
    total = wl.load(x.tile(start, (BLOCK,))) + wl.load(y.tile(start, (BLOCK,)))
    wl.store(out.tile(start, (BLOCK,)), total)  # what lies past the end is not written
