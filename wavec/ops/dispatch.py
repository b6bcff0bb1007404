"""From one call of an op to a run of its plan, which is kept for the next call like it."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from wavec.plans.binding import Binding, device_of, view_of
from wavec.plans.buffers import Tensor, library_of, locate, not_a_tensor
from wavec.plans.graph import Graph
from wavec.plans.plan import Plan, choose_plan
from wavec.plans.problems.base import Problem
from wavec.runtime.likeness import Likeness
from wavec.runtime.selection import Selection, current

_MOST_PLANS = 1024


class _Prepared(NamedTuple):
    likeness: Likeness | None
    plan: Plan
    binding: Binding


# By a kind of call and its tensors' layouts. The kind alone gives the one that was last used.
_plans: dict[Hashable, _Prepared] = {}
_latest = threading.local()


def last_plan() -> Plan | None:
    """The plan of this thread's latest op: its `backend`, its `stages`, and why others were `skipped`."""
    return getattr(_latest, "plan", None)


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    shape: tuple[int, ...] | None = getattr(tensor, "shape", None)
    if shape is None:
        raise not_a_tensor(tensor)
    return shape


def call(problem: type[Problem[Any]], options: Any, inputs: Mapping[str, Any]) -> list[Tensor]:
    """The outputs of a problem. Optional inputs that are not given may be None."""
    if library_of(inputs[problem.input_names[0]]) is not np:
        import wavec.ops.torch_ops as torch_ops

        if torch_ops.needs_dispatcher(inputs):
            return torch_ops.call(problem, options, inputs)
    return execute(problem, options, inputs, current())


def execute(
    problem: type[Problem[Any]], options: Any, inputs: Mapping[str, Any], selection: Selection
) -> list[Tensor]:
    kind, given = (problem, options, selection, *inputs), [*inputs.values()]
    recent = _plans.get(kind)
    if recent and recent.likeness and (addresses := recent.likeness.values(given)):
        _, _latest.plan, binding = recent
        return binding.run_at(addresses)
    addresses, facts = [], [problem, options, selection]
    for name, buffer in inputs.items():
        if buffer is not None:
            address, layout = locate(buffer)
            addresses.append(address)
            facts += name, layout
    key = tuple(facts)
    if (found := _plans.get(key)) is None:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        plan, binding = _prepare(problem, options, inputs, selection)
        has_words = any(type(buffer) is int for buffer in given)  # which `locate` makes unsigned
        found = _plans[key] = _Prepared(None if has_words else Likeness.of(given), plan, binding)
    _, _latest.plan, binding = _plans[kind] = found
    return binding.run_at(addresses)


def _prepare(
    problem: type[Problem[Any]], options: Any, inputs: Mapping[str, Any], selection: Selection
) -> tuple[Plan, Binding]:
    buffers = {name: buffer for name, buffer in inputs.items() if buffer is not None}
    device, graph = device_of(buffers), Graph()
    values = {name: graph.input(view_of(name, buffer)) for name, buffer in buffers.items()}
    graph.output(**graph.add(problem, options, values))
    plan = choose_plan(graph.dataflow(), selection, device)
    return plan, plan.bind(buffers)
