"""Mamba-2's selective scan, a chunk of tokens at a time. Try `wavec run examples/mamba_scan.py`."""

from math import e, log2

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
    grid=lambda x, ends: (x.shape[1], 1 if ends is None else len(ends)),
    sizes={"TOKENS": (200, 1024), "HEADS": (2, 512), "GROUPS": (1, 8)},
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
    out: wl.Tensor = None,
    final: wl.Tensor = None,
    ends: wl.Tensor = None,
    fadings: wl.Tensor = None,
    SIZE: wl.Const = SIZE,
    STATE: wl.Const = STATE,
    CHUNK: wl.Const = 64,
    WAVES: wl.Const = 4,
):
    """Within a chunk the recurrence is a masked product, like attention. The state carries the rest.

    If heads are few, `ends` cuts the tokens into segments. A first launch, with no `out`, notes the state
    that each adds and how much it fades the one before. A second one starts each from those before it.
    """
    head, segment = wl.workgroup(0), wl.workgroup(1)
    group, rate = head // (x.shape[1] // b.shape[1]), rates[head] * log2(e)
    length = wl.cdiv(x.shape[0], wl.workgroups(1) * CHUNK) * CHUNK
    state, fading = wl.zeros((SIZE, STATE)), 1.0
    if out is not None and ends is not None:
        for earlier in range(segment):
            state = state * fadings[earlier, head] + wl.load(ends[earlier, head].tile(0, 0, state.shape))
    for start in range(segment * length, (segment + 1) * length, CHUNK):
        keys = wl.load(b[:, group].tile(start, 0, (CHUNK, STATE)))
        values = wl.load(x[:, head].tile(start, 0, (CHUNK, SIZE)))
        step = wl.maximum(wl.load(steps[:, head].tile(start, (CHUNK,))).to(wl.f32), 0)
        decay = wl.cumsum(step * rate, 0)
        last = decay[-1]
        if out is not None:
            queries = wl.load(c[:, group].tile(start, 0, (CHUNK, STATE)))
            causal = wl.arange(CHUNK)[:, None] >= wl.arange(CHUNK)
            weights = wl.where(causal, wl.exp2(decay[:, None] - (decay - wl.log2(step))), 0)
            carried = (queries @ state.to(x.dtype).T) * wl.exp2(decay)[:, None]
            result = wl.mma(((queries @ keys.T) * weights).to(x.dtype), values, carried)
            wl.store(out[:, head].tile(start, 0, (CHUNK, SIZE)), result)
        remaining = values * (step * wl.exp2(last - decay))[:, None]
        state = wl.mma(remaining.to(x.dtype).T, keys, state * wl.exp2(last))
        fading *= wl.exp2(last)
    if out is None:
        wl.store(ends[segment, head].tile(0, 0, state.shape), state)
        fadings[segment, head] = fading
    elif segment == wl.workgroups(1) - 1:
        wl.store(final[head].tile(0, 0, state.shape), state)
