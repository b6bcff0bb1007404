"""Every error that wavec raises."""

from collections.abc import Mapping
from typing import NamedTuple


class Location(NamedTuple):
    """A place in a source file. Lines and columns count from 1."""

    file: str
    line: int
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Error(Exception):
    """The base of wavec's errors."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: error: {self.message}" if self.location else self.message


class CompileError(Error):
    """A kernel cannot be compiled."""


class LaunchError(Error):
    """A code object cannot be loaded, or a launch is wrong or failed."""


class KernelFault(Error):
    """The emulator caught a kernel misbehaving."""

    def __init__(
        self,
        message: str,
        location: Location | None = None,
        *,
        kind: str = "",
        instruction: str = "",
        workgroup: tuple[int, int, int] | None = None,
        wave: int | None = None,
        lane: int | None = None,
    ) -> None:
        super().__init__(message, location)
        self.kind = kind
        self.instruction = instruction
        self.workgroup = workgroup
        self.wave = wave
        self.lane = lane


class Unsupported(Error):
    """No back end or kernel applies. `reasons` says why, for each one that was tried."""

    def __init__(self, message: str, reasons: Mapping[str, str] | None = None) -> None:
        self.reasons = dict(reasons or {})
        super().__init__("\n".join([message, *(f"  {name}: {why}" for name, why in self.reasons.items())]))
