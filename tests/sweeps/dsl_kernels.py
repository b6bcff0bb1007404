"""Run random DSL kernels against NumPy: `python -m tests.sweeps.dsl_kernels FIRST_SEED COUNT`."""

import argparse
import collections
import os
import sys
import tempfile
from contextlib import closing

from tests.e2e.lang.random_worker import Worker


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--step", type=int, default=1, help="8 keeps to the first seed's kind of kernel")
    parser.add_argument("--shrink", action="store_true", help="print a small form of each failing kernel")
    arguments = parser.parse_args()
    verdicts = collections.Counter()
    with closing(Worker()) as worker:
        for done in range(arguments.count):
            seed = arguments.first_seed + done * arguments.step
            outcome = worker.run(seed, arguments.shrink)
            verdicts[outcome.verdict] += 1
            if outcome.details:
                print(f"seed {seed}: {outcome.details}", flush=True)
            if (done + 1) % 100 == 0 or done + 1 == arguments.count:
                print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()), flush=True)
    return 1 if verdicts["failed"] else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["WAVEC_CACHE"] = cache
        sys.exit(main())
