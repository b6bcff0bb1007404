"""A profile as plain data. `dataclasses.asdict` of it is what `wavec profile --json` prints."""

import functools
import linecache
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wavec.emulator.timing.compute_unit import Cause
from wavec.emulator.timing.costs import Kind
from wavec.emulator.timing.fitted import ERRORS
from wavec.emulator.timing.gpu import Estimate
from wavec.emulator.timing.parameters import SIMDS, TURN
from wavec.profiler.loops import MainLoop, main_loop
from wavec.runtime.codeobject import Kernel

CAUSES = tuple(cause.name.lower() for cause in Cause)

# A foreign line table may name any file, and reports get passed on: nothing but source code is quoted.
_SOURCE_SUFFIXES = (".py", ".mlir", ".s", ".hip", ".cu", ".cl", ".c", ".cc", ".cpp", ".h", ".hpp")


@dataclass(frozen=True)
class InstructionCost:
    """Summed over the waves of the typical workgroup, as a line's costs are."""

    text: str
    file: str | None
    line: int | None
    executions: int
    cycles: dict[str, float]  # by cause
    lds_conflict_cycles: int


@dataclass(frozen=True)
class LineCost:
    file: str
    line: int
    text: str
    cycles: dict[str, float]
    lds_conflict_cycles: int


@dataclass(frozen=True)
class SlowPath:
    """A remark of the compiler's."""

    file: str | None
    line: int | None
    kind: str
    reason: str


@dataclass(frozen=True)
class Stage:
    """One launch."""

    kernel: str
    grid: tuple[int, int, int]
    microseconds: float
    bound_microseconds: float
    gigahertz: float  # what the board's power allows
    nominal_gigahertz: float  # at which cycles are counted
    energy: dict[str, float]  # its shares, by what takes it
    cycles: int
    bound_cycles: int
    matrix_bound_cycles: int
    memory_bound_cycles: int
    lds_conflict_cycles: int  # on one compute unit, over the whole launch
    hbm_bytes: int  # with perfect caches
    bytes_past_l2: int
    resources: dict[str, int]
    workgroups_per_compute_unit: int
    waves_per_simd: float
    occupancy_limit: str
    pipes: dict[str, float]  # the share of the time that each is busy
    stalls: dict[str, float]  # the share of the waves' time, by cause
    main_loop: MainLoop | None
    instructions: list[InstructionCost]
    lines: list[LineCost]
    remarks: list[SlowPath]


@dataclass(frozen=True)
class Profile:
    name: str
    target: str
    modelled_product: str
    microseconds: float
    bound_microseconds: float
    error: float | None  # the model's median relative error on this target; None if it is unvalidated
    error_nine_in_ten: float | None
    cycles: int
    bound_cycles: int
    lds_conflict_cycles: int
    stages: list[Stage]


def summarize(name: str, estimates: Sequence[Estimate]) -> Profile:
    stages = [_stage(estimate) for estimate in estimates]
    target = estimates[0].samples.dispatch.kernel.target
    error, error_nine_in_ten = ERRORS.get(target, (None, None))
    return Profile(
        name,
        target,
        estimates[0].hardware.product,
        round(sum(stage.microseconds for stage in stages), 3),
        round(sum(stage.bound_microseconds for stage in stages), 3),
        error,
        error_nine_in_ten,
        sum(stage.cycles for stage in stages),
        sum(stage.bound_cycles for stage in stages),
        sum(stage.lds_conflict_cycles for stage in stages),
        stages,
    )


def source_lines(file: str) -> list[str]:
    if Path(file).suffix.lower() not in _SOURCE_SUFFIXES or not Path(file).is_file():
        return []
    return [line.rstrip() for line in linecache.getlines(file)]


def resources(kernel: Kernel, extra_lds: int) -> dict[str, int]:
    """As the code object states them. The vector registers include the AGPRs."""
    names = {"vector_registers": ".vgpr_count", "scalar_registers": ".sgpr_count"}
    stated = {name: int(kernel.metadata.get(key, 0)) for name, key in names.items()}
    spills = sum(int(kernel.metadata.get(f".{bank}gpr_spill_count", 0)) for bank in "vs")
    sizes = {"lds_bytes": kernel.lds_bytes + extra_lds, "scratch_bytes": kernel.scratch_bytes}
    return stated | sizes | {"spills": spills}


