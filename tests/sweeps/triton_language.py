"""Runs Triton's own language tests on the emulator: every test function, with a sample of its parameters.

python -m tests.sweeps.triton_language CHECKOUT [--target gfx942] [--cases 3] [--seed 0] [--retry]

Some tests need SciPy, and some an `llvm-objdump` on the PATH that knows the target.
A run resumes from its journal. `--retry` runs again whatever did not pass.
"""

import argparse
import contextlib
import gc
import itertools
import random
import shlex
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from _pytest.runner import runtestprotocol

import wavec.integrations.triton
from benchmarks.cache import CACHE
from benchmarks.isolation import Journal, run_isolated

DRAWS_FOR_A_CASE = 12  # many parameters are for other GPUs, and skip

UNEXPLAINED = "UNEXPLAINED"
REASONS = {
    "test_pointer_arguments": "needs a real device: it expects a CPU tensor to be refused",
    "test_int_annotation": "a true fault: the test stores to element 3 of a tensor of one element",
    "test_typeconvert_downcast": "too long: it converts each of 2^32 numbers",
    "test_load_store_same_ptr": "too long: it launches a million waves, a thousand times",
    "test_batched_mxfp": "too long: up to 32 GEMMs of 1024 x 512 x 2048",
}


class Sweep:
    """A pytest plugin that takes over the loop over the tests."""

    def __init__(self, options, device, journal):
        self.options, self.device, self.journal = options, device, journal
        self.results = []

    def pytest_collectreport(self, report):
        if report.failed:
            self.results.append({"case": report.nodeid, "outcome": "failed", "detail": report.longreprtext})

    def pytest_runtestloop(self, session):
        functions = {}
        for item in session.items:
            functions.setdefault(item.nodeid.partition("[")[0], []).append(item)
        warm_up()
        gc.freeze()
        for name, items in functions.items():
            random.Random(f"{self.options.seed} {self.device.target} {name}").shuffle(items)
            self.results += self.sample(items) or [self.result_of(items[0])]
        return True

    def sample(self, items):
        results = []
        for result in map(self.result_of, items[: DRAWS_FOR_A_CASE * self.options.cases]):
            results += [result] * (result["outcome"] != "skipped")
            if len(results) == self.options.cases or result["outcome"] == "timed out":
                break
        return results

    def result_of(self, item):
        known = self.journal.results.get(item.nodeid)
        if known and (known["outcome"] in ("passed", "skipped") or not self.options.retry):
            return known
        return self.journal.add(item.nodeid, run_isolated(lambda: self.run(item), self.options.timeout))

    def run(self, item):
        self.device.launches = 0
        self.device.opcodes.clear()
        torch.manual_seed(self.options.seed)
        with warnings.catch_warnings(record=True) as caught:
            reports = runtestprotocol(item, log=False)
        report = next((report for report in reports if not report.passed), reports[0])
        return {
            "outcome": report.outcome,
            "detail": report.longreprtext[-3000:],
            "launches": self.device.launches,
            "opcodes": sorted(self.device.opcodes),
            "warnings": [str(each.message) for each in caught if "wavec" in each.category.__module__],
        }


def warm_up():
    """Loads Triton's compiler and the emulator once, for all forked processes."""
    from tests.e2e.triton.kernels import add

    x = torch.ones(64)
    add[(1,)](x, x, x.clone(), 64, BLOCK=64)
    torch.testing.assert_close(x, x)  # its first call imports much of torch


@contextlib.contextmanager
def python_under_wavec(target):
    """Some tests start a script with `sys.executable`."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        python, real = Path(folder, "python"), shlex.quote(sys.executable)
        python.write_text(
            f'#!/bin/sh\ncase "$1" in *.py) exec {real} -m wavec triton --target {target} "$@";; esac\n'
            f'exec {real} "$@"\n'
        )
        python.chmod(0o700)
        patch.setattr(sys, "executable", str(python))
        yield


def sweep(options, target):
    journal = Journal(options.journals / f"triton-language-{target}.jsonl")
    tests = options.checkout / "python/test/unit/language"
    arguments = [str(tests), "-qq", "--tb=short", "-p", "no:cacheprovider", "--rootdir", str(tests)]
    with wavec.integrations.triton.use(target, threads=1) as device, python_under_wavec(target):
        plugin = Sweep(options, device, journal)
        pytest.main([*arguments, "-k", options.k], [plugin])
    return {"results": plugin.results}


def explain(result):
    function = result["case"].partition("[")[0].rpartition("::")[2]
    if result.get("launches") == 0 and "wavec" not in result["detail"]:
        return "fails in Triton's compiler, with no launch: the test is for another version"
    return REASONS.get(function, UNEXPLAINED)


def report(target, results):
    """Returns how many failures are unexplained."""
    ran = [result for result in results if result["outcome"] != "skipped"]
    passed = [result for result in ran if result["outcome"] == "passed"]
    functions = {result["case"].partition("[")[0] for result in ran}
    print(
        f"{target}: {len(passed)} of {len(ran)} cases pass ({len(passed) / max(len(ran), 1):.1%}), "
        f"{sum(result['launches'] > 0 for result in passed)} of them with a launch; "
        f"{len(functions)} test functions ran, and {len(results) - len(ran)} skipped every case drawn"
    )
    rest = sorted((explain(result), result["case"]) for result in ran if result["outcome"] != "passed")
    for reason, cases in itertools.groupby(rest, key=lambda pair: pair[0]):
        print(f"  {reason}", *(case for _, case in cases), sep="\n    ")
    return sum(reason == UNEXPLAINED for reason, _ in rest)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="of Triton, near the installed version")
    parser.add_argument("--target", action="append", help="default: gfx942 and gfx950")
    parser.add_argument("--cases", type=int, default=3, help="of each test function")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=int, default=60, help="CPU seconds for one case")
    parser.add_argument("--retry", action="store_true", help="run again the cases that did not pass")
    parser.add_argument("--journals", type=Path, default=CACHE / "sweeps", help="the folder for the results")
    parser.add_argument("-k", default="", help="only these tests, as for pytest")
    options = parser.parse_args()
    torch.set_num_threads(1)  # its thread pool does not survive a fork
    unexplained = 0
    for target in options.target or ["gfx942", "gfx950"]:
        # The tests look at the target as they are imported, so each target needs its own process.
        outcome = run_isolated(partial(sweep, options, target))
        if not outcome.get("results"):
            sys.exit(outcome.get("detail", "no test was found"))
        unexplained += report(target, outcome["results"])
    return int(unexplained > 0)


if __name__ == "__main__":
    sys.exit(main())
