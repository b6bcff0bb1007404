"""A small kernel that declares everything, for the tests of the driver and the command line."""

import numpy as np

import wavec.lang as wl


@wl.kernel(
    waves=1,
    grid=lambda x, TILE: -(-x.shape[0] // TILE),
    sizes={"N": (300, 1 << 16)},
    inputs=lambda N: {"x": np.arange(N, dtype=np.float32), "out": np.zeros(N, np.float32), "factor": 3.0},
    reference=lambda x, factor: {"out": x * factor},
    tuning={"TILE": (64, 256)},
)
def scale(x: wl.Tensor, out: wl.Tensor, factor: wl.f32 = 2.0, TILE: wl.Const = 64, ERROR: wl.Const = 0):
    start = wl.workgroup(0) * TILE
    wl.store(out.tile(start, (TILE,)), wl.load(x.tile(start, (TILE,))) * factor + ERROR)
