"""Launches with their arguments and a reference: what `run`, `profile`, `tune` and `bench` take."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wavec.driver.sources import Source
from wavec.lazy import NDArray
from wavec.runtime.geometry import Dimensions
from wavec.runtime.launch import Launch, Report


@dataclass(frozen=True)
class Request:
    """A workload as a command line gives it. It is plain data, so that another process can open it."""

    source: str
    target: str | None = None
    defines: Mapping[str, Any] = field(default_factory=dict)
    large: bool = False  # which default a problem size takes
    arguments: Sequence[str] = ()  # numbers and .npy files, each perhaps after `NAME=`
    grid: Dimensions | None = None
    block: Dimensions | None = None
    lds_bytes: int = 0

    def open(self) -> "Workload":
        # Each kind needs modules that the other does not.
        if Source.parse(self.source).kind == "library":
            from wavec.workloads.library import LibraryWorkload

            return LibraryWorkload(self)
        from wavec.workloads.single import KernelWorkload

        return KernelWorkload(self)


class Outcome(NamedTuple):
    arrays: Mapping[str, NDArray[Any]]  # inputs and outputs
    reports: Sequence[Report]


class Workload(ABC):
    """Its launches share its arrays, so a second run starts from what the first one wrote."""

    name: str
    target: str

    @abstractmethod
    def launches(self) -> list[Launch]:
        """In order, compiled and bound to arrays in host memory."""

    @abstractmethod
    def run(self) -> Outcome:
        """Runs on the back end that `wavec.use` chose; by default a matching GPU, else the emulator."""

    @abstractmethod
    def mismatches(self, outcome: Outcome) -> list[str] | None:
        """A line for each output that differs from the reference, or None if there is no reference."""


def open_workload(
    source: str, target: str | None = None, defines: Mapping[str, Any] | None = None, large: bool = False
) -> Workload:
    return Request(source, target, defines or {}, large).open()
