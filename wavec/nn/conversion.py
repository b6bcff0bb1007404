"""Putting wavec's modules into a model."""

from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

import torch

from wavec.errors import Unsupported
from wavec.nn.linear import MXExperts, MXLinear
from wavec.nn.norms import equivalent_norm
from wavec.ops.mx_storage import check_formats
from wavec.references.mx import BLOCK
from wavec.runtime.torch_internals import has_hooks

_ROUTERS = ("gate", "router")  # small, and an error there changes which experts run


def convert(
    model: Any, quantize: str | None = None, activations: str | None = None, skip: Collection[str] = ()
) -> Any:
    """Swaps a model's norms for wavec's, in place, and returns it.

    With `quantize`, an MX format, its linear layers and experts become `MXLinear` and `MXExperts` too.
    `skip` has patterns of module names to leave alone, such as `"*.down_proj"`.
    """
    if not isinstance(model, torch.nn.Module):
        raise Unsupported(f"convert takes a torch module, not {type(model).__name__}")
    check_formats(quantize, activations)
    if activations and not quantize:
        raise Unsupported("convert: activations are quantised only beside weights, so give quantize too")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    names = [name for name, _ in model.named_modules(remove_duplicate=False)]
    for pattern in patterns:
        if not any(_is_within(name, [pattern]) for name in names):
            raise Unsupported(f"convert: no module's name matches {pattern!r}")
    precise = _precise_modules(model)
    places: dict[int, list[str]] = {}  # a module may stand in several
    for name in names:
        places.setdefault(id(model.get_submodule(name)), []).append(name)
    # Children go first. No module is kept, so each old weight is freed as soon as it is replaced.
    for aliases in reversed(places.values()):
        module = model.get_submodule(aliases[0])
        if has_hooks(module) or any(_is_within(name, patterns) for name in aliases):
            continue
        new = equivalent_norm(module)
        if new is None and quantize and id(module) not in precise:
            new = _quantised(module, quantize, activations)
        if new is not None:
            new.train(module.training)
            if module is model:
                return new
            for name in aliases:
                model.set_submodule(name, new)
    for module in model.modules():
        _leave_fused_path(module)
    return model


def _leave_fused_path(module: Any) -> None:
    """In inference torch's encoder reads its layers' weights itself, and would take codes for numbers."""
    switches = {
        torch.nn.TransformerEncoder: "use_nested_tensor",
        torch.nn.TransformerEncoderLayer: "activation_relu_or_gelu",
    }
    for kind, switch in switches.items():
        if isinstance(module, kind) and any(isinstance(each, MXLinear) for each in module.modules()):
            setattr(module, switch, False)


def _is_within(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") for pattern in patterns)


def _precise_modules(model: Any) -> set[int]:
    """Routers, layers with tied weights, and what transformers' own quantisers leave alone."""
    modules = dict(model.named_modules())
    owners = Counter(id(each) for module in modules.values() for each in module.parameters(recurse=False))
    kept = {*_ROUTERS, *(name for each in modules.values() for name in _kept_by_transformers(each))}
    heads = [
        each.get_output_embeddings() for each in modules.values() if hasattr(each, "get_output_embeddings")
    ]
    return {id(head) for head in heads} | {
        id(module)
        for name, module in modules.items()
        if kept & set(name.split(".")) or owners[id(getattr(module, "weight", None))] > 1
    }


def _kept_by_transformers(module: Any) -> Collection[str]:
    return getattr(module, "_keep_in_fp32_modules", None) or ()


def _quantised(module: Any, format: str, activations: str | None) -> Any:
    if MXExperts.can_replace(module):
        return MXExperts(module, format, activations)
    is_transposed = type(module).__name__ == "Conv1D" and hasattr(module, "nf")  # GPT-2's linear layer
    if type(module) is torch.nn.Linear or is_transposed:
        weight = module.weight.T if is_transposed else module.weight
        if weight.shape[1] % BLOCK == 0:
            return MXLinear.from_weight(weight, module.bias, format, activations)
    return None
