"""The report: what ran where, and what came of it. It names no user, host, path or serial number."""

import getpass
import json
import os
import platform
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from wavec.driver.identity import TOOLS, identity, installed_version
from wavec.runtime.hip.api import call
from wavec.runtime.hip.devices import Device
from wavec.selftest.checks import FAILURES, Check, Result

VERSION = 1
_PATH = re.compile(r"(?<![\w)\]])(?:~|\.\.?)?/(?:(?:[^/\n:'\"]|\b'\b)+/)*([^/\s:'\"]+)")
_CODE_FILES = (".py", ".so", ".hsaco", ".csv")


class Report:
    def __init__(self, device: Device, checks: Sequence[Check]) -> None:
        self.results: dict[str, Result] = {check.name: {"status": "not run"} for check in checks}
        self._header = {
            "version": VERSION,
            "gpu": {name: value for name, value in device._asdict().items() if name != "number"},
            "software": {
                **{name: installed_version(name) for name in ("wavec", *TOOLS, "hip-python", "numpy")},
                "compiler": identity().digest[:12],
                "hip": call("hipRuntimeGetVersion"),
                "python": platform.python_version(),
            },
            "variables_set": sorted(name for name in os.environ if name.startswith(("WAVEC_", "HSA_"))),
        }

    def add(self, name: str, result: Result) -> None:
        self.results[name] = result | ({"detail": anonymous(result["detail"])} if "detail" in result else {})

    def has_failures(self) -> bool:
        return any(result["status"] in FAILURES for result in self.results.values())

    def counts(self) -> dict[str, dict[str, int]]:
        """Of each status, in each section."""
        sections: dict[str, Counter[str]] = {}
        for name, result in self.results.items():
            sections.setdefault(name.partition("/")[0], Counter())[result["status"]] += 1
        return {section: dict(counts.most_common()) for section, counts in sections.items()}

    def as_json(self, seconds: float) -> bytes:
        whole = self._header | {"seconds": round(seconds), "summary": self.counts(), "checks": self.results}
        return json.dumps(whole, indent=1).encode() + b"\n"

    def __str__(self) -> str:
        times: dict[str, Any] = {
            name: each for name, each in self.results.items() if each.get("unit") == "us"
        }
        lines = [f"{'microseconds':30} measured  modelled"] * bool(times)
        lines += [
            f"{name:30} {each['measured']:8.1f}  {each['modelled']:8.1f}" for name, each in times.items()
        ]
        if ratios := [each["measured"] / each["modelled"] for each in times.values()]:
            lines.append(f"measured over modelled: {statistics.median(ratios):.2f} at the median")
        for section, counts in self.counts().items():
            lines.append(f"{section}: {', '.join(f'{count} {status}' for status, count in counts.items())}")
        return "\n".join(lines)


def anonymous(text: str) -> str:
    """A message without the names of the user and the host. Of paths, only the names of code files stay."""
    names = {platform.node(), platform.node().partition(".")[0]}
    with suppress(KeyError, OSError):  # in a container, a user may have no name
        names.add(getpass.getuser())
    text = _PATH.sub(lambda path: path[1] if any(end in path[1] for end in _CODE_FILES) else "...", text)
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"\b{re.escape(name)}\b", "...", text)
    return text
