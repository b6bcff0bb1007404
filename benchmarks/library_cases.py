"""Launches of wavec's own library, chosen by its plans as they would be for a user."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import wavec
from benchmarks.cases import Case, Unavailable
from benchmarks.problems import Arrays, Gemm, Problem, RmsNorm
from wavec.ops import shuffle_scales, shuffle_weights
from wavec.plans.graph import Graph
from wavec.plans.plan import Plan

ROUNDINGS = {"rtne": "nearest_even", "rtna": "nearest_away", "rtz": "toward_zero"}


@dataclass(frozen=True)
class Wavec:
    """Builds cases. `overrides` replace tuning columns of the registries' rows."""

    target: str
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, problem: Problem, inputs: Arrays) -> Case:
        plan, inputs = self.plan(problem, inputs), _arranged(problem, inputs)
        outputs = {name: np.zeros(*spec) for name, spec in plan.outputs.items()}
        return Case([launch for _, launch in plan.launches(**inputs, **outputs)], lambda: outputs)

    def plan(self, problem: Problem, inputs: Arrays) -> Plan:
        graph = Graph()
        given = {
            name: graph.tensor(name, array.shape, array.dtype)
            for name, array in _arranged(problem, inputs).items()
        }
        graph.output(**_results(graph, problem, given))
        try:
            return graph.build("emulator", self.target, **self.overrides)
        except wavec.Unsupported as refusal:
            raise Unavailable(refusal.reasons.get("emulator", refusal.message)) from None


def _arranged(p: Problem, inputs: Arrays) -> Arrays:
    if isinstance(p, Gemm) and p.preshuffled:
        scales = {name: shuffle_scales(inputs[name]) for name in ("a_scale", "b_scale")}
        return inputs | scales | {"b": shuffle_weights(inputs["b"])}
    return inputs


def _results(graph: Graph, p: Problem, given: dict[str, Any]) -> dict[str, Any]:
    if isinstance(p, Gemm):
        orders = {"shuffled_scales": p.preshuffled, "shuffled_b": p.preshuffled}
        return {"c": graph.scaled_matmul(**given, out_dtype="bfloat16", **orders)}
    if isinstance(p, RmsNorm):
        if p.backward:
            return dict(zip(("dx", "dscale"), graph.rms_norm_backward(**given, dbias=False), strict=True))
        return dict(zip(("y", "inv_rms"), graph.rms_norm(**given, eps=p.eps), strict=True))
    options: dict[str, Any] = {"causal": p.causal, "rounding": ROUNDINGS[p.rounding]}
    if not p.backward:
        return dict(zip(("o", "lse"), graph.attention(**given, **options), strict=True))
    saved = (given[name] for name in ("do", "q", "k", "v", "o", "lse"))
    gradients = graph.attention_backward(*saved, atomic32=p.atomic32, **options)
    return dict(zip(("dq", "dk", "dv"), gradients, strict=True))
