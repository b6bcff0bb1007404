"""A launch whose checks are done, and the choice of where it runs."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from wavec import debug
from wavec.errors import LaunchError
from wavec.runtime.arrays import Array, describe, is_torch_tensor
from wavec.runtime.binary import Binary
from wavec.runtime.codeobject import Triple
from wavec.runtime.geometry import Geometry
from wavec.runtime.hip import devices
from wavec.runtime.hip.dispatch import Dispatch
from wavec.runtime.hip.staging import Staging
from wavec.runtime.packing import Packer, packer_for, raw_packer
from wavec.runtime.parameters import forbidden_overlaps
from wavec.runtime.selection import Selection, current
from wavec.runtime.streams import current_stream
from wavec.runtime.torch_internals import mark_written

if TYPE_CHECKING:
    from wavec.emulator.settings import Region, WaveTrace


class Report(NamedTuple):
    """All but `backend` are the emulator's, and empty on a GPU."""

    backend: str
    instructions: int = 0  # wave instructions executed
    opcodes: Mapping[str, int] = MappingProxyType({})
    traces: Mapping[Triple, list["WaveTrace"]] = MappingProxyType({})

    def __repr__(self) -> str:
        """Short, since a notebook shows it after each launch."""
        return f"Report(backend={self.backend!r}, instructions={self.instructions})"


_ON_HIP = Report("hip")

# Sees each launch that is bound for the emulator, and says whether to run it. The profiler sets it.
observer: ContextVar[Callable[["Launch"], bool] | None] = ContextVar("wavec.observer", default=None)


