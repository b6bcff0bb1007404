"""Check random MLIR kernels against direct evaluation: `python -m tests.sweeps.mlir_kernels FIRST END`.

Each seed gives one kernel, one target and one register budget. `SEED --show` prints a kernel.
"""

import argparse
import gc
import sys
import time
import traceback

from tests.random_mlir import generator


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?")
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    if arguments.show:
        print("//", *generator.configuration(arguments.first))
        print(generator.text_of(generator.generate(arguments.first)))
        return 0
    seeds = range(arguments.first, arguments.end or arguments.first + 1)
    failed, spilled, instructions, start = [], 0, 0, time.perf_counter()
    for seed in seeds:
        if seed == seeds.start + 1:
            gc.freeze()  # the modules loaded by now would be scanned again and again
        try:
            stats = generator.check(seed)
        except Exception:
            failed.append(seed)
            print(f"seed {seed} failed:\n{traceback.format_exc(limit=-4)}", flush=True)
        else:
            spilled += stats["spills"] > 0
            instructions += stats["instructions"]
    print(
        f"seeds {seeds.start} to {seeds.stop}: {len(seeds) - len(failed)} passed, "
        f"{spilled} of them with spills, {instructions} instructions in all, "
        f"{time.perf_counter() - start:.0f} s; failed: {failed}"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
