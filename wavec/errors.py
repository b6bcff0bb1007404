"""Every error that wavec raises."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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


@contextmanager
def users_code(home: Location) -> Iterator[None]:
    """Turns a failure into an error at the innermost line in the file of `home`."""
    try:
        yield
    except SyntaxError as error:
        location = Location(error.filename or home.file, error.lineno or 1, error.offset or 1)
        raise CompileError(error.msg, location) from error
    except (Exception, SystemExit) as error:
        import traceback  # which would slow every cache hit

        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == home.file]
        location = (
            Location(home.file, frames[-1].lineno or 1, (frames[-1].colno or 0) + 1) if frames else home
        )
        if not isinstance(error, Error):
            raise CompileError(f"this line raised {type(error).__name__}: {error}", location) from error
        error.location = error.location or location
        raise
