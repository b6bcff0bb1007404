"""The stream-K GEMM of AMD's tritonBLAS, whose workgroups spin on one another's flags."""

from importlib import import_module
from typing import Any

import torch

from benchmarks.peers.triton_users.workload import Call, normal, workload

# The library picks its tile with a compiled package that needs a GPU. The rest is as its launcher sets it.
_TILE = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 4, "CHUNK_SIZE": 16}
_OPTIONS = {"num_warps": 8, "num_stages": 2, "matrix_instr_nonkdim": 16, "NUM_XCDS": 8, "EVEN_K": True}
_UNUSED = {"BIAS": False, "CACHE_MODIFIER_A": None, "CACHE_MODIFIER_B": None, "QUANTIZED": False}


@workload(
    {"m": 384, "n": 512, "k": 2048},
    {"m": (768, 1280, 2304), "n": (2560, 3584), "k": (4096, 8192)},
    work=lambda m, n, k: (2 * m * n * k, 2 * (m * k + n * k + m * n)),
)
def stream_k(m: int, n: int, k: int) -> Call:
    def run(a: Any, b: Any) -> Any:
        kernel = import_module("tritonblas.kernels.streamk_gemm").streamk_matmul
        units, c = torch.cuda.get_device_properties().multi_processor_count, a.new_empty(m, n)
        partials, flags = (
            a.new_empty(units, 128 * 128, dtype=torch.float32),
            a.new_zeros(units, dtype=torch.uint8),
        )
        strides = (k, k, n, 1, None, 1, 1)
        shared = {"NUM_SMS": units, "STREAMK_TILES": (m // 128) * (n // 128) % units}
        arguments = (a, b, c, None, None, None, partials, flags, m, n, k, *strides)
        kernel[(units,)](*arguments, **_TILE, **_OPTIONS, **_UNUSED, **shared)
        return c

    return Call([normal(m, k), normal(n, k).T], run, torch.matmul)
