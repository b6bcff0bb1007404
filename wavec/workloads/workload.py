"""From a SOURCE and its options to a workload of the right kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wavec.driver.sources import Source
from wavec.runtime.geometry import Dimensions
from wavec.workloads.base import Workload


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

    def open(self) -> Workload:
        # Each kind needs modules that the other does not.
        if Source.parse(self.source).kind == "library":
            from wavec.workloads.staged import LibraryWorkload

            return LibraryWorkload(self)
        from wavec.workloads.single import KernelWorkload

        return KernelWorkload(self)
