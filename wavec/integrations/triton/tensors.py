"""Keeps "cuda" tensors in host memory.

Each is a CPU tensor whose storage carries a mark. The mark passes from an operation's inputs to its results,
and decides what `.device` says and whether `.cuda()`, `.cpu()` and `.to()` copy, as they do with a real GPU.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device

from wavec.errors import Unsupported
from wavec.integrations.triton.device import Device
from wavec.integrations.triton.patching import package_of, replaced, sees_the_host

_MARK = "_wavec_emulated"
_Tensor = torch.Tensor
_CPU, _GPU = torch.device("cpu"), torch.device("cuda", 0)
_ANSWERS = {
    _Tensor.device.__get__: _GPU,
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.get_device: 0,
}
_WITHOUT_EFFECT = {_Tensor.pin_memory: lambda tensor, *_: tensor, _Tensor.record_stream: lambda *_: None}
_MAY_ALIAS = {torch.as_tensor, torch.asarray}


@contextmanager
def installed(device: Device) -> Iterator[None]:
    mode, run_backward = _Placement(device), torch.autograd._engine_run_backward

    def run_backward_in_mode(roots: Any, *args: Any, **kwargs: Any) -> Any:
        """torch leaves a mode while the mode handles a call, and so for all of `backward`."""
        with torch._C.DisableTorchFunction():
            on_gpu = any(map(_is_marked, _tensors(roots)))
        with _Placement(device, marks_all=on_gpu):
            return run_backward(roots, *args, **kwargs)

    with mode, replaced(torch.autograd, _engine_run_backward=run_backward_in_mode):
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
            if self._on_gpu(args[0]) and not sees_the_host(sys._getframe(1)):
                return _ANSWERS[function]
            return function(*args)
        if function is _Tensor.data_ptr:
            if package_of(sys._getframe(1)) not in ("torch", "triton", "wavec", ""):
                self._device.exposed.add(args[0].untyped_storage())
            return function(*args)
        if function in _WITHOUT_EFFECT:
            return _WITHOUT_EFFECT[function](*args)
        if function in (_Tensor.to, _Tensor.cuda, _Tensor.cpu):
            return self._move(function, *args, **kwargs)
        kwargs.pop("pin_memory", None)
        device = kwargs.get("device")
        if (
            device is None
            and default_device.CURRENT_DEVICE
            and function in default_device._device_constructors()
        ):
            device = default_device.CURRENT_DEVICE
        inputs = [*_tensors((*args, *kwargs.values()))]
        if to_gpu := is_gpu(device):
            kwargs["device"] = _CPU
        result = function(*args, **kwargs)
        if to_gpu and function in _MAY_ALIAS and not any(map(self._on_gpu, inputs)):
            result = result.clone()
        if to_gpu:
            _mark(_tensors([result]))
        elif device is None and any(map(self._on_gpu, inputs)):
            # What is written in place, as by `host.copy_(x)`, stays where it was.
            _mark(each for each in _tensors([result]) if not any(each is given for given in inputs))
        return result

    def _on_gpu(self, tensor: Any) -> bool:
        return self._marks_all or _is_marked(tensor)

    def _move(self, function: object, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        to_gpu = was_on_gpu = self._on_gpu(tensor)
        if function is not _Tensor.to:
            to_gpu = function is _Tensor.cuda and is_gpu(args[0] if args else kwargs.get("device") or _GPU)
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
        _mark([moved] * to_gpu)
        return moved


def _tensors(values: Iterable[object]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, _Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and isinstance(value[0], _Tensor | None):
            yield from _tensors(value)


def _is_marked(tensor: Any) -> bool:
    return torch._C._has_storage(tensor) and hasattr(tensor.untyped_storage(), _MARK)


def _mark(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        if torch._C._has_storage(tensor) and tensor.is_cpu:
            setattr(tensor.untyped_storage(), _MARK, True)
