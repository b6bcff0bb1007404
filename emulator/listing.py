"""Makes any assembly fit for the static check: it then describes its kernels, and knows its own lines."""

import json
import re

OWN_FILE = "/<listing>"  # what the added line table calls the file

_INSTRUCTION = re.compile(
    r"\s*([\w.$]+:\s*)?(s|v|ds|t?buffer|global|flat|scratch)_\w+(\s+(?!=)|$)", re.IGNORECASE
)
_DESCRIPTOR = """
.rodata
.p2align 6
.amdhsa_kernel listing
.amdhsa_next_free_vgpr 512
.amdhsa_next_free_sgpr 96
.amdhsa_accum_offset 256
.end_amdhsa_kernel
"""
_REQUIRED_FIELDS = (
    "kernarg_segment_size kernarg_segment_align group_segment_fixed_size private_segment_fixed_size "
    "max_flat_workgroup_size wavefront_size sgpr_count vgpr_count"
)


def _directives(name: str, text: str) -> list[str]:
    """The first argument of each."""
    return re.findall(rf"^\s*\.{name}\b[ \t]*(\S*)", text, re.MULTILINE)


def complete(text: str) -> str:
    if not _directives("(?:loc|file[ \t]+\\d+)", text):
        lines = enumerate(text.split("\n"), 1)
        located = (f".loc 1 {number}\n{line}" if _INSTRUCTION.match(line) else line for number, line in lines)
        text = "\n".join([f'.file 1 "{OWN_FILE}"', *located])
    if not _directives("amdhsa_kernel", text):
        text = f".text\n.globl listing\n.p2align 8\n.type listing,@function\nlisting:\n{text}\n{_DESCRIPTOR}"
    if not _directives("amdgpu_metadata", text):
        fields = {f".{field}": 64 for field in _REQUIRED_FIELDS.split()}
        kernels = [
            {".name": name, ".symbol": f"{name}.kd"} | fields for name in _directives("amdhsa_kernel", text)
        ]
        metadata = f"amdhsa.version: [1, 2]\namdhsa.kernels: {json.dumps(kernels)}"
        text += f"\n.amdgpu_metadata\n---\n{metadata}\n...\n.end_amdgpu_metadata\n"
    return text
