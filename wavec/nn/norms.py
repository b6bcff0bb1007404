"""The norms, and how to tell that another library's module computes one of them."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from wavec import ops

# The type of a norm's result, from those of its input and its weight.
_RESULT_TYPES: dict[str, Callable[[Any, Any], Any]] = {
    "input": lambda input, weight: input,
    "promoted": torch.promote_types,
    "weight": lambda input, weight: weight,
}
_MIXED_TYPES = (torch.float32, torch.bfloat16), (torch.bfloat16, torch.float32)


class RMSNorm(torch.nn.RMSNorm):  # type: ignore[misc]
    """torch's module. With a `residual`, it normalises `total = input + residual` and gives `y, total`."""

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        return ops.rms_norm(input, self.normalized_shape, self.weight, self.eps, residual=residual)


class LayerNorm(torch.nn.LayerNorm):  # type: ignore[misc]
    """torch's module, with a `residual` as in `RMSNorm`."""

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        shape = self.normalized_shape
        return ops.layer_norm(input, shape, self.weight, self.bias, self.eps, residual=residual)


class ForeignRMSNorm(RMSNorm):
    """Stands in for a model's own class. Gemma's scales by `1 + weight`, and T5's has its weight's type."""

    def __init__(self, weight: Tensor, eps: float, offset: int, result_type: str) -> None:
        super().__init__(weight.shape, eps, device="meta")
        self.weight, self.offset, self.result_type = weight, offset, result_type

    @property
    def variance_epsilon(self) -> float:
        return float(self.eps)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        weight = self.weight
        scale = weight.to(torch.promote_types(weight.dtype, torch.float32)) + 1 if self.offset else weight
        results = ops.rms_norm(input, self.normalized_shape, scale, self.eps, residual=residual)
        dtype = _RESULT_TYPES[self.result_type](input.dtype, weight.dtype)
        return results.to(dtype) if residual is None else (results[0].to(dtype), results[1])


def equivalent_norm(module: Any) -> Any:
    """One of ours that computes the same and shares its parameters, or None."""
    for theirs, ours in ((torch.nn.RMSNorm, RMSNorm), (torch.nn.LayerNorm, LayerNorm)):
        if type(module) is theirs:
            norm = ours(module.normalized_shape, module.eps, module.elementwise_affine, device="meta")
            norm.weight = module.weight
            if theirs is torch.nn.LayerNorm:
                norm.bias = module.bias
            return norm
    eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    looks_like_one = (
        "Norm" in type(module).__name__
        and isinstance(eps, float)
        and list(module.state_dict()) == ["weight"]
        and isinstance(module.weight, torch.nn.Parameter)
        and module.weight.ndim == 1
        and len(inspect.signature(module.forward).parameters) == 1
    )
    return _recognised(module, eps) if looks_like_one else None


def _recognised(module: Any, eps: Any) -> ForeignRMSNorm | None:
    """Classes of one name differ from model to model, so this goes by what the module computes."""
    generator, columns = torch.Generator().manual_seed(0), len(module.weight)
    weight, *inputs = (
        torch.randn(*outer, columns, generator=generator, dtype=torch.float32, device="cpu")
        for outer in ((), (2, 3), (2, 3, 5))
    )
    inputs = [inputs[0] * 1e3 + 1e3, inputs[1] * eps**0.5]  # show a mean that is removed, and eps

    def theirs(x: Tensor, weight: Tensor) -> Tensor:
        return torch.func.functional_call(module, {"weight": weight}, x)

    try:
        results = [theirs(x, weight) for x in inputs]
        types = [theirs(inputs[0].to(first), weight.to(second)).dtype for first, second in _MIXED_TYPES]
    except (RuntimeError, ValueError):  # it wants other shapes, as a norm over channels does
        return None
    for offset in (0, 1):
        expected = [torch.nn.functional.rms_norm(x, (columns,), weight + offset, eps) for x in inputs]
        pairs = zip(results, expected, strict=True)
        if all(a.shape == b.shape and torch.allclose(a.float(), b, 1e-4, 1e-5) for a, b in pairs):
            for name, rule in _RESULT_TYPES.items():
                if types == [rule(*pair) for pair in _MIXED_TYPES]:
                    return ForeignRMSNorm(module.weight, eps, offset, name)
    return None
