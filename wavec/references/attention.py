"""Attention on `[batch, heads, tokens, dim]` arrays, one head at a time."""

from dataclasses import dataclass
from typing import Any

from wavec.lazy import np
from wavec.references import Array, dropout
from wavec.references.rounding import narrow
from wavec.references.traces import Mods

Head = tuple[int, int]  # an index into the first two axes

# Past this size, the rounding of LSE shows in the probabilities, so the backward finds a row's sum again.
COARSE_LSE = 2.0**8
LARGEST_FAST_CAP = 256  # times the error of a GPU's fast tanh, 2**-22, this is an eighth of a unit of float16
LSE_ULPS = 32  # how far a forward pass may leave LSE from its true value


@dataclass(frozen=True, eq=False)
class Attention:
    """Attention with one choice of options. With none given, it is softmax(Q·Kᵀ/√D)·V."""

    scale: float | None = None
    window: tuple[int, int] = (-1, -1)  # keys seen left and right of the diagonal; causal is (-1, 0)
    bottom_right: bool = True  # the corner that the window's diagonal passes through
    softcap: float = 0.0
    mask: Array | None = None  # boolean or additive; broadcasts to [batch, heads, queries, keys]
    alibi_slopes: Array | None = None  # broadcasts to [batch, heads]
    mods: Mods | None = None  # they come alone, with no soft cap, ALiBi or mask
    sinks: Array | None = None  # a logit for each head, which joins the sum and has no value
    dropout_p: float = 0.0
    seed: int = 0
    offset: int = 0
    score_type: str = "float64"  # what a score is rounded to as the mask is added, which may absorb it
    # The backward adds to these. The second has four axes, and broadcasts as the mask does.
    dsinks: Array | None = None
    dmask: Array | None = None

    def forward(self, q: Array, k: Array, v: Array) -> tuple[Array, Array]:
        """The output and the log-sum-exp of each row of scores."""
        q, k, v = _widen(q, k, v)
        out, lse = np.zeros((*q.shape[:3], v.shape[3])), np.zeros(q.shape[:3])
        for head, kv_head in _heads(q, k):
            scores, _ = self.scores(q[head] @ k[kv_head].T, q.shape, head)
            lse[head] = np.logaddexp.reduce(scores, axis=1, initial=self.sink(head))
            probabilities, _ = self.softmax(scores, lse[head], head)
            out[head] = (probabilities * self.kept(scores, q.shape, head)) @ v[kv_head]
        return out, lse

    def backward(
        self, do: Array, q: Array, k: Array, v: Array, o: Array, lse: Array, dlse: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The gradients of q, k and v, given those of the output and, if it was used, the log-sum-exp."""
        do, q, k, v, o, lse = _widen(do, q, k, v, o, lse)
        dq, dk, dv = np.zeros(q.shape), np.zeros(k.shape), np.zeros(v.shape)
        delta = (do * o).sum(axis=3) - (0 if dlse is None else dlse)
        for head, kv_head in _heads(q, k):
            scores, derivative = self.scores(q[head] @ k[kv_head].T, q.shape, head)
            probabilities, sunk = self.softmax(scores, lse[head], head)
            kept = self.kept(scores, q.shape, head)
            dscores = probabilities * (do[head] @ v[kv_head].T * kept - delta[head][:, None])
            if self.dsinks is not None:
                self.dsinks[head[1]] -= sunk @ delta[head]
            if self.dmask is not None:
                add_broadcast(
                    self.dmask, (*(slice(i, i + 1) for i in head), *np.s_[:, :]), dscores[None, None]
                )
            if self.mods is not None:
                scaled = q[head] @ k[kv_head].T * derivative
                dscores = self.mods.pull_back(scaled, _places(head, scaled), dscores)
            dqk = dscores * derivative
            dq[head] = dqk @ k[kv_head]
            dk[kv_head] += dqk.T @ q[head]
            dv[kv_head] += (probabilities * kept).T @ do[head]
        return dq, dk, dv

    def probabilities(self, q: Array, k: Array, lse: Array) -> Array:
        """The softmax of the scores, negated where dropout removes an entry."""
        q, k = _widen(q, k)
        signed = np.zeros((*q.shape[:3], k.shape[2]))
        for head, kv_head in _heads(q, k):
            scores, _ = self.scores(q[head] @ k[kv_head].T, q.shape, head)
            probabilities, _ = self.softmax(scores, lse[head], head)
            signed[head] = np.where(self.kept(scores, q.shape, head) > 0, probabilities, -probabilities)
        return signed

    def scores(self, qk: Array, q_shape: tuple[int, ...], head: Head) -> tuple[Array, Array | float]:
        """What the softmax is taken of, from one head's Q·Kᵀ, and its derivative by that."""
        queries, keys = qk.shape
        scale = q_shape[3] ** -0.5 if self.scale is None else self.scale
        scores, derivative = qk * scale, scale
        if self.softcap:
            squashed = np.tanh(scores / self.softcap)
            scores, derivative = squashed * self.softcap, scale * (1 - squashed**2)
        if self.mods is not None:
            scores = self.mods.apply(scores, _places(head, scores))
        from_top_left = np.arange(keys) - np.arange(queries)[:, None]
        from_bottom_right = from_top_left - (keys - queries)
        if self.alibi_slopes is not None:
            scores -= float(np.broadcast_to(self.alibi_slopes, q_shape[:2])[head]) * abs(from_bottom_right)
        if self.mask is not None:
            mask = np.broadcast_to(self.mask, (*q_shape[:3], keys))[head]
            if mask.dtype == bool:
                scores = np.where(mask, scores, -np.inf)
            else:
                scores = (scores + additive_mask(mask, self.score_type)).astype(self.score_type).astype(float)
        distance = from_bottom_right if self.bottom_right else from_top_left
        left, right = (np.inf if bound < 0 else bound for bound in self.window)
        return np.where((-left <= distance) & (distance <= right), scores, -np.inf), derivative

    def sink(self, head: Head) -> float:
        return -np.inf if self.sinks is None else float(self.sinks[head[1]])

    def softmax(self, scores: Array, lse: Array, head: Head) -> tuple[Array, Array]:
        """The probabilities of the keys and of the sink. A row with neither has an infinite `lse`."""
        scores = np.column_stack([scores, np.full(len(scores), self.sink(head))])
        maximum = scores.max(axis=1)
        with np.errstate(all="ignore"):
            total = np.exp(scores - maximum[:, None]).sum(axis=1)
            shift, divisor = refined(lse, maximum, total, self.score_type)
        probabilities = np.exp(scores - np.where(np.isinf(shift), np.inf, shift)[:, None]) / divisor[:, None]
        return probabilities[:, :-1], probabilities[:, -1]

    def kept(self, scores: Array, q_shape: tuple[int, ...], head: Head) -> Array:
        """What dropout multiplies each probability by."""
        if not self.dropout_p:
            return np.ones(())
        index = head[0] * q_shape[1] + head[1]
        draws = dropout.random_bytes(self.seed, self.offset, index, *scores.shape)
        return (draws <= dropout.keep_threshold(self.dropout_p)) * dropout.keep_scale(self.dropout_p)


def working_type(x: Array) -> Any:
    return np.float64


def additive_mask(mask: Array, dtype: Any) -> Array:
    """`mask` as `dtype`. A finite number stays finite, so that a row of them is not taken to have no key."""
    if mask.itemsize > np.dtype(dtype).itemsize:
        mask = np.where(np.isinf(mask), mask, mask.clip(np.finfo(dtype).min, np.finfo(dtype).max))
    return mask.astype(dtype, copy=False)


def within(array: Array, index: tuple[slice, ...]) -> tuple[slice, ...]:
    """An index into something that `array` broadcasts to, as an index into `array`."""
    return tuple(slice(None) if size == 1 else part for size, part in zip(array.shape, index, strict=True))


def add_broadcast(gradient: Array, index: tuple[slice, ...], terms: Array) -> None:
    """Adds the gradient of a part of a broadcast array to that of the array."""
    axes = tuple(axis for axis, size in enumerate(gradient.shape) if size == 1)
    gradient[within(gradient, index)] += terms.sum(axes, keepdims=True)


def refined(lse: Array, maximum: Array, total: Array, dtype: Any) -> tuple[Array, Array]:
    """What to subtract from each row's scores, and what to divide their exponentials by.

    An LSE that `maximum` and `total` do not explain counts other keys too (ring attention), and stays.
    """
    own = np.isfinite(lse) & (abs(maximum + np.log(total) - lse) <= LSE_ULPS * np.finfo(dtype).eps * abs(lse))
    return np.where(own, maximum, lse), np.where(own, total, 1)


def forward(
    attention: Attention, q: Array, k: Array, v: Array, out: Array, lse: Array, rounding: str
) -> None:
    """Fills `out` and `lse`."""
    exact, lse[...] = attention.forward(q, k, v)
    out[...] = narrow(exact, out.dtype, rounding)


def backward(
    attention: Attention, saved: tuple[Any, ...], gradients: tuple[Array, ...], rounding: str
) -> None:
    """Fills `gradients` (dq, dk, dv) from `saved` (do, q, k, v, o, lse, dlse)."""
    for gradient, exact in zip(gradients, attention.backward(*saved), strict=True):
        gradient[...] = narrow(exact, gradient.dtype, rounding)


def _places(head: Head, scores: Array) -> tuple[Any, ...]:
    return *head, *np.ogrid[: scores.shape[0], : scores.shape[1]]


def _widen(*arrays: Array) -> list[Array]:
    return [array.astype(np.float64) for array in arrays]


def _heads(q: Array, k: Array) -> list[tuple[Head, Head]]:
    """The index of each query head, with that of the key head it reads."""
    return [((b, h), (b, h // (q.shape[1] // k.shape[1]))) for b, h in np.ndindex(q.shape[:2])]
