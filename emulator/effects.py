"""What an instruction reads and writes, by its name alone, so that opcodes we cannot run are covered too."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from wavec.emulator.instruction import EXEC, FLAT_SCRATCH, M0, SCC, VCC, Modifier, Operand, Unit

_UNITS: tuple[tuple[str, Unit], ...] = (
    (r"v_s?mfma", "mfma"),
    (r"v_", "valu"),
    (r"ds_", "lds"),
    (r"t?buffer_|global_|flat_|scratch_|image_", "vmem"),
    (r"s_(buffer_|scratch_)?(load|store|atomic)|s_dcache|s_mem(real)?time|s_atc", "smem"),
    (r"s_(c?branch|nop|endpgm|barrier|waitcnt|setprio|sleep|wakeup|trap|sethalt|sendmsg|icache)", "control"),
    (r"s_(setpc|swappc|call|ttrace|incperf|decperf|setkill|code_end)|\.", "control"),
    (r"s_", "salu"),
)
_NO_RESULT = re.compile(r"s_(cmp|bitcmp|setreg|setvskip|set_gpr|rfe)|v_nop|v_clrexcp")
_TWO_RESULTS = re.compile(r"v_\w+_co_u32|v_div_scale|v_mad_[iu]64|v_swap|v_permlane\d+_swap")
_LDS_RESULT = re.compile(r"ds_(read|swizzle|b?permute|consume|append)|\w+_rtn")
_READS_RESULT = re.compile(
    r"v_(pk_)?f?mac_|v_dot\dc|v_smfmac|v_swap|v_permlane\d+_swap|v_writelane|v_(fma|mad)_mix(lo|hi)"
    r"|v_cvt_(scalef32_)?(sr_)?(pk_)?(fp8|bf8|fp4)_|v_cvt_sr_|v_cvt_pkaccum|s_(addk|mulk|cmov|bitset)"
)
_EXEC_PAIR, _VCC_PAIR = (EXEC, EXEC + 1), (VCC, VCC + 1)
_IMPLICIT_READS = (
    (r"s_(addc|subb|cselect|cmov|cbranch_scc)", (SCC,)),
    (r"s_cbranch_vcc|v_div_fmas", _VCC_PAIR),
    (r"s_cbranch_exec|s_\w+_(save|wr)exec", _EXEC_PAIR),
    (r"(?!v_(read|write)lane|v_s?mfma)(v|ds|t?buffer|global|flat|scratch)_", _EXEC_PAIR),
    (r"scratch_", (FLAT_SCRATCH, FLAT_SCRATCH + 1)),
    (r"s_movrel|s_sendmsg|ds_\w+_addtid|ds_(append|consume|gws)", (M0,)),
)
_IMPLICIT_WRITES = (
    (r"s_(add|sub|min|max|abs|and|n?or|xn?or|nand|not|lsh|ashr|bfe|bcnt|wqm|quadmask|cmp|bitcmp)", (SCC,)),
    (r"s_\w+_(save|wr)exec|v_cmpx", _EXEC_PAIR),
    (r"s_set_gpr_idx_(on|idx|mode)", (M0,)),
)


@cache
def unit_of(opcode: str) -> Unit:
    return next((unit for pattern, unit in _UNITS if re.match(pattern, opcode)), "control")


def result_count(opcode: str, modifiers: Mapping[str, Modifier]) -> int:
    """How many of an instruction's leading operands it writes."""
    unit = unit_of(opcode)
    if unit == "control":
        return int(opcode.startswith(("s_swappc", "s_call")))
    if unit == "lds":
        return int(_LDS_RESULT.match(opcode) is not None)
    if unit in ("vmem", "smem"):
        if "atomic" in opcode:
            return int("glc" in modifiers or "sc0" in modifiers)
        return int(("load" in opcode and "lds" not in modifiers) or opcode.endswith("time"))
    return 0 if _NO_RESULT.match(opcode) else 2 if _TWO_RESULTS.match(opcode) else 1


def reads_result(opcode: str, modifiers: Mapping[str, Modifier]) -> bool:
    """Whether the old value of the result is a source too."""
    if "buffer_atomic" in opcode or opcode.startswith("s_atomic"):
        return True
    return _READS_RESULT.match(opcode) is not None or modifiers.get("dst_unused") == 2


@cache
def _implicit(opcode: str) -> tuple[frozenset[int], frozenset[int]]:
    reads, writes = (
        frozenset(register for pattern, ids in table if re.match(pattern, opcode) for register in ids)
        for table in (_IMPLICIT_READS, _IMPLICIT_WRITES)
    )
    return reads, writes


def registers(
    opcode: str, operands: Sequence[Operand], modifiers: Mapping[str, Modifier], results: int
) -> tuple[frozenset[int], frozenset[int]]:
    """The ids of the registers read, and of those written."""
    reads, writes = _implicit(opcode)
    sources = operands if reads_result(opcode, modifiers) else operands[results:]
    reads = reads.union(*(operand.ids for operand in sources), (M0,) if "lds" in modifiers else ())
    return reads, writes.union(*(operand.ids for operand in operands[:results]))


@cache
def access_bytes(opcode: str) -> int:
    """How many bytes of memory each lane reads or writes."""
    unit = unit_of(opcode)
    if unit == "lds":
        bits = re.search(r"_(?:b|u|i|f|bf)(\d+)", opcode)
        size = 4 if "_pk_" in opcode else int(bits[1]) // 8 if bits else 0
        return size * (2 if re.match(r"ds_[a-z]+2(st64)?_", opcode) else 1)
    if unit not in ("vmem", "smem"):
        return 0
    if "atomic" in opcode:
        return 8 if opcode.endswith(("_x2", "_f64")) else 4
    if dwords := re.search(r"dword(?:x(\d+))?", opcode):
        return 4 * int(dwords[1] or 1)
    if components := re.search(r"format_([xyzw]+)", opcode):
        return 4 * len(components[1])
    return 1 if "byte" in opcode else 2 if "short" in opcode else 0
