"""A few of the workloads that `tests.sweeps.triton_libraries` runs."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

WORKLOADS = ("liger-cross-entropy", "fla-cumsum")


@pytest.mark.skipif(
    not (find_spec("liger_kernel") and find_spec("fla")), reason="needs liger-kernel and fla-core"
)
def test_kernels_of_liger_and_fla_match_torch(tmp_path):
    """In a process of its own, since the libraries remember the GPU that they saw first."""
    command = [
        sys.executable,
        "-m",
        "tests.sweeps.triton_libraries",
        "--target",
        "gfx942",
        "--journals",
        tmp_path,
    ]
    result = subprocess.run(
        [*command, *WORKLOADS], capture_output=True, text=True, cwd=Path(__file__).parents[3]
    )
    assert f"{{'passed': {len(WORKLOADS)}}}" in result.stdout, result.stdout + result.stderr
