"""Writes the MLIR that wave-lang generates for its templates: `python wave_templates.py FOLDER`.

It runs under a Python that has wave-lang, whose MLIR bindings are older than ours and cannot share a process.
"""

import json
import sys
from pathlib import Path

from iree.compiler import ir
from wave_lang.kernel.wave.compile import WaveCompileOptions, wave_compile
from wave_lang.kernel.wave.constraints import MMAType, ScaledMMAType
from wave_lang.kernel.wave.scheduling.schedule_enums import SchedulingType
from wave_lang.kernel.wave.templates.attention_common import AttentionShape
from wave_lang.kernel.wave.templates.gemm import get_gemm_kernel
from wave_lang.kernel.wave.templates.test_kernels import get_broadcasted_scale_gemm_mxfp4
from wave_lang.kernel.wave.templates.vanilla_attention import get_vanilla_attention_kernel

SMALL, LARGE = MMAType.F32_16x16x16_F16, MMAType.F32_32x32x8_F16
ATTENTION = AttentionShape(2, 2, head_size=64, head_size_kv=64, query_seq_len=128, kv_seq_len=256)


def mxfp4_gemm():
    return *get_broadcasted_scale_gemm_mxfp4((64, 64, 16384), ScaledMMAType.F32_16x16x128_F8F6F4), []


# name: (template, target, options)
TEMPLATES = {
    "gemm": (lambda: get_gemm_kernel((128, 128, 4096), False, SMALL), "gfx942", {}),
    "gemm_dynamic": (lambda: get_gemm_kernel((100, 72, 200), True, SMALL), "gfx942", {}),
    "gemm_buffers": (
        lambda: get_gemm_kernel((100, 72, 4090), False, LARGE),
        "gfx942",
        {"use_buffer_ops": True},
    ),
    "gemm_direct_to_lds": (
        lambda: get_gemm_kernel((128, 128, 4096), False, MMAType.F32_16x16x32_F16, block_shape=(64, 64, 64)),
        "gfx950",
        {"use_buffer_ops": True, "use_global_to_shared": True},
    ),
    "gemm_prefetch": (
        lambda: get_gemm_kernel((128, 128, 4096), False, SMALL),
        "gfx90a",
        {"schedule": SchedulingType.PREFETCH, "use_scheduling_barriers": True},
    ),
    "gemm_ping_pong": (
        lambda: get_gemm_kernel(
            (256, 512, 1024), False, SMALL, block_shape=(128, 256, 64), waves_per_block=(4, 2)
        ),
        "gfx942",
        {"schedule": SchedulingType.PREFETCH, "use_buffer_ops": True},
    ),
    "mxfp4_gemm": (mxfp4_gemm, "gfx950", {}),
    "attention": (lambda: get_vanilla_attention_kernel(ATTENTION, (SMALL, SMALL), False), "gfx942", {}),
    "attention_causal": (
        lambda: get_vanilla_attention_kernel(ATTENTION, (LARGE, LARGE), False, is_causal=True),
        "gfx950",
        {},
    ),
}


def main(folder):
    for name, (template, target, options) in TEMPLATES.items():
        kernel, constants, dynamic = template()
        options = WaveCompileOptions(
            subs=constants, dynamic_symbols=dynamic, target=target, compile_to_mlir=True, **options
        )
        with ir.Context():
            module = ir.Module.parse(wave_compile(options, kernel).asm)
            (folder / f"{name}.mlir").write_text(module.operation.get_asm(print_generic_op_form=True))
        (folder / f"{name}.json").write_text(json.dumps({"target": target}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
