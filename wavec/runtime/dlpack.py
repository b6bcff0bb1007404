"""Reads DLPack capsules. NumPy's own reader refuses device memory and the narrow float types."""

import ctypes
import math
from typing import Any

from wavec.errors import LaunchError

_CPU, _ROCM, _ROCM_HOST = 1, 10, 11
_READ_ONLY, _IS_COPY = 1, 2
_VERSION = (1, 1)
_FLOAT8_TYPES = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
TYPE_NAMES = {  # by code, bits and lanes
    **{(0, bits, 1): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits, 1): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits, 1): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16, 1): "bfloat16",
    (6, 8, 1): "bool",
    **{(code, 8, 1): f"float8_{name}" for code, name in enumerate(_FLOAT8_TYPES, 7)},
    (17, 4, 2): "uint8",  # two FP4 codes
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_of(value: Any) -> int | None:
    """The number of the GPU that holds `value`, or None for host memory."""
    kind, index = value.__dlpack_device__()
    if kind not in (_CPU, _ROCM, _ROCM_HOST):
        raise LaunchError(f"the array is on DLPack device type {int(kind)}: neither the CPU nor an AMD GPU")
    return int(index) if kind == _ROCM else None


class Tensor:
    """An exported tensor. The capsule stays unconsumed, so its own destructor releases the memory."""

    def __init__(self, value: Any, stream: int | None) -> None:
        self._capsule = _export(value, stream)
        name = _capsule_name(self._capsule)
        pointer = _capsule_pointer(self._capsule, name)
        if name == b"dltensor_versioned":
            versioned = _VersionedTensor.from_address(pointer)
            tensor, flags = versioned.tensor, versioned.flags
        else:
            tensor, flags = _Tensor.from_address(pointer), 0
        element = (tensor.code, tensor.bits, tensor.lanes)
        if element not in TYPE_NAMES:
            raise LaunchError(f"the DLPack type with code, bits and lanes {element} is not supported")
        self.dtype = TYPE_NAMES[element]
        self.address: int = tensor.data + tensor.byte_offset
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.rank])
        row_major = (math.prod(self.shape[axis + 1 :]) for axis in range(tensor.rank))
        steps = tensor.strides[: tensor.rank] if tensor.strides else row_major
        self.strides: tuple[int, ...] = tuple(step * tensor.bits * tensor.lanes // 8 for step in steps)
        self.writable = not flags & (_READ_ONLY | _IS_COPY)  # writes to a copy would be lost


def _export(value: Any, stream: int | None) -> object:
    try:
        try:
            return value.__dlpack__(stream=stream, max_version=_VERSION)
        except TypeError:  # the standard's way to meet a producer from before version 1
            return value.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise LaunchError(f"the array cannot be exported through DLPack: {error}") from error
