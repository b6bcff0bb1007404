"""The folder in which the benchmarks keep the peers' binaries and figures."""

import os
from pathlib import Path

import platformdirs

ROOT = Path(__file__).parents[1]
CACHE = platformdirs.user_cache_path("wavec-benchmarks")


def write_whole(path: Path, data: bytes) -> None:
    """Other processes see all of the file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_bytes(data)
    partial.replace(path)
