"""`flex_attention` against plain torch, in which the user's mods run on whole tensors."""

import torch
from torch.nn.attention.flex_attention import create_mask

from tests.e2e.ops.attention_bounds import SMALLEST_MAGNITUDE
from wavec import ops


def plain_flex(q, k, v, score_mod=None, block_mask=None, scale=None):
    """The output and LSE, with the probabilities and what multiplies them rounded to the inputs' type."""
    (batch, heads, queries, dim), keys = q.shape, k.shape[2]
    k, v = (each.repeat_interleave(heads // k.shape[1], 1) for each in (k, v))
    scores = (q @ k.mT).to(torch.promote_types(q.dtype, torch.float32)) * (
        dim**-0.5 if scale is None else scale
    )
    if score_mod is not None:
        for axis in range(3, -1, -1):
            score_mod = torch.vmap(score_mod, (0, *(0 if each == axis else None for each in range(4))))
        scores = score_mod(scores, *map(torch.arange, scores.shape)).to(scores.dtype)
    if block_mask is not None:
        seen = create_mask(block_mask.mask_mod, batch, heads, queries, keys, "cpu")
        rows, columns = block_mask.BLOCK_SIZE
        listed = block_mask.to_dense().bool().repeat_interleave(rows, 2).repeat_interleave(columns, 3)
        scores = scores.masked_fill(~(seen & listed[..., :queries, :keys]), -torch.inf)
    is_empty = (scores == -torch.inf).all(3, keepdim=True)
    scores = scores.masked_fill(is_empty, 0)
    out = scores.softmax(3).masked_fill(is_empty, 0).to(v.dtype) @ v
    return out, scores.logsumexp(3).masked_fill(is_empty[..., 0], -torch.inf)


def assert_within_bounds(found, exact, plain, dtype):
    """An error may be twice plain attention's in `dtype`, plus a unit in the last place (32 in float32)."""
    units = torch.finfo(dtype).eps * (1 if dtype.itemsize == 2 else 32)
    for index, (ours, right, naive) in enumerate(zip(found, exact, plain, strict=True)):
        if right.numel():
            bound = 2 * (naive - right).abs().max() + units * right.abs().max().clamp(
                min=SMALLEST_MAGNITUDE[dtype.itemsize]
            )
            share = (ours - right).abs().max() / bound
            assert share <= 1, (
                f"result {index}, of up to {right.abs().max():.2g}, is off by {share:.2f} x {bound:.2g}"
            )


def check_flex(
    score_mod=None, block_mask=None, learned=(), sizes=(2, 2, 1, 100, 150, 32), dtype=torch.bfloat16
):
    (batch, heads, kv_heads, queries, keys, dim), generator = sizes, torch.Generator().manual_seed(0)
    shapes = [(heads, queries), (kv_heads, keys), (kv_heads, keys), (heads, queries)]
    *given, upstream = (torch.randn(batch, *shape, dim, generator=generator).to(dtype) for shape in shapes)

    def results(function, dtype, **keywords):
        inputs = [each.to(dtype).detach().requires_grad_() for each in given]
        out, lse = function(*inputs, score_mod, block_mask, **keywords)
        gradients = torch.autograd.grad(
            out, [*inputs, *learned], upstream.to(dtype), materialize_grads=True, retain_graph=True
        )
        return lse, [each.double() for each in (out, *gradients)]

    lse, found = results(ops.flex_attention, dtype, enable_gqa=True, return_lse=True)
    (right_lse, right), (_, plain) = results(plain_flex, torch.float64), results(plain_flex, dtype)
    torch.testing.assert_close(lse.double(), right_lse, rtol=1e-4, atol=1e-4)
    assert_within_bounds(found, right, plain, dtype)
