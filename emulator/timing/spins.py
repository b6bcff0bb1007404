"""Ends the loops in which a wave waits for another workgroup, so that a sampled workgroup can run alone."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from wavec.emulator.decode import decode_kernel
from wavec.emulator.instruction import EXEC, Instruction
from wavec.emulator.timing.slices import address_registers

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_S_NOP, _S_BRANCH = 0x80, 0x82  # the third byte of these instructions
_MASK = frozenset((EXEC, EXEC + 1))


@functools.lru_cache(maxsize=64)
def without_spins(kernel: "Kernel") -> "Kernel":
    """The kernel as if every flag were set, and every lock free, at the first look. Indices stay the same."""
    code = bytearray(kernel.code)
    for body in _loops(decode_kernel(kernel)):
        for branch in _spin_exits(body):
            start = branch.address - kernel.entry
            code[start : start + 3] = (
                (0, 0, _S_NOP) if _stays(branch, body) else (*code[start : start + 2], _S_BRANCH)
            )
    if code == kernel.code:
        return kernel
    patched = copy.copy(kernel)
    patched.code = bytes(code)
    return patched


def _loops(program: Sequence[Instruction]) -> Iterator[Sequence[Instruction]]:
    """From each target of a backward branch to the last such branch."""
    ends = {i.target: i.index for i in program if i.target is not None and i.target <= i.index}
    return (program[head : end + 1] for head, end in ends.items())


def _spin_exits(body: Sequence[Instruction]) -> list[Instruction]:
    """If the loop only polls fixed addresses, the branches that leave it on what it has read there."""
    if any(i.unit == "mfma" for i in body) or not any(_is_global(i) and _returns_data(i) for i in body):
        return []
    varying = set[int]().union(*(i.writes for i in body))
    for instruction in body:
        if _is_global(instruction) and varying & address_registers(instruction) - _MASK:
            return []
        _propagate(varying, instruction, ignored=_MASK)
    loaded, exits = set[int](), []
    for instruction in (*body, *body):  # the test may stand before the load
        _propagate(loaded, instruction)
        can_leave = instruction is body[-1] or not _stays(instruction, body)
        if instruction.opcode.startswith("s_cbranch") and can_leave and loaded & instruction.reads:
            exits.append(instruction)
    return exits


def _propagate(tainted: set[int], instruction: Instruction, ignored: frozenset[int] = frozenset()) -> None:
    """Follows the registers that depend on memory or on `tainted` ones."""
    if _returns_data(instruction) or tainted & instruction.reads - ignored:
        tainted |= instruction.writes
    else:
        tainted -= instruction.writes


def _stays(branch: Instruction, body: Sequence[Instruction]) -> bool:
    return branch.target is not None and body[0].index <= branch.target <= body[-1].index


def _is_global(instruction: Instruction) -> bool:
    return instruction.unit in ("vmem", "smem") and not instruction.opcode.startswith("scratch_")


def _returns_data(instruction: Instruction) -> bool:
    return instruction.unit in ("vmem", "smem", "lds") and bool(instruction.writes)
