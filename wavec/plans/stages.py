"""The steps of a plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wavec.plans.registry import Row
from wavec.plans.views import View


@dataclass(frozen=True)
class KernelStage:
    """One launch."""

    name: str
    kernel: str  # "module:function", so that nothing is imported until it has to be compiled
    constants: Mapping[str, Any]
    grid: tuple[int, int, int]
    arguments: Mapping[str, View | int | float | None]
    row: Row | None = None
    main: bool = True  # does the bulk of its op's work

    @property
    def candidates(self) -> dict[str, tuple[int, ...]]:
        """The values worth trying for each tuning column."""
        return {column.name: column.candidates for column in self.row.registry.tuning} if self.row else {}

    def __str__(self) -> str:
        constants = ", ".join(f"{name}={value}" for name, value in self.constants.items())
        source = f", from {self.row.location.file}:{self.row.location.line}" if self.row else ""
        return f"{self.name}: {self.kernel}({constants}), grid {self.grid}{source}"


@dataclass(frozen=True)
class HostStage:
    """One call of a Python function, on a dictionary of NumPy arrays."""

    name: str
    function: Callable[[Mapping[str, Any]], None]
    arguments: Mapping[str, View]

    def __str__(self) -> str:
        return f"{self.name}: on the host"


Stage = KernelStage | HostStage
