"""Models wavec and its strongest peers on a suite of real work."""

import argparse
import fnmatch
import importlib
import json
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.cases import Unavailable
from benchmarks.suites import summary
from benchmarks.suites.rows import Checkouts
from benchmarks.suites.summary import Result
from wavec.emulator.settings import KernelWarning

SUITES = ("gemm", "attention", "flex", "linear", "users")
TARGETS = ("gfx950", "gfx942")  # those on which the model is validated
PEERS = {
    "aiter": "a checkout of ROCm/aiter",
    "gluon": "a checkout of ROCm/gfx950-gluon-tutorials",
    "flydsl": "a checkout of ROCm/FlyDSL",
    "moonmath": "a folder of MoonMath's code objects",
    "vllm": "a checkout of vLLM 0.33, or its wheel unzipped",
    "tritonblas": "a checkout of ROCm/tritonBLAS",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suites", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("rows", nargs="*", default=["*"], help="names or shell patterns; by default, all")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes; tune on seeds under 100")
    parser.add_argument("--target", action="append", choices=TARGETS, help="may be repeated")
    parser.add_argument("--only", action="append", metavar="CONTENDER", help="may be repeated")
    parser.add_argument("--search", action="store_true", help="users: search both sides' tile sizes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    for name, meaning in PEERS.items():
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help=meaning)
    arguments = parser.parse_intermixed_args()
    if arguments.search and arguments.suite != "users":
        parser.error("--search is for the suite of users' kernels")
    for name in PEERS:
        if (folder := getattr(arguments, name)) and not folder.is_dir():
            parser.error(f"--{name}: {folder} is not a folder")

    # A process for each target, since peers read theirs once, as they are imported.
    from benchmarks.suites.__main__ import measure

    targets = arguments.target or TARGETS
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        try:
            results = [
                each for part in pool.map(measure, [arguments] * len(targets), targets) for each in part
            ]
        except Unavailable as reason:
            parser.error(str(reason))
    if not results:
        parser.error("no row matches")
    if arguments.json:
        arguments.json.write_text(json.dumps([result._asdict() for result in results], indent=1))
    print(summary.render(results))
    return int(any(result.failures for result in results))


def measure(arguments: argparse.Namespace, target: str) -> list[Result]:
    warnings.simplefilter("ignore", KernelWarning)  # AITER's patterns
    suite = importlib.import_module(f"benchmarks.suites.{arguments.suite}")
    checkouts, results = Checkouts({name: getattr(arguments, name) for name in PEERS}), []
    for row in suite.rows(arguments.seed, target, checkouts):
        if not any(fnmatch.fnmatch(row.name, pattern) for pattern in arguments.rows):
            continue
        results.append(result := Result(row.name, target, row.bound, {}, {}))
        for name, contend in ((arguments.search and row.searched) or row.contenders).items():
            try:
                if not arguments.only or name.lower() in map(str.lower, arguments.only):
                    result.times[name] = contend()
            except Unavailable:
                pass
            except Exception as error:  # a peer's own code may raise anything
                result.failures[name] = f"{type(error).__name__}: {error}".partition("\n")[0]
        times = (f"{name} {time.microseconds:.1f}" for name, time in result.times.items())
        print(f"{row.name} on {target}:", ", ".join([*times, *result.failures.values()]), file=sys.stderr)
    return results


if __name__ == "__main__":
    sys.exit(main())
