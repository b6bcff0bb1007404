"""A mixture-of-experts layer with MXFP4 weights: two grouped GEMMs, and four small kernels around them.

No count or index comes back to the host. Try `python examples/moe.py`.
"""

from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import wavec
import wavec.lang as wl
from wavec import samples
from wavec.references import mx

TOKENS, COLUMNS = 16, 512  # of a workgroup


class Weights(NamedTuple):
    """Codes and scales. `up` has the gates' and the values' rows in turn, as in gpt-oss."""

    up: tuple[Any, Any]
    down: tuple[Any, Any]


@wl.kernel(grid=lambda logits: wl.cdiv(logits.shape[0], TOKENS))
def route(
    logits: wl.Tensor,
    gates: wl.Tensor,
    experts: wl.Tensor,
    ranks: wl.Tensor,
    counts: wl.Tensor,
    EXPERTS: wl.Const,
    TOP: wl.Const,
):
    """Each token's best experts, their weights, and the token's place in each one's queue."""
    place = wl.workgroup(0) * TOKENS, 0, (TOKENS, TOP)
    scores, chosen = wl.top_k(wl.load(logits.tile(*place[:2], (TOKENS, EXPERTS))).to(wl.f32), TOP)
    powers = wl.exp(scores - scores.max(1))
    wl.store(gates.tile(*place), powers / powers.sum(1))
    wl.store(experts.tile(*place), chosen)
    wl.store(ranks.tile(*place), wl.atomic_add(counts.at(chosen), 1, mask=ranks.tile(*place).inside))


@wl.kernel(grid=lambda experts: wl.cdiv(experts.shape[0], TOKENS))
def arrange(
    experts: wl.Tensor,
    ranks: wl.Tensor,
    counts: wl.Tensor,
    slots: wl.Tensor,
    rows: wl.Tensor,
    offsets: wl.Tensor,
    EXPERTS: wl.Const,
    TOP: wl.Const,
):
    """Lays the queues end to end: `slots` leads from a token's choice to its row, and `rows` leads back."""
    sizes = wl.load(counts.tile(0, (EXPERTS,)))
    ends = wl.cumsum(sizes, 0)
    if wl.workgroup(0) == 0:
        wl.store(offsets.tile(0, (EXPERTS,)), ends)
    first = wl.workgroup(0) * TOKENS
    place = first, 0, (TOKENS, TOP)
    slot = (ends - sizes)[wl.load(experts.tile(*place))] + wl.load(ranks.tile(*place))
    wl.store(slots.tile(*place), slot)
    wl.store(rows.at(slot), first + wl.arange(TOKENS)[:, None], mask=slots.tile(*place).inside)


@wl.kernel(waves=1, grid=lambda out: (out.shape[0], wl.cdiv(out.shape[1], COLUMNS)))
def swiglu(pairs: wl.Tensor, out: wl.Tensor):
    row, column = wl.workgroup(0), wl.workgroup(1) * COLUMNS
    both = wl.load(pairs[row].tile(2 * column, (2 * COLUMNS,))).to(wl.f32)
    wl.store(out[row].tile(column, (COLUMNS,)), both[::2] * wl.sigmoid(both[::2], fast=True) * both[1::2])


@wl.kernel(waves=1, grid=lambda out: (out.shape[0], wl.cdiv(out.shape[1], COLUMNS)))
def combine(results: wl.Tensor, slots: wl.Tensor, gates: wl.Tensor, out: wl.Tensor, TOP: wl.Const):
    token, column = wl.workgroup(0), wl.workgroup(1) * COLUMNS
    own = wl.load(results.tile(wl.load(slots[token].tile(0, (TOP,))), column, (TOP, COLUMNS)))
    wl.store(
        out[token].tile(column, (COLUMNS,)), (own * wl.load(gates[token].tile(0, (TOP,)))[:, None]).sum(0)
    )


def moe(x, logits, weights, top):
    """For NumPy arrays. With torch tensors, only the allocations would differ."""
    tokens, count = logits.shape
    sizes = {"EXPERTS": count, "TOP": top}
    gates = np.empty((tokens, top), np.float32)
    experts, ranks, slots = (np.empty((tokens, top), np.int32) for _ in range(3))
    counts, offsets, rows = (np.zeros(length, np.int32) for length in (count, count, tokens * top))
    wavec.compile(route, **sizes).launch(logits, gates, experts, ranks, counts)
    wavec.compile(arrange, **sizes).launch(experts, ranks, counts, slots, rows, offsets)

    pairs = wavec.ops.grouped_mx_linear(x, *weights.up, offsets, rows=rows)
    hidden, out = np.empty((len(pairs), pairs.shape[1] // 2), x.dtype), np.empty_like(x)
    wavec.compile(swiglu).launch(pairs, hidden)
    results = wavec.ops.grouped_mx_linear(hidden, *weights.down, offsets)
    wavec.compile(combine, TOP=top).launch(results, slots, gates, out)
    return out


def reference(x, logits, weights, top):
    chosen = np.argsort(-logits, axis=1, kind="stable")[:, :top]
    powers = np.exp(np.take_along_axis(logits, chosen, 1))
    up, down = (mx.dequantize(*each, "fp4")[chosen] for each in weights)
    pairs = np.einsum("tk,tenk->ten", x.astype(float), up)
    hidden = pairs[..., ::2] / (1 + np.exp(-pairs[..., ::2])) * pairs[..., 1::2]
    return np.einsum("ten,tekn,te->tk", hidden, down, powers / powers.sum(1, keepdims=True))


def inputs(tokens, experts, width, hidden):
    def matrices(rows, columns):
        return mx.quantize(samples.normal([experts, rows, columns], np.float32) / columns**0.5, "fp4")

    x, logits = samples.normal([tokens, width], bfloat16, 1), samples.normal([tokens, experts], np.float32, 2)
    return x, logits, Weights(matrices(2 * hidden, width), matrices(width, hidden))


def error(tokens=21, experts=6, width=96, hidden=64, top=2):
    """Of the layer, over the largest of its results."""
    arguments = *inputs(tokens, experts, width, hidden), top
    expected = reference(*arguments)
    return np.abs(moe(*arguments) - expected).max() / np.abs(expected).max()


if __name__ == "__main__":
    with wavec.use("emulator", target="gfx942"), wavec.profile(run=True) as launches:
        print(f"largest error: {error():.1%} of the largest result")
    print(launches)
