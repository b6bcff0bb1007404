"""Runs trials in a child process, so that a crash or a hang is one trial's result."""

import faulthandler
import traceback
from typing import NamedTuple

from wavec.selftest import isolation

_TRIALS_IN_A_PROCESS = 500


class Outcome(NamedTuple):
    verdict: str  # "right", "failed", or "refused for ..."
    details: str = ""


class Worker(isolation.Worker):
    trials = 0

    def run(self, seed, shrink=False):
        self.trials += 1
        if self.trials % _TRIALS_IN_A_PROCESS == 0:
            self.close()
        try:
            return self.call(_outcome, seed, shrink)
        except isolation.Lost as error:
            return Outcome("failed", str(error))


def _outcome(seed, shrink):
    from tests.e2e.lang.random_trials import CheckedTrial, Refused

    faulthandler.enable()
    trial = CheckedTrial.draw(seed)
    try:
        trial.check()
    except Refused as reason:
        return Outcome(f"refused for {reason}")
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        details = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
        return Outcome("failed", f"{details}\n{trial.shrunk()}" if shrink else details)
    return Outcome("right")
