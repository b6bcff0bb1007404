"""Describing tensors and ops once, to run them many times on any back end."""

from collections.abc import Mapping, Sequence
from typing import Any

from wavec.errors import Unsupported
from wavec.plans.buffers import dtype_name
from wavec.plans.builders import KINDS
from wavec.plans.nodes import Dataflow, Node, Value
from wavec.plans.plan import Plan, choose_plan
from wavec.plans.problems.attention import FP8, AttentionBackward, AttentionForward, AttentionOptions
from wavec.plans.problems.base import FLOATS, Problem
from wavec.plans.problems.mx import (
    ConversionOptions,
    Dequantize,
    MatmulOptions,
    Quantize,
    ScaledMatmul,
    ScaledMatmulBackward,
)
from wavec.plans.problems.rmsnorm import RMSNormBackward, RMSNormForward, RMSNormOptions, spanned_axes
from wavec.plans.views import BY_VALUE, WORKSPACE, TensorSpec, View
from wavec.runtime.selection import use

DTYPES = (*FLOATS, *FP8, "bool", "uint8", "int32", "int64", "uint64")


class Graph:
    """Tensors, and the ops between them. An op's further keywords are its optional inputs and options."""

    def __init__(self) -> None:
        self._inputs: dict[str, View] = {}
        self._nodes: list[Node] = []
        self._outputs: dict[str, Value] = {}

    def tensor(self, name: str, shape: Sequence[int], dtype: Any) -> Value:
        """An input. Its strides are those of the buffer given at each run."""
        spec = TensorSpec(tuple(map(int, shape)), dtype_name(dtype))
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
        for name, value in results.items():
            self._claim(name)
            self._check_own(value)
            taken = [*self._inputs, *(output.buffer for output in self._outputs.values())]
            if value.buffer in taken or any(method != "reshape" for method, _ in value.steps):
                raise Unsupported(
                    f"the output {name} must be an op's result, at most reshaped, and named once"
                )
            self._outputs[name] = value

    def add(self, problem: type[Problem[Any]], options: Any, inputs: Mapping[str, Value]) -> dict[str, Value]:
        for value in inputs.values():
            self._check_own(value)
        described = problem(options, {name: value.spec for name, value in inputs.items()})
        prefix = f"{problem.op}[{len(self._nodes)}]"
        outputs = {name: Value(f"{prefix}.{name}", spec) for name, spec in described.outputs.items()}
        self._nodes.append(Node(described, {**inputs, **outputs}))
        return outputs

    def attention(self, q: Value, k: Value, v: Value, causal: bool = False, **more: Any) -> tuple[Value, ...]:
        """`out, lse`."""
        return self._op(AttentionForward, AttentionOptions, q=q, k=k, v=v, **_causal(causal) | more)

    def attention_backward(
        self,
        do: Value,
        q: Value,
        k: Value,
        v: Value,
        out: Value,
        lse: Value,
        causal: bool = False,
        **more: Any,
    ) -> tuple[Value, ...]:
        """`dq, dk, dv`."""
        saved = {"q": q, "k": k, "v": v, "out": out, "lse": lse}
        return self._op(AttentionBackward, AttentionOptions, do=do, **saved, **_causal(causal) | more)

    def rms_norm(self, x: Value, scale: Value | None = None, **more: Any) -> tuple[Value, ...]:
        """`y, inv_rms`, and `total` if there is a residual."""
        axes = {} if scale is None else {"axes": spanned_axes(scale.shape)}
        return self._op(RMSNormForward, RMSNormOptions, x=x, scale=scale, **axes | more)

    def rms_norm_backward(
        self, dy: Value, x: Value, scale: Value, inv_rms: Value, dbias: bool = True
    ) -> tuple[Value, ...]:
        """`dx, dscale`, and `dbias` unless it is declined."""
        inputs = {"dy": dy, "x": x, "scale": scale, "inv_rms": inv_rms}
        return self._op(
            RMSNormBackward, RMSNormOptions, **inputs, axes=spanned_axes(scale.shape), dbias=dbias
        )

    def quantize_mx(self, x: Value, format: str = "fp4") -> tuple[Value, ...]:
        """`codes, scales`."""
        return self._op(Quantize, ConversionOptions, x=x, format=format)

    def dequantize_mx(self, codes: Value, scales: Value, format: str = "fp4") -> Value:
        return self._op(Dequantize, ConversionOptions, codes=codes, scales=scales, format=format)[0]

    def scaled_matmul(self, a: Value, a_scale: Value, b: Value, b_scale: Value, **more: Any) -> Value:
        return self._op(ScaledMatmul, MatmulOptions, a=a, a_scale=a_scale, b=b, b_scale=b_scale, **more)[0]

    def scaled_matmul_backward(
        self, dc: Value, a: Value, a_scale: Value, b: Value, b_scale: Value, **more: Any
    ) -> tuple[Value, ...]:
        """`da, db`: the gradients of the values that the codes stand for."""
        operands = {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale}
        return self._op(ScaledMatmulBackward, MatmulOptions, dc=dc, **operands, **more)

    def backends(self, target: str | None = None) -> dict[str, str | None]:
        """For each back end, None if it applies, or else why it does not."""
        reasons: dict[str, str | None] = dict.fromkeys(KINDS)
        for backend in KINDS:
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
        return Dataflow(dict(self._inputs), tuple(self._nodes), dict(self._outputs))

    def _op(self, problem: type[Problem[Any]], options: Any, **keywords: Any) -> tuple[Value, ...]:
        inputs = {name: keywords.pop(name) for name in problem.input_names if name in keywords}
        if "out_dtype" in keywords:
            keywords["out_dtype"] = dtype_name(keywords["out_dtype"] or "float32")
        given = {name: value for name, value in inputs.items() if value is not None}
        return tuple(self.add(problem, options(**keywords), given).values())

    def _claim(self, name: str) -> None:
        if not name.isidentifier() or name in (WORKSPACE, *self._inputs, *self._outputs):
            raise Unsupported(f"the name {name!r} is taken, or cannot be a keyword")

    def _check_own(self, value: Value) -> None:
        known = [*self._inputs, *(each.buffer for node in self._nodes for each in node.tensors.values())]
        if not isinstance(value, Value) or value.buffer not in known:
            raise Unsupported(f"expected a tensor of this graph, not {value!r}")


def _causal(causal: bool) -> dict[str, Any]:
    return {"window_right": 0} if causal else {}
