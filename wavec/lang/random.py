"""Counter-based random numbers, from the Philox4x32 generator."""

from collections.abc import Sequence
from typing import Any

from wavec.errors import CompileError
from wavec.lang.dtypes import DType, f32, u32, u64
from wavec.lang.functions import mul_wide
from wavec.lang.tile import Tile, as_tile, common_shape, describe, static_integer
from wavec.references.dropout import KEY_STEPS, MULTIPLIERS

_MOST_ROUNDS = 16


def philox(counter: Sequence[Any], seed: Any, rounds: int = 10) -> tuple[Tile, ...]:
    """Four tiles of random u32, from four counter words and a 64-bit seed, which broadcast together."""
    if not isinstance(counter, tuple | list) or len(counter) != 4:
        raise CompileError(f"Philox takes a tuple of four counter words, not {describe(counter)}")
    if not 1 <= static_integer(rounds, "`rounds`") <= _MOST_ROUNDS:
        raise CompileError(f"Philox takes 1 to {_MOST_ROUNDS} rounds, not {rounds}")
    words, key = [_unsigned(word, u32) for word in counter], _halves(seed)
    shape = common_shape([*words, *key])
    for _ in range(rounds):
        (high_0, low_0), (high_1, low_1) = map(mul_wide, words[::2], MULTIPLIERS)
        words = [high_1 ^ words[1] ^ key[0], low_1, high_0 ^ words[3] ^ key[1], low_0]
        key = key[0] + KEY_STEPS[0], key[1] + KEY_STEPS[1]
    return tuple(as_tile(word, shape=shape) for word in words)


def random_bits(seed: Any, counters: Any) -> Tile:
    """A random u32 for each counter, which may have 64 bits."""
    return philox((*_halves(counters), 0, 0), seed)[0]


def random_uniform(seed: Any, counters: Any) -> Tile:
    """A random f32 for each counter: a multiple of 2⁻²⁴ from 0 up to, but not including, 1."""
    return (random_bits(seed, counters) >> 8).to(f32) * 2.0**-24


def _unsigned(number: Any, dtype: DType) -> Tile:
    if (tile := as_tile(number)).dtype.kind not in ("signed", "unsigned"):
        raise CompileError(f"a seed or a counter must be an integer, not {describe(number)}")
    return tile.to(dtype)


def _halves(number: Any) -> tuple[Tile, Tile]:
    """The low and the high word. A number of up to 32 bits has only a low one."""
    low = _unsigned(number, u32)
    return low, (_unsigned(number, u64) >> 32).to(u32) if as_tile(number).dtype.bits > 32 else as_tile(0, u32)
