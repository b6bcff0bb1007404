import argparse
import os
import time
from pathlib import Path
from typing import Any

from wavec.cli import FAILED, arguments
from wavec.errors import Error
from wavec.targets import TARGET_NAMES

_MOST_JOBS = 16  # each holds a compiler and a large problem's arrays
_MOST_KERNELS = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, "default: %(default)s"
    count: dict[str, Any] = {"type": arguments.positive, "metavar": "N"}
    add("-o", dest="report", type=Path, default="wavec-selftest.json", metavar="REPORT", help=default)
    add("--gpu", type=int, metavar="N", help="as `wavec info` numbers them; default: the first")
    add("--only", action="append", default=[], metavar="PATTERN", help="a section, or a pattern of checks")
    add("--kernels", default=300, help=f"how many random kernels; {default}", **count)
    add("--timeout", default=60, help=f"seconds on the GPU that make a hang; {default}", **count)
    add("--jobs", help=f"processes; default: one for each core, up to {_MOST_JOBS}", **count)


def run(args: argparse.Namespace) -> int:
    from wavec.files import write_atomically
    from wavec.runtime.hip import devices
    from wavec.selftest.checks import FAILURES, Check, Result
    from wavec.selftest.report import Report
    from wavec.selftest.session import Session, chosen_checks
    from wavec.usage import UsageError
    from wavec.workloads.workers import progress_bar

    if args.kernels > _MOST_KERNELS:
        raise UsageError(f"--kernels is at most {_MOST_KERNELS:,}")
    if reason := devices.missing():
        raise Error(f"there is no GPU to test: {reason}")
    device = devices.device(args.gpu)
    if device.target not in TARGET_NAMES:
        raise Error(f"GPU {device.number} is a {device.target}, not one of {', '.join(TARGET_NAMES)}")
    checks, start = chosen_checks(device.target, args.kernels, args.only), time.monotonic()
    report = Report(device, checks)
    is_file = not (args.report.is_char_device() or args.report.is_fifo())

    def save() -> None:
        write_atomically(args.report, report.as_json(time.monotonic() - start))

    def record(check: Check, result: Result) -> None:
        report.add(check.name, result)
        if result["status"] in FAILURES:
            print(f"{result['status']}: {check.name}: {result.get('detail', '')}", flush=True)
        if is_file:  # a GPU's fault can take the machine down
            save()
        progress.advance(task)

    if is_file:
        save()  # before the work, in case it cannot be written
    print(f"{len(checks)} checks on GPU {device.number}: {device}", flush=True)
    with progress_bar() as progress:
        task = progress.add_task("selftest", total=len(checks))
        try:
            jobs = args.jobs or min(len(os.sched_getaffinity(0)), _MOST_JOBS)
            Session(device, args.timeout, record).run(checks, jobs)
        finally:
            save()
    print(report, f"The report is {args.report}.", sep="\n")
    return FAILED if report.has_failures() else 0
