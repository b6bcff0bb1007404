"""Finds missing waits, missing wait states and errata on every path through a kernel, without running it."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, product
from typing import TYPE_CHECKING, NamedTuple

from wavec.emulator import hazards
from wavec.emulator.decode import decode_kernel
from wavec.emulator.descriptor import Descriptor
from wavec.emulator.errata import find_errata
from wavec.emulator.hazards import Level, MarkUse, ProbeUse
from wavec.emulator.image import CALLS, decode_with_callees
from wavec.emulator.instruction import Instruction
from wavec.emulator.layout import COUNTER_LIMITS, HIDING_PASSES, PAUSE_WAIT_STATES, Pattern, Queue
from wavec.emulator.messages import mention, missing_wait, missing_wait_states
from wavec.emulator.ordering import all_uses, synchronises
from wavec.emulator.origin import is_from_wavec
from wavec.emulator.waits import IN_ORDER, counts, queue_of

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_ENDS_PATH = ("s_endpgm", "s_branch", "s_setpc_b64", ".long")


class Finding(NamedTuple):
    kind: str  # that of a fault, or unchecked where the checker cannot follow the code
    instruction: Instruction
    cause: Instruction
    message: str
    pattern: Pattern = Pattern.NONE  # that makes it a warning


class _Effects(NamedTuple):
    """Sets of registers are the bits of an integer."""

    probes: list[tuple[int, ProbeUse]]
    marks: list[tuple[int, MarkUse]]
    probed: int
    marked: int
    queue: Queue
    passes: int
    pauses: bool


class _Trace(NamedTuple):
    """What is left of a mark."""

    instruction: int
    mark: int
    registers: int  # that nothing has overwritten since
    paused: bool  # whether an instruction that pauses has come since


class _State(NamedTuple):
    """The worst case over the paths to a point."""

    loads: dict[tuple[int, Queue], int]  # by instruction and queue: the fewest accesses issued since
    hidden: dict[tuple[int, Queue], int]  # for the same: the fewest passes of MFMAs since
    recent: dict[_Trace, int]  # the fewest wait states since

    def copy(self) -> "_State":
        return _State(dict(self.loads), dict(self.hidden), dict(self.recent))

    def absorb(self, other: "_State") -> bool:
        """Whether that made it worse."""
        loads, hidden, recent = (
            {key: value for key, value in theirs.items() if value < ours.get(key, value + 1)}  # type: ignore[attr-defined]
            for ours, theirs in zip(self, other, strict=True)
        )
        self.loads.update(loads)
        self.hidden.update(hidden)
        self.recent.update(recent)
        return bool(loads or hidden or recent)


def review_kernel(kernel: "Kernel", *, strict: bool | None = None) -> list[Finding]:
    """One finding for each instruction and kind, in order of address. By default, wavec's code is strict."""
    return _Checker(kernel, is_from_wavec(kernel) if strict is None else strict).run()


def check_kernel(kernel: "Kernel", *, strict: bool | None = None) -> list[Finding]:
    """The findings that are no mere warnings."""
    return [finding for finding in review_kernel(kernel, strict=strict) if not finding.pattern]


def _bits(registers: range) -> int:
    return (1 << registers.stop) - (1 << registers.start)


def _highest(registers: int) -> int:
    return registers.bit_length() - 1


def _effects(instruction: Instruction, kernel: "Kernel") -> _Effects:
    probes, marks = all_uses(instruction, kernel)
    probed = marked = 0
    for probe in probes:
        probed |= _bits(probe.registers)
    for mark in marks:
        marked |= _bits(mark.registers)
    return _Effects(
        [(_bits(probe.registers), probe) for probe in probes],
        [(_bits(mark.registers), mark) for mark in marks],
        probed,
        marked,
        queue_of(instruction),
        hazards.passes_of(instruction, kernel.target),
        hazards.pauses(instruction),
    )


def _computed_addresses(code: Sequence[Instruction]) -> dict[int, int]:
    """Compilers reach far with s_getpc and s_add. For each such s_add, the instruction that it points to."""
    index_at = {line.address: line.index for line in code}
    found = {
        add.index: index_at.get((add.address + add.operands[-1].value) & 0xFFFFFFFF)
        for here, add in pairwise(code)
        if (here.opcode, add.opcode) == ("s_getpc_b64", "s_add_u32") and add.operands[-1].kind == "const"
    }
    return {index: goal for index, goal in found.items() if goal is not None}


