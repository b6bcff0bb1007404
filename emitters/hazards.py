"""How many wait states the hardware needs between two instructions that share a register.

The figures are the larger of the ISA manuals' and LLVM's, with three later corrections to LLVM: a wide
store's data needs time whether or not it has a scalar offset, only one and the same MFMA opcode forwards
its accumulator, and the longest MFMA of CDNA4 needs 20. They cover the opcodes that we emit:
docs/errata.md lists those, such as `v_dot` and float64 MFMAs, that would need rules of their own.
"""

from dataclasses import dataclass

from wavec.machine.ir import Instruction
from wavec.machine.latencies import mfma_passes, mfma_result_wait
from wavec.machine.opcodes import MFMA, VALU, VMEM
from wavec.machine.registers import EXEC, M0, SCALARS, VCC, VECTORS, footprint, mask_of

_LANE_READS = ("v_readlane", "v_readfirstlane")
_LANE_ACCESS = (*_LANE_READS, "v_writelane")
# These read their result, unasked.
_HALF_KEEPERS = tuple(f"v_cvt_{form}_{to}" for form in ("pk", "scalef32_pk") for to in ("fp8", "bf8", "fp4"))
_PARTIAL_WRITERS = ("v_cvt_scalef32", "v_cvt_sr_", "v_fma_mix", "v_pk_")


@dataclass(slots=True, eq=False)
class Issued:
    instruction: Instruction
    reads: int
    writes: int
    guarded: int  # the registers that a later instruction may have to wait for
    reach: int  # the most wait states that it can call for


def _wide_data(instruction: Instruction) -> int:
    data = [instruction.uses[index] for index in instruction.opcode.data]
    return mask_of(operand for operand in data if type(operand) is tuple and len(operand) > 2)


def describe(instruction: Instruction, generation: int) -> Issued:
    reads, writes = footprint(instruction)
    unit = instruction.opcode.unit
    if unit is VALU:
        reach = 5 if writes & SCALARS else 2
        return Issued(instruction, reads, writes, writes, reach)
    if unit is MFMA:
        guarded = writes | mask_of(instruction.uses[2:3])
        return Issued(instruction, reads, writes, guarded, mfma_result_wait(instruction, generation))
    if unit is VMEM and instruction.opcode.data:
        return Issued(instruction, reads, writes, writes | _wide_data(instruction), 2)
    return Issued(instruction, reads, writes, writes & (M0 | VECTORS), 2)


def wait_states(first: Issued, second: Issued, generation: int) -> int:
    unit = first.instruction.opcode.unit
    if unit is VALU:
        return max(
            _after_vector_write(first, second, generation), _after_scalar_write(first, second, generation)
        )
    if unit is MFMA:
        return _after_mfma(first, second, generation)
    consumer = second.instruction.opcode
    if first.writes & M0 and consumer.reads_m0:
        return 1
    if first.writes & VECTORS & (second.reads | second.writes) and "_dpp" in consumer.name:
        return 2
    if unit is VMEM and _wide_data(first.instruction) & second.writes:
        return 2 if generation > 2 and consumer.unit in (VALU, MFMA) else 1
    return 0


def _writes_part(instruction: Instruction) -> bool:
    """Whether a result goes to part of a dword. LLVM counts packed arithmetic in, and so do we."""
    name, modifiers = instruction.opcode.name, instruction.modifiers
    if name.endswith("_sdwa"):
        return "dst_sel:" in modifiers and "dst_sel:DWORD" not in modifiers
    return name.startswith(_PARTIAL_WRITERS) or "op_sel" in modifiers


def _after_vector_write(first: Issued, second: Issued, generation: int) -> int:
    written = first.writes & VECTORS
    if not written & (second.reads | second.writes):
        return 0
    producer, consumer = first.instruction.opcode, second.instruction.opcode
    keeps_half = consumer.name.startswith(_HALF_KEEPERS)
    read = written if keeps_half else written & second.reads
    if "_dpp" in consumer.name:  # it also reads its result, for the lanes that it leaves alone
        return 2
    if read and (consumer.unit is MFMA or consumer.name.startswith("v_permlane")):
        return 2
    if generation == 2 or not (consumer.unit in (VALU, MFMA) or consumer.fills_lds):
        return 0
    if read and producer.transcendental and not consumer.transcendental:
        return 1
    return int(bool(read and consumer.name.startswith(_LANE_READS)) or _writes_part(first.instruction))


def _after_scalar_write(first: Issued, second: Issued, generation: int) -> int:
    written = first.writes & SCALARS
    if not written:
        return 0
    consumer = second.instruction.opcode
    if consumer.unit is VMEM:
        return 5 if written & (second.reads | EXEC) else 0
    if consumer.unit not in (VALU, MFMA):
        return 0
    if written & EXEC:
        return 5
    if not written & second.reads:
        return 0
    if consumer.reads_vcc and written & VCC:
        return 4
    if consumer.name.startswith(_LANE_ACCESS) and written & mask_of(second.instruction.uses[1:2]):
        return 4
    if generation > 2 or consumer.unit is MFMA:
        return 2
    return int(written & VCC & second.reads != 0 and consumer.name != "v_cndmask_b32")


def _after_mfma(first: Issued, second: Issued, generation: int) -> int:
    producer, consumer = first.instruction, second.instruction
    passes = mfma_passes(producer, generation)
    if consumer.opcode.unit is not MFMA:
        if first.writes & (second.reads | second.writes):
            return first.reach
        return passes - 1 if first.guarded & second.writes else 0
    if first.writes & mask_of(consumer.uses[:2] + consumer.uses[3:]):
        return first.reach
    if not first.writes & second.reads:
        return 0
    alike = consumer.opcode is producer.opcode and mfma_passes(consumer, generation) == passes
    if alike and consumer.uses[2] == producer.defs[0]:
        return 2 if passes == 2 and generation > 2 else 0
    return passes + generation - 2
