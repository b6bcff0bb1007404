"""A way to solve a problem, as a list of launches, and the check of its result on the emulator."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import wavec
from benchmarks.problems import Arrays, Problem
from wavec.emulator.settings import Settings, Triple
from wavec.runtime.launch import Launch, Report


class Case(NamedTuple):
    launches: Sequence[Launch]
    results: Callable[[], Arrays]  # to be called after the launches
    other_bytes: int = 0  # moved by stages that have no code object here, such as a fill with zeros
    prepare: Callable[[], None] = lambda: None  # does the work of those stages before the launches


CaseMaker = Callable[[Problem, Arrays], Case]


class Unavailable(Exception):
    """A contender has no kernel for a problem, or is not installed."""


class WrongResult(AssertionError):
    pass


def foreign_launch(path: Path, arguments: Sequence[Any], grid: Triple, threads: int, lds: int = 0) -> Launch:
    return wavec.load(path).bind(*arguments, grid=grid, block=(threads, 1, 1), lds_bytes=lds)


def verify(build: CaseMaker, problem: Problem, settings: Settings | None = None) -> list[Report]:
    """Run a case on the emulator and compare it with the reference. Returns each launch's report."""
    inputs, expected = problem.example()
    case = build(problem, inputs)
    case.prepare()
    with wavec.use("emulator", **asdict(settings or Settings())):
        reports = [launch.run() for launch in case.launches]
    compare(case.results(), expected, problem.tolerance)
    return reports


def compare(results: Arrays, expected: Arrays, tolerance: float) -> None:
    for name, right in expected.items():
        error = (
            np.abs(results[name].astype(np.float64).reshape(right.shape) - right).max() / np.abs(right).max()
        )
        if not error <= tolerance:
            raise WrongResult(f"{name} is off by {error:.3g} of its largest value; the limit is {tolerance}")
