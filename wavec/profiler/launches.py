"""Puts launches through the timing model, and collects those of a `with wavec.profile()` block."""

import ctypes
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator.timing import gpu
from wavec.errors import LaunchError
from wavec.files import write_atomically
from wavec.profiler import page, report, text
from wavec.runtime import selection
from wavec.runtime.launch import Launch, observer

_COMPARED_BYTES = 1 << 18


def sample(launch: Launch) -> gpu.Samples:
    """Runs a few workgroups on the emulator, so it writes to a part of the launch's arrays."""
    if launch.device is not None:
        raise LaunchError(f"the timing model needs arrays in host memory, but one is on GPU {launch.device}")
    return gpu.sample(gpu.Dispatch(launch.kernel, launch.kernarg(), launch.regions(), *launch.geometry))


def estimate(launches: Iterable[Launch], latency_scale: float = 1.0) -> list[gpu.Estimate]:
    """One estimate for each launch that has workgroups."""
    estimates = [gpu.estimate(sample(launch), latency_scale) for launch in launches if 0 not in launch.grid]
    if not estimates:
        raise LaunchError("the problem is empty: there is nothing to profile")
    return estimates


class ModelledLaunch:
    """Prints as the report of `wavec profile`."""

    def __init__(self, estimate: gpu.Estimate) -> None:
        self.estimate = estimate
        self.name = estimate.samples.dispatch.kernel.name
        self.grid = estimate.samples.dispatch.grid
        self.microseconds = float(estimate.microseconds)
        self.bound_microseconds = float(estimate.bound_microseconds)
        self.cycles = round(estimate.cycles)
        self.bound_cycles = round(estimate.bound)

    @cached_property
    def profile(self) -> report.Profile:
        """All of the report, as plain data."""
        return report.summarize(self.name, [self.estimate])

    def write_html(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), page.render(self.profile, [self.estimate]).encode())

    def __str__(self) -> str:
        return text.render(self.profile)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.microseconds:,.1f} modelled microseconds, {self.cycles:,} cycles>"


class ModelledLaunches(list[ModelledLaunch]):
    """In the order of their launch. Prints as a table."""

    @property
    def microseconds(self) -> float:
        return sum(launch.microseconds for launch in self)

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """One page, with a stage for each launch."""
        if not (estimates := [launch.estimate for launch in self]):
            raise LaunchError("nothing was launched: there is nothing to profile")
        profile = report.summarize(", ".join(dict.fromkeys(launch.name for launch in self)), estimates)
        write_atomically(Path(path), page.render(profile, estimates).encode())

    def by_kernel(self) -> list["ModelledLaunches"]:
        """Grouped by code and grid, the costliest group first."""
        groups: dict[object, ModelledLaunches] = {}
        for launch in self:
            code = launch.estimate.samples.dispatch.kernel.code_object.data
            groups.setdefault((launch.name, code, launch.grid), ModelledLaunches()).append(launch)
        return sorted(groups.values(), key=lambda group: -group.microseconds)

    def __str__(self) -> str:
        lines = ["modelled µs  launches  of the bound  kernel and grid"]
        for group in self.by_kernel():
            share = sum(launch.bound_microseconds for launch in group) / group.microseconds
            kernel = f"{group[0].name} {group[0].grid}"
            lines.append(f"{group.microseconds:11,.1f}  {len(group):8,}  {share:12.1%}  {kernel}")
        return "\n".join([*lines, f"{self.microseconds:11,.1f}  {len(self):8,}  {'':12}  in all"])


class _Recording(NamedTuple):
    lists: tuple[ModelledLaunches, ...] = ()  # of the blocks that are open
    runs: bool = True
    is_trial: bool = False
    seen: dict[object, ModelledLaunch] | None = None

    def observe(self, launch: Launch) -> bool:
        if self.seen is not None:
            modelled = model(launch)
            # A loop's launches share one result, since each holds megabytes of traces.
            key = launch.kernel, launch.geometry, modelled.cycles, modelled.microseconds
            modelled = self.seen.setdefault(key, modelled)
            for launches in self.lists:
                launches.append(modelled)
        return self.runs

    @contextmanager
    def active(self) -> Iterator[None]:
        tokens = _recording.set(self), observer.set(self.observe)
        try:
            yield
        finally:
            _recording.reset(tokens[0])
            observer.reset(tokens[1])


_recording = ContextVar("wavec.recording", default=_Recording())  # noqa: B039 (it is immutable)


@contextmanager
def profile(target: str | None = None, *, run: bool = False) -> Iterator[ModelledLaunches]:
    """Models each launch of the block, in this thread, in place of running it: no array changes.

    With `run`, the emulator then runs each launch too, as it must if a later one depends on its results.
    `target` is as in `wavec.use`.
    """
    launches, outer = ModelledLaunches(), _recording.get()
    inner = _Recording(
        (*outer.lists, launches), run, outer.is_trial, {} if outer.seen is None else outer.seen
    )
    with selection.use("emulator", target), inner.active():
        yield launches


@contextmanager
def trial() -> Iterator[None]:
    """An autotuner's launches: they do not run, and the `profile` blocks that are open do not see them."""
    with _Recording((), runs=False, is_trial=True).active():
        yield


def is_trial() -> bool:
    return _recording.get().is_trial


def is_running() -> bool:
    """Whether a launch here would compute its results."""
    return _recording.get().runs


def model(launch: Launch) -> ModelledLaunch:
    """Leaves the launch's arrays as they were."""
    written = {(region.address, region.size) for region in launch.regions() if region.writable}
    saved = [(memory, memory.copy()) for memory in itertools.starmap(_memory, written)]
    try:
        return ModelledLaunch(gpu.estimate(sample(launch)))
    finally:
        for memory, original in saved:
            # Only what changed is written back: an input may be a file that is mapped read-only.
            for start in range(0, len(memory), _COMPARED_BYTES):
                part = slice(start, start + _COMPARED_BYTES)
                if not np.array_equal(memory[part], original[part]):
                    memory[part] = original[part]


def _memory(address: int, size: int) -> NDArray[np.uint8]:
    return np.ctypeslib.as_array((ctypes.c_ubyte * size).from_address(address))
