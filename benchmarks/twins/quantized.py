"""Quantising to FP8, and GEMMs with FP8 or int4 operands."""

from typing import Any

import torch

import wavec
import wavec.lang as wl
from examples.int4_gemm import buffers, int4_gemm


def _compute_units() -> int:
    return torch.cuda.get_device_properties().multi_processor_count


@wl.kernel(waves=lambda WAVES: WAVES)
def quantize_rows(x: wl.Tensor, codes: wl.Tensor, scales: wl.Tensor, BLOCK: wl.Const, WAVES: wl.Const):
    row = wl.workgroup(0)
    values = wl.load(x[row].tile(0, (BLOCK,))).to(wl.f32)
    scales[row] = scale = abs(values).max() / codes.dtype.highest
    wl.store(codes[row].tile(0, (BLOCK,)), values * (1 / scale))


def aiter_quantize_fp8(x: Any, *, waves: int = 4) -> Any:
    is_fnuz = "gfx942" in torch.cuda.get_device_properties().gcnArchName
    codes = torch.empty_like(x, dtype=torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn)
    scales, block = x.new_empty(len(x), dtype=torch.float32), 1 << (x.shape[1] - 1).bit_length()
    wavec.compile(quantize_rows, BLOCK=block, WAVES=waves).launch(x, codes, scales, grid=len(x))
    return codes, scales


@wl.kernel(
    waves=lambda WAVES: WAVES, grid=lambda out, BM, BN: (wl.cdiv(out.shape[0], BM), wl.cdiv(out.shape[1], BN))
)
def block_scaled_gemm(
    x: wl.Tensor,
    w: wl.Tensor,
    x_scales: wl.Tensor,
    w_scales: wl.Tensor,
    out: wl.Tensor,
    BM: wl.Const,
    BN: wl.Const,
    WAVES: wl.Const,
):
    row, column, total = wl.workgroup(0) * BM, wl.workgroup(1) * BN, wl.zeros((BM, BN))
    for k in range(0, x.shape[1], 128):
        product = wl.mma(wl.load(x.tile(row, k, (BM, 128))), wl.load(w.tile(column, k, (BN, 128))).T)
        total += product * (
            wl.load(x_scales.tile(row, k // 128, (BM, 1))) * w_scales[column // 128, k // 128]
        )
    wl.store(out.tile(row, column, (BM, BN)), total)


def aiter_gemm_fp8_block_scale(
    x: Any, w: Any, x_scales: Any, w_scales: Any, *, block_m: int = 128, block_n: int = 128, waves: int = 8
) -> Any:
    out, block_n = x.new_empty(len(x), len(w), dtype=torch.bfloat16), min(block_n, 128)
    while block_m > 32 and out.numel() < 0.7 * block_m * block_n * _compute_units():
        block_m, block_n = max(block_m // 2, block_n // 2), min(block_m, block_n)
    waves = min(waves, max(block_m * block_n // 2048, 4))
    wavec.compile(block_scaled_gemm, BM=block_m, BN=block_n, WAVES=waves).launch(
        x, w, x_scales, w_scales, out
    )
    return out


def vllm_gemm_int4(
    x: Any, packed: Any, scales: Any, *, block_m: int = 64, block_n: int = 128, waves: int = 4
) -> Any:
    (m, n), block_m = (len(x), scales.shape[1]), min(block_m, 16 * 2 ** ((len(x) - 1) // 16).bit_length())
    wanted = _compute_units() * (2 if block_m < 64 else 1)
    splits = min(wl.cdiv(wanted, wl.cdiv(m, block_m) * wl.cdiv(n, block_n)), 8)
    parts, arrivals = buffers(m, n, block_m, block_n, splits)
    out, scratch = x.new_empty(m, n), (x.new_empty(parts, dtype=torch.float32), packed.new_zeros(arrivals))
    wavec.compile(int4_gemm, BM=block_m, BN=block_n, WAVES=waves).launch(x, packed, scales, out, *scratch)
    return out
