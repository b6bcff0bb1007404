"""Every private name of torch that wavec uses. Call these only once someone else has imported torch."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

_modules: Any = sys.modules


def tensor_guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """What torch.compile guards its graphs with. It compares types, devices, shapes, strides and flags."""
    guards = _modules["torch"]._C._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[no-any-return]


def current_raw_stream(device: int) -> int:
    return _modules["torch"]._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]


def is_intercepting() -> bool:
    """Whether a compiler, a mode, a transform, autocast or a tracer wants to see each op."""
    torch = _modules["torch"]
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_any_autocast_enabled()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def has_tangent(tensor: Any) -> bool:
    forward_ad = _modules["torch"].autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def is_parameter(tensor: Any) -> bool:
    """Whether it is a parameter, or a view of one."""
    parameter = _modules["torch"].nn.Parameter
    return isinstance(tensor, parameter) or isinstance(tensor._base, parameter)


def running_node() -> int | None:
    """In a backward pass, the number of the autograd node that it has reached."""
    node = _modules["torch"]._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def next_node() -> int:
    """Each thread numbers the autograd nodes that it records in order."""
    return int(_modules["torch"]._C._autograd._get_sequence_nr())


def in_function_forward() -> bool:
    """Whether this runs within the `forward` of an `autograd.Function`."""
    torch = _modules["torch"]
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def in_checkpoint() -> bool:
    """Whether this runs within a function that is checkpointed with `use_reentrant=False`."""
    hooks = _modules["torch"]._C._autograd._top_saved_tensors_default_hooks(False)
    return bool(hooks) and getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint"
