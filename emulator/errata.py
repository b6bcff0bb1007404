"""Instructions that hardware gets wrong whatever the waits, from the workarounds in LLVM's AMDGPU target."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from wavec.emulator.descriptor import Descriptor
from wavec.emulator.instruction import Instruction
from wavec.emulator.origin import is_from_wavec

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_COMPARISON_DISTANCE = 64  # instructions from a compare-and-swap in which its loop tests the result


class _Place(NamedTuple):
    line: Instruction
    code: Sequence[Instruction]
    vgprs: int  # allocated, without the AGPRs


class _Erratum(NamedTuple):
    targets: str  # empty for all
    opcodes: str  # a pattern
    applies: Callable[[_Place], bool]
    message: str


def _counts_from_last_vgpr(place: _Place) -> bool:
    count = place.line.operands[1]
    return count.kind == "v" and count.value % 8 == 7 and count.value + 1 >= place.vgprs


def _has_negative_offset_from_sgpr(place: _Place) -> bool:
    return place.line.number("offset") < 0 and place.line.operands[-1].kind == "s"


def _overwrites_source(place: _Place) -> bool:
    result, *sources = place.line.operands
    return any(set(result.ids).intersection(source.ids) for source in sources)


def _follows_valu_and_dgemm(place: _Place) -> bool:
    line = place.line
    writer, between = place.code[max(line.index - 2, 0)], place.code[max(line.index - 1, 0)]
    vectors = (operand for operand in line.operands[line.results :] if operand.is_vector)
    is_fresh = writer.unit == "valu" and any(writer.writes.intersection(each.ids) for each in vectors)
    return is_fresh and between.opcode.startswith("v_mfma_f64")


_ERRATA = (
    _Erratum(
        "gfx942",
        r"v_cvt_f32_[fb][pf]8$",
        lambda place: "sdwa" not in place.line.modifiers,
        "this conversion is unreliable on gfx942 in its plain form: use SDWA, with src0_sel:BYTE_0",
    ),
    _Erratum(
        "gfx90a",
        r"v_(lsh[lr]rev_b|ashrrev_i)64",
        _counts_from_last_vgpr,
        "on gfx90a a 64-bit shift is wrong if its count is in the last allocated VGPR",
    ),
    _Erratum(
        "gfx90a",
        r"(buffer|global|flat|scratch|ds)_",
        _follows_valu_and_dgemm,
        "on gfx90a a float64 MFMA just before this hides the VALU's write of its source: it needs an s_nop",
    ),
    _Erratum(
        "",
        r"scratch_",
        _has_negative_offset_from_sgpr,
        "a negative offset from an SGPR makes a scratch access page-fault",
    ),
    _Erratum(
        "gfx950",
        r"v_cvt_scalef32_(sr_)?(pk32|2xpk16)_",
        _overwrites_source,
        "this conversion takes several passes, so its result may not overlap a source",
    ),
)


@cache
def _candidates(opcode: str, target: str) -> list[_Erratum]:
    return [each for each in _ERRATA if each.targets in ("", target) and re.match(each.opcodes, opcode)]


def find_errata(kernel: "Kernel", code: Sequence[Instruction]) -> dict[int, str]:
    """What is wrong with each instruction that has an erratum, by index."""
    descriptor = Descriptor.parse(kernel.descriptor)
    vgprs = min(descriptor.accum_offset, descriptor.vector_registers)
    found = {
        line.index: erratum.message
        for line in code
        for erratum in _candidates(line.opcode, kernel.target)
        if erratum.applies(_Place(line, code, vgprs))
    }
    return _unreplayable_clauses(code) | found if is_from_wavec(kernel) else found


def _unreplayable_clauses(code: Sequence[Instruction]) -> dict[int, str]:
    """Only wavec's code is held to this, since it claims to run with XNACK on or off."""
    found, reads, writes = {}, frozenset[int](), frozenset[int]()
    for before, line in pairwise(code):
        if line.unit not in ("smem", "vmem") or line.unit != before.unit:
            reads = writes = frozenset()
            continue
        reads, writes = reads | before.reads | line.reads, writes | before.writes
        if writes and reads & (writes | line.writes):
            found[line.index] = (
                "adjacent memory instructions are replayed together after a page fault, "
                "so none may overwrite a register that any of them reads"
            )
    return found


def is_compared(swap: Instruction, code: Sequence[Instruction]) -> bool:
    """Whether the result of a compare-and-swap goes to a comparison, as in a retry loop."""
    derived = set(swap.operands[0].ids[: swap.access_bytes // 4]) if swap.results else set()
    for line in code[swap.index + 1 :][:_COMPARISON_DISTANCE]:
        if line.opcode.startswith("v_cmp") and derived & line.reads:
            return True
        derived = (
            derived | line.writes if line.unit == "valu" and derived & line.reads else derived - line.writes
        )
    return False
