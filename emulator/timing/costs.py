"""What each instruction asks of the hardware, as a table for the compiled simulation."""

import functools
import math
import re
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wavec.emulator.image import decode_with_callees
from wavec.emulator.instruction import Instruction
from wavec.emulator.timing.parameters import HARDWARE, MISALIGNED_RUN, TURN, Hardware

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

Records = NDArray[Any]


class Kind(IntEnum):
    VECTOR = 0
    PACKED = 1  # cannot run beside an MFMA
    MATRIX = 2
    SCALAR = 3
    SCALAR_LOAD = 4
    LDS_READ = 5
    LDS_WRITE = 6
    LDS_SHUFFLE = 7  # uses the crossbar, and no bank
    LOAD = 8
    STORE = 9
    ATOMIC = 10
    SCRATCH = 11  # always coalesced, and stays in L2
    WAIT = 12
    BARRIER = 13
    PRIORITY = 14
    BRANCH = 15
    IDLE = 16
    END = 17


COST = np.dtype(
    [
        ("kind", np.int32),
        ("hold", np.int32),  # cycles for which it occupies the wave, and the vector ALU if it uses that
        ("delay", np.int32),  # further cycles before the wave's next instruction
        ("matrix_cycles", np.int32),
        ("input_bits", np.int32),  # of an MFMA's elements
        ("is_wide", np.bool_),  # an MFMA of 32 x 32
        ("is_scaled", np.bool_),
        ("is_coherent", np.bool_),  # a scalar access that passes by the caches
        ("fills_lds", np.bool_),
        ("bytes", np.int32),  # that a lane moves in one access
        ("accesses", np.int32),  # two for ds_read2 and ds_write2
        ("offsets", np.int32, 2),
        ("vm", np.int32),  # the counts that a wait leaves outstanding
        ("lgkm", np.int32),
        ("priority", np.int32),
        ("traced", np.bool_),  # has a row of addresses in a trace
    ],
    align=True,
)

_ANY_COUNT = 1 << 20
_SLEEP_CYCLES = 64
_MATRIX_SHAPE = re.compile(r"_(\d+)x(\d+)x(\d+)(?:_(\d+)b)?_?(f8f6f4|xf32|[a-z]+\d+)")
_LAST_FP8_FORMAT = 1  # of `cbsz` and `blgp`
# By an MFMA's rows. The shallower shapes that gfx950 keeps from gfx942 take as long as its own.
_FEWEST_CYCLES = {4: 8, 16: 16, 32: 32}
_KINDS = (
    (r"v_s?mfma", Kind.MATRIX),
    (r"v_(pk_|dot)", Kind.PACKED),
    (r"v_", Kind.VECTOR),
    (r"ds_read", Kind.LDS_READ),
    (r"ds_(swizzle|b?permute|nop)", Kind.LDS_SHUFFLE),
    (r"ds_", Kind.LDS_WRITE),
    (r"scratch_", Kind.SCRATCH),
    (r"(t?buffer|global|flat)_load", Kind.LOAD),
    (r"(t?buffer|global|flat)_store", Kind.STORE),
    (r"(buffer|global|flat)_atomic", Kind.ATOMIC),
    (r"s_waitcnt", Kind.WAIT),
    (r"s_barrier", Kind.BARRIER),
    (r"s_setprio", Kind.PRIORITY),
    (r"s_(c?branch|setpc|swappc|call)", Kind.BRANCH),
    (r"s_endpgm", Kind.END),
)
_UNIT_KINDS = {"salu": Kind.SCALAR, "smem": Kind.SCALAR_LOAD}


def kind_of(instruction: Instruction) -> Kind:
    kinds = (kind for pattern, kind in _KINDS if re.match(pattern, instruction.opcode))
    return next(kinds, _UNIT_KINDS.get(instruction.unit, Kind.IDLE))


@functools.lru_cache(maxsize=256)
def kernel_costs(kernel: "Kernel") -> Records:
    return tabulate(decode_with_callees(kernel), HARDWARE[kernel.target])


