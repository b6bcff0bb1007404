"""What the sweeps of other people's attention tests share: their options, and counting the results."""

import argparse
import fnmatch
from collections import Counter

import pytest

from wavec.targets import TARGET_NAMES


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backend", default="emulator")
    parser.add_argument("--target", choices=TARGET_NAMES, default="gfx942")
    parser.add_argument("-k", default="*", metavar="PATTERN", help="a shell pattern for the cases' names")
    return parser


def run_all(cases, pattern):
    """Calls each `(name, function)`, prints the failures and the counts, and gives the exit status."""
    counts = Counter()
    for name, function in cases:
        try:
            if fnmatch.fnmatch(name, pattern):
                function()
                counts["passed"] += 1
        except pytest.skip.Exception:
            counts["skipped"] += 1
        except Exception as error:  # other people's tests may raise anything
            counts["failed"] += 1
            print(f"FAILED {name}: {type(error).__name__}: {str(error)[:400]}", flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped")))
    return int(counts["failed"] > 0 or not counts["passed"])
