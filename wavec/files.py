"""Finding installed files, and writing files so that nobody ever sees half of one."""

import os
from importlib.util import find_spec
from pathlib import Path

from wavec.errors import Error


def package_folder(name: str) -> str:
    """`importlib.resources` would import `zipfile`, which takes as long as loading LLVM."""
    if not ((spec := find_spec(name)) and spec.submodule_search_locations):
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return spec.submodule_search_locations[0]


def write_atomically(path: Path, data: bytes) -> None:
    """Afterwards `path` holds either all of `data` or what it held before."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {path}: {error.strerror}") from error


def _replace(path: Path, data: bytes) -> None:
    unfinished = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        unfinished.write_bytes(data)
        if path.exists():
            unfinished.chmod(path.stat().st_mode)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
