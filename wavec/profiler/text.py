"""A profile as text for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from wavec.profiler.loops import MainLoop
from wavec.profiler.report import InstructionCost, Profile, Stage

_WORST = 10


def render(profile: Profile, listing: bool = False) -> str:
    """With `listing`, every executed instruction is shown, in place of those that stall most."""
    lines = [
        f"{profile.name} on {profile.target} (modelled {profile.modelled_product}; not measured)",
        _against_bound(profile.cycles, profile.bound_cycles, "bound"),
        f"{_time(profile)}; {describe_error(profile)}",
    ]
    for stage in profile.stages:
        lines += ["", *_summary(stage), *_slow_paths(stage), *_source(stage), *_assembly(stage, listing)]
    return "\n".join(map(_printable, lines))


def describe_error(profile: Profile) -> str:
    if profile.error is None:
        return f"unvalidated, since no timings of {profile.target} are public"
    most = f"nine in ten are within {profile.error_nine_in_ten:.0%}"
    return f"the model's median error is {profile.error:.0%}, and {most}"


def _time(launch: Profile | Stage) -> str:
    return f"{launch.microseconds:,.1f} modelled µs, against a bound of {launch.bound_microseconds:,.1f}"


def _against_bound(cycles: int, bound: int, name: str) -> str:
    return f"{cycles:,} modelled cycles; the {name} is {bound:,} ({bound / cycles:.1%} reached)"


def _summary(stage: Stage) -> Iterator[str]:
    limit = "matrix" if stage.matrix_bound_cycles > stage.memory_bound_cycles else "memory"
    rows = {
        "time": _time(stage),
        "cycles": _against_bound(stage.cycles, stage.bound_cycles, f"{limit} bound"),
        "clock": f"{stage.gigahertz:.2f} GHz"
        + f", held below {stage.nominal_gigahertz:g} by power" * (stage.gigahertz < stage.nominal_gigahertz),
        "energy": _shares(Counter(stage.energy).most_common()),
        "resources": ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for name, count in stage.resources.items()
        ),
        "occupancy": f"workgroups a compute unit: {stage.workgroups_per_compute_unit}; "
        f"waves a SIMD: {stage.waves_per_simd:g}; limited by {stage.occupancy_limit}",
        "pipes busy": _shares(stage.pipes.items()),
        "waves' time": _shares(Counter(stage.stalls).most_common()),
        "traffic": f"{stage.bytes_past_l2 / 1e6:,.1f} MB past L2; {stage.hbm_bytes / 1e6:,.1f} MB needed",
        "conflicts": f"{stage.lds_conflict_cycles:,} LDS cycles a compute unit",
    } | (_loop_rows(stage.main_loop) if stage.main_loop else {})
    yield f"{stage.kernel}, grid {' × '.join(map(str, stage.grid))}"
    yield from (f"  {name:<12} {text}" for name, text in rows.items())


def _loop_rows(loop: MainLoop) -> dict[str, str]:
    counts = loop.counts | {"copies": loop.copies, "scratch accesses": loop.scratch_accesses}
    return {
        "main loop": f"{loop.iterations:,} iterations of {loop.cycles:,.0f} cycles; matrix pipe busy "
        f"{loop.matrix_busy:.1%}; {loop.lds_conflict_cycles} conflict cycles a wave",
        "": ", ".join(f"{count} {name}" for name, count in counts.items() if count),
    }


def _slow_paths(stage: Stage) -> Iterator[str]:
    if stage.remarks:
        yield from ("", "  slow paths")
    for each in stage.remarks:
        place = f"{Path(each.file).name}:{each.line}: " if each.file else ""
        yield f"    {place}{each.kind}: {each.reason}"


def _source(stage: Stage) -> Iterator[str]:
    total = _total_cycles(stage)
    if stage.lines:
        yield from ("", "  source lines, by their share of the waves' time")
    for line in sorted(stage.lines, key=lambda line: -sum(line.cycles.values()))[:_WORST]:
        cycles, place = sum(line.cycles.values()), f"{Path(line.file).name}:{line.line}"
        yield f"  {cycles / total:6.1%}  {place:<24} {line.text.strip()[:60]:<60}  {_causes(line.cycles)}"


def _assembly(stage: Stage, listing: bool) -> Iterator[str]:
    total = _total_cycles(stage)
    shown = [(index, cost) for index, cost in enumerate(stage.instructions) if cost.executions]
    if not listing:
        shown = sorted(shown, key=lambda row: -_stalled(row[1]))[:_WORST]
    yield from ("", "   stall  index  executed  cycles each  instruction")
    for index, cost in shown:
        each = sum(cost.cycles.values()) / cost.executions
        notes = [_causes(cost.cycles)] if _stalled(cost) else []
        if cost.lds_conflict_cycles:
            notes.append(f"conflicts {cost.lds_conflict_cycles / cost.executions:.3g}")
        notes += [f"{Path(cost.file).name}:{cost.line}"] if cost.file else []
        figures = f"{_stalled(cost) / total:6.1%} {index:6} {cost.executions:9,} {each:12,.1f}"
        yield f"  {figures}  {cost.text:<60}  {'; '.join(notes)}".rstrip()


def _total_cycles(stage: Stage) -> float:
    return sum(sum(cost.cycles.values()) for cost in stage.instructions)


def _stalled(cost: InstructionCost) -> float:
    return sum(cycles for cause, cycles in cost.cycles.items() if cause != "issue")


def _causes(cycles: Mapping[str, float]) -> str:
    return _shares(Counter(cycles).most_common(2), sum(cycles.values()))


def _shares(amounts: Iterable[tuple[str, float]], total: float = 1) -> str:
    shown = ((name, amount / total) for name, amount in amounts if amount >= 0.005 * total)
    return ", ".join(f"{name.replace('_', ' ')} {share:.0%}" for name, share in shown)


def _printable(line: str) -> str:
    """A name in a code object must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)
