"""The few instructions that decide a kernel's branches or addresses, and so are cheap to run widely."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wavec.emulator.instruction import EXEC, FIRST_VGPR, Instruction, Operand

_EXEC = 3 << EXEC
_SCALARS = (1 << FIRST_VGPR) - 1
_CONTROL = ("s_branch", "s_cbranch", "s_endpgm", "s_setvskip")
_CARRIES_FLOATS = re.compile(r"v_(\w+_f(16|32|64)$|accvgpr|mov|cndmask|permlane)|ds_(swizzle|bpermute)")
_UNKNOWN_JUMPS = ("s_setpc", "s_swappc", "s_call")


class Slice(NamedTuple):
    kept: frozenset[int]
    address_only: frozenset[int]  # kept for their addresses: they need not move data
    reads_lds: bool  # so a wave cannot run without the others


def control_slice(program: Sequence[Instruction]) -> Slice:
    return _slice(program, frozenset())


def address_slice(program: Sequence[Instruction]) -> Slice:
    accesses = (i.index for i in program if i.unit == "vmem" and not i.opcode.startswith("scratch_"))
    return _slice(program, frozenset(accesses))


def successors(program: Sequence[Instruction], instruction: Instruction) -> list[int]:
    falls = not instruction.opcode.startswith(("s_branch", "s_endpgm")) and instruction.index + 1 < len(
        program
    )
    return [instruction.index + 1] * falls + ([] if instruction.target is None else [instruction.target])


def bits(registers: Iterable[int]) -> int:
    return sum(1 << register for register in registers)


def _slice(program: Sequence[Instruction], accesses: frozenset[int]) -> Slice:
    """Results of MFMAs, and of floats from them, are left undefined: they steer short cuts, and no more."""
    if any(i.opcode.startswith(_UNKNOWN_JUMPS) for i in program):
        return Slice(frozenset(range(len(program))), frozenset(), reads_lds=True)
    following = [successors(program, i) for i in program]
    whole = _under_full_mask(program, following)
    writes = [bits(i.writes) for i in program]
    kills = [written if whole[i] else written & _SCALARS for i, written in enumerate(writes)]
    reads = {index: bits(address_registers(program[index])) for index in accesses}
    kept: set[int] = set()

    def keep(instructions: Iterable[Instruction]) -> None:
        for instruction in instructions:
            if instruction.index not in kept:
                kept.add(instruction.index)
                reads[instruction.index] = bits(instruction.reads)

    undefined = _on_mfma_results(program, following)
    keep(i for i in program if i.opcode.startswith(_CONTROL))
    needed, reads_lds, changed = [0] * len(program), False, True
    while changed:
        changed = False
        for instruction in reversed(program):
            index, live = instruction.index, 0
            for successor in following[index]:
                live |= needed[successor]
            if live & writes[index] and index not in kept and index not in undefined:
                keep([instruction, *_producers(program, instruction)])
                reads_lds |= instruction.opcode.startswith("ds_read")
                changed = True
            # A DPP instruction leaves some lanes as they were.
            live = live & ~(0 if "dpp" in instruction.modifiers else kills[index]) | reads.get(index, 0)
            changed |= live != needed[index]
            needed[index] = live
    return Slice(frozenset(kept | accesses), accesses - kept, reads_lds)


def _on_mfma_results(program: Sequence[Instruction], following: Sequence[list[int]]) -> set[int]:
    """The MFMAs, and the arithmetic and comparisons of floats that may have come from one."""
    found = {i.index for i in program if i.unit == "mfma"}
    carriers = {i.index: bits(i.reads) for i in program if _CARRIES_FLOATS.match(i.opcode)}
    writes = [bits(i.writes) & ~_SCALARS for i in program]
    derived, pending = (
        [0] * len(program),
        set(found),
    )  # the registers that may hold one, before each instruction
    while pending:
        for index in range(min(pending), len(program)):
            if index not in pending:
                continue
            pending.remove(index)
            if derived[index] & carriers.get(index, 0):
                found.add(index)
            after = derived[index] | writes[index] if index in found else derived[index] & ~writes[index]
            for successor in following[index]:
                if after & ~derived[successor]:
                    derived[successor] |= after
                    pending.add(successor)
    return {index for index in found if program[index].unit == "mfma" or "_f" in program[index].opcode}


def _producers(program: Sequence[Instruction], load: Instruction) -> list[Instruction]:
    """What may have written the LDS or scratch memory that an instruction reads."""
    if load.opcode.startswith("scratch_load"):
        return [i for i in program if i.opcode.startswith("scratch_store") and _may_alias(i, load)]
    if load.opcode.startswith("ds_read"):
        writers = (i for i in program if (i.unit == "lds" and not i.results) or "lds" in i.modifiers)
        return [*writers, *(i for i in program if i.opcode == "s_barrier")]
    return []


def _may_alias(store: Instruction, load: Instruction) -> bool:
    if sum(operand.kind == "off" for operand in (*store.operands, *load.operands)) < 4:
        return True
    return -load.access_bytes < load.number("offset") - store.number("offset") < store.access_bytes


def address_registers(access: Instruction) -> frozenset[int]:
    """All that it reads but the data that it writes to memory."""
    if "load" in access.opcode or not access.operands:
        return access.reads
    data = 0 if "buffer" in access.opcode or access.unit == "smem" else access.results + 1
    others = (operand.ids for place, operand in enumerate(access.operands) if access.results <= place != data)
    return access.reads.difference(access.operands[data].ids).union(*others)


def _under_full_mask(program: Sequence[Instruction], following: Sequence[list[int]]) -> list[bool]:
    """Where EXEC is certainly as the wave began, so that a vector result replaces all of a register."""
    full = [-1] * len(program)  # the registers that hold such a mask, before each instruction
    full[0], pending = _EXEC, [0]
    while pending:
        instruction = program[pending.pop()]
        before = full[instruction.index]
        after = before & ~bits(register for register in instruction.writes if register < FIRST_VGPR)
        if instruction.opcode.endswith("saveexec_b64"):
            after |= bits(instruction.operands[0].ids) if before & _EXEC == _EXEC else 0
        elif instruction.opcode in ("s_mov_b32", "s_mov_b64", "s_or_b64"):
            result, *sources = instruction.operands
            after |= bits(result.ids) if any(_is_full(source, before) for source in sources) else 0
        for successor in following[instruction.index]:
            if full[successor] & after != full[successor]:
                full[successor] &= after
                pending.append(successor)
    return [masks & _EXEC == _EXEC for masks in full]


def _is_full(operand: Operand, full: int) -> bool:
    return operand.value == -1 if operand.kind == "const" else not bits(operand.ids) & ~full
