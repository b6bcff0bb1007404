"""A suite's row, and how a contender is checked and timed on it."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import wavec
from benchmarks.cases import Case, Unavailable, compare
from benchmarks.figures import model_version, remember
from benchmarks.problems import Arrays
from wavec.emulator.timing import gpu
from wavec.emulator.timing.parameters import HARDWARE
from wavec.profiler import launches
from wavec.runtime.launch import Launch, observer


class Time(NamedTuple):
    """Modelled, of all of a contender's launches."""

    microseconds: float
    cycles: float


@dataclass(frozen=True)
class Row:
    name: str
    target: str
    flops: float
    matrix_type: str
    bytes: float  # that any solution must move
    contenders: Mapping[str, Callable[[], Time]]  # "wavec" and its peers; one may raise `Unavailable`
    searched: Mapping[str, Callable[[], Time]] | None = None  # the same, each with a search over tile sizes

    @property
    def bound(self) -> Time:
        """At the nominal clock and HBM's peak rate."""
        hardware = HARDWARE[self.target]
        cycles = max(hardware.matrix_bound(self.flops, self.matrix_type), hardware.memory_bound(self.bytes))
        return Time(cycles / hardware.gigahertz / 1000, cycles)


@dataclass(frozen=True)
class Checkouts:
    """The folders of the peers that the user has given, by name."""

    folders: Mapping[str, Path | None] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Path:
        if folder := self.folders.get(name):
            return folder
        raise Unavailable(f"--{name} was not given")


class Problem(Protocol):
    @property
    def tolerance(self) -> float: ...

    def inputs(self) -> Arrays: ...

    def example(self) -> tuple[Arrays, Arrays]:
        """Inputs, and the right results."""

    def small(self) -> Self:
        """One that the emulator runs whole, and that takes the same kernels as far as may be."""


def contender(
    name: str,
    target: str,
    problem: Problem,
    build: Callable[[Any, Arrays], Case],
    context: Callable[[], AbstractContextManager[object]] = nullcontext,
    checked: bool = True,
) -> Callable[[], Time]:
    """`build` may launch kernels itself, in `context`, as Triton's wrappers do, or leave that to its case."""

    def run(problem: Problem, inputs: Arrays) -> Case:
        case = build(problem, inputs)
        if observer.get() is None:
            case.prepare()
        for launch in case.launches:
            launch.run()
        return case

    def check() -> bool:
        inputs, expected = problem.small().example()
        # Only wavec must also pass the emulator's checks, so that a false alarm cannot remove a peer.
        with context(), wavec.use("emulator", target, checks=name == "wavec"):
            compare(run(problem.small(), inputs).results(), expected, problem.tolerance)
        return True

    def measure() -> Time:
        with context():
            time, code = modelled(target, repr(problem), lambda: run(problem, problem.inputs()).other_bytes)
        if checked:
            remember(("right", name, target, problem.small(), code), check)
        return time

    return measure


def modelled(target: str, key: str, work: Callable[[], int | None]) -> tuple[Time, list[str]]:
    """Models `work`'s launches in place of running them, and gives the digests of their code.

    `key` stands for their arguments. `work` returns the bytes that its stages with no code object move.
    """
    times, digests = [], []

    def observe(launch: Launch) -> bool:
        def estimate() -> Time:
            found = gpu.estimate(launches.sample(launch))
            return Time(float(found.microseconds), float(found.cycles))

        digests.append(hashlib.sha256(launch.binary.hsaco).hexdigest())
        times.append(remember((model_version(), key, len(digests), digests[-1], launch.geometry), estimate))
        return False

    token = observer.set(observe)
    try:
        with wavec.use("emulator", target):
            other_bytes = work() or 0
    finally:
        observer.reset(token)
    hardware = HARDWARE[target]
    times.append(Time(hardware.streaming_microseconds(other_bytes), hardware.memory_bound(other_bytes)))
    return Time(*map(sum, zip(*times, strict=True))), digests
