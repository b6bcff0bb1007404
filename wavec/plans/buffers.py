"""The callers' NumPy arrays and torch tensors, handled alike. This never imports torch itself."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from wavec.errors import Unsupported
from wavec.lazy import np, numpy_dtype
from wavec.plans.views import TensorSpec

Tensor = Any  # a NumPy array or a torch tensor


def library_of(tensor: Tensor) -> ModuleType:
    if (torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor):
        return torch
    if isinstance(tensor, np.ndarray):
        return sys.modules["numpy"]
    raise not_a_tensor(tensor)


def not_a_tensor(value: object) -> Unsupported:
    return Unsupported(f"expected a NumPy array or a torch tensor, not {type(value).__name__}")


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a NumPy, ml_dtypes or torch type."""
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def allocator(like: Tensor, spec: TensorSpec, zeroed: bool) -> Callable[[], Tensor]:
    """Makes contiguous tensors of the same kind as `like`, and on its device."""
    library = library_of(like)
    dtype = numpy_dtype(spec.dtype) if isinstance(like, np.ndarray) else getattr(library, spec.dtype)
    spread = spec.shape and not isinstance(like, np.ndarray)  # torch parses loose numbers sooner than a tuple
    shape = spec.shape if spread else [spec.shape]
    return partial(library.zeros if zeroed else library.empty, *shape, dtype=dtype, device=like.device)


def address_getter(like: Tensor) -> Callable[[Tensor], int]:
    if isinstance(like, np.ndarray):
        return lambda array: int(array.__array_interface__["data"][0])
    getter: Callable[[Tensor], int] = library_of(like).Tensor.data_ptr
    return getter
