"""Puts what the core caught into words."""

import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wavec.emulator import layout
from wavec.emulator.executable import Executable
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import Access, Fault, Pattern, Queue, State
from wavec.emulator.messages import mention, missing_wait, missing_wait_states, tolerated_note
from wavec.emulator.settings import KernelWarning, Region
from wavec.emulator.worker import Worker
from wavec.errors import KernelFault

_VERBS = {Access.READ: "reads", Access.WRITE: "writes", Access.ATOMIC: "updates"}
_NEARBY = 1 << 32


def report_findings(
    executable: Executable, workers: Sequence[Worker], regions: Sequence[Region], complaint: str
) -> dict[int, str]:
    """Warns once of each place, and raises a fault. `complaint` is what the kernel last printed to stderr."""
    tolerated = {
        int(finding["instruction"]): _Explanation(executable, worker, regions, finding)
        for worker in workers
        for finding in worker.warnings
    }
    failed = [worker for worker in workers if worker.has_failed]
    failed.sort(key=lambda worker: int(worker.record["place"]))
    faults = [_Explanation(executable, worker, regions, worker.record["failure"]) for worker in failed]
    faults += [each for each in tolerated.values() if not each.is_tolerated]
    new = defaultdict(list)
    for _, each in sorted(tolerated.items()):
        place = each.pattern, executable.kernel.location(each.line.address) or each.line.address
        if each.is_tolerated and place not in executable.warned:
            executable.warned.add(place)
            new[each.pattern].append(each)
    for pattern, (first, *others) in new.items():
        fault = first.fault()
        text = tolerated_note(executable.kernel, pattern, [each.line for each in others])
        file, number, _ = fault.location or (executable.kernel.code_object.name, 0, 0)
        warnings.warn_explicit(f"{fault.message}{text}", KernelWarning, file, number)
    if faults:
        raise faults[0].fault(complaint)
    return {each.line.address: each.pattern.name.lower() for each in tolerated.values()}


class _Explanation:
    def __init__(
        self, executable: Executable, worker: Worker, regions: Sequence[Region], finding: np.void
    ) -> None:
        self.executable, self.worker, self.regions, self.finding = executable, worker, regions, finding
        self.line = executable.code[finding["instruction"]]
        self.wave = worker.waves[finding["wave"]]
        self.pattern = Pattern(finding["pattern"])

    @property
    def is_tolerated(self) -> bool:
        """The core cannot tell whether two stores are one of the source, whose elements collide."""
        if self.pattern != Pattern.COLLIDING_STORE:
            return True
        earlier = self._instruction_of(int(self.finding["details"][1]))
        ours, theirs = (self.executable.kernel.location(line.address) for line in (self.line, earlier))
        return ours is not None and ours == theirs

    def fault(self, complaint: str = "") -> KernelFault:
        kernel, line, (kind, problem) = self.executable.kernel, self.line, self._explain()
        wave, lane = int(self.finding["wave"]), int(self.finding["lane"])
        workgroup, location = (
            self.worker.coordinates(self.finding["workgroup"]),
            kernel.location(line.address),
        )
        place = f"workgroup {workgroup}, wave {wave}" + (f", lane {lane}" if lane >= 0 else "")
        if kind == "trap" and complaint:
            problem += f": {complaint}"
        if not (self.pattern or 0 <= line.address - kernel.entry <= len(kernel.code)):
            call = self.executable.code[self.wave["called_from"]]
            place += f", called from {mention(kernel, call)}"
            location = location or kernel.location(call.address)
        return KernelFault(
            f"{problem}\n  at {line.address:#x} in {kernel.name}: {line.text}\n  in {place}",
            location,
            kind=kind,
            instruction=line.text,
            workgroup=workgroup,
            wave=wave,
            lane=lane if lane >= 0 else None,
        )

    def _explain(self) -> tuple[str, str]:
        """The fault's kind, and its message."""
        record = self.worker.record
        first, second, third = self.finding["details"].tolist()
        match Fault(self.finding["fault"]):
            case Fault.UNSUPPORTED:
                refusal = self.executable.refusals[self.line.text]
                return refusal.kind, str(refusal)
            case Fault.MISSING_WAIT:
                return missing_wait(self.line, first, self._mention_stamp(second), Queue(second & 3), third)
            case Fault.WAIT_STATES:
                return "wait-states", missing_wait_states(
                    first, self._mention(second), third >> 8, third & 255
                )
            case Fault.LDS_RACE:
                return "lds-race", self._lds_race(first, second)
            case Fault.GLOBAL_RACE:
                other = "other workgroups" if second < 0 else f"workgroup {self.worker.coordinates(second)}"
                access = Access(third).name.lower()
                return "global-race", f"race on {self._place(first)} with an earlier {access} by {other}"
            case Fault.WAVE_RACE:
                earlier = f"wave {_wave_of(second)}'s {self._mention_stamp(second)}"
                return "global-race", f"race on {self._place(first)} with {earlier}: no barrier lies between"
            case Fault.UNDEFINED_SWAP:
                problem = (
                    "nothing says what a compare-and-swap returns out of range, and the result is compared"
                )
                return "erratum", f"{problem}: turn such lanes off"
            case Fault.NEGATIVE_OFFSET:
                return (
                    "erratum",
                    f"the offsets of a scalar access may not add up to less than 0, as here to {first}",
                )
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
        return mention(self.executable.kernel, self._instruction_of(stamp))

    def _instruction_of(self, stamp: int) -> Instruction:
        return self.executable.code[(stamp & layout.STAMP_REST) >> layout.STAMP_INSTRUCTION]

    def _lds_race(self, address: int, stamp: int) -> str:
        other = self.worker.waves[_wave_of(stamp)]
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


def _wave_of(stamp: int) -> int:
    return (stamp & layout.STAMP_OWNER) >> layout.STAMP_WAVE


def _outside(address: int, size: int, space: str) -> str:
    return f"the access of {size} bytes at {address} is outside {space}" + _poison_hint(address)


def _poison_hint(address: int) -> str:
    poisoned = layout.POISON >> 16 in (address >> 16 & 0xFFFF, address >> 48)
    return " (it seems to come from a register that was never written)" if poisoned else ""
