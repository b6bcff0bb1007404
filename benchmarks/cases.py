"""A way to solve a problem, as a list of launches, and the check of its result on the emulator."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

import wavec
from benchmarks.problems import Arrays, Problem
from wavec.emulator.settings import Settings, Triple

P = TypeVar("P", bound=Problem)


class Launch(NamedTuple):
    path: Path  # of the code object
    arguments: tuple[Any, ...]
    grid: Triple
    threads: int
    lds_bytes: int = 0

    def run(self, settings: Settings) -> Any:
        block = (self.threads, 1, 1)
        return wavec.load(self.path).launch(
            *self.arguments, grid=self.grid, block=block, lds_bytes=self.lds_bytes, settings=settings
        )


class Case(NamedTuple):
    launches: Sequence[Launch]
    results: Callable[[], Arrays]  # to be called after the launches
    other_bytes: int = 0  # moved by stages that have no code object here, such as a fill with zeros
    prepare: Callable[[], None] = lambda: None  # does the work of those stages before the launches


class Unavailable(Exception):
    """A peer has no kernel for a problem, or is not installed."""


class WrongResult(AssertionError):
    pass


def verify(build: Callable[[P, Arrays], Case], problem: P, settings: Settings | None = None) -> list[Any]:
    """Run a case on the emulator and compare it with the reference. Returns each launch's report."""
    inputs, expected = problem.example()
    case = build(problem, inputs)
    case.prepare()
    with wavec.use("emulator"):
        reports = [launch.run(settings or Settings()) for launch in case.launches]
    compare(case.results(), expected, problem.tolerance)
    return reports


def compare(results: Arrays, expected: Arrays, tolerance: float) -> None:
    for name, right in expected.items():
        error = np.abs(results[name].astype(np.float64) - right).max() / np.abs(right).max()
        if not error <= tolerance:
            raise WrongResult(f"{name} is off by {error:.3g} of its largest value; the limit is {tolerance}")
