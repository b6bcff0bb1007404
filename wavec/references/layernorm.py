"""LayerNorm over the last axis: RMSNorm of the rows less their means."""

from wavec.references import Array, rmsnorm


def forward(x: Array, scale: Array | None, bias: Array | None, eps: float) -> tuple[Array, Array, Array]:
    """The output, and the mean and the inverse standard deviation of each row."""
    mean = x.astype(float).sum(axis=-1) / x.shape[-1]
    y, inv_std = rmsnorm.forward(x.astype(float) - mean[..., None], scale, bias, eps)
    return y, mean, inv_std


def backward(
    dy: Array, x: Array, scale: Array | None, mean: Array, inv_std: Array
) -> tuple[Array, Array, Array]:
    """The gradients of x, the scale and the bias."""
    dx, dscale, dbias = rmsnorm.backward(dy, x.astype(float) - mean[..., None], scale, inv_std)
    return dx - dx.sum(axis=-1, keepdims=True) / x.shape[-1], dscale, dbias
