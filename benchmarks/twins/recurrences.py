"""Linear recurrences, computed a chunk of tokens at a time."""

from math import e, inf, log2
from typing import Any

import torch

import wavec
import wavec.lang as wl
from examples.mamba_scan import mamba_scan

_CHUNK = 64


def vllm_mamba_scan(
    x: Any, steps: Any, rates: Any, b: Any, c: Any, *, chunk: int = 32, workgroups: int = 512, waves: int = 2
) -> Any:
    out, final = torch.empty_like(x), x.new_empty(*x.shape[1:], b.shape[2])
    segments = min(wl.cdiv(workgroups, len(rates)), wl.cdiv(len(x), chunk))
    ends, fadings = x.new_empty(segments, *final.shape), rates.new_empty(segments, len(rates))
    program = wavec.compile(mamba_scan, SIZE=x.shape[2], STATE=b.shape[2], CHUNK=chunk, WAVES=waves)
    program.launch(x, steps, rates, b, c, None, None, ends, fadings)
    program.launch(x, steps, rates, b, c, out, final, ends, fadings)
    return out


@wl.kernel(waves=lambda WAVES: WAVES)
def solve_chunks(
    q: wl.Tensor,
    k: wl.Tensor,
    gates: wl.Tensor,
    betas: wl.Tensor,
    solved: wl.Tensor,
    weights: wl.Tensor,
    decays: wl.Tensor,
    SIZE: wl.Const,
    WAVES: wl.Const,
):
    """What each token of a chunk writes depends on what those before it wrote: a triangular system."""
    head, start, batch = wl.workgroup(0), wl.workgroup(1) * _CHUNK, wl.workgroup(2)
    queries, keys = (wl.load(each[batch, :, head].tile(start, 0, (_CHUNK, SIZE))) for each in (q, k))
    gate, beta = (wl.load(each[batch, :, head].tile(start, (_CHUNK,))).to(wl.f32) for each in (gates, betas))
    decay = wl.cumsum(gate * log2(e), 0)
    wl.store(decays[batch, head].tile(start, (_CHUNK,)), decay)
    row, column = wl.arange(_CHUNK)[:, None], wl.arange(_CHUNK)
    fading = wl.exp2(wl.where(row >= column, decay[:, None] - decay, -inf))
    wl.store(weights[batch, head].tile(start, 0, (_CHUNK, _CHUNK)), (queries @ keys.T) * fading)

    # The inverses of the diagonal blocks give those of blocks twice as large.
    system = ((keys @ keys.T) * fading * -beta[:, None]).to(wl.f16)
    inverse = wl.where(row == column, 1, wl.where(row ^ column == 1, system, 0)).to(wl.f32)
    for level in wl.unroll(range(1, int(log2(_CHUNK)))):
        known, corners = inverse.to(wl.f16), wl.where((row ^ column) >> level == 1, system, 0)
        inverse = wl.mma((known @ corners).to(wl.f16), known, inverse)
    wl.store(solved[batch, head].tile(start, 0, (_CHUNK, _CHUNK)), inverse * beta)


@wl.kernel(waves=lambda WAVES: WAVES)
def delta_rule(
    q: wl.Tensor,
    k: wl.Tensor,
    v: wl.Tensor,
    solved: wl.Tensor,
    weights: wl.Tensor,
    decays: wl.Tensor,
    out: wl.Tensor,
    SIZE: wl.Const,
    COLUMNS: wl.Const,
    WAVES: wl.Const,
):
    head, column, batch = wl.workgroup(0), wl.workgroup(1) * COLUMNS, wl.workgroup(2)
    state = wl.zeros((SIZE, COLUMNS))
    for start in wl.pipeline(0, q.shape[1], _CHUNK):
        queries, keys = (wl.load(each[batch, :, head].tile(start, 0, (_CHUNK, SIZE))) for each in (q, k))
        values = wl.load(v[batch, :, head].tile(start, column, (_CHUNK, COLUMNS)))
        inverse, weight = (
            wl.load(t[batch, head].tile(start, 0, (_CHUNK, _CHUNK))) for t in (solved, weights)
        )
        decay = wl.load(decays[batch, head].tile(start, (_CHUNK,)))[:, None]
        last = decays[batch, head, start + _CHUNK - 1]

        known = state.to(v.dtype)
        written = inverse @ (values - (keys @ known) * wl.exp2(decay)).to(v.dtype)
        result = wl.mma(weight, written.to(v.dtype), (queries @ known) * wl.exp2(decay))
        wl.store(out[batch, :, head].tile(start, column, (_CHUNK, COLUMNS)), result)
        state = wl.mma(keys.T, (written * wl.exp2(last - decay)).to(v.dtype), state * wl.exp2(last))


def fla_gated_delta_rule(
    q: Any,
    k: Any,
    v: Any,
    gates: Any,
    betas: Any,
    *,
    solving_waves: int = 2,
    columns: int = 16,
    waves: int = 4,
) -> Any:
    batch, tokens, heads, size = q.shape
    chunks, out = wl.cdiv(tokens, _CHUNK), torch.empty_like(v)
    decays = gates.new_empty(batch, heads, chunks * _CHUNK, dtype=torch.float32)
    chunked = *(v.new_empty(*decays.shape, _CHUNK) for _ in range(2)), decays
    program = wavec.compile(solve_chunks, SIZE=size, WAVES=solving_waves)
    program.launch(q, k, gates, betas, *chunked, grid=(heads, chunks, batch))
    program = wavec.compile(delta_rule, SIZE=size, COLUMNS=columns, WAVES=waves)
    program.launch(q, k, v, *chunked, out, grid=(heads, wl.cdiv(v.shape[3], columns), batch))
    return out
