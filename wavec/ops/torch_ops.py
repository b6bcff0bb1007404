"""Each problem as a torch custom op, `torch.ops.wavec.<op>`, with fake-tensor and autograd rules.

An op's arguments are the problem's inputs, then its options.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from wavec.errors import Unsupported
from wavec.ops.execution import execute
from wavec.plans.buffers import dtype_name
from wavec.plans.problems.attention import AttentionBackward, AttentionForward, AttentionOptions
from wavec.plans.problems.base import Problem
from wavec.plans.problems.mx import ConversionOptions, Dequantize, MatmulOptions, Quantize, ScaledMatmul
from wavec.plans.problems.rmsnorm import RMSNormBackward, RMSNormForward, RMSNormOptions
from wavec.plans.views import BY_VALUE, TensorSpec
from wavec.runtime import history
from wavec.runtime.selection import current_or_forwards
from wavec.runtime.torch_internals import has_tangent

Inputs = Mapping[str, Any]
Gradients = dict[str, Tensor | None]
# Takes the inputs and outputs by name, the outputs' gradients by name and the options.
Derivative = Callable[[Inputs, Gradients, Any], Gradients]

_SCHEMA_TYPES = {str: "str", int: "SymInt", bool: "bool", float: "float", float | None: "float?"}
_WORDS = ("seed", "offset")  # inputs that come as a tensor or by value


def call(problem: type[Problem[Any]], options: Any, inputs: Inputs) -> list[Tensor]:
    for name, value in inputs.items():
        if not (value is None or isinstance(value, Tensor) or (name in _WORDS and isinstance(value, int))):
            raise Unsupported(f"{problem.op}: {name} must be a torch tensor, as the other inputs are")
        if isinstance(value, Tensor) and has_tangent(value):
            raise Unsupported(f"{problem.op} does not compute forward-mode derivatives")
    if problem is AttentionForward:
        inputs = _autocast(inputs)
        options = (
            options._replace(deterministic=True) if torch.are_deterministic_algorithms_enabled() else options
        )
    values = [inputs.get(name) for name in problem.input_names]
    tensors = [value if isinstance(value, Tensor) else None for value in values]
    words = [inputs.get(name) for name in _WORDS if name in problem.input_names]
    numbers = [None if isinstance(word, Tensor) else word for word in words]
    outputs: list[Tensor] = getattr(torch.ops.wavec, problem.op)(*tensors, *numbers, *options)
    return outputs


def _autocast(inputs: Inputs) -> Inputs:
    """Under autocast, attention runs in its narrow type, as torch's own does."""
    device = inputs["q"].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return inputs
    narrow, wide = torch.get_autocast_dtype(device), (torch.float32, torch.float16, torch.bfloat16)
    return {**inputs, **{name: inputs[name].to(narrow) for name in "qkv" if inputs[name].dtype in wide}}


