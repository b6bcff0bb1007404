"""Attention on the host."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from wavec.lazy import np
from wavec.plans.op import Tensors
from wavec.plans.records.attention.shapes import DESCALES, KEY_LISTS, KEY_TENSORS, QUERY_TENSORS, AttentionOp
from wavec.references.attention import Attention, within
from wavec.references.dropout import COUNTERS_PER_HEAD
from wavec.references.rounding import narrow
from wavec.references.traces import CAPTURED, Mods, block_states, parse


def forward(op: AttentionOp, module: ModuleType, arrays: Tensors) -> None:
    if "probs" in arrays:
        arrays["probs"][...] = 0
    for attention, part in _batches(op, arrays):
        q, k, v = _descaled(part, module.working_type(part["q"]))
        module.forward(attention, q, k, v, part["out"], part["lse"], op.options.rounding)
        if "probs" in part:
            part["probs"][...] = attention.probabilities(q, k, part["lse"])


def backward(op: AttentionOp, module: ModuleType, arrays: Tensors) -> None:
    sums = {name: np.zeros(arrays[name].shape) for name in op.outputs if name not in ("dq", "dk", "dv")}
    for attention, part in _batches(op, {**arrays, **sums}):
        saved = tuple(map(part.get, ("do", "q", "k", "v", "out", "lse", "dlse")))
        attention = replace(attention, dsinks=part.get("dsinks"), dmask=part.get("dmask"))
        module.backward(attention, saved, (part["dq"], part["dk"], part["dv"]), op.options.rounding)
    for name, total in sums.items():
        arrays[name][...] = narrow(total, arrays[name].dtype, op.options.rounding)


def _batches(op: AttentionOp, arrays: Tensors) -> Iterator[tuple[Attention, Tensors]]:
    """The whole batch at once, or packed sequences one by one."""
    options = op.options
    seed, offset = (np.asarray(arrays.get(name, 0)).item() for name in ("seed", "offset"))
    for index in range(op.shape.batch) if op.packed else [0]:
        part = _sequence(arrays, index) if op.packed else arrays
        attention = Attention(
            scale=op.scale,
            window=op.window,
            bottom_right=options.bottom_right,
            softcap=options.softcap,
            mask=part.get("mask"),
            alibi_slopes=part.get("alibi_slopes"),
            mods=_mods(op, part),
            sinks=part.get("sinks"),
            dropout_p=options.dropout_p,
            score_type=op.lse.dtype,
            seed=seed % 2**64,
            offset=(offset + index * op.shape.heads * COUNTERS_PER_HEAD) % 2**64,
        )
        yield attention, part


def _mods(op: AttentionOp, arrays: Tensors) -> Mods | None:
    options, sizes = op.options, (op.options.block_queries, op.options.block_keys)
    if not (options.score_mod or options.mask_mod or op.has_blocks):
        return None
    mods = Mods(
        parse(options.score_mod),
        parse(options.mask_mod),
        [arrays.get(name) for name in CAPTURED],
        {slot: arrays[f"d{name}"] for slot, name in enumerate(CAPTURED) if f"d{name}" in arrays},
    )
    if not op.has_blocks:
        return mods
    return replace(mods, blocks=block_states(op.blocks, *map(arrays.get, KEY_LISTS)), block_size=sizes)


def _sequence(arrays: Tensors, index: int) -> Tensors:
    queries, keys = (slice(*arrays[f"cu_seqlens_{name}"][index : index + 2].tolist()) for name in "qk")
    scores = np.s_[index : index + 1, :, : queries.stop - queries.start, : keys.stop - keys.start]
    parts: dict[str, Any] = {
        **dict.fromkeys(QUERY_TENSORS, np.s_[:, :, queries]),
        **dict.fromkeys(KEY_TENSORS, np.s_[:, :, keys]),
        **dict.fromkeys(("mask", "probs"), scores),
        **dict.fromkeys(("alibi_slopes", *DESCALES), np.s_[index : index + 1]),
        **dict.fromkeys(("sinks", "dsinks"), ...),
    }
    if "dmask" in arrays:
        parts["dmask"] = within(arrays["dmask"], scores)
    return {name: arrays[name][part] for name, part in parts.items() if name in arrays}


def _descaled(part: Tensors, dtype: Any) -> Iterator[Any]:
    """q, k and v, each times its descale factor."""
    for name in "qkv":
        values = part[name]
        if (factors := part.get(f"{name}_descale")) is not None:
            by_head = factors.repeat(values.shape[1] // factors.shape[1], axis=1)
            values = values.astype(dtype) * by_head[:, :, None, None]
        yield values
