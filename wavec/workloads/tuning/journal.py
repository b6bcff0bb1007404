"""The results of a sweep, appended as they come, so that an interrupted one resumes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from wavec.errors import Error

VERSION = 1


class Trial(NamedTuple):
    candidate: Mapping[str, Any]
    cost: float | None = None  # None while it waits to be timed, or if it has a fault
    fault: str | None = None


class Journal:
    """One JSON object a line. `sweep` is a digest of all that a result depends on, but for the candidate."""

    def __init__(self, path: Path, sweep: str) -> None:
        self._path = path
        self._sweep = sweep
        self._results: dict[str, tuple[float | None, str | None]] = {}
        self._append("")
        lines = path.read_bytes().split(b"\n")
        if lines[-1]:
            self._append("\n")
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # a line cut short only costs its trial again
                entry = json.loads(line)
                if (entry["version"], entry["sweep"]) == (VERSION, sweep):
                    self._results[entry["candidate"]] = entry["cost"], entry["fault"]

    def find(self, candidate: Mapping[str, Any]) -> Trial | None:
        result = self._results.get(describe(candidate))
        return result and Trial(candidate, *result)

    def add(self, trial: Trial) -> None:
        name = describe(trial.candidate)
        self._results[name] = trial.cost, trial.fault
        entry = {"version": VERSION, "sweep": self._sweep, **trial._asdict(), "candidate": name}
        self._append(json.dumps(entry) + "\n")

    def _append(self, text: str) -> None:
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise Error(f"cannot write {self._path}: {error.strerror}") from error


def describe(candidate: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in candidate.items())
