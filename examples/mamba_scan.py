"""Mamba-2's selective scan, in one pass over the tokens. Try `wavec run examples/mamba_scan.py`."""

from math import e, inf, log2

import ml_dtypes
import numpy as np

import wavec.lang as wl
from wavec import samples

SIZE, STATE = 64, 128  # of a head


def inputs(TOKENS, HEADS, GROUPS):
    draw, bf16 = np.random.default_rng(0), ml_dtypes.bfloat16
    b, c = samples.normal([2, TOKENS, GROUPS, STATE], bf16)
    return {
        "x": samples.normal([TOKENS, HEADS, SIZE], bf16),
        "steps": draw.uniform(0, 0.125, (TOKENS, HEADS)).astype(bf16),
        "rates": -draw.uniform(0.25, 4, HEADS).astype(np.float32),
        "b": b,
        "c": c,
        "out": np.zeros((TOKENS, HEADS, SIZE), bf16),
        "final": np.zeros((HEADS, SIZE, STATE), np.float32),
    }


def reference(x, steps, rates, b, c):
    x, steps = x.astype(np.float64), steps.astype(np.float64)[..., None, None]
    b, c = (each.astype(np.float64).repeat(len(rates) // each.shape[1], 1)[:, :, None] for each in (b, c))
    state, out = 0, np.zeros_like(x)
    for t in range(len(x)):
        state = state * np.exp(steps[t] * rates[:, None, None]) + steps[t] * x[t, :, :, None] * b[t]
        out[t] = (state * c[t]).sum(2)
    return {"out": out, "final": state}


@wl.kernel(
    waves=lambda WAVES: WAVES,
    grid=lambda x, COLUMNS: (wl.cdiv(x.shape[2], COLUMNS), x.shape[1]),
    sizes={"TOKENS": (200, 8192), "HEADS": (2, 128), "GROUPS": (1, 8)},
    inputs=inputs,
    reference=reference,
    tolerance=2**-6,
)
def mamba_scan(
    x: wl.Tensor,
    steps: wl.Tensor,
    rates: wl.Tensor,
    b: wl.Tensor,
    c: wl.Tensor,
    out: wl.Tensor,
    final: wl.Tensor,
    CHUNK: wl.Const = 64,
    COLUMNS: wl.Const = 32,
    STATE: wl.Const = STATE,
    WAVES: wl.Const = 4,
):
    """Within a chunk the recurrence is a masked product, like attention. The state carries the rest."""
    column, head = wl.workgroup(0) * COLUMNS, wl.workgroup(1)
    group, rate = head // (x.shape[1] // b.shape[1]), rates[head] * log2(e)
    causal = wl.arange(CHUNK)[:, None] >= wl.arange(CHUNK)
    state = wl.zeros((STATE, COLUMNS))
    for start in wl.pipeline(0, x.shape[0], CHUNK):
        keys = wl.stage(b[:, group].tile(start, 0, (CHUNK, STATE)))
        queries = wl.load(c[:, group].tile(start, 0, (CHUNK, STATE)))
        values = wl.load(x[:, head].tile(start, column, (CHUNK, COLUMNS)))
        step = wl.maximum(wl.load(steps[:, head].tile(start, (CHUNK,))).to(wl.f32), 0)
        decay = wl.cumsum(step * rate, 0)
        last = decay[-1]

        weights = (queries @ keys.T) * wl.exp2(wl.where(causal, decay[:, None] - decay, -inf))
        carried = (queries @ state.to(x.dtype)) * wl.exp2(decay)[:, None]
        result = wl.mma(weights.to(x.dtype), (values * step[:, None]).to(x.dtype), carried)
        wl.store(out[:, head].tile(start, column, (CHUNK, COLUMNS)), result)
        remaining = (values * (step * wl.exp2(last - decay))[:, None]).to(x.dtype)
        state = wl.mma(keys.T, remaining, state * wl.exp2(last))
    wl.store(final[head].tile(column, 0, (COLUMNS, STATE)), state.T)
