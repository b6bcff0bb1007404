"""Launches of the kernels in a checkout of ROCm/FlyDSL, compiled by the `flydsl` package."""

import hashlib
import importlib.metadata
import json
import os
import struct
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.cache import CACHE, ROOT
from benchmarks.cases import Case, Unavailable, foreign_launch
from benchmarks.problems import Array, Arrays, Attention, Gemm, Problem, RmsNorm
from wavec.ops import shuffle_scales, shuffle_weights

_TILE = 256


@dataclass(frozen=True)
class FlyDsl:
    """Builds cases. Its kernels have sizes compiled in, so a small problem gets a code object of its own."""

    target: str
    checkout: Path

    def __call__(self, problem: Problem, inputs: Arrays) -> Case:
        path = self._code_object(problem)
        if isinstance(problem, Gemm):
            return _gemm(path, problem, inputs)
        if isinstance(problem, RmsNorm):
            return _rmsnorm(path, problem, inputs)
        return self._attention(path, problem, inputs)

    def _command(self, problem: Problem, out: Path) -> list[str]:
        """Compiles the problem's kernel to `out`."""
        kernel, options = self._kernel(problem)
        arguments = [str(self.checkout.resolve()), self.target, kernel, json.dumps(options), str(out)]
        return [sys.executable, "-m", "benchmarks.peers.flydsl_compiler", *arguments]

    def _kernel(self, p: Problem) -> tuple[str, dict[str, Any]]:
        if isinstance(p, Gemm) and p.preshuffled:
            return "gemm", {"m": p.m, "n": p.n, "k": p.k}
        if isinstance(p, Gemm) or p.backward or self.target == "gfx90a":
            raise Unavailable("no FlyDSL kernel is set up for this")
        if isinstance(p, RmsNorm):
            return "rmsnorm", {"columns": p.columns, "eps": p.eps}
        options = {"num_heads": p.heads, "num_kv_heads": p.kv_heads, "head_dim": p.dim, "causal": p.causal}
        if (self.target, p.rounding) == ("gfx950", "rtne"):
            source = {"module": "flash_attn_gfx950", "builder": "build_flash_attn_dualwave_swp_module"}
            return "attention", options | source
        if (self.target, p.rounding) == ("gfx942", "rtz"):  # it truncates the weights
            source = {"module": "flash_attn_generic", "builder": "build_flash_attn_func_module"}
            return "attention", options | source | {"block_m": _TILE, "flat_work_group_size": 512}
        raise Unavailable("FlyDSL rounds in another way")

    def _code_object(self, problem: Problem) -> Path:
        try:
            version = importlib.metadata.version("flydsl")
        except importlib.metadata.PackageNotFoundError:
            raise Unavailable("flydsl is not installed") from None
        sources = [path.read_bytes() for path in sorted((self.checkout / "kernels").rglob("*.py"))]
        key = hashlib.sha256(repr((version, self.target, self._kernel(problem), sources)).encode())
        path = CACHE / "flydsl" / f"{key.hexdigest()[:16]}.hsaco"
        if not path.exists():
            environment = os.environ | {"FLYDSL_RUNTIME_ENABLE_CACHE": "0"}
            command = self._command(problem, path)
            compiler = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
            if compiler.returncode:
                raise RuntimeError(f"FlyDSL failed: {compiler.stderr[-500:]}")
        return path

    def _attention(self, path: Path, p: Attention, inputs: Arrays) -> Case:
        o, lse = np.zeros(p.q_shape, bfloat16), np.zeros(p.lse_shape, np.float32)
        tensors, unused = _flat(*(inputs[name] for name in "qkv"), o, lse), _flat(o)
        tiles, lengths = p.tokens // _TILE, (p.tokens, p.tokens)
        if self.target == "gfx950":
            strides = (p.heads * p.dim, p.kv_heads * p.dim, p.dim, 0, 0, 0)
            arguments, grid = [*tensors, *unused * 7, *lengths, *strides], (p.heads, tiles, p.batch)
        else:
            arguments, grid = [*tensors, *lengths, *unused * 3, 0], (p.heads * tiles * p.batch, 1, 1)
        return Case([foreign_launch(path, arguments, grid, 512)], lambda: {"o": o, "lse": lse})


def _gemm(path: Path, p: Gemm, inputs: Arrays) -> Case:
    c, scales = np.zeros((p.m, p.n), bfloat16), (shuffle_scales(inputs[f"{name}_scale"]) for name in "ab")
    arguments = [*_flat(inputs["a"], shuffle_weights(inputs["b"]), c, *scales), p.m, p.n]
    return Case([foreign_launch(path, arguments, (p.m * p.n // _TILE**2, 1, 1), 256)], lambda: {"c": c})


def _rmsnorm(path: Path, p: RmsNorm, inputs: Arrays) -> Case:
    y, inv_rms = np.zeros((p.rows, p.columns), bfloat16), np.zeros(p.rows, np.float32)
    layout = struct.pack("<iiq", p.rows, p.columns, p.columns)
    arguments = [inputs["x"], layout, *_flat(inputs["scale"], inv_rms), y, layout]
    return Case([foreign_launch(path, arguments, (p.rows, 1, 1), 256)], lambda: {"y": y, "inv_rms": inv_rms})


def _flat(*arrays: Array) -> list[Any]:
    """FlyDSL passes a tensor's layout after its pointer."""
    return [argument for array in arrays for argument in (array, array.size)]
