"""Kernels that make one pass over rows: norms, activations, losses and a short convolution."""

from math import inf
from typing import Any

import torch

import wavec
import wavec.lang as wl


def _block(width: int) -> int:
    return 1 << (width - 1).bit_length()


def _waves(WAVES: int) -> int:
    return WAVES


@wl.kernel(waves=_waves)
def rms_norm(
    x: wl.Tensor, weight: wl.Tensor, y: wl.Tensor, inverse: wl.Tensor, BLOCK: wl.Const, WAVES: wl.Const
):
    row = wl.workgroup(0)
    values = wl.load(x[row].tile(0, (BLOCK,))).to(wl.f32)
    inverse[row] = scale = wl.rsqrt((values * values).sum() / x.shape[1] + 1e-6)
    wl.store(y[row].tile(0, (BLOCK,)), values * scale * wl.load(weight.tile(0, (BLOCK,))))


def liger_rms_norm(x: Any, weight: Any, *, waves: int = 4) -> Any:
    y, inverse = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
    wavec.compile(rms_norm, BLOCK=_block(x.shape[1]), WAVES=waves).launch(x, weight, y, inverse, grid=len(x))
    return y


@wl.kernel(waves=_waves)
def add_rms_norm(
    x: wl.Tensor,
    residual: wl.Tensor,
    weight: wl.Tensor,
    y: wl.Tensor,
    total: wl.Tensor,
    inverse: wl.Tensor,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    row = wl.workgroup(0)
    values = wl.load(x[row].tile(0, (BLOCK,))).to(wl.f32) + wl.load(residual[row].tile(0, (BLOCK,)))
    wl.store(total[row].tile(0, (BLOCK,)), values)
    inverse[row] = scale = wl.rsqrt((values * values).sum() / x.shape[1] + 1e-6)
    wl.store(y[row].tile(0, (BLOCK,)), values * scale * wl.load(weight.tile(0, (BLOCK,))))


def liger_add_rms_norm(x: Any, residual: Any, weight: Any, *, waves: int = 4) -> Any:
    y, total, inverse = torch.empty_like(x), torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
    program = wavec.compile(add_rms_norm, BLOCK=_block(x.shape[1]), WAVES=waves)
    program.launch(x, residual, weight, y, total, inverse, grid=len(x))
    return y, total


@wl.kernel(waves=_waves)
def layer_norm(
    x: wl.Tensor,
    weight: wl.Tensor,
    bias: wl.Tensor,
    y: wl.Tensor,
    moments: wl.Tensor,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    row, width = wl.workgroup(0), x.shape[1]
    window = x[row].tile(0, (BLOCK,))
    values = wl.load(window).to(wl.f32)
    mean = values.sum() / width
    centred = wl.where(window.inside, values - mean, 0)
    scale = wl.rsqrt((centred * centred).sum() / width + 1e-6)
    moments[0, row], moments[1, row] = mean, scale
    gain, shift = wl.load(weight.tile(0, (BLOCK,))), wl.load(bias.tile(0, (BLOCK,)))
    wl.store(y[row].tile(0, (BLOCK,)), centred * scale * gain + shift)


def liger_layer_norm(x: Any, weight: Any, bias: Any, *, waves: int = 4) -> Any:
    y, moments = torch.empty_like(x), x.new_empty(2, len(x), dtype=torch.float32)
    program = wavec.compile(layer_norm, BLOCK=_block(x.shape[1]), WAVES=waves)
    program.launch(x, weight, bias, y, moments, grid=len(x))
    return y


@wl.kernel(waves=_waves, grid=lambda out, BLOCK: wl.cdiv(out.shape[0], BLOCK))
def swiglu(a: wl.Tensor, b: wl.Tensor, out: wl.Tensor, BLOCK: wl.Const, WAVES: wl.Const):
    start = wl.workgroup(0) * BLOCK
    gate = wl.load(a.tile(start, (BLOCK,))).to(wl.f32)
    wl.store(out.tile(start, (BLOCK,)), gate * wl.sigmoid(gate, fast=True) * wl.load(b.tile(start, (BLOCK,))))


def liger_swiglu(a: Any, b: Any, *, block: int = 4096, waves: int = 4) -> Any:
    out = a.new_empty(a.shape)
    wavec.compile(swiglu, BLOCK=block, WAVES=waves).launch(a.flatten(), b.flatten(), out.flatten())
    return out


@wl.kernel(waves=_waves)
def softmax(x: wl.Tensor, y: wl.Tensor, BLOCK: wl.Const, WAVES: wl.Const):
    values = wl.load(x[wl.workgroup(0)].tile(0, (BLOCK,)), other=-inf).to(wl.f32)
    powers = wl.exp(values - values.max(), fast=True)
    wl.store(y[wl.workgroup(0)].tile(0, (BLOCK,)), powers / powers.sum())


def liger_softmax(x: Any, *, waves: int = 4) -> Any:
    y = torch.empty_like(x)
    wavec.compile(softmax, BLOCK=_block(x.shape[1]), WAVES=waves).launch(x, y, grid=len(x))
    return y


@wl.kernel(waves=_waves)
def rope(
    q: wl.Tensor,
    k: wl.Tensor,
    cos: wl.Tensor,
    sin: wl.Tensor,
    HEADS: wl.Const,
    HALF: wl.Const,
    WAVES: wl.Const,
):
    batch, token = wl.workgroup(1), wl.workgroup(0)
    c, s = (wl.load(t[min(batch, t.shape[0] - 1), token].tile(0, (HALF,))).to(wl.f32) for t in (cos, sin))
    for x, heads in zip((q, k), HEADS, strict=True):
        low, high = (x[batch, :, token].tile(0, start, (heads, HALF)) for start in (0, HALF))
        first, second = wl.load(low), wl.load(high)
        wl.store(low, first * c - second * s)
        wl.store(high, second * c + first * s)


def liger_rope(q: Any, k: Any, cos: Any, sin: Any, *, waves: int = 2) -> Any:
    heads = _block(q.shape[1]), _block(k.shape[1])
    program = wavec.compile(rope, HEADS=heads, HALF=q.shape[3] // 2, WAVES=waves)
    program.launch(q, k, cos, sin, grid=(q.shape[2], len(q)))
    return q, k


@wl.kernel(waves=_waves)
def cross_entropy(logits: wl.Tensor, labels: wl.Tensor, losses: wl.Tensor, BLOCK: wl.Const, WAVES: wl.Const):
    row = wl.workgroup(0)
    maximum, total = wl.full((64 * WAVES, 1), -1e30), wl.zeros((64 * WAVES, 1))
    for start in wl.pipeline(0, logits.shape[1], BLOCK):
        values = wl.load(logits[row].tile(start, (BLOCK,)), other=-inf).to(wl.f32).reshape(64 * WAVES, -1)
        larger = wl.maximum(maximum, values.max(1))
        total = total * wl.exp(maximum - larger, fast=True) + wl.exp(values - larger, fast=True).sum(1)
        maximum = larger
    largest = maximum.max()
    lse = largest + wl.log((total * wl.exp(maximum - largest, fast=True)).sum())
    losses[row] = 0.0 if labels[row] == -100 else lse - logits[row, labels[row]]


def liger_cross_entropy(logits: Any, labels: Any, *, block: int = 8192, waves: int = 8) -> Any:
    losses = logits.new_empty(len(logits), dtype=torch.float32)
    wavec.compile(cross_entropy, BLOCK=block, WAVES=waves).launch(logits, labels, losses, grid=len(logits))
    return losses.sum() / (labels != -100).sum()


@wl.kernel(
    waves=_waves,
    grid=lambda y, TOKENS, WIDTH: (wl.cdiv(y.shape[2], WIDTH), wl.cdiv(y.shape[1], TOKENS), y.shape[0]),
)
def causal_conv1d(
    x: wl.Tensor,
    weight: wl.Tensor,
    y: wl.Tensor,
    TAPS: wl.Const,
    TOKENS: wl.Const,
    WIDTH: wl.Const,
    WAVES: wl.Const,
):
    channel, token, batch = wl.workgroup(0) * WIDTH, wl.workgroup(1) * TOKENS, wl.workgroup(2)
    taps, total = wl.load(weight.tile(channel, 0, (WIDTH, TAPS))).to(wl.f32), 0
    for tap in wl.unroll(range(TAPS)):
        total += wl.load(x[batch].tile(token + tap + 1 - TAPS, channel, (TOKENS, WIDTH))) * taps[:, tap]
    wl.store(y[batch].tile(token, channel, (TOKENS, WIDTH)), total * wl.sigmoid(total, fast=True))


def fla_causal_conv1d(x: Any, weight: Any, *, tokens: int = 32, width: int = 256, waves: int = 4) -> Any:
    y, sizes = torch.empty_like(x), {"TAPS": weight.shape[1], "TOKENS": tokens, "WIDTH": width}
    wavec.compile(causal_conv1d, **sizes, WAVES=waves).launch(x, weight, y)
    return y


@wl.kernel(waves=_waves, grid=lambda y, ROWS: wl.cdiv(y.shape[0], ROWS))
def l2_norm(x: wl.Tensor, y: wl.Tensor, inverse: wl.Tensor, ROWS: wl.Const, BLOCK: wl.Const, WAVES: wl.Const):
    row = wl.workgroup(0) * ROWS
    values = wl.load(x.tile(row, 0, (ROWS, BLOCK))).to(wl.f32)
    scale = wl.rsqrt((values * values).sum(1) + 1e-6)
    wl.store(inverse.tile(row, (ROWS,)), scale)
    wl.store(y.tile(row, 0, (ROWS, BLOCK)), values * scale)


def fla_l2_norm(x: Any, *, rows: int = 32, waves: int = 4) -> Any:
    y, inverse = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
    wavec.compile(l2_norm, ROWS=rows, BLOCK=_block(x.shape[1]), WAVES=waves).launch(x, y, inverse)
    return y
