"""MLIR from another project: wave-lang's GEMM, MXFP4 GEMM and attention templates.

Set WAVE_LANG_PYTHON to a Python that has `wave-lang==3.9.1`; its MLIR cannot share an environment with ours.
"""

import json
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import wavec

pytestmark = pytest.mark.skipif("WAVE_LANG_PYTHON" not in os.environ, reason="WAVE_LANG_PYTHON is not set")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wave")
    subprocess.run(
        [os.environ["WAVE_LANG_PYTHON"], Path(__file__).with_name("wave_templates.py"), folder], check=True
    )
    return lambda name: wavec.compile(
        folder / f"{name}.mlir", **json.loads((folder / f"{name}.json").read_text())
    )


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("gemm", (128, 128, 4096)),
        ("gemm_dynamic", (100, 72, 300)),
        ("gemm_buffers", (100, 72, 4090)),
        ("gemm_direct_to_lds", (128, 128, 4096)),
        ("gemm_prefetch", (128, 128, 4096)),
        ("gemm_ping_pong", (256, 512, 1024)),
    ],
)
def test_gemm(compiled, name, sizes):
    (m, n, k), rng = sizes, np.random.default_rng(0)
    a, b = (rng.integers(-8, 9, (rows, k)).astype(np.float16) for rows in (m, n))
    c = np.full((m, n), np.nan, np.float32)
    compiled(name).launch(a, b, c, *(sizes if "dynamic" in name else ()), grid=(2, 2, 1))
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_mxfp4_gemm(compiled):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 16, (2, 64, 16384), np.uint8)
    a, b = codes[..., ::2] | codes[..., 1::2] << 4
    a_scale, b_scale = rng.integers(126, 129, 64, np.uint8), rng.integers(126, 129, (64, 512), np.uint8)
    c = np.full((64, 64), np.nan, np.float32)
    compiled("mxfp4_gemm").launch(a, a_scale, b, b_scale, c, grid=(2, 2, 1))
    x, y = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64)
    np.testing.assert_array_equal(
        c, x * 2 ** (a_scale[:, None] - 127.0) @ (y * 2 ** (b_scale - 127.0).repeat(32, 1)).T
    )


@pytest.mark.parametrize("name", ["attention", "attention_causal"])
def test_attention(compiled, name):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(2, length, 64)).astype(np.float16) for length in (128, 256, 256))
    out = np.full(q.shape, np.nan, np.float32)
    compiled(name).launch(q, k, v, out, grid=(1, 1, 2))
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).transpose(0, 2, 1) / 8)
    weights = np.tril(weights) if "causal" in name else weights
    np.testing.assert_allclose(
        out, weights / weights.sum(-1, keepdims=True) @ v, atol=2e-3
    )  # weights are float16
