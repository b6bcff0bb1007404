"""Every private name of torch that wavec uses. Call these only once someone else has imported torch."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

_modules: Any = sys.modules


def tensor_guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """What torch.compile guards its graphs with. It compares types, devices, shapes, strides and flags."""
    guards = _modules["torch"]._C._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[no-any-return]


def current_raw_stream(device: int) -> int:
    return _modules["torch"]._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]


def mark_written(tensors: Sequence[Any]) -> None:
    """Bumps the versions of tensors, so that autograd refuses to use what it had saved of them."""
    if tensors:  # the public `increment_version` costs twice as much
        _modules["torch"]._C._increment_version(tensors)


def is_intercepting() -> bool:
    """Whether a compiler, a mode, a transform, a tracer or the profiler wants to see each op."""
    torch = _modules["torch"]
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
        or torch.autograd.forward_ad._current_level >= 0
    )


def any_requires_grad(values: Iterable[Any]) -> bool:
    return _modules["torch"]._C._any_requires_grad(*values)  # type: ignore[no-any-return]


def is_autocasting() -> bool:
    return _modules["torch"]._C._is_any_autocast_enabled()  # type: ignore[no-any-return]


def in_func_grad() -> bool:
    """Whether this runs within `torch.func.grad` or its like."""
    functorch = _modules["torch"]._C._functorch
    return any(each.key() == functorch.TransformType.Grad for each in functorch.get_interpreter_stack() or ())


def is_fake(tensor: Any) -> bool:
    """Whether it is one of the stand-ins, without data, that graphs are traced with."""
    return bool(import_module("torch._subclasses.fake_tensor").is_fake(tensor))


def example_size(size: Any) -> int:
    """A symbolic size's value in the call that is being traced, with no guard on it."""
    return int(import_module("torch.fx.experimental.symbolic_shapes").optimization_hint(size))


def may_hold(condition: Any) -> bool:
    """A condition on sizes. One that a traced graph's data will decide is left for its run to check."""
    if getattr(condition, "node", None) is None:
        return bool(condition)
    return bool(import_module("torch.fx.experimental.symbolic_shapes").guard_or_true(condition))


def view_root(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def tensor_without_data(kind: type, shape: Sequence[int], dtype: Any, device: Any) -> Any:
    """An instance of a subclass whose `__torch_dispatch__` computes every op."""
    return _modules["torch"].Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)


def map_tensors(kind: type, function: Callable[[Any], Any], arguments: Any) -> Any:
    return import_module("torch.utils._pytree").tree_map_only(kind, function, arguments)


def has_hooks(module: Any) -> bool:
    """Whether anything runs around its `forward`, as offloading and tensor parallelism arrange."""
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return "forward" in vars(module) or any(getattr(module, kind) for kind in kinds)


def handle_dtensors(op: Any, handler: Callable[..., Any]) -> None:
    """`register_sharding` cannot describe an op that returns a list, nor change its arguments by rank."""
    import_module("torch.distributed.tensor").DTensor._op_dispatcher._custom_op_handlers[op] = handler


def tell_earlier_flop_counters(op: Any) -> None:
    """A `FlopCounterMode` copies the formulas when it is made, which may be before the op is defined."""
    counters = import_module("torch.utils.flop_counter")

    def count(mode: Any, function: Any, *rest: Any) -> Any:
        packet = function.overloadpacket
        mode.counter.flop_registry.setdefault(packet, counters.flop_registry[packet])
        return mode.__torch_dispatch__(function, *rest)

    op.register_torch_dispatch(counters._FlopCounterMode, count)


def has_tangent(tensor: Any) -> bool:
    forward_ad = _modules["torch"].autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def is_parameter(tensor: Any) -> bool:
    """Whether it is a parameter, or a view of one."""
    parameter = _modules["torch"].nn.Parameter
    return isinstance(tensor, parameter) or isinstance(view_root(tensor), parameter)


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


def without_modes() -> AbstractContextManager[None]:
    """In it, no `TorchFunctionMode` sees a call."""
    return _modules["torch"]._C.DisableTorchFunction()  # type: ignore[no-any-return]


def storage_of(tensor: Any) -> Any:
    """None for a tensor with no storage, such as a sparse one."""
    return tensor.untyped_storage() if _modules["torch"]._C._has_storage(tensor) else None


def default_device(function: object) -> Any:
    """The device that `torch.set_default_device` or `with torch.device(...)` will give this call, if any."""
    defaults = import_module("torch.utils._device")
    return defaults.CURRENT_DEVICE if function in defaults._device_constructors() else None


def parses_device(function: object) -> bool:
    """Whether this is how `Module.to` reads its arguments."""
    return function is _modules["torch"]._C._nn._parse_to


def library_overloads(function: Any) -> list[Any]:
    """If `function` is an op of `torch.ops`, those of its overloads that can run on a GPU."""
    torch = _modules["torch"]
    if not isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return []
    is_packet = isinstance(function, torch._ops.OpOverloadPacket)
    overloads = [getattr(function, name) for name in function.overloads()] if is_packet else [function]
    runs = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    return [op for op in overloads if torch._C._dispatch_has_kernel(op.name()) and runs(op.name(), "CUDA")]


def temporary_library(namespace: str) -> AbstractContextManager[Any]:
    """A `torch.library.Library` whose registrations end with the block."""
    return _modules["torch"].library._scoped_library(namespace, "IMPL")  # type: ignore[no-any-return]


def backward_entry() -> tuple[object, str]:
    """The owner and name of the function through which every backward pass starts."""
    return _modules["torch"].autograd, "_engine_run_backward"


def gpu_initializer() -> Callable[[], None]:
    """What torch calls before it touches a GPU."""
    return _modules["torch"].cuda._lazy_init  # type: ignore[no-any-return]
