"""What the stand-in's calls do. It is as strict as HIP's documentation allows.

A launch runs on the emulator, but only when something waits for its stream, and it may touch only memory that
was allocated on its own GPU.
"""

import ctypes
import itertools
import struct
import threading
from collections import defaultdict

import numpy as np
from rocm.bindings.hip import hipError_t as Status
from rocm.bindings.hip import hipMemcpyKind

from wavec.emulator.settings import Region
from wavec.errors import KernelFault
from wavec.runtime.codeobject import CodeObject

_PROPERTIES_BYTES = 1472
_PROPERTY_OFFSETS = {"name": 0, "memory": 288, "clock": 348, "compute_units": 388, "architecture": 1160}
_ILLEGAL_IN_CAPTURE = ("hipMalloc", "hipFree", "hipMemcpyWithStream", "hipStreamSynchronize")
INSTRUCTIONS_PER_MICROSECOND = 10


class Refusal(Exception):
    pass


def require(condition, status):
    if not condition:
        raise Refusal(status)


class _Thread(threading.local):
    device = 0
    last_error = Status.hipSuccess


class Runtime:
    def __init__(self, architectures):
        self.architectures = architectures
        self.version = 70_200_000
        self.thread = _Thread()
        self.calls = []
        self.fail_at = None  # the index in `calls` of the one that fails
        self.crashes = []
        self.allocations, self.modules, self.functions, self.events, self.streams = {}, {}, {}, {}, {}
        self.queues = defaultdict(list)  # by GPU and stream
        self.captured = None  # the launches of a graph, while one is being captured
        self._milliseconds = 0.0
        self._handles = itertools.count(0x1000, 0x10)
        self._lock = threading.RLock()

    def handle(self, name, arguments):
        with self._lock:
            if name == "hipGetLastError":
                status, self.thread.last_error = self.thread.last_error, Status.hipSuccess
                return status
            self.calls.append(name)
            try:
                require(len(self.calls) - 1 != self.fail_at, Status.hipErrorUnknown)
                illegal = self.captured is not None and name in _ILLEGAL_IN_CAPTURE
                require(not illegal, Status.hipErrorStreamCaptureUnsupported)
                getattr(self, name)(*arguments)
                return Status.hipSuccess
            except Refusal as refusal:
                self.thread.last_error = refusal.args[0]
            except KernelFault:
                self.thread.last_error = Status.hipErrorIllegalAddress
            except Exception as crash:
                self.crashes.append(crash)
                self.thread.last_error = Status.hipErrorUnknown
            return self.thread.last_error

    def launch(self, *arguments):
        from wavec.emulator.launch import launch

        return launch(*arguments)

    # What a test does in place of torch.

    def upload(self, array, device=0):
        """A NumPy view of a copy in device memory."""
        memory = self._allocate(array.nbytes, device).view(array.dtype).reshape(array.shape)
        memory[...] = array
        return memory

    def new_stream(self, device=0):
        return self._register(self.streams, device)

    def synchronize(self):
        with self._lock:
            for key in list(self.queues):
                self._drain(key)

    # HIP's functions.

    def hipRuntimeGetVersion(self, version):
        ctypes.c_int.from_address(version).value = self.version

    def hipGetDeviceCount(self, count):
        require(self.architectures, Status.hipErrorNoDevice)
        ctypes.c_int.from_address(count).value = len(self.architectures)

    def hipGetDevicePropertiesR0600(self, address, device):
        fields = {
            "name": b"Stand-in",
            "memory": struct.pack("<Q", 1 << 36),
            "clock": struct.pack("<i", 2_100_000),
            "compute_units": struct.pack("<i", 304),
            "architecture": self.architectures[device].encode(),
        }
        ctypes.memset(address, 0, _PROPERTIES_BYTES)
        for name, data in fields.items():
            ctypes.memmove(address + _PROPERTY_OFFSETS[name], data, len(data))

    def hipGetDevice(self, device):
        ctypes.c_int.from_address(device).value = self.thread.device

    def hipSetDevice(self, device):
        require(device < len(self.architectures), Status.hipErrorInvalidDevice)
        self.thread.device = device

    def hipMalloc(self, result, size):
        ctypes.c_uint64.from_address(result).value = self._allocate(size, self.thread.device).ctypes.data

    def hipFree(self, address):
        require(address in self.allocations, Status.hipErrorInvalidValue)
        self.synchronize()
        del self.allocations[address]

    def hipMemcpyWithStream(self, to, source, size, kind, stream):
        on_device = {hipMemcpyKind.hipMemcpyHostToDevice: to, hipMemcpyKind.hipMemcpyDeviceToHost: source}[
            kind
        ]
        key = self._queue(stream)
        inside = (0 <= on_device - each.address <= each.size - size for each in self._regions(key[0]))
        require(any(inside), Status.hipErrorInvalidValue)
        self._drain(key)
        ctypes.memmove(to, source, size)

    def hipStreamSynchronize(self, stream):
        self._drain(self._queue(stream))

    def hipModuleLoadData(self, result, image):
        table, entry_size, entries = struct.unpack("<40xQ10xHH2x", ctypes.string_at(image, 64))
        code_object = CodeObject(ctypes.string_at(image, table + entry_size * entries))
        device = self.thread.device
        require(self.architectures[device].startswith(code_object.target), Status.hipErrorNoBinaryForGpu)
        ctypes.c_uint64.from_address(result).value = self._register(self.modules, (device, code_object))

    def hipModuleUnload(self, module):
        del self.modules[module]

    def hipModuleGetFunction(self, result, module, name):
        device, code_object = self.modules[module]
        kernel = code_object.kernels.get(ctypes.string_at(name).decode())
        require(kernel, Status.hipErrorNotFound)
        ctypes.c_uint64.from_address(result).value = self._register(self.functions, (device, kernel))

    def hipModuleLaunchKernel(self, function, gx, gy, gz, bx, by, bz, lds, stream, parameters, extra):
        require(function in self.functions, Status.hipErrorInvalidHandle)
        device, kernel = self.functions[function]
        key = self._queue(stream)
        require(key[0] == device == self.thread.device, Status.hipErrorInvalidDevice)
        require(0 not in (gx, gy, gz, bx, by, bz) and not parameters, Status.hipErrorInvalidValue)
        first, buffer, second, size, end = (ctypes.c_uint64 * 5).from_address(extra)
        require((first, second, end) == (1, 2, 3), Status.hipErrorInvalidValue)
        block = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)

        def run():
            report = self.launch(kernel, block, self._regions(device), (gx, gy, gz), (bx, by, bz), lds)
            self._milliseconds += report.instructions / INSTRUCTIONS_PER_MICROSECOND / 1000

        (self.queues[key] if self.captured is None else self.captured).append(run)

    def hipEventCreate(self, result):
        ctypes.c_uint64.from_address(result).value = self._register(self.events, None)

    def hipEventDestroy(self, event):
        del self.events[event]

    def hipEventRecord(self, event, stream):
        self.queues[self._queue(stream)].append(lambda: self._stamp(event))

    def hipEventSynchronize(self, event):
        self.synchronize()

    def hipEventElapsedTime(self, result, start, stop):
        require(None not in (self.events[start], self.events[stop]), Status.hipErrorNotReady)
        ctypes.c_float.from_address(result).value = self.events[stop] - self.events[start]

    def _stamp(self, event):
        if event in self.events:
            self.events[event] = self._milliseconds

    def _register(self, table, value):
        table[handle := next(self._handles)] = value
        return handle

    def _allocate(self, size, device):
        memory = np.full(size + 256, 0xCD, np.uint8)
        memory = memory[-memory.ctypes.data % 256 :][:size]
        self.allocations[memory.ctypes.data] = device, memory
        return memory

    def _regions(self, device):
        return [
            Region(address, len(memory)) for address, (at, memory) in self.allocations.items() if at == device
        ]

    def _queue(self, stream):
        require(not stream or stream in self.streams, Status.hipErrorInvalidHandle)
        return self.streams.get(stream, self.thread.device), stream

    def _drain(self, key):
        for work in self.queues.pop(key, ()):
            work()
