"""Physical registers: their values, their names, and sets of them as bit masks."""

from collections.abc import Iterable
from functools import cache
from itertools import chain

from wavec.machine.ir import (
    AGPR,
    READS,
    SGPR,
    VGPR,
    WRITES,
    Bank,
    Function,
    Instruction,
    Operand,
    Registers,
    Special,
    Value,
)

ADDRESSABLE = {SGPR: 102, VGPR: 256, AGPR: 256}
VCC_NUMBER = 106

_FIRST_BIT = {SGPR: 0, VGPR: 128, AGPR: 384}
MASK_BITS = 640
SCALARS = (1 << 128) - 1
VECTORS = (1 << MASK_BITS) - 1 - SCALARS
VCC, M0, EXEC = 3 << VCC_NUMBER, 1 << 124, 3 << 126

_masks: dict[Operand, int] = {
    Special.VCC: VCC,
    Special.M0: M0,
    Special.EXEC: EXEC,
    Special.EXEC_LO: 1 << 126,
    Special.EXEC_HI: 1 << 127,
}


@cache
def physical(bank: Bank, first: int, count: int = 1) -> Registers:
    """Consecutive registers. Equal requests give the same values, so operands compare with `==`."""
    if count == 1:
        registers: Registers = (Value(bank, first),)
    else:
        registers = tuple(physical(bank, first + index, 1)[0] for index in range(count))
    _masks[registers] = ((1 << count) - 1) << (_FIRST_BIT[bank] + first)
    return registers


def register(bank: Bank, number: int) -> Registers:
    return physical(bank, number, 1)


@cache
def register_name(registers: Registers) -> str:
    bank, first = registers[0].bank, registers[0].register
    if bank is SGPR and first >= VCC_NUMBER:
        return "vcc" if len(registers) == 2 else ("vcc_lo", "vcc_hi")[first - VCC_NUMBER]
    return f"{bank}{first}" if len(registers) == 1 else f"{bank}[{first}:{first + len(registers) - 1}]"


def mask_of(operands: Iterable[Operand]) -> int:
    mask = 0
    for operand in operands:
        mask |= _masks.get(operand, 0)
    return mask


def footprint(instruction: Instruction) -> tuple[int, int]:
    """The registers that an allocated instruction reads and writes, but for the implicit read of EXEC."""
    opcode = instruction.opcode
    reads, writes = M0 if opcode.reads_m0 else 0, EXEC if opcode.writes_exec else 0
    for operand in instruction.uses:
        reads |= _masks.get(operand, 0)
    for operand in instruction.defs:
        writes |= _masks.get(operand, 0)
    return reads | VCC if opcode.reads_vcc else reads, writes


def registers_used(function: Function) -> dict[Bank, int]:
    """How many registers of each bank an allocated function needs, leaving VCC out."""
    used, instructions = dict.fromkeys(ADDRESSABLE, 0), list(function.instructions())
    for value in set(chain(function.input_values(), *map(READS, instructions), *map(WRITES, instructions))):
        if used[value.bank] <= value.register < ADDRESSABLE[value.bank]:
            used[value.bank] = value.register + 1
    return used


def alignment(bank: Bank, width: int) -> int:
    """What the first register of a tuple must be a multiple of."""
    return 1 if width == 1 else 4 if bank is SGPR and width > 2 else 2