def _define(problem: type[Problem[Any]], options_type: Any, derivative: Derivative | None = None) -> None:
    names = problem.input_names
    words = [name for name in _WORDS if name in names]
    parameters = [
        *(f"Tensor? {name}" for name in names),
        *(f"SymInt? {name}_value" for name in words),
        *(f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in options_type.__annotations__.items()),
    ]

    def unpack(arguments: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        pairs = zip((*names, *words), arguments, strict=False)
        inputs = {name: value for name, value in pairs if value is not None}
        return options_type(*arguments[len(names) + len(words) :]), inputs

    def describe(options: Any, inputs: Inputs) -> Problem[Any]:
        return problem(options, {name: _spec(value) for name, value in inputs.items()})

    def run(*arguments: Any) -> list[Tensor]:
        history.note_op()
        return execute(problem, *unpack(arguments), current_or_forwards())

    def fake(*arguments: Any) -> list[Tensor]:
        outputs = describe(*unpack(arguments)).outputs.values()
        return [arguments[0].new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in outputs]

    def save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.options, given = unpack(inputs)
        ctx.outputs = list(describe(ctx.options, given).outputs)
        everything = {**given, **dict(zip(ctx.outputs, output, strict=True))}
        everything = {name: value for name, value in everything.items() if name not in _UNUSED_BY_DERIVATIVES}
        ctx.tensors = [name for name, value in everything.items() if isinstance(value, Tensor)]
        ctx.numbers = {name: value for name, value in everything.items() if name not in ctx.tensors}
        ctx.save_for_backward(*(everything[name] for name in ctx.tensors))
        ctx.selection = current_or_forwards()
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, upstream: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
        saved = {**dict(zip(ctx.tensors, ctx.saved_tensors, strict=True)), **ctx.numbers}
        by_output = dict(zip(ctx.outputs, upstream, strict=True))
        with ctx.selection.active():
            gradients = derivative(saved, by_output, ctx.options) if derivative else {}
        wanted = [name for name, needed in zip(names, ctx.needs_input_grad, strict=False) if needed]
        if missing := [name for name in wanted if name not in gradients]:
            raise Unsupported(f"{problem.op} does not compute the gradient of {' or '.join(missing)}")
        results = [gradients[name] if name in wanted else None for name in names]
        return *results, *[None] * (len(parameters) - len(names))

    schema = f"({', '.join(parameters)}) -> Tensor[]"
    op = torch.library.custom_op(f"wavec::{problem.op}", run, mutates_args=(), schema=schema)
    op.register_fake(fake)
    op.register_autograd(differentiate, setup_context=save)


def _spec(value: Any) -> TensorSpec:
    return TensorSpec(tuple(value.shape), dtype_name(value.dtype)) if isinstance(value, Tensor) else BY_VALUE


def _attention_gradients(saved: Inputs, upstream: Gradients, options: Any) -> Gradients:
    if upstream.get("probs") is not None:
        raise Unsupported("attention does not compute gradients through the returned probabilities")
    do = torch.zeros_like(saved["out"]) if upstream["out"] is None else upstream["out"]
    inputs = {**saved, "do": do, "dlse": upstream["lse"]}
    return dict(zip("qkv", call(AttentionBackward, options, inputs), strict=True))


def _rmsnorm_gradients(saved: Inputs, upstream: Gradients, options: Any) -> Gradients:
    x, inv_rms, bias = saved.get("total", saved["x"]), saved["inv_rms"], saved.get("bias")
    scale = saved["scale"] if "scale" in saved else x.new_ones(x.shape[-options.axes :])
    if bias is not None:  # both gradients come in the type of the scale
        scale = scale.to(torch.promote_types(scale.dtype, bias.dtype))
    dy = torch.zeros_like(x) if upstream["y"] is None else upstream["y"]
    inputs = {"dy": dy, "x": x, "scale": scale, "inv_rms": inv_rms}
    dx, dscale, *dbias = call(RMSNormBackward, options._replace(dbias=bias is not None), inputs)
    if upstream["inv_rms"] is not None:
        dx = dx - upstream["inv_rms"] * inv_rms**3 / scale.numel() * x
    if upstream.get("total") is not None:
        dx = dx + upstream["total"]
    return {
        "x": dx,
        "residual": dx,
        "scale": dscale,
        "bias": None if bias is None else dbias[0].view_as(bias),
    }


_UNUSED_BY_DERIVATIVES = (
    "y",
    "residual",
    "probs",
)  # not saved, so that they can be freed or changed in place

_define(AttentionForward, AttentionOptions, _attention_gradients)
_define(AttentionBackward, AttentionOptions)
_define(RMSNormForward, RMSNormOptions, _rmsnorm_gradients)
_define(RMSNormBackward, RMSNormOptions)
_define(Quantize, ConversionOptions)
_define(Dequantize, ConversionOptions)
_define(ScaledMatmul, MatmulOptions)
