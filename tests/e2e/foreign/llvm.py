"""Compiles MLIR kernels with upstream MLIR and LLVM, as a second compiler for the same input."""

import re
import shutil
import subprocess

import wavec
from benchmarks.cases import Unavailable
from wavec.emitters.link import assemble

_PASSES = (
    "builtin.module(gpu.module(lower-affine,memref-expand,convert-scf-to-cf,arith-expand,"
    "convert-gpu-to-rocdl{chipset=TARGET use-bare-ptr-memref-call-conv=true},"
    "convert-ub-to-llvm,canonicalize,reconcile-unrealized-casts))"
)
_INTRINSICS = {"fmax": "maxnum", "fmin": "minnum"}


def _tool(name, text, *arguments):
    if shutil.which(name) is None:
        raise Unavailable(f"needs {name}")
    result = subprocess.run([name, *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def compile_with_llvm(text, target):
    """Every memref argument must have a static shape."""
    lowered = _tool(
        "mlir-opt-22",
        text,
        "--mlir-print-local-scope",
        f"--pass-pipeline={_PASSES.replace('TARGET', target)}",
    )
    inner = re.search(r"gpu\.module @\w+(.*)\}", lowered, re.DOTALL)[1]
    ir = _tool("mlir-translate-22", f"module {inner}", "--mlir-to-llvmir")
    # ROCm's device libraries are not at hand, so calls into them become LLVM's own intrinsics.
    ir = re.sub(
        r"@__ocml_(\w+)_(f\d+)", lambda call: f"@llvm.{_INTRINSICS.get(call[1], call[1])}.{call[2]}", ir
    )
    size = re.search(r"known_block_size = array<i32: (\d+)", text)[1]
    ir = re.sub(
        r"declare (i64 @__ockl_get_local_size\(i32\)).*",
        rf"define internal \1 alwaysinline {{ ret i64 {size} }}",
        ir,
    )
    return compile_ir(ir, target)


def compile_ir(ir, target):
    assembly = _tool("llc-22", ir, "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target}")
    return wavec.load(assemble(assembly, target))
