"""Triton kernels that other people wrote, run unchanged, on the shapes of real models."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

import wavec
from benchmarks.peers.triton_users import WORKLOADS, sources
from benchmarks.peers.triton_users.workload import Workload
from benchmarks.suites.rows import Checkouts, Row, Time
from wavec.integrations import triton

# By the workload's name: a function that does the same with wavec's kernels, from the same inputs.
TWINS: Mapping[str, Callable[..., Any]] = {}


def rows(seed: int, target: str, checkouts: Checkouts) -> Iterator[Row]:
    for workload in WORKLOADS.values():
        if workload.work and target in workload.targets:
            shape = workload.shape(seed)
            measure = partial(_measure, workload, shape, target, checkouts)
            contenders = {"Triton": measure}
            if workload.name in TWINS:
                contenders["wavec"] = partial(measure, TWINS[workload.name])
            flops, moved = workload.work(**shape)
            name = f"{workload.name}-{'x'.join(map(str, shape.values()))}"
            yield Row(name, target, flops, workload.matrix_type, moved, contenders)


def _measure(
    workload: Workload,
    shape: Mapping[str, int],
    target: str,
    checkouts: Checkouts,
    twin: Callable[..., Any] | None = None,
) -> Time:
    """The forward pass, autotuned by the model. What a wrapper does in torch counts for nothing."""
    with triton.use(target), wavec.use("emulator"):
        sources.load(workload.source, checkouts.folders)
        torch.manual_seed(0)
        call = workload.build(**shape)
        with wavec.profile(run=workload.must_run) as launches:
            (twin or call.run)(*call.inputs)
    with triton.use(target, autotune=False), wavec.use("emulator"):
        workload._replace(gradients=0).check(twin)
    return Time(launches.microseconds, sum(launch.cycles for launch in launches))