class Launch:
    """Runs any number of times, also on other arrays of the same shapes, strides and alignment.

    `names` and `values` have an entry for each argument that is not None: an array's address, or a number.
    """

    def __init__(
        self, binary: Binary, arguments: Mapping[str, object], geometry: Geometry, raw: bytes | None = None
    ) -> None:
        """With `raw`, that is the argument block, and `arguments` are the arrays that it points into."""
        self.binary = binary
        self.kernel = binary.kernel
        self.geometry = geometry
        self.grid, self.block, self.lds_bytes = geometry
        given = {name: value for name, value in arguments.items() if value is not None}
        if binary.debug_buffer and raw is None:
            given[binary.debug_buffer.name] = describe(debug.new_buffer())
        self.names = tuple(given)
        self.values = tuple(value.address if isinstance(value, Array) else value for value in given.values())
        self.arrays = {i: value for i, value in enumerate(given.values()) if isinstance(value, Array)}
        constant = {p.name for p in binary.parameters if p.slot.is_const} if raw is None else ()
        self.written = frozenset(i for i in self.arrays if self.names[i] not in constant)
        self._written_tensors = [*filter(is_torch_tensor, (self.arrays[i].owner for i in self.written))]
        self.device = self._only_device()
        self.on_device = bool(self.arrays) and all(a.device is not None for a in self.arrays.values())
        self._is_raw = raw is not None
        self._packer = (
            self._checked(given) if raw is None else raw_packer(self.kernel, raw, self.names, geometry)
        )
        self._dispatches: dict[int, Dispatch] = {}
        self.kernarg()  # refuses a number that does not fit

    def kernarg(self) -> bytes:
        """The packed argument block."""
        return self._packer.pack(self.values)

    def regions(self) -> list["Region"]:
        """The memory that the kernel may touch."""
        from wavec.emulator.settings import Region

        return [
            Region(array.span.start, len(array.span), self.names[i], array.writable and i in self.written)
            for i, array in self.arrays.items()
        ]

    def run(
        self,
        values: Sequence[Any] | None = None,
        selection: Selection | None = None,
        stream: int | None = None,
    ) -> Report:
        """On device arrays this only enqueues the kernel. Host arrays hold the result when it returns."""
        if values is None:
            values = self.values
            mark_written(self._written_tensors)
        selection = selection or current()
        if self.on_device and selection.backend in (None, "hip"):
            self._own_dispatch.enqueue(values, stream)
            return _ON_HIP
        if self.binary.debug_buffer is None or self._is_raw:
            return self._with_values(values)._run_from_host(selection, stream)
        buffer = debug.new_buffer()
        try:
            return self._with_values([*values[:-1], buffer.ctypes.data])._run_from_host(selection, stream)
        finally:  # what was printed before a fault matters most
            debug.report(self.binary.debug_buffer.name, buffer)

    def gpu(self, backend: str | None) -> int | None:
        """The GPU to run on, or None for the emulator."""
        if self.device is not None and backend == "emulator":
            raise LaunchError(f"the emulator needs arrays in host memory, but one is on GPU {self.device}")
        if self.device is not None and backend in (None, "hip"):
            return self.device
        return devices.for_backend(backend, self.kernel.target, f"launch {self.kernel.name}")

    def dispatch(self, device: int) -> Dispatch:
        if device not in self._dispatches:
            self._dispatches[device] = Dispatch(self.kernel, self.geometry, self._packer, device)
        return self._dispatches[device]

    def host_arrays(self) -> list[tuple[Array, bool]]:
        """The arrays that a GPU needs copies of, and whether the kernel may write each."""
        arrays = [(a, i in self.written) for i, a in self.arrays.items() if a.device is None]
        if arrays and self._is_raw:
            raise LaunchError("a packed argument block holds host addresses, which only the emulator can use")
        return arrays

    def staged_values(self, staging: Staging) -> list[Any]:
        copies = {i: staging.address(array) for i, array in self.arrays.items() if array.device is None}
        return [copies.get(i, value) for i, value in enumerate(self.values)]

    @cached_property
    def _own_dispatch(self) -> Dispatch:
        assert self.device is not None
        return self.dispatch(self.device)

    def _run_from_host(self, selection: Selection, stream: int | None) -> Report:
        if (device := self.gpu(selection.backend)) is None:
            return self._emulate(selection)
        dispatch = self.dispatch(device)
        if 0 not in self.grid:
            stream = current_stream(device) if stream is None else stream
            with Staging(self.host_arrays(), device, stream) as staging:
                dispatch.enqueue(self.staged_values(staging), stream)
                staging.copy_back()
        return _ON_HIP

    def _emulate(self, selection: Selection) -> Report:
        observe = observer.get()
        if 0 in self.grid or (observe and not observe(self)):
            return Report("emulator")
        from wavec.emulator.launch import launch

        settings = selection.emulator_settings()
        report = launch(self.kernel, self.kernarg(), self.regions(), *self.geometry, settings)
        return Report("emulator", report.instructions, report.opcodes, report.traces)

    def _with_values(self, values: Sequence[Any]) -> "Launch":
        launch = copy.copy(self)
        launch.values = tuple(values)
        launch.arrays = {i: array._replace(address=values[i]) for i, array in self.arrays.items()}
        return launch

    def _only_device(self) -> int | None:
        found = {a.device: self.names[i] for i, a in self.arrays.items() if a.device is not None}
        if len(found) > 1:
            places = " and ".join(f"{name} is on GPU {device}" for device, name in found.items())
            raise LaunchError(f"the arrays of {self.kernel.name} must share one GPU, but {places}")
        return next(iter(found), None)

    def _checked(self, given: Mapping[str, object]) -> Packer:
        parameters = [*self.binary.parameters, *filter(None, [self.binary.debug_buffer])]
        if absent := set(given).difference(parameter.name for parameter in parameters):
            raise LaunchError(f"{self.kernel.name} was compiled without {', '.join(sorted(absent))}")
        packer = packer_for(self.kernel, parameters, given, self.geometry)
        if pair := next(forbidden_overlaps(parameters, given), None):
            raise LaunchError(
                f"{' and '.join(pair)} share memory, but {self.kernel.name} was compiled for separate arrays"
            )
        return packer
