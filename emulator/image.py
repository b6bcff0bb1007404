"""A code object as a loader leaves it in memory, and the code in it that a kernel can reach."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from wavec.emulator.decode import decode, decode_kernel
from wavec.emulator.instruction import Instruction

if TYPE_CHECKING:
    from wavec.runtime.codeobject import CodeObject, Kernel

CALLS = ("s_swappc_b64", "s_call_b64")
_ABS64, _RELATIVE64 = 3, 13  # the relocations that a linked code object can have


def _elf(code_object: "CodeObject") -> Any:
    return ELFFile(io.BytesIO(code_object.data))


def load_image(code_object: "CodeObject") -> NDArray[np.uint8]:
    """The segments, with the pointers in them relocated."""
    image = np.frombuffer(code_object.image, np.uint8).copy()
    if b".rela.dyn" not in code_object.data:
        return image
    elf = _elf(code_object)
    for table in elf.iter_sections("SHT_RELA"):
        for entry in table.iter_relocations():
            cell = image[entry["r_offset"] :][:8]
            if entry["r_info_type"] in (_ABS64, _RELATIVE64) and len(cell) == 8:
                symbol = elf.get_section(table["sh_link"]).get_symbol(entry["r_info_sym"])
                cell.view(np.int64)[0] = image.ctypes.data + symbol["st_value"] + entry["r_addend"]
    return image


@lru_cache(maxsize=64)
def decode_with_callees(kernel: "Kernel") -> tuple[Instruction, ...]:
    """The kernel's own instructions and then, if it makes calls, all code that belongs to no kernel."""
    code = decode_kernel(kernel)
    if not any(line.opcode in CALLS for line in code):
        return code
    for start, end in _outside_kernels(kernel.code_object):
        function = decode(kernel.code_object.read(start, end - start), start, kernel.target)
        code += tuple(_renumbered(line, len(code)) for line in function)
    return tuple(_with_call_target(line, code, kernel.code_object) for line in code)


def _renumbered(line: Instruction, first: int) -> Instruction:
    return line._replace(
        index=first + line.index, target=None if line.target is None else first + line.target
    )


def _with_call_target(
    line: Instruction, code: tuple[Instruction, ...], code_object: "CodeObject"
) -> Instruction:
    if line.opcode != "s_call_b64":
        return line
    goal = (
        line.address
        + line.size
        + 4 * int.from_bytes(code_object.read(line.address, 2), "little", signed=True)
    )
    return line._replace(target=next((each.index for each in code if each.address == goal), None))


def _outside_kernels(code_object: "CodeObject") -> list[tuple[int, int]]:
    kernels = sorted((each.entry, each.entry + len(each.code)) for each in code_object.kernels.values())
    gaps: list[tuple[int, int]] = []
    for section in _elf(code_object).iter_sections("SHT_PROGBITS"):
        if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
            start, end = section["sh_addr"], section["sh_addr"] + section["sh_size"]
            edges = [start, *(edge for span in kernels if start <= span[0] < end for edge in span), end]
            gaps += zip(edges[::2], edges[1::2], strict=True)
    return [(start, end) for start, end in gaps if start < end]
