"""Kernels of a few repeated instructions, and the timings that others have published for them."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.driver.loading import load
from wavec.emitters.link import assemble
from wavec.profiler import launches
from wavec.runtime.launch import Launch

_REPEATS = 64
_KERNEL = """
.amdgcn_target "amdgcn-amd-amdhsa--{target}"
.text
.globl micro
.p2align 8
.type micro,@function
micro:
  s_load_dwordx2 s[4:5], s[0:1], 0
  v_and_b32 v1, 63, v0
  v_mul_u32_u24 v1, {stride}, v1
  s_waitcnt lgkmcnt(0)
{code}
  s_waitcnt vmcnt(0) lgkmcnt(0)
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel micro
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr {vgprs}
  .amdhsa_next_free_sgpr 16
  .amdhsa_accum_offset 64
  .amdhsa_group_segment_fixed_size {lds}
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: micro
    .symbol: micro.kd
    .args: [{{.name: data, .offset: 0, .size: 8, .value_kind: global_buffer, .address_space: global}}]
    .kernarg_segment_size: 8
    .kernarg_segment_align: 8
    .group_segment_fixed_size: {lds}
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .sgpr_count: 22
    .vgpr_count: {vgprs}
    .max_flat_workgroup_size: 1024
.end_amdgpu_metadata
"""


def assembly(target: str, code: str, stride: int = 0, vgprs: int = 64, lds: int = 16384) -> str:
    """In `code`, s2 is the workgroup, s[4:5] points to an array, and v1 is the lane times `stride`."""
    return _KERNEL.format(target=target, code=code.replace("; ", "\n"), stride=stride, vgprs=vgprs, lds=lds)


def bind(
    text: str,
    waves: int = 1,
    workgroups: int = 1,
    data_bytes: int = 1 << 20,
    data: NDArray[Any] | None = None,
) -> Launch:
    program = load(assemble(text, re.findall(r"--(gfx\w+)", text)[0]))
    data = np.zeros(data_bytes, np.uint8) if data is None else data
    return program.bind(data, grid=workgroups, block=64 * waves)


class Fact(NamedTuple):
    target: str
    name: str
    body: str
    published: int  # cycles of one repeat
    source: str  # as in the model's table of parameters
    waves: int = 1
    stride: int = 0
    slack: int = 0  # for latencies: the published ones leave out the issue of the wait that follows
    misaligned: bool = False

    def modelled(self) -> float:
        """The cycles of one repeat, once the queues have filled."""
        text = assembly(self.target, self._repeated(), self.stride)
        (estimate,) = launches.estimate([bind(text, self.waves)])
        repeated = slice(-2 - _REPEATS * len(self.body.split("; ")), -2)
        times = (
            estimate.run.issue_times[0].reshape(self.waves, -1)[:, repeated].reshape(self.waves, _REPEATS, -1)
        )
        first, last = _REPEATS // 4, 3 * _REPEATS // 4
        return float((times[:, last, 0] - times[:, first, 0]).mean() / (last - first))

    def clocked(self) -> tuple[Launch, Callable[[], float]]:
        """A launch that reads the GPU's clock, and what then gives the cycles of one repeat.

        Two runs of different lengths cancel the clock's own cost. The last pass finds the code cached.
        """
        clock = "s_waitcnt vmcnt(0) lgkmcnt(0); s_barrier; s_memtime s[{}:{}]; s_waitcnt lgkmcnt(0)".format
        runs = f"{clock(8, 9)}; {self._repeated()}; {clock(10, 11)}; {self._repeated(2)}; {clock(12, 13)}"
        loop = (
            f"s_mov_b32 s3, 3; again:; {runs}; s_sub_u32 s3, s3, 1; s_cmp_lg_u32 s3, 0; s_cbranch_scc1 again"
        )
        report = "s_sub_u32 s12, s12, s10; s_sub_u32 s10, s10, s8; s_sub_u32 s12, s12, s10; v_mov_b32 v2, s12"
        code = (
            f"s_mov_b64 s[6:7], s[4:5]; {loop}; {report}; v_mov_b32 v1, 0; global_store_dword v1, v2, s[6:7]"
        )
        data = np.zeros(1 << 18, np.int32)
        launch = bind(assembly(self.target, code, self.stride), self.waves, data=data)
        return launch, lambda: int(data[0]) / _REPEATS

    def _repeated(self, times: int = 1) -> str:
        start = "s_nop 0; .p2align 3" + "; s_nop 0" * self.misaligned
        return f"{start}; .rept {times * _REPEATS}; {self.body}; .endr"


def _mfma(opcode: str, inputs: int, results: int, modifiers: str = "") -> str:
    a, c = f"v[8:{7 + inputs}]", f"v[32:{31 + results}]"
    return f"{opcode} {c}, {a}, {a}, {c}{modifiers}"


def _scaled(shape: str, results: int, fp8: bool) -> str:
    modifiers = ", v2, v2 op_sel_hi:[0,0,0]" + ("" if fp8 else " cbsz:4 blgp:4")
    return _mfma(f"v_mfma_scale_f32_{shape}_f8f6f4", 8 if fp8 else 4, results, modifiers)


_ADD, _EXP = "; v_add_f32 v2, v3, v3", "; v_exp_f32 v2, v3"
_FMA = "v_fma_f32 v2, v3, v3, v3"
_PACKED = "; v_pk_add_f32 v[2:3], v[4:5], v[4:5]"
_SMALL, _LARGE = _mfma("v_mfma_f32_16x16x16_bf16", 2, 4), _mfma("v_mfma_f32_32x32x8_bf16", 2, 16)
_DEEP = _mfma("v_mfma_f32_32x32x16_bf16", 4, 16)
_READ, _LOAD = "ds_read_b128 v[4:7], v1", "global_load_dword v2, v1, s[4:5]"
_NEXT_LINE = "; s_add_u32 s4, s4, 256; s_addc_u32 s5, s5, 0"

FACTS = (
    Fact("gfx90a", "bf16 MFMA 16x16x16", _mfma("v_mfma_f32_16x16x16bf16_1k", 2, 4), 32, "calc"),
    Fact("gfx90a", "bf16 MFMA 32x32x8", _mfma("v_mfma_f32_32x32x8bf16_1k", 2, 16), 64, "calc"),
    Fact("gfx942", "bf16 MFMA 16x16x16", _SMALL, 16, "isa"),
    Fact("gfx942", "bf16 MFMA 32x32x8", _LARGE, 32, "isa"),
    Fact("gfx950", "bf16 MFMA 16x16x32", _mfma("v_mfma_f32_16x16x32_bf16", 4, 4), 16, "isa"),
    Fact("gfx950", "bf16 MFMA 32x32x16", _DEEP, 32, "isa"),
    Fact("gfx950", "FP4 MFMA 16x16x128", _scaled("16x16x128", 4, False), 16, "isa"),
    Fact("gfx950", "FP4 MFMA 32x32x64", _scaled("32x32x64", 16, False), 32, "isa"),
    Fact("gfx950", "FP8 MFMA 16x16x128", _scaled("16x16x128", 4, True), 32, "isa"),
    Fact("gfx950", "FP8 MFMA 32x32x64", _scaled("32x32x64", 16, True), 64, "isa"),
    Fact("gfx942", "16-cycle MFMA, 3 adds", _SMALL + 3 * _ADD, 16, "pyhip"),
    Fact("gfx942", "16-cycle MFMA, 4 adds", _SMALL + 4 * _ADD, 20, "pyhip"),
    Fact("gfx942", "16-cycle MFMA, exp", _SMALL + _EXP, 20, "pyhip"),
    Fact("gfx942", "16-cycle MFMA, packed add", _SMALL + _PACKED, 28, "pyhip"),
    Fact("gfx942", "MFMA, 3 adds, MFMA, exp", f"{_SMALL}{3 * _ADD}; {_SMALL}{_EXP}", 36, "pyhip"),
    Fact("gfx942", "MFMA, MFMA, 3 adds, exp", f"{_SMALL}; {_SMALL}{3 * _ADD}{_EXP}", 48, "pyhip"),
    Fact("gfx942", "8-byte FMA, aligned", _FMA, 4, "pyhip"),
    Fact("gfx942", "8-byte FMA, misaligned", _FMA, 5, "pyhip", misaligned=True),
    Fact("gfx942", "32-cycle MFMA, 7 adds", _LARGE + 7 * _ADD, 32, "calc"),
    Fact("gfx950", "32-cycle MFMA, 6 adds", _DEEP + 6 * _ADD, 32, "gluon"),
    Fact("gfx950", "32-cycle MFMA, 7 adds", _DEEP + 7 * _ADD, 36, "gluon"),
    Fact("gfx950", "32-cycle MFMA, 3 exp", _DEEP + 3 * _EXP, 32, "gluon"),
    Fact("gfx950", "32-cycle MFMA, packed add", _DEEP + _PACKED, 48, "gluon"),
    Fact(
        "gfx950",
        "scaled 16-cycle MFMA, LDS read",
        f"{_scaled('16x16x128', 4, False)}; {_READ}",
        16,
        "gluon",
        stride=16,
    ),
    Fact("gfx942", "16-byte LDS read, one wave", _READ, 16, "pyhip", stride=16),
    Fact("gfx942", "16-byte LDS read, four waves", _READ, 32, "gluon", 4, 16),
    Fact("gfx942", "4-byte LDS read, all in one bank", "ds_read_b32 v2, v1", 64, "pyhip", stride=128),
    Fact("gfx942", "16-byte LDS write", "ds_write_b128 v1, v[4:7]", 20, "rocprof", stride=16),
    Fact("gfx950", "16-byte LDS read, four waves", _READ, 16, "gluon", 4, 16),
    Fact("gfx950", "the same with two-way conflicts", _READ, 32, "gluon", 4, 32),
    Fact("gfx950", "8-byte LDS read, four waves", "ds_read_b64 v[2:3], v1", 8, "gluon", 4, 8),
    Fact("gfx950", "16-byte load, four waves", "global_load_dwordx4 v[4:7], v1, s[4:5]", 64, "gluon", 4, 16),
    Fact("gfx942", "LDS latency, 4 bytes", "ds_read_b32 v2, v1; s_waitcnt lgkmcnt(0)", 52, "pyhip", 1, 4, 4),
    Fact("gfx942", "LDS latency, 16 bytes", f"{_READ}; s_waitcnt lgkmcnt(0)", 64, "pyhip", 1, 16, 4),
    Fact("gfx942", "L1 latency", f"{_LOAD}; s_waitcnt vmcnt(0)", 116, "mt4g", 1, 4, 4),
    Fact("gfx942", "HBM latency", f"{_LOAD}{_NEXT_LINE}; s_waitcnt vmcnt(0)", 800, "pyhip", 1, 4, 8),
)
