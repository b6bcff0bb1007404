"""The HIP runtime, with every status checked."""

import ctypes
import os
import re
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wavec.errors import LaunchError

_LIBRARY = "amdhip64"
_MAPPED = re.compile(rb" (/.*/libamdhip64[^/\n]*\.so[\w.-]*)$", re.MULTILINE)


@cache
def bindings() -> Any:
    """hip-python's `hip` module, tied to the HIP library that this process should use."""
    from rocm.bindings.util import paths

    find = paths.get_library_path
    path = _library_path() or find(_LIBRARY)
    try:
        ctypes.CDLL(os.fsdecode(path))  # fails sooner than the bindings take to import
    except OSError as error:
        raise LaunchError(f"the HIP runtime is not installed ({error})") from error
    from rocm.bindings import hip

    paths.get_library_path = lambda name, *rest: path if name == _LIBRARY else find(name, *rest)
    try:
        hip.has_symbol("hipInit")  # opens the library
    finally:
        paths.get_library_path = find
    return hip


def call(name: str, *args: object) -> Any:
    """Calls a HIP function and returns its result, if it has one."""
    try:
        status, *results = getattr(bindings(), name)(*args)
    except (RuntimeError, ValueError) as error:  # a missing symbol, or a status that hip-python does not know
        raise failure(name, error) from error
    if status:
        raise failure(name, status.name)
    return results[0] if results else None


def failure(name: str, cause: object) -> LaunchError:
    # Clears the thread's last error, which torch would report as its own at its next launch.
    with suppress(RuntimeError, ValueError):
        bindings().hipGetLastError()
    return LaunchError(f"{name} failed: {cause}")


def _library_path() -> bytes | None:
    """The HIP runtime that is loaded already, or else the one that torch would load.

    Streams and modules of one copy mean nothing to another.
    """
    spec = find_spec("torch")
    path = Path(spec.origin).parent / "lib" / f"lib{_LIBRARY}.so" if spec and spec.origin else None
    torchs = [bytes(path.resolve())] if path and path.exists() else []
    loaded: list[bytes] = _MAPPED.findall(Path("/proc/self/maps").read_bytes())
    return min(loaded, key=lambda path: path not in torchs) if loaded else next(iter(torchs), None)
