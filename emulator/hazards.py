"""The wait states that hardware needs between two instructions, from the ISA manuals.

An instruction leaves a mark on the registers that it writes, or reads late, and probes those that it uses.
`wait_states` says how old each kind of mark must be for each kind of probe.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from wavec.emulator import instruction as ids
from wavec.emulator.effects import reads_result
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import HARDWARE_REGISTERS, LATE_READS, Queue
from wavec.emulator.mfma import parse_mfma
from wavec.emulator.waits import IN_ORDER, queue_of


class Probe(IntEnum):
    HARMLESS = 0
    # Of vector registers.
    VALU_READ = auto()
    TRANSCENDENTAL_READ = auto()
    DPP_READ = auto()
    LANE_READ = auto()
    PERMLANE_READ = auto()
    DOT_ACCUMULATOR = auto()
    VALU_WRITE = auto()
    MEMORY_READ = auto()
    MATRIX_OPERAND = auto()
    XDL_ACCUMULATOR = auto()
    SGEMM_ACCUMULATOR = auto()
    DGEMM_ACCUMULATOR = auto()
    # Of registers that an earlier instruction may still be reading.
    VALU_OVERWRITE = auto()
    MATRIX_OVERWRITE = auto()
    # Of scalar registers.
    CONSTANT = auto()
    CARRY_IN = auto()
    SELECTION_MASK = auto()
    LANE_SELECT = auto()
    MEMORY_SCALAR = auto()
    DIVISION_VCC = auto()
    ZERO_FLAG = auto()
    DPP_EXEC = auto()
    LANE_EXEC = auto()
    MATRIX_EXEC = auto()
    M0 = auto()
    BUFFER_LOAD_M0 = auto()
    HARDWARE_REGISTER = auto()


class Level(IntEnum):
    """How many wait states to ask for."""

    TOLERATED = 0  # as few as AITER's kernels work with
    MANUAL = 1  # what the manuals ask, or hardware has been seen to need
    STRICT = 2  # and what only LLVM waits for


class Mark(NamedTuple):
    kind: str
    passes: int = 0


class ProbeUse(NamedTuple):
    registers: range
    kind: Probe
    chain: int = 0  # a probe and a mark of one chain accumulate into the same registers, which is forwarded
    queue: Queue = Queue.NONE  # whose loads in flight it may overwrite, since it completes after them


class MarkUse(NamedTuple):
    registers: range
    kind: Mark
    chain: int = 0
    queue: Queue = Queue.NONE  # of the load that fills the registers


Use = ProbeUse | MarkUse
Rule = dict[Probe, int]

PLAIN = Mark("plain")
_VALU_READS = (
    Probe.VALU_READ,
    Probe.TRANSCENDENTAL_READ,
    Probe.DPP_READ,
    Probe.LANE_READ,
    Probe.PERMLANE_READ,
    Probe.DOT_ACCUMULATOR,
)
_ACCUMULATORS = {
    "xdl": Probe.XDL_ACCUMULATOR,
    "sgemm": Probe.SGEMM_ACCUMULATOR,
    "dgemm": Probe.DGEMM_ACCUMULATOR,
}
_MATRIX_READS = (Probe.MATRIX_OPERAND, *_ACCUMULATORS.values())
_RESULT_USES = (*_VALU_READS, Probe.VALU_WRITE, Probe.MEMORY_READ, Probe.MATRIX_OPERAND)
_CARRY_IN = re.compile(r"v_(addc|subb|subbrev)_co")
_LANE_ACCESS = re.compile(r"v_(read|readfirst|write)lane")
_EXEC_PAIR, _VCC_PAIR = range(ids.EXEC, ids.EXEC + 2), range(ids.VCC, ids.VCC + 2)


def _each(probes: tuple[Probe, ...], count: int) -> Rule:
    return dict.fromkeys(probes, count)


def _alu_rules(target: str, level: Level) -> dict[Mark, Rule]:
    """Section 4.5 of each manual, and the first rows of its table of matrix dependencies."""
    strict, tolerant = int(level == Level.STRICT), int(level == Level.TOLERATED and target != "gfx90a")
    vector = {Probe.DPP_READ: 2, **_each(_MATRIX_READS, 2)}
    scalar = {
        **_each((Probe.MEMORY_SCALAR, Probe.ZERO_FLAG, Probe.DPP_EXEC), 5),
        **_each((Probe.LANE_SELECT, Probe.DIVISION_VCC, Probe.MATRIX_EXEC), 4),
    }
    forwards_less = target != "gfx90a"
    if forwards_less:
        vector |= {Probe.LANE_READ: 1, Probe.PERMLANE_READ: 2}
        scalar |= {Probe.CONSTANT: 2, Probe.LANE_EXEC: 4}
        # LLVM takes these for constants. The manuals exempt a carry, and AITER treats a mask as one.
        scalar |= {Probe.CARRY_IN: 2 * strict, Probe.SELECTION_MASK: 2 - 2 * tolerant}
    one_late = _each(_VALU_READS, int(forwards_less)) | vector
    overwrites = Probe.VALU_OVERWRITE, Probe.MATRIX_OVERWRITE
    return {
        PLAIN: {},
        Mark("valu"): vector | {Probe.DPP_READ: 2 - tolerant},
        # A swap of lanes takes two cycles, and AITER counts the second as a wait state.
        Mark("permlane"): {probe: count - tolerant for probe, count in vector.items()},
        # LLVM also waits before a write of the whole register.
        Mark("partial"): one_late | {Probe.VALU_WRITE: strict * forwards_less},
        Mark("transcendental"): one_late | {Probe.TRANSCENDENTAL_READ: 0},
        Mark("dot"): _each((*_RESULT_USES, *_MATRIX_READS), 3),
        Mark("valu scalar"): scalar,
        Mark("readlane"): scalar | ({Probe.CONSTANT: 0, Probe.MEMORY_SCALAR: 2} if tolerant else {}),
        # LLVM also waits before a buffer load to LDS. The manuals do not list it, and AITER does not wait.
        Mark("salu m0"): {Probe.M0: 1, Probe.BUFFER_LOAD_M0: int(strict and forwards_less)},
        Mark("setreg"): {Probe.HARDWARE_REGISTER: 2},
        # The manuals exempt a store with a scalar offset, but on gfx942 and gfx950 it only saves one state.
        Mark("wide store"): _each(overwrites, 1 + forwards_less),
        Mark("wide store with offset"): _each(overwrites, int(forwards_less)),
        # AITER overwrites this dword at once. Where the hazard was measured, it was stored right.
        Mark("first dword of indexed store"): _each(overwrites, forwards_less - tolerant),
    }


def _matrix_rules(target: str) -> Iterator[tuple[Mark, Rule]]:
    """The tables "Dependency Resolution" of chapter 7."""
    xdl, sgemm, dgemm = _ACCUMULATORS.values()
    for passes in 2, 4, 8, 16:
        slower = int(target == "gfx950" and passes > 2)
        overlaps = {
            "gfx90a": {xdl: passes, dgemm: passes + 1},
            "gfx942": _each((xdl, sgemm, dgemm), passes + 1),
            "gfx950": {xdl: passes + 2, **_each((sgemm, dgemm), passes + 1 + slower)},
        }
        yield Mark("xdl", passes), _each(_RESULT_USES, passes + 3 + slower) | overlaps[target]
        overlap = {sgemm: passes, dgemm: passes, xdl: 0 if target == "gfx950" else passes}
        yield Mark("sgemm", passes), _each(_RESULT_USES, passes + 2) | overlap
        yield Mark("accumulator read", passes), {Probe.VALU_OVERWRITE: passes - 1}
    for passes, result, memory, accumulator in (4, 6, 9, 4), (8, 11, 18, 9), (16, 19, 18, 17):
        rule = _each(_RESULT_USES, result) | {
            Probe.MEMORY_READ: memory,
            sgemm: accumulator,
            dgemm: accumulator,
        }
        yield Mark("dgemm", passes), rule


@cache
def rules(target: str, level: Level) -> dict[Mark, Rule]:
    return _alu_rules(target, level) | dict(_matrix_rules(target))


@cache
def lifetime(target: str, mark: Mark) -> int:
    """The wait states after which a mark delays nothing."""
    return max(rules(target, Level.STRICT)[mark].values(), default=0)


def wait_states(target: str, level: Level, mark: Mark, probe: Probe, chained: bool) -> int:
    if not chained:
        return rules(target, level)[mark].get(probe, 0)
    if mark == Mark("dgemm", 4):
        return 4
    return 2 if mark.passes == 2 and target != "gfx90a" else 0


def leeway(use: Use) -> int:
    """Not zero for both ends of a dependency on which AITER waits less than the manuals ask.

    It does so from an MFMA to the VALU, across an instruction that `pauses`, and as if the MFMA wrote its
    result in order, an equal part in each pass. For a mark, this is the number of passes.
    """
    if isinstance(use, MarkUse):
        return use.kind.passes if use.kind.kind == "xdl" else 0
    return int(use.kind in (*_VALU_READS, Probe.VALU_WRITE))


def pauses(instruction: Instruction) -> bool:
    """Whether it takes longer than its one wait state when an MFMA is running.

    An MFMA or a packed op waits for that one's end, and other vector work gets only some of its cycles.
    """
    return instruction.is_vector or instruction.opcode == "s_barrier" or instruction.target is not None


def passes_of(instruction: Instruction, target: str) -> int:
    return _matrix_mark(instruction, target).passes if instruction.unit == "mfma" else 0


def duration(instruction: Instruction) -> int:
    """The wait states that an instruction is worth."""
    return (instruction.operands[0].value & 15) + 1 if instruction.opcode == "s_nop" else 1


def _matrix_mark(instruction: Instruction, target: str) -> Mark:
    mfma = parse_mfma(instruction.opcode, target)
    assert mfma is not None
    size, form = mfma.shape.size, mfma.formats[0]
    if form == "f64":
        return Mark("dgemm", 4 if size == 4 else 16 if target == "gfx950" else 8)
    is_slow = target == "gfx90a" or form == "f32" or mfma.shape.blocks > 1
    if form == "f8f6f4":
        is_slow = min(instruction.number("cbsz"), instruction.number("blgp")) < 2
    return Mark("sgemm" if form == "f32" and target != "gfx90a" else "xdl", size // (2 if is_slow else 4))


def _late(registers: range) -> range:
    return range(registers.start + LATE_READS, registers.stop + LATE_READS)


def _matrix_uses(instruction: Instruction, target: str) -> Iterator[Use]:
    mark, operands = _matrix_mark(instruction, target), instruction.operands
    result = operands[0].ids
    addend = 0 if "smfmac" in instruction.opcode else 3
    chain = instruction.opcode, mark.passes
    for position, operand in enumerate(operands):
        if position == addend:
            yield ProbeUse(operand.ids, _ACCUMULATORS[mark.kind], hash((chain, operand.ids)))
            if mark.kind == "xdl":
                yield MarkUse(_late(operand.ids), Mark("accumulator read", mark.passes))
        elif position:
            yield ProbeUse(operand.ids, Probe.MATRIX_OPERAND if operand.is_vector else Probe.CONSTANT)
    if result != operands[addend].ids:
        yield ProbeUse(result, Probe.HARMLESS)
    yield ProbeUse(_late(result), Probe.MATRIX_OVERWRITE)
    yield ProbeUse(_EXEC_PAIR, Probe.MATRIX_EXEC)
    yield MarkUse(result, mark, hash((chain, result)))


def _vector_read(instruction: Instruction) -> tuple[Probe, Probe | None]:
    """How a VALU instruction reads its vector sources, and EXEC."""
    if "dpp" in instruction.modifiers:
        return Probe.DPP_READ, Probe.DPP_EXEC
    if instruction.opcode.startswith("v_permlane"):
        return Probe.PERMLANE_READ, Probe.LANE_EXEC
    if _LANE_ACCESS.match(instruction.opcode):
        return Probe.VALU_READ if "write" in instruction.opcode else Probe.LANE_READ, Probe.LANE_EXEC
    return Probe.TRANSCENDENTAL_READ if instruction.is_transcendental else Probe.VALU_READ, None


def _last_scalar_read(opcode: str) -> Probe:
    if _LANE_ACCESS.match(opcode):
        return Probe.LANE_SELECT
    if opcode.startswith("v_cndmask"):
        return Probe.SELECTION_MASK
    return Probe.CARRY_IN if _CARRY_IN.match(opcode) else Probe.CONSTANT


def _vector_mark(instruction: Instruction) -> Mark:
    opcode = instruction.opcode
    if opcode.startswith("v_dot"):
        return Mark("dot")
    if opcode.startswith("v_permlane"):
        return Mark("permlane")
    if instruction.is_transcendental:
        return Mark("transcendental")
    selects_byte = re.match(r"v_cvt_\w*(pk_fp4|sr_[bf][fp]8)_", opcode) and instruction.bit("op_sel", 2)
    moves_result = "sr_pk_fp4" in opcode or selects_byte or instruction.bit("op_sel", 3) or "mixhi" in opcode
    return Mark("partial" if moves_result or instruction.number("dst_sel", 6) != 6 else "valu")


def _vector_uses(instruction: Instruction) -> Iterator[Use]:
    opcode, operands = instruction.opcode, instruction.operands
    read, exec_read = _vector_read(instruction)
    mark = _vector_mark(instruction)
    chain = hash(opcode) if mark.kind == "dot" else 0
    for position, operand in enumerate(operands):
        is_last = position == len(operands) - 1
        if position < instruction.results and operand.is_vector:
            if reads_result(opcode, instruction.modifiers):
                yield ProbeUse(operand.ids, read if read != Probe.DPP_READ else Probe.VALU_READ, chain)
            yield ProbeUse(operand.ids, Probe.VALU_WRITE, chain)
            yield ProbeUse(_late(operand.ids), Probe.VALU_OVERWRITE)
            yield MarkUse(operand.ids, mark, chain)
        elif position < instruction.results:
            yield ProbeUse(operand.ids, Probe.HARMLESS)
            yield MarkUse(operand.ids, Mark("readlane" if opcode == "v_readlane_b32" else "valu scalar"))
        elif operand.is_vector and read == Probe.DPP_READ and position > instruction.results:
            yield ProbeUse(operand.ids, Probe.VALU_READ)  # DPP moves only the first source
        elif operand.is_vector:
            yield (
                ProbeUse(operand.ids, Probe.DOT_ACCUMULATOR, chain)
                if chain and position == 3
                else ProbeUse(operand.ids, read)
            )
        elif operand.kind == "s" and operand.value in (ids.VCCZ, ids.EXECZ):
            yield ProbeUse(_VCC_PAIR if operand.value == ids.VCCZ else _EXEC_PAIR, Probe.ZERO_FLAG)
        else:
            yield ProbeUse(operand.ids, _last_scalar_read(opcode) if is_last else Probe.CONSTANT)
    if exec_read:
        yield ProbeUse(_EXEC_PAIR, exec_read)
    if opcode.startswith("v_div_fmas"):
        yield ProbeUse(_VCC_PAIR, Probe.DIVISION_VCC)
    if opcode.startswith("v_cmpx"):
        yield MarkUse(_EXEC_PAIR, Mark("valu scalar"))


def _memory_uses(instruction: Instruction) -> Iterator[Use]:
    opcode, operands, queue = instruction.opcode, instruction.operands, queue_of(instruction)
    for operand in operands[: instruction.results]:
        yield ProbeUse(operand.ids, Probe.HARMLESS, queue=queue if queue in IN_ORDER else Queue.NONE)
        yield MarkUse(operand.ids, PLAIN, queue=queue)
    scalar_read = Probe.MEMORY_SCALAR if instruction.unit == "vmem" else Probe.HARMLESS
    for operand in operands[0 if reads_result(opcode, instruction.modifiers) else instruction.results :]:
        yield ProbeUse(operand.ids, Probe.MEMORY_READ if operand.is_vector else scalar_read)
        if instruction.unit == "vmem" and operand.is_vector and operand.count > 2:
            yield from _wide_store_marks(instruction, _late(operand.ids))


def _wide_store_marks(instruction: Instruction, data: range) -> Iterator[Use]:
    if "buffer" not in instruction.opcode or instruction.operands[-1].kind != "s":
        yield MarkUse(data, Mark("wide store"))
        return
    first = instruction.number("idxen")
    yield MarkUse(data[:first], Mark("first dword of indexed store"))
    yield MarkUse(data[first:], Mark("wide store with offset"))


def _scalar_uses(instruction: Instruction) -> Iterator[Use]:
    opcode = instruction.opcode
    for position, operand in enumerate(instruction.operands):
        yield ProbeUse(operand.ids, Probe.HARMLESS)
        if position < instruction.results:
            yield MarkUse(operand.ids, Mark("salu m0") if operand.value == ids.M0 else PLAIN)
    if opcode.startswith("s_cbranch_vcc"):
        yield ProbeUse(_VCC_PAIR, Probe.HARMLESS)
    if opcode.startswith(("s_setreg", "s_getreg")):
        register = HARDWARE_REGISTERS + (instruction.operands[instruction.results].value & 63)
        yield ProbeUse(range(register, register + 1), Probe.HARDWARE_REGISTER)
        if opcode.startswith("s_setreg"):
            yield MarkUse(range(register, register + 1), Mark("setreg"))


@dataclass(frozen=True)
class _ByText:
    text: str
    instruction: Instruction = field(compare=False)


def uses(instruction: Instruction, target: str) -> tuple[list[ProbeUse], list[MarkUse]]:
    """An instruction's probes, and its marks. The lists are shared by all that have its text."""
    return _uses(_ByText(instruction.text, instruction), target)


@lru_cache(maxsize=1 << 14)
def _uses(key: _ByText, target: str) -> tuple[list[ProbeUse], list[MarkUse]]:
    instruction = key.instruction
    if instruction.unit == "mfma":
        found = list(_matrix_uses(instruction, target))
    elif instruction.unit == "valu":
        found = list(_vector_uses(instruction))
    elif instruction.unit in ("lds", "vmem", "smem"):
        found = list(_memory_uses(instruction))
    else:
        found = list(_scalar_uses(instruction))
    if ids.M0 in instruction.reads and all(ids.M0 not in operand.ids for operand in instruction.operands):
        role = Probe.BUFFER_LOAD_M0 if instruction.opcode.startswith("buffer_load") else Probe.M0
        found.append(ProbeUse(range(ids.M0, ids.M0 + 1), role))
    probes = [use for use in found if use.registers and isinstance(use, ProbeUse)]
    return probes, [use for use in found if use.registers and isinstance(use, MarkUse)]
