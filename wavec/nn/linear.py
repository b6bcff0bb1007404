"""Linear layers whose weights are in an MX format. Those are frozen; inputs and biases get gradients."""

import copy
from typing import Any, Self

import torch
from torch import Tensor

from wavec import ops
from wavec.errors import Unsupported
from wavec.ops.mx_storage import check_formats, stored_codes, stored_scales
from wavec.references.mx import BLOCK, FORMATS

_FORMAT_KEY = "_extra_state"  # torch's name for state that is no attribute, which its checkpoints know


class MXLinear(torch.nn.Module):  # type: ignore[misc]
    """`weight` holds the codes and `weight_scale` their scales. A new layer's are zero, for loading into."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        format: str = "fp4",
        activations: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        check_formats(format or "", activations)
        if in_features % BLOCK:
            raise Unsupported(f"MXLinear: in_features must be a multiple of {BLOCK}, not {in_features}")
        self.in_features, self.out_features = in_features, out_features
        self.format, self.activations = format, activations
        widths = {"weight": in_features * FORMATS[format].bits // 8, "weight_scale": in_features // BLOCK}
        for name, width in widths.items():
            self.register_buffer(name, torch.zeros(out_features, width, dtype=torch.uint8, device=device))
        self.bias = (
            torch.nn.Parameter(torch.zeros(out_features, device=device, dtype=dtype)) if bias else None
        )

    @classmethod
    def from_linear(cls, linear: Any, format: str = "fp4", activations: str | None = None) -> Self:
        """It quantises the weight, and shares the bias."""
        if not isinstance(linear, torch.nn.Linear):
            raise Unsupported(f"MXLinear.from_linear takes a torch.nn.Linear, not {type(linear).__name__}")
        return cls.from_weight(linear.weight, linear.bias, format, activations)

    @classmethod
    def from_weight(
        cls, weight: Tensor, bias: Any = None, format: str = "fp4", activations: str | None = None
    ) -> Self:
        """`weight` is `[out_features, in_features]`, or `[experts, ...]` for calls that give `offsets`."""
        layer = cls(weight.shape[-1], weight.shape[-2], False, format, activations, device="meta")
        layer.weight, layer.weight_scale = ops.quantize_mx(weight.detach(), format)
        layer.bias = bias
        return layer

    def forward(self, input: Tensor, offsets: Tensor | None = None, rows: Tensor | None = None) -> Tensor:
        weights, options = (self.weight, self.weight_scale), (self.format, self.bias, self.activations)
        if offsets is None and rows is None:
            return ops.mx_linear(input, *weights, *options)
        return ops.grouped_mx_linear(input, *weights, offsets, *options, rows)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """The state shows its format, so that it loads into no other kind of layer."""
        super()._save_to_state_dict(state, prefix, keep_vars)
        if FORMATS[self.format].bits == 6:  # both formats have one shape, and torch has a type for neither
            state[prefix + _FORMAT_KEY] = torch.tensor(
                [*self.format.encode()], dtype=torch.uint8, device="cpu"
            )
        if FORMATS[self.format].bits == 8:  # a plain weight has the shape of these codes, but not of blocks
            codes = state[f"{prefix}weight"].view(getattr(torch, FORMATS[self.format].dtype))
            state[f"{prefix}weight"] = codes.unflatten(-1, (-1, BLOCK))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """torch would cast the numbers of a typed tensor to `uint8`, where its bytes are meant."""
        codes, scales, name = (
            f"{prefix}weight",
            f"{prefix}weight_scale",
            state.pop(prefix + _FORMAT_KEY, None),
        )
        if name is not None and not name.is_meta and (saved := bytes(name.tolist()).decode()) != self.format:
            raise Unsupported(f"the codes in {codes} are {saved}, but the layer is {self.format}")
        with torch.no_grad():  # each may come alone, in a shard of a checkpoint
            if codes in state:
                state[codes], _ = stored_codes(state[codes], self.format, self.weight.ndim)
            if scales in state:
                state[scales] = stored_scales(state[scales])
        super()._load_from_state_dict(state, prefix, *others)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, format={self.format}, activations={self.activations}"


class MXExperts(torch.nn.Module):  # type: ignore[misc]
    """The experts of a transformers model, such as gpt-oss or DeepSeek-V3, in two grouped products."""

    def __init__(self, experts: Any, format: str = "fp4", activations: str | None = None) -> None:
        super().__init__()
        for ours, theirs in zip(("up", "down"), _projections(experts), strict=True):
            weight, bias = getattr(experts, theirs), getattr(experts, f"{theirs}_bias", None)
            weight = weight.mT if experts.is_transposed else weight
            self.add_module(ours, MXLinear.from_weight(weight, bias, format, activations))
        # The model's own activation, without the weights.
        self.gating = copy.copy(experts)
        self.gating._parameters = {}

    @staticmethod
    def can_replace(module: Any) -> bool:
        """transformers marks the classes whose weights follow its convention for experts."""
        if not hasattr(module, "_is_expert_parallel") or module._is_expert_parallel:
            return False
        names, parameters = _projections(module), dict(module.named_parameters())
        return (
            not module.has_post_expert_norm
            and set(names) <= parameters.keys() <= {*names, *(f"{name}_bias" for name in names)}
            and all(parameters[name].shape[1 if module.is_transposed else 2] % BLOCK == 0 for name in names)
        )

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """It reads nothing back from the device, so a graph can capture it."""
        experts, order = top_k_index.flatten().sort(stable=True)
        every = torch.arange(len(self.up.weight), device=experts.device)
        offsets = torch.searchsorted(experts, every, right=True, out_int32=True)
        inner = self.up(hidden_states, offsets, (order // top_k_index.shape[-1]).int())
        inner = self.gating._apply_gate(inner) if self.gating.has_gate else self.gating.act_fn(inner)
        outputs = self.down(inner, offsets)
        by_token = torch.empty_like(outputs).index_copy_(0, order, outputs).unflatten(0, top_k_index.shape)
        return (by_token * top_k_weights[..., None]).sum(-2).to(hidden_states.dtype)


def _projections(experts: Any) -> tuple[str, str]:
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"
