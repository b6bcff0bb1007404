"""The ops on DTensors over a 2 × 2 mesh, whose ranks are threads of this process."""

from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as distributed
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed import multi_threaded_pg

import wavec
from wavec import ops

R, S = Replicate(), Shard
BOUNDS = torch.tensor([0, 2, 6], dtype=torch.int32)


def attention(q, k, v, mask=None):
    return ops.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)


def qkv(batch, kv_heads, placements):
    return [((batch, 4, 6, 8), placements), *[((batch, kv_heads, 6, 8), placements)] * 2]


# A function, the shape and placements of each input, and those of the result.
CASES = {
    "batch and heads": (attention, qkv(2, 2, [S(0), S(1)]), [S(0), S(1)]),
    "an uneven batch": (attention, qkv(3, 2, [S(0), R]), [S(0), R]),
    "too few key heads": (attention, qkv(1, 2, [S(1), S(1)]), [S(1), R]),
    "one key head": (attention, [((2, 4, 6, 8), [R, S(1)]), *[((2, 1, 6, 8), [R, R])] * 2], [R, S(1)]),
    "tokens": (attention, qkv(2, 2, [S(2), S(0)]), [R, S(0)]),
    "dropout": (
        lambda q: ops.flash_attn_func(q, q, q, 0.5, seed=1),
        [((4, 6, 2, 8), [S(0), S(0)])],
        [S(0)] * 2,
    ),
    "dropout, heads": (
        lambda q: ops.flash_attn_func(q, q, q, 0.5, seed=1),
        [((2, 6, 2, 8), [S(2), S(0)])],
        [R, S(0)],
    ),
    "packed": (
        lambda q: ops.flash_attn_varlen_func(q, q, q, BOUNDS, BOUNDS, 4, 4),
        [((6, 2, 8), [S(1), S(0)])],
        [S(1), R],
    ),
    "rows": (
        lambda x, w: ops.rms_norm(x, 8, w),
        [((2, 5, 8), [S(0), S(1)]), ((8,), [R, S(0)])],
        [S(0), S(1)],
    ),
    "columns": (lambda x, w: ops.layer_norm(x, 8, w, w), [((4, 8), [S(1), S(0)]), ((8,), [R, R])], [R, S(0)]),
    "linear": (
        lambda x, w, bias: ops.mx_linear(x, *ops.quantize_mx(w.detach()), bias=bias),
        [((4, 64), [S(0), R]), ((6, 64), [R, S(0)]), ((6,), [R, R])],
        [S(0), S(1)],
    ),
    "flex": (
        lambda q: ops.flex_attention(q, q, q, lambda score, b, h, i, j: score * (h + 1)),
        [((2, 2, 6, 8), [S(0), S(1)])],
        [S(0), R],
    ),
    "cache": (
        lambda q, k, v: ops.flash_attn_with_kvcache(
            *(each.detach() for each in (q, k, v, q, q)), cache_seqlens=3
        ),
        [((2, 1, 2, 8), [S(0), S(2)]), *[((2, 6, 2, 8), [S(0), S(2)])] * 2],
        [S(0), S(2)],
    ),
    "matmul": (
        lambda a, b: ops.scaled_matmul(*ops.quantize_mx(a.detach()), *ops.quantize_mx(b.detach())),
        [((4, 64), [S(0), R]), ((6, 64), [R, S(0)])],
        [S(0), S(1)],
    ),
}


def check(name, mesh):
    function, inputs, placements = CASES[name]
    generator = torch.Generator().manual_seed(0)
    whole = [torch.randn(shape, generator=generator).requires_grad_() for shape, _ in inputs]
    parts = [
        distribute_tensor(tensor.detach(), mesh, where, src_data_rank=None).requires_grad_()
        for tensor, (_, where) in zip(whole, inputs, strict=True)
    ]
    found, expected = function(*parts), function(*whole)
    assert list(found.placements) == placements, (name, found.placements)
    torch.testing.assert_close(found.full_tensor(), expected)
    if expected.requires_grad:
        gradients = torch.autograd.grad(found.full_tensor().sin().sum(), parts, materialize_grads=True)
        right = torch.autograd.grad(expected.sin().sum(), whole, materialize_grads=True)
        torch.testing.assert_close([each.full_tensor() for each in gradients], right, rtol=1e-4, atol=1e-4)


def run(rank, store):
    distributed.init_process_group("threaded", rank=rank, world_size=4, store=store)
    mesh = init_device_mesh("cpu", (2, 2))
    try:
        with wavec.use("reference"):
            for name in CASES:
                check(name, mesh)
    except BaseException as error:
        multi_threaded_pg.ProcessLocalGroup.exception_handle(error)  # wakes the ranks that wait for this one
        raise


if __name__ == "__main__":
    import wavec.ops.torch_ops

    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    multi_threaded_pg._install_threaded_pg()
    with ThreadPoolExecutor(4) as pool:
        ranks = [pool.submit(run, rank, store) for store in [distributed.HashStore()] for rank in range(4)]
    for error in sorted(
        filter(None, (each.exception() for each in ranks)), key=lambda e: type(e) is SystemExit
    ):
        raise error
