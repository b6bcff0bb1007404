"""What the wait counters count."""

from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import COUNTER_LIMITS, Queue

_NO_WAIT = {"vmcnt": COUNTER_LIMITS[Queue.VMEM], "lgkmcnt": COUNTER_LIMITS[Queue.LDS]}
_QUEUES = {"lds": Queue.LDS, "vmem": Queue.VMEM, "smem": Queue.SMEM}
IN_ORDER = (Queue.LDS, Queue.VMEM)


def queue_of(instruction: Instruction) -> Queue:
    if instruction.opcode.startswith("flat_"):
        return Queue.FLAT
    if instruction.opcode.startswith(("buffer_inv", "buffer_wbinv")):
        return Queue.NONE
    return _QUEUES.get(instruction.unit, Queue.NONE)


def counts(wait: Instruction) -> tuple[int | None, ...]:
    """The vmcnt and lgkmcnt of an `s_waitcnt`; None for one that it does not wait for."""
    return tuple(
        None if wait.number(name, top) == top else wait.number(name) for name, top in _NO_WAIT.items()
    )


def remedy(queue: Queue, newer: int) -> str:
    """The wait that covers an access, after which its queue has had `newer` more."""
    if queue in IN_ORDER:
        name = "lgkmcnt" if queue == Queue.LDS else "vmcnt"
        return f"s_waitcnt {name}({min(newer, _NO_WAIT[name] - 1)})"
    return "s_waitcnt lgkmcnt(0)" if queue == Queue.SMEM else "s_waitcnt vmcnt(0) lgkmcnt(0)"
