"""Choosing among a vocabulary's logits."""

from math import inf
from typing import Any

import torch

import wavec
import wavec.lang as wl

_DIGITS = ((21, 11), (10, 11), (0, 10))  # of a 32-bit key, highest first: the shift and the bits


@wl.kernel(waves=lambda WAVES: WAVES)
def top_k(
    x: wl.Tensor,
    places: wl.Tensor,
    values: wl.Tensor,
    indices: wl.Tensor,
    K: wl.Const,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    """Of each block of a row. `places` has the indices of candidates that an earlier launch chose."""
    block, row = wl.workgroup(0), wl.workgroup(1)
    best, at = wl.top_k(wl.load(x[row].tile(block * BLOCK, (BLOCK,)), other=-inf), K)
    at += block * BLOCK
    wl.store(values[row].tile(block * K, (K,)), best)
    wl.store(indices[row].tile(block * K, (K,)), at if places is None else places[row, at])


def aiter_top_k(x: Any, k: int = 8, *, block: int = 8192, waves: int = 4) -> Any:
    places = None
    while places is None or x.shape[1] > k:
        size = min(block, x.shape[1])
        blocks, size = wl.cdiv(x.shape[1], size), 1 << (size - 1).bit_length()
        chosen = [x.new_empty(len(x), blocks * k, dtype=dtype) for dtype in (x.dtype, torch.int64)]
        program = wavec.compile(top_k, K=k, BLOCK=size, WAVES=max(waves * size // block, 1))
        program.launch(x, places, *chosen, grid=(blocks, len(x)))
        x, places = chosen
    return x, places


@wl.kernel(waves=lambda WAVES: WAVES)
def top_p(
    logits: wl.Tensor,
    p: wl.Tensor,
    peaks: wl.Tensor,
    masses: wl.Tensor,
    prefixes: wl.Tensor,
    budgets: wl.Tensor,
    STEP: wl.Const,
    BLOCKS: wl.Const,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    """A radix select by probability. Each step weighs one more digit of the least logit that is kept."""
    block, row = wl.workgroup(0), wl.workgroup(1)
    window = logits[row].tile(block * BLOCK, (BLOCK,))
    x = wl.load(window, other=-inf)
    bits = x.bitcast(wl.u32)
    key = wl.where(x < 0, bits, ~bits & 0x7FFFFFFF)  # the largest logit has the least
    if STEP == 0:
        peaks[row, block] = peak = wl.maximum(x.max(), wl.f32.lowest)
        prefix = 0
    else:
        shift, width = _DIGITS[STEP - 1]
        all_peaks = wl.load(peaks[row].tile(0, (BLOCKS,)), other=-inf)[:, None]
        peak, found = all_peaks.max(), wl.load(masses[STEP - 1, row].tile(0, 0, (BLOCKS, 1 << width)))
        found *= wl.exp(all_peaks - peak, fast=True) if STEP == 1 else 1
        mass = found.sum(0, keepdims=False)
        above = wl.cumsum(mass, 0) - mass
        budget = wl.maximum(p[row] * mass.sum(), 2**-20) if STEP == 1 else budgets[STEP - 1, row]
        digit = wl.where((above < budget) & (mass > 0), wl.arange(1 << width), 0).max()
        prefix = (0 if STEP == 1 else prefixes[STEP - 1, row]) << width | digit
        budget -= above[digit]
        if block == 0:
            prefixes[STEP, row], budgets[STEP, row] = prefix, budget
    weight = wl.exp(x - peak, fast=True)
    if STEP:
        weight = wl.where(key >> shift == prefix.to(wl.u32), weight, 0)
    if len(_DIGITS) > STEP:
        shift, width = _DIGITS[STEP]
        bins = wl.lds_array(1 << width, wl.f32)
        wl.atomic_add(bins.at(key >> shift & (1 << width) - 1), weight, mask=weight > 0)
        wl.store(masses[STEP, row, block].tile(0, (1 << width,)), wl.load(bins.tile(0, (1 << width,))))
    elif p[row] < 1:  # of logits that tie with the least, the first few stay
        budget -= wl.load(masses[STEP - 1, row, :block, digit].tile(0, (BLOCKS,))).sum()
        fits = (weight > 0) & (wl.cumsum(weight, 0) - weight < budget)
        wl.store(window, wl.where((key < prefix.to(wl.u32)) | fits, x, -inf))


def vllm_top_p(logits: Any, p: Any, *, block: int = 10240, waves: int = 8) -> Any:
    rows, blocks, steps = len(logits), wl.cdiv(logits.shape[1], block), len(_DIGITS) + 1
    peaks, masses = p.new_empty(rows, blocks), p.new_empty(steps, rows, blocks, 1 << _DIGITS[0][1])
    found = p.new_empty(steps, rows, dtype=torch.int32), p.new_empty(steps, rows)
    for step in range(steps):
        program = wavec.compile(top_p, STEP=step, BLOCKS=blocks, BLOCK=block, WAVES=waves)
        program.launch(logits, p, peaks, masses, *found, grid=(blocks, rows))
    return logits.softmax(-1)
