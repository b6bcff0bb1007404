"""Launches of AITER's assembly kernels.

Releases order the arguments differently, so they are given by the names in each kernel's metadata.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

import wavec
from benchmarks.cases import Case, Unavailable, foreign_launch
from benchmarks.problems import Array, Arrays, Attention, Gemm, Problem
from wavec.emulator.settings import Triple
from wavec.ops import shuffle_scales, shuffle_weights
from wavec.runtime.launch import Launch

_GEMM_TILE = 256
_QUERY_TILE = 256
_ODO_TILE = 128
_DQ_TILE = 64
_UNUSED = ("ptr_", "mask_", "C")  # group mode, windows and the GEMM's bias


@dataclass(frozen=True)
class Aiter:
    """Builds cases from the `hsa` folder of a wheel or a checkout."""

    target: str
    hsa: Path

    def __call__(self, problem: Problem, inputs: Arrays) -> Case:
        if isinstance(problem, Gemm):
            return self._gemm(problem, inputs)
        if isinstance(problem, Attention):
            return (self._attention_backward if problem.backward else self._attention)(problem, inputs)
        raise Unavailable("AITER has no assembly RMSNorm")

    def _gemm(self, p: Gemm, inputs: Arrays) -> Case:
        """Both kernels want shuffled scales: unless the problem allows for that, it is a further stage."""
        order = "BpreShuffle" if p.preshuffled else "noBpreShuffle"
        path = self._find(f"f4gemm/f4gemm_bf16_per1x32Fp4_{order}_256x256.co")
        c = np.zeros((p.m, p.n), bfloat16)
        b = shuffle_weights(inputs["b"]) if p.preshuffled else inputs["b"]
        values: dict[str, Any] = {"D": c, "A": inputs["a"], "B": b, "alpha": 1.0, "beta": 0.0}
        values |= {"ScaleA": shuffle_scales(inputs["a_scale"]), "ScaleB": shuffle_scales(inputs["b_scale"])}
        values |= {"Mdim": p.m, "Ndim": p.n, "Kdim": p.k, "log2_k_split": 0}
        rows = {"D": p.n, "C": p.n, "A": p.k, "B": p.k, "ScaleA": p.k // 32, "ScaleB": p.k // 32}
        for name, elements in rows.items():
            values |= {f"stride{name}0": elements, f"stride{name}1": 1}
        launch = _launch(path, values, (p.n // _GEMM_TILE, p.m // _GEMM_TILE, 1))
        shuffling = 0 if p.preshuffled else 2 * (inputs["a_scale"].nbytes + inputs["b_scale"].nbytes)
        return Case([launch], lambda: {"c": c}, shuffling)

    def _attention(self, p: Attention, inputs: Arrays) -> Case:
        stem = f"fwd_hd{p.dim}_bf16{'_causal' * p.causal}"
        path = self._find(f"fmha_v3_fwd/MI300/{stem}_{p.rounding}.co", *_rtne(p, f"fmha_v3_fwd/{stem}.co"))
        q, k, v = (inputs[name] for name in "qkv")
        o, lse = np.zeros(p.q_shape, bfloat16), np.zeros(p.lse_shape, np.float32)
        values: dict[str, Any] = {"R": o, "Q": q, "K": k, "V": v, "LSE": lse, "scalar": p.scale, "lse": 1}
        values |= {"seq_len": p.tokens, "kv_seq_len": p.tokens, "qk_head_dim": p.dim, "v_head_dim": p.dim}
        values |= {"q_head_num": p.heads, "gqa": p.heads // p.kv_heads, "lse_Hs": lse.strides[1]}
        values["Ts"] = _QUERY_TILE * q.strides[1]
        values["msk_opt"] = 3 if p.causal and (p.heads % 8 or p.tokens > 16384) else 5
        for prefix, array in {"": q, "k_": k, "v_": v, "r_": o}.items():
            values |= dict(zip((f"{prefix}Bs", f"{prefix}Seqs", f"{prefix}Hs"), array.strides, strict=False))
        launch = _launch(path, values, _grid(p, _QUERY_TILE, pairs=p.causal), threads=512)
        return Case([launch], lambda: {"o": o, "lse": lse})

    def _attention_backward(self, p: Attention, inputs: Arrays) -> Case:
        """The kernel gives dK and dV for each query head; AITER then has torch add up each group."""
        path = self._find_dqdkdv(p)
        wide = self.target == "gfx950" and p.dim == 128
        key_tile = 256 if wide else 192
        dq, dk, dv = (np.zeros(p.q_shape, bfloat16) for _ in range(3))
        sums = dq
        if p.atomic32 or wide:
            sums = np.zeros((*p.lse_shape, p.dim), np.float32 if p.atomic32 else bfloat16).swapaxes(1, 2)
        delta = np.zeros(p.lse_shape, np.float32)
        values = _backward_values(p, inputs, {"dq": dq, "dk": dk, "dv": dv, "dq_acc": sums}, delta)

        launches, other_bytes = [], sums.nbytes  # of the fill with zeros
        if odo := self._optional(f"fmha_v3_bwd/bwd_hd{p.dim}_odo_bf16.co"):
            launches.append(_launch(odo, values, _grid(p, _ODO_TILE)))
        else:
            other_bytes += 2 * dq.nbytes + delta.nbytes
        own = {"dQ": sums, "Ts": key_tile * inputs["k"].strides[1]}
        launches.append(_launch(path, values | own, _grid(p, key_tile, pairs=p.causal)))
        last_stage = None if sums is dq else self._find_last_stage(p)
        if last_stage:
            launches.append(
                _launch(last_stage, values | {"Ts": _DQ_TILE * dq.strides[1]}, _grid(p, _DQ_TILE))
            )
        elif sums is not dq:
            other_bytes += sums.nbytes + dq.nbytes
        if p.heads > p.kv_heads:
            other_bytes += 2 * (dk.nbytes + inputs["k"].nbytes)

        def prepare() -> None:
            if not odo:
                products = inputs["o"].astype(np.float32) * inputs["do"].astype(np.float32)
                delta[...] = products.sum(3).swapaxes(1, 2)

        def results() -> Arrays:
            groups = (p.batch, p.tokens, p.kv_heads, -1, p.dim)
            dk_sum, dv_sum = (d.astype(np.float32).reshape(groups).sum(3) for d in (dk, dv))
            return {"dq": dq if last_stage else sums, "dk": dk_sum, "dv": dv_sum}

        return Case(launches, results, other_bytes, prepare)

    def _find_dqdkdv(self, p: Attention) -> Path:
        stem = f"fmha_v3_bwd/bwd_hd{p.dim}_bf16{'_causal' * p.causal}_a{32 if p.atomic32 else 16}"
        rounded = [f"{stem}_{p.rounding}{suffix}.co" for suffix in ("", "_pssk")]
        return self._find(*rounded, *_rtne(p, f"{stem}_psskddv.co"))

    def _find_last_stage(self, p: Attention) -> Path | None:
        stem = f"fmha_v3_bwd/bwd_hd{p.dim}_dq"
        if not p.atomic32:
            return self._find(f"{stem}_shuffle.co")
        return self._optional(f"{stem}_convert_bf16_{p.rounding}.co", f"{stem}_convert_bf16.co")

    def _optional(self, *names: str) -> Path | None:
        return next(filter(Path.exists, (self.hsa / self.target / name for name in names)), None)

    def _find(self, *names: str) -> Path:
        if path := self._optional(*names):
            return path
        raise Unavailable(f"AITER has no such kernel for {self.target}")


def _backward_values(p: Attention, inputs: Arrays, outputs: Arrays, delta: Array) -> dict[str, Any]:
    names = {"Q": "q", "K": "k", "V": "v", "O": "o", "dO": "do", "Lse": "lse"}
    names |= {"dQ": "dq", "dK": "dk", "dV": "dv", "dQ_acc": "dq_acc"}
    arrays = inputs | outputs
    values: dict[str, Any] = {name: arrays[ours] for name, ours in names.items()}
    values |= {"D": delta, "scalar": p.scale, "log2e": math.log2(math.e)}
    values |= {"nhead_q": p.heads, "ratio": p.heads // p.kv_heads, "Hs_lsed": delta.strides[1]}
    values |= dict.fromkeys(("seq_len", "seqlen_q", "seqlen_k", "max_seq_len_dq", "max_seqlen_dq"), p.tokens)
    values |= dict.fromkeys(("head_dim", "head_dim_q", "head_dim_k", "head_dim_v"), p.dim)
    strided = {f"_{name}": array for name, array in arrays.items()}
    strided |= {"": arrays["q"], "_kv": arrays["k"], "_dkv": arrays["dk"], "_d": delta.swapaxes(1, 2)}
    strided |= {"_dQ": arrays["dq"], "_dQ_acc": arrays["dq_acc"]}
    for suffix, array in strided.items():
        values |= dict(zip((f"BAs{suffix}", f"Seqs{suffix}", f"Hs{suffix}"), array.strides, strict=False))
    return values


def _rtne(p: Attention, name: str) -> list[str]:
    """A kernel with no rounding in its name converts in hardware, to nearest even."""
    return [name] if p.rounding == "rtne" else []


def _grid(p: Attention, tile: int, pairs: bool = False) -> Triple:
    """A causal workgroup takes a long tile and a short one."""
    return math.ceil(p.tokens / (tile * (2 if pairs else 1))), p.heads, p.batch


def _launch(path: Path, values: dict[str, Any], grid: Triple, threads: int = 256) -> Launch:
    slots = [slot for slot in wavec.load(path).binary.kernel.arguments if slot.name != "pad"]
    unused = {s.name: 0 if s.kind == "by_value" else None for s in slots if s.name.startswith(_UNUSED)}
    return foreign_launch(path, [(values | unused)[slot.name] for slot in slots], grid, threads)
