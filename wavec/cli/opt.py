import argparse
import sys
from pathlib import Path

from wavec.cli import arguments
from wavec.files import write_atomically
from wavec.usage import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="MLIR or machine IR; - is standard input")
    parser.add_argument(
        "--passes", default="", metavar="A,B", help="with none, the file is parsed and printed"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    arguments.add_target(parser)
    arguments.add_defines(parser)


def run(args: argparse.Namespace) -> int:
    from wavec import pipeline
    from wavec.driver.sources import read_text
    from wavec.driver.units import OPTION_NAMES, split_options
    from wavec.runtime.selection import default_target

    options, others = split_options(arguments.defines(args))
    if others:
        raise UsageError(f"there is no option {', '.join(others)}; the options are {', '.join(OPTION_NAMES)}")
    names = args.passes.replace(",", " ").split()
    path, filename = ("/dev/stdin", "<stdin>") if args.file == "-" else (args.file, args.file)
    text = pipeline.run_passes(read_text(path), filename, names, args.target or default_target(), options)
    if args.output:
        write_atomically(args.output, text.encode())
    else:
        sys.stdout.write(text)
    return 0
