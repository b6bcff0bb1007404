"""Launches of AITER's assembly attention kernels, chosen and sized as AITER does."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.cases import Case, Unavailable
from benchmarks.peers.aiter_launches import bind, find, optional
from benchmarks.problems import Array, Arrays
from wavec import samples
from wavec.emulator.settings import Triple

_ODO_TILE = 128
_DQ_TILE = 64


@dataclass(frozen=True)
class AttentionShape:
    """Attention on bf16 `[batch, tokens, heads, dim]` arrays. A ragged batch is packed into one row."""

    query_lengths: tuple[int, ...]  # of each sequence
    key_lengths: tuple[int, ...]
    heads: int
    kv_heads: int
    dim: int = 128
    value_dim: int = 128
    causal: bool = False  # aligned to the last query and key
    backward: bool = False
    rounding: Literal["rtne", "rtna", "rtz"] = "rtne"
    atomic32: bool = True  # dQ adds up in float32 (A32), not in 16 bits (A16)
    ragged: bool = False  # needed if the lengths differ

    @property
    def batch(self) -> int:
        return len(self.query_lengths)

    @property
    def scale(self) -> float:
        return float(self.dim**-0.5)

    def rows(self, lengths: tuple[int, ...]) -> tuple[int, int]:
        if not self.ragged and len(set(lengths)) > 1:
            raise ValueError("sequences of different lengths need ragged=True")
        return (1, sum(lengths)) if self.ragged else (self.batch, lengths[0])

    @property
    def lse_shape(self) -> tuple[int, int, int]:
        batch, tokens = self.rows(self.query_lengths)
        return batch, self.heads, tokens

    def inputs(self) -> Arrays:
        """Random inputs: the backward's `o` and `lse` do not belong to the others."""
        queries, keys = (
            (*self.rows(self.query_lengths), self.heads),
            (*self.rows(self.key_lengths), self.kv_heads),
        )
        shapes = {"q": (*queries, self.dim), "k": (*keys, self.dim), "v": (*keys, self.value_dim)}
        if self.backward:
            shapes |= dict.fromkeys(("do", "o"), (*queries, self.value_dim))
        arrays = {name: samples.normal(shapes[name], bfloat16, seed) for seed, name in enumerate(shapes)}
        return arrays | {"lse": samples.normal(self.lse_shape, np.float32)} if self.backward else arrays


def attention_case(target: str, hsa: Path, shape: AttentionShape, inputs: Arrays | None = None) -> Case:
    """Raises `Unavailable` where AITER has no assembly kernel. `hsa` is a wheel's or a checkout's folder."""
    return (_backward if shape.backward else _forward)(hsa / target, shape, inputs or shape.inputs())


