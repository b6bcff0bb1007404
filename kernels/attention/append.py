"""Writing new keys and values into a cache, with rotary embedding of the keys and the queries."""

from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.cache import Cache
from wavec.kernels.attention.features import PerHead


@wl.kernel(waves=1)
def append(
    k: wl.Tensor[4],
    v: wl.Tensor[4] | None,
    k_cache: wl.Tensor[4],
    v_cache: wl.Tensor[4] | None,
    tokens: wl.i32,  # the new keys or the queries of a sequence, whichever are more
    cache: Cache,
    k_descale: PerHead | None = None,
    v_descale: PerHead | None = None,
    rotary_cos: wl.Tensor[2] | None = None,
    rotary_sin: wl.Tensor[2] | None = None,
    q: wl.Tensor[4] | None = None,
    rotated_q: wl.Tensor[4] | None = None,
    queries_advance: wl.bool_ = True,  # or else all have the position of the first
    PAIRS: wl.Const = 0,  # of columns that are rotated
    INTERLEAVED: wl.Const = True,
    HEADS: wl.Const = 8,
    COLUMNS: wl.Const = 128,
) -> None:
    """A workgroup has `HEADS` heads of one token. Along grid axis 1, the queries' follow the keys'."""
    batch, token, head = wl.workgroup(0) // tokens, wl.workgroup(0) % tokens, wl.workgroup(1) * HEADS
    sequence, before = cache.sequence(batch, k_cache), cache.length_before(batch)

    def move(source: wl.View, target: wl.View, first: Any, angle: Any = None, descales: Any = None) -> None:
        def load(columns: slice, width: int) -> Any:
            return wl.load(source[batch, :, token, columns].tile(first, 0, (HEADS, width)))

        def store(columns: slice, tile: Any) -> None:
            if descales is not None and source.dtype is not target.dtype:
                tile = tile.to(wl.f32) / wl.load(descales[batch].tile(first, (HEADS,)))[:, None]
            wl.store(target[:, columns].tile(first, 0, tile.shape), tile)

        pairs = 0 if angle is None else PAIRS
        rest = slice(2 * pairs, None)
        store(rest, load(rest, COLUMNS))
        if pairs:
            width = 1 << (pairs - 1).bit_length()
            interleaved = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
            left, right = interleaved if INTERLEAVED else (slice(pairs), slice(pairs, 2 * pairs))
            x, y = load(left, width).to(wl.f32), load(right, width).to(wl.f32)
            tables: Any = rotary_cos, rotary_sin
            cos, sin = (wl.load(table[angle].tile(0, (width,))) for table in tables)
            store(left, x * cos - y * sin)
            store(right, x * sin + y * cos)

    if head < k.shape[1]:
        if token < k.shape[2] and 0 <= before + token < sequence.stop:
            move(k, sequence.token(k_cache, before + token), head, before + token, k_descale)
            if v is not None and v_cache is not None:
                move(v, sequence.token(v_cache, before + token), head, descales=v_descale)
    elif q is not None and rotated_q is not None:
        first = head - wl.cdiv(k.shape[1], HEADS) * HEADS
        move(q, rotated_q[batch, :, token], first, before + wl.where(queries_advance, token, 0))
