"""A kernel compiler for AMD Instinct GPUs."""

from wavec.errors import CompileError, Error, KernelFault, LaunchError, Unsupported

__all__ = ["CompileError", "Error", "KernelFault", "LaunchError", "Unsupported"]
