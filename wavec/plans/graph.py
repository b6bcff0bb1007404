"""Describing tensors and ops once, to run them many times on any back end."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wavec.errors import Unsupported
from wavec.plans.buffers import dtype_name
from wavec.plans.library import OPS
from wavec.plans.nodes import Application, Dataflow, Value, whole_numbers
from wavec.plans.op import FLOATS, FP8, Op
from wavec.plans.plan import Plan, choose_plan
from wavec.plans.views import BY_VALUE, WORKSPACE, TensorSpec, View
from wavec.runtime.selection import BACKENDS, use

DTYPES = (*FLOATS, *FP8, "bool", "uint8", "int32", "int64", "uint64")


class Graph:
    """Tensors, and the ops between them. Each op is a method, whose keywords are its inputs and options."""

    def __init__(self) -> None:
        self._inputs: dict[str, View] = {}
        self._applications: list[Application] = []
        self._outputs: dict[str, Value] = {}

    def tensor(self, name: str, shape: Sequence[int], dtype: Any) -> Value:
        """An input. Its strides are those of the buffer given at each run."""
        spec = TensorSpec(whole_numbers(shape, f"the sizes of {name}"), dtype_name(dtype))
        if spec.dtype not in DTYPES or min(spec.shape, default=0) < 0:
            raise Unsupported(f"no op takes {name} with the shape {spec.shape} and the type {spec.dtype}")
        return self.input(View.contiguous(name, spec))

    def integer(self, name: str) -> Value:
        """An input that is a Python integer, such as dropout's seed."""
        return self.input(View.contiguous(name, BY_VALUE))

    def input(self, view: View) -> Value:
        self._claim(view.buffer)
        self._inputs[view.buffer] = view
        return Value(view.buffer, view.spec)

    def output(self, **results: Value) -> None:
        """Name the results that a run returns. The others live in the workspace."""
        self._specs(results)
        for name, value in results.items():
            self._claim(name)
            taken = [*self._inputs, *(output.buffer for output in self._outputs.values())]
            if value.buffer in taken or any(method != "reshape" for method, _ in value.steps):
                raise Unsupported(
                    f"the output {name} must be an op's result, at most reshaped, and named once"
                )
            self._outputs[name] = value

    def add(self, record: type[Op[Any]], options: Any, inputs: Mapping[str, Value]) -> dict[str, Value]:
        op = record(options, self._specs(inputs))
        prefix = f"{op.name}[{len(self._applications)}]"
        outputs = {name: Value(f"{prefix}.{name}", spec) for name, spec in op.outputs.items()}
        self._applications.append((op, {**inputs, **outputs}))
        return outputs

    if TYPE_CHECKING:

        def __getattr__(self, method: str) -> Callable[..., Any]: ...

    def backends(self, target: str | None = None) -> dict[str, str | None]:
        """For each back end, None if it applies, or else why it does not."""
        reasons: dict[str, str | None] = dict.fromkeys(BACKENDS)
        for backend in BACKENDS:
            try:
                self.build(backend, target)
            except Unsupported as refusal:
                if backend not in refusal.reasons:  # a fault of the graph, or of the target's name
                    raise
                reasons[backend] = refusal.reasons[backend]
        return reasons

    def build(self, backend: str | None = None, target: str | None = None, **overrides: Any) -> Plan:
        """A plan on this back end, or `wavec.use`'s. Overrides are tuning columns or compiler options."""
        with use(backend, target) as chosen:
            return choose_plan(self.dataflow(), chosen, overrides=overrides)

    def dataflow(self) -> Dataflow:
        if not self._outputs:
            raise Unsupported("the graph has no output: name one with Graph.output")
        return Dataflow(dict(self._inputs), tuple(self._applications), dict(self._outputs))

    def _specs(self, values: Mapping[str, Value]) -> dict[str, TensorSpec]:
        known = [
            *self._inputs,
            *(each.buffer for _, tensors in self._applications for each in tensors.values()),
        ]
        for value in values.values():
            if not isinstance(value, Value) or value.buffer not in known:
                raise Unsupported(f"expected a tensor of this graph, not {value!r}")
        return {name: value.spec for name, value in values.items()}

    def _claim(self, name: str) -> None:
        if not (isinstance(name, str) and name.isidentifier()) or name in (
            WORKSPACE,
            *self._inputs,
            *self._outputs,
        ):
            raise Unsupported(f"the name {name!r} is taken, or cannot be a keyword")


def _add_method(record: type[Op[Any]]) -> None:
    def method(graph: Graph, *args: Any, **keywords: Any) -> Any:
        if len(args) > len(record.positional):
            raise TypeError(f"{record.method} takes only {', '.join(record.positional)} by position")
        given = dict(**dict(zip(record.positional, args, strict=False)), **keywords)
        inputs = {name: value for name in record.input_names if (value := given.pop(name, None)) is not None}
        options = record.graph_options(graph._specs(inputs), **given)
        first, *rest = graph.add(record, options, inputs).values()
        return (first, *rest) if rest else first

    method.__name__, method.__doc__ = record.method, record.__doc__
    setattr(Graph, record.method, method)


for _record in OPS:
    _add_method(_record)
