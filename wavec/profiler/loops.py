"""Finds a kernel's main loop in what its first wave executed, and counts the loop's instructions."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wavec.emulator.instruction import Instruction
from wavec.emulator.timing.costs import Kind, matrix_work
from wavec.emulator.timing.gpu import Estimate
from wavec.emulator.timing.parameters import SIMDS
from wavec.emulator.timing.placement import Integers

CLASSES = ("mfma", "valu", "exp", "lds", "vmem", "salu", "waits", "nops", "barriers")
_OPCODE_CLASSES = {"s_waitcnt": "waits", "s_nop": "nops", "s_barrier": "barriers"}
_COPIES = ("v_mov_b32", "v_mov_b64", "v_pk_mov_b32", "v_accvgpr_")


@dataclass(frozen=True)
class MainLoop:
    """The counts are of one wave in one iteration, and need no model."""

    iterations: int
    counts: dict[str, int]  # by class; "exp" stands for every transcendental
    copies: int  # moves between vector registers, among "valu"
    scratch_accesses: int  # among "vmem"
    overhead: float | None  # instructions other than MFMAs, for each million FLOPs
    cycles: float  # of an iteration, modelled, as are the two below
    matrix_busy: float
    lds_conflict_cycles: int


def iteration_starts(estimate: Estimate) -> Integers:
    """The places in the stream at which the first wave begins each iteration of the main loop."""
    stream = estimate.samples.typical
    executed = stream.instructions[: stream.instruction_starts[1]]
    heads = np.unique(executed[1:][executed[1:] <= executed[:-1]])
    visits = [places for head in heads if len(places := np.flatnonzero(executed == head)) > 1]
    covered = [float(np.median(np.diff(places))) * len(places) for places in visits]
    # An outer loop covers as much as the loop inside it, so take the most frequent of the large ones.
    large = (places for places, size in zip(visits, covered, strict=True) if 2 * size >= max(covered))
    return max(large, key=len, default=np.zeros(0, np.int64))


def main_loop(estimate: Estimate) -> MainLoop | None:
    starts = iteration_starts(estimate)
    if not len(starts):
        return None
    program, costs, stream = estimate.samples.program, estimate.samples.costs, estimate.samples.typical
    lengths = np.diff(starts)
    middle = np.argsort(lengths, kind="stable")[len(lengths) // 2]
    first, end = starts[middle : middle + 2]
    body = [program[index] for index in stream.instructions[first:end]]
    counts = Counter(map(_class_of, body))
    flops = sum(2 * matrix_work(instruction)[0] for instruction in body if instruction.unit == "mfma")
    rows = np.cumsum(costs["traced"][stream.instructions[:end]])
    accesses = stream.accesses[rows[first] - costs["traced"][stream.instructions[first]] : rows[-1]]

    times = estimate.run.issue_times
    begin, finish = times[0, starts[[0, -1]]]
    inside = ((begin <= times) & (times < finish)).sum(axis=0)
    return MainLoop(
        iterations=len(starts),
        counts={name: counts[name] for name in CLASSES},
        copies=sum(i.opcode.startswith(_COPIES) and _is_plain_move(i) for i in body),
        scratch_accesses=sum(int(costs["kind"][i.index] == Kind.SCRATCH) for i in body),
        overhead=1e6 * (len(body) - counts["mfma"]) / flops if flops else None,
        cycles=float(finish - begin) / len(lengths),
        matrix_busy=float(inside @ costs["matrix_cycles"][stream.instructions] / (finish - begin) / SIMDS),
        lds_conflict_cycles=int(accesses["conflicts"].sum()),
    )


def _class_of(instruction: Instruction) -> str:
    if instruction.is_transcendental:
        return "exp"
    return _OPCODE_CLASSES.get(
        instruction.opcode, instruction.unit if instruction.unit in CLASSES else "salu"
    )


def _is_plain_move(instruction: Instruction) -> bool:
    return instruction.operands[1].is_vector and "dpp" not in instruction.modifiers
