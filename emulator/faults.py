"""Puts what the core caught into words."""

from collections.abc import Sequence

from wavec.emulator import layout
from wavec.emulator.executable import Executable
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import Access, Fault, Queue, State
from wavec.emulator.messages import mention, missing_wait, missing_wait_states
from wavec.emulator.settings import Region
from wavec.emulator.worker import Worker
from wavec.errors import KernelFault

_VERBS = {Access.READ: "reads", Access.WRITE: "writes", Access.ATOMIC: "updates"}
_NEARBY = 1 << 32


def describe_fault(
    executable: Executable, worker: Worker, regions: Sequence[Region], complaint: str
) -> KernelFault:
    """`complaint` is what the kernel last printed to stderr."""
    wave, lane = int(worker.record["fault_wave"]), int(worker.record["fault_lane"])
    line = executable.code[worker.waves[wave]["current"]]
    kind, problem = _Explanation(executable, worker, regions, line).explain()
    place = f"workgroup {worker.workgroup}, wave {wave}" + (f", lane {lane}" if lane >= 0 else "")
    kernel = executable.kernel
    location = kernel.location(line.address)
    if kind == "trap" and complaint:
        problem += f": {complaint}"
    if not 0 <= line.address - kernel.entry <= len(kernel.code):
        call = executable.code[worker.waves[wave]["called_from"]]
        place += f", called from {mention(kernel, call)}"
        location = location or kernel.location(call.address)
    return KernelFault(
        f"{problem}\n  at {line.address:#x} in {kernel.name}: {line.text}\n  in {place}",
        location,
        kind=kind,
        instruction=line.text,
        workgroup=worker.workgroup,
        wave=wave,
        lane=lane if lane >= 0 else None,
    )


class _Explanation:
    def __init__(
        self, executable: Executable, worker: Worker, regions: Sequence[Region], line: Instruction
    ) -> None:
        self.executable, self.worker, self.regions, self.line = executable, worker, regions, line
        self.wave = worker.waves[worker.record["fault_wave"]]

    def explain(self) -> tuple[str, str]:
        """The fault's kind, and its message."""
        record = self.worker.record
        first, second, third = record["fault_details"].tolist()
        match Fault(record["fault"]):
            case Fault.UNSUPPORTED:
                refusal = self.executable.refusals[self.line.text]
                return refusal.kind, str(refusal)
            case Fault.MISSING_WAIT:
                queue = Queue(second & 3)
                newer = int(self.wave["issued"][queue]) - (second >> layout.STAMP_NUMBER)
                newer -= int(self.executable.instructions[self.line.index]["queue"] == queue)
                return "wait", missing_wait(self.line, first, self._mention_stamp(second), queue, newer)
            case Fault.WAIT_STATES:
                return "wait-states", missing_wait_states(
                    first, self._mention(second), third >> 8, third & 255
                )
            case Fault.LDS_RACE:
                return "lds-race", self._lds_race(first, second)
            case Fault.GLOBAL_RACE:
                rival = "other workgroups" if second < 0 else f"workgroup {self.worker.coordinates(second)}"
                access = Access(third).name.lower()
                return "global-race", f"race on {self._place(first)} with an earlier {access} by {rival}"
            case Fault.GLOBAL_BOUNDS:
                return "global-bounds", self._global_bounds(first, second, Access(third))
            case Fault.LDS_BOUNDS:
                return "lds-bounds", _outside(
                    first, second, f"the workgroup's {record['lds_bytes']} bytes of LDS"
                )
            case Fault.SCRATCH_BOUNDS:
                space = f"the lane's {record['scratch_bytes']} bytes of scratch"
                return "scratch-bounds", _outside(first, second, space)
            case Fault.MISALIGNED:
                return "alignment", f"the address {first:#x} is not a multiple of {second}"
            case Fault.PARTIAL_EXEC:
                return "exec", "a transposing read needs every lane on"
            case Fault.DESCRIPTOR if second >> 15 & 15 == 0:
                return (
                    "descriptor",
                    f"the buffer descriptor's data format is 0 (its last dword is {second:#x})",
                )
            case Fault.DESCRIPTOR:
                return "unsupported", "the emulator knows swizzled and per-lane buffers only as scratch"
            case Fault.BAD_JUMP:
                return "jump", f"the jump to {first:#x} does not land on an instruction of the kernel"
            case Fault.INSTRUCTION_LIMIT:
                return self._endless()
            case Fault.INDEX:
                return "registers", f"the index {first} in m0 leads past the last allocated register"
            case Fault.NAN:
                return "nan", "the result is NaN"
        return "trap", "the kernel trapped"

    def _mention(self, index: int) -> str:
        return mention(self.executable.kernel, self.executable.code[index])

    def _mention_stamp(self, stamp: int) -> str:
        return self._mention((stamp & layout.STAMP_REST) >> layout.STAMP_INSTRUCTION)

    def _lds_race(self, address: int, stamp: int) -> str:
        other = self.worker.waves[(stamp & layout.STAMP_OWNER) >> layout.STAMP_WAVE]
        is_own = other["number"] == self.wave["number"]
        lacks = "it has not been waited for" if is_own else "it must be waited for, with a barrier after that"
        return (
            f"race on LDS byte {address} with wave {other['number']}'s {self._mention_stamp(stamp)}: {lacks}"
        )

    def _place(self, address: int) -> str:
        def distance(region: Region) -> int:
            return max(region.address - address, address - region.address - region.size + 1, 0)

        nearest = min(self.regions, key=distance)
        if distance(nearest) > _NEARBY:
            return f"address {address % (1 << 64):#x}" + _poison_hint(address)
        return f"byte {address - nearest.address} of {nearest.name or 'an argument'} ({nearest.size} bytes)"

    def _global_bounds(self, address: int, size: int, access: Access) -> str:
        is_inside = any(0 <= address - region.address <= region.size - size for region in self.regions)
        problem = "which is read-only" if is_inside else "outside every argument"
        return f"the instruction {_VERBS[access]} {size} bytes at {self._place(address)}, {problem}"

    def _endless(self) -> tuple[str, str]:
        limit = (
            f"after {self.worker.record['max_instructions']:,} instructions (max_instructions sets the limit)"
        )
        waiting = [wave for wave in self.worker.waves if wave["state"] == State.AT_BARRIER]
        # Waves that wait at the barriers of an endless loop have run about as long as this one.
        if stuck := [wave for wave in waiting if 2 * wave["executed"] < self.wave["executed"]]:
            barrier = self._mention(stuck[0]["current"])
            return (
                "barrier",
                f"wave {stuck[0]['number']} waits at {barrier}, which this wave has not reached {limit}",
            )
        return "limit", f"the wave has not ended {limit}"


def _outside(address: int, size: int, space: str) -> str:
    return f"the access of {size} bytes at {address} is outside {space}" + _poison_hint(address)


def _poison_hint(address: int) -> str:
    poisoned = layout.POISON >> 16 in (address >> 16 & 0xFFFF, address >> 48)
    return " (it seems to come from a register that was never written)" if poisoned else ""
