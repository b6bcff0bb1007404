"""Triton and Gluon kernels for the tests of the integration."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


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


@triton.jit
def unmasked_sum(x, out, BLOCK: tl.constexpr):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, BLOCK))))


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + index, tl.load(x + index, index < n) + 1, index < n)


@triton.jit
def store_numbers(out, numbers, half: tl.float16, brain: tl.bfloat16, double: tl.float64, absent):
    tl.store(out, numbers[0])
    tl.store(out + 1, numbers[1][0])
    tl.store(out + 2, numbers[1][1])
    tl.store(out + 3, half)
    tl.store(out + 4, brain)
    tl.store(out + 5, double)


@triton.jit
def transpose_through_descriptors(source, out, SIZE: tl.constexpr):
    target = tl.make_tensor_descriptor(out, [SIZE, SIZE], [SIZE, 1], [SIZE, SIZE])
    target.store([0, 0], source.load([0, 0]).T)


@triton.jit
def load_through_table(table, out):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))


@triton.jit(debug=True)
def show_positive(x):
    value = tl.load(x)
    tl.device_print("value", value)
    tl.device_assert(value > 0, "must be positive")


@gluon.jit
def reverse_through_lds(x, out, SIZE: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [64], [4], [0])
    index = gl.arange(0, SIZE, layout)
    lds = gl.allocate_shared_memory(gl.float32, [SIZE], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    lds.store(gl.load(x + index))
    gl.store(out + SIZE - 1 - index, lds.load(layout))
