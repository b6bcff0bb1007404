"""A library op with sample inputs, sized by `-D`: what the command line compiles, runs and checks."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from wavec.plans.graph import Graph
from wavec.plans.library import LIBRARY
from wavec.plans.op import Choices, Op, Tensors
from wavec.plans.plan import Plan
from wavec.plans.registry import Registry
from wavec.plans.views import View
from wavec.references.tolerances import compare


class Case:
    def __init__(self, name: str, defines: Mapping[str, Any], large: bool = False) -> None:
        self.given, self.defines = dict(defines), Choices(defines, large)
        self.op, self.overrides = LIBRARY[name].sample(self.defines), self.defines.left

    def plan(self, backend: str | None = None, target: str | None = None) -> Plan:
        return _graph(self.op).build(backend, target, **self.overrides)

    def inputs(self) -> dict[str, Any]:
        made = {name: self.op.sample_input(name, zlib.crc32(name.encode())) for name in self.op.inputs}
        forward = self.op.sample_forward()
        return made | _reference(forward, made) if forward else made

    def mismatches(self, inputs: Tensors, outputs: Tensors, least_tolerance: float) -> list[str]:
        """A line for each output that differs from the reference's."""
        expected, tolerance = _reference(self.op, inputs), max(self.op.tolerance, least_tolerance)
        found = (compare(name, outputs[name], right, tolerance) for name, right in expected.items())
        return [line for line in found if line]


def row_cases(target: str) -> Iterator[tuple[Registry, Case]]:
    """For each row of each op's registries, small problems of the most usual kinds that it serves."""
    for name, record in LIBRARY.items():
        for registry in record.registries:
            for key in (key for row in registry.rows(target) for key in registry.usual_keys(row, target)):
                yield from ((registry, Case(name, defines)) for defines in registry.samples_for(key, target))


def _graph(op: Op[Any]) -> Graph:
    graph = Graph()
    values = {name: graph.input(View.contiguous(name, spec)) for name, spec in op.inputs.items()}
    graph.output(**graph.add(type(op), op.options, values))
    return graph


def _reference(op: Op[Any], arrays: Tensors) -> dict[str, Any]:
    return _graph(op).build("reference").run(**{name: arrays[name] for name in op.inputs})
