"""The softmax itself, with dropout's choices as its signs. Only tests of dropout need it."""

import wavec.lang as wl
from wavec.kernels.attention.dropout import dropout
from wavec.kernels.attention.scores import scoring
from wavec.kernels.attention.sequences import Sequence, band, place_in_grid


@wl.kernel
def probabilities(
    q: wl.Tensor[4],
    k: wl.Tensor[4],
    lse: wl.Tensor[wl.f32, 3, wl.unaligned],
    probs: wl.Tensor[wl.f32, 4, wl.unaligned],
    scale: wl.f32,
    left: wl.i32 = -1,
    right: wl.i32 = -1,
    bottom_right: wl.bool_ = True,
    cap: wl.f32 = 0.0,
    keep_threshold: wl.u32 = 255,
    seed: wl.u64 = 0,
    offset: wl.u64 = 0,
    seed_at: wl.Tensor[1, wl.unaligned] | None = None,
    offset_at: wl.Tensor[1, wl.unaligned] | None = None,
    cu_seqlens_q: wl.Tensor[1, wl.unaligned] | None = None,
    cu_seqlens_k: wl.Tensor[1, wl.unaligned] | None = None,
    mask: wl.Tensor[4] | None = None,
    alibi_slopes: wl.Tensor[2, wl.unaligned] | None = None,
    q_descale: wl.Tensor[2, wl.unaligned] | None = None,
    k_descale: wl.Tensor[2, wl.unaligned] | None = None,
    DIM: wl.Const = 128,
    SOFTCAP: wl.Const = False,
    BLOCK: wl.Const = 64,
) -> None:
    batch, head, tile = place_in_grid(q.shape[1], wl.cdiv(probs.shape[2], BLOCK))
    kv_head, row = head // (q.shape[1] // k.shape[1]), tile * BLOCK
    drop = dropout(batch * q.shape[1] + head, keep_threshold, seed, offset, seed_at, offset_at)
    q, lse = (Sequence(batch, cu_seqlens_q).of(tensor, head) for tensor in (q, lse))
    k = Sequence(batch, cu_seqlens_k).of(k, kv_head)
    q_gain, k_gain = (1.0 if gain is None else gain[batch, kv_head] for gain in (q_descale, k_descale))
    seen = band(q.shape[0], k.shape[0], left, right, bottom_right, "window")
    rules = scoring(seen, batch, head, scale * (q_gain * k_gain), cap if SOFTCAP else None, alibi_slopes, mask)
    queries, sums = wl.load(q.tile(row, 0, (BLOCK, DIM))), wl.load(lse.tile(row, (BLOCK,)))[:, None]
    inside = wl.iota((BLOCK, 1), 0) + row < q.shape[0]
    for column in wl.pipeline(0, probs.shape[3], BLOCK, stages=1):
        products = wl.mma(queries, wl.load(k.tile(column, 0, (BLOCK, DIM))).T)
        weights = wl.where(inside, rules.probabilities(products, sums, row, column), 0.0)
        signed = wl.where(drop.keeps(row, column, weights.shape), weights, -weights)
        wl.store(probs[batch, head].tile(row, column, weights.shape), signed)
