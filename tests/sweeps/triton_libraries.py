"""Runs the Triton kernels of public libraries on the emulator, against references in torch.

python -m tests.sweeps.triton_libraries [--aiter DIR] [--vllm DIR] [--tritonblas DIR] [--gluon DIR]

A run resumes from its journal. `--retry` runs again whatever did not pass.
"""

import argparse
import sys
import warnings
from collections import Counter
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import torch
import triton

import wavec.integrations.triton
from benchmarks.cache import CACHE
from benchmarks.cases import Unavailable
from benchmarks.isolation import Journal, run_isolated
from benchmarks.peers.triton_users import WORKLOADS, sources


def check(workload, device):
    kernels = set()
    triton.knobs.runtime.launch_enter_hook.add(lambda launch: kernels.add(launch.get()["name"]))
    with warnings.catch_warnings(record=True) as caught:
        error = workload.check()
    assert kernels, "the library launched no Triton kernel"
    return {
        "outcome": "passed",
        "error": error,
        "kernels": sorted(kernels),
        "opcodes": sorted(device.opcodes),
        "warnings": [str(each.message) for each in caught if "wavec" in each.category.__module__],
    }


def sweep(options, journal, target, source):
    def is_due(workload):
        known = journal.results.get(workload.name)
        is_chosen = (
            workload.source == source
            and target in workload.targets
            and any(fnmatch(workload.name, pattern) for pattern in options.workloads)
        )
        return is_chosen and (not known or (options.retry and known["outcome"] != "passed"))

    if due := [*filter(is_due, WORKLOADS.values())]:
        with wavec.integrations.triton.use(target, autotune=options.autotune) as device:
            try:
                sources.load(source, vars(options))
            except Unavailable as reason:
                return {"outcome": "left out", "detail": str(reason)}
            for workload in due:
                journal.add(workload.name, run_isolated(partial(check, workload, device), options.timeout))
    return {}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sources.add_arguments(parser)
    parser.add_argument("--target", action="append", help="default: gfx942 and gfx950")
    parser.add_argument(
        "--autotune", action="store_true", help="in place of each first configuration that fits"
    )
    parser.add_argument("--timeout", type=int, default=300, help="CPU seconds for one workload")
    parser.add_argument("--retry", action="store_true", help="run again the workloads that did not pass")
    parser.add_argument("--journals", type=Path, default=CACHE / "sweeps", help="the folder for the results")
    parser.add_argument("workloads", nargs="*", default=["*"], help="names or shell patterns")
    options = parser.parse_args()
    torch.set_num_threads(1)  # its thread pool does not survive a fork
    failures = 0
    for target in options.target or ["gfx942", "gfx950"]:
        path = options.journals / f"triton-libraries-{target}.jsonl"
        for source in (*sources.INSTALLED, *sources.CHECKOUTS):
            if problem := run_isolated(partial(sweep, options, Journal(path), target, source)).get("detail"):
                print(f"{target} {source}: {problem}")
        results = Journal(path).results.values()
        for result in results:
            outcome = (
                f"error {result['error']:.1e}" if "error" in result else result["detail"].splitlines()[-1]
            )
            print(f"{target} {result['case']:32} {result['outcome']:9} {outcome}")
        outcomes = Counter(result["outcome"] for result in results)
        kernels = {(result["case"], kernel) for result in results for kernel in result.get("kernels", ())}
        print(f"{target}: {dict(outcomes)}, with {len(kernels)} kernels")
        failures += outcomes.total() - outcomes["passed"]
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
