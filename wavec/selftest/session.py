"""Runs checks in workers, and keeps going whatever happens to one."""

import queue
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

from wavec.runtime.hip.devices import Device
from wavec.selftest.checks import Check, Gpu, Result
from wavec.selftest.isolation import Lost, Worker
from wavec.selftest.kernels import library_checks, random_checks
from wavec.selftest.probes import probe_checks
from wavec.selftest.timings import cycle_checks, timing_checks
from wavec.usage import UsageError

_MOST_HANGS_IN_A_ROW = 5  # the GPU has then not recovered


def chosen_checks(target: str, random_kernels: int, patterns: Sequence[str]) -> list[Check]:
    """A pattern is a section, or a shell pattern of names."""
    checks = [
        *probe_checks(target),
        *library_checks(target),
        *random_checks(random_kernels),
        *cycle_checks(target),
        *timing_checks(target),
    ]

    def matches(check: Check, pattern: str) -> bool:
        return fnmatchcase(check.name, pattern) or check.name.startswith(f"{pattern}/")

    for pattern in patterns:
        if not any(matches(check, pattern) for check in checks):
            sections = ", ".join(dict.fromkeys(check.name.partition("/")[0] for check in checks))
            raise UsageError(f"no check matches {pattern!r}; the sections are {sections}")
    return [check for check in checks if not patterns or any(matches(check, each) for each in patterns)]


class Session:
    def __init__(self, device: Device, seconds: float, record: Callable[[Check, Result], None]) -> None:
        """`record` gets each result, in one thread at a time."""
        self._device, self._seconds, self._record = device, seconds, record
        self._waiting: queue.SimpleQueue[Check | None] = queue.SimpleQueue()
        self._recording = threading.Lock()
        self._incidents = self._hangs_in_a_row = 0
        self._is_over = False

    def run(self, checks: Sequence[Check], jobs: int) -> None:
        workers = [Worker() for _ in range(min(jobs, len(checks)))]
        for item in [*checks, *[None] * len(workers)]:
            self._waiting.put(item)
        with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(len(workers)) as threads:
            gpu = Gpu(self._device, lock.name, self._seconds)
            try:
                for future in [threads.submit(self._work, worker, gpu) for worker in workers]:
                    future.result()
            finally:  # as after Ctrl-C
                self._is_over = True
                for worker in workers:
                    worker.close()

    def _work(self, worker: Worker, gpu: Gpu) -> None:
        seen = 0  # incidents before this worker's process started
        while (check := self._waiting.get()) and self._hangs_in_a_row < _MOST_HANGS_IN_A_ROW:
            result = self._attempt(worker, check, gpu)
            # Recovering from another's fault may have reset the GPU under this process.
            while _is_incident(result) and seen != self._incidents and not self._is_over:
                seen, result = self._incidents, self._attempt(worker, check, gpu)
            if self._is_over:
                return
            with self._recording:
                self._hangs_in_a_row = self._hangs_in_a_row + 1 if result["status"] == "hang" else 0
                if _is_incident(result):
                    seen = self._incidents = self._incidents + 1
                self._record(check, _as_observation(result) if check.is_observation else result)

    def _attempt(self, worker: Worker, check: Check, gpu: Gpu) -> Result:
        try:
            result: Result = worker.call(check.run, gpu)
        except Lost as lost:
            status = "error" if not lost.was_alone else "hang" if lost.has_hung else "fault"
            result = {"status": status, "detail": str(lost)}
        if _is_incident(result):
            worker.close()  # HIP's errors are sticky
        return result


def _is_incident(result: Result) -> bool:
    return result["status"] in ("fault", "hang")


def _as_observation(result: Result) -> Result:
    status = {"passed": "as assumed", "wrong": "differs"}
    return result | {"status": status.get(result["status"], result["status"])}
