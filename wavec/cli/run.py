import argparse
import sys
from pathlib import Path

from wavec.cli import FAILED, arguments
from wavec.literals import parse_assignment
from wavec.runtime.selection import BACKENDS, use


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_workload(parser)
    parser.add_argument(
        "--backend", type=str.lower, choices=BACKENDS, help="default: a matching GPU, else the emulator"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="save each array there, as NAME.npy")
    arguments.add_assignments(
        parser, "-E", "settings", "an emulator setting, such as seed=3 or stop_on_nan=true"
    )


def run(args: argparse.Namespace) -> int:
    from wavec.workloads.arguments import save_arrays

    with use(args.backend, None, **dict(map(parse_assignment, args.settings))):
        workload = arguments.request(args, large=False).open()
        outcome = workload.run()
    if args.out:
        save_arrays(args.out, outcome.arrays)
    backends = ", ".join(dict.fromkeys(report.backend for report in outcome.reports)) or "nothing to launch"
    instructions = sum(report.instructions for report in outcome.reports)
    executed = f", {instructions:,} wave instructions" if instructions else ""
    print(f"{workload.name} for {workload.target}: {backends}{executed}")
    for name, array in outcome.arrays.items():
        print(f"  {name}: {array.dtype}{list(array.shape)}")
    mismatches = workload.mismatches(outcome)
    if mismatches:
        print(*(f"wavec: error: mismatch in {line}" for line in mismatches), sep="\n", file=sys.stderr)
        return FAILED
    print(
        "There is no reference to compare with."
        if mismatches is None
        else "The result matches the reference."
    )
    return 0
