"""How far attention may be from float64. The GPU's bounds were fixed before any kernel was measured.

The largest error of each result may be twice that of plain attention, plus one unit in the last place of the
result's largest value. Plain attention rounds every product and intermediate to the inputs' type.

- Other roundings: plain attention rounds in the same way.
- FP8: plain attention rounds its weights to the FP8 type, and all else to bfloat16.
- A16: dq may lose half a unit more (a whole one toward zero) for each 64 keys, since it adds up in 16 bits.
- Where a single key is seen, the float64 backward starts from the rounded output that ours is given. dq and
  dk cancel to zero there, and under dropout only the rounding of that input is left.
- Float32 and float64: plain attention leaves out the noise of sums, so 16 units, not one.
"""

import math

import ml_dtypes
import numpy as np

from wavec.references.rounding import narrow

# With one key the gradients cancel to nothing, but the noise of sums of terms near 1 remains. So a unit in
# the last place is that of at least this magnitude, by the bytes in the result's type.
SMALLEST_MAGNITUDE = {2: 1 / 16, 4: 1, 8: 1}


def plain_attention(attention, q, k, v, do, dtype, rounding="nearest_even", weight_type=None):
    """`out, dq, dk, dv`, for `[batch, heads, tokens, dim]` inputs in float64."""

    def rounded(x):
        return narrow(x, dtype, rounding).astype(float)

    out, dq, dk, dv = (np.zeros(like.shape) for like in (do, q, k, v))
    for head in np.ndindex(q.shape[:2]):
        kv_head = head[0], head[1] * k.shape[1] // q.shape[1]
        scores, derivative = attention.scores(rounded(q[head] @ k[kv_head].T), q.shape, head)
        scores, kept = rounded(scores), attention.kept(scores, q.shape, head)
        maximum = scores.max(axis=1, keepdims=True, initial=max(attention.sink(head), -1e30))
        powers, sunk = np.exp(scores - maximum), np.exp(attention.sink(head) - maximum)
        total = np.maximum(powers.sum(axis=1, keepdims=True) + sunk, 1e-30)
        weights = rounded((powers.astype(weight_type).astype(float) if weight_type else powers) / total)
        out[head] = rounded(rounded(weights * kept) @ v[kv_head])
        delta = rounded((do[head] * out[head]).sum(axis=1, keepdims=True))
        dscores = weights * (rounded(do[head] @ v[kv_head].T * kept) - delta)
        dproducts = rounded(dscores * derivative)
        if attention.dsinks is not None:
            attention.dsinks[head[1]] -= rounded(rounded(sunk / total) * delta).sum()
        if attention.dmask is not None:
            attention.dmask[0, 0] += rounded(dscores)
        dq[head] = rounded(dproducts @ k[kv_head])
        dk[kv_head] += dproducts.T @ q[head]
        dv[kv_head] += rounded(weights * kept).T @ do[head]
    return out, dq, rounded(dk), rounded(dv)


def units_allowed(name, dtype, keys, rounding, atomic32):
    if np.dtype(dtype).itemsize > 2:
        return 16
    additions = math.ceil(keys / 64) if name == "dq" and not atomic32 else 0
    return 1 + additions * (1 if rounding == "toward_zero" else 0.5)


def share_of_bound(actual, exact, plain, units):
    """The error over its bound: at most 1 to pass. NaN fails any comparison."""
    magnitude = abs(exact).max(initial=SMALLEST_MAGNITUDE[actual.itemsize])
    unit = 2.0 ** math.floor(math.log2(magnitude)) * float(ml_dtypes.finfo(actual.dtype).eps)
    bound = 2 * abs(plain - exact).max(initial=0) + units * unit
    return abs(actual.astype(float) - exact).max(initial=0) / bound
