"""Triton's HIP driver, with the emulator in place of the HIP runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from triton.backends.amd.driver import HIPDriver
from triton.compiler.compiler import CompiledKernel, max_shared_mem
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from wavec.integrations.triton.device import Device
from wavec.integrations.triton.launcher import Launcher
from wavec.integrations.triton.patching import replaced
from wavec.runtime.binary import Binary
from wavec.runtime.codeobject import MAX_BLOCK_THREADS, CodeObject
from wavec.targets import WAVE_SIZE

REGISTERS_OF_A_COMPUTE_UNIT = 65_536  # as HIP reports them
THREADS_OF_A_COMPUTE_UNIT = 2048
_MEMORY_BUS_BITS = 8192


class _Utilities:
    def __init__(self, device: Device) -> None:
        self._device = device

    def get_device_properties(self, _: object) -> dict[str, Any]:
        hardware = self._device.hardware
        return {
            "arch": self._device.target,
            "warpSize": WAVE_SIZE,
            "max_shared_mem": hardware.lds_bytes,
            "max_num_regs": REGISTERS_OF_A_COMPUTE_UNIT,
            "max_threads_per_sm": THREADS_OF_A_COMPUTE_UNIT,
            "multiprocessor_count": hardware.compute_units,
            "sm_clock_rate": round(hardware.gigahertz * 1e6),
            "mem_clock_rate": round(hardware.hbm_terabytes * 1e9 / (2 * _MEMORY_BUS_BITS / 8)),
            "mem_bus_width": _MEMORY_BUS_BITS,
            "cooperativeLaunch": 1,
        }

    def load_binary(self, name: str, data: bytes, *_: object) -> tuple[Binary, Binary, int, int, int]:
        """The module, the function, its registers, its spilled registers and its largest block."""
        kernel = CodeObject(data, name).kernel(name)
        binary, registers = Binary(kernel), kernel.metadata.get(".vgpr_count", 0)
        return binary, binary, registers, kernel.scratch_bytes // 4, MAX_BLOCK_THREADS


class _Driver(HIPDriver):  # type: ignore[misc]
    def __init__(self, device: Device) -> None:
        self.utils = _Utilities(device)
        self.launcher_cls = Launcher
        self.emulated = device

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: object) -> None:
        torch.cuda.set_device(device)

    def get_device_capability(self, device: object = None) -> Any:
        return torch.cuda.get_device_capability(device)

    def get_current_stream(self, _: object = None) -> int:
        return 0

    def get_empty_cache_for_benchmark(self) -> Any:
        return torch.empty(0)


@contextmanager
def installed(device: Device, autotune: bool) -> Iterator[None]:
    emulated, load = _Driver(device), CompiledKernel._init_handles

    def load_for_good(kernel: Any) -> None:
        """A kernel may outlive the block, and must then not ask another driver to unload it."""
        if kernel.module is None:
            try:
                load(kernel)
            finally:
                kernel._module_pid = None

    with (
        replaced(driver, _active=emulated, _default=emulated),
        replaced(CompiledKernel, _init_handles=load_for_good),
        replaced(JITFunction, device_caches=_cache_of(device.target, "device_caches")),
        replaced(Autotuner, cache=_cache_of(device.target + "_untuned" * (not autotune), "cache")),
    ):
        max_shared_mem.cache_clear()
        try:
            yield
        finally:
            max_shared_mem.cache_clear()


def _cache_of(target: str, name: str) -> property:
    """Hides each instance's dictionary `name` behind one for this target.

    Triton keys compiled kernels by the device's number, and tuning results by no device at all.
    """
    own_name = f"_{name}_for_emulated_{target}"

    def read(owner: object) -> Any:
        if own_name not in vars(owner):
            vars(owner)[own_name] = _emptied(vars(owner)[name])
        return vars(owner)[own_name]

    def write(owner: object, value: Any) -> None:
        vars(owner).setdefault(name, _emptied(value))
        vars(owner)[own_name] = value

    return property(read, write)


def _emptied(cache: Any) -> Any:
    """Keeps the factory of a `defaultdict`."""
    empty = cache.copy()
    empty.clear()
    return empty
