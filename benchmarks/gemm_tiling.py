"""Checks the scaled GEMM's estimate of time against the timing model on random problems, and refits it."""

import argparse
import math
import random
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.suites.rows import modelled
from wavec.emulator.timing.parameters import HARDWARE
from wavec.lazy import numpy_dtype
from wavec.plans.records import gemm_tiling
from wavec.plans.records.gemm_tiling import Problem, Rates, Tiling
from wavec.targets import Topology
from wavec.workloads.cases import Case

TARGET = "gfx950"
_FORMATS = {4: "fp4", 6: "fp6_e2m3", 8: "fp8_e4m3"}
_FIXED = ("launch",)
_PULL = 0.15  # towards today's rates, which keeps those that the points say little about


class Point(NamedTuple):
    problem: Problem
    tiling: Tiling
    cycles: float  # the modelled time, at the nominal clock


def problems(count: int, seed: int) -> Iterator[Problem]:
    generator = random.Random(seed)

    def size(least: int, most: int, step: int) -> int:
        return step * math.ceil(least * (most / least) ** generator.random() / step)

    for _ in range(count):
        bits, shuffled = generator.choice((4, 4, 4, 4, 4, 6, 8)), generator.random() < 0.7
        m, n, k = (
            size(12, 6000, 16),
            size(1024, 24576, 256),
            size(1024, 12288, generator.choice((32, *[256] * 6))),
        )
        yield Problem(m, n, k, bits, bits, 2, shuffled, shuffled, Topology.of(TARGET))


def measure(problem: Problem, tiling: Tiling) -> Point:
    defines = {"m": problem.m, "n": problem.n, "k": problem.k, "format": _FORMATS[problem.a_bits]}
    defines |= {
        "out_dtype": "bf16",
        "shuffled_scales": problem.shuffled_scales,
        "shuffled_b": problem.shuffled_b,
    }
    case = Case("scaled_gemm", defines | tiling._asdict())

    def work() -> None:
        arrays = {
            name: np.zeros(shape, numpy_dtype(dtype)) for name, (shape, dtype) in case.op.inputs.items()
        }
        case.plan().run(**arrays)

    time, _ = modelled(TARGET, repr(problem), work)
    return Point(problem, tiling, time.microseconds * 1000 * HARDWARE[TARGET].gigahertz)


def is_typical(problem: Problem, tiling: Tiling) -> bool:
    """The model takes one workgroup for all, so it flatters a launch if that one's tile is mostly empty."""
    return problem.m <= tiling.ts_m or -problem.m % tiling.ts_m < max(tiling.ts_m / 5, problem.m / 50)


def errors(groups: list[list[Point]], rates: Rates) -> list[np.ndarray]:
    """The logarithms of estimated over modelled time."""
    return [
        np.log([gemm_tiling.cycles(problem, tiling, rates) / cycles for problem, tiling, cycles in group])
        for group in groups
    ]


def fit(groups: list[list[Point]]) -> Rates:
    """Robust least squares, by Gauss-Newton. Only differences within a problem decide a choice."""
    groups = [kept for group in groups if (kept := [point for point in group if is_typical(*point[:2])])]
    names = [name for name in Rates._fields if name not in _FIXED]

    def rates(logs: np.ndarray) -> Rates:
        return Rates(
            **{name: getattr(Rates(), name) * math.exp(log) for name, log in zip(names, logs, strict=True)}
        )

    def residuals(logs: np.ndarray) -> np.ndarray:
        found = np.concatenate([each - 0.7 * each.mean() for each in errors(groups, rates(logs))])
        return np.concatenate([found / (1 + (found / 0.05) ** 2) ** 0.25, _PULL * logs])

    logs, step = np.zeros(len(names)), 1e-4
    for _ in range(20):
        now = residuals(logs)
        slopes = np.stack([residuals(logs + step * row) - now for row in np.eye(len(names))], 1) / step
        logs -= 0.5 * np.linalg.lstsq(slopes, now, rcond=None)[0]
    return Rates(*(float(f"{rate:.3g}") for rate in rates(logs)))


def report(groups: list[list[Point]], rates: Rates) -> str:
    losses = [
        min(group, key=lambda point: gemm_tiling.cycles(*point[:2], rates)).cycles
        / min(p.cycles for p in group)
        - 1
        for group in groups
    ]
    error = np.median(abs(np.concatenate(errors(groups, rates))))
    return (
        f"median error {error:.1%}; the choice is {np.mean(losses):.1%} slower than the best that was tried "
        f"on average, and {max(losses):.1%} at worst"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gemm_tiling", description=__doc__)
    parser.add_argument("--problems", type=int, default=40)
    parser.add_argument("--tried", type=int, default=5, help="tilings for each: those estimated fastest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fit", action="store_true", help="print the rates that fit best")
    arguments = parser.parse_args()
    groups = [
        [measure(problem, tiling) for tiling in gemm_tiling.ranked(problem, {})[: arguments.tried]]
        for problem in problems(arguments.problems, arguments.seed)
    ]
    print(report(groups, Rates()))
    if arguments.fit:
        print(rates := fit(groups), report(groups, rates), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
