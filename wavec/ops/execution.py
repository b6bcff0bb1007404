"""From one call of an op to a run of its plan, which is kept for the next call like it."""

import threading
from collections.abc import Mapping
from typing import Any

from wavec.plans.binding import Binding, device_of, view_of
from wavec.plans.buffers import Tensor
from wavec.plans.graph import Graph
from wavec.plans.op import Op
from wavec.plans.plan import Plan, choose_plan
from wavec.runtime.repeats import Repeats
from wavec.runtime.selection import Selection

_repeats: Repeats[tuple[Plan, Binding]] = Repeats(limit=1024)
_latest = threading.local()


def last_plan() -> Plan | None:
    """The plan of this thread's latest op: its `backend`, its `stages`, and why others were `skipped`."""
    return getattr(_latest, "plan", None)


def last_op() -> Op[Any]:
    """The problem that this thread's latest `execute` solved."""
    op: Op[Any] = _latest.plan.dataflow.applications[0][0]
    return op


def execute(
    record: type[Op[Any]], options: Any, inputs: Mapping[str, Any], selection: Selection
) -> list[Tensor]:
    options, inputs = record.for_buffers(options, inputs)
    kind, given = (record, options, selection, *inputs), [*inputs.values()]
    prepared, addresses = _repeats.find(kind, given)
    if prepared is None:
        prepared = _prepare(record, options, inputs, selection)
        addresses = _repeats.remember(kind, given, prepared)
    _latest.plan, binding = prepared
    if binding.written:
        binding.mark_written([each for each in given if each is not None])
    return binding.run(addresses)


def _prepare(
    record: type[Op[Any]], options: Any, inputs: Mapping[str, Any], selection: Selection
) -> tuple[Plan, Binding]:
    buffers = {name: buffer for name, buffer in inputs.items() if buffer is not None}
    device, graph = device_of(buffers), Graph()
    values = {name: graph.input(view_of(name, buffer)) for name, buffer in buffers.items()}
    graph.output(**graph.add(record, options, values))
    plan = choose_plan(graph.dataflow(), selection, device)
    return plan, plan.bind(buffers)
