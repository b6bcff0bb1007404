"""Loads kernels onto a GPU and enqueues them. `enqueue` is the whole host cost of a repeated launch."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

from wavec.errors import LaunchError
from wavec.runtime.codeobject import Kernel
from wavec.runtime.geometry import Geometry
from wavec.runtime.hip import devices
from wavec.runtime.hip.api import bindings, call, failure
from wavec.runtime.packing import Packer
from wavec.runtime.streams import current_stream

_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3  # HIP_LAUNCH_PARAM_*

# Modules stay loaded for good: a stream or a captured graph may still refer to one.
_functions: dict[tuple[int, bytes, str], object] = {}
_loading = threading.Lock()


class _Block(threading.local):
    """One thread's argument buffer, and the `extra` array that hands it to HIP, which copies it at once."""

    def __init__(self, size: int) -> None:
        from rocm.bindings._hip_helpers import HipModuleLaunchKernel_extra

        buffer = ctypes.create_string_buffer(size)
        self._size = ctypes.c_size_t(size)
        self._extra = (ctypes.c_void_p * 5)(
            _BUFFER_POINTER, ctypes.addressof(buffer), _BUFFER_SIZE, ctypes.addressof(self._size), _END
        )
        # Given the bare address, hip-python would make this wrapper at every launch.
        self.buffer_and_extra = memoryview(buffer), HipModuleLaunchKernel_extra(ctypes.addressof(self._extra))


class Dispatch:
    """One kernel with its geometry, on one GPU."""

    def __init__(self, kernel: Kernel, geometry: Geometry, packer: Packer, device: int) -> None:
        found = devices.device(device).target
        if found != kernel.target:
            raise LaunchError(
                f"{kernel.name} was compiled for {kernel.target}, but GPU {device} is a {found}"
            )
        self._device = device
        self._is_empty = 0 in geometry.grid
        self._only_device = len(devices.installed()) == 1
        self._pack_into = packer.pack_into
        self._block = _Block(packer.size)
        self._hip = bindings()
        function = None if self._is_empty else _function(kernel, device)
        self._configuration = (function, *geometry.grid, *geometry.block, geometry.lds_bytes)

    def enqueue(self, values: Sequence[Any], stream: int | None) -> None:
        buffer, extra = self._block.buffer_and_extra
        self._pack_into(buffer, values)
        if self._is_empty:
            return
        if stream is None:
            stream = current_stream(self._device)
        try:
            if self._only_device or self._current_device() == self._device:
                (status,) = self._hip.hipModuleLaunchKernel(*self._configuration, stream, None, extra)
            else:
                with devices.selected(self._device):
                    (status,) = self._hip.hipModuleLaunchKernel(*self._configuration, stream, None, extra)
        except (RuntimeError, ValueError) as error:
            raise failure("hipModuleLaunchKernel", error) from error
        if status:
            raise failure("hipModuleLaunchKernel", status.name)

    def _current_device(self) -> int:
        status, device = self._hip.hipGetDevice()
        if status:
            raise failure("hipGetDevice", status.name)
        return device  # type: ignore[no-any-return]


def _function(kernel: Kernel, device: int) -> object:
    key = device, kernel.code_object.data, kernel.name
    with _loading:
        if key not in _functions:
            with devices.selected(device):
                module = call("hipModuleLoadData", kernel.code_object.data)
                try:
                    _functions[key] = call("hipModuleGetFunction", module, kernel.name.encode())
                except LaunchError:
                    call("hipModuleUnload", module)
                    raise
        return _functions[key]
