"""The waits that make a release or an acquire, as marks and probes on registers that exist only for this."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wavec.emulator.hazards import PLAIN, MarkUse, Probe, ProbeUse, uses
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import FIRST_ORDERING_REGISTER, Queue, Touch
from wavec.emulator.origin import is_from_dsl

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_WRITTEN_BACK, _OBSERVED, _ORDERED, _BLIND = (
    range(register, register + 1) for register in range(FIRST_ORDERING_REGISTER, FIRST_ORDERING_REGISTER + 4)
)
_INVALIDATES = ("buffer_inv", "buffer_wbinv")


def synchronises(instruction: Instruction) -> bool:
    """Whether it is an atomic, a coherent access or an operation on a cache."""
    opcode = instruction.opcode
    if (
        instruction.unit != "vmem"
        or opcode.startswith(("scratch_", "flat_"))
        or "lds" in instruction.modifiers
    ):
        return False
    return "atomic" in opcode or instruction.is_coherent or not instruction.operands


def all_uses(instruction: Instruction, kernel: "Kernel") -> tuple[list[ProbeUse], list[MarkUse]]:
    """An instruction's probes and marks: those of its hazards, then those of its place in an order."""
    probes, marks = uses(instruction, kernel.target)
    if not synchronises(instruction):
        return probes, marks
    fence_probes, fence_marks = _fence_uses(instruction)
    probes, marks = probes + fence_probes, marks + fence_marks
    if is_from_dsl(kernel) and instruction.operands:
        # One operation of the source becomes many instructions, which need no order among themselves.
        operation = hash(str(kernel.location(instruction.address)))
        is_blind = "atomic" in instruction.opcode and not instruction.results
        # Atomics whose results are unused may overlap, and a compare-and-swap may be part of such a one.
        earlier = [_ORDERED] if is_blind or "cmpswap" in instruction.opcode else [_ORDERED, _BLIND]
        probes += [ProbeUse(registers, Probe.HARMLESS, operation) for registers in earlier]
        marks.append(MarkUse(_BLIND if is_blind else _ORDERED, PLAIN, operation, Queue.VMEM))
    return probes, marks


def ordered_atomics(kernel: "Kernel", code: Sequence[Instruction]) -> dict[int, int]:
    """For a kernel of the DSL, a `Touch` for each atomic by index. Those that commute get the same.

    One operation of the source may use several opcodes. If it swaps, or updates halves, it is left out.
    """
    operations = defaultdict(list)
    for line in code:
        if line.unit == "vmem" and "atomic" in line.opcode:
            operations[kernel.location(line.address)].append(line)
    kinds: dict[frozenset[tuple[str, int]], int] = {}
    touches: dict[int, int] = {}
    for lines in operations.values():
        used = frozenset((line.opcode.split("_", 2)[2].replace("sub", "add"), line.results) for line in lines)
        if not any(name.startswith(("cmpswap", "pk_add")) for name, _ in used):
            touch = kinds.setdefault(used, Touch.ATOMIC + 1 + len(kinds))
            touches |= {line.index: touch for line in lines}
    return touches


def _fence_uses(instruction: Instruction) -> tuple[list[ProbeUse], list[MarkUse]]:
    """LLVM's memory model waits after a release's write-back, and before an acquire's invalidation."""
    if instruction.opcode == "buffer_wbl2":
        return [], [MarkUse(_WRITTEN_BACK, PLAIN, queue=Queue.VMEM)]
    if instruction.opcode.startswith(_INVALIDATES):
        return [ProbeUse(_OBSERVED, Probe.HARMLESS)], []
    announces = "load" not in instruction.opcode
    return (
        [ProbeUse(_WRITTEN_BACK, Probe.HARMLESS)] * announces,
        [MarkUse(_OBSERVED, PLAIN, queue=Queue.VMEM)] * instruction.results,
    )
