"""The dropout mask: Philox4x32 with 7 rounds, laid over the scores as Composable Kernel lays it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from wavec.lazy import NDArray, np

ROUNDS = 7
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
WORD = 0xFFFFFFFF
COUNTERS_PER_HEAD = 64


def philox(counter: Sequence[Any], seed: int, rounds: int = ROUNDS) -> NDArray[np.uint32]:
    """The four random words, along a new last axis, for each counter of four words."""
    c0, c1, c2, c3 = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    k0, k1 = seed & WORD, (seed >> 32) & WORD
    for _ in range(rounds):
        p0, p1 = c0 * MULTIPLIERS[0], c2 * MULTIPLIERS[1]
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & WORD, (p0 >> 32) ^ c3 ^ k1, p0 & WORD
        k0, k1 = (k0 + KEY_STEPS[0]) & WORD, (k1 + KEY_STEPS[1]) & WORD
    return np.stack([c0, c1, c2, c3], axis=-1).astype("<u4")


def random_bytes(seed: int, offset: int, head: int, queries: int, keys: int) -> NDArray[np.uint8]:
    """One byte for each query and key. `head` counts through the batch: `batch * heads + head`."""
    m, n = np.ogrid[:queries, :keys]
    i = m % 32
    lane = n % 32 + 32 * (i // 8 % 2)
    position = np.uint64((offset + head * COUNTERS_PER_HEAD) % 2**64) + lane.astype(np.uint64)
    sixteen = philox((position & WORD, position >> 32, m // 32, n // 32), seed).view(np.uint8)
    chosen: NDArray[np.uint8] = sixteen[m, n, 8 * (i // 16) + i % 8]
    return chosen


def keep_threshold(probability: float) -> int:
    """The largest random byte that keeps its entry."""
    return math.floor(255 * (1 - probability))


def keep_scale(probability: float) -> float:
    """What kept entries are multiplied by. Dropping everything gives zeros."""
    return 1 / (1 - probability) if probability < 1 else 0.0
