"""GEMMs and attention in 16-bit floats."""

from typing import Any

import torch

import wavec
import wavec.lang as wl


@wl.kernel(waves=lambda WAVES: WAVES)
def gemm(a: wl.Tensor, b: wl.Tensor, c: wl.Tensor, M: wl.Const, N: wl.Const, K: wl.Const, WAVES: wl.Const):
    """`a @ b.T`. If grid axis 2 splits the sum, each split has a `c` of its own."""
    row, column, span = wl.workgroup(0) * M, wl.workgroup(1) * N, (0, a.shape[1])
    if c.ndim == 3:
        c, span = c[wl.workgroup(2)], wl.split_of(*span, K, axis=2)
    total = wl.zeros((M, N))
    for k in range(*span, K):
        total = wl.mma(wl.load(a.tile(row, k, (M, K))), wl.load(b.tile(column, k, (N, K))).T, total)
    wl.store(c.tile(row, column, (M, N)), total)


@wl.kernel
def add_splits(parts: wl.Tensor, c: wl.Tensor):
    window = wl.workgroup(0) * 1024, (1024,)
    wl.store(c.tile(*window), wl.sum_splits(parts, *window))


def _tiling(m: int, n: int, k: int) -> tuple[int, int, int]:
    """The rows, columns and splits that keep the busiest compute unit busy for the least time.

    This stands for the tables of tile sizes that AITER ships for its Triton kernel.
    """
    units, costs = torch.cuda.get_device_properties().multi_processor_count, {}
    for rows, columns in (256, 256), (256, 192), (256, 128), (128, 128), (128, 64), (64, 64):
        tiles = wl.cdiv(m, rows) * wl.cdiv(n, columns)
        for splits in 1, max(units // tiles, 1):
            # In multiply-adds: fetching an element costs about 256, and splits take another launch.
            loop = wl.cdiv(tiles * splits, units) * k / splits * (rows * columns + 256 * (rows + columns))
            costs[rows, columns, splits] = loop + (splits > 1) * (4e7 + 12 * splits * m * n)
    return min(costs, key=costs.__getitem__)


def aiter_gemm_bf16(x: Any, weight: Any, *, depth: int = 64, waves: int = 4) -> Any:
    (m, k), n = x.shape, len(weight)
    rows, columns, splits = _tiling(m, n, k)
    y = x.new_empty(m, n)
    parts = y if splits == 1 else x.new_empty(splits, m, n, dtype=torch.float32)
    grid = wl.cdiv(m, rows), wl.cdiv(n, columns), splits
    wavec.compile(gemm, M=rows, N=columns, K=depth, WAVES=waves).launch(x, weight, parts, grid=grid)
    if splits > 1:
        wavec.compile(add_splits).launch(parts.view(splits, -1), y.view(-1), grid=wl.cdiv(m * n, 1024))
    return y


@wl.kernel(waves=lambda WAVES: WAVES)
def stream_k(
    a: wl.Tensor,
    b: wl.Tensor,
    c: wl.Tensor,
    parts: wl.Tensor,
    ready: wl.Tensor,
    M: wl.Const,
    N: wl.Const,
    K: wl.Const,
    WAVES: wl.Const,
):
    """Workgroups take whole tiles in rounds, then even shares of the remaining tiles' iterations."""
    rows, columns, steps = (
        wl.cdiv(c.shape[0], M),
        wl.cdiv(c.shape[1], N),
        wl.maximum(wl.cdiv(a.shape[1], K), 1),
    )
    own, left = wl.workgroup_by_chiplet(), rows * columns % wl.workgroups()
    whole, share = rows * columns - left, wl.cdiv(left * steps, wl.workgroups())

    def multiply(tile, start, stop):
        m, n = wl.grouped_tile(rows, columns, number=tile)
        total = wl.zeros((M, N))
        for k in range(start * K, stop * K, K):
            total = wl.mma(wl.load(a.tile(m * M, k, (M, K))), wl.load(b.tile(k, n * N, (K, N))), total)
        return c.tile(m * M, n * N, (M, N)), total

    for tile in range(own, whole, wl.workgroups()):
        wl.store(*multiply(tile, 0, steps))
    start, stop = own * share, wl.minimum((own + 1) * share, left * steps)
    # In reverse, a workgroup's part of a shared tile is ready early, and more load the same k at once.
    for tile in reversed(range(start // steps, wl.cdiv(stop, steps))):
        begin = tile * steps
        place, total = multiply(whole + tile, wl.maximum(start - begin, 0), wl.minimum(stop - begin, steps))
        if stop - begin < steps:
            wl.store(parts[own].tile(0, 0, (M, N)), total, cache="coherent")
            wl.store(ready.at(own), 1, cache="coherent")
        else:
            for other in range(begin // share, own):
                while not wl.load(ready.at(other), cache="coherent"):
                    pass
                total += wl.load(parts[other].tile(0, 0, (M, N)), cache="coherent")
            wl.store(place, total)


def tritonblas_stream_k(
    a: Any, b: Any, *, rows: int = 128, columns: int = 128, depth: int = 64, waves: int = 8
) -> Any:
    units, c = torch.cuda.get_device_properties().multi_processor_count, a.new_empty(len(a), b.shape[1])
    parts = a.new_empty(units, rows, columns, dtype=torch.float32)
    program = wavec.compile(stream_k, M=rows, N=columns, K=depth, WAVES=waves)
    program.launch(a, b, c, parts, a.new_zeros(units, dtype=torch.int32), grid=units)
    return c


@wl.kernel(waves=lambda WAVES: WAVES)
def causal_attention(
    q: wl.Tensor,
    k: wl.Tensor,
    v: wl.Tensor,
    out: wl.Tensor,
    lse: wl.Tensor,
    M: wl.Const,
    N: wl.Const,
    D: wl.Const,
    WAVES: wl.Const,
):
    row, head, batch = wl.workgroup(0) * M, wl.workgroup(1), wl.workgroup(2)
    kv_head, diagonal = head // (q.shape[2] // k.shape[2]), row + k.shape[1] - q.shape[1]
    queries = wl.load(q[batch, :, head].tile(row, 0, (M, D)))
    softmax = wl.OnlineSoftmax((M, D), v.dtype, scale=D**-0.5)
    for start in range(0, wl.minimum(diagonal + M, k.shape[1]), N):
        keys, values = (wl.load(each[batch, :, kv_head].tile(start, 0, (N, D))) for each in (k, v))
        softmax.add(wl.mma(queries, keys.T), values, start + wl.arange(N) > diagonal + wl.arange(M)[:, None])
    wl.store(out[batch, :, head].tile(row, 0, (M, D)), softmax.result())
    wl.store(lse[batch, head].tile(row, (M,)), softmax.log_sum_exp())


def aiter_flash_attention(
    q: Any, k: Any, v: Any, *, queries: int = 128, keys: int = 64, waves: int = 4
) -> Any:
    batch, tokens, heads, dim = q.shape
    out, lse = torch.empty_like(q), q.new_empty(batch, heads, tokens, dtype=torch.float32)
    program = wavec.compile(causal_attention, M=queries, N=keys, D=dim, WAVES=waves)
    program.launch(q, k, v, out, lse, grid=(wl.cdiv(tokens, queries), heads, batch))
    return out
