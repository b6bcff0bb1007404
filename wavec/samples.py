"""Random arrays that cost the same at any size, so that a full-size problem is profiled in seconds."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wavec.lazy import NDArray, np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_BLOCK_BYTES = 1021 * mmap.PAGESIZE  # a prime number of pages, so that rows do not repeat in step
_MAP_FIXED = 0x10


def normal(shape: Sequence[int], dtype: DTypeLike, seed: int = 0) -> NDArray[Any]:
    """Standard normal numbers. Past 4 MiB they repeat."""
    generator = np.random.default_rng(seed)
    return _array(shape, dtype, lambda count: generator.standard_normal(count, np.float32))


def integers(shape: Sequence[int], dtype: DTypeLike, low: int, high: int, seed: int = 0) -> NDArray[Any]:
    """Uniform integers in [low, high). Past 4 MiB they repeat."""
    generator = np.random.default_rng(seed)
    return _array(shape, dtype, lambda count: generator.integers(low, high, count))


def _array(shape: Sequence[int], dtype: DTypeLike, draw: Callable[[int], NDArray[Any]]) -> NDArray[Any]:
    count, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    block = draw(min(count, _BLOCK_BYTES // itemsize)).astype(dtype)
    if block.size == count:
        return block.reshape(shape)
    return np.frombuffer(_repeat(block.tobytes(), count * itemsize), dtype, count).reshape(shape)


def _repeat(block: bytes, size: int) -> mmap.mmap:
    """Writable memory in which one copy-on-write block is mapped over and over."""
    memory = mmap.mmap(-1, -(-size // len(block)) * len(block), mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    remap = ctypes.CDLL(None, use_errno=True).mmap
    remap.restype = ctypes.c_void_p
    remap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    with open(os.memfd_create("wavec-sample"), "wb") as file:
        file.write(block)
        file.flush()
        for address in range(start, start + len(memory), len(block)):
            if remap(address, len(block), access, flags, file.fileno(), 0) != address:
                raise OSError(ctypes.get_errno(), "cannot map a sample array")
    return memory
