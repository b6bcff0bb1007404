"""The words that run-time faults and the findings of `wavec check` share."""

from typing import TYPE_CHECKING

from wavec.emulator.instruction import Instruction, register_name
from wavec.emulator.layout import HARDWARE_REGISTERS, LATE_READS, Queue
from wavec.emulator.waits import remedy

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel


def mention(kernel: "Kernel", instruction: Instruction) -> str:
    location = kernel.location(instruction.address)
    place = f"{location.file}:{location.line}, " if location else ""
    return f"`{instruction.text}` ({place}{instruction.address:#x})"


def missing_wait(user: Instruction, register: int, load: str, queue: Queue, newer: int) -> str:
    verb = "read" if register in user.reads else "overwritten"
    return f"{register_name(register)} is {verb} while {load} is in flight: it needs {remedy(queue, newer)}"


def missing_wait_states(register: int, producer: str, needed: int, present: int) -> str:
    if register >= LATE_READS:
        problem = f"{register_name(register - LATE_READS)} is overwritten too soon after it is read by"
    else:
        name = "a hardware register" if 0 <= register - HARDWARE_REGISTERS < 64 else register_name(register)
        problem = f"{name} is used too soon after it is written by"
    return f"{problem} {producer}: {present} of {needed} wait states"