def tabulate(program: Sequence[Instruction], hardware: Hardware) -> Records:
    """A `COST` for each instruction."""
    rows = {}
    for instruction in program:
        if instruction.text not in rows:
            rows[instruction.text] = _cost(instruction, hardware)
    costs = np.array([rows[instruction.text] for instruction in program], COST)
    costs["delay"][:-1] = TURN * costs["is_scaled"][1:]  # the scales are loaded in a turn of their own
    run = 0
    for instruction in program:
        run = run + instruction.size // 8 if instruction.size >= 8 and instruction.address % 8 else 0
        if run >= MISALIGNED_RUN:
            costs["delay"][instruction.index] += TURN
            run -= MISALIGNED_RUN
    return costs


def matrix_work(instruction: Instruction) -> tuple[int, str]:
    """An MFMA's multiply-adds, and the type whose rate they run at."""
    shape = _MATRIX_SHAPE.search(instruction.opcode)
    assert shape is not None
    m, n, k = map(int, shape.groups()[:3])
    blocks = int(shape[4] or 1)
    if re.search(r"x\d+[bfi]", instruction.opcode):  # gfx90a's names leave out the blocks
        blocks = _implied_blocks(m, k, shape[5], instruction.opcode)
    name = "fp8" if shape[5] == "bf8" else shape[5]
    if name == "f8f6f4":
        has_fp8 = min(instruction.number("cbsz"), instruction.number("blgp")) <= _LAST_FP8_FORMAT
        name = "fp8" if has_fp8 else "fp4"
    sparsity = 2 if instruction.opcode.startswith("v_smfmac") else 1
    return m * n * k * blocks // sparsity, name


def _implied_blocks(m: int, k: int, name: str, opcode: str) -> int:
    """The 64 lanes hold whole blocks of A."""
    lane_elements = 1 if name in ("f32", "f64") else 2 if opcode.endswith("bf16") else 4
    return 64 * lane_elements // (m * k)


def _matrix_cycles(instruction: Instruction, hardware: Hardware) -> int:
    work, name = matrix_work(instruction)
    if re.search(r"\dbf16$", instruction.opcode):  # gfx90a's older bf16 opcodes run at half the rate
        work *= 2
    side = int(re.findall(r"_(\d+)x", instruction.opcode)[0])
    fewest = _FEWEST_CYCLES[side] * (2 if side > 4 and re.search(r"_\d+b_", instruction.opcode) else 1)
    if side == 4 and name == "f64":  # a quarter of the 16 x 16 shape's work, in half its time
        work *= 2
    return max(fewest, math.ceil(work / hardware.matrix_rates[name]))


def _cost(instruction: Instruction, hardware: Hardware) -> tuple[Any, ...]:
    kind, opcode = kind_of(instruction), instruction.opcode
    immediate = instruction.operands[0].value if instruction.operands else 0
    hold, matrix_cycles, input_bits = TURN, 0, 0
    if kind == Kind.MATRIX:
        matrix_cycles = _matrix_cycles(instruction, hardware)
        _, input_type = matrix_work(instruction)
        hold = matrix_cycles if input_type in hardware.exclusive_types else hardware.matrix_issue
        input_bits = int(input_type.lstrip("bfipx"))
    elif instruction.is_transcendental:
        hold = hardware.transcendental
    elif opcode == "s_nop":
        hold = TURN * (immediate % 16 + 1)
    elif opcode == "s_sleep":
        hold = max(TURN, _SLEEP_CYCLES * immediate)

    accesses = 2 if re.match(r"ds_[a-z]+2(st64)?_", opcode) else 1
    size = instruction.access_bytes // accesses
    if accesses == 2:
        step = size * (64 if "st64" in opcode else 1)
        offsets = (instruction.number("offset0") * step, instruction.number("offset1") * step)
    else:
        offsets = (instruction.number("offset") if instruction.unit == "lds" else 0, 0)
    counts = (instruction.number(counter, _ANY_COUNT) for counter in ("vmcnt", "lgkmcnt"))
    priority = immediate % 4 if kind == Kind.PRIORITY else 0
    return (
        kind,
        hold,
        0,
        matrix_cycles,
        input_bits,
        "_32x32x" in opcode,
        opcode.startswith("v_mfma_scale"),
        instruction.unit == "smem" and "glc" in instruction.modifiers,
        instruction.unit == "vmem" and ("lds" in instruction.modifiers or "_lds_" in opcode),
        size,
        accesses,
        offsets,
        *counts,
        priority,
        instruction.unit in ("lds", "vmem"),
    )
