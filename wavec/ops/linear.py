"""Linear layers whose weights are in an MX format."""

from wavec.ops.dispatch import call
from wavec.ops.mx_storage import as_mx, check_formats
from wavec.ops.naming import named
from wavec.plans.buffers import Tensor, not_a_tensor
from wavec.plans.records.linear import LinearOptions, MXLinear


def mx_linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor | None = None,
    format: str | None = None,
    bias: Tensor | None = None,
    activations: str | None = None,
) -> Tensor:
    """`x @ dequantize_mx(weight, weight_scale).T + bias`, in the type of x, which is `[..., K]`.

    With `activations` set to a format, x is quantised to it first.
    """
    return _linear(x, weight, weight_scale, format, activations, bias=bias)


@named()
def grouped_mx_linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor | None,
    offsets: Tensor,
    format: str | None = None,
    bias: Tensor | None = None,
    activations: str | None = None,
    rows: Tensor | None = None,
) -> Tensor:
    """`mx_linear` for a mixture of experts, with `[experts, N, ...]` weights and bias.

    `offsets` is int32, and holds the end of each expert's rows of the result. Any rows after those are zero.
    `rows` says which row of x each is computed from.
    """
    if offsets is None:
        raise not_a_tensor(offsets)
    return _linear(x, weight, weight_scale, format, activations, bias=bias, offsets=offsets, rows=rows)


def _linear(
    x: Tensor,
    weight: Tensor,
    scales: Tensor | None,
    format: str | None,
    activations: str | None,
    **others: Tensor | None,
) -> Tensor:
    check_formats(activations or None)
    codes, scales, format = as_mx(weight, scales, format)
    inputs = {"x": x, "weight": codes, "weight_scale": scales, **others}
    return call(MXLinear, LinearOptions(format, activations or ""), inputs)[0]
