import argparse
import json
import platform
import statistics
from collections.abc import Sequence
from typing import Any

from wavec.cli import arguments
from wavec.driver.identity import identity, installed_version, sha256
from wavec.errors import Error
from wavec.runtime.hip import devices
from wavec.runtime.hip.api import call
from wavec.runtime.launch import Launch
from wavec.runtime.timing import Timing, time_launches

_REPORT_VERSION = 1
_RESOURCES = ("vgprs", "agprs", "sgprs", "lds_bytes", "spills")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_workload(parser)
    parser.add_argument("--repeats", type=arguments.positive, default=100, metavar="N", help="default: 100")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")


def run(args: argparse.Namespace) -> int:
    if reason := devices.missing():
        raise Error(f"there is no GPU to time on: {reason}. `wavec profile` models a kernel without one")
    launches = arguments.request(args, large=True).open().launches()
    report = _report(args, launches, time_launches(launches, repeats=args.repeats))
    print(json.dumps(report) if args.json else _text(report))
    return 0


def _report(args: argparse.Namespace, launches: Sequence[Launch], timing: Timing) -> dict[str, Any]:
    return {
        "version": _REPORT_VERSION,
        "source": args.source,
        "defines": args.defines,
        "gpu": str(timing.device),
        "software": (
            f"wavec {installed_version('wavec')} (compiler {identity().digest[:12]}), "
            f"HIP {call('hipRuntimeGetVersion')}, Python {platform.python_version()}, {platform.platform()}"
        ),
        "repeats": args.repeats,
        "microseconds": _spread(timing.totals),
        "launches": [
            {
                "kernel": launch.kernel.name,
                "sha256": sha256(launch.binary.hsaco),
                **launch.geometry._asdict(),
                "resources": {name: launch.binary.stats[name] for name in _RESOURCES},
                "microseconds": _spread(times),
            }
            for launch, times in zip(launches, zip(*timing.microseconds, strict=True), strict=True)
        ],
    }


def _spread(times: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(times), "min": min(times), "max": max(times)}


def _text(report: dict[str, Any]) -> str:
    spread = "median {median:.1f} us, from {min:.1f} to {max:.1f}".format_map
    lines = [
        " -D ".join([f"wavec bench {report['source']}", *report["defines"]]),
        f"GPU: {report['gpu']}",
        f"software: {report['software']}",
    ]
    for launch in report["launches"]:
        resources = ", ".join(f"{name} {amount}" for name, amount in launch["resources"].items())
        lines += [
            f"{launch['kernel']}: {spread(launch['microseconds'])}",
            f"  grid {launch['grid']}, block {launch['block']}, {resources}, code {launch['sha256'][:12]}",
        ]
    return "\n".join([*lines, f"total: {spread(report['microseconds'])}, over {report['repeats']} runs"])
