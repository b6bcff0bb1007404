"""Finds Triton's best configurations under the timing model."""

import contextlib

import wavec
from benchmarks.cases import Unavailable
from benchmarks.figures import model
from benchmarks.peers.triton_cases import Triton, kernels
from benchmarks.peers.triton_configs import CONFIGS, Config
from benchmarks.rows import Row


def best(row: Row, scale: int = 0) -> Triton:
    """`scale` indexes the latency scales. Each kernel is chosen in turn, by the whole case's time."""
    inputs, choice = row.problem.inputs(), dict[str, Config]()
    for kernel in kernels(row.problem):
        times = {}
        for config in CONFIGS[row.target][kernel]:
            with contextlib.suppress(wavec.LaunchError):  # it needs more LDS or registers than there are
                case = Triton(row.target, choice | {kernel: config})(row.problem, inputs)
                times[config] = sum(model(launch)["microseconds"][scale] for launch in case.launches)
        if not times:
            raise Unavailable(f"no configuration of {kernel} can be launched")
        choice[kernel] = min(times, key=times.__getitem__)
    return Triton(row.target, choice)
