"""Binds AITER's assembly kernels.

Releases order the arguments differently, so they are given by the names in each kernel's metadata.
"""

import functools
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wavec
from benchmarks.cases import Unavailable
from wavec.emulator.settings import Triple
from wavec.runtime.arrays import describe
from wavec.runtime.launch import Launch

_OPTIONAL = ("ptr_", "mask_", "C", "Bias")  # ragged batches, windows, and a GEMM's bias
_load = functools.lru_cache(maxsize=128)(wavec.load)


def bind(path: Path, values: Mapping[str, Any], grid: Triple, threads: int = 256) -> Launch:
    program = _load(path)
    slots = [slot for slot in program.binary.kernel.arguments if slot.name != "pad"]
    if not all(slot.name for slot in slots):
        raise Unavailable(f"{path.name} does not name its arguments")
    absent = {s.name: 0 if s.kind == "by_value" else None for s in slots if s.name.startswith(_OPTIONAL)}
    arguments = [(absent | dict(values))[slot.name] for slot in slots]
    pointers = [
        slot.kind == "by_value" and hasattr(value, "shape")
        for slot, value in zip(slots, arguments, strict=True)
    ]
    if not any(pointers):
        return program.bind(*arguments, grid=grid, block=(threads, 1, 1))
    # Some kernels declare the pointers of a ragged batch as numbers, so the block is packed here.
    block = bytearray(max(slot.offset + 16 for slot in slots))
    for slot, value in zip(slots, arguments, strict=True):
        block[slot.offset : slot.offset + 8] = _bytes(value)
    arrays = [value for value in arguments if hasattr(value, "shape")]
    return program.bind(bytes(block), *arrays, grid=grid, block=(threads, 1, 1))


def _bytes(value: Any) -> bytes:
    if isinstance(value, float):
        return struct.pack("<f4x", value)
    return (
        struct.pack("<Q", describe(value).address)
        if hasattr(value, "shape")
        else struct.pack("<I4x", (value or 0) % 2**32)
    )


def optional(folder: Path, *names: str) -> Path | None:
    return next(filter(Path.exists, (folder / name for name in names)), None)


def find(folder: Path, *names: str) -> Path:
    if path := optional(folder, *names):
        return path
    raise Unavailable(f"AITER has no such kernel for {folder.name}")
