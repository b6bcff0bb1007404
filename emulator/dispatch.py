"""Shares a launch's workgroups among threads, and keeps those that wait for each other going."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

from wavec.emulator.worker import Worker

_QUIET_SECONDS = 2.0
_NAP_SECONDS = 0.002


class Dispatcher:
    """A worker runs one workgroup at a time. A thread has one worker, and more while all of its own spin."""

    def __init__(
        self,
        new_worker: Callable[[], Worker],
        workgroups: int,
        resident_limit: int,
        serve: Callable[[], bool],
    ) -> None:
        """`serve` answers the waves that wait for the host, and says whether there were any."""
        self._serve = serve
        self._new_worker = new_worker
        self._workgroups = workgroups
        self._resident_limit = min(resident_limit, workgroups)
        self._stop = threading.Event()
        self._hiring = threading.Lock()
        self._stalled: set[Worker] = set()  # those that have polled in vain since any worker got anywhere
        self._retired: set[Worker] = set()
        self.workers = [new_worker()]

    def run(self, threads: int, title: str | None) -> None:
        """Ends early at a fault. With a `title`, a long launch shows a bar on a terminal."""
        # A small launch is over before threads would have started.
        first = self.workers[0]
        if not first.advance() or first.record["finished"] == self._workgroups:
            return
        self._hire(threads - 1)
        crews = [[worker] for worker in self.workers]
        with ThreadPoolExecutor(len(crews)) as pool:
            try:
                futures = [pool.submit(self._work, crew) for crew in crews]
                if wait(futures, _QUIET_SECONDS).not_done:
                    with self._progress(title) as show:
                        while wait(futures, 0.2).not_done:
                            show()
                for future in futures:
                    future.result()
            finally:
                self._stop.set()

    def _hire(self, count: int) -> list[Worker]:
        with self._hiring:
            room = min(self._resident_limit - len(self.workers), self.workers[0].unstarted_workgroups)
            hired = [self._new_worker() for _ in range(min(count, room))]
            self.workers = self.workers + hired
        return hired

    def _work(self, crew: list[Worker]) -> None:
        while crew := [worker for worker in crew if self._advance(worker)]:
            if self._serve() or not all(worker.is_spinning for worker in crew):
                continue
            if hired := self._hire(len(crew)):
                crew += hired
            elif set(self.workers) - self._retired <= self._stalled:  # read last, as it changes first
                self._advance(crew[0], spin=True)  # if this is a deadlock, it soon reaches `max_instructions`
            elif self._stalled.issuperset(crew):
                self._stop.wait(_NAP_SECONDS)  # spinning on would count against that limit

    def _advance(self, worker: Worker, spin: bool = False) -> bool:
        stalled = self._stalled
        going = not self._stop.is_set() and worker.advance(spin)
        if worker.is_spinning and not worker.record["news"]:
            stalled.add(worker)
        else:
            self._stalled = set()
        if not going:
            self._retired.add(worker)
        if worker.has_failed:
            self._stop.set()
        return going

    @contextmanager
    def _progress(self, title: str | None) -> Iterator[Callable[[], None]]:
        if title is None or not sys.stderr.isatty():
            yield lambda: None
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as progress:
            task = progress.add_task(escape(title), total=self._workgroups)
            yield lambda: progress.update(task, completed=sum(w.record["finished"] for w in self.workers))
