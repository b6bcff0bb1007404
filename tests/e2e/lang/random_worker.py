"""Runs trials in a child process, so that a crash or a hang is one trial's result."""

import faulthandler
import multiprocessing
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import NamedTuple

TIME_LIMIT = 1800  # seconds, which a trial takes only if it hangs


class Outcome(NamedTuple):
    verdict: str  # "right", "failed", or "refused for ..."
    details: str = ""


class Worker:
    def __init__(self):
        self._start()

    def _start(self):
        self._child = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=500)

    def run(self, seed, shrink=False):
        try:
            return self._child.submit(_outcome, seed, shrink).result()
        except BrokenProcessPool:
            self._start()
            return Outcome("failed", "the process crashed or hung")

    def close(self):
        self._child.shutdown()


def _outcome(seed, shrink):
    from tests.e2e.lang.random_trials import CheckedTrial, Refused

    faulthandler.enable()
    faulthandler.dump_traceback_later(TIME_LIMIT, exit=True)
    trial = CheckedTrial.draw(seed)
    try:
        trial.check()
    except Refused as reason:
        return Outcome(f"refused for {reason}")
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        details = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
        return Outcome("failed", f"{details}\n{trial.shrunk()}" if shrink else details)
    finally:
        faulthandler.cancel_dump_traceback_later()
    return Outcome("right")