def _stage(estimate: Estimate) -> Stage:
    samples, run = estimate.samples, estimate.run
    instructions = _instructions(estimate)
    conflicts = sum(instruction.lds_conflict_cycles for instruction in instructions)
    workgroups = max(1.0, estimate.typical_workgroups / estimate.hardware.compute_units)
    energy = sum(estimate.microjoules.values())
    share = workgroups / run.workgroups / estimate.cycles
    return Stage(
        kernel=samples.dispatch.kernel.name,
        grid=samples.dispatch.grid,
        microseconds=round(estimate.microseconds, 3),
        bound_microseconds=round(estimate.bound_microseconds, 3),
        gigahertz=round(estimate.gigahertz, 3),
        nominal_gigahertz=estimate.hardware.gigahertz,
        energy={name: round(amount / energy, 4) for name, amount in estimate.microjoules.items()},
        cycles=round(estimate.cycles),
        bound_cycles=round(estimate.bound),
        matrix_bound_cycles=round(estimate.matrix_bound),
        memory_bound_cycles=round(estimate.memory_bound),
        lds_conflict_cycles=round(conflicts * workgroups),
        hbm_bytes=round(samples.reuse.necessary_bytes),
        bytes_past_l2=round(samples.reuse.fabric_bytes),
        resources=resources(samples.dispatch.kernel, samples.dispatch.lds_bytes),
        workgroups_per_compute_unit=samples.occupancy.workgroups,
        waves_per_simd=samples.occupancy.waves_per_simd,
        occupancy_limit=samples.occupancy.limit,
        pipes={name: round(float(busy) * share, 4) for name, busy in _busy_cycles(estimate).items()},
        stalls=dict(zip(CAUSES, (run.spent.sum(axis=0) / run.spent.sum()).round(4).tolist(), strict=True)),
        main_loop=main_loop(estimate),
        instructions=instructions,
        lines=_lines(instructions),
        remarks=[
            SlowPath(place.file if place else None, place.line if place else None, kind, reason)
            for place, kind, reason in samples.dispatch.kernel.remarks
        ],
    )


def _busy_cycles(estimate: Estimate) -> dict[str, float]:
    costs, run = estimate.samples.costs, estimate.run
    issued = np.bincount(estimate.samples.typical.instructions, minlength=len(costs)) * run.workgroups / SIMDS
    is_scalar = np.isin(costs["kind"], (Kind.SCALAR, Kind.SCALAR_LOAD))
    return {
        "matrix": issued @ costs["matrix_cycles"],
        "vector": issued @ (costs["hold"] * (costs["kind"] <= Kind.MATRIX)),
        "scalar": issued @ is_scalar * TURN,
    } | run.busy


def _instructions(estimate: Estimate) -> list[InstructionCost]:
    program, stream = estimate.samples.program, estimate.samples.typical
    executions = np.bincount(stream.instructions, minlength=len(program)).tolist()
    conflicts = np.bincount(stream.accesses["instruction"], stream.accesses["conflicts"], len(program))
    spent = (estimate.run.spent / estimate.run.workgroups).round(1).tolist()
    costs = []
    for instruction in program:
        index, place = instruction.index, estimate.samples.dispatch.kernel.location(instruction.address)
        file, line = (place.file, place.line) if place else (None, None)
        cycles = {cause: amount for cause, amount in zip(CAUSES, spent[index], strict=True) if amount}
        text = instruction.text
        costs.append(InstructionCost(text, file, line, executions[index], cycles, int(conflicts[index])))
    return costs


def _lines(instructions: Sequence[InstructionCost]) -> list[LineCost]:
    groups: dict[tuple[str, int], list[InstructionCost]] = {}
    for instruction in instructions:
        if instruction.file and instruction.line:
            groups.setdefault((instruction.file, instruction.line), []).append(instruction)
    lines, source = [], functools.cache(source_lines)
    for (file, line), members in sorted(groups.items()):
        totals: Counter[str] = Counter()
        for member in members:
            totals.update(member.cycles)
        cycles = {cause: round(float(amount), 1) for cause, amount in totals.items()}
        conflicts = sum(member.lds_conflict_cycles for member in members)
        lines.append(LineCost(file, line, "".join(source(file)[line - 1 : line]), cycles, conflicts))
    return lines
