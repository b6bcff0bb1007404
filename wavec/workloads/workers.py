"""Spreads jobs over any `concurrent.futures.Executor`."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from wavec.driver.identity import identity
from wavec.errors import Error

Job = TypeVar("Job")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10


@contextmanager
def open_executor(processes: int | None = None, scheduler: str | None = None) -> Iterator[Executor]:
    """The Dask cluster at `scheduler`, or else local processes."""
    if scheduler is None:
        # Neither HIP nor the emulator's threads survive a fork.
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(
            processes or len(os.sched_getaffinity(0)), context, start_worker
        ) as executor:
            yield executor
        return
    try:
        from distributed import Client
    except ImportError:
        raise Error("a cluster needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach the Dask scheduler: {error}") from None
    with client:
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]


def run_jobs(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    executor: Executor | None,
    label: str,
    record: Callable[[Job, Result], object],
) -> None:
    """Calls `record` as each job ends, with a progress bar on a terminal. A failure cancels the rest."""
    with ExitStack() as stack:
        executor = executor or stack.enter_context(open_executor())
        progress = stack.enter_context(progress_bar())
        try:
            futures = {executor.submit(_work, identity().digest, function, job): job for job in jobs}
            for future in futures:
                stack.callback(future.cancel)
            for future in progress.track(as_completed(futures), len(jobs), description=label):
                record(futures[future], future.result())
        except BrokenExecutor as error:
            raise Error(f"a worker died: {error}") from error


def progress_bar() -> Progress:
    """It shows only on a terminal."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, disable=not console.is_terminal)


def _work(compiler: str, function: Callable[[Job], Result], job: Job) -> Result:
    if compiler != identity().digest:
        raise Error("a worker has another version of wavec than the process that sent it the job")
    return function(job)


def start_worker() -> None:
    """A worker ends at once on Ctrl-C, and also when its parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
