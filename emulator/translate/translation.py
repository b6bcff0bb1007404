"""Collects an instruction's steps, and finds the slots of its operands."""

import struct
from collections.abc import Iterable, Sequence

from wavec.emulator import instruction as ids
from wavec.emulator.descriptor import APERTURES, Descriptor
from wavec.emulator.instruction import Instruction, Operand
from wavec.emulator.layout import (
    CONSTANT_SLOT,
    EXEC_SLOT,
    ROW,
    SCALAR_TEMPORARIES,
    TEMPORARY_SLOT,
    VECTOR_SLOT,
    Step,
)

_DWORD = 0xFFFFFFFF
_ZERO_FLAGS = {ids.VCCZ: ids.VCC, ids.EXECZ: ids.EXEC}
_INVERSE_TWO_PI = 0x3FC45F306DC9C882


class Refusal(Exception):
    """An instruction cannot run. That is a fault only if a wave reaches it."""

    def __init__(self, message: str, kind: str = "unsupported") -> None:
        super().__init__(message)
        self.kind = kind


def allow_modifiers(instruction: Instruction, known: Iterable[str]) -> None:
    if unknown := instruction.modifiers.keys() - known:
        raise Refusal(f"the emulator does not know the modifier {min(unknown)} on {instruction.opcode}")


def unknown_opcode(instruction: Instruction) -> Refusal:
    if instruction.opcode == ".long":
        return Refusal("these bytes are no instruction of this target")
    return Refusal(f"the emulator does not know the opcode {instruction.opcode}")


def constant_bits(operand: Operand, kind: str) -> int:
    """The bits that a constant has as a source of this kind."""
    if operand.real is None:
        if operand.literal and kind == "f64":
            return operand.value << 32 if operand.value <= _DWORD else operand.value
        if operand.literal and kind == "i64" and operand.value <= _DWORD:
            return (operand.value ^ 1 << 31) - (1 << 31)
        return operand.value
    if kind.endswith("64") and 0.15 < operand.real < 0.16:
        return _INVERSE_TWO_PI
    form = "<d" if kind.endswith("64") else "<e" if kind.startswith("f16") else "<f"
    return int.from_bytes(struct.pack(form, operand.real), "little") >> (16 if kind.startswith("bf16") else 0)


class Translation:
    def __init__(
        self,
        target: str,
        descriptor: Descriptor,
        image_address: int,
        traces: bool,
        checks: bool,
        is_dsl: bool,
    ) -> None:
        self.checks = checks
        self.is_dsl = is_dsl
        self.compared_swaps: set[int] = set()  # by index
        self.ordered_atomics: dict[int, int] = {}  # a `Touch`, by index
        self.target = target
        self.descriptor = descriptor
        self.image_address = image_address
        self.traces = traces
        self.constants: list[int] = []
        self._constant_slots: dict[tuple[int, ...], int] = {}
        self._rows: dict[tuple[int, int], int] = {}
        self.start()
        self.zero, self.all_lanes = self.constant(0), self.constant(-1)

    def start(self) -> None:
        """Begins an instruction."""
        self.steps: list[Step] = []
        self._free_row, self._free_scalar = TEMPORARY_SLOT, 4 * SCALAR_TEMPORARIES

    def emit(self, routine: str, *arguments: int) -> None:
        self.steps.append(Step(routine, arguments))

    def temporary(self, rows: int = 1) -> int:
        self._free_row += rows * ROW
        assert self._free_row <= VECTOR_SLOT
        return self._free_row - rows * ROW

    def scalar_temporary(self) -> int:
        """A qword."""
        self._free_scalar += 8
        return self._free_scalar - 8

    def compute(self, op: str, *sources: int, rows: int = 1, lanes: int = EXEC_SLOT) -> int:
        """Applies a vector op, and gives the temporary that has its result."""
        result = self.temporary(rows)
        self.emit(op, lanes, result, *sources)
        return result

    def move(self, result: int, source: int, rows: int = 1, lanes: int = EXEC_SLOT) -> None:
        for offset in range(0, rows * ROW, ROW):
            self.emit("v_mov_b32", lanes, result + offset, source + offset)

    def extract(
        self, row: int, offset: int, size: int, *, signed: bool = False, lanes: int = EXEC_SLOT
    ) -> int:
        shifts = self.row(32 - offset - size), self.row(32 - size)
        return self.compute("sign_extend" if signed else "zero_extend", row, *shifts, lanes=lanes)

    def poll(self, values: int = 0, lanes: int = 0) -> None:
        """Marks an instruction that a spin loop needs, with what it has loaded."""
        self.emit("poll", values, lanes)

    def table(self, dwords: Sequence[int]) -> int:
        key = tuple(dwords)
        if key not in self._constant_slots:
            self.constants += [0] * (-len(self.constants) % min(len(key), 16))
            self._constant_slots[key] = CONSTANT_SLOT + 4 * len(self.constants)
            self.constants += key
        return self._constant_slots[key]

    def constant(self, value: int) -> int:
        """A qword."""
        return self.table((value & _DWORD, value >> 32 & _DWORD))

    def row(self, value: int, rows: int = 1) -> int:
        """A constant in every lane."""
        if (value, rows) not in self._rows:
            dwords = [value >> 32 * row & _DWORD for row in range(rows) for _ in range(64)]
            self._rows[value, rows] = self.table(dwords)
        return self._rows[value, rows]

    def splat(self, scalar: int, rows: int = 1) -> int:
        result = self.temporary(rows)
        for row in range(rows):
            self.emit("splat", result + row * ROW, scalar + 4 * row)
        return result

    def register(self, operand: Operand) -> int:
        descriptor = self.descriptor
        if operand.kind == "s":
            if descriptor.scalar_registers < operand.value + operand.count <= ids.FLAT_SCRATCH:
                raise Refusal(
                    f"the descriptor allocates only {descriptor.scalar_registers} SGPRs", "registers"
                )
            return 4 * operand.value
        if not operand.is_vector:
            raise Refusal("an operand that must be a register is not one")
        first = operand.value + descriptor.accum_offset * (operand.kind == "a")
        if first + operand.count > descriptor.vector_registers:
            allocated = (
                f"{descriptor.vector_registers} vector registers, AGPRs from {descriptor.accum_offset}"
            )
            raise Refusal(f"the descriptor allocates only {allocated}", "registers")
        return VECTOR_SLOT + first * ROW

    def scalar(self, operand: Operand, kind: str = "u32") -> int:
        if operand.kind in ("const", "off"):
            return self.constant(constant_bits(operand, kind))
        if operand.value in APERTURES:
            return self.constant(APERTURES[operand.value])
        if operand.value in _ZERO_FLAGS:
            flag = self.scalar_temporary()
            self.emit("s_mov_b64", flag, self.zero)
            self.emit("s_cmp_eq_u64", flag, 4 * _ZERO_FLAGS[operand.value], self.zero)
            return flag
        return self.register(operand)

    def vector(self, operand: Operand, kind: str = "u32") -> int:
        """Rows that hold any operand's value."""
        if operand.is_vector:
            return self.register(operand)
        rows = 2 if kind.endswith("64") else 1
        if operand.kind != "s" and not operand.literal:
            return self.row(constant_bits(operand, kind), rows)
        return self.splat(self.scalar(operand, kind), rows)
