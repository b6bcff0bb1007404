"""Triton kernels that other people wrote, run unchanged on the shapes of real models, and their twins."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import torch

import wavec
from benchmarks.figures import model_version, remember
from benchmarks.peers.triton_users import WORKLOADS, sources
from benchmarks.peers.triton_users.workload import Workload
from benchmarks.suites.rows import Checkouts, Row, Time
from benchmarks.suites.search import Factors, resized_triton, resized_twin, search, twin_sizes
from benchmarks.twins import twin_of
from wavec.integrations import triton

Run = Callable[..., Any]


def rows(seed: int, target: str, checkouts: Checkouts) -> Iterator[Row]:
    for workload in WORKLOADS.values():
        if workload.work and target in workload.targets:
            contest = _Contest(workload, seed, target, checkouts)
            sides = {"Triton": contest.triton}
            if twin := twin_of(workload.name):
                sides["wavec"] = partial(contest.twin, twin)
            shipped, searched = (
                {name: partial(side, s) for name, side in sides.items()} for s in (False, True)
            )
            flops, moved = workload.work(**contest.shape)
            name = f"{workload.name}-{'x'.join(map(str, contest.shape.values()))}"
            yield Row(name, target, flops, workload.matrix_type, moved, shipped, searched)


class _Contest:
    def __init__(self, workload: Workload, seed: int, target: str, checkouts: Checkouts) -> None:
        self.workload, self.target, self.checkouts = workload, target, checkouts
        self.shape = workload.shape(seed)

    def triton(self, searches: bool) -> Time:
        sizes: dict[str, None] = {}

        def resized(action: Callable[[], Any], factors: Factors) -> Any:
            with resized_triton(factors, sizes):
                return action()

        def measure() -> Time:
            return search(
                sizes if searches else (), partial(resized, self._time), partial(resized, self._check)
            )

        code = model_version(), version("triton"), inspect.getsource(self.workload.build)
        return Time(*remember((*code, self.shape, self.target, searches), measure))

    def twin(self, twin: Run, searches: bool) -> Time:
        declared = inspect.getfullargspec(twin)
        told = [name for name in declared.args if declared.annotations[name] is int and name in self.shape]

        def sized(factors: Factors, shape: Mapping[str, int]) -> Run:
            return partial(resized_twin(twin, factors), **{name: shape[name] for name in told})

        return search(
            twin_sizes(twin) if searches else (),
            lambda factors: self._time(sized(factors, self.shape)),
            lambda factors: self._check(sized(factors, self.workload.small)),
        )

    def _time(self, twin: Run | None = None) -> Time:
        """The forward pass, autotuned by the model. What a wrapper does in torch counts for nothing."""
        with self._emulated(autotune=True):
            torch.manual_seed(0)
            call = self.workload.build(**self.shape)
            with wavec.profile(run=self.workload.must_run) as launches:
                (twin or call.run)(*call.inputs)
        return Time(launches.microseconds, sum(launch.cycles for launch in launches))

    def _check(self, twin: Run | None = None) -> None:
        with self._emulated(autotune=False):
            self.workload._replace(gradients=0).check(twin)

    @contextmanager
    def _emulated(self, autotune: bool) -> Iterator[None]:
        with triton.use(self.target, autotune=autotune), wavec.use("emulator", self.target):
            sources.load(self.workload.source, self.checkouts.folders)
            yield
