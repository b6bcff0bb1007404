"""RMSNorm and LayerNorm."""

from collections.abc import Sequence
from typing import Any

from wavec.errors import Unsupported
from wavec.ops.dispatch import call, number, shape_of
from wavec.ops.mx_storage import check_formats, refuse_gradient
from wavec.ops.naming import named
from wavec.plans.buffers import Tensor
from wavec.plans.records.norms import (
    LayerNormBackward,
    LayerNormForward,
    NormOptions,
    RMSNormBackward,
    RMSNormForward,
    spanned_axes,
)


@named(x="input", scale="weight")
def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    quantize: str | None = None,
    scale_rule: str = "floor",
    shuffled_scales: bool = False,
    return_inv_rms: bool = False,
) -> Any:
    """As `torch.nn.functional.rms_norm`, plus a bias.

    With `residual`, this normalises `total = input + residual` and returns `(y, total)`. With
    `quantize`, an MX format, `codes, scales` take the place of `y`. With `return_inv_rms`, the last result is
    what `rms_norm_backward` needs.
    """
    options = _options("rms_norm", input, normalized_shape, eps, quantize, scale_rule, shuffled_scales)
    inputs = {"x": input, "scale": weight, "bias": bias, "residual": residual}
    return _forward(RMSNormForward, options, inputs, return_inv_rms)


@named()
def rms_norm_backward(dy: Tensor, x: Tensor, scale: Tensor, inv_rms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`dx, dscale, dbias`. The normalised axes are the trailing ones that `scale` spans."""
    inputs = {"dy": dy, "x": x, "scale": scale, "inv_rms": inv_rms}
    dx, dscale, dbias = call(RMSNormBackward, NormOptions(spanned_axes(shape_of(scale))), inputs)
    return dx, dscale, dbias


@named(x="input", scale="weight")
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    quantize: str | None = None,
    scale_rule: str = "floor",
    shuffled_scales: bool = False,
    return_statistics: bool = False,
) -> Any:
    """As `torch.nn.functional.layer_norm`.

    With `residual`, this normalises `total = input + residual` and returns `(y, total)`. With
    `quantize`, an MX format, `codes, scales` take the place of `y`. With `return_statistics`, the last two
    results are the `mean` and `inv_std` that `layer_norm_backward` needs.
    """
    options = _options("layer_norm", input, normalized_shape, eps, quantize, scale_rule, shuffled_scales)
    inputs = {"x": input, "scale": weight, "bias": bias, "residual": residual}
    return _forward(LayerNormForward, options, inputs, return_statistics)


@named()
def layer_norm_backward(
    dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_std: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`dx, dscale, dbias`. The normalised axes are the trailing ones that `scale` spans."""
    inputs = {"dy": dy, "x": x, "scale": scale, "mean": mean, "inv_std": inv_std}
    dx, dscale, dbias = call(LayerNormBackward, NormOptions(spanned_axes(shape_of(scale))), inputs)
    return dx, dscale, dbias


def _forward(
    record: type[RMSNormForward], options: NormOptions, inputs: dict[str, Any], statistics: bool
) -> Any:
    if options.quantize:
        refuse_gradient(record.method, **inputs)
    outputs = call(record, options, inputs)
    first = 2 if options.quantize else 1
    stop = first + len(record.statistics)
    results = outputs[:first] + outputs[stop:] + (outputs[first:stop] if statistics else [])
    return tuple(results) if len(results) > 1 else results[0]


def _options(
    function: str,
    x: Tensor,
    normalized_shape: int | Sequence[int],
    eps: float | None,
    quantize: str | None,
    scale_rule: str,
    shuffled: bool,
) -> NormOptions:
    axes = tuple(normalized_shape) if isinstance(normalized_shape, (tuple, list)) else (normalized_shape,)
    if not axes or shape_of(x)[-len(axes) :] != axes:
        raise Unsupported(f"{function}: the shape of the input, {tuple(x.shape)}, does not end with {axes}")
    check_formats(quantize or None)
    eps = None if eps is None else number("eps", eps)
    return NormOptions(len(axes), eps, True, quantize or "", scale_rule, bool(shuffled))
