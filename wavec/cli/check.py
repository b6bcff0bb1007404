"""`wavec check`: finds missing waits, wait states and errata in any compiler's code, without running it."""

import argparse
import sys
from collections import defaultdict
from contextlib import suppress

from wavec.cli.arguments import add_target
from wavec.driver.loading import assembled, read_code_object
from wavec.driver.sources import Source, read_text
from wavec.emulator.listing import OWN_FILE, complete
from wavec.errors import Error, Location
from wavec.runtime.codeobject import CodeObject, Kernel
from wavec.usage import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help=".s, .hsaco or .co")
    parser.add_argument(
        "--strict", action="store_true", default=None, help="make errors of warnings, as in wavec's own code"
    )
    add_target(parser)


def run(args: argparse.Namespace) -> int:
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


def _read(path: str, target: str | None) -> CodeObject:
    if (source := Source.parse(path)).kind == "assembly":
        text = read_text(path)
        with suppress(Error):  # the file as it stands gives the error with its own line
            return assembled(complete(text), path, target)
    return read_code_object(source, target)[0]


def _check(path: str, code_object: CodeObject, strict: bool | None) -> int:
    """Gives the number of errors. The places of a tolerated pattern share one warning."""
    from wavec.emulator.messages import tolerated_note
    from wavec.emulator.static import Finding, review_kernel

    def show(kernel: Kernel, finding: Finding, severity: str, note: str = "") -> None:
        line = finding.instruction
        place = kernel.location(line.address) or Location(path, 1)
        text = f"{place}: {severity}: {finding.message}\n  at {line.address:#x} in {kernel.name}: {line.text}"
        print((text + note).replace(OWN_FILE, path), file=sys.stderr)

    errors = warnings = 0
    for kernel in code_object.kernels.values():
        tolerated = defaultdict(list)
        for finding in review_kernel(kernel, strict=strict):
            if finding.pattern:
                tolerated[finding.pattern].append(finding)
            else:
                show(kernel, finding, "error")
                errors += 1
        for pattern, (first, *others) in tolerated.items():
            note = tolerated_note(kernel, pattern, [each.instruction for each in others])
            show(kernel, first, "warning", note)
            warnings += 1 + len(others)
    summary = f"{path}: {_counted(errors, 'finding')} in {_counted(len(code_object.kernels), 'kernel')}"
    print(summary + (f", and {_counted(warnings, 'warning')}" if warnings else ""))
    return errors


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
