"""A profile as one self-contained HTML page."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from itertools import pairwise
from typing import Any

import numpy as np

from wavec.emulator.timing.costs import Kind
from wavec.emulator.timing.gpu import Estimate
from wavec.emulator.timing.parameters import SIMDS
from wavec.profiler.loops import iteration_starts
from wavec.profiler.pressure import live_registers
from wavec.profiler.report import Profile, Stage, source_lines
from wavec.profiler.text import describe_error

_WINDOW = 4096  # cycles
_LONGEST_WINDOW = 20_000


def render(profile: Profile, estimates: Sequence[Estimate]) -> str:
    data = asdict(profile)
    data["error_text"] = describe_error(profile)
    for entry, stage, estimate in zip(data["stages"], profile.stages, estimates, strict=True):
        costs = estimate.samples.costs
        entry["sources"] = _sources(stage)
        entry["pressure"] = live_registers(estimate.samples.program)
        entry["kinds"] = [Kind(kind).name.lower() for kind in costs["kind"]]
        entry["holds"], entry["matrix_cycles"] = costs["hold"].tolist(), costs["matrix_cycles"].tolist()
        entry["timelines"] = [_timeline(estimate, *window) for window in _windows(estimate)]
    page, folder = files(__package__).joinpath("page.html").read_text("utf-8"), files(__package__)
    page = page.replace("/*STYLE*/", folder.joinpath("page.css").read_text("utf-8"))
    page = page.replace("/*SCRIPT*/", folder.joinpath("page.js").read_text("utf-8"))
    # With no "<" in it, the data cannot end its element. The script only ever sets it as text.
    return page.replace("/*DATA*/", json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))


def _sources(stage: Stage) -> list[dict[str, Any]]:
    """The part of each file that the kernel's instructions come from, the costliest file first."""
    cycles: dict[str, float] = {}
    for line in stage.lines:
        cycles[line.file] = cycles.get(line.file, 0) + sum(line.cycles.values())
    sources = []
    for file in sorted(cycles, key=lambda file: -cycles[file]):
        numbers = [line.line for line in stage.lines if line.file == file]
        text = source_lines(file)[numbers[0] - 1 : numbers[-1]]
        lines = list(enumerate(text, numbers[0])) or [(number, "") for number in numbers]
        sources.append({"file": file, "lines": lines})
    return sources


def _windows(estimate: Estimate) -> list[tuple[str, int, int]]:
    """The stretches of the first workgroup's life that the page can show."""
    times = estimate.run.issue_times[0]
    end = int(times.max()) + 4
    if end <= 2 * _WINDOW:
        return [("whole workgroup", 0, end)]
    windows = [("start", 0, _WINDOW), ("end", end - _WINDOW, end)]
    if len(starts := iteration_starts(estimate)):
        typical = np.argsort(np.diff(times[starts]), kind="stable")[(len(starts) - 1) // 2]
        first, following = times[starts[typical : typical + 2]].tolist()
        windows.insert(0, ("main loop", first, first + min(max(following - first, 1024), _LONGEST_WINDOW)))
    return windows


def _timeline(estimate: Estimate, name: str, begin: int, end: int) -> dict[str, Any]:
    stream, waves = estimate.samples.typical, list[dict[str, Any]]()
    for workgroup, times in enumerate(estimate.run.issue_times):
        for wave, (first, last) in enumerate(pairwise(stream.instruction_starts)):
            low, high = first + np.searchsorted(times[first:last], (begin, end))
            shown = slice(max(first, low - 1), min(last, high + 1))
            waves.append(
                {
                    "name": f"wave {workgroup}.{wave}",
                    "simd": len(waves) % SIMDS,
                    "times": times[shown].tolist(),
                    "instructions": stream.instructions[shown].tolist(),
                }
            )
    return {"name": name, "begin": begin, "end": end, "waves": waves}