def _jump_targets(code: Sequence[Instruction], own_count: int) -> dict[int, list[int]]:
    """A call may go to any function whose address is taken, and a function may return after any call."""
    computed = _computed_addresses(code)
    targets = {line.index: [line.target] for line in code if line.target is not None}
    for line in code:
        if line.opcode == "s_setpc_b64" and line.index - 2 in computed:
            targets[line.index] = [computed.pop(line.index - 2)]
    functions = sorted(set(computed.values()))
    returns = [line.index + 1 for line in code[:-1] if line.opcode in CALLS]
    first_function = min(
        [own_count, *functions, *(line.target or own_count for line in code if line.opcode in CALLS)]
    )
    for line in code:
        if line.opcode == "s_swappc_b64" and functions:
            targets[line.index] = functions
        elif line.opcode == "s_setpc_b64" and line.index >= first_function:
            targets.setdefault(line.index, returns)
    return targets


def _under_vskip(code: Sequence[Instruction]) -> set[int]:
    """The instructions that follow an s_setvskip that may turn skipping on."""
    found, is_on = set(), False
    for line in code:
        if line.opcode == "s_setvskip":
            is_on = line.operands[0][:2] != ("const", 0)
        elif is_on:
            found.add(line.index)
    return found


class _Checker:
    def __init__(self, kernel: "Kernel", strict: bool) -> None:
        self.kernel, self.strict = kernel, strict
        self.code = code = decode_with_callees(kernel)
        by_text = {line.text: line for line in code}
        shared = {text: _effects(line, kernel) for text, line in by_text.items()}
        self.effects = [_effects(line, kernel) if synchronises(line) else shared[line.text] for line in code]
        self.errata, self.skippable = find_errata(kernel, code), _under_vskip(code)
        self.targets = _jump_targets(code, len(decode_kernel(kernel)))
        self.joins = set(chain.from_iterable(self.targets.values()))
        self.findings: dict[tuple[int, str], Finding] = {}

    def run(self) -> list[Finding]:
        entries = {
            self.kernel.entry,
            self.kernel.entry + Descriptor.parse(self.kernel.descriptor).entry_offset,
        }
        states = {line.index: _State({}, {}, {}) for line in self.code if line.address in entries}
        waiting = sorted(states)
        while waiting:
            start = heapq.heappop(waiting)
            for successor, state in self._walk(start, states[start].copy()):
                if successor not in states:
                    states[successor] = state.copy()
                elif not states[successor].absorb(state):
                    continue
                if successor not in waiting:
                    heapq.heappush(waiting, successor)
        return [self.findings[key] for key in sorted(self.findings)]

    def _walk(self, start: int, state: _State) -> Iterator[tuple[int, _State]]:
        """Goes on to the next join, and yields the state at each way out."""
        for index in range(start, len(self.code)):
            line = self.code[index]
            if index != start and index in self.joins:
                yield index, state
                return
            self._check_loads(line, state)
            self._check_recent(line, state)
            if index in self.errata:
                self._report("erratum", line, line, self.errata[index])
            self._advance_loads(line, state.loads, state.hidden)
            state = _State(state.loads, state.hidden, self._advance_recent(line, state))
            if index in self.targets:
                yield from ((target, state) for target in self.targets[index])
            elif line.opcode.startswith((".long", "s_setpc", *CALLS, "s_branch", "s_cbranch")):
                problem = (
                    "is no instruction" if line.opcode == ".long" else "goes where the checker cannot follow"
                )
                self._report("unchecked", line, line, f"this {problem}, so what comes of it is not checked")
            if line.opcode in _ENDS_PATH or (line.opcode in CALLS and index in self.targets):
                return

    def _report(
        self, kind: str, line: Instruction, cause: Instruction, message: str, pattern: Pattern = Pattern.NONE
    ) -> None:
        """A warning does not replace a fault."""
        finding = Finding(kind, line, cause, message, Pattern.NONE if self.strict else pattern)
        if not finding.pattern or (line.index, kind) not in self.findings:
            self.findings[line.index, kind] = finding

    def _check_loads(self, line: Instruction, state: _State) -> None:
        own = self.effects[line.index]
        for key, newer in state.loads.items():
            load, cause = self.effects[key[0]], self.code[key[0]]
            if not load.marked & own.probed:
                continue
            for (filled, mark), (registers, probe) in product(load.marks, own.probes):
                is_chained = mark.chain != 0 and mark.chain == probe.chain
                if registers & filled and mark.queue not in (Queue.NONE, probe.queue) and not is_chained:
                    register, place = _highest(registers & filled), mention(self.kernel, cause)
                    kind, message = missing_wait(line, register, place, load.queue, newer)
                    is_hidden = load.queue in IN_ORDER and state.hidden[key] >= HIDING_PASSES[load.queue]
                    self._report(
                        kind, line, cause, message, Pattern.LOAD_BEHIND_MFMAS if is_hidden else Pattern.NONE
                    )

    def _check_recent(self, line: Instruction, state: _State) -> None:
        own = self.effects[line.index]
        for trace, age in state.recent.items():
            if not trace.registers & own.probed:
                continue
            mark = self.effects[trace.instruction].marks[trace.mark][1]
            for registers, probe in own.probes:
                if not registers & trace.registers:
                    continue
                register = _highest(registers & trace.registers)
                chained = mark.chain != 0 and mark.chain == probe.chain
                needed, least = (
                    hazards.wait_states(self.kernel.target, level, mark.kind, probe.kind, chained)
                    for level in (Level.STRICT if self.strict else Level.MANUAL, Level.TOLERATED)
                )
                if age >= needed:
                    continue
                pattern, cause = Pattern.FEW_WAIT_STATES, self.code[trace.instruction]
                if trace.paused and hazards.leeway(probe) and hazards.leeway(mark):
                    early = hazards.leeway(mark) * (mark.registers[-1] - register) // len(mark.registers)
                    pattern, least = Pattern.EARLY_MFMA_RESULT, least - early - PAUSE_WAIT_STATES
                message = missing_wait_states(register, mention(self.kernel, cause), needed, age)
                self._report("wait-states", line, cause, message, pattern if age >= least else Pattern.NONE)

    def _advance_loads(
        self, line: Instruction, loads: dict[tuple[int, Queue], int], hidden: dict[tuple[int, Queue], int]
    ) -> None:
        """A flat load is entered under both counters, and no newer access is sure to finish after it."""
        own = self.effects[line.index]
        queue = own.queue
        if line.opcode == "s_waitcnt":
            vmcnt, lgkmcnt = counts(line)
            for key, newer in list(loads.items()):
                count = vmcnt if key[1] == Queue.VMEM else lgkmcnt
                if count is not None and count <= newer:
                    del loads[key], hidden[key]
        elif own.passes:
            hidden |= {key: min(passes + own.passes, max(HIDING_PASSES)) for key, passes in hidden.items()}
        elif queue in IN_ORDER and line.index not in self.skippable:
            for key, newer in list(loads.items()):
                if self.effects[key[0]].queue != queue:
                    continue
                loads[key] = newer + 1
                if loads[key] == COUNTER_LIMITS[queue]:  # a full counter holds the next access back
                    del loads[key], hidden[key]
        if queue != Queue.NONE and any(mark.queue != Queue.NONE for _, mark in own.marks):
            for counter in IN_ORDER if queue == Queue.FLAT else (queue,):
                loads[line.index, counter] = hidden[line.index, counter] = 0

    def _advance_recent(self, line: Instruction, state: _State) -> dict[_Trace, int]:
        own, target, duration = self.effects[line.index], self.kernel.target, hazards.duration(line)
        recent: dict[_Trace, int] = {}
        for (index, number, registers, paused), age in state.recent.items():
            trace, age = _Trace(index, number, registers & ~own.marked, paused or own.pauses), age + duration
            if trace.registers and age < hazards.lifetime(target, self.effects[index].marks[number][1].kind):
                recent[trace] = min(age, recent.get(trace, age))
        for number, (registers, mark) in enumerate(own.marks):
            if hazards.lifetime(target, mark.kind):
                recent[_Trace(line.index, number, registers, False)] = 0
        return recent
