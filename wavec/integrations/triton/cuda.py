"""`torch.cuda` as it is with one AMD GPU, whose every launch has ended by the time that it returns."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from wavec.errors import Unsupported
from wavec.integrations.triton.device import Device
from wavec.integrations.triton.driver import REGISTERS_OF_A_COMPUTE_UNIT, THREADS_OF_A_COMPUTE_UNIT
from wavec.integrations.triton.patching import replaced, sees_the_host
from wavec.integrations.triton.tensors import is_gpu
from wavec.runtime.torch_internals import gpu_initializer
from wavec.targets import WAVE_SIZE

_HIP_VERSION = "7.2.0"
_Generator = torch.Generator


@contextmanager
def installed(device: Device) -> Iterator[None]:
    properties, memory = _properties(device), _host_memory()
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "mem_get_info": (memory, memory),
        "current_stream": _Stream(),
        "default_stream": _Stream(),
    } | dict.fromkeys(["init", "synchronize", "empty_cache", "set_stream", "reset_peak_memory_stats"])
    functions = _answering(torch.cuda, answers)
    answers |= {"current_accelerator": torch.device("cuda"), "current_device_index": 0}
    accelerator = _answering(torch.accelerator, answers)
    with (
        replaced(torch.cuda, **functions, set_device=_select, device=_Scope, stream=lambda _: nullcontext()),
        replaced(torch.cuda, Stream=_Stream, Event=type("Event", (_Event,), {"_device": device})),
        replaced(torch.cuda, CUDAGraph=_NoGraph, manual_seed=_seed, manual_seed_all=_seed),
        replaced(gpu_initializer(), __code__=_refuse.__code__),
        replaced(torch.accelerator, **accelerator),
        replaced(torch.version, hip=torch.version.hip or _HIP_VERSION, cuda=None),
        replaced(torch, Generator=_HostGenerator),
    ):
        yield


def _properties(device: Device) -> SimpleNamespace:
    hardware = device.hardware
    return SimpleNamespace(
        name=f"AMD Instinct {hardware.product} (emulated)",
        gcnArchName=device.target,
        major=9,
        minor=int(device.target[4]),
        multi_processor_count=hardware.compute_units,
        warp_size=WAVE_SIZE,
        total_memory=_host_memory(),
        L2_cache_size=hardware.l2_bytes,
        shared_memory_per_block=hardware.lds_bytes,
        shared_memory_per_multiprocessor=hardware.lds_bytes,
        regs_per_multiprocessor=REGISTERS_OF_A_COMPUTE_UNIT,
        max_threads_per_multi_processor=THREADS_OF_A_COMPUTE_UNIT,
    )


def _host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _answering(module: object, answers: Mapping[str, object]) -> dict[str, Callable[..., object]]:
    """Functions to replace those of `module` that have an answer."""

    def answering(answer: object, original: Callable[..., object]) -> Callable[..., object]:
        def function(*args: object, **kwargs: object) -> object:
            is_outside = torch.Generator is not _HostGenerator  # a name imported in the block outlives it
            return original(*args, **kwargs) if is_outside or sees_the_host(sys._getframe(1)) else answer

        return function

    return {
        name: answering(answers[name], getattr(module, name)) for name in answers if hasattr(module, name)
    }


def _select(device: object) -> None:
    if not (isinstance(device, int) and device < 0):
        is_gpu(device)  # refuses a second GPU


class _Scope(nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()
        _select(device)


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)


def _refuse() -> NoReturn:
    from wavec.errors import Unsupported  # this code runs with torch's globals

    raise Unsupported(
        "this call needs a real GPU, and wavec only emulates one: remove the call, or give it "
        'device="cpu". (In a thread other than the one that entered `use`, "cuda" is not understood.)'
    )


class _NoGraph:
    def __init__(self, *_: object, **__: object) -> None:
        raise Unsupported("the emulated GPU cannot capture a CUDA graph: call the function directly")


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class _HostGenerator(_Generator, metaclass=_AnyGenerator):  # type: ignore[misc, valid-type]
    def __new__(cls, device: object = "cpu") -> Any:
        return _Generator("cpu" if is_gpu(device) else device)


class _Finished:
    """What streams and events share: there is never anything to wait for."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self, *_: object) -> None:
        pass

    wait = wait_event = wait_stream = synchronize


class _Stream(_Finished, nullcontext[None]):
    cuda_stream, device, enter_result = 0, torch.device("cuda", 0), None

    def record_event(self, event: Any = None) -> Any:
        event = event or torch.cuda.Event()
        event.record()
        return event


class _Event(_Finished):
    """Reads the device's clock, which only modelled kernels advance."""

    _device: Device

    def __init__(self, enable_timing: bool = False, *_: object, **__: object) -> None:
        self._is_timed, self._time = enable_timing, 0.0

    def record(self, stream: object = None) -> None:
        if self._is_timed:
            self._time = self._device.clock = self._device.clock or 0.0

    def elapsed_time(self, end: "_Event") -> float:
        return (end._time - self._time) / 1000
