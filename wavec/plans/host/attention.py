"""Attention on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wavec.plans.builders import Request, register
from wavec.plans.host.common import Arrays, implementation, one_stage
from wavec.plans.problems.attention import (
    DESCALES,
    FP8,
    KEY_TENSORS,
    QUERY_TENSORS,
    AttentionBackward,
    AttentionForward,
    AttentionProblem,
)
from wavec.plans.problems.base import FLOATS
from wavec.plans.stages import HostStage
from wavec.references.attention import Attention
from wavec.references.dropout import COUNTERS_PER_HEAD
from wavec.references.rounding import narrow


@register("host", AttentionForward, (*FLOATS, *FP8))
def forward(request: Request[AttentionForward]) -> list[HostStage]:
    problem, module = request.problem, implementation(request, "attention")
    rounding, exact = problem.options.rounding, request.backend == "reference"

    def run(arrays: Arrays) -> None:
        if "probs" in arrays:
            arrays["probs"][...] = 0
        for attention, part in _batches(problem, arrays):
            q, k, v = _descaled(part, np.float64 if exact else np.float32)
            if exact:
                out, part["lse"][...] = attention.forward(q, k, v)
                part["out"][...] = narrow(out, part["out"].dtype, rounding)
            else:
                module.forward(attention, q, k, v, part["out"], part["lse"], rounding)
            if "probs" in part:
                part["probs"][...] = attention.probabilities(q, k, part["lse"])

    return one_stage(request, run)


@register("host", AttentionBackward, FLOATS)
def backward(request: Request[AttentionBackward]) -> list[HostStage]:
    problem, module = request.problem, implementation(request, "attention")
    rounding = problem.options.rounding

    def run(arrays: Arrays) -> None:
        for attention, part in _batches(problem, arrays):
            saved: Any = (*(part[name] for name in ("do", "q", "k", "v", "out", "lse")), part.get("dlse"))
            gradients = part["dq"], part["dk"], part["dv"]
            if request.backend == "reference":
                for gradient, exact in zip(gradients, attention.backward(*saved), strict=True):
                    gradient[...] = narrow(exact, gradient.dtype, rounding)
            else:
                module.backward(attention, saved, gradients, rounding)

    return one_stage(request, run)


def _batches(problem: AttentionProblem, arrays: Arrays) -> Iterator[tuple[Attention, Arrays]]:
    """The whole batch at once, or packed sequences one by one."""
    options = problem.options
    seed, offset = (np.asarray(arrays.get(name, 0)).item() for name in ("seed", "offset"))
    for index in range(problem.sizes.batch) if problem.packed else [0]:
        part = _sequence(arrays, index) if problem.packed else arrays
        attention = Attention(
            scale=problem.scale,
            window=problem.window,
            bottom_right=options.bottom_right,
            softcap=options.softcap,
            mask=part.get("mask"),
            alibi_slopes=part.get("alibi_slopes"),
            dropout_p=options.dropout_p,
            score_type=problem.lse.dtype,
            seed=seed % 2**64,
            offset=(offset + index * problem.sizes.heads * COUNTERS_PER_HEAD) % 2**64,
        )
        yield attention, part


def _sequence(arrays: Arrays, index: int) -> Arrays:
    queries, keys = (slice(*arrays[f"cu_seqlens_{name}"][index : index + 2].tolist()) for name in "qk")
    scores = np.s_[index : index + 1, :, : queries.stop - queries.start, : keys.stop - keys.start]
    parts: dict[str, Any] = {
        **dict.fromkeys(QUERY_TENSORS, np.s_[:, :, queries]),
        **dict.fromkeys(KEY_TENSORS, np.s_[:, :, keys]),
        **dict.fromkeys(("mask", "probs"), scores),
        **dict.fromkeys(("alibi_slopes", *DESCALES), np.s_[index : index + 1]),
    }
    return {name: arrays[name][part] for name, part in parts.items() if name in arrays}


def _descaled(part: Arrays, dtype: type[np.floating[Any]]) -> Iterator[Any]:
    """q, k and v, each times its descale factor."""
    for name in "qkv":
        values = part[name]
        if (factors := part.get(f"{name}_descale")) is not None:
            by_head = factors.repeat(values.shape[1] // factors.shape[1], axis=1)
            values = values.astype(dtype) * by_head[:, :, None, None]
        yield values
