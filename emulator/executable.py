"""A kernel made ready for the core: its tables of instructions, steps and register uses."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator import hazards, layout
from wavec.emulator.descriptor import Descriptor
from wavec.emulator.errata import find_errata, is_compared
from wavec.emulator.image import CALLS, decode_with_callees, load_image
from wavec.emulator.instruction import Instruction, Unit
from wavec.emulator.layout import Fault, Step
from wavec.emulator.native import routine_address
from wavec.emulator.ordering import all_uses, ordered_atomics, synchronises
from wavec.emulator.origin import is_from_dsl
from wavec.emulator.translate.indexing import indexed_instructions, translate_indexed
from wavec.emulator.translate.matrix import translate_matrix
from wavec.emulator.translate.memory import translate_lds, translate_memory, translate_scalar_memory
from wavec.emulator.translate.nans import watch_for_nans
from wavec.emulator.translate.scalar import translate_control, translate_scalar
from wavec.emulator.translate.translation import Refusal, Translation
from wavec.emulator.translate.vector import op_of, translate_vector
from wavec.emulator.waits import queue_of

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_TRANSLATORS: dict[Unit, Callable[[Translation, Instruction], None]] = {
    "salu": translate_scalar,
    "smem": translate_scalar_memory,
    "control": translate_control,
    "valu": translate_vector,
    "mfma": translate_matrix,
    "lds": translate_lds,
    "vmem": translate_memory,
}
_NO_CHAIN = -1
_ENDS_BLOCK = ("s_branch", "s_cbranch", "s_endpgm", "s_setpc", "s_setvskip", "s_setreg", *CALLS)
_FLOAT_COMPARISON = re.compile(r"^v_cmp_(?!class)[a-z]+_(?=f)")
_NEVER_SKIPPED = ("s_endpgm", "")


class Variant(NamedTuple):
    """The settings that change a program's tables."""

    checks: bool
    traces: bool
    stops_on_nan: bool
    only: frozenset[int] | None
    address_only: frozenset[int]


@cache
def _mark_numbers(target: str) -> dict[hazards.Mark, int]:
    return {mark: number for number, mark in enumerate(hazards.rules(target, hazards.Level.STRICT))}


@cache
def wait_state_table(target: str, level: hazards.Level) -> NDArray[np.int64]:
    """A row for each mark, and two columns for each probe: apart, and chained."""
    table = np.zeros((len(_mark_numbers(target)), layout.ROLES), np.int64)
    for mark, row in _mark_numbers(target).items():
        counts = [
            hazards.wait_states(target, level, mark, probe, chained)
            for probe in hazards.Probe
            for chained in (False, True)
        ]
        table[row, : len(counts)] = counts
    return table


def _rounding_field(instruction: Instruction) -> int:
    op = op_of(instruction.opcode) if instruction.unit == "valu" else None
    if op is None or instruction.is_transcendental:
        return -1
    return {"f32": 0, "f16": 2, "f16x2": 2, "f64": 2}.get(op.results[0].kind, -1)


def _marks_outlive_block(table: NDArray[Any]) -> NDArray[np.bool_]:
    """Those of a load do, and those of the last instructions before a block's end."""
    clock = np.cumsum(table["wait_states"])
    ends = np.append(np.flatnonzero(table["ends_block"]), len(table) - 1)
    next_end = ends[np.searchsorted(ends, np.arange(len(table)))]
    return np.asarray((table["queue"] >= 0) | (clock[next_end] - clock <= layout.LONGEST_HAZARD))


def _always_false(line: Instruction) -> Instruction | None:
    """For a comparison of floats that a slice leaves out. Stale bits in its mask would steer branches."""
    opcode, found = _FLOAT_COMPARISON.subn("v_cmp_f_", line.opcode)
    return line._replace(opcode=opcode, text=line.text.replace(line.opcode, opcode)) if found else None


