"""Kernels whose workgroups each walk along one sequence, and carry sums or a state."""

from typing import Any

import torch

import wavec
import wavec.lang as wl


def _waves(WAVES: int) -> int:
    return WAVES


@wl.kernel(waves=_waves)
def group_norm(
    x: wl.Tensor,
    weight: wl.Tensor,
    bias: wl.Tensor,
    y: wl.Tensor,
    moments: wl.Tensor,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    group, batch, channels = wl.workgroup(0), wl.workgroup(1), x.shape[1] // wl.workgroups(0)
    source, target = (each[batch, group * channels : (group + 1) * channels] for each in (x, y))
    shape, across = (BLOCK // 256, 256), wl.cdiv(x.shape[2], 256)
    blocks, sums, squares = across * wl.cdiv(channels, shape[0]), wl.zeros(shape), wl.zeros(shape)
    for block in range(blocks):
        values = wl.load(source.tile(block // across * shape[0], block % across * 256, shape)).to(wl.f32)
        sums, squares = sums + values, squares + values * values
    mean = sums.sum() / (channels * x.shape[2])
    scale = wl.rsqrt(squares.sum() / (channels * x.shape[2]) - mean * mean + 1e-6)
    moments[0, batch, group], moments[1, batch, group] = mean, scale
    for block in range(blocks):
        channel, start = block // across * shape[0], block % across * 256
        gain, shift = (
            wl.load(each.tile(group * channels + channel, shape[:1]))[:, None] for each in (weight, bias)
        )
        values = wl.load(source.tile(channel, start, shape))
        wl.store(target.tile(channel, start, shape), (values - mean) * scale * gain + shift)


def liger_group_norm(x: Any, weight: Any, bias: Any, *, block: int = 8192, waves: int = 8) -> Any:
    y, moments = torch.empty_like(x), x.new_empty(2, len(x), 4, dtype=torch.float32)
    wavec.compile(group_norm, BLOCK=block, WAVES=waves).launch(x, weight, bias, y, moments, grid=(4, len(x)))
    return y


@wl.kernel(waves=_waves)
def kl_divergence(logs: wl.Tensor, target: wl.Tensor, losses: wl.Tensor, BLOCK: wl.Const, WAVES: wl.Const):
    row, total = wl.workgroup(0), wl.zeros((BLOCK,))
    for start in range(0, logs.shape[1], BLOCK):
        guess, truth = (wl.load(each[row].tile(start, (BLOCK,))).to(wl.f32) for each in (logs, target))
        total += truth * (wl.log(wl.maximum(truth, 1e-10)) - guess)
    losses[row] = total.sum()


def liger_kl_divergence(logs: Any, target: Any, *, block: int = 4096, waves: int = 8) -> Any:
    losses = logs.new_empty(len(logs), dtype=torch.float32)
    wavec.compile(kl_divergence, BLOCK=block, WAVES=waves).launch(logs, target, losses, grid=len(logs))
    return losses.mean()


@wl.kernel(waves=_waves, grid=lambda x, WIDTH: (wl.cdiv(x.shape[3], WIDTH), x.shape[2], x.shape[0]))
def cumsum(x: wl.Tensor, y: wl.Tensor, TOKENS: wl.Const, WIDTH: wl.Const, WAVES: wl.Const):
    source, target = (each[wl.workgroup(2), :, wl.workgroup(1)] for each in (x, y))
    column, carry = wl.workgroup(0) * WIDTH, wl.zeros((1, WIDTH))
    for start in range(0, x.shape[1], TOKENS):
        values = wl.load(source.tile(start, column, (TOKENS, WIDTH)))
        wl.store(target.tile(start, column, (TOKENS, WIDTH)), carry + wl.cumsum(values, 0))
        carry += values.sum(0)


def fla_cumsum(x: Any, *, tokens: int = 256, width: int = 32, waves: int = 4) -> Any:
    y = torch.empty_like(x, dtype=torch.float32)
    wavec.compile(cumsum, TOKENS=tokens, WIDTH=width, WAVES=waves).launch(x, y)
    return y


def _by_values(v: Any, VALUES: int) -> tuple[int, int, int]:
    return wl.cdiv(v.shape[3], VALUES), v.shape[2], v.shape[0]


@wl.kernel(waves=_waves, grid=_by_values)
def delta_steps(
    q: wl.Tensor,
    k: wl.Tensor,
    v: wl.Tensor,
    g: wl.Tensor,
    beta: wl.Tensor,
    out: wl.Tensor,
    KEYS: wl.Const,
    VALUES: wl.Const,
    WAVES: wl.Const,
):
    q, k, v, g, beta, out = (each[wl.workgroup(2), :, wl.workgroup(1)] for each in (q, k, v, g, beta, out))
    column, state = wl.workgroup(0) * VALUES, wl.zeros((VALUES, KEYS))
    for t in range(q.shape[0]):
        query, key = (wl.load(each.tile(t, 0, (1, KEYS))).to(wl.f32) for each in (q, k))
        state *= wl.exp(g[t], fast=True)
        value = wl.load(v[t].tile(column, (VALUES,)))[:, None] - (state * key).sum(1)
        state += value * beta[t] * key
        wl.store(out[t].tile(column, (VALUES,)), (state * query).sum(1))


def fla_gated_delta_rule_recurrent(
    q: Any, k: Any, v: Any, g: Any, beta: Any, *, values: int = 32, waves: int = 1
) -> Any:
    out = torch.empty_like(v)
    wavec.compile(delta_steps, KEYS=q.shape[3], VALUES=values, WAVES=waves).launch(q, k, v, g, beta, out)
    return out


@wl.kernel(waves=_waves, grid=_by_values)
def simple_gla(
    q: wl.Tensor,
    k: wl.Tensor,
    v: wl.Tensor,
    g: wl.Tensor,
    out: wl.Tensor,
    KEYS: wl.Const,
    CHUNK: wl.Const,
    VALUES: wl.Const,
    WAVES: wl.Const,
):
    q, k, v, g, out = (each[wl.workgroup(2), :, wl.workgroup(1)] for each in (q, k, v, g, out))
    column, state = wl.workgroup(0) * VALUES, wl.zeros((KEYS, VALUES))
    is_seen = wl.arange(CHUNK)[:, None] >= wl.arange(CHUNK)
    for start in range(0, q.shape[0], CHUNK):
        queries, keys = (wl.load(each.tile(start, 0, (CHUNK, KEYS))) for each in (q, k))
        values, steps = wl.load(v.tile(start, column, (CHUNK, VALUES))), wl.load(g.tile(start, (CHUNK,)))
        logs, whole = wl.cumsum(steps, 0)[:, None], steps.sum()
        scores = wl.where(is_seen, wl.mma(queries, keys.T) * wl.exp(logs - logs.T, fast=True), 0)
        earlier = wl.mma(queries, state.to(q.dtype)) * wl.exp(logs, fast=True)
        wl.store(out.tile(start, column, (CHUNK, VALUES)), wl.mma(scores.to(v.dtype), values, earlier))
        decayed = (values * wl.exp(whole - logs, fast=True)).to(v.dtype)
        state = wl.mma(keys.T, decayed, state * wl.exp(whole, fast=True))


def fla_simple_gla(
    q: Any, k: Any, v: Any, g: Any, *, chunk: int = 64, values: int = 16, waves: int = 4
) -> Any:
    out = torch.empty_like(v)
    wavec.compile(simple_gla, KEYS=q.shape[3], CHUNK=chunk, VALUES=values, WAVES=waves).launch(
        q, k, v, g, out
    )
    return out
