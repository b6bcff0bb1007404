"""The benchmark's rows."""

import fnmatch
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from benchmarks.problems import Attention, Gemm, Problem, RmsNorm
from wavec.emulator.timing.parameters import HARDWARE
from wavec.targets import TARGET_NAMES


class Row(NamedTuple):
    name: str
    target: str
    problem: Problem

    @property
    def bound(self) -> float:
        """The microseconds that the matrix cores or HBM need at their peak, whoever solves the problem."""
        hardware, problem = HARDWARE[self.target], self.problem
        matrix = hardware.matrix_bound(problem.flops, problem.matrix_type)
        return max(matrix, hardware.memory_bound(problem.bytes)) / hardware.gigahertz / 1000

    @property
    def small(self) -> Problem:
        """A problem that the emulator can run whole, and that needs the same code."""
        small = self.problem.small()
        if isinstance(self.problem, Attention) and isinstance(small, Attention):
            return replace(small, heads=self.problem.heads // self.problem.kv_heads)
        return small


def _problems() -> dict[str, tuple[Problem, Sequence[str]]]:
    problems: dict[str, tuple[Problem, Sequence[str]]] = {}
    for size in (4096, 8192):
        problems[f"gemm-{size}"] = Gemm(size, size, size), ["gfx950"]
        problems[f"gemm-{size}-preshuffled"] = Gemm(size, size, size, preshuffled=True), ["gfx950"]
    for direction in ("fwd", "bwd"):
        for dim in (128, 64):
            for mask in ("", "-causal"):
                attention = Attention(backward=direction == "bwd", causal=bool(mask), dim=dim)
                problems[f"attn-{direction}-d{dim}{mask}"] = attention, TARGET_NAMES
    problems["attn-fwd-d128-rtz"] = Attention(rounding="rtz"), ["gfx942"]
    problems["attn-bwd-d128-a16"] = Attention(backward=True, atomic32=False), ["gfx942", "gfx950"]
    problems["rmsnorm-fwd"] = RmsNorm(), TARGET_NAMES
    problems["rmsnorm-bwd"] = RmsNorm(backward=True), TARGET_NAMES
    return problems


PROBLEMS = _problems()


def select(patterns: Sequence[str], targets: Sequence[str]) -> list[Row]:
    """The rows whose names match any of the shell patterns."""
    return [
        Row(name, target, problem)
        for name, (problem, served) in PROBLEMS.items()
        for target in reversed(TARGET_NAMES)
        if target in served and target in targets and any(fnmatch.fnmatch(name, each) for each in patterns)
    ]
