"""Runs functions in a child process, so that a crash or a hang is one call's result."""

import fcntl
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from wavec.workloads.workers import start_worker

HOST_SECONDS = 1800  # which compiling, emulating or waiting for the GPU takes only if it hangs
_SECONDS_TO_DIE = 10  # a process may be stuck in the driver for good

_parent: Connection | None = None  # in a child


class Lost(Exception):
    """The child hung, or died, as it does when the HIP runtime meets a memory fault."""

    def __init__(self, message: str, has_hung: bool, was_alone: bool) -> None:
        super().__init__(message)
        self.has_hung, self.was_alone = has_hung, was_alone


class Worker:
    """The child starts at the first call, and again after `close`, a crash or a hang."""

    def __init__(self) -> None:
        self._child: tuple[Any, Connection] | None = None

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function` must catch its own exceptions: one that escapes ends the child."""
        if self._child is None:
            context = multiprocessing.get_context("spawn")  # neither HIP nor the emulator survives a fork
            ours, theirs = context.Pipe()
            self._child = context.Process(target=_serve, args=(theirs,), daemon=True), ours
            self._child[0].start()
            theirs.close()
        (process, pipe), seconds = self._child, None
        try:
            pipe.send((function, args))
            while pipe.poll(seconds or HOST_SECONDS):
                kind, value = pipe.recv()
                if kind == "result":
                    return value
                seconds = value
        except (EOFError, OSError):
            process.join(_SECONDS_TO_DIE)
            self.close()
            code = process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise Lost(f"the process ended: {cause}", False, seconds is not None) from None
        self.close()
        raise Lost(f"it had not ended after {seconds or HOST_SECONDS:g} seconds", True, seconds is not None)

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child[0].kill()
            child[0].join(_SECONDS_TO_DIE)


@contextmanager
def alone(lock: str, seconds: float) -> Iterator[None]:
    """In a child: waits until no other holds the file `lock`, and may then take this long."""
    assert _parent
    with open(lock, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # which a process that is killed gives up
        _parent.send(("limit", seconds))
        try:
            yield
        finally:
            _parent.send(("limit", None))


def _serve(pipe: Connection) -> None:
    global _parent
    _parent = pipe
    start_worker()
    with suppress(EOFError):
        while True:
            function, args = pipe.recv()
            pipe.send(("result", function(*args)))
