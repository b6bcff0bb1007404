"""Sending tokens to a mixture's experts: a stable counting sort, whose blocks are counted and then placed."""

from functools import partial
from typing import Any

import torch

import wavec
import wavec.lang as wl

_ROWS = 64  # of counts, read at a time


def _sorted(chosen: wl.View, counts: wl.View, experts: int, size: int, multiple: int) -> Any:
    """This block's assignments in order of expert, their places, and each expert's total and first place."""
    block = wl.workgroup(0)
    own = wl.load(counts[block].tile(0, (experts,)))
    keys = wl.load(chosen.tile(block * size, (size,)), other=experts) * size + wl.arange(size)
    expert, index = divmod(wl.sort(keys), size)
    totals = earlier = wl.zeros((_ROWS, experts), wl.i32)
    for first in range(0, counts.shape[0], _ROWS):
        some = wl.load(counts.tile(first, 0, (_ROWS, experts)))
        totals, earlier = (
            totals + some,
            earlier + wl.where(wl.arange(_ROWS)[:, None] < block - first, some, 0),
        )
    totals, earlier = totals.sum(0, keepdims=False), earlier.sum(0, keepdims=False)
    room = wl.cdiv(totals, multiple) * multiple
    starts = wl.cumsum(room, 0) - room
    places = (starts + earlier - wl.cumsum(own, 0) + own)[expert] + wl.arange(size)
    return block * size + index, wl.where(expert < experts, places, -1), totals, starts


@wl.kernel(waves=lambda WAVES: WAVES)
def count(chosen: wl.Tensor, counts: wl.Tensor, EXPERTS: wl.Const, BLOCK: wl.Const, WAVES: wl.Const):
    experts = wl.load(chosen.tile(wl.workgroup(0) * BLOCK, (BLOCK,)), other=-1)
    wl.store(counts[wl.workgroup(0)].tile(0, (EXPERTS,)), wl.histogram(experts, EXPERTS))


@wl.kernel(waves=lambda WAVES: WAVES)
def align(
    chosen: wl.Tensor,
    counts: wl.Tensor,
    slots: wl.Tensor,
    owners: wl.Tensor,
    length: wl.Tensor,
    MULTIPLE: wl.Const,
    EXPERTS: wl.Const,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    assignments, places, totals, starts = _sorted(chosen, counts, EXPERTS, BLOCK, MULTIPLE)
    slots[places] = assignments
    blocks = wl.cdiv(totals, MULTIPLE)
    for number in range(wl.workgroup(0), blocks.max(), wl.workgroups(0)):
        wl.store(owners.at(starts // MULTIPLE + number), wl.arange(EXPERTS), mask=number < blocks)
    if wl.workgroup(0) == 0:
        length[0] = blocks.sum() * MULTIPLE


def aiter_moe_align(
    chosen: Any, experts: int, multiple: int = 64, *, block: int = 1024, waves: int = 4
) -> Any:
    flat, most = chosen.flatten(), chosen.numel() + experts * (multiple - 1)
    results = flat.new_full([most], len(flat)), flat.new_zeros(wl.cdiv(most, multiple)), flat.new_zeros(1)
    counts, sizes = (
        flat.new_empty(wl.cdiv(len(flat), block), experts),
        {"EXPERTS": experts, "BLOCK": block, "WAVES": waves},
    )
    wavec.compile(count, **sizes).launch(flat, counts, grid=len(counts))
    wavec.compile(align, MULTIPLE=multiple, **sizes).launch(flat, counts, *results, grid=len(counts))
    return results


@wl.kernel(waves=lambda WAVES: WAVES)
def choose(
    logits: wl.Tensor,
    chosen: wl.Tensor,
    scores: wl.Tensor,
    counts: wl.Tensor,
    TOP: wl.Const,
    EXPERTS: wl.Const,
    TOKENS: wl.Const,
    WAVES: wl.Const,
):
    first = wl.workgroup(0) * TOKENS
    best, experts = wl.top_k(wl.load(logits.tile(first, 0, (TOKENS, EXPERTS))), TOP)
    powers, window = wl.exp(best - best.max(1), fast=True), chosen.tile(first, 0, (TOKENS, TOP))
    wl.store(scores.tile(first, 0, (TOKENS, TOP)), powers * wl.rcp(powers.sum(1)))
    wl.store(window, experts)
    found = wl.histogram(wl.where(window.inside, experts, -1), EXPERTS)
    wl.store(counts[wl.workgroup(0)].tile(0, (EXPERTS,)), found)


@wl.kernel(waves=lambda WAVES: WAVES)
def route(
    chosen: wl.Tensor,
    scores: wl.Tensor,
    counts: wl.Tensor,
    gates: wl.Tensor,
    gather: wl.Tensor,
    scatter: wl.Tensor,
    histogram: wl.Tensor,
    offsets: wl.Tensor,
    schedule: wl.Tensor,
    MULTIPLE: wl.Const,
    EXPERTS: wl.Const,
    BLOCK: wl.Const,
    WAVES: wl.Const,
):
    """`offsets` gets each expert's first row and first block, and `schedule` each block's owner."""
    own_scores = wl.load(scores.tile(wl.workgroup(0) * BLOCK, (BLOCK,)))
    assignments, places, totals, starts = _sorted(chosen, counts, EXPERTS, BLOCK, 1)
    blocks = wl.cdiv(totals, MULTIPLE)
    ends = wl.cumsum(blocks, 0)
    for number in range(wl.workgroup(0), blocks.max(), wl.workgroups(0)):
        wl.store(schedule.at(ends - blocks + number), number << 16 | wl.arange(EXPERTS), mask=number < blocks)
    if wl.workgroup(0) == wl.workgroups(0) - 1:
        wl.store(schedule.tile(ends[-1], (EXPERTS,)), -1)
        wl.store(histogram.tile(0, (EXPERTS,)), totals)
        bounds = wl.concatenate([wl.zeros((2, 1), wl.i32), wl.stack([starts + totals, ends])], 1)
        wl.store(offsets.tile(0, 0, bounds.shape), bounds)
    gates[places], gather[places], scatter[assignments] = own_scores[assignments % BLOCK], assignments, places


def aiter_moe_routing(logits: Any, top: int, *, tokens: int = 32, waves: int = 4) -> Any:
    (rows, experts), total = logits.shape, len(logits) * top
    multiple = min(max(1 << (total // experts - 1).bit_length(), 16), 128)
    integers = partial(logits.new_empty, dtype=torch.int32)
    scores, gates = (logits.new_empty(total) for _ in range(2))
    chosen, gather, scatter = (integers(total) for _ in range(3))
    counts = integers(wl.cdiv(rows, tokens), experts)
    tables = (
        integers(experts),
        integers(2, experts + 1),
        integers(experts + max(total - experts, 0) // multiple),
    )
    program = wavec.compile(choose, TOP=top, EXPERTS=experts, TOKENS=tokens, WAVES=waves)
    program.launch(logits, chosen.view(rows, top), scores.view(rows, top), counts, grid=len(counts))
    program = wavec.compile(route, MULTIPLE=multiple, EXPERTS=experts, BLOCK=tokens * top, WAVES=waves)
    program.launch(chosen, scores, counts, gates, gather, scatter, *tables, grid=len(counts))
    return gates, tables[0], gather.long() // top
