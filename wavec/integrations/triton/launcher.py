"""Turns the arguments of a Triton launch into a wavec `Launch`."""

import ctypes
import math
import operator
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from triton.backends.driver import decompose_descriptor, expand_signature
from triton.runtime import _allocation, driver

from wavec.errors import LaunchError
from wavec.integrations.triton.device import Device
from wavec.runtime.arrays import Array, describe, is_array
from wavec.runtime.binary import Binary
from wavec.runtime.geometry import Geometry
from wavec.runtime.launch import Launch
from wavec.runtime.packing import argument_error
from wavec.runtime.torch_internals import without_modes


class _Argument(NamedTuple):
    name: str
    type: str  # as in Triton's signatures: `*fp16`, `i32`
    value: Any


class Launcher:
    """Takes the place of Triton's `HIPLauncher` for one compiled kernel."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        binary: Binary,
        packed_metadata: object,
        launch_metadata: object,
        enter_hook: Any,
        exit_hook: Any,
        *values: Any,
    ) -> None:
        metadata, device = self._metadata, getattr(driver.active, "emulated", None)
        if device is None:
            raise LaunchError(f"{metadata.name} was loaded for the emulator: launch it inside a `use` block")
        if len(values) != len(self._signature):
            raise LaunchError(f"{metadata.name} takes {len(self._signature)} arguments, not {len(values)}")
        threads = metadata.num_warps * metadata.warp_size
        geometry = Geometry.checked(binary.kernel, (x, y, z), threads, metadata.shared)
        names = [name if isinstance(name, str) else f"arg{name}" for name in self._signature]
        arguments = [
            *_flatten(names, self._signature.values(), values),
            *self._scratch(math.prod(geometry.grid), stream),
        ]
        if enter_hook:
            enter_hook(launch_metadata)
        with without_modes():
            launch = _bind(binary, arguments, geometry, device)
        device.run(launch)
        if exit_hook:
            exit_hook(launch_metadata)

    def _scratch(self, workgroups: int, stream: int) -> Iterator[_Argument]:
        """The two pointers that Triton appends to every kernel's arguments."""
        profile_allocator = _allocation._profile_allocator if _allocation.has_profile_allocator() else _zeros
        for kind, allocate in (("global", _allocation._allocator.get()), ("profile", profile_allocator)):
            size, alignment = (getattr(self._metadata, f"{kind}_scratch_{x}") for x in ("size", "align"))
            buffer = allocate(workgroups * size, alignment, stream) if size else None
            yield _Argument(f"the {kind} scratch", "*i8", buffer)


def _bind(binary: Binary, arguments: Sequence[_Argument], geometry: Geometry, device: Device) -> Launch:
    block, arrays = bytearray(), dict[str, Array]()
    for (name, kind, value), parameter in zip(arguments, binary.parameters, strict=True):
        try:
            if kind.startswith("*") and value is not None and not isinstance(value, int):
                arrays[name], value = _allocation_of(value), value.data_ptr()
            encoded = _encode(kind, value, parameter.slot.size)
        except (LaunchError, TypeError, OverflowError) as error:
            raise argument_error(binary.kernel, name, str(error)) from None
        block += bytes(parameter.slot.offset - len(block)) + encoded
    passed = {array.address for array in arrays.values()}
    for storage in list(device.exposed):  # a table of pointers may lead to any of these
        if storage.data_ptr() not in passed:
            arrays[f"the tensor at {storage.data_ptr():#x}"] = _bytes_of(storage)
    return Launch(binary, arrays, geometry, raw=bytes(block))


def _flatten(names: Sequence[str], kinds: Any, values: Any) -> Iterator[_Argument]:
    """Opens tuples and tensor descriptors, and drops constants."""
    for name, kind, value in zip(names, kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from _flatten([f"{name}[{index}]" for index in range(len(kind))], kind, value)
        elif kind.startswith("tensordesc"):
            parts = expand_signature([kind], None, "tensordesc")
            yield from _flatten([name] * len(parts), parts, decompose_descriptor(value))
        elif kind != "constexpr":
            yield _Argument(name, kind, value)


def _allocation_of(pointer: Any) -> Array:
    """To Triton a tensor is only a pointer, so a kernel may reach all of a view's storage."""
    while not isinstance(pointer, torch.Tensor) and hasattr(pointer, "base") and not is_array(pointer):
        pointer = pointer.base  # of `triton.reinterpret`
    if isinstance(pointer, torch.Tensor):
        if not pointer.is_cpu:
            raise LaunchError(f"the tensor is on {pointer.device}, not in host memory: call .cpu() on it")
        return _bytes_of(pointer.untyped_storage())
    if is_array(pointer) and hasattr(pointer, "data_ptr"):
        return describe(pointer)
    raise LaunchError(f"the emulator cannot tell the size of a {type(pointer).__name__}: pass a tensor")


def _bytes_of(storage: Any) -> Array:
    return Array(storage.data_ptr(), "uint8", (storage.nbytes(),), (1,), owner=storage)


def _encode(kind: str, value: Any, size: int) -> bytes:
    """Rounds and wraps as Triton's own launcher does."""
    match kind:
        case "fp64":
            return bytes(ctypes.c_double(value))
        case "fp32" | "f32":
            return bytes(ctypes.c_float(value))
        case "bf16":
            return bytes(ctypes.c_float(value))[2:]
        case "fp16":
            return struct.pack("<e", value)
    return (operator.index(value or 0) % (1 << 8 * size)).to_bytes(size, "little")


def _zeros(size: int, *_: object) -> Any:
    return torch.zeros(size, dtype=torch.int8, device="cpu")