class Executable:
    def __init__(self, kernel: "Kernel", variant: Variant) -> None:
        self.kernel = kernel
        self.variant = variant
        self.descriptor = Descriptor.parse(kernel.descriptor)
        self.image = load_image(kernel.code_object)
        code = decode_with_callees(kernel)
        end = code[-1].address + code[-1].size if code else kernel.entry
        past_end = Instruction(
            len(code), end, 0, "(the end of the code)", "", "control", (), {}, 0, frozenset(), frozenset(), 0
        )
        self.code = (*code, past_end)
        start = kernel.entry + self.descriptor.entry_offset
        self.entry = next((line.index for line in code if line.address == start), len(code))
        self._opcodes, self._opcode_numbers = np.unique(
            [line.opcode for line in self.code], return_inverse=True
        )
        self.by_address = np.argsort([line.address for line in self.code], kind="stable")
        self.has_compare_and_swap = any("cmpswap" in opcode for opcode in self._opcodes)
        self.refusals: dict[str, Refusal] = {}  # by the instruction's text

        self._translation = Translation(
            kernel.target,
            self.descriptor,
            self.image.ctypes.data,
            variant.traces,
            variant.checks,
            is_from_dsl(kernel),
        )
        self._errata = find_errata(kernel, code) if variant.checks else {}
        swaps = (line for line in code if line.opcode.startswith("buffer_atomic_cmpswap") and variant.checks)
        self._translation.compared_swaps = {line.index for line in swaps if is_compared(line, code)}
        if variant.checks and self._translation.is_dsl:
            self._translation.ordered_atomics = ordered_atomics(kernel, code)
        self.warned: set[object] = set()  # the places of the warnings given so far
        self._indexed = indexed_instructions(code)
        self._steps: list[int] = []
        self._uses: list[int] = []
        self.instructions = self._lay_out()
        self.constants = np.array(self._translation.constants, np.uint32)

    def count_opcodes(self, counts: NDArray[np.int64]) -> dict[str, int]:
        """Sums counts by instruction into counts by opcode."""
        totals = np.bincount(self._opcode_numbers, counts)
        return {str(self._opcodes[number]): int(totals[number]) for number in np.flatnonzero(totals)}

    def _lay_out(self) -> NDArray[Any]:
        """Equal instructions share their steps and uses, unless these depend on their place."""
        shared: dict[object, tuple[int, ...]] = {}
        only, special, rows = (
            self.variant.only,
            self._indexed | self.variant.address_only | set(self._errata),
            [],
        )
        kept = []
        for line in self.code:
            if only is not None and line.index not in only:
                if not (false := _always_false(line)) and line.opcode not in _NEVER_SKIPPED:
                    rows.append(
                        (self.image.ctypes.data + line.address, *[0] * (layout.INSTRUCTION_BYTES // 8 - 1))
                    )
                    continue
                line = false or line
            kept.append(line.index)
            is_placed = (
                line.target is not None or "pc_" in line.opcode or line.index in special or synchronises(line)
            )
            key = line.index if is_placed else line.text
            if key not in shared:
                shared[key] = (*self._add_steps(line), *self._add_uses(line), *self._traits(line))
            rows.append((self.image.ctypes.data + line.address, *shared[key], 0, 0))
        table = np.array(rows, np.int64).view(layout.INSTRUCTION)[:, 0]

        self._step_table = np.array(self._steps, np.int64).astype(np.uint32)
        self._use_table = np.array(self._uses, np.int64)
        for field in "steps", "steps_end":
            table[field] = self._step_table.ctypes.data + 4 * table[field]
        for field in "probes", "marks", "marks_end":
            table[field] = self._use_table.ctypes.data + 8 * table[field]
        table["marks_outlive_block"] = _marks_outlive_block(table)
        if only is not None:
            indices = np.arange(len(table))
            table["skip"] = np.take(kept, np.searchsorted(kept, indices)) - indices
        return table

    def _traits(self, line: Instruction) -> tuple[int, ...]:
        """The fields of an INSTRUCTION from `wait_states` to `is_vector`."""
        timing = hazards.duration(line), queue_of(line), _rounding_field(line)
        passes = hazards.passes_of(line, self.kernel.target)
        ends_block = self.variant.checks and line.opcode.startswith(_ENDS_BLOCK)
        return *timing, passes, hazards.pauses(line), ends_block, line.is_vector

    def _translate(self, line: Instruction) -> list[Step]:
        translation = self._translation
        translation.start()
        try:
            if not line.opcode:
                raise Refusal("the wave ran past the kernel's last instruction", "jump")
            if line.index in self._errata:
                raise Refusal(self._errata[line.index], "erratum")
            (translate_indexed if line.index in self._indexed else _TRANSLATORS[line.unit])(translation, line)
            if line.opcode in CALLS and 0 <= line.address - self.kernel.entry < len(self.kernel.code):
                translation.emit("note_call")
            if self.variant.stops_on_nan:
                watch_for_nans(translation, line)
        except Refusal as refusal:
            self.refusals[line.text] = refusal.with_traceback(None)
            return [Step("refuse", (Fault.UNSUPPORTED,))]
        if line.index in self.variant.address_only:
            return [
                step
                for step in translation.steps
                if step.routine.endswith("_addresses") or step.routine == "splat"
            ]
        return translation.steps

    def _add_steps(self, line: Instruction) -> tuple[int, int]:
        start = len(self._steps)
        for routine, arguments in self._translate(line):
            high, low = divmod(routine_address(routine), 1 << 32)
            self._steps += (low, high, *arguments, *[0] * (layout.STEP_ARGUMENTS - len(arguments)))
        return start, len(self._steps)

    def _add_uses(self, line: Instruction) -> tuple[int, int, int]:
        target = self.kernel.target
        probes, marks = all_uses(line, self.kernel) if self.variant.checks else ([], [])
        start = len(self._uses)
        for probe in probes:
            registers, role = probe.registers, 2 * probe.kind
            self._uses += (
                registers.start,
                registers.stop,
                role,
                probe.chain,
                probe.queue,
                hazards.leeway(probe),
                0,
            )
        middle = len(self._uses)
        for mark in marks:
            registers, role = mark.registers, _mark_numbers(target)[mark.kind]
            self._uses += (registers.start, registers.stop, role, mark.chain or _NO_CHAIN, mark.queue)
            self._uses += (hazards.leeway(mark), hazards.lifetime(target, mark.kind))
        return start, middle, len(self._uses)


@lru_cache(maxsize=64)
def prepare(kernel: "Kernel", variant: Variant) -> Executable:
    return Executable(kernel, variant)
