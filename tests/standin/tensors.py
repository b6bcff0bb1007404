"""Arrays that claim to be on a GPU, since neither a CPU build of torch nor NumPy can make one."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

_DLPACK_ROCM = 10


class DLPackTensor:
    def __init__(self, memory, device=0):
        self.memory = memory
        self.device = device
        self.streams = []  # that it was exported to

    def __dlpack_device__(self):
        return _DLPACK_ROCM, self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return self.memory.__dlpack__(max_version=max_version)


def torch_tensor(memory, device=0):
    import torch

    return torch.from_numpy(memory).as_subclass(_tensor_type(device))


@contextmanager
def rocm_torch(current_stream):
    """Makes torch look like its ROCm build. `current_stream` takes a GPU's number."""
    import torch

    with (
        mock.patch.object(torch.version, "hip", "7.2"),
        mock.patch.object(torch._C, "_cuda_getCurrentRawStream", current_stream, create=True),
    ):
        yield


def all_tensors_on_a_gpu():
    """Also those that torch makes itself."""
    import torch

    return mock.patch.multiple(torch.Tensor, is_cuda=True, is_cpu=False, get_device=lambda _: 0)


@cache
def _tensor_type(device):
    import torch

    class DeviceTensor(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cuda, is_cpu = True, False

        def get_device(self):
            return device

    return DeviceTensor
