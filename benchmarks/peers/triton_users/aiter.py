"""Inference kernels from AITER's Triton folder."""

from importlib import import_module
from typing import Any

import torch
import triton.language as tl

from benchmarks.peers.triton_users import references
from benchmarks.peers.triton_users.workload import (
    TOKENS,
    VOCABULARIES,
    WIDTHS,
    Call,
    indices,
    integers,
    normal,
    workload,
)

_SMALL_GEMM = {"m": 200, "n": 256, "k": 512}
_GEMM = {"m": (256, 1024, 4096), "n": (2048, 4096, 7168), "k": (2048, 4096, 7168)}
_SMALL_MOE = {"tokens": 100, "experts": 16, "top": 4}
_MOE = {"tokens": (1024, 2048, 4096), "experts": (128, 256), "top": (8,)}
_SMALL_DECODE = {"batch": 2, "length": 320}
_DECODE = {"batch": (32, 64), "length": (2048, 4096)}
_LATENT, _ROTARY, _MLA_HEADS = 512, 64, 16  # DeepSeek V3 on one of eight GPUs


def _entry(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"aiter.ops.triton.{module}"), name)


def _fp8() -> Any:
    return _entry("utils.types.get_fp8_e4m3_dtype")()


def _page_table(batch: int, length: int, page: int) -> Any:
    return indices(torch.randperm(batch * length // page).view(batch, -1))


@workload({"rows": 37, "width": 1000})
def softmax(rows: int, width: int) -> Call:
    return Call([normal(rows, width)], _entry("softmax.softmax"), lambda x: x.softmax(-1))


@workload({"rows": 37, "width": 1000}, gradients=2)
def rms_norm(rows: int, width: int) -> Call:
    normalize = _entry("normalization.rmsnorm.rms_norm")
    return Call([normal(rows, width), normal(width)], lambda x, w: normalize(x, w, 1e-6), references.rms_norm)


@workload({"rows": 37, "width": 1000}, gradients=3)
def layer_norm(rows: int, width: int) -> Call:
    normalize = _entry("normalization.norm.layer_norm")
    inputs = [normal(rows, width), normal(width), normal(width)]
    return Call(inputs, lambda *inputs: normalize(*inputs, 1e-6), references.layer_norm)


@workload(
    {"rows": 37, "width": 1024},
    {"rows": TOKENS, "width": WIDTHS},
    tolerance=0.04,
    work=lambda rows, width: (0, 3 * rows * width),
)  # FP8 keeps 4 bits
def quantize_fp8(rows: int, width: int) -> Call:
    def run(x: Any) -> Any:
        codes, scales = torch.empty_like(x, dtype=_fp8()), x.new_empty(rows, dtype=torch.float32)
        _entry("quant.quant.dynamic_per_token_quant_fp8_i8")(codes, x, scales)
        return codes, scales

    def reference(x: Any) -> Any:
        scales = x.abs().amax(1) / torch.finfo(_fp8()).max
        return x / scales[:, None], scales

    return Call([normal(rows, width)], run, reference)


@workload(
    {"rows": 3, "classes": 5000},
    {"rows": (32, 64), "classes": VOCABULARIES},
    must_run=True,
    work=lambda rows, classes: (0, 4 * rows * classes),
)
def top_k(rows: int, classes: int) -> Call:
    select = _entry("topk.topk")
    return Call([normal(rows, classes, dtype=torch.float32)], lambda x: select(x, 8), lambda x: x.topk(8))


@workload(_SMALL_GEMM, _GEMM, work=lambda m, n, k: (2 * m * n * k, 2 * (m * k + n * k + m * n)))
def gemm_bf16(m: int, n: int, k: int) -> Call:
    return Call(
        [normal(m, k), normal(n, k)], _entry("gemm.basic.gemm_a16w16.gemm_a16w16"), lambda x, w: x @ w.T
    )


@workload(
    _SMALL_GEMM, _GEMM, work=lambda m, n, k: (2 * m * n * k, m * k + n * k + 2 * m * n), matrix_type="fp8"
)
def gemm_fp8_block_scale(m: int, n: int, k: int) -> Call:
    def reference(x: Any, w: Any, x_scales: Any, w_scales: Any) -> Any:
        w_scales = w_scales.repeat_interleave(128, 0)
        return (x * x_scales.repeat_interleave(128, 1)) @ (w * w_scales.repeat_interleave(128, 1)).T

    scales = [normal(rows, k // 128, dtype=torch.float32).exp() for rows in (m, n // 128)]
    inputs = [normal(m, k, dtype=_fp8()), normal(n, k, dtype=_fp8()), *scales]
    return Call(inputs, _entry("gemm.basic.gemm_a8w8_blockscale.gemm_a8w8_blockscale"), reference)


@workload(_SMALL_GEMM, targets=["gfx950"])
def gemm_mxfp4(m: int, n: int, k: int) -> Call:
    codes = [integers(256, rows, k // 2, dtype=torch.uint8) for rows in (m, n)]
    scales = [integers(128, k // 32, rows, dtype=torch.uint8, low=124).T for rows in (m, n)]
    return Call([*codes, *scales], _entry("gemm.basic.gemm_afp4wfp4.gemm_afp4wfp4"), references.mxfp4_gemm)


@workload(
    _SMALL_MOE, _MOE, must_run=True, work=lambda tokens, experts, top: (0, tokens * (4 * experts + 8 * top))
)
def moe_routing(tokens: int, experts: int, top: int) -> Call:
    def run(logits: Any) -> Any:
        routed, gather, _ = _entry("moe.moe_routing.routing.routing")(logits, top)
        return routed.gate_scal, routed.expt_hist, gather.long() // top

    def reference(logits: Any) -> Any:
        scores, chosen = logits.topk(top)
        order = chosen.flatten().argsort(stable=True)
        return scores.softmax(-1).flatten()[order], chosen.flatten().bincount(minlength=experts), order // top

    return Call([normal(tokens, experts, dtype=torch.float32)], run, reference)


def _choices(tokens: int, experts: int, top: int) -> Any:
    return indices(torch.rand(tokens, experts).topk(top).indices)


def _aligned(chosen: Any, experts: int, block: int) -> tuple[Any, Any, Any]:
    """Each expert's assignments, padded to whole blocks; each block's expert; and their length."""
    flat = chosen.flatten().long()
    counts = flat.bincount(minlength=experts)
    blocks, order = (counts + block - 1) // block, flat.argsort(stable=True)
    shifts = (blocks * block - counts).cumsum(0) - (blocks * block - counts)
    slots, owners, length = _unaligned(chosen, experts, block)
    slots[torch.arange(len(flat)) + shifts[flat[order]]] = order.int()
    owners[: blocks.sum()] = torch.repeat_interleave(blocks)
    return slots, owners, length.fill_(blocks.sum() * block)


def _unaligned(chosen: Any, experts: int, block: int) -> tuple[Any, Any, Any]:
    most = chosen.numel() + experts * (block - 1)
    return chosen.new_full([most], chosen.numel()), chosen.new_zeros(-(-most // block)), chosen.new_zeros(1)


@workload(_SMALL_MOE, _MOE, must_run=True, work=lambda tokens, experts, top: (0, 8 * tokens * top))
def moe_align(tokens: int, experts: int, top: int) -> Call:
    def run(chosen: Any) -> Any:
        results = _unaligned(chosen, experts, 64)
        _entry("moe.moe_align_block_size.moe_align_block_size_triton")(chosen, experts, 64, *results)
        return results

    return Call([_choices(tokens, experts, top)], run, lambda chosen: _aligned(chosen, experts, 64))


@workload(
    _SMALL_MOE | {"n": 256, "k": 256},
    {"tokens": (256, 1024, 2048), "experts": (32, 64), "n": (1024, 1536), "k": (2048, 2560)},
    work=lambda tokens, experts, top, n, k: (
        2 * tokens * top * n * k,
        2 * (experts * n * k + tokens * (k + top * n)),
    ),
)
def moe_gemm(tokens: int, experts: int, top: int, n: int, k: int) -> Call:
    config = _entry("utils.moe_config_utils.get_optimal_moe_config")(torch.bfloat16, M=tokens)

    def run(x: Any, weights: Any, gates: Any, chosen: Any, *aligned: Any) -> Any:
        out, quantized = x.new_empty(tokens, top, n), (False, False, False)
        arguments = (None, None, None, gates, chosen, *aligned, True, top, tl.bfloat16, *quantized)
        _entry("moe.moe_op.fused_moe")(x, weights, out, *arguments, config=config)
        return out

    def reference(x: Any, weights: Any, gates: Any, chosen: Any, *_: Any) -> Any:
        return torch.einsum("tk,tenk,te->ten", x, weights[chosen.long()], gates)

    chosen, gates = _choices(tokens, experts, top), normal(tokens, top, dtype=torch.float32).softmax(-1)
    aligned = _aligned(chosen, experts, config["BLOCK_SIZE_M"])
    return Call([normal(tokens, k), normal(experts, n, k), gates, chosen, *aligned], run, reference)


@workload(
    {"tokens": 200, "heads": 8},
    {"tokens": (2048, 4096), "heads": (32, 64)},
    gradients=3,
    work=lambda tokens, heads: (2 * 128 * heads * tokens**2, 5 * 128 * heads * tokens),
)
def flash_attention(tokens: int, heads: int) -> Call:
    attend = _entry("attention.mha.flash_attn_func")
    inputs = [normal(1, tokens, count, 128) for count in (heads, heads // 4, heads // 4)]
    return Call(inputs, lambda *qkv: attend(*qkv, causal=True), lambda *qkv: references.attention(*qkv, True))


@workload(
    _SMALL_DECODE,
    {"batch": (16, 32), "length": (2048, 4096)},
    work=lambda batch, length: (4 * 32 * 128 * batch * length, 4 * 8 * 128 * batch * length),
)
def paged_decode(batch: int, length: int) -> Call:
    def run(q: Any, keys: Any, values: Any, table: Any) -> Any:
        out, starts, lengths = torch.empty_like(q), indices(range(batch + 1)), indices([length] * batch)
        arguments = (starts, 1, lengths, length, 128**-0.5, True, (-1, -1), table, 0, None, None, None)
        _entry("attention.unified_attention.unified_attention")(q, keys, values, out, *arguments)
        return out

    caches = [normal(batch * length // 16, 16, 8, 128) for _ in range(2)]
    return Call([normal(batch, 32, 128), *caches, _page_table(batch, length, 16)], run, references.decode)


def _mla_work(batch: int, length: int) -> tuple[int, int]:
    return 2 * _MLA_HEADS * (2 * _LATENT + _ROTARY) * batch * length, 2 * (_LATENT + _ROTARY) * batch * length


def _mla(batch: int, length: int, page: int, attend: Any) -> Call:
    def run(q: Any, cache: Any, table: Any) -> Any:
        out = q.new_empty(batch, _MLA_HEADS, _LATENT)
        attend(q, cache, table, out, (_LATENT + _ROTARY) ** -0.5)
        return out

    q, cache = (
        normal(batch, _MLA_HEADS, _LATENT + _ROTARY),
        normal(batch * length // page, page, 1, _LATENT + _ROTARY),
    )
    inputs = [q, cache, _page_table(batch, length, page)]
    return Call(inputs, run, lambda q, cache, table: references.decode(q, cache, cache[..., :_LATENT], table))


@workload(_SMALL_DECODE, _DECODE, work=_mla_work)
def mla_decode_page1(batch: int, length: int) -> Call:
    def attend(q: Any, cache: Any, table: Any, out: Any, scale: float, splits: int = 16) -> None:
        keys, starts = cache[:, 0], indices(range(0, (batch + 1) * length, length))
        partials = q.new_empty(batch, _MLA_HEADS, splits, _LATENT + 1, dtype=torch.bfloat16)
        arguments = (starts, table.flatten(), None, _LATENT, _ROTARY, None, None, partials, splits, scale)
        decode = _entry("attention.mla_decode_rope.decode_attention_fwd_grouped_rope")
        decode(q, keys, keys[..., :_LATENT], out, *arguments)

    return _mla(batch, length, 1, attend)


@workload(_SMALL_DECODE, _DECODE, work=_mla_work)
def mla_decode_page16(batch: int, length: int) -> Call:
    def attend(q: Any, cache: Any, table: Any, out: Any, scale: float) -> None:
        starts, lengths = indices(range(batch + 1)), indices([length] * batch)
        arguments = (starts, lengths, length, table, scale, _LATENT, _ROTARY, True, None, None)
        _entry("attention.mla.mla_decode_fwd")(q, cache, out, *arguments)

    return _mla(batch, length, 16, attend)


@workload(
    {"tokens": 21, "heads": 16},
    {"tokens": (256, 1024, 4096), "heads": (32, 64)},
    work=lambda tokens, heads: (0, 4 * 128 * tokens * (heads + 16)),
)
def rope_and_cache(tokens: int, heads: int) -> Call:
    def run(
        q: Any, k: Any, v: Any, keys: Any, values: Any, slots: Any, places: Any, cos: Any, sin: Any
    ) -> Any:
        fused, one = _entry("fusions.fused_kv_cache.fused_qk_rope_reshape_and_cache"), q.new_ones(1).float()
        options = {"is_neox": True, "flash_layout": True, "apply_scale": False, "output_zeros": False}
        return fused(q, k, v, keys, values, slots, places, cos, sin, one, one, **options)[0], keys, values

    def reference(
        q: Any, k: Any, v: Any, keys: Any, values: Any, slots: Any, places: Any, *tables: Any
    ) -> Any:
        angles = [table[places, None] for table in tables]
        keys.flatten(0, 1)[slots], values.flatten(0, 1)[slots] = references.rotate(k, *angles), v
        return references.rotate(q, *angles), keys, values

    pages, angles = tokens // 8, normal(8192, 64)
    inputs = [normal(tokens, count, 128) for count in (heads, 8, 8)] + [
        normal(pages, 16, 8, 128) for _ in "kv"
    ]
    slots, places = (
        torch.randperm(16 * pages, device="cuda")[:tokens],
        integers(8192, tokens, dtype=torch.int64),
    )
    return Call([*inputs, slots, places, angles.cos(), angles.sin()], run, reference)
