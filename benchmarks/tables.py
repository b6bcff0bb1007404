"""The benchmark's results as Markdown tables, which read well in a terminal too."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from wavec.profiler.loops import CLASSES

Result = dict[str, Any]

_NAMES = {"wavec": "wavec", "triton": "Triton", "aiter": "AITER", "flydsl": "FlyDSL"}
_TIMES = {"cold": "cold", "cold_process": "cold process", "hit_process": "cache hit process"}


def render(results: Sequence[Result]) -> str:
    counted = [result for result in results if "failed" not in result and "cycles" in result]
    sections = [_cycles(results, counted), _code(counted), _compile_times(counted), _notes(results)]
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections)))


def markdown(headings: Sequence[str], lines: Sequence[Sequence[str]], labels: int) -> Iterator[str]:
    """The first `labels` columns are text, and the others numbers."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *lines, strict=True)]
    rule = ["-" * width if n < labels else "-" * (width - 1) + ":" for n, width in enumerate(widths)]
    for line in (headings, rule, *lines):
        cells = (c.ljust(widths[n]) if n < labels else c.rjust(widths[n]) for n, c in enumerate(line))
        yield f"| {' | '.join(cells)} |"


def _by_row(results: Sequence[Result]) -> Iterator[tuple[tuple[str, str], dict[str, Result]]]:
    for key, group in itertools.groupby(results, lambda result: (result["row"], result["target"])):
        yield key, {result["contender"]: result for result in group}


def _cycles(results: Sequence[Result], counted: Sequence[Result]) -> Iterator[str]:
    present = [
        name for name in _NAMES if any(r["contender"] == name and "unavailable" not in r for r in results)
    ]
    lines = []
    for key, row in _by_row(results):
        right = {name: result for name, result in row.items() if result in counted}
        bound = next((f"{result['bound_cycles'] / 1e3:,.1f}" for result in right.values()), "")
        cells = [
            _share(right[name]) if name in right else "FAILED" * ("failed" in row[name]) for name in present
        ]
        lines.append([*key, bound, *cells, *_speedups(right)])
    yield "Thousands of modelled cycles, and the share of the bound reached. Nothing ran on a GPU."
    yield "Speed-up is the best peer's cycles over wavec's; then with latencies 30% lower and higher.\n"
    headings = ["row", "target", "bound", *(_NAMES[name] for name in present), "speed-up", "-30%", "+30%"]
    yield from markdown(headings, lines, labels=2)


def _share(result: Result) -> str:
    return f"{result['cycles'][0] / 1e3:,.1f} ({result['bound_cycles'] / result['cycles'][0]:.0%})"


def _speedups(row: dict[str, Result]) -> list[str]:
    peers = [result["cycles"] for name, result in row.items() if name != "wavec"]
    if "wavec" not in row or not peers:
        return [""] * 3
    return [f"{min(theirs) / ours:.3f}" for ours, *theirs in zip(row["wavec"]["cycles"], *peers, strict=True)]


def _code(counted: Sequence[Result]) -> Iterator[str]:
    lines = []
    for result in counted:
        for stage in result["stages"]:
            if 10 * stage["cycles"][0] >= result["cycles"][0]:
                label = [
                    result["row"],
                    result["target"],
                    f"{_NAMES[result['contender']]} {_short(stage['kernel'])}",
                ]
                resources = (stage["resources"][name] for name in ("vector_registers", "spills"))
                lines.append([*label, *map(str, resources), *_loop(stage["main_loop"])])
    yield "Registers (with AGPRs), spills and a wave's main loop, for stages that take a tenth of the time."
    yield "Only the last two columns are modelled: LDS conflict cycles, and the matrix pipe in the loop.\n"
    headings = [
        "row",
        "target",
        "kernel",
        "VGPRs",
        "spills",
        *CLASSES,
        "copies",
        "per MFLOP",
        "conflicts",
        "busy",
    ]
    yield from markdown(headings, lines, labels=3)


def _short(kernel: str) -> str:
    return kernel.removeprefix("_ZN5aiter").lstrip("0123456789")[:24]


def _loop(loop: Result | None) -> list[str]:
    if loop is None:
        return [""] * (len(CLASSES) + 4)
    overhead = "" if loop["overhead"] is None else f"{loop['overhead']:.0f}"
    counts = map(str, (*loop["counts"].values(), loop["copies"]))
    return [*counts, overhead, str(loop["lds_conflict_cycles"]), f"{loop['matrix_busy']:.0%}"]


def _compile_times(counted: Sequence[Result]) -> Iterator[str]:
    timed = [result for result in counted if "compile_seconds" in result]
    present = [name for name in _NAMES if any(result["contender"] == name for result in timed)]
    columns = list(itertools.product(_TIMES, present))
    lines, ratios = [], []
    for key, row in _by_row(timed):
        times = {name: result["compile_seconds"] for name, result in row.items()}
        lines.append([*key, *(f"{times[name][kind]:.2f}" if name in times else "" for kind, name in columns)])
        if {"wavec", "triton"} <= times.keys():
            ratios.append([times["wavec"][kind] / times["triton"][kind] for kind in _TIMES])
    if lines:
        yield "CPU seconds to compile all of a row's kernels: medians of three fresh processes.\n"
        headings = ["row", "target", *(f"{_NAMES[name]} {_TIMES[kind]}" for kind, name in columns)]
        yield from markdown(headings, lines, labels=2)
    if ratios:
        means = zip(_TIMES.values(), map(statistics.geometric_mean, zip(*ratios, strict=True)), strict=True)
        yield "\nwavec's time over Triton's, geometric mean: " + ", ".join(f"{n} {m:.2f}" for n, m in means)


def _notes(results: Sequence[Result]) -> Iterator[str]:
    notes: dict[tuple[str, str], list[str]] = {}
    for result in results:
        texts = [f"FAILED: {result['failed']}"] if "failed" in result else []
        texts += [result["unavailable"]] if "unavailable" in result else []
        texts += ["checked in a build for a smaller problem"] if result.get("same_code") is False else []
        texts += ["stages with no code object are counted at the memory bound"] * bool(
            result.get("other_cycles")
        )
        for text in texts:
            notes.setdefault((result["contender"], text), []).append(f"{result['row']} on {result['target']}")
    for (contender, text), places in notes.items():
        where = ", ".join(places) if len(places) <= 3 or text.startswith("FAILED") else f"{len(places)} rows"
        yield f"- {_NAMES[contender]}, {where}: {text}"
