"""The words that run-time faults and the findings of `wavec check` share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wavec.emulator.instruction import Instruction, register_name
from wavec.emulator.layout import FIRST_ORDERING_REGISTER, HARDWARE_REGISTERS, LATE_READS, Pattern, Queue
from wavec.emulator.waits import remedy

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_PATTERNS = {
    Pattern.FEW_WAIT_STATES: "AITER's kernels work with this few wait states here",
    Pattern.EARLY_MFMA_RESULT: "the instructions between take longer than they count for",
    Pattern.LOAD_BEHIND_MFMAS: "the MFMAs between outlast a usual load, but only time protects it",
    Pattern.READ_ACROSS_BARRIER: "the read was issued before a barrier, though not waited for",
    Pattern.WRITE_ACROSS_BARRIER: "a wait that stops just short of the write and a barrier came after it",
    Pattern.EARLY_REFILL: "this wave has waited for a store and is far ahead, but only time protects it",
    Pattern.LOAD_PAST_LDS: "hardware drops such lanes of a load into LDS",
    Pattern.SHARED_READ: "several waves load what one updates in place, which is harmless if they drop it",
    Pattern.COLLIDING_STORE: "elements of one store collide, and either may win",
}


def mention(kernel: "Kernel", instruction: Instruction) -> str:
    location = kernel.location(instruction.address)
    place = f"{location.file}:{location.line}, " if location else ""
    return f"`{instruction.text}` ({place}{instruction.address:#x})"


def missing_wait(user: Instruction, register: int, load: str, queue: Queue, newer: int) -> tuple[str, str]:
    """The kind of the fault, and its message."""
    need = f"is in flight: it needs {remedy(queue, newer)}"
    if 0 <= register - FIRST_ORDERING_REGISTER < 4:
        return (
            "ordering",
            f"a release or an acquire lacks its wait, as this may overtake {load}, which {need}",
        )
    verb = "read" if register in user.reads else "overwritten"
    return "wait", f"{register_name(register)} is {verb} while {load} {need}"


def tolerated_note(kernel: "Kernel", pattern: Pattern, others: Sequence[Instruction]) -> str:
    """The last lines of a warning. `others` are further places with the same pattern."""
    places = (str(kernel.location(line.address) or hex(line.address)) for line in others)
    also = f"\n  also at {', '.join(places)}" if others else ""
    return f"{also}\n  tolerated: {_PATTERNS[pattern]}"


def missing_wait_states(register: int, producer: str, needed: int, present: int) -> str:
    if register >= LATE_READS:
        problem = f"{register_name(register - LATE_READS)} is overwritten too soon after it is read by"
    else:
        name = "a hardware register" if 0 <= register - HARDWARE_REGISTERS < 64 else register_name(register)
        problem = f"{name} is used too soon after it is written by"
    return f"{problem} {producer}: {present} of {needed} wait states"
