"""The kernels of `examples/` in Triton, under the assumptions of `triton_baseline`."""

import triton
import triton.language as tl

from benchmarks.peers.triton_baseline import BF16, F32, LOG2E, _tile

# mypy: disable-error-code="valid-type, operator, untyped-decorator"
I32 = tl.pointer_type(tl.int32)
D = tl.constexpr(128)
PAGE = tl.constexpr(64)


# fmt: off
@triton.jit
def _columns(rows: tl.constexpr, cols: tl.constexpr, stride: tl.int32) -> tl.tensor:
    """Element offsets of a column-major tile. Transposing after the load costs Triton its LDS swizzle."""
    tl.assume(stride > 0)
    return tl.arange(0, rows)[:, None] + tl.arange(0, cols)[None, :] * stride


@triton.jit
def vector_add(x_ptr: F32, y_ptr: F32, out_ptr: F32, n: tl.int32, BM: tl.constexpr) -> None:
    """Grid (n / BM,)."""
    offs = tl.program_id(0) * BM + tl.arange(0, BM)
    tl.store(out_ptr + offs, tl.load(x_ptr + offs, offs < n) + tl.load(y_ptr + offs, offs < n), offs < n)


@triton.jit
def softmax(x_ptr: F32, out_ptr: F32, n: tl.int32, BM: tl.constexpr) -> None:
    """Grid (rows,). A row has at most BM elements."""
    cols = tl.arange(0, BM)
    x = tl.load(x_ptr + tl.program_id(0) * n + cols, cols < n, float("-inf"))
    weights = tl.exp(x - tl.max(x))
    tl.store(out_ptr + tl.program_id(0) * n + cols, weights * (1 / tl.sum(weights)), cols < n)


@triton.jit
def gemm(a_ptr: BF16, b_ptr: BF16, c_ptr: BF16, n: tl.int32, k: tl.int32,
         BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr) -> None:
    """Grid (M / BM, n / BN)."""
    tl.assume(k >= BK)
    row, col = tl.program_id(0) * BM, tl.program_id(1) * BN
    acc = tl.zeros((BM, BN), tl.float32)
    for i in range(0, k, BK):
        a = tl.load(a_ptr + row * k + i + _tile(BM, BK, k))
        acc = tl.dot(a, tl.load(b_ptr + col * k + i + _columns(BK, BN, k)), acc)
    tl.store(c_ptr + row * n + col + _tile(BM, BN, n), acc.to(tl.bfloat16))


@triton.jit
def swiglu(x_ptr: BF16, gate_ptr: BF16, up_ptr: BF16, out_ptr: BF16, n: tl.int32, k: tl.int32,
           BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr) -> None:
    """Grid (M / BM, n / BN)."""
    tl.assume(k >= BK)
    row, col = tl.program_id(0) * BM, tl.program_id(1) * BN
    gated, linear = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for i in range(0, k, BK):
        x = tl.load(x_ptr + row * k + i + _tile(BM, BK, k))
        gated = tl.dot(x, tl.load(gate_ptr + col * k + i + _columns(BK, BN, k)), gated)
        linear = tl.dot(x, tl.load(up_ptr + col * k + i + _columns(BK, BN, k)), linear)
    result = tl.fdiv(gated, 1 + tl.exp(-gated)) * linear
    tl.store(out_ptr + row * n + col + _tile(BM, BN, n), result.to(tl.bfloat16))


@triton.jit
def paged_decode(q_ptr: BF16, k_ptr: BF16, v_ptr: BF16, table_ptr: I32, lengths_ptr: I32, out_ptr: BF16,
                 pages: tl.uint32, HKV: tl.constexpr, GROUP: tl.constexpr, BM: tl.constexpr) -> None:
    """Grid (HKV, sequences). It takes BM keys at a time."""
    head, sequence = tl.program_id(0), tl.program_id(1)
    length, in_group = tl.load(lengths_ptr + sequence), tl.arange(0, 16)[:, None] < GROUP
    rows = (sequence * HKV + head) * GROUP * D + _tile(16, D, D)
    q = tl.load(q_ptr + rows, in_group, 0.0)
    top, total = tl.full((16,), float("-inf"), tl.float32), tl.zeros((16,), tl.float32)
    acc = tl.zeros((16, D), tl.float32)
    for first in range(0, length, BM):
        page = tl.load(table_ptr + sequence * pages + first // PAGE)
        start = ((page * PAGE + first % PAGE) * HKV + head) * D
        filled = first + tl.arange(0, BM) < length
        keys = tl.load(k_ptr + start + _columns(D, BM, HKV * D), filled[None, :], 0.0)
        scores = tl.dot(q, keys) * (LOG2E / D**0.5)
        scores = tl.where(filled[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        top, total = new_top, total * decay + tl.sum(weights, 1)
        values = tl.load(v_ptr + start + _tile(BM, D, HKV * D), filled[:, None], 0.0)
        acc = tl.dot(weights.to(tl.bfloat16), values, acc * decay[:, None])
    tl.store(out_ptr + rows, (acc / total[:, None]).to(tl.bfloat16), in_group)
# fmt: on
