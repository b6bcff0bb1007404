"""Run random DSL kernels against NumPy: `python -m tests.sweeps.dsl_kernels FIRST_SEED COUNT`."""

import argparse
import collections
import os
import sys
import tempfile
import traceback

from tests.e2e.lang.random_trials import TooLarge, Trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--shrink", action="store_true", help="print a small form of each failing kernel")
    arguments = parser.parse_args()
    outcomes = collections.Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        trial = Trial.draw(seed)
        if outcomes and not seed % 100:
            print(f"before seed {seed}: {dict(outcomes)}", flush=True)
        try:
            trial.check()
            outcomes["right"] += 1
        except TooLarge:
            outcomes["refused for too much LDS"] += 1
        except Exception as error:
            outcomes["failed"] += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            print(
                f"seed {seed}: {type(error).__name__} at {frame.filename}:{frame.lineno}: {error}", flush=True
            )
            if arguments.shrink:
                print(trial.shrunk(), flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["WAVEC_CACHE"] = cache
        sys.exit(main())
