"""Triton's kernels for the benchmark's problems. Needs triton==3.9.0 and no GPU.

Pointers are 16-byte aligned and span under 2 GiB, integer arguments are positive multiples
of 16, strides count elements, and tiles divide the problem. Each kernel states its grid.
Attention's arrays are [batch, seq, heads, D]; GROUP query heads share a key head.
"""

import triton
import triton.language as tl

# Annotations double as the compile signature, so pointer types are values.
# mypy: disable-error-code="valid-type, operator, untyped-decorator"
BF16 = tl.pointer_type(tl.bfloat16)
F32 = tl.pointer_type(tl.float32)
U8 = tl.pointer_type(tl.uint8)

COLS = tl.constexpr(8192)
LOG2E = tl.constexpr(1.4426950408889634)


# fmt: off
@triton.jit
def _tile(rows: tl.constexpr, cols: tl.constexpr, stride: tl.int32) -> tl.tensor:
    """Element offsets of a row-major tile."""
    tl.assume(stride > 0)
    return tl.arange(0, rows)[:, None] * stride + tl.arange(0, cols)[None, :]


@triton.jit
def _bf16(x: tl.tensor, RTZ: tl.constexpr) -> tl.tensor:
    return x.to(tl.bfloat16, fp_downcast_rounding="rtz" if RTZ else "rtne")


