"""Kernels that pick rows by index: a mixture of experts' GEMM, paged decoding, and writing a KV cache."""

from math import inf
from typing import Any

import torch

import wavec
import wavec.lang as wl
from examples.moe_gemm import moe_gemm
from wavec.runtime.selection import default_target
from wavec.targets import Topology


def _compute_units() -> int:
    return Topology.of(default_target()).compute_units


def aiter_moe_gemm(
    x: Any,
    weights: Any,
    gates: Any,
    _: Any,
    *aligned: Any,
    k: int = 64,
    rows_a_wave: int = 32,
    rounds: int = 1,
) -> Any:
    (experts, n, _), out = weights.shape, x.new_empty(*gates.shape, weights.shape[1])
    block = (len(aligned[0]) - gates.numel()) // experts + 1  # what the slots were aligned to
    waves, blocks = max(block // rows_a_wave, 4), max(experts, gates.numel() // block + experts // 2)
    # Tiles are at most square, and as wide as makes whole rounds of eight waves on each compute unit.
    columns = max(_compute_units() * 8 // waves // blocks, 1)
    width = wl.cdiv(n, columns * wl.cdiv(n, columns * block) * rounds * 8 * waves) * 8 * waves
    program = wavec.compile(moe_gemm, BM=block, BN=width, BK=k, WAVES=waves)
    program.launch(x, weights, gates.flatten(), *aligned, out.flatten(0, 1))
    return out


def _tokens(table: Any, start: Any, stop: Any, PAGE: int, BLOCK: int) -> Any:
    """The page and the slot of each token of a block, and which tokens are past the end."""
    token = start + wl.arange(BLOCK)
    return wl.where(token < stop, table[token // PAGE], -1), token % PAGE, token >= stop


@wl.kernel(waves=lambda WAVES: WAVES)
def paged_decode(
    q: wl.Tensor,  # [sequences, key heads, query heads of each, D]
    keys: wl.Tensor,
    values: wl.Tensor,
    table: wl.Tensor,
    lengths: wl.Tensor,
    parts: wl.Tensor,
    sums: wl.Tensor,
    PAGE: wl.Const,
    D: wl.Const,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    (head, tile), split, sequence = (
        divmod(wl.workgroup(0), wl.cdiv(q.shape[2], 16)),
        wl.workgroup(1),
        wl.workgroup(2),
    )
    queries = wl.load(q[sequence, head].tile(tile * 16, 0, (16, D)))
    softmax = wl.OnlineSoftmax((16, D), values.dtype, scale=D**-0.5)
    first, stop = wl.split_of(0, lengths[sequence], BLOCK)
    for start in range(first, stop, BLOCK):
        page, slot, hidden = _tokens(table[sequence], start, stop, PAGE, BLOCK)
        k, v = (wl.load(cache.tile(page, slot, head, 0, (BLOCK, D))) for cache in (keys, values))
        softmax.add(wl.mma(queries, k.T), v, hidden)
    wl.store(parts[sequence, head, :, split].tile(tile * 16, 0, (16, D)), softmax.result())
    wl.store(sums[sequence, head, :, split].tile(tile * 16, (16,)), softmax.log_sum_exp())


@wl.kernel(waves=lambda WAVES: WAVES)
def mla_decode(
    q: wl.Tensor,  # [sequences, heads, D + ROTARY]
    cache: wl.Tensor,
    table: wl.Tensor,
    lengths: wl.Tensor,
    parts: wl.Tensor,
    sums: wl.Tensor,
    PAGE: wl.Const,
    D: wl.Const,
    ROTARY: wl.Const,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    head, split, sequence = wl.workgroup(0) * 16, wl.workgroup(1), wl.workgroup(2)
    q_latent = wl.load(q[sequence].tile(head, 0, (16, D)))
    q_rotary = wl.load(q[sequence].tile(head, D, (16, ROTARY)))
    softmax = wl.OnlineSoftmax((16, D), cache.dtype, scale=(D + ROTARY) ** -0.5)
    first, stop = wl.split_of(0, lengths[sequence], BLOCK)
    for start in range(first, stop, BLOCK):
        page, slot, hidden = _tokens(table[sequence], start, stop, PAGE, BLOCK)
        latent = wl.load(cache.tile(page, slot, 0, 0, (BLOCK, D)))
        rotary = wl.load(cache.tile(page, slot, 0, D, (BLOCK, ROTARY)))
        softmax.add(wl.mma(q_rotary, rotary.T, wl.mma(q_latent, latent.T)), latent, hidden)
    wl.store(parts[sequence, :, split].tile(head, 0, (16, D)), softmax.result())
    wl.store(sums[sequence, :, split].tile(head, (16,)), softmax.log_sum_exp())


@wl.kernel(waves=1, grid=lambda out: (out.shape[0], wl.cdiv(out.shape[1], 128)))
def join(parts: wl.Tensor, sums: wl.Tensor, out: wl.Tensor, SPLITS: wl.Const):
    row, column = wl.workgroup(0), wl.workgroup(1) * 128
    logs = wl.load(sums[row].tile(0, (SPLITS,)), other=-inf)[:, None]
    weights = wl.exp(logs - wl.maximum(logs.max(), -1e30), fast=True)
    total = (wl.load(parts[row].tile(0, column, (SPLITS, 128))) * weights).sum(0)
    wl.store(out[row].tile(column, (128,)), total / wl.maximum(weights.sum(), 1))


def _decode(kernel: Any, q: Any, caches: Any, table: Any, per_unit: int, **constants: int) -> Any:
    """Splits the keys so that each compute unit gets `per_unit` workgroups, of eight blocks or more."""
    program = wavec.compile(kernel, PAGE=(page := caches[0].shape[1]), **constants)
    heads, tiles = q.shape[:-1], q.shape[1:-2].numel() * wl.cdiv(q.shape[-2], 16)
    length = table.shape[1] * page
    splits = max(min(per_unit * _compute_units() // (len(q) * tiles), length // (8 * constants["BLOCK"])), 1)
    parts, out = q.new_empty(*heads, splits, constants["D"]), q.new_empty(*heads, constants["D"])
    sums, lengths = q.new_empty(*heads, splits, dtype=torch.float32), table.new_full([len(q)], length)
    program.launch(q, *caches, table, lengths, parts, sums, grid=(tiles, splits, len(q)))
    joining = wavec.compile(join, SPLITS=1 << (splits - 1).bit_length())
    joining.launch(parts.flatten(0, -3), sums.flatten(0, -2), out.flatten(0, -2))
    return out.flatten(1, -2)


def aiter_paged_decode(
    q: Any, keys: Any, values: Any, table: Any, *, block: int = 32, waves: int = 1, per_unit: int = 3
) -> Any:
    q, sizes = q.unflatten(1, (keys.shape[2], -1)), {"D": keys.shape[3], "BLOCK": block, "WAVES": waves}
    return _decode(paged_decode, q, [keys, values], table, per_unit, **sizes)


def aiter_mla_decode_page1(
    q: Any, cache: Any, table: Any, *, block: int = 16, waves: int = 1, per_unit: int = 3
) -> Any:
    return _decode(mla_decode, q, [cache], table, per_unit, D=512, ROTARY=64, BLOCK=block, WAVES=waves)


aiter_mla_decode_page16 = aiter_mla_decode_page1


@wl.kernel(waves=lambda WAVES: WAVES)
def rope_and_cache(
    q: wl.Tensor,
    k: wl.Tensor,
    v: wl.Tensor,
    keys: wl.Tensor,
    values: wl.Tensor,
    slots: wl.Tensor,
    places: wl.Tensor,
    cos: wl.Tensor,
    sin: wl.Tensor,
    q_out: wl.Tensor,
    k_out: wl.Tensor,
    HEADS: wl.Const,
    HALF: wl.Const,
    WAVES: wl.Const,
):
    token = wl.workgroup(0)
    page, slot = divmod(slots[token], keys.shape[1])
    c, s = (wl.load(table[places[token]].tile(0, (HALF,))).to(wl.f32) for table in (cos, sin))
    for x, targets, heads in ((q, [q_out[token]], HEADS[0]), (k, [k_out[token], keys[page, slot]], HEADS[1])):
        low, high = (wl.load(x[token].tile(0, start, (heads, HALF))) for start in (0, HALF))
        for target in targets:
            wl.store(target.tile(0, 0, (heads, HALF)), low * c - high * s)
            wl.store(target.tile(0, HALF, (heads, HALF)), high * c + low * s)
    whole = 0, 0, (HEADS[1], 2 * HALF)
    wl.store(values[page, slot].tile(*whole), wl.load(v[token].tile(*whole)))


def aiter_rope_and_cache(q: Any, k: Any, v: Any, keys: Any, values: Any, *tables: Any, waves: int = 1) -> Any:
    q_out, heads = torch.empty_like(q), tuple(1 << (x.shape[1] - 1).bit_length() for x in (q, k))
    program = wavec.compile(rope_and_cache, HEADS=heads, HALF=q.shape[2] // 2, WAVES=waves)
    program.launch(q, k, v, keys, values, *tables, q_out, torch.empty_like(k), grid=len(q))
    return q_out, keys, values
