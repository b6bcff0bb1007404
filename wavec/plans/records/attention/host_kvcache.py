"""Attention to a cache on the host, one sequence at a time, and the checks of its indices."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from wavec.lazy import np
from wavec.plans.op import Tensors
from wavec.plans.records.attention import host
from wavec.plans.records.attention.shapes import DESCALES
from wavec.references import kvcache

Record = Any  # an `AttentionWithCache`, whose module imports this one


class Span(NamedTuple):
    """One sequence's queries, and its positions in a row of the cache or of the table of pages."""

    queries: slice
    row: int
    start: int
    stop: int  # once the new tokens are appended


def spans(op: Record, arrays: Tensors) -> Iterator[Span]:
    def each(name: str, default: Any) -> list[int]:
        values: list[int] = np.broadcast_to(arrays.get(name, default), op.batch).tolist()
        return values

    rows, starts = each("cache_batch_idx", np.arange(op.batch)), each("cache_leftpad", 0)
    bounds = arrays.get("cu_seqlens_k")
    lengths = each("cache_seqlens", op.capacity if bounds is None else np.diff(bounds))
    for index, (row, start, length) in enumerate(zip(rows, starts, lengths, strict=True)):
        queries = (
            arrays["cu_seqlens_q"][index : index + 2].tolist() if op.packed else (0, op.inputs["q"].shape[1])
        )
        row, base = (row, 0) if bounds is None or op.paged else (0, int(bounds[index]))
        yield Span(slice(*queries), row, base + start, base + length + op.appended)


def check_indices(op: Record, arrays: Tensors) -> None:
    if op.packed:
        queries = np.diff(arrays["cu_seqlens_q"].astype(np.int64), prepend=0, append=op.inputs["q"].shape[0])
        op.require((queries >= 0).all(), "cu_seqlens_q must rise from 0 to at most the length of q")
        found, longest = queries[1:-1].max(initial=0), op.options.max_seqlen_q
        op.require(found <= longest, f"max_seqlen_q is {longest}, but a sequence has {found} tokens")
    if (bounds := arrays.get("cu_seqlens_k")) is not None:
        room = np.diff(bounds.astype(np.int64))
        op.require(bounds[0] >= 0 and (room >= 0).all(), "cu_seqlens_k must rise from 0")
        op.require(
            np.all(arrays.get("cache_seqlens", 0) <= room), "cache_seqlens exceeds what cu_seqlens_k gives"
        )
    for name in ("cache_seqlens", "cache_leftpad"):
        op.require(np.all(np.asarray(arrays.get(name, 0)) >= 0), f"{name} is negative")
    for index, (_, row, start, stop) in enumerate(spans(op, arrays)):
        op.require(0 <= row < max(op.rows, 1), f"cache_batch_idx has {row}, but there are {op.rows} rows")
        op.require(stop <= op.capacity, f"sequence {index} ends at {stop}, but the cache holds {op.capacity}")
        if "rotary_cos" in op.inputs:
            needed = max(stop, stop - op.appended + (op.inputs["q"].shape[1] if queries_advance(op) else 1))
            positions = op.inputs["rotary_cos"].shape[0]
            op.require(needed <= positions, f"rotary_cos has {positions} positions, but {needed} are needed")
        if op.paged:
            used = arrays["block_table"][
                row, min(start, stop - op.appended) // op.page_size : -(-stop // op.page_size)
            ]
            pages = op.inputs["k_cache"].shape[0]
            op.require(
                ((used >= 0) & (used < pages)).all(),
                f"block_table gives sequence {index} a page outside {pages}",
            )


def queries_advance(op: Record) -> bool:
    """With no causal mask and no window, all queries are rotated as the first is."""
    return bool(max(op.options.window_left, op.options.window_right) >= 0)


def run(op: Record, module: ModuleType, arrays: Tensors) -> None:
    plain, table, sequences = op.plain(False), arrays.get("block_table"), list(spans(op, arrays))
    caches = {name: arrays[f"{name}_cache"].swapaxes(1, 2) for name in "kv"}
    for index, span in enumerate(sequences if op.appended else ()):
        new = kvcache.places(span.row, span.stop - op.appended, span.stop, table, op.page_size)
        for name in arrays.keys() & caches.keys():
            tokens, cache = arrays[name][index], caches[name]
            is_narrowed = tokens.dtype != cache.dtype
            if name == "k":
                tokens = _rotated(op, arrays, tokens, span.stop - op.appended, True)
            if is_narrowed:
                descales = arrays.get(f"{name}_descale")
                tokens = kvcache.quantized(tokens, None if descales is None else descales[index], cache.dtype)
            cache[new] = tokens.swapaxes(0, 1)
    for index, span in enumerate(sequences):
        batch = np.s_[index : index + 1]
        part = {
            name: arrays[name][np.s_[:] if op.packed else batch, :, span.queries]
            for name in ("q", "out", "lse")
        }
        dtype = part["q"].dtype
        part["q"] = _rotated(op, arrays, part["q"], span.stop - op.appended, queries_advance(op)).astype(
            dtype
        )
        own = kvcache.places(span.row, span.start, span.stop, table, op.page_size)
        part |= {
            name: cache[own].swapaxes(0, 1)[None].astype(dtype, copy=False) for name, cache in caches.items()
        }
        part |= {name: arrays[name][batch] for name in ("alibi_slopes", *DESCALES) if name in arrays}
        if part["out"].size:
            host.forward(plain, module, part | {name: arrays[name] for name in arrays.keys() & {"sinks"}})


def _rotated(op: Record, arrays: Tensors, tokens: Any, first: int, advance: bool) -> Any:
    if "rotary_cos" not in arrays:
        return tokens
    positions = first + np.arange(tokens.shape[-2]) * advance
    cos, sin = arrays["rotary_cos"][positions], arrays["rotary_sin"][positions]
    return kvcache.rotated(tokens, cos, sin, op.options.rotary_interleaved)
