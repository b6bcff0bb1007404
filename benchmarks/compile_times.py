"""Times each compiler on all the kernels of a row, in fresh processes. Run as a module, it is one of them."""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cache import CACHE, ROOT
from benchmarks.clock import cpu_seconds

_REPEATS = 3
_CACHE_VARIABLES = ("WAVEC_CACHE", "TRITON_CACHE_DIR", "FLYDSL_RUNTIME_CACHE_DIR")


class CompileTimes(NamedTuple):
    """CPU seconds, child processes included."""

    cold: float  # in process, once the compiler is imported
    cold_process: float
    hit_process: float  # a new process that finds everything in the compiler's own cache


def measure(command: Callable[[Path], Sequence[str]]) -> CompileTimes:
    """Given a scratch folder, `command` is a process that compiles and prints how long that took."""
    runs = []
    for _ in range(_REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            cold, cold_process = _run(command(Path(scratch)), scratch)
            runs.append((cold, cold_process, _run(command(Path(scratch)), scratch)[1]))
    return CompileTimes(*map(statistics.median, zip(*runs, strict=True)))


def command(compiler: str, target: str, kernels: Any) -> list[str]:
    return [sys.executable, "-m", "benchmarks.compile_times", compiler, target, json.dumps(kernels)]


def _run(arguments: Sequence[str], cache: str) -> tuple[float, float]:
    environment = os.environ | dict.fromkeys(_CACHE_VARIABLES, cache)
    # Cache every compiler's bytecode, however it was installed. The median drops the run that does so.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode")}
    environment["OMP_NUM_THREADS"] = "1"
    start = cpu_seconds()
    child = subprocess.run(arguments, cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
    return float(child.stdout.split()[-1]), cpu_seconds() - start


def _triton(target: str, kernels: Any) -> Callable[[], object]:
    from benchmarks.peers.triton_compiler import compile_kernel
    from benchmarks.peers.triton_configs import Config

    importlib.import_module("triton.runtime.cache").triton_key()  # hashes its installation, once a process
    return lambda: [compile_kernel(name, target, Config(*config), known) for name, config, known in kernels]


def _wavec(target: str, stages: Any) -> Callable[[], object]:
    from wavec.driver.library import library_program
    from wavec.runtime.arrays import Array

    def argument(index: int, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        dtype, shape, strides = value
        return Array(index << 44, dtype, tuple(shape), tuple(strides))

    def bind(kernel: str, constants: dict[str, Any], grid: list[int], arguments: dict[str, Any]) -> object:
        given = {name: argument(index, value) for index, (name, value) in enumerate(arguments.items(), 1)}
        return library_program(kernel, target, constants).bind(grid=tuple(grid), **given)

    if not os.listdir(os.environ["WAVEC_CACHE"]):  # a cache hit never imports the compiler
        for module in ("wavec.pipeline", *(stage[0].partition(":")[0] for stage in stages)):
            importlib.import_module(module)
    return lambda: [bind(*stage) for stage in stages]


def _main(compiler: str, target: str, kernels: str) -> None:
    compile_all = {"triton": _triton, "wavec": _wavec}[compiler](target, json.loads(kernels))
    start = cpu_seconds()
    compile_all()
    print(cpu_seconds() - start)


if __name__ == "__main__":
    _main(*sys.argv[1:])
