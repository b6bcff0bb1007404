"""The benchmark's results as Markdown tables, which read well in a terminal too."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from wavec.profiler.loops import CLASSES

Result = dict[str, Any]

_NAMES = {"wavec": "wavec", "triton": "Triton", "aiter": "AITER", "flydsl": "FlyDSL"}


def render(results: Sequence[Result]) -> str:
    counted = [result for result in results if "failed" not in result and "microseconds" in result]
    sections = [_times(results, counted), _code(counted), _notes(results)]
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


def _times(results: Sequence[Result], counted: Sequence[Result]) -> Iterator[str]:
    present = [
        name for name in _NAMES if any(r["contender"] == name and "unavailable" not in r for r in results)
    ]
    lines = []
    for key, row in _by_row(results):
        right = {name: result for name, result in row.items() if result in counted}
        bound = next((f"{result['bound_microseconds']:,.1f}" for result in right.values()), "")
        cells = [
            _share(right[name]) if name in right else "FAILED" * ("failed" in row[name]) for name in present
        ]
        lines.append([*key, bound, *cells, *_speedups(right)])
    yield "Modelled microseconds, and the share of the bound reached. Nothing ran on a GPU."
    yield "Speed-up is the best peer's time over wavec's; then with latencies 30% lower and higher.\n"
    headings = ["row", "target", "bound", *(_NAMES[name] for name in present), "speed-up", "-30%", "+30%"]
    yield from markdown(headings, lines, labels=2)


def _share(result: Result) -> str:
    return (
        f"{result['microseconds'][0]:,.1f} ({result['bound_microseconds'] / result['microseconds'][0]:.0%})"
    )


def _speedups(row: dict[str, Result]) -> list[str]:
    peers = [result["microseconds"] for name, result in row.items() if name != "wavec"]
    if "wavec" not in row or not peers:
        return [""] * 3
    return [
        f"{min(theirs) / ours:.2f}"
        for ours, *theirs in zip(row["wavec"]["microseconds"], *peers, strict=True)
    ]


def _code(counted: Sequence[Result]) -> Iterator[str]:
    lines = []
    for result in counted:
        for stage in result["stages"]:
            if 10 * stage["microseconds"][0] >= result["microseconds"][0]:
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


def _notes(results: Sequence[Result]) -> Iterator[str]:
    notes: dict[tuple[str, str], list[str]] = {}
    for result in results:
        texts = [f"FAILED: {result['failed']}"] if "failed" in result else []
        texts += [result["unavailable"]] if "unavailable" in result else []
        texts += ["checked in a build for a smaller problem"] if result.get("same_code") is False else []
        texts += ["stages with no code object are taken to stream their bytes"] * bool(
            result.get("other_microseconds")
        )
        for text in texts:
            notes.setdefault((result["contender"], text), []).append(f"{result['row']} on {result['target']}")
    for (contender, text), places in notes.items():
        where = ", ".join(places) if len(places) <= 3 or text.startswith("FAILED") else f"{len(places)} rows"
        yield f"- {_NAMES[contender]}, {where}: {text}"
