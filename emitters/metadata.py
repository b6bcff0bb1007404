"""The kernel descriptor and the metadata note, as assembler directives (code object version 5)."""

import json
from math import prod

from wavec.machine.abi import FLAT_SCRATCH_SGPRS, USER_SGPRS, WORKGROUP_IDS, initialises_scratch
from wavec.machine.ir import AGPR, SGPR, VGPR, Argument, Bank, Function, Input
from wavec.remarks import METADATA_KEY, encode_remarks
from wavec.targets import WAVE_SIZE

_SPECIAL_SGPRS = 6  # VCC, FLAT_SCRATCH and XNACK_MASK count as the kernel's


def _accum_offset(used: dict[Bank, int]) -> int:
    return -(-max(used[VGPR], 1) // 4) * 4


def _vector_count(used: dict[Bank, int]) -> int:
    return _accum_offset(used) + used[AGPR] if used[AGPR] else max(used[VGPR], 1)


def _argument_bytes(function: Function) -> int:
    end = max((argument.offset + argument.size for argument in function.arguments), default=0)
    return -(-end // 4) * 4  # scalar loads read whole dwords


def descriptor(function: Function, used: dict[Bank, int], name: str) -> list[str]:
    _, height, depth = function.block_size
    flat_scratch = initialises_scratch(function)
    fields = {
        "group_segment_fixed_size": function.lds_bytes,
        "private_segment_fixed_size": function.scratch_bytes,
        "kernarg_size": _argument_bytes(function),
        "user_sgpr_count": USER_SGPRS + FLAT_SCRATCH_SGPRS * flat_scratch,
        "user_sgpr_kernarg_segment_ptr": 1,
        **{f"system_sgpr_workgroup_id_{kind.value[-1]}": kind in function.inputs for kind in WORKGROUP_IDS},
        "system_vgpr_workitem_id": (2 if depth > 1 else height > 1)
        if Input.WORKITEM in function.inputs
        else 0,
        "next_free_vgpr": _vector_count(used),
        "next_free_sgpr": max(used[SGPR], USER_SGPRS),
        "accum_offset": _accum_offset(used),
        "float_denorm_mode_32": 3,
        "float_denorm_mode_16_64": 3,
    }
    if flat_scratch:
        fields |= {"user_sgpr_flat_scratch_init": 1, "system_sgpr_private_segment_wavefront_offset": 1}
    elif function.scratch_bytes:
        fields["enable_private_segment"] = 1
    lines = [f"  .amdhsa_{field} {int(value)}" for field, value in fields.items()]
    return [".rodata", ".p2align 6", f".amdhsa_kernel {name}", *lines, ".end_amdhsa_kernel"]


def _yaml(value: object) -> str:
    """Without its tag, LLVM reads the string "n" as a Boolean and "1" as a number."""
    return f"!str {json.dumps(value, ensure_ascii=False)}" if isinstance(value, str) else json.dumps(value)


def _argument(argument: Argument) -> str:
    fields = {
        "name": argument.name,
        "type_name": argument.type_name,
        "value_kind": argument.kind,
        "address_space": "global" if argument.kind == "global_buffer" else "",
        "size": argument.size,
        "is_const": argument.is_const,
        "is_restrict": argument.is_restrict,
    }
    given = [f".{key}: {_yaml(value)}" for key, value in fields.items() if value]
    return f"      - {{ .offset: {argument.offset}, {', '.join(given)} }}"


def metadata(function: Function, used: dict[Bank, int]) -> list[str]:
    fields = {
        "symbol": f"{function.name}.kd",
        "kernarg_segment_size": _argument_bytes(function),
        "kernarg_segment_align": 8,
        "group_segment_fixed_size": function.lds_bytes,
        "private_segment_fixed_size": function.scratch_bytes,
        "max_flat_workgroup_size": prod(function.block_size),
        "reqd_workgroup_size": function.block_size,
        "wavefront_size": WAVE_SIZE,
        "sgpr_count": max(used[SGPR], USER_SGPRS) + _SPECIAL_SGPRS,
        "vgpr_count": _vector_count(used),
        "agpr_count": used[AGPR],
        "sgpr_spill_count": sum(spill.source is SGPR for spill in function.spills),
        "vgpr_spill_count": sum(spill.source is not SGPR for spill in function.spills),
    }
    return [
        ".amdgpu_metadata",
        "---",
        "amdhsa.version: [1, 2]",
        f"amdhsa.target: amdgcn-amd-amdhsa--{function.target.name}",
        "amdhsa.kernels:",
        f"  - .name: {_yaml(function.name)}",
        *(f"    .{key}: {_yaml(value)}" for key, value in fields.items()),
        *[f"    {METADATA_KEY}: {_yaml(encode_remarks(function.remarks))}"] * bool(function.remarks),
        "    .args:" if function.arguments else "    .args: []",
        *map(_argument, function.arguments),
        "...",
        ".end_amdgpu_metadata",
    ]
