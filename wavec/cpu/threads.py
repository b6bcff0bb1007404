"""Running tiles on as many threads as NumPy's BLAS would use."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

CHUNK_ELEMENTS = 64 * 1024

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Team:
    """The helper threads. They serve one op at a time, because the limit on BLAS is the whole process's."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="wavec-cpu")


_team = _Team()
_in_task = ContextVar("wavec.in_task", default=False)


def thread_count() -> int:
    """Follows `OMP_NUM_THREADS` and `threadpoolctl.threadpool_limits`."""
    with _team.lock:
        return max((library.num_threads for library in _blas().lib_controllers), default=1)


def parallel_map(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`function` of each task. The calling thread works too, and the first failure is raised.

    A call within a task runs in that task's thread, since the others are taken.
    """
    results: dict[int, Result] = {}
    waiting = iter(range(len(tasks)))

    def work() -> None:
        token = _in_task.set(True)
        try:
            with np.errstate(all="ignore"):  # infinities and NaNs are results, as on a GPU
                for index in waiting:
                    results[index] = function(tasks[index])
        finally:
            _in_task.reset(token)
            for _ in waiting:  # after a failure, leave nothing for the others to start
                pass

    helpers = min(thread_count(), len(tasks)) - 1 if len(tasks) > 1 and not _in_task.get() else 0
    if helpers:
        with _team.lock, _blas().limit(limits=1):
            futures = [_team.pool.submit(work) for _ in range(helpers)]
            try:
                work()
            finally:
                wait(futures)
        for future in futures:
            future.result()
    else:
        work()
    return [results[index] for index in range(len(tasks))]


def slices(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def row_chunks(matrix: NDArray[Any], elements: int = CHUNK_ELEMENTS) -> list[slice]:
    """Runs of rows that, by default, stay in the cache from one NumPy call to the next."""
    return slices(0, len(matrix), max(elements // max(matrix.shape[1], 1), 1))
