"""A kernel's line in the ledger, and what counts as a loss against it."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path

from wavec.profiler import launches, report
from wavec.profiler.loops import CLASSES
from wavec.workloads import Request

Figures = dict[str, float]

LEDGER = Path(__file__).with_name("ledger.csv")
ALLOWED_LOSS = 0.03
GUARDED = ("microseconds", "registers", "loop_instructions")


def measure(request: Request) -> Figures:
    """The time is that of all stages, and the counts are those of the longest."""
    profile = report.summarize(request.source, launches.estimate(request.open().launches()))
    stage = max(profile.stages, key=lambda stage: stage.cycles)
    counts = stage.main_loop.counts if stage.main_loop else dict.fromkeys(CLASSES, 0)
    return {
        "microseconds": round(profile.microseconds, 2),
        "cycles": profile.cycles,
        "registers": stage.resources["vector_registers"],
        "spills": stage.resources["spills"],
        "lds_bytes": stage.resources["lds_bytes"],
        "loop_instructions": sum(counts.values()),
    } | counts


def losses(recorded: Figures, measured: Figures) -> Iterator[str]:
    for name in GUARDED:
        if measured[name] > recorded[name] * (1 + ALLOWED_LOSS):
            yield f"{name} rose from {recorded[name]:.10g} to {measured[name]:.10g}"


def read() -> dict[str, Figures]:
    with LEDGER.open(newline="") as file:
        rows = {row.pop("kernel"): row for row in csv.DictReader(file)}
    return {kernel: {name: float(text) for name, text in row.items()} for kernel, row in rows.items()}


def write(ledger: Mapping[str, Figures]) -> None:
    columns = list(next(iter(ledger.values())))
    with LEDGER.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["kernel", *columns])
        writer.writerows(
            [kernel, *(f"{row[name]:.10g}" for name in columns)] for kernel, row in ledger.items()
        )
