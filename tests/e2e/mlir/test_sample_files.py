"""The kernels beside this file give the results in their headers."""

from pathlib import Path

import numpy as np
import pytest

import wavec
from tests.e2e.mlir.harness import build
from wavec import pipeline
from wavec.cli import main

HERE = Path(__file__).parent


@pytest.mark.parametrize(("rows", "total"), [(3, 12), (0, 0), (-1, 0)])
def test_five_buffers(target, rows, total):
    ones, out = np.ones((8, 128), np.float32), np.full(128, np.nan, np.float32)
    wavec.compile(HERE / "five_buffers.mlir", target=target).launch(
        ones, ones, ones, ones, out, rows, grid=(2, 1, 1)
    )
    assert (out == total).all()


def test_narrow_lds_accesses_leave_their_neighbours_alone(target):
    small, halves = np.arange(128, dtype=np.int8), np.arange(1000, 1128, dtype=np.int16)
    program = wavec.compile(HERE / "lds_bytes.mlir", target=target)
    program.launch(small, halves, grid=(1, 1, 1))
    assert list(small) == list(range(127, -1, -1))
    assert list(halves) == list(range(1127, 999, -1))
    assert all(name in program.asm for name in ("ds_write_b8", "ds_write_b16", "ds_read_u8", "ds_read_u16"))


@pytest.mark.parametrize(("a_scale", "expected"), [(0, 128), (0xFF, np.nan)])
def test_scaled_mfma(a_scale, expected):
    ones, out = np.full((16, 64), 0x22, np.uint8), np.zeros((16, 16), np.float32)
    scales = [np.full((16, 4), byte, np.uint8) for byte in (a_scale, 254)]
    program = wavec.compile(HERE / "scaled_mfma.mlir", target="gfx950")
    program.launch(ones, scales[0], ones, scales[1], out, grid=(1, 1, 1))
    np.testing.assert_array_equal(out, expected)
    assert "cbsz:4 blgp:4" in program.asm


def instructions(compiled):
    return [
        line
        for line in compiled.asm.splitlines()
        if line.startswith("  ") and not line.lstrip().startswith(".")
    ]


@pytest.mark.parametrize("name", ["five_buffers", "lds_bytes", "scaled_mfma"])
def test_emitted_mlir_compiles_to_the_same_instructions(name):
    text = (HERE / f"{name}.mlir").read_text()
    emitted = pipeline.emit_text(pipeline.parse_mlir(text, name), "mlir", None, "gfx950")
    assert instructions(build(emitted, "gfx950")) == instructions(build(text, "gfx950"))


@pytest.mark.parametrize("name", ["scaled_gemm", "attention_fwd"])
def test_a_library_kernel_compiles_again_from_its_mlir(name, tmp_path):
    path = tmp_path / "kernel.mlir"
    assert main(["compile", name, "--target", "gfx950", "-o", str(path)]) == 0
    assert instructions(wavec.compile(path, target="gfx950")) == instructions(
        wavec.compile(name, target="gfx950")
    )
