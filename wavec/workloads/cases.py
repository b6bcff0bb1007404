"""A library op with sample inputs, sized by `-D`: what the command line compiles, runs and checks."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from wavec.plans.graph import Graph
from wavec.plans.library import LIBRARY
from wavec.plans.op import Op, Tensors
from wavec.plans.plan import Plan
from wavec.plans.registry import Registry
from wavec.plans.views import View
from wavec.references.tolerances import compare
from wavec.usage import UsageError

_DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "fp32": "float32", "f32": "float32"}
_DTYPE_NAMES |= {"fp8": "float8_e4m3fn", "fp8_fnuz": "float8_e4m3fnuz"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a name"}


class Defines:
    """The user's `-D` values, in any letter case. Those that no one takes are left for the plan."""

    def __init__(self, values: Mapping[str, Any], large: bool) -> None:
        self.left = {name.lower(): value for name, value in values.items()}
        self.large = large
        self.taken: list[str] = []

    def take(self, name: str, default: Any) -> Any:
        self.taken.append(name)
        value = self.left.pop(name.lower(), default)
        kinds = {bool: (bool, int), float: (float, int)}.get(type(default), (type(default),))
        if not isinstance(value, kinds):
            raise UsageError(f"{name} must be {_KINDS[type(default)]}, not {value!r}")
        return type(default)(value)

    def size(self, name: str, small: int, large: int | None = None) -> int:
        if (size := self.take(name, large if self.large and large is not None else small)) < 0:
            raise UsageError(f"{name} cannot be negative")
        return int(size)

    def dtype(self, name: str, default: str) -> str:
        value: str = self.take(name, default)
        return _DTYPE_NAMES.get(value, value)


class Case:
    def __init__(self, name: str, defines: Mapping[str, Any], large: bool = False) -> None:
        self.defines = Defines(defines, large)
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
