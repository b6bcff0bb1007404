"""Imports Triton code from a peer's checkout, and passes arrays to it."""

import importlib
import os
import runpy
import sys
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.cases import Unavailable
from benchmarks.problems import Array


def aiter_module(checkout: Path, name: str) -> ModuleType:
    """A module under `aiter.ops.triton`. Call it while Triton has a target: AITER reads that on import."""
    os.environ.update(AITER_TRITON_ONLY="1", FLASH_ATTENTION_TRITON_AMD_AUTOTUNE="0")
    if str(checkout) not in sys.path:
        sys.path.append(str(checkout))
    triton = importlib.import_module("triton")
    strict = triton.autotune

    def autotune(configs: Any, key: list[str], **options: Any) -> Any:
        """Some of AITER's keys name no argument, which Triton ignored before 3.9."""
        return lambda kernel: strict(configs, [each for each in key if each in kernel.arg_names], **options)(
            kernel
        )

    with mock.patch.object(triton, "autotune", autotune):
        return importlib.import_module(f"aiter.ops.triton.{name}")


@cache
def script(path: Path, helpers: Path) -> SimpleNamespace:
    """A file that imports `common` from the folder `helpers`, as each of the Gluon tutorials does."""
    if not path.is_file():
        raise Unavailable(f"there is no {path}")
    with mock.patch.object(sys, "path", [str(helpers), *sys.path]):
        names = runpy.run_path(str(path))
    sys.modules.pop("common", None)  # the next script's is another
    return SimpleNamespace(**names)


def tensor(array: Array) -> Any:
    import torch

    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
