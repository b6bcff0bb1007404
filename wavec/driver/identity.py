"""What makes this compiler this one: its own sources and the tools that it runs."""

import hashlib
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parents[1]
TOOLS = ("iree-base-compiler", "rocm-llvm-python")

_SOURCE_SUFFIXES = (".py", ".lark")


class Identity(NamedTuple):
    sources: dict[str, str]  # the SHA-256 of each, by its path in the package
    tools: dict[str, str]  # versions
    digest: str


@cache
def identity() -> Identity:
    sources = {name: _file_digest(f"{PACKAGE}/{name}") for name, _ in _first_stamps()}
    tools = {name: installed_version(name) for name in TOOLS}
    return Identity(sources, tools, sha256(repr((sources, tools)).encode()))


def is_current() -> bool:
    """False once a source has changed under this process, which may then be running either version."""
    return _stamps() == _first_stamps()


def installed_version(distribution: str) -> str:
    """From the name of its `.dist-info`, since `importlib.metadata` would slow a cache hit by a sixth."""
    prefix = f"{distribution.replace('-', '_')}-"
    found = (path for folder in sys.path for path in Path(folder).glob(f"{prefix}*.dist-info"))
    return next((path.stem.removeprefix(prefix) for path in found), "not installed")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _file_digest(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return sha256(file.read())


def _stamps() -> list[tuple[str, int]]:
    return [(name, entry.stat().st_mtime_ns) for name, entry in _sources()]


_first_stamps = cache(_stamps)


def _sources(prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in sorted(os.scandir(f"{PACKAGE}/{prefix}"), key=lambda entry: entry.name):
        if entry.name.endswith(_SOURCE_SUFFIXES) and entry.is_file():
            yield prefix + entry.name, entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(f"{prefix}{entry.name}/")
