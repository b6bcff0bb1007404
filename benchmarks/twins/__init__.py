"""The users' suite, written plainly in wavec: no pins, and no longer than the Triton source.

A twin is named for its workload, takes the same inputs and gives the same results. Its keyword-only
parameters are its tile sizes, which the suite's search halves and doubles. An `int` after the inputs gets
the shape's entry of its name, such as the number of experts.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]


def twin_of(workload: str) -> Callable[..., Any] | None:
    name = workload.replace("-", "_")
    return next((getattr(module, name) for module in _MODULES if hasattr(module, name)), None)
