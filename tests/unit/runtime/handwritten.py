"""Kernels in assembly, as another compiler might write them."""

import json
from functools import cache

import wavec
from wavec.emitters.link import assemble

# out[i] = x[i] + n, on int32, for each thread i of the grid.
ADD = """
  s_load_dwordx4 s[4:7], s[0:1], 0
  s_load_dword s8, s[0:1], 16
  v_lshl_add_u32 v0, s2, 6, v0
  v_lshlrev_b32 v0, 2, v0
  s_waitcnt lgkmcnt(0)
  global_load_dword v1, v0, s[6:7]
  s_waitcnt vmcnt(0)
  v_add_u32 v1, s8, v1
  global_store_dword v0, v1, s[4:5]
"""


def pointer(name, offset, **fields):
    return slot(name, offset, 8, "global_buffer", address_space="global", **fields)


def slot(name, offset, size, kind="by_value", **fields):
    return {"offset": offset, "size": size, "value_kind": kind, **fields} | ({"name": name} if name else {})


def add_arguments(restrict=False):
    flags = {"is_restrict": restrict}
    return [
        pointer("out", 0, **flags),
        pointer("x", 8, is_const=True, **flags),
        slot("n", 16, 4, type_name="i32"),
    ]


def assembly(arguments, body="", target="gfx942", block=(64, 1, 1), lds=0):
    size = max((each["offset"] + each["size"] for each in arguments), default=0)
    kernel = {
        "name": "sample",
        "symbol": "sample.kd",
        "args": [_dotted(each) for each in arguments],
        "kernarg_segment_size": size,
        "kernarg_segment_align": 8,
        "group_segment_fixed_size": lds,
        "private_segment_fixed_size": 0,
        "max_flat_workgroup_size": 256,
        "wavefront_size": 64,
        "sgpr_count": 16,
        "vgpr_count": 4,
    } | ({"reqd_workgroup_size": block} if block else {})
    return f"""\
.amdgcn_target "amdgcn-amd-amdhsa--{target}"
.text
.globl sample
.p2align 8
.type sample,@function
sample:
{body}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel sample
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_kernarg_size {size}
  .amdhsa_group_segment_fixed_size {lds}
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 16
  .amdhsa_accum_offset 4
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels: {json.dumps([_dotted(kernel)])}
...
.end_amdgpu_metadata
"""


def program(arguments, body="", target="gfx942", **details):
    return wavec.load(_assemble(assembly(arguments, body, target, **details), target))


def add_program(target="gfx942", restrict=False):
    return program(add_arguments(restrict), ADD, target)


_assemble = cache(assemble)


def _dotted(fields):
    return {f".{name}": value for name, value in fields.items()}
