"""One description for NumPy arrays, torch tensors and anything that speaks DLPack."""

import sys
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from wavec.errors import LaunchError
from wavec.lazy import NDArray, itemsize, np, numpy_dtype
from wavec.runtime import dlpack
from wavec.runtime.streams import current_stream
from wavec.runtime.torch_internals import has_tangent

_TORCH_PACKED_TYPES = {"float4_e2m1fn_x2": "uint8"}
_OVERLAP_WORK_LIMIT = 10_000


class Array(NamedTuple):
    address: int
    dtype: str  # NumPy's or ml_dtypes' name
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    device: int | None = None  # a GPU's number, or None for host memory
    writable: bool = True
    owner: object = None  # keeps the memory alive

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @property
    def span(self) -> range:
        """The addresses from its lowest byte to its highest."""
        if 0 in self.shape:
            return range(self.address, self.address)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        below = sum(reach for reach in reaches if reach < 0)
        return range(self.address + below, self.address + sum(reaches) - below + self.itemsize)


def is_array(value: object) -> bool:
    return isinstance(value, Array) or hasattr(value, "__dlpack__")


def is_torch_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def needs_derivative(value: Any) -> bool:
    """Whether autograd is following this value, in either mode."""
    if not is_torch_tensor(value):
        return False
    return (value.requires_grad and sys.modules["torch"].is_grad_enabled()) or has_tangent(value)


def describe(value: Any, stream: int | None = None) -> Array:
    """Describes an array without copying it. A DLPack producer on a GPU orders its work before `stream`."""
    if isinstance(value, Array):
        return value
    if isinstance(value, np.ndarray):
        dtype = _numpy_type_name(value.dtype)
        return Array(value.ctypes.data, dtype, value.shape, value.strides, None, value.flags.writeable, value)
    if is_torch_tensor(value):
        return _describe_torch(value)
    if is_array(value):
        device = dlpack.device_of(value)
        if device is not None and stream is None:
            stream = current_stream(device)
        tensor = dlpack.Tensor(value, None if device is None else stream)
        return Array(
            tensor.address, tensor.dtype, tensor.shape, tensor.strides, device, tensor.writable, tensor
        )
    raise LaunchError(f"expected a NumPy, torch or DLPack array, not {type(value).__name__}")


def as_numpy(value: Any) -> NDArray[Any]:
    """A NumPy view of an array in host memory."""
    if isinstance(value, np.ndarray):
        return value
    array = describe(value)
    if array.device is not None:
        raise LaunchError(f"the array is on GPU {array.device}, not in host memory")
    dtype = numpy_dtype(array.dtype)
    return np.empty(array.shape, dtype) if 0 in array.shape else _view(array).view(dtype)


def overlap(first: Array, second: Array) -> bool:
    """Whether two arrays may share a byte. Interleaved views, such as slices of a packed QKV, do not."""
    one, other = first.span, second.span
    if first.device != second.device or max(one.start, other.start) >= min(one.stop, other.stop):
        return False
    left, right = (_view(array._replace(address=array.address + 1)) for array in (first, second))  # not null
    try:
        return bool(np.shares_memory(left, right, max_work=_OVERLAP_WORK_LIMIT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _view(array: Array) -> NDArray[Any]:
    interface = {
        "version": 3,
        "typestr": f"|V{array.itemsize}",
        "data": (array.address, not array.writable),
        "shape": array.shape,
        "strides": array.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array.owner))


@cache
def _numpy_type_name(dtype: "np.dtype[Any]") -> str:
    if dtype.hasobject or dtype.kind in "SUMm" or dtype.type is np.void:
        raise LaunchError(f"an array of {dtype} does not hold plain numbers")
    if not dtype.isnative:
        raise LaunchError(f"the array is big-endian: convert it with .astype('{dtype.name}')")
    return dtype.name


@cache
def torch_type_name(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    name = _TORCH_PACKED_TYPES.get(name, name)
    if name not in dlpack.TYPE_NAMES.values():
        raise LaunchError(f"tensors of {dtype} are not supported")
    return name


def _describe_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise LaunchError("sparse and nested tensors are not supported")
    if tensor.is_neg() or tensor.is_conj():
        raise LaunchError("the tensor is a lazy negation or conjugate: call .clone() on it")
    on_gpu = tensor.is_cuda and torch.version.hip
    if not (on_gpu or tensor.is_cpu):
        raise LaunchError(f"the tensor is on {tensor.device}, which is neither the CPU nor an AMD GPU")
    if tensor.numel() and not tensor.data_ptr():
        raise LaunchError("the tensor has no memory: it is symbolic, or its storage was freed")
    size = tensor.element_size()
    strides = tuple([stride * size for stride in tensor.stride()])
    device = tensor.get_device() if on_gpu else None
    dtype = torch_type_name(tensor.dtype)
    return Array(tensor.data_ptr(), dtype, tuple(tensor.shape), strides, device, True, tensor)
