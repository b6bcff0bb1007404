"""Keeps "cuda" tensors in host memory.

Each is a CPU tensor whose storage carries a mark. The mark passes from an operation's inputs to its results,
and decides what `.device` says and whether `.cuda()`, `.cpu()` and `.to()` copy, as they do with a real GPU.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from wavec.errors import Unsupported
from wavec.integrations.triton.device import Device
from wavec.integrations.triton.patching import package_of, replaced, sees_the_host
from wavec.runtime import torch_internals
from wavec.runtime.torch_internals import storage_of

_MARK = "_wavec_emulated"
_Tensor = torch.Tensor
_CPU, _GPU = torch.device("cpu"), torch.device("cuda", 0)
_ANSWERS = {
    _Tensor.device.__get__: _GPU,
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.get_device: 0,
}
_ON_THE_HOST = {_Tensor.pin_memory: lambda tensor, *_: tensor.clone(), _Tensor.record_stream: lambda *_: None}
_MOVES = {_Tensor.to, _Tensor.cuda, _Tensor.cpu, _Tensor.type_as}
_MAY_ALIAS = {torch.as_tensor, torch.asarray}
_HAVE_CPU_KERNELS = ("aten", "prims", "profiler", "c10d", "wavec")  # namespaces of ops


@contextmanager
def installed(device: Device) -> Iterator[None]:
    owner, name = torch_internals.backward_entry()
    run_backward = getattr(owner, name)

    def run_backward_in_mode(roots: Any, *args: Any, **kwargs: Any) -> Any:
        """torch leaves a mode while the mode handles a call, and so for all of `backward`."""
        with torch_internals.without_modes():
            on_gpu = any(map(_is_marked, _tensors(roots)))
        with _Placement(device, marks_all=on_gpu):
            return run_backward(roots, *args, **kwargs)

    with _Placement(device), replaced(owner, **{name: run_backward_in_mode}):
        yield


def is_gpu(device: object) -> bool:
    """Whether a `device` argument names the emulated GPU."""
    if isinstance(device, int):
        device = f"cuda:{device}"
    if device is None or (named := torch.device(device)).type != "cuda":
        return False
    if named.index:
        raise Unsupported(f'there is one emulated GPU, so change "{named}" to "cuda"')
    return True


class _Placement(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, device: Device, marks_all: bool = False) -> None:
        """`marks_all` is for `backward`, whose gradients come from C++ with no mark."""
        super().__init__()
        self._device, self._marks_all = device, marks_all

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function in _ANSWERS:
            sees_a_gpu = self._on_gpu(args[0]) and not sees_the_host(sys._getframe(1))
            return _ANSWERS[function] if sees_a_gpu else function(*args)
        if function is _Tensor.data_ptr:
            if package_of(sys._getframe(1)) not in ("torch", "triton", "wavec", ""):
                self._device.exposed.add(args[0].untyped_storage())
            return function(*args)
        if function in _ON_THE_HOST:
            return _ON_THE_HOST[function](*args)
        if function in _MOVES:
            return self._move(function, args[0], args[1:], kwargs)
        if torch_internals.parses_device(function):
            return function(*args, **kwargs)
        return self._compute(function, args, kwargs)

    def _on_gpu(self, tensor: Any) -> bool:
        return self._marks_all or _is_marked(tensor)

    def _compute(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        kwargs.pop("pin_memory", None)
        inputs = [*_tensors((*args, *kwargs.values()))]
        on_gpu = from_gpu = any(map(self._on_gpu, inputs))
        if (device := kwargs.get("device")) is None:
            device = torch_internals.default_device(function)
        if device is not None and (on_gpu := is_gpu(device)):
            kwargs["device"] = _CPU
        overloads = torch_internals.library_overloads(function) if on_gpu else []
        with self._gpu_kernels([op for op in overloads if op.namespace not in _HAVE_CPU_KERNELS]):
            result = function(*args, **kwargs)
        if function in _MAY_ALIAS and on_gpu != from_gpu:
            result = result.clone()
        if on_gpu:
            for tensor in _tensors([result]):
                # A view, or what is written in place as by `host.copy_(x)`, stays where it was.
                if not any(storage_of(tensor) is storage_of(given) for given in inputs):
                    _mark(tensor)
        return result

    def _gpu_kernels(self, ops: Iterable[Any]) -> ExitStack:
        """An op of `torch.library` is the user's own code: it takes its kernel for GPUs, and sees the GPU."""
        registrations = ExitStack()
        for op in ops:
            library = registrations.enter_context(torch_internals.temporary_library(op.namespace))
            kernel = partial(self._call_in_mode, torch.library.get_kernel(op, "CUDA").call_boxed)
            library.impl(op, kernel, "BackendSelect", with_keyset=True)  # the key just above the CPU's
        return registrations

    def _call_in_mode(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)

    def _move(self, function: object, tensor: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        to_gpu = was_on_gpu = self._on_gpu(tensor)
        if function in (_Tensor.cuda, _Tensor.cpu):
            named = args[0] if args else kwargs.get("device")
            to_gpu = function is _Tensor.cuda and is_gpu(_GPU if named is None else named)
            args, kwargs = (), {"memory_format": kwargs.get("memory_format", torch.preserve_format)}
        elif args and isinstance(args[0], _Tensor):
            to_gpu = self._on_gpu(args[0])
        elif args and isinstance(args[0], str | int | torch.device):
            to_gpu = is_gpu(args[0])
            args = (_CPU, *args[1:]) if to_gpu else args
        elif kwargs.get("device") is not None:
            to_gpu = is_gpu(kwargs["device"])
            kwargs |= {"device": _CPU} if to_gpu else {}
        moved = tensor.to(*args, **kwargs)
        if moved is tensor and to_gpu != was_on_gpu:
            moved = tensor.clone()
        if to_gpu:
            _mark(moved)
        return moved


def _tensors(values: Iterable[object]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, _Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and isinstance(value[0], _Tensor | slice | None):
            yield from _tensors(value)


def _is_marked(tensor: Any) -> bool:
    return hasattr(storage_of(tensor), _MARK)


def _mark(tensor: Any) -> None:
    if tensor.is_cpu and (storage := storage_of(tensor)) is not None:
        setattr(storage, _MARK, True)
