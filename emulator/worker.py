"""The memory in which one thread runs workgroups, one at a time."""

import ctypes
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavec.emulator import layout
from wavec.emulator.executable import Executable
from wavec.emulator.native import run_worker
from wavec.emulator.settings import Triple, WaveTrace

_CACHE_LINE = 64
_PATIENCE = 8  # polls that find nothing new, after which a workgroup lets others run


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + size]


def _lazy_zeros(**sizes: int) -> dict[str, NDArray[np.uint8]]:
    """Mapped, so that only the little of them that a kernel reaches ever takes memory."""
    memory = np.frombuffer(mmap.mmap(-1, sum(sizes.values()), mmap.MAP_PRIVATE), np.uint8)
    return dict(zip(sizes, np.split(memory, np.cumsum(list(sizes.values()))[:-1]), strict=True))


class Worker:
    def __init__(self, executable: Executable, shared: Mapping[str, Any]) -> None:
        """`shared` has the fields of the core's record that all workers of a launch have in common."""
        self._storage = np.zeros(1, layout.WORKER)
        self.record = record = self._storage[0]
        for name, value in shared.items():
            record[name] = value
        count, scratch_bytes = shared["wave_count"], 64 * shared["scratch_bytes"]
        constants = executable.constants.view(np.uint8)
        wave_bytes = layout.CONSTANT_SLOT + -(-len(constants) // _CACHE_LINE) * _CACHE_LINE
        memory = aligned_zeros(count * wave_bytes).reshape(count, wave_bytes)
        memory[:, layout.CONSTANT_SLOT :][:, : len(constants)] = constants
        self.waves = memory[:, : layout.WAVE.itemsize].view(layout.WAVE)[:, 0]
        self._scratch = aligned_zeros(count * scratch_bytes)
        self.waves["worker"], self.waves["number"] = self._storage.ctypes.data, np.arange(count)
        self.waves["scratch"] = self._scratch.ctypes.data + scratch_bytes * np.arange(count)

        self.counts = np.zeros(len(executable.code), np.int64)
        self._warnings = np.zeros(len(executable.code), layout.FINDING)
        log_length = 2 * layout.TURN * executable.variant.traces
        self._entries = np.empty(log_length, np.int64)
        self._accesses = np.empty((log_length, layout.TRACE_ACCESS), np.uint64)
        self._owned: dict[str, NDArray[Any]] = {
            "waves": memory,
            "lds": aligned_zeros(shared["lds_bytes"] + layout.STAGED_BYTES),
            "warnings": self._warnings,
            **_lazy_zeros(
                shadow=8 * layout.SHADOW_PLANES * (shared["lds_bytes"] + 16),
                read_offsets=4 * 64 * layout.PENDING_ACCESSES,
                buckets=4 << layout.LINE_BUCKET_BITS,
                line_uses=layout.LINE_USE.itemsize * layout.LINE_USES,
                logged_reads=layout.LOGGED_READ.itemsize * layout.LOGGED_READS,
                checked_paths=8 * layout.CHECKED_PATHS,
            ),
            "counts": self.counts,
            "accesses": self._accesses,
        }
        for name, array in self._owned.items():
            record[name] = array.ctypes.data
        self.waves["lds"] = record["lds"]
        record["trace"] = self._entries.ctypes.data if executable.variant.traces else 0
        record["wave_bytes"], record["place"], record["granule_shift"] = wave_bytes, -1, 4
        self._logs: list[tuple[NDArray[np.int64], NDArray[np.uint64]]] = []
        self.traces: dict[Triple, list[WaveTrace]] = {}
        self.is_spinning = False  # whether the workgroup was last seen polling memory in vain

    @property
    def has_failed(self) -> bool:
        return bool(self.record["failure"]["fault"])

    @property
    def warnings(self) -> list[np.void]:
        return list(self._warnings[self._warnings["fault"] != 0]) if self.record["warning_count"] else []

    @property
    def unstarted_workgroups(self) -> int:
        """Of the whole launch."""
        started = ctypes.c_int64.from_address(int(self.record["cursor"])).value
        return int(self.record["workgroup_count"]) - started

    def coordinates(self, number: int) -> Triple:
        x, y, z = map(int, np.unravel_index(number, self.record["grid"], order="F"))
        return x, y, z

    def advance(self, spin: bool = False) -> bool:
        """Runs for some milliseconds or, unless `spin`, until it spins. False at the end, or at a fault."""
        record = self.record
        before = record["executed"], record["finished"]
        record["patience"] = layout.BUDGET if spin else _PATIENCE
        run_worker(self._storage.ctypes.data)
        self.is_spinning = bool(record["idle_polls"] >= _PATIENCE)
        if record["trace_length"]:
            logs = (
                self._entries[: record["trace_length"]].copy(),
                self._accesses[: record["access_count"]].copy(),
            )
            self._logs.append(logs)
            record["trace_length"] = record["access_count"] = 0
        if self._logs and record["place"] < 0:
            self.traces[self.coordinates(record["workgroup"])] = self._take_traces()
        return not self.has_failed and before != (record["executed"], record["finished"])

    def _take_traces(self) -> list[WaveTrace]:
        """What each wave has executed since the last call."""
        entries, accesses = (np.concatenate(parts) for parts in zip(*self._logs, strict=True))
        self._logs = []
        traces = []
        for wave in range(len(self.waves)):
            own = accesses[accesses[:, 0] == wave]
            executed = (entries[entries & 15 == wave] >> 4).astype(np.int32)
            traces.append(WaveTrace(executed, own[:, 3:], own[:, 1], own[:, 2]))
        return traces
