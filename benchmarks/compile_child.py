"""Compiles a row's kernels with one compiler, and prints the CPU seconds that it took."""

import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from benchmarks.clock import cpu_seconds


def _triton(target: str, kernels: Any) -> Callable[[], object]:
    from benchmarks.peers.triton_compiler import compile_kernel
    from benchmarks.peers.triton_configs import Config

    importlib.import_module("triton.compiler.code_generator")
    importlib.import_module("triton.runtime.cache").triton_key()  # hashes its installation, once a process
    return lambda: [compile_kernel(name, target, Config(*config), known) for name, config, known in kernels]


def _wavec(target: str, stages: Any) -> Callable[[], object]:
    from wavec.driver.identity import identity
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
        kernels = [stage[0].partition(":")[0] for stage in stages]
        for module in ("wavec.pipeline", "wavec.lang.module", *kernels):
            importlib.import_module(module)
    identity()  # hashes its installation, once a process
    return lambda: [bind(*stage) for stage in stages]


def _main(compiler: str, target: str, kernels: str) -> None:
    compile_all = {"triton": _triton, "wavec": _wavec}[compiler](target, json.loads(kernels))
    start = cpu_seconds()
    compile_all()
    print(cpu_seconds() - start)


if __name__ == "__main__":
    _main(*sys.argv[1:])
