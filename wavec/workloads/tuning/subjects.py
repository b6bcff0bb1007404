"""What differs between tuning a library kernel and a user's own."""

import csv
import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavec.driver.identity import sha256
from wavec.driver.sources import Source, import_kernel, read_bytes, read_text
from wavec.lang.fingerprint import fingerprint
from wavec.plans.library import LIBRARY
from wavec.plans.registry import VERSION, write_csv
from wavec.usage import UsageError
from wavec.workloads.library import kernel_stages, library_case, named_stage
from wavec.workloads.workload import Request

Space = Mapping[str, Sequence[Any]]


class Subject(ABC):
    space: Space  # the declared values to try
    timed: Request
    checked: Request  # a smaller problem for the same code
    contents: object = None  # changes with the files that the requests name

    def searched(self, given: Space) -> Space:
        """The declared space, with the caller's values in place of its own."""
        if fixed := given.keys() & self.timed.defines.keys():
            raise UsageError(f"{min(fixed)} is given both one value and several to try")
        return {**self.space, **given}

    @abstractmethod
    def write_row(self, folder: Path, best: Mapping[str, Any]) -> Path:
        """Adds or replaces this problem's row in a CSV file below `folder`."""


def subject_for(request: Request, target: str) -> Subject:
    source = Source.parse(request.source)
    if source.is_compiled:
        raise UsageError(f"{source.path} is compiled already, so it has nothing to tune")
    request = replace(request, target=target, large=True)
    return (_LibraryKernel if source.kind == "library" else _OwnKernel)(request, source, target)


class _LibraryKernel(Subject):
    def __init__(self, request: Request, source: Source, target: str) -> None:
        case = library_case(source, request.defines, large=True)
        self._target = target
        stage = named_stage(kernel_stages(case, target), source)
        if stage.row is None:
            raise UsageError(f"the stage {stage.name} has no registry, and so nothing to tune")
        self._registry = stage.row.registry
        self._columns = list(stage.candidates)
        self._row = {**stage.row.values, **stage.row.served}
        self._row |= {name: value for name, value in case.overrides.items() if name in stage.candidates}
        self.space = {
            name: list(dict.fromkeys([self._row[name], *values]))
            for name, values in stage.candidates.items()
            if name not in case.overrides
        }
        self.timed = replace(request, source=source.path)  # one stage's choice may change another's work
        kept = {n: v for n, v in request.defines.items() if n.lower() not in LIBRARY[source.path].sizes}
        self.checked = replace(self.timed, defines=kept, large=False)

    def searched(self, given: Space) -> Space:
        given = {name.lower(): values for name, values in given.items()}
        if other := given.keys() - self._columns:
            raise UsageError(
                f"a row cannot hold {min(other)}; the tuning columns are {', '.join(self._columns)}"
            )
        return super().searched(given)

    def write_row(self, folder: Path, best: Mapping[str, Any]) -> Path:
        registry, row = self._registry, {**self._row, **best}
        path = registry.path(self._target, folder)
        rows = [*(each.values for each in (registry.read(path) if path.exists() else [])), row]
        registry.write(path, {registry.key_of(values): values for values in rows}.values())
        return path


class _OwnKernel(Subject):
    def __init__(self, request: Request, source: Source, target: str) -> None:
        self._target = target
        self._name = source.kernel or Path(source.path).stem
        self._problem = dict(request.defines)
        self.space = {}
        self.timed = self.checked = request
        arrays = [
            text if Path(text).is_file() else text.partition("=")[2] or text for text in request.arguments
        ]
        arrays = [path for text in arrays for path in ([text] if Path(text).is_file() else text.split(","))]
        files = [source.path, *(path for path in arrays if Path(path).is_file())]
        self.contents = digests = [_file_digest(path) for path in files]
        if source.kind != "python":
            return
        kernel = import_kernel(source)
        digests.append(fingerprint(vars(kernel)))
        sizes = kernel.problem_sizes(request.defines, large=True)
        self._name = kernel.name
        self._problem = sizes | self._problem
        self.space = {name: values for name, values in kernel.tuning.items() if name not in request.defines}
        if not (request.arguments or request.grid):
            free = sizes.keys() - {constant.name for constant in kernel.constants}
            kept = {name: value for name, value in self._problem.items() if name not in free}
            self.checked = replace(request, defines=kept, large=False)

    def write_row(self, folder: Path, best: Mapping[str, Any]) -> Path:
        path = folder / self._target / f"{self._name}.csv"
        key = {"version": str(VERSION), **{name: _cell(value) for name, value in self._problem.items()}}
        row = key | {name: _cell(value) for name, value in best.items()}
        rows = list(csv.DictReader(io.StringIO(read_text(str(path))))) if path.exists() else []
        if any(None in each or each.get("version") != key["version"] for each in rows):
            raise UsageError(f"{path} is not a table that wavec tune wrote: move it, and tune again")
        filled = ({name: cell for name, cell in each.items() if cell and name not in best} for each in rows)
        rows = [*(each for each, problem in zip(rows, filled, strict=True) if problem != key), row]
        write_csv(path, list({name: None for each in rows for name in each}), rows)
        return path


def _file_digest(path: str) -> str:
    if not path.lower().endswith(".npy"):
        return sha256(read_bytes(path))
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cell(value: object) -> str:
    """A spreadsheet would take text that starts with one of these signs for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else str(value)
