"""`wavec check`: finds missing waits and wait states in code from any compiler, without running it."""

import argparse
import sys
from pathlib import Path

from wavec.errors import Error, Location


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=".s, .hsaco or .co")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="also report what the manuals or LLVM forbid but AMD's kernels do",
    )


def run(args: argparse.Namespace) -> int:
    problems = 0
    for path in args.files:
        try:
            problems += _check_file(path, args.strict)
        except Error as error:  # one bad file does not hide the findings in the rest
            print(error, file=sys.stderr)
            problems += 1
    return int(problems > 0)


def _check_file(path: Path, strict: bool) -> int:
    from wavec.driver.loading import read_code_object
    from wavec.emulator.static import check_kernel

    kernels = read_code_object(path).kernels.values()
    count = 0
    for kernel in kernels:
        for finding in check_kernel(kernel, strict=strict):
            line = finding.instruction
            message = f"{finding.message}\n  at {line.address:#x} in {kernel.name}: {line.text}"
            print(Error(message, kernel.location(line.address) or Location(str(path), 1)), file=sys.stderr)
            count += 1
    print(f"{path}: {count} finding{'s' * (count != 1)} in {len(kernels)} kernel{'s' * (len(kernels) != 1)}")
    return count
