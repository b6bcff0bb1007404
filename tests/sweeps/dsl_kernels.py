"""Run random DSL kernels against NumPy: `python -m tests.sweeps.dsl_kernels FIRST_SEED COUNT`."""

import argparse
import collections
import os
import sys
import tempfile
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from tests.e2e.lang.random_trials import TooLarge, Trial


def outcome_of(seed, shrink):
    trial = Trial.draw(seed)
    try:
        trial.check()
    except TooLarge:
        return "refused for too much LDS"
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        print(f"seed {seed}: {type(error).__name__} at {frame.filename}:{frame.lineno}: {error}", flush=True)
        if shrink:
            print(trial.shrunk(), flush=True)
        return "failed"
    return "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--shrink", action="store_true", help="print a small form of each failing kernel")
    arguments = parser.parse_args()
    outcomes, worker = collections.Counter(), ProcessPoolExecutor(1)  # so that a crash ends only one trial
    for done, seed in enumerate(range(arguments.first_seed, arguments.first_seed + arguments.count), 1):
        try:
            outcomes[worker.submit(outcome_of, seed, arguments.shrink).result()] += 1
        except BrokenProcessPool:
            print(f"seed {seed}: the process crashed", flush=True)
            outcomes["failed"] += 1
            worker = ProcessPoolExecutor(1)
        if done % 100 == 0 or done == arguments.count:
            print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()), flush=True)
    worker.shutdown()
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["WAVEC_CACHE"] = cache
        sys.exit(main())