@triton.jit
def _attend(acc: tl.tensor, top: tl.tensor, total: tl.tensor, q: tl.tensor, k_ptr: BF16,
            v_ptr: BF16, lo: tl.int32, hi: tl.int32, stride: tl.int32, scale2: tl.float32,
            BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, MASK: tl.constexpr,
            RTZ: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Online softmax over keys [lo, hi); `top` is the running scaled row maximum."""
    offs = _tile(BN, D, stride)
    for n in tl.range(lo, hi, BN, num_stages=1 if MASK else None):
        s = tl.dot(q, tl.load(k_ptr + n * stride + offs).T)
        if MASK:
            visible = tl.arange(0, BM)[:, None] >= n - lo + tl.arange(0, BN)[None, :]
            s = tl.where(visible, s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1) * scale2)
        p = tl.exp2(s * scale2 - new_top[:, None])
        decay = tl.exp2(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = tl.dot(_bf16(p, RTZ), tl.load(v_ptr + n * stride + offs), acc * decay[:, None])
        top = new_top
    return acc, top, total


@triton.jit
def _own_tile(CAUSAL: tl.constexpr) -> tl.tensor:
    """Causal tiles differ in length, so each head starts at another: every chiplet gets the same work."""
    tile = tl.program_id(0)
    if CAUSAL:
        tile = (tile + tl.program_id(1)) % tl.num_programs(0)
    tl.assume(tile >= 0)
    return tile


@triton.jit
def _head(head: tl.int32, seq: tl.int32, stride: tl.int32, D: tl.constexpr) -> tl.tensor:
    """The offset of a head of this workgroup's batch entry."""
    return tl.program_id(2) * seq * stride + head * D


@triton.jit
def attn_fwd(q_ptr: BF16, k_ptr: BF16, v_ptr: BF16, o_ptr: BF16, lse_ptr: F32, seq: tl.int32,
             stride: tl.int32, kv_stride: tl.int32, scale: tl.float32, BM: tl.constexpr,
             BN: tl.constexpr, D: tl.constexpr, GROUP: tl.constexpr, CAUSAL: tl.constexpr,
             RTZ: tl.constexpr) -> None:
    """Grid (seq / BM, heads, batch). LSE is [batch, heads, seq], natural log. Causal needs BN <= BM."""
    tl.assume(seq > 0)
    m, head = _own_tile(CAUSAL) * BM, tl.program_id(1)
    own, offs = _head(head, seq, stride, D) + m * stride, _tile(BM, D, stride)
    kv = _head(head // GROUP, seq, kv_stride, D)
    q = tl.load(q_ptr + own + offs)
    acc = tl.zeros((BM, D), tl.float32)
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc, top, total = _attend(acc, top, total, q, k_ptr + kv, v_ptr + kv, 0, m if CAUSAL else seq,
                              kv_stride, scale * LOG2E, BM, BN, D, False, RTZ)
    if CAUSAL:
        acc, top, total = _attend(acc, top, total, q, k_ptr + kv, v_ptr + kv, m, m + BM,
                                  kv_stride, scale * LOG2E, BM, BN, D, True, RTZ)
    tl.store(o_ptr + own + offs, _bf16(acc * (1.0 / total)[:, None], RTZ))
    rows = (tl.program_id(2) * tl.num_programs(1) + head) * seq + m
    tl.store(lse_ptr + rows + tl.arange(0, BM), (top + tl.log2(total)) * (1.0 / LOG2E))


@triton.jit
def attn_bwd_odo(o_ptr: BF16, do_ptr: BF16, delta_ptr: F32, seq: tl.int32, stride: tl.int32,
                 BM: tl.constexpr, D: tl.constexpr) -> None:
    """Grid (seq / BM, heads, batch). `delta` is rowsum(O * dO), laid out like LSE."""
    m, head = tl.program_id(0) * BM, tl.program_id(1)
    own, offs = _head(head, seq, stride, D) + m * stride, _tile(BM, D, stride)
    o, do = tl.load(o_ptr + own + offs), tl.load(do_ptr + own + offs)
    rows = (tl.program_id(2) * tl.num_programs(1) + head) * seq + m
    tl.store(delta_ptr + rows + tl.arange(0, BM), tl.sum(o.to(tl.float32) * do.to(tl.float32), 1))


@triton.jit
def _dkdv(dk: tl.tensor, dv: tl.tensor, k: tl.tensor, v: tl.tensor, q_ptr: BF16, do_ptr: BF16,
          lse_ptr: F32, delta_ptr: F32, lo: tl.int32, hi: tl.int32, stride: tl.int32,
          scale2: tl.float32, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr,
          MASK: tl.constexpr, RTZ: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Add the part of queries [lo, hi) of one head."""
    offs, rows = _tile(BM, D, stride), tl.arange(0, BM)
    for m in tl.range(lo, hi, BM, num_stages=1 if MASK else None):
        q, do = tl.load(q_ptr + m * stride + offs), tl.load(do_ptr + m * stride + offs)
        lse2, delta = tl.load(lse_ptr + m + rows) * LOG2E, tl.load(delta_ptr + m + rows)
        pt = tl.exp2(tl.dot(k, q.T) * scale2 - lse2[None, :])
        if MASK:
            pt = tl.where(m - lo + rows[None, :] >= tl.arange(0, BN)[:, None], pt, 0.0)
        dv = tl.dot(_bf16(pt, RTZ), do, dv)
        dk = tl.dot(_bf16(pt * (tl.dot(v, do.T) - delta[None, :]), RTZ), q, dk)
    return dk, dv


@triton.jit
def attn_bwd_dkdv(q_ptr: BF16, k_ptr: BF16, v_ptr: BF16, do_ptr: BF16, lse_ptr: F32,
                  delta_ptr: F32, dk_ptr: BF16, dv_ptr: BF16, seq: tl.int32, stride: tl.int32,
                  kv_stride: tl.int32, scale: tl.float32, BM: tl.constexpr, BN: tl.constexpr,
                  D: tl.constexpr, GROUP: tl.constexpr, CAUSAL: tl.constexpr,
                  RTZ: tl.constexpr) -> None:
    """Grid (seq / BN, key heads, batch). Causal needs BM <= BN."""
    tl.assume(seq > 0)
    n, kv_head = _own_tile(CAUSAL) * BN, tl.program_id(1)
    own, offs = _head(kv_head, seq, kv_stride, D) + n * kv_stride, _tile(BN, D, kv_stride)
    k, v = tl.load(k_ptr + own + offs), tl.load(v_ptr + own + offs)
    dk, dv = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
    for member in tl.range(GROUP, num_stages=1):
        head = kv_head * GROUP + member
        base = _head(head, seq, stride, D)
        rows = (tl.program_id(2) * tl.num_programs(1) * GROUP + head) * seq
        if CAUSAL:
            dk, dv = _dkdv(dk, dv, k, v, q_ptr + base, do_ptr + base, lse_ptr + rows, delta_ptr + rows,
                           n, n + BN, stride, scale * LOG2E, BM, BN, D, True, RTZ)
        dk, dv = _dkdv(dk, dv, k, v, q_ptr + base, do_ptr + base, lse_ptr + rows, delta_ptr + rows,
                       n + BN if CAUSAL else 0, seq, stride, scale * LOG2E, BM, BN, D, False, RTZ)
    tl.store(dk_ptr + own + offs, _bf16(dk * scale, RTZ))
    tl.store(dv_ptr + own + offs, _bf16(dv, RTZ))


@triton.jit
def _dq(dq: tl.tensor, q: tl.tensor, do: tl.tensor, lse2: tl.tensor, delta: tl.tensor, k_ptr: BF16,
        v_ptr: BF16, lo: tl.int32, hi: tl.int32, stride: tl.int32, scale2: tl.float32,
        BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, MASK: tl.constexpr,
        RTZ: tl.constexpr) -> tl.tensor:
    """Add the part of keys [lo, hi)."""
    offs = _tile(BN, D, stride)
    for n in tl.range(lo, hi, BN, num_stages=1 if MASK else None):
        k, v = tl.load(k_ptr + n * stride + offs), tl.load(v_ptr + n * stride + offs)
        p = tl.exp2(tl.dot(q, k.T) * scale2 - lse2[:, None])
        if MASK:
            p = tl.where(tl.arange(0, BM)[:, None] >= n - lo + tl.arange(0, BN)[None, :], p, 0.0)
        dq = tl.dot(_bf16(p * (tl.dot(do, v.T) - delta[:, None]), RTZ), k, dq)
    return dq


@triton.jit
def attn_bwd_dq(q_ptr: BF16, k_ptr: BF16, v_ptr: BF16, do_ptr: BF16, lse_ptr: F32,
                delta_ptr: F32, dq_ptr: BF16, seq: tl.int32, stride: tl.int32, kv_stride: tl.int32,
                scale: tl.float32, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr,
                GROUP: tl.constexpr, CAUSAL: tl.constexpr, RTZ: tl.constexpr) -> None:
    """Grid (seq / BM, heads, batch). Causal needs BN <= BM."""
    tl.assume(seq > 0)
    m, head = _own_tile(CAUSAL) * BM, tl.program_id(1)
    own, offs = _head(head, seq, stride, D) + m * stride, _tile(BM, D, stride)
    kv = _head(head // GROUP, seq, kv_stride, D)
    q, do = tl.load(q_ptr + own + offs), tl.load(do_ptr + own + offs)
    rows = (tl.program_id(2) * tl.num_programs(1) + head) * seq + m
    lse2 = tl.load(lse_ptr + rows + tl.arange(0, BM)) * LOG2E
    delta = tl.load(delta_ptr + rows + tl.arange(0, BM))
    dq = _dq(tl.zeros((BM, D), tl.float32), q, do, lse2, delta, k_ptr + kv, v_ptr + kv, 0,
             m if CAUSAL else seq, kv_stride, scale * LOG2E, BM, BN, D, False, RTZ)
    if CAUSAL:
        dq = _dq(dq, q, do, lse2, delta, k_ptr + kv, v_ptr + kv, m, m + BM, kv_stride,
                 scale * LOG2E, BM, BN, D, True, RTZ)
    tl.store(dq_ptr + own + offs, _bf16(dq * scale, RTZ))


@triton.jit
def rmsnorm_fwd(x_ptr: BF16, w_ptr: BF16, y_ptr: BF16, rstd_ptr: F32, stride: tl.int32,
                eps: tl.float32, RTZ: tl.constexpr) -> None:
    """Grid (rows,). y = x * rstd * w; rstd is kept for the backward pass."""
    row, cols = tl.program_id(0), tl.arange(0, COLS)
    x = tl.load(x_ptr + row * stride + cols).to(tl.float32)
    w = tl.load(w_ptr + cols).to(tl.float32)
    rstd = tl.rsqrt(tl.sum(x * x) * (1.0 / COLS) + eps)
    tl.store(y_ptr + row * stride + cols, _bf16(x * rstd * w, RTZ))
    tl.store(rstd_ptr + row, rstd)


@triton.jit
def rmsnorm_bwd(x_ptr: BF16, w_ptr: BF16, dy_ptr: BF16, rstd_ptr: F32, dx_ptr: BF16, dw_ptr: F32,
                stride: tl.int32, BM: tl.constexpr, STAGES: tl.constexpr,
                RTZ: tl.constexpr) -> None:
    """Grid (rows / BM,). `dw` is [rows / BM, COLS]: partial scale gradients, still to be summed."""
    block, cols = tl.program_id(0), tl.arange(0, COLS)
    w, dw = tl.load(w_ptr + cols).to(tl.float32), tl.zeros((COLS,), tl.float32)
    for i in tl.range(BM, num_stages=STAGES):
        row = block * BM + i
        rstd = tl.load(rstd_ptr + row)
        unit = tl.load(x_ptr + row * stride + cols).to(tl.float32) * rstd
        dy = tl.load(dy_ptr + row * stride + cols).to(tl.float32)
        g = dy * w
        dx = (g - unit * (tl.sum(g * unit) * (1.0 / COLS))) * rstd
        tl.store(dx_ptr + row * stride + cols, _bf16(dx, RTZ))
        dw += dy * unit
    tl.store(dw_ptr + block * COLS + cols, dw)


@triton.jit
def column_sums(part_ptr: F32, sum_ptr: F32, parts: tl.uint32, BM: tl.constexpr,
                BN: tl.constexpr) -> None:
    """Grid (COLS / BN,). Adds up the partial gradients of `rmsnorm_bwd`, of which there are any number."""
    n, rows = tl.program_id(0) * BN, tl.arange(0, BM)[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for m in range(0, parts, BM):
        total += tl.load(part_ptr + m * COLS + n + _tile(BM, BN, COLS), m + rows < parts, 0.0)
    tl.store(sum_ptr + n + tl.arange(0, BN), tl.sum(total, 0))


@triton.jit
def mxfp4_gemm(a_ptr: U8, b_ptr: U8, sa_ptr: U8, sb_ptr: U8, c_ptr: BF16, k: tl.int32,
               stride: tl.int32, scale_stride: tl.int32, c_stride: tl.int32, BM: tl.constexpr,
               BN: tl.constexpr, BK: tl.constexpr, RTZ: tl.constexpr) -> None:
    """Grid (M / BM, N / BN). C = A @ B.T; rows hold k / 2 bytes of E2M1 and k / 32 of E8M0."""
    tl.assume(k >= BK)
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    a_offs, b_offs = _tile(BM, BK // 2, stride), _tile(BN, BK // 2, stride)
    sa_offs, sb_offs = _tile(BM, BK // 32, scale_stride), _tile(BN, BK // 32, scale_stride)
    acc = tl.zeros((BM, BN), tl.float32)
    for i in range(k // BK):
        a = tl.load(a_ptr + m * stride + i * (BK // 2) + a_offs)
        b = tl.load(b_ptr + n * stride + i * (BK // 2) + b_offs)
        sa = tl.load(sa_ptr + m * scale_stride + i * (BK // 32) + sa_offs)
        sb = tl.load(sb_ptr + n * scale_stride + i * (BK // 32) + sb_offs)
        acc = tl.dot_scaled(a, sa, "e2m1", b.T, sb, "e2m1", acc)
    tl.store(c_ptr + m * c_stride + n + _tile(BM, BN, c_stride), _bf16(acc, RTZ))
# fmt: on
