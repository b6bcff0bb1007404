"""Compiles one kernel of a FlyDSL checkout, in a process of its own: it has a `kernels` package too.

    python -m benchmarks.peers.flydsl_compiler CHECKOUT TARGET KERNEL OPTIONS_AS_JSON OUT

Writes the code object to OUT and prints the seconds that compiling took. Needs `flydsl` and `torch`.
"""

import importlib
import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch

from benchmarks.cache import write_whole
from benchmarks.clock import cpu_seconds


def _gemm(m: int, n: int, k: int) -> Callable[[], Any]:
    build = importlib.import_module("kernels.gemm.fp4_gemm_4wave").compile_fp4_gemm_4w
    stream = importlib.import_module("flydsl.expr").Stream
    codes, c = torch.empty(1024, dtype=torch.uint8), torch.empty(1024, dtype=torch.bfloat16)
    return lambda: build(K=k, MN=(m, n))(codes, codes, c, codes, codes, m, n, stream(None))


def _attention(module: str, builder: str, **options: Any) -> Callable[[], Any]:
    build = getattr(importlib.import_module(f"kernels.attention.{module}"), builder)
    x, lse = torch.empty(1024, dtype=torch.bfloat16), torch.empty(1024)
    return lambda: build(dtype_str="bf16", return_lse=True, **options)(x, x, x, x, 1, 512, lse=lse)


def _rmsnorm(columns: int, eps: float) -> Callable[[], Any]:
    build = importlib.import_module("kernels.norm.rmsnorm_kernel").build_rmsnorm_module
    x = torch.empty(2, columns, dtype=torch.bfloat16)
    return lambda: build(columns, "bf16", True, eps)(x, x[0], x, torch.empty(2), 2)


def main(checkout: str, target: str, kernel: str, options: str, out: str) -> None:
    sys.path.insert(0, checkout)
    os.environ.update(COMPILE_ONLY="1", ARCH=target, FLYDSL_GPU_ARCH=target)
    builders: dict[str, Any] = {"gemm": _gemm, "attention": _attention, "rmsnorm": _rmsnorm}
    compile_kernel = builders[kernel](**json.loads(options))

    # With COMPILE_ONLY, FlyDSL hands nothing back, so note each module as it is made.
    artifact, modules = importlib.import_module("flydsl.compiler.jit_executor").CompiledArtifact, []
    initialize = artifact.__init__

    def note(self: Any, module: Any, *args: Any, **keywords: Any) -> None:
        initialize(self, module, *args, **keywords)
        modules.append(str(module))

    artifact.__init__ = note
    with tempfile.TemporaryDirectory() as rocm:
        linker = Path(rocm, "llvm", "bin", "ld.lld")  # all that it needs of ROCm
        linker.parent.mkdir(parents=True)
        lld = distribution("iree-base-compiler").locate_file("iree/compiler/_mlir_libs/iree-lld")
        linker.write_text(f'#!/bin/sh\nexec {shlex.quote(str(lld))} -flavor gnu "$@"\n')
        linker.chmod(0o700)
        os.environ["ROCM_PATH"] = rocm
        start = cpu_seconds()
        compile_kernel()
        print(cpu_seconds() - start)
    if modules:  # a hit in FlyDSL's own cache makes none
        write_whole(Path(out), _embedded_code_object(modules[-1]))


def _embedded_code_object(module: str) -> bytes:
    escaped = re.findall(r'"(\\7FELF[^"]*)"', module)[0].encode()
    return re.sub(rb"\\(\\|..)", lambda m: m[1] if m[1] == b"\\" else bytes.fromhex(m[1].decode()), escaped)


if __name__ == "__main__":
    main(*sys.argv[1:])
