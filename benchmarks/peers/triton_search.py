"""Finds Triton's best configurations under the cycle model."""

import contextlib

import wavec
from benchmarks.cases import Unavailable
from benchmarks.figures import model
from benchmarks.peers.triton_cases import Triton, kernels
from benchmarks.peers.triton_configs import CONFIGS, Config
from benchmarks.rows import Row


def best(row: Row, scale: int = 0) -> Triton:
    """`scale` indexes the latency scales. Each kernel is chosen in turn, by the whole case's cycles."""
    inputs, choice = row.problem.inputs(), dict[str, Config]()
    for kernel in kernels(row.problem):
        cycles = {}
        for config in CONFIGS[row.target][kernel]:
            with contextlib.suppress(wavec.LaunchError):  # it needs more LDS or registers than there are
                case = Triton(row.target, choice | {kernel: config})(row.problem, inputs)
                cycles[config] = sum(model(launch)["cycles"][scale] for launch in case.launches)
        if not cycles:
            raise Unavailable(f"no configuration of {kernel} can be launched")
        choice[kernel] = min(cycles, key=cycles.__getitem__)
    return Triton(row.target, choice)
