"""Errors in how wavec was called. The command line exits with 2 for these, and with 1 for the rest."""

from wavec.errors import CompileError, Error, LaunchError


class UsageError(Error):
    """The call itself is wrong."""


class CompileUsageError(UsageError, CompileError):
    """The source, target or constant that a call names does not exist, or a constant is missing."""


class LaunchUsageError(UsageError, LaunchError):
    """A call lacks a file, an argument or a grid that the launch needs."""


class UnknownBlockSize(CompileUsageError):
    """An MLIR kernel states no block size, and the call gives none."""
