"""Finds AITER's binaries. Its wheel is only ever unzipped: nothing in it is installed or imported."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.cache import CACHE
from benchmarks.cases import Unavailable

WHEEL = "amd-aiter==0.1.7.post2.dev18"
WHEEL_SHA256 = "fe139d74438217c35e87e3b961166bac8db2d381eadccb371da2e63615f05a31"


def binaries(checkout: Path | None = None) -> Path:
    """The `hsa` folder of a checkout, or else of the pinned wheel, which is downloaded once."""
    if checkout is not None:
        if not (checkout / "hsa").is_dir():
            raise FileNotFoundError(f"{checkout} is not a checkout of AITER: it has no hsa folder")
        return checkout / "hsa"
    folder = CACHE / f"aiter-hsa-{WHEEL_SHA256[:16]}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _unzip(_download(Path(scratch)), Path(scratch))
            shutil.move(Path(scratch, "aiter_meta"), folder)
    return folder / "hsa"


def _download(folder: Path) -> Path:
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", WHEEL]
    pip = subprocess.run([*command, "--dest", folder], capture_output=True, text=True)
    if pip.returncode:
        raise Unavailable(f"cannot download {WHEEL}: {pip.stderr.strip()}")
    (wheel,) = folder.glob("*.whl")
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != WHEEL_SHA256:
        raise ValueError(f"{wheel.name} does not have the pinned SHA-256")
    return wheel


def _unzip(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = [
            n for n in archive.namelist() if n.startswith("aiter_meta/hsa/") and n.endswith((".co", ".csv"))
        ]
        archive.extractall(folder, names)
