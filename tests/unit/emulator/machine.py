"""Runs lines of assembly on chosen registers and memory."""

import json
import struct
from typing import NamedTuple

import numpy as np

from wavec.emitters.link import assemble
from wavec.emulator.launch import launch
from wavec.emulator.settings import Region, Report, Settings
from wavec.runtime.codeobject import CodeObject

VGPRS, SGPRS = 64, 16
MEMORY_BYTES = LDS_BYTES = 4096
SETTLE = "s_waitcnt vmcnt(0) lgkmcnt(0); s_nop 15; s_nop 7"

# A body finds the memory's address in s[20:21], a descriptor of it in s[24:27], its workgroup in s28,
# its thread in v70 and 4 times that in v71. s14 and s15 go in and out as SCC and VCC's low half.
_ROWS = [(f"v[{n}:{n + 3}]", f"s[22:23] offset:{4 * (SGPRS + n)}") for n in range(0, VGPRS, 4)]
_START = f"""
s_load_dwordx4 s[20:23], s[0:1], 0; s_mov_b32 s28, s2; v_mov_b32 v70, v0; v_lshlrev_b32 v71, 2, v0
v_lshlrev_b32 v72, 8, v0; s_waitcnt lgkmcnt(0)
s_mov_b64 s[24:25], s[20:21]; s_mov_b32 s26, {MEMORY_BYTES}; s_mov_b32 s27, 0x20000
{";".join(f"global_load_dwordx4 {registers}, v72, {place}" for registers, place in _ROWS)}
s_load_dwordx16 s[0:15], s[22:23], 0; {SETTLE}
s_cmp_lg_u32 s14, 0; s_mov_b32 vcc_lo, s15; s_mov_b32 vcc_hi, s15
"""
_END = f"""
{SETTLE}; s_cselect_b32 s14, 1, 0; s_mov_b32 s15, vcc_lo; s_mov_b64 exec, -1
{";".join(f"global_store_dwordx4 v72, {registers}, {place}" for registers, place in _ROWS)}
{";".join(f"v_writelane_b32 v73, s{n}, {n}" for n in range(SGPRS))}
v_cmpx_gt_u32 vcc, {SGPRS}, v70; v_and_b32 v71, 63, v71; global_store_dword v71, v73, s[22:23]
"""
_DIRECTIVES = {
    "user_sgpr_kernarg_segment_ptr": 1,
    "kernarg_size": 16,
    "group_segment_fixed_size": LDS_BYTES,
    "next_free_vgpr": 128,
    "next_free_sgpr": 48,
    "accum_offset": 80,
    "float_denorm_mode_32": 3,
}


class Outcome(NamedTuple):
    v: np.ndarray  # [register, thread]
    s: np.ndarray
    report: Report


def assembly(bodies, target, bare=False, **directives):
    """Kernels k0, k1, ... A semicolon ends an instruction. `bare` leaves out the moving of registers."""
    lines = [f'.amdgcn_target "amdgcn-amd-amdhsa--{target}"']
    described = []
    for number, body in enumerate(bodies):
        name, code = f"k{number}", body if bare else f"{_START}\n{body}\n{_END}"
        lines += [".text", f".globl {name}", ".p2align 8", f".type {name},@function", f"{name}:"]
        lines += [code.replace(";", "\n"), "s_endpgm", f".size {name}, .-{name}"]
        lines += [".rodata", ".p2align 6", f".amdhsa_kernel {name}"]
        lines += [f".amdhsa_{key} {value}" for key, value in (_DIRECTIVES | directives).items()]
        lines.append(".end_amdhsa_kernel")
        sizes = "kernarg_segment_size", "kernarg_segment_align", "sgpr_count", "vgpr_count"
        fields = dict.fromkeys(sizes, 16) | {"max_flat_workgroup_size": 1024, "wavefront_size": 64}
        fields |= {"name": name, "symbol": f"{name}.kd"}
        fields |= {"group_segment_fixed_size": 0, "private_segment_fixed_size": 0}
        described.append({f".{key}": value for key, value in fields.items()})
    metadata = f"---\namdhsa.version: [1, 2]\namdhsa.kernels: {json.dumps(described)}\n..."
    return "\n".join([*lines, ".amdgpu_metadata", metadata, ".end_amdgpu_metadata", ""])


def build(bodies, target="gfx950", **options):
    """A kernel for each body. Assembling many at once costs little more than one."""
    return list(CodeObject(assemble(assembly(bodies, target, **options), target)).kernels.values())


def run(kernel, v=None, s=None, memory=None, block=(64, 1, 1), grid=(1, 1, 1), **settings):
    """`v` and `s` give registers their values by number. `memory` is changed in place."""
    threads = -(-np.prod(block) // 64) * 64
    state = np.zeros(SGPRS + threads * VGPRS, np.uint32)
    vectors = state[SGPRS:].reshape(threads, VGPRS).T
    for file, values in (vectors, v), (state, s):
        for number, value in (values or {}).items():
            file[number] = np.asarray(value).astype(np.uint32)
    memory = np.zeros(MEMORY_BYTES, np.uint8) if memory is None else memory
    regions = [
        Region(array.ctypes.data, array.nbytes, name)
        for name, array in (("memory", memory), ("state", state))
    ]
    arguments = struct.pack("<QQ", memory.ctypes.data, state.ctypes.data)
    report = launch(kernel, arguments, regions, grid, block, 0, Settings(**{"strict": True} | settings))
    return Outcome(vectors, state[:SGPRS], report)


def opcodes_in(bodies):
    statements = (statement.split() for body in bodies for statement in body.split(";"))
    return {
        words[0].removesuffix("_e64").removesuffix("_sdwa").removesuffix("_dpp")
        for words in statements
        if words
    }