def _forward(folder: Path, p: AttentionShape, inputs: Arrays) -> Case:
    latent, is_gfx942 = p.dim != p.value_dim, folder.name == "gfx942"
    dims = f"{p.dim}{'x' if is_gfx942 else '_hd'}{p.value_dim}" if latent else p.dim
    stem, group = f"fwd_hd{dims}_bf16{'_causal' * p.causal}", "_group" * p.ragged
    path = find(
        folder, f"fmha_v3_fwd/MI300/{stem}_{p.rounding}{group}.co", *_rtne(p, f"fmha_v3_fwd/{stem}{group}.co")
    )
    q, k, v = (inputs[name] for name in "qkv")
    tile, heads_first = 128 if latent else 256, latent and is_gfx942
    o, lse = np.zeros((*q.shape[:3], p.value_dim), bfloat16), np.zeros(p.lse_shape, np.float32)
    values: dict[str, Any] = {"R": o, "Q": q, "K": k, "V": v, "LSE": lse, "scalar": p.scale, "lse": 1}
    values |= {
        "seq_len": q.shape[1],
        "kv_seq_len": k.shape[1],
        "qk_head_dim": p.dim,
        "v_head_dim": p.value_dim,
    }
    values |= {"q_head_num": p.heads, "gqa": p.heads // p.kv_heads, "lse_Hs": lse.strides[1]}
    values["Ts"] = tile * q.strides[1]
    values["msk_opt"] = 0 if heads_first else 3 if p.causal and (p.heads % 8 or q.shape[1] > 16384) else 5
    for prefix, array in {"": q, "k_": k, "v_": v, "r_": o}.items():
        values |= dict(zip((f"{prefix}Bs", f"{prefix}Seqs", f"{prefix}Hs"), _strides(p, array), strict=True))
    tiles, _, _ = grid = _grid(p, p.query_lengths, tile, pairs=p.causal and not heads_first)
    if p.ragged or heads_first:
        grid = (p.heads, p.batch, tiles) if p.ragged else (p.heads, tiles, p.batch)
    launch = bind(path, values | _sequence_starts(p), grid, threads=2 * tile)
    return Case([launch], lambda: {"o": o, "lse": lse})


def _backward(folder: Path, p: AttentionShape, inputs: Arrays) -> Case:
    """The kernel gives dK and dV for each query head; AITER then has torch add up each group."""
    dim = -(-p.dim // 64) * 64  # the kernels pad smaller heads
    path, key_tile = _find_main_stage(folder, p, dim)
    q, k, v = (inputs[name] for name in "qkv")
    dq = sums = np.zeros(q.shape, bfloat16)
    dk, dv = (np.zeros((*x.shape[:2], p.heads, x.shape[3]), bfloat16) for x in (k, v))
    padded_length = -(-max(p.query_lengths) // 16) * 16
    if p.atomic32:
        sums = np.zeros((*p.lse_shape, p.dim), np.float32).swapaxes(1, 2)
    elif folder.name == "gfx950" and dim > 64:
        sums = np.zeros((p.batch, p.heads, padded_length, dim), bfloat16).swapaxes(1, 2)
    delta = np.zeros(p.lse_shape, np.float32)
    values = _backward_values(p, inputs | {"dq": dq, "dk": dk, "dv": dv, "dq_acc": sums}, delta)
    values |= dict.fromkeys(
        ("max_seq_len_dq", "max_seqlen_dq"), max(p.query_lengths) if p.atomic32 else padded_length
    )

    launches, other_bytes, group = [], sums.nbytes, "_group" * p.ragged  # the bytes of the fill with zeros
    if odo := optional(folder, f"fmha_v3_bwd/bwd_hd{-(-p.value_dim // 64) * 64}_odo_bf16{group}.co"):
        launches.append(bind(odo, values | {"head_dim": p.value_dim}, _grid(p, p.query_lengths, _ODO_TILE)))
    else:
        other_bytes += 2 * inputs["o"].nbytes + delta.nbytes
    own = {"dQ": sums, "Ts": key_tile * k.strides[1]}
    launches.append(bind(path, values | own, _grid(p, p.key_lengths, key_tile, pairs=p.causal)))
    last_stage = None if sums is dq else _find_last_stage(folder, p, dim)
    if last_stage:
        own = {"Ts": _DQ_TILE * dq.strides[1]}
        launches.append(bind(last_stage, values | own, _grid(p, p.query_lengths, _DQ_TILE)))
    elif sums is not dq:
        other_bytes += sums.nbytes + dq.nbytes
    if p.heads > p.kv_heads:
        other_bytes += dk.nbytes + dv.nbytes + k.nbytes + v.nbytes

    def prepare() -> None:
        if not odo:
            products = inputs["o"].astype(np.float32) * inputs["do"].astype(np.float32)
            delta[...] = products.sum(3).swapaxes(1, 2)

    def results() -> Arrays:
        dk_sum, dv_sum = (d.astype(np.float32).reshape(*k.shape[:3], -1, d.shape[3]).sum(3) for d in (dk, dv))
        return {"dq": dq if last_stage else sums, "dk": dk_sum, "dv": dv_sum}

    return Case(launches, results, other_bytes, prepare)


def _find_main_stage(folder: Path, p: AttentionShape, dim: int) -> tuple[Path, int]:
    """The plainest variant that can do the shape, and the keys in its tile."""
    if p.dim != p.value_dim and (p.dim, p.value_dim) != (192, 128):
        raise Unavailable("AITER has no such kernel: the heads of keys and values differ")
    dims = dim if p.dim == p.value_dim else "192_128"
    key_tile = 64 if dims == 192 else 256 if dims == 128 and folder.name == "gfx950" else 192
    is_square = p.query_lengths == p.key_lengths
    mask = "" if not p.causal else "_causal" if is_square else "_causal_br"
    # "pssk" variants take any lengths, and "pddv" ones any head size.
    any_lengths = p.ragged or not is_square or p.key_lengths[0] % 64
    variants = {
        "": not any_lengths and dim == p.dim,
        "_pssk": dim == p.dim,
        "_pddv": not any_lengths,
        "_psskddv": True,
    }
    stem = f"fmha_v3_bwd/bwd_hd{dims}_bf16{mask}_a{32 if p.atomic32 else 16}"
    endings = [f"{variant}{'_group' * p.ragged}.co" for variant, fits in variants.items() if fits]
    names = [name for end in endings for name in (f"{stem}_{p.rounding}{end}", *_rtne(p, stem + end))]
    return find(folder, *names), key_tile


def _find_last_stage(folder: Path, p: AttentionShape, dim: int) -> Path | None:
    stem, end = f"fmha_v3_bwd/bwd_hd{dim}_dq", f"{'_group' * p.ragged}.co"
    if not p.atomic32:
        return find(folder, f"{stem}_shuffle{end}")
    return optional(folder, f"{stem}_convert_bf16_{p.rounding}{end}", f"{stem}_convert_bf16{end}")


def _backward_values(p: AttentionShape, arrays: Arrays, delta: Array) -> dict[str, Any]:
    names = {"Q": "q", "K": "k", "V": "v", "O": "o", "dO": "do", "Lse": "lse"}
    names |= {"dQ": "dq", "dK": "dk", "dV": "dv", "dQ_acc": "dq_acc"}
    values: dict[str, Any] = {name: arrays[ours] for name, ours in names.items()}
    values |= {"D": delta, "scalar": p.scale, "log2e": math.log2(math.e)}
    values |= {"nhead_q": p.heads, "ratio": p.heads // p.kv_heads, "Hs_lsed": delta.strides[1]}
    values |= dict.fromkeys(("seq_len", "seqlen_q"), arrays["q"].shape[1]) | {
        "seqlen_k": arrays["k"].shape[1]
    }
    values |= dict.fromkeys(("head_dim", "head_dim_q"), p.dim)
    values |= dict.fromkeys(("head_dim_k", "head_dim_v"), p.value_dim)  # two names for one slot
    strided = {f"_{name}": array for name, array in arrays.items() if name != "lse"}
    strided |= {"": arrays["q"], "_kv": arrays["k"], "_dkv": arrays["dk"], "_d": delta.swapaxes(1, 2)}
    strided |= {"_dQ": arrays["dq"], "_dQ_acc": arrays["dq_acc"]}
    for suffix, array in strided.items():
        values |= dict(zip((f"BAs{suffix}", f"Seqs{suffix}", f"Hs{suffix}"), _strides(p, array), strict=True))
    return values | _sequence_starts(p)


def _strides(p: AttentionShape, array: Array) -> tuple[int, ...]:
    """Of the batch, the tokens and the heads."""
    return 0 if p.ragged and len(array) == 1 else array.strides[0], *array.strides[1:3]


def _sequence_starts(p: AttentionShape) -> dict[str, Array]:
    lengths = {"q": p.query_lengths, "k": p.key_lengths} if p.ragged else {}
    starts = {side: np.cumsum([0, *each], dtype=np.int32) for side, each in lengths.items()}
    return {
        f"ptr_{name}{suffix}": array
        for side, array in starts.items()
        for name in (f"{side}seq", f"seqstart_{side}")
        for suffix in ("", "_padding", "_padded")
    }


def _rtne(p: AttentionShape, name: str) -> list[str]:
    """A kernel with no rounding in its name converts in hardware, to nearest even."""
    return [name] if p.rounding == "rtne" else []


def _grid(p: AttentionShape, lengths: tuple[int, ...], tile: int, pairs: bool = False) -> Triple:
    """A causal workgroup takes a long tile and a short one."""
    return math.ceil(max(lengths) / (tile * (2 if pairs else 1))), p.heads, p.batch
