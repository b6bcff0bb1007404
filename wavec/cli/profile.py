"""Models a kernel's time, and shows where its cycles and its energy go."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from wavec.cli.arguments import add_workload, request
from wavec.files import write_atomically
from wavec.usage import UsageError

_LARGEST_SCALE = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workload(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the whole profile as one JSON object")
    form.add_argument("--listing", action="store_true", help="show every executed instruction")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a self-contained page")
    parser.add_argument(
        "--latency-scale", type=float, default=1.0, metavar="X", help="multiply every memory latency by X"
    )


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.latency_scale <= _LARGEST_SCALE:
        raise UsageError(f"--latency-scale must be between 0 and {_LARGEST_SCALE}")
    chosen = request(args, large=True).open()
    from rich.console import Console

    from wavec.profiler import launches, page, report, text

    with Console(stderr=True).status("modelling; the first run also compiles the model"):
        estimates = launches.estimate(chosen.launches(), args.latency_scale)
    profile = report.summarize(chosen.name, estimates)
    if args.html:
        write_atomically(args.html, page.render(profile, estimates).encode())
    print(json.dumps(asdict(profile)) if args.json else text.render(profile, args.listing))
    return 0
