"""Makes each library's Triton code importable. Call `load` inside `wavec.integrations.triton.use`.

The libraries read the target as they are imported, so a process serves one target.
"""

import argparse
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
import triton
import triton.language as tl

from benchmarks.cases import Unavailable
from benchmarks.peers.checkouts import aiter_module, script

INSTALLED = {"liger": "liger_kernel.transformers.functional", "fla": "fla.ops"}
CHECKOUTS = {
    "aiter": "a checkout of ROCm/aiter",
    "vllm": "a checkout of vLLM 0.33, or its wheel unzipped",
    "tritonblas": "a checkout of ROCm/tritonBLAS",
    "gluon": "a checkout of ROCm/gfx950-gluon-tutorials",
}

_VLLM_FOLDERS = (
    "model_executor/layers/mamba/ops",
    "model_executor/kernels/linear/mixed_precision",
    "model_executor/warmup",
    "v1/sample/ops",
    "utils",
)
# What the files with the kernels import from the server, and do not use on the way to a launch.
_VLLM_UNUSED = (
    "_custom_ops",
    "envs",
    "logger",
    "scalar_type",
    "model_executor.parameter",
    "model_executor.layers.quantization.utils",
    "model_executor.kernels.linear.mixed_precision.MPLinearKernel",
    "utils.gpu_sync_debug",
    "utils.torch_utils",
    "v1.attention.backends.utils",
)

_folders: dict[str, Path] = {}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, what in CHECKOUTS.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FOLDER", help=what)


def load(source: str, folders: Mapping[str, Any]) -> None:
    """`folders` holds the options of `add_arguments`."""
    if source in INSTALLED:
        try:
            import_module(INSTALLED[source])
        except ModuleNotFoundError as error:
            raise Unavailable(f"{error.name} is not installed") from None
        return
    if (folder := folders.get(source)) is None:
        raise Unavailable(f"needs --{source}: {CHECKOUTS[source]}")
    if source in _folders:
        return
    _folders[source] = folder
    if source == "aiter":
        _load_aiter(folder)
    elif source == "tritonblas":
        _bare_packages(folder / "include", "tritonblas/kernels")
    elif source == "vllm":
        _load_vllm(folder)


def gluon_tutorial(path: str) -> Any:
    """A file under `kernels`. The GEMMs and the attention each import their own `common`."""
    kernels = _folders["gluon"] / "kernels"
    return script(kernels / path, kernels / ("gemm/utils" if path.startswith("gemm") else "attention"))


def _bare_packages(root: Path, folder: str) -> None:
    """A package and its parents, less their `__init__.py`, which would load code that needs a GPU."""
    for path in (Path(folder), *Path(folder).parents[:-1]):
        _bare_package(root, path)


def _bare_package(root: Path, path: Path) -> ModuleType:
    package = sys.modules[".".join(path.parts)] = ModuleType(".".join(path.parts))
    package.__path__ = [str(root / path)]
    return package


def _load_aiter(root: Path) -> None:
    fp8 = aiter_module(root, "utils.types").get_fp8_e4m3_dtype()
    dtypes = SimpleNamespace(fp8=fp8)  # AITER's own module asks ROCm's tools for the GPU
    sys.modules["aiter.utility.dtypes"] = sys.modules["aiter"].dtypes = dtypes
    # Triton 3.9 refuses an autotuning key in this package's second attention, which no workload launches.
    unused = "aiter/ops/triton/_triton_kernels/flash_attn_triton_amd"
    _bare_package(root, Path(unused)).flash_attn_2 = None


def _load_vllm(root: Path) -> None:
    for folder in _VLLM_FOLDERS:
        _bare_packages(root, f"vllm/{folder}")
    platform, gpu = MagicMock(), torch.cuda.get_device_properties()
    for question in ("is_rocm", "is_cuda_alike", "is_cuda", "is_xpu", "is_cpu"):
        getattr(platform, question).return_value = question in ("is_rocm", "is_cuda_alike")
    stand_ins = {name: MagicMock(MPLinearKernel=object) for name in _VLLM_UNUSED} | {
        "triton_utils": SimpleNamespace(triton=triton, tl=tl, HAS_TRITON=True),
        "platforms": SimpleNamespace(current_platform=platform),
        "platforms.rocm": SimpleNamespace(on_gfx1x=lambda: False),
        "utils.platform_utils": MagicMock(num_compute_units=lambda *_: gpu.multi_processor_count),
    }
    sys.modules.update({f"vllm.{name}": module for name, module in stand_ins.items()})
