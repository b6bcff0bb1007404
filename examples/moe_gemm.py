"""The GEMM of a mixture of experts, whose rows are picked by index. Try `wavec run examples/moe_gemm.py`."""

import numpy as np
from ml_dtypes import bfloat16

import wavec.lang as wl
from wavec import samples


def inputs(TOKENS, EXPERTS, TOP, N, K, BM):
    """Each token chooses `TOP` experts. The choices are sorted by expert, and padded to whole blocks."""
    generator = np.random.default_rng(0)
    chosen = generator.random((TOKENS, EXPERTS)).argsort()[:, :TOP].ravel()
    groups = [np.flatnonzero(chosen == expert) for expert in range(EXPERTS)]
    slots = np.concatenate([np.pad(own, (0, -len(own) % BM), constant_values=len(chosen)) for own in groups])
    return {
        "x": samples.normal([TOKENS, K], bfloat16, seed=1),
        "weights": samples.normal([EXPERTS, N, K], bfloat16, seed=2),
        "gates": generator.random(len(chosen), np.float32),
        "slots": slots.astype(np.int32),
        "owners": chosen[slots[::BM]].astype(np.int32),
        "count": np.int32([len(slots)]),
        "out": np.zeros((len(chosen), N), bfloat16),
    }


def reference(x, weights, gates, slots, owners, BM):
    out = np.zeros((len(gates), weights.shape[1]))
    for block, expert in zip(slots.reshape(-1, BM), owners, strict=True):
        rows = block[block < len(gates)]
        tokens = x[rows // (len(gates) // len(x))].astype(np.float64)
        out[rows] = tokens @ weights[expert].astype(np.float64).T * gates[rows, None]
    return {"out": out}


def grid(x, weights, gates, slots, owners, out, BM, BN):
    if x.shape[1] != weights.shape[2] or out.shape != (len(gates), weights.shape[1]):
        raise ValueError("x, weights and out must be [tokens, K], [experts, N, K] and [choices, N]")
    if len(gates) % max(len(x), 1) or len(owners) != wl.cdiv(len(slots), BM):
        raise ValueError(f"tokens must have equally many choices, and each block of BM={BM} slots an owner")
    return wl.cdiv(out.shape[1], BN) * len(owners)


@wl.kernel(
    waves=lambda WAVES: WAVES,
    grid=grid,
    sizes={"TOKENS": (70, 1024), "EXPERTS": (3, 32), "TOP": (2, 4), "N": (136, 1024), "K": (200, 2048)},
    inputs=inputs,
    reference=reference,
    tuning={"BN": (64, 128), "WAVES": (4, 8)},
)
def moe_gemm(
    x: wl.Tensor,  # [tokens, K]
    weights: wl.Tensor,  # [experts, N, K]
    gates: wl.Tensor,  # [choices]: those of token 0, then of token 1…
    slots: wl.Tensor,  # choices, in blocks of BM for one expert, each filled up with len(gates)
    owners: wl.Tensor,  # each block's expert; -1 gives zeros
    count: wl.Tensor,  # [1]: the slots in use
    out: wl.Tensor,  # [choices, N]
    BM: wl.Const = 128,
    BN: wl.Const = 128,
    BK: wl.Const = 64,
    WAVES: wl.Const = 4,
):
    """A block is computed in the lowest tile that holds its choices, so padding costs little."""
    columns = wl.cdiv(out.shape[1], BN)
    block, tile = divmod(wl.workgroup_by_chiplet(count=wl.cdiv(count[0], BM) * columns), columns)
    first, column = block * BM, tile * BN
    if first >= count[0]:
        return
    expert, top, step = weights[owners[block]], gates.shape[0] // x.shape[0], max(BM // 4, 16)
    for height in wl.unroll(range(step, BM + 1, step)):
        if height == BM or slots[first + height] == gates.shape[0]:
            rows, total = wl.load(slots.tile(first, (height,)), other=-1), wl.zeros((height, BN))
            for k in range(0, x.shape[1], BK):
                tokens = wl.load(x.tile(rows // top, k, (height, BK)))
                total = wl.mma(tokens, wl.load(expert.tile(column, k, (BN, BK))).T, total)
            wl.store(out.tile(rows, column, (height, BN)), total * gates[rows[:, None]])
            return
