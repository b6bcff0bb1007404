"""Compiles the model's loops with numba, and keeps their types for mypy."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILED_FROM = ("accesses", "caches", "compute_unit", "costs", "memory", "parameters", "placement")
_SOURCES = b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in _COMPILED_FROM)
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:12]


def compiled(function: Function) -> Function:
    # numba's cache watches only the function's own file, but constants and callees come from the others.
    function.__qualname__ += f"_{_VERSION}"
    return cast(Function, numba.njit(function, cache=True, nogil=True, error_model="numpy"))
