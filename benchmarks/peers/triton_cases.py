"""Launches of the Triton baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.cases import Case, Unavailable, foreign_launch
from benchmarks.peers.triton_configs import CONFIGS, Config
from benchmarks.peers.triton_files import code_object
from benchmarks.problems import Arrays, Attention, Gemm, Problem, RmsNorm
from wavec.emulator.settings import Triple
from wavec.runtime.launch import Launch


def kernels(problem: Problem) -> tuple[str, ...]:
    """The kernels that solve a problem, in the order of their launches."""
    if isinstance(problem, Gemm):
        return ("mxfp4_gemm",)
    if isinstance(problem, RmsNorm):
        return ("rmsnorm_bwd", "column_sums") if problem.backward else ("rmsnorm_fwd",)
    return ("attn_bwd_odo", "attn_bwd_dkdv", "attn_bwd_dq") if problem.backward else ("attn_fwd",)


def constants(problem: Problem) -> dict[str, Any]:
    if not isinstance(problem, Attention):
        return {"RTZ": False}
    if problem.rounding == "rtna":
        raise Unavailable("Triton does not round to nearest away")
    group = problem.heads // problem.kv_heads
    return {"D": problem.dim, "GROUP": group, "CAUSAL": problem.causal, "RTZ": problem.rounding == "rtz"}


@dataclass(frozen=True)
class Triton:
    """Builds cases. `choice` gives a kernel another configuration than its first."""

    target: str
    choice: Mapping[str, Config] = field(default_factory=dict)

    def __call__(self, problem: Problem, inputs: Arrays) -> Case:
        if isinstance(problem, Gemm):
            return self._gemm(problem, inputs)
        if isinstance(problem, RmsNorm):
            return (self._rmsnorm_backward if problem.backward else self._rmsnorm)(problem, inputs)
        return (self._attention_backward if problem.backward else self._attention)(problem, inputs)

    def _gemm(self, p: Gemm, inputs: Arrays) -> Case:
        c = np.zeros((p.m, p.n), bfloat16)
        rows, columns, _ = self._config("mxfp4_gemm").tile
        arguments = (*(inputs[name] for name in ("a", "b", "a_scale", "b_scale")), c)
        grid = (p.m // rows, p.n // columns, 1)
        launch = self._launch("mxfp4_gemm", p, grid, *arguments, p.k, p.k // 2, p.k // 32, p.n)
        return Case([launch], lambda: {"c": c})

    def _attention(self, p: Attention, inputs: Arrays) -> Case:
        o, lse = np.zeros(p.q_shape, bfloat16), np.zeros(p.lse_shape, np.float32)
        grid = (p.tokens // self._config("attn_fwd").tile[0], p.heads, p.batch)
        launch = self._launch("attn_fwd", p, grid, *(inputs[name] for name in "qkv"), o, lse, *_scalars(p))
        return Case([launch], lambda: {"o": o, "lse": lse})

    def _attention_backward(self, p: Attention, inputs: Arrays) -> Case:
        dq, dk, dv = (np.zeros(shape, bfloat16) for shape in (p.q_shape, p.kv_shape, p.kv_shape))
        delta = np.zeros(p.lse_shape, np.float32)
        shared = (*(inputs[name] for name in ("q", "k", "v", "do", "lse")), delta)
        stages = {
            "attn_bwd_odo": (0, p.heads, (inputs["o"], inputs["do"], delta, *_scalars(p)[:2])),
            "attn_bwd_dkdv": (1, p.kv_heads, (*shared, dk, dv, *_scalars(p))),
            "attn_bwd_dq": (0, p.heads, (*shared, dq, *_scalars(p))),
        }
        launches = [
            self._launch(name, p, (p.tokens // self._config(name).tile[axis], heads, p.batch), *arguments)
            for name, (axis, heads, arguments) in stages.items()
        ]
        return Case(launches, lambda: {"dq": dq, "dk": dk, "dv": dv})

    def _rmsnorm(self, p: RmsNorm, inputs: Arrays) -> Case:
        y, inv_rms = np.zeros((p.rows, p.columns), bfloat16), np.zeros(p.rows, np.float32)
        arguments = (inputs["x"], inputs["scale"], y, inv_rms, p.columns, p.eps)
        launch = self._launch("rmsnorm_fwd", p, (p.rows, 1, 1), *arguments)
        return Case([launch], lambda: {"y": y, "inv_rms": inv_rms})

    def _rmsnorm_backward(self, p: RmsNorm, inputs: Arrays) -> Case:
        count = p.rows // self._config("rmsnorm_bwd").tile[0]
        dx, dscale = np.zeros((p.rows, p.columns), bfloat16), np.zeros(p.columns, np.float32)
        parts = np.zeros((count, p.columns), np.float32)
        arguments = (*(inputs[name] for name in ("x", "scale", "dy", "inv_rms")), dx, parts, p.columns)
        sums_grid = (p.columns // self._config("column_sums").tile[1], 1, 1)
        launches = [
            self._launch("rmsnorm_bwd", p, (count, 1, 1), *arguments),
            self._launch("column_sums", p, sums_grid, parts, dscale, count),
        ]
        return Case(launches, lambda: {"dx": dx, "dscale": dscale})

    def _config(self, kernel: str) -> Config:
        if kernel not in CONFIGS[self.target]:
            raise Unavailable(f"Triton has no {kernel} for {self.target}")
        return self.choice.get(kernel, CONFIGS[self.target][kernel][0])

    def _launch(self, kernel: str, problem: Problem, grid: Triple, *arguments: Any) -> Launch:
        config = self._config(kernel)
        path, lds_bytes = code_object(kernel, self.target, config, constants(problem))
        unused_scratch = (None, None)
        return foreign_launch(path, (*arguments, *unused_scratch), grid, 64 * config.num_warps, lds_bytes)


def _scalars(p: Attention) -> tuple[int, int, int, float]:
    return p.tokens, p.heads * p.dim, p.kv_heads * p.dim, p.scale
