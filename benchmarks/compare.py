"""Compares wavec with Triton, AITER and FlyDSL: `python -m benchmarks.compare --help`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

import wavec
from benchmarks import figures, rows, tables
from benchmarks.cases import CaseMaker, Unavailable, WrongResult
from benchmarks.library_cases import Wavec
from benchmarks.peers import triton_search
from benchmarks.peers.aiter_cases import Aiter
from benchmarks.peers.aiter_files import binaries
from benchmarks.peers.flydsl_cases import FlyDsl
from benchmarks.peers.triton_cases import Triton
from benchmarks.rows import Row
from wavec.targets import TARGET_NAMES

CONTENDERS = ("wavec", "triton", "aiter", "flydsl")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    targets = args.target or TARGET_NAMES
    for pattern in args.rows:
        if not rows.select([pattern], targets):
            parser.error(f"no row matches {pattern} on {', '.join(targets)}; try {', '.join(rows.PROBLEMS)}")
    for checkout, folder in ((args.aiter, "hsa"), (args.flydsl, "kernels")):
        if checkout and not (checkout / folder).is_dir():
            parser.error(f"{checkout} is not the checkout that was meant: it has no {folder} folder")

    results = []
    with Console(stderr=True).status("") as status:
        for row in rows.select(args.rows, targets):
            for contender in args.only or CONTENDERS:
                status.update(f"{row.name} on {row.target}: {contender}")
                results.append(_result(row, contender, args))
    print(json.dumps(results, indent=1) if args.json else tables.render(results))
    return int(any("failed" in result for result in results))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compare",
        description="Modelled times and instruction counts of wavec and its peers, on large round shapes.",
        epilog=f"rows: {', '.join(rows.PROBLEMS)}",
    )
    parser.add_argument("rows", nargs="*", default=["*"], help="names or shell patterns; by default, all")
    parser.add_argument("--target", action="append", choices=TARGET_NAMES, help="may be repeated")
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="may be repeated")
    parser.add_argument("--aiter", type=Path, metavar="DIR", help="a checkout, in place of the pinned wheel")
    parser.add_argument("--flydsl", type=Path, metavar="DIR", help="a checkout of ROCm/FlyDSL")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON")
    parser.add_argument(
        "-D", dest="overrides", action="append", default=[], type=_override, metavar="NAME=INTEGER",
        help="replace a tuning column of wavec's registries",
    )  # fmt: skip
    return parser


def _override(text: str) -> tuple[str, int]:
    name, value = text.split("=")
    return name, int(value)


def _result(row: Row, contender: str, args: argparse.Namespace) -> dict[str, Any]:
    result: dict[str, Any] = {"row": row.name, "target": row.target, "contender": contender}
    try:
        build = _builder(row, contender, args)
        # Only wavec must also pass the emulator's checks, so that a false alarm cannot remove a peer.
        measured = figures.measure(build, row, checks=contender == "wavec")
        result |= {"bound_microseconds": row.bound} | measured._asdict()
        if isinstance(build, Triton):
            result["configurations"] = {kernel: config._asdict() for kernel, config in build.choice.items()}
            for scale in range(1, len(figures.LATENCY_SCALES)):  # another configuration may win there
                best = figures.measure(triton_search.best(row, scale), row)
                result["microseconds"][scale] = best.microseconds[scale]
    except Unavailable as reason:
        return result | {"unavailable": str(reason)}
    except (WrongResult, wavec.Error) as error:
        return result | {"failed": str(error)}
    return result


def _builder(row: Row, contender: str, args: argparse.Namespace) -> CaseMaker:
    if contender == "wavec":
        return Wavec(row.target, dict(args.overrides))
    if contender == "triton":
        return triton_search.best(row)
    if contender == "aiter":
        return Aiter(row.target, binaries(args.aiter))
    if args.flydsl is None:
        raise Unavailable("no checkout was given")
    return FlyDsl(row.target, args.flydsl)


if __name__ == "__main__":
    sys.exit(main())
