"""Compares today's modelled figures with the ledger's, and exits with 1 on a loss of over 3%."""

import argparse
import fnmatch
import sys

from benchmarks.ledger import figures
from benchmarks.ledger.entries import entries


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ledger", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="names or shell patterns; by default, all")
    parser.add_argument("--update", action="store_true", help="accept today's figures for these rows")
    arguments = parser.parse_args()
    requests, ledger = dict(entries()), figures.read()
    for pattern in arguments.rows:
        if not fnmatch.filter(requests, pattern):
            parser.error(f"no row matches {pattern}; try {', '.join(requests)}")

    failures = 0
    for name, request in requests.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.rows):
            continue
        measured, recorded = figures.measure(request), ledger.get(name)
        losses = list(figures.losses(recorded, measured)) if recorded else ["not in the ledger"]
        change = measured["microseconds"] / (recorded or measured)["microseconds"] - 1
        print(
            f"{name:<28} {measured['microseconds']:9.1f} µs {change:+7.1%} {measured['cycles']:>11,} cycles "
            f"{measured['registers']:4} registers {measured['loop_instructions']:5} in the loop",
            *losses,
            sep="; ",
            flush=True,
        )
        failures += bool(losses)
        ledger[name] = measured
    if arguments.update:
        figures.write({name: ledger[name] for name in requests if name in ledger})
    elif failures:
        print(f"{failures} rows lost. If that is meant, accept them with --update.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
