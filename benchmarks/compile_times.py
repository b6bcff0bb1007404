"""Times wavec and Triton on all the kernels of each row of `benchmarks.compare`, in fresh processes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

from benchmarks import rows
from benchmarks.cache import CACHE, ROOT
from benchmarks.clock import cpu_seconds
from benchmarks.library_cases import Wavec
from benchmarks.peers import triton_cases
from benchmarks.peers.triton_configs import CONFIGS
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.targets import TARGET_NAMES


class CompileTimes(NamedTuple):
    """CPU seconds, child processes included."""

    cold: float  # in process, once the compiler is imported
    cold_process: float
    hit_process: float  # a new process that finds everything in the compiler's own cache


def measure(compiler: str, row: rows.Row, repeats: int) -> CompileTimes:
    kernels = {"wavec": _wavec_kernels, "triton": _triton_kernels}[compiler](row)
    command = [sys.executable, "-m", "benchmarks.compile_child", compiler, row.target, json.dumps(kernels)]
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            runs.append((*_run(command, cache), _run(command, cache)[1]))
    return CompileTimes(*map(statistics.median, zip(*runs, strict=True)))


def _triton_kernels(row: rows.Row) -> list[Any]:
    """Each in its default configuration."""
    constants = triton_cases.constants(row.problem)
    return [(name, CONFIGS[row.target][name][0], constants) for name in triton_cases.kernels(row.problem)]


def _wavec_kernels(row: rows.Row) -> list[Any]:
    def described(value: Any) -> Any:
        return (value.dtype, value.shape, value.strides) if isinstance(value, View) else value

    stages = Wavec(row.target).plan(row.problem, row.problem.inputs()).stages
    return [
        (
            stage.kernel,
            dict(stage.constants),
            stage.grid,
            {n: described(v) for n, v in stage.arguments.items()},
        )
        for stage in stages
        if isinstance(stage, KernelStage)
    ]


def _run(command: list[str], cache: str) -> tuple[float, float]:
    environment = os.environ | {"WAVEC_CACHE": cache, "TRITON_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
    # Cache both compilers' bytecode, however they were installed.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode")}
    start = cpu_seconds()
    child = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
    return float(child.stdout.split()[-1]), cpu_seconds() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compile_times", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="names or shell patterns; by default, all")
    parser.add_argument("--target", action="append", choices=TARGET_NAMES, help="may be repeated")
    parser.add_argument("--repeats", type=int, default=3, help="the median of so many processes counts")
    arguments = parser.parse_args()
    if not (chosen := rows.select(arguments.rows, arguments.target or TARGET_NAMES)):
        parser.error(f"no row matches; try {', '.join(rows.PROBLEMS)}")
    for compiler in ("wavec", "triton"):
        measure(compiler, chosen[0], 1)  # writes the bytecode
    print("CPU seconds of wavec, then Triton: cold, a cold process, and a process that hits the cache")
    ratios = []
    for row in chosen:
        pairs = list(
            zip(*(measure(each, row, arguments.repeats) for each in ("wavec", "triton")), strict=True)
        )
        ratios.append([ours / theirs for ours, theirs in pairs])
        print(f"{row.name:<24}{row.target}", *(f"{a:7.2f} {b:5.2f}" for a, b in pairs), flush=True)
    for name, column in zip(CompileTimes._fields, zip(*ratios, strict=True), strict=True):
        mean = statistics.geometric_mean(column)
        print(f"{name}, wavec ÷ Triton: geometric mean {mean:.2f}, worst {max(column):.2f}")


if __name__ == "__main__":
    main()
