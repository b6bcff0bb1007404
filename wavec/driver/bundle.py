"""Reads what `wavec build` wrote: code objects and registries, under a manifest of their hashes."""

import json
import logging
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from wavec.driver.identity import identity, sha256
from wavec.errors import LaunchError, Location
from wavec.options import Options
from wavec.runtime.binary import Binary
from wavec.runtime.codeobject import CodeObject

VERSION = 1
MANIFEST = "manifest.json"
REGISTRIES = "registries"

_CHECKS = ("check_allocation", "verify")
_log = logging.getLogger("wavec")


class Entry(NamedTuple):
    """A library kernel with its constants."""

    parameters: list[str]
    defaults: dict[str, Any]
    files: list[str]  # one for each class of arguments


def entry_key(kernel: str, target: str, constants: Mapping[str, Any], options: Options) -> str:
    """Leaves out the options that only check, and so change no code."""
    changed = {n: v for n, v in vars(options).items() if v != getattr(Options, n) and n not in _CHECKS}
    settings = ", ".join(f"{name}={value!r}" for name, value in sorted({**constants, **changed}.items()))
    return f"{target} {kernel}({settings})"


def chosen() -> "Bundle | None":
    folder = os.environ.get("WAVEC_BUNDLE")
    return _open(folder) if folder else None


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            manifest = json.loads(self._read(MANIFEST))
            if manifest["version"] != VERSION:
                raise self._error(MANIFEST, f"the bundle has version {manifest['version']}, not {VERSION}")
            self._hashes = dict(manifest["files"])
            # Other sources may plan other launches, or have mended a fault that this code has.
            is_current = manifest["sources"] == identity().sources
            programs = manifest["programs"] if is_current else {}
            self.entries = {key: Entry(**entry) for key, entry in programs.items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise self._error(
                MANIFEST, f"the manifest is damaged ({type(error).__name__}: {error})"
            ) from None
        found = {path.relative_to(folder).as_posix() for path in folder.glob(f"{REGISTRIES}/*/*.csv")}
        for name in sorted(found.union(name for name in self._hashes if name.startswith(REGISTRIES))):
            self._verified(name)
        if not is_current:
            _log.warning(
                "%s was built by another version of wavec, so its kernels will be compiled when they are "
                "first used. Run `wavec build` again to avoid that.",
                folder,
            )

    def binary(self, name: str) -> Binary:
        return Binary(CodeObject(self._verified(name), str(self.folder / name)).kernel())

    def _verified(self, name: str) -> bytes:
        data = self._read(name)
        if sha256(data) != self._hashes.get(name):
            raise self._error(name, f"the file's SHA-256 hash is not the one in {MANIFEST}")
        return data

    def _read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise self._error(name, f"cannot read the bundle: {error.strerror}") from None

    def _error(self, name: str, message: str) -> LaunchError:
        return LaunchError(message, Location(str(self.folder / name), 1))


@cache
def _open(folder: str) -> Bundle:
    return Bundle(Path(folder).expanduser())
