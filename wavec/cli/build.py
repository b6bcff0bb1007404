import argparse
import shlex
from pathlib import Path

from wavec.cli import arguments
from wavec.runtime.selection import plain_name
from wavec.targets import TARGET_NAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--target", action="append", type=plain_name, choices=TARGET_NAMES, help="default: all"
    )
    parser.add_argument("--only", action="append", default=[], metavar="REGISTRY", help="default: all")
    arguments.add_workers(parser)


def run(args: argparse.Namespace) -> int:
    from wavec.workloads.building import build
    from wavec.workloads.workers import open_executor

    with open_executor(args.jobs, args.scheduler) as executor:
        manifest = build(args.output, args.target or TARGET_NAMES, args.only, executor)
    count = sum(len(program["files"]) for program in manifest["programs"].values())
    print(f"Built {count} code objects. To serve them, set WAVEC_BUNDLE={shlex.quote(str(args.output))}")
    return 0
