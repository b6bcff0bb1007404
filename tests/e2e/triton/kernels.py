"""Triton and Gluon kernels for the tests of the integration."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < n
    tl.store(out + index, tl.load(x + index, inside) + tl.load(y + index, inside), inside)


@triton.jit
def stream_k(a, b, c, partials, flags, M, N, K, TILE: tl.constexpr):
    """Workgroups share the iterations evenly. The one that starts a tile waits for the others."""
    me, index = tl.program_id(0), tl.arange(0, TILE)
    square = index[:, None] * TILE + index
    per_tile = K // TILE
    total = M // TILE * (N // TILE) * per_tile
    each = tl.cdiv(total, tl.num_programs(0))
    at, last = me * each, tl.minimum((me + 1) * each, total)
    while at < last:
        tile = at // per_tile
        tile_end = (tile + 1) * per_tile
        end = tl.minimum(tile_end, last)
        rows, columns = tile // (N // TILE) * TILE + index, tile % (N // TILE) * TILE + index
        sums = tl.zeros((TILE, TILE), tl.float32)
        for iteration in range(at, end):
            inner = iteration % per_tile * TILE + index
            sums += tl.dot(tl.load(a + rows[:, None] * K + inner), tl.load(b + inner[:, None] * N + columns))
        if at % per_tile == 0:
            for other in range(me + 1, tl.cdiv(tile_end, each)):
                while tl.atomic_cas(flags + other, 1, 0) != 1:
                    pass
                sums += tl.load(partials + other * TILE * TILE + square, cache_modifier=".cv")
            tl.store(c + rows[:, None] * N + columns, sums)
        else:
            tl.store(partials + me * TILE * TILE + square, sums, cache_modifier=".wt")
            tl.debug_barrier()
            tl.atomic_xchg(flags + me, 1)
        at = end
