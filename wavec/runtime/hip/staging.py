"""Copies host arrays to a GPU and back."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from wavec.errors import LaunchError
from wavec.lazy import np
from wavec.runtime.arrays import Array, as_numpy, overlap
from wavec.runtime.hip import devices
from wavec.runtime.hip.api import bindings, call

_ALIGNMENT = 256  # of hipMalloc. A copy keeps its address modulo this, and so its class.


class Staging:
    """Arrays that overlap on the host share one copy, so the kernel sees them overlap just the same."""

    def __init__(self, arrays: Sequence[tuple[Array, bool]], device: int, stream: int) -> None:
        """Each array comes with whether the kernel may write it."""
        self._spans = _merged(array.span for array, _ in arrays)
        self._written = {array._replace(owner=None) for array, written in arrays if written and array.span}
        self._device = device
        self._stream = stream
        self._copies: dict[range, int] = {}  # the address of each span's copy

    def __enter__(self) -> "Staging":
        with ExitStack() as cleanup:
            cleanup.enter_context(devices.selected(self._device))
            for span in self._spans:
                lead = span.start % _ALIGNMENT
                memory = int(call("hipMalloc", lead + len(span)))
                cleanup.callback(call, "hipFree", memory)  # which waits for the work that uses it
                self._copies[span] = memory + lead
                self._transfer(memory + lead, span.start, len(span), "hipMemcpyHostToDevice")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def address(self, array: Array) -> int:
        """Where the array's copy is. An empty array has none."""
        start = array.span.start
        found = (copy + array.address - span.start for span, copy in self._copies.items() if start in span)
        return next(found, 0)

    def copy_back(self) -> None:
        """Waits for the stream, and updates the elements of the written arrays but not the gaps between."""
        call("hipStreamSynchronize", self._stream)
        for array in self._written:
            span, view = array.span, as_numpy(array).view(f"V{array.itemsize}")
            source = self.address(array) - array.address + span.start
            if array.writable and (view.flags.c_contiguous or view.flags.f_contiguous):
                self._transfer(span.start, source, len(span), "hipMemcpyDeviceToHost")
                continue
            buffer = np.empty(len(span), np.uint8)
            self._transfer(buffer.ctypes.data, source, len(span), "hipMemcpyDeviceToHost")
            result = np.ndarray(array.shape, view.dtype, buffer, array.address - span.start, array.strides)
            if array.writable:
                view[...] = result
            elif not self._shares_a_writable_copy(array) and result.tobytes() != view.tobytes():
                raise LaunchError("the kernel wrote to an array that is read-only")

    def _shares_a_writable_copy(self, array: Array) -> bool:
        return any(other.writable and overlap(array, other) for other in self._written)

    def _transfer(self, destination: int, source: int, size: int, kind: str) -> None:
        """Returns once the bytes have arrived."""
        call("hipMemcpyWithStream", destination, source, size, bindings().hipMemcpyKind[kind], self._stream)


def _merged(spans: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if merged and span.start < merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged
