"""A kernel compiler for AMD Instinct GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wavec.errors import CompileError, Error, KernelFault, LaunchError, Unsupported

if TYPE_CHECKING:
    from wavec import integrations, nn, ops
    from wavec.driver.loading import load
    from wavec.plans.graph import Graph
    from wavec.profiler.launches import profile
    from wavec.runtime.program import Program
    from wavec.runtime.selection import use
    from wavec.workloads.compiling import compile

__all__ = [
    "CompileError",
    "Error",
    "Graph",
    "KernelFault",
    "LaunchError",
    "Program",
    "Unsupported",
    "compile",
    "integrations",
    "load",
    "nn",
    "ops",
    "profile",
    "use",
]

# Each is imported when it is first used, so that `import wavec` costs nothing.
_HOMES = {
    "Graph": "wavec.plans.graph",
    "Program": "wavec.runtime.program",
    "compile": "wavec.workloads.compiling",
    "load": "wavec.driver.loading",
    "profile": "wavec.profiler.launches",
    "use": "wavec.runtime.selection",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("wavec")
    if name in ("integrations", "lang", "nn", "ops"):
        return import_module(f"wavec.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'wavec' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
