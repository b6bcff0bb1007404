"""Keeps Triton's code objects on disk."""

import hashlib
import importlib.metadata
import json
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cache import CACHE, write_whole
from benchmarks.cases import Unavailable
from benchmarks.peers.triton_configs import Config

_SOURCES = [Path(__file__).with_name(f"triton_{name}.py") for name in ("baseline", "examples", "compiler")]


class Compiled(NamedTuple):
    path: Path
    lds_bytes: int  # Triton asks for its LDS at launch


def code_object(name: str, target: str, config: Config, constants: dict[str, Any]) -> Compiled:
    """A cache hit does not import Triton."""
    try:
        version = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise Unavailable("Triton is not installed") from None
    key = repr((version, config, sorted(constants.items()), [path.read_bytes() for path in _SOURCES]))
    stem = CACHE / "triton" / f"{name}-{target}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    path, notes = stem.with_suffix(".hsaco"), stem.with_suffix(".json")
    if not notes.exists():
        from benchmarks.peers.triton_compiler import compile_kernel

        kernel = compile_kernel(name, target, config, constants)
        write_whole(path, kernel.asm["hsaco"])
        write_whole(notes, json.dumps({"lds_bytes": kernel.metadata.shared}).encode())
    return Compiled(path, json.loads(notes.read_text())["lds_bytes"])
