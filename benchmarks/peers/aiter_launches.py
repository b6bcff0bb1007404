"""Binds AITER's assembly kernels.

Releases order the arguments differently, so they are given by the names in each kernel's metadata.
"""

import functools
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import wavec
from benchmarks.cases import Unavailable
from wavec.emulator.settings import Triple
from wavec.runtime.launch import Launch

_OPTIONAL = ("ptr_", "mask_", "C", "Bias")  # ragged batches, windows, and a GEMM's bias
_load = functools.lru_cache(maxsize=128)(wavec.load)


def bind(path: Path, values: Mapping[str, Any], grid: Triple, threads: int = 256) -> Launch:
    """A kernel that does not name its arguments gets `values` in their order."""
    program = _load(path)
    slots = [slot for slot in program.binary.kernel.arguments if slot.name != "pad"]
    arguments = list(values.values())
    if all(slot.name for slot in slots):
        absent = {s.name: 0 if s.kind == "by_value" else None for s in slots if s.name.startswith(_OPTIONAL)}
        arguments = [{**absent, **values}[slot.name] for slot in slots]
        numbers = (value for slot, value in zip(slots, arguments, strict=True) if slot.kind == "by_value")
        if not any(isinstance(value, np.ndarray) for value in numbers):
            return program.bind(*arguments, grid=grid, block=(threads, 1, 1))
    # The metadata has no names, or declares the pointers of a ragged batch as numbers.
    return bind_slots(path, arguments, grid, threads)


def bind_slots(path: Path, arguments: Sequence[Any], grid: Triple, threads: int = 256) -> Launch:
    """Packs each argument into 16 bytes, whatever the metadata says."""
    program = _load(path)
    block = b"".join(map(_slot, arguments)).ljust(program.binary.kernel.kernarg_bytes, b"\0")
    arrays = [value for value in arguments if isinstance(value, np.ndarray)]
    return program.bind(
        block[: program.binary.kernel.kernarg_bytes], *arrays, grid=grid, block=(threads, 1, 1)
    )


def _slot(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return struct.pack("<Q8x", value.ctypes.data)
    return struct.pack("<f12x", value) if isinstance(value, float) else struct.pack("<I12x", value or 0)


def optional(folder: Path, *names: str) -> Path | None:
    return next(filter(Path.exists, (folder / name for name in names)), None)


def find(folder: Path, *names: str) -> Path:
    if path := optional(folder, *names):
        return path
    raise Unavailable(f"AITER has no such kernel for {folder.name}")
