"""A problem with sample inputs: what the command line compiles, runs and checks for a library name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from wavec.plans.graph import Graph
from wavec.plans.plan import Plan
from wavec.plans.problems.base import Problem
from wavec.plans.views import TensorSpec, View
from wavec.references.tolerances import compare

Arrays = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    problem: Problem[Any]
    make: Callable[[str, TensorSpec], Any]  # the sample of one input
    tolerance: float  # the error allowed beyond the output's own rounding, over the output's largest value
    overrides: Mapping[str, Any]

    @cached_property
    def graph(self) -> Graph:
        graph, problem = Graph(), self.problem
        values = {name: graph.input(View.contiguous(name, spec)) for name, spec in problem.inputs.items()}
        graph.output(**graph.add(type(problem), problem.options, values))
        return graph

    def plan(self, backend: str | None = None, target: str | None = None) -> Plan:
        return self.graph.build(backend, target, **self.overrides)

    def inputs(self) -> dict[str, Any]:
        return {name: self.make(name, spec) for name, spec in self.problem.inputs.items()}

    def mismatches(self, inputs: Arrays, outputs: Arrays, least_tolerance: float = 0) -> list[str]:
        """A line for each output that differs from the reference's."""
        expected = self.plan("reference").run(**{name: inputs[name] for name in self.problem.inputs})
        found = (
            compare(name, outputs[name], right, max(self.tolerance, least_tolerance))
            for name, right in expected.items()
        )
        return [line for line in found if line]
