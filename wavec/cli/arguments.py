"""The options that several commands share."""

import argparse
import re
from typing import Any

from wavec.literals import parse_assignment
from wavec.runtime.selection import plain_name
from wavec.targets import TARGET_NAMES
from wavec.workloads import Request


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", type=plain_name, choices=TARGET_NAMES, help="default: the installed GPU, else gfx950"
    )


def add_assignments(
    parser: argparse.ArgumentParser, flag: str, dest: str, help: str, metavar: str = "NAME=VALUE"
) -> None:
    parser.add_argument(flag, dest=dest, action="append", default=[], metavar=metavar, help=help)


def add_defines(parser: argparse.ArgumentParser) -> None:
    add_assignments(parser, "-D", "defines", "set a constant, a problem size or a compiler option")


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="FILE[:KERNEL], or a library kernel such as scaled_gemm or attention_fwd",
    )
    add_target(parser)
    add_defines(parser)


def add_workload(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument(
        "arguments",
        nargs="*",
        default=[],
        metavar="ARGUMENT",
        help="a number, `none` or a .npy file, in the kernel's order or as NAME=VALUE",
    )
    parser.add_argument("--grid", type=dimensions, metavar="X,Y,Z", help="in workgroups")
    parser.add_argument("--block", type=dimensions, metavar="X,Y,Z", help="in threads")
    parser.add_argument(
        "--lds-bytes", type=int, default=0, metavar="N", help="beyond what the kernel declares"
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "-j", "--jobs", type=positive, metavar="N", help="local processes; default: one a core"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="use the Dask cluster at this address")


def defines(args: argparse.Namespace) -> dict[str, Any]:
    return dict(map(parse_assignment, args.defines))


def request(args: argparse.Namespace, large: bool) -> Request:
    launch = tuple(args.arguments), args.grid, args.block, args.lds_bytes
    return Request(args.source, args.target, defines(args), large, *launch)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def dimensions(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x]\s*|\s+", text.strip("() ,"))
    if len(sizes) > 3 or not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"expected one to three whole numbers, as in 4,2,1, not {text!r}")
    return tuple(map(int, sizes))
