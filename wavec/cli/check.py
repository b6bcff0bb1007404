"""`wavec check`: finds missing waits and wait states in code from any compiler, without running it."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from wavec.cli.arguments import add_target
from wavec.errors import Error, Location

if TYPE_CHECKING:
    from wavec.runtime.codeobject import CodeObject


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help=".s, .hsaco or .co")
    parser.add_argument(
        "--strict", action="store_true", help="also report what only AMD's own kernels show to be safe"
    )
    add_target(parser)


def run(args: argparse.Namespace) -> int:
    from wavec.usage import UsageError

    problems = 0
    for path in args.files:
        try:
            problems += _check(path, _read(path, args.target), args.strict)
        except UsageError:
            raise
        except Error as error:  # one damaged file does not hide the findings in the rest
            print(error, file=sys.stderr)
            problems += 1
    return int(problems > 0)


def _read(path: str, target: str | None) -> "CodeObject":
    from wavec.driver.loading import read_code_object
    from wavec.driver.sources import Source, read_text
    from wavec.emulator.listing import complete

    if Source.parse(path).kind != "assembly":
        return read_code_object(path, target)
    with tempfile.TemporaryDirectory() as folder:
        completed = Path(folder, Path(path).name)
        completed.write_text(complete(read_text(path)), encoding="utf-8")
        try:
            return read_code_object(completed, target)
        except Error:  # the file as it stands gives the error with its own name and line
            return read_code_object(path, target)


def _check(path: str, code_object: "CodeObject", strict: bool) -> int:
    from wavec.emulator.listing import OWN_FILE
    from wavec.emulator.static import check_kernel

    kernels, count = code_object.kernels.values(), 0
    for kernel in kernels:
        for finding in check_kernel(kernel, strict=strict):
            line = finding.instruction
            message = f"{finding.message}\n  at {line.address:#x} in {kernel.name}: {line.text}"
            error = Error(message, kernel.location(line.address) or Location(path, 1))
            print(str(error).replace(OWN_FILE, path), file=sys.stderr)
            count += 1
    print(f"{path}: {count} finding{'s' * (count != 1)} in {len(kernels)} kernel{'s' * (len(kernels) != 1)}")
    return count
