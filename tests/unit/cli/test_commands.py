import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.unit.driver import scaling
from wavec.cli import COMMANDS, main

MLIR = """\
gpu.module @kernels {
  gpu.func @shift(%x: memref<64xbf16>, %by: f32) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %i = gpu.thread_id x
    %old = memref.load %x[%i] : memref<64xbf16>
    %step = arith.truncf %by : f32 to bf16
    %new = arith.addf %old, %step : bf16
    memref.store %new, %x[%i] : memref<64xbf16>
    gpu.return
  }
}
"""
RAMP = np.arange(64).astype(ml_dtypes.bfloat16)


@pytest.fixture
def wavec(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder of samples, checks its exit status, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    Path("shift.mlir").write_text(MLIR)
    Path("scale.py").write_text(Path(scaling.__file__).read_text())
    np.save("x.npy", RAMP)

    def run(command, status=0):
        try:
            found = main(command.split())
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert found == status, err
        assert bool(err) == bool(status)
        return out + err

    return run


def test_help_loads_nothing_heavy():
    code = (
        "import contextlib, sys; from wavec.cli import COMMANDS, main\n"
        "for command in [[], *([name] for name in COMMANDS)]:\n"
        "    with contextlib.suppress(SystemExit): main([*command, '--help'])\n"
        "sys.exit(' '.join({'iree', 'numba', 'numpy'} & set(sys.modules)) or None)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f"usage: wavec {name}" in done.stdout for name in COMMANDS)


def test_compile_gives_each_form(wavec):
    assert "gfx942" in wavec("compile scale.py:scale --target GFX942 -D TILE=128")
    assert "tile." in wavec("compile scale.py --emit tile")
    assert "s_endpgm" in wavec("compile scale.py --emit machine")
    stats = json.loads(wavec("compile scale.py --stats -o k.hsaco"))
    assert {"vgprs", "agprs", "sgprs", "lds_bytes", "scratch_bytes", "spills", "seconds"} < set(stats)
    assert Path("k.hsaco").read_bytes().startswith(b"\x7fELF")
    assert wavec("compile scale.py -o k.mlir") == ""
    assert json.loads(wavec("compile k.mlir --stats"))["instructions"] == stats["instructions"]


def test_a_failed_compile_leaves_the_output_alone(wavec):
    Path("bad.mlir").write_text(MLIR.replace("arith.addf", "arith.addx"))
    Path("k.s").write_text("before")
    before = set(Path().iterdir())
    assert wavec("compile bad.mlir -o k.s", 1).startswith("bad.mlir:6:")
    wavec("compile bad.mlir -o new.s", 1)
    assert (set(Path().iterdir()), Path("k.s").read_text()) == (before, "before")


@pytest.mark.parametrize("output", ["shift.mlir", "k.s", "k.co"])
def test_run_takes_arguments_and_saves_arrays(wavec, output):
    if output != "shift.mlir":
        wavec(f"compile shift.mlir -o {output}")
    assert "no reference" in wavec(f"run {output} --grid 1,1,1 x.npy -25e-1 --out results")
    np.testing.assert_array_equal(np.load("results/arg0.npy").view(RAMP.dtype), RAMP - 2.5)
    np.testing.assert_array_equal(np.load("x.npy").view(RAMP.dtype), RAMP)


def test_run_compares_with_the_declared_reference(wavec):
    printed = wavec("run scale.py -D N=70 factor=-1e-3 --backend emulator -E seed=4")
    assert "out: float32[70]" in printed and "matches the reference" in printed
    assert "mismatch in out: 300 of 300 elements differ" in wavec("run scale.py -D ERROR=1", 1)


def test_a_product_of_no_terms_is_zero(wavec):
    assert "matches the reference" in wavec("run scaled_gemm -D M=3 -D N=5 -D K=0 --out o")
    np.testing.assert_array_equal(np.load("o/c.npy"), np.zeros((3, 5)))


@pytest.mark.parametrize("backend", ["emulator", "cpu"])
def test_run_takes_a_library_name(wavec, backend):
    printed = wavec(f"run scaled_gemm --target gfx950 -D M=33 -D N=40 -D K=288 --backend {backend} --out o")
    assert f"gfx950: {backend}" in printed and "matches the reference" in printed
    assert np.load("o/c.npy").shape == (33, 40)


def test_opt_runs_passes(wavec):
    assert "gpu.func @shift" in wavec("opt shift.mlir")
    assert "there is no pass 'nothing'" in wavec("opt shift.mlir --passes nothing", 2)


def test_info_names_the_cache(wavec, monkeypatch):
    monkeypatch.setenv("WAVEC_CACHE", "/some/where")
    assert "cache: /some/where (0 kernels)" in wavec("info")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("frobnicate", "invalid choice"),
        ("compile scale.py --target gfx1100", "invalid choice"),
        ("compile none.py", "none.py:1:1: error: cannot read the file"),
        ("compile gemm", "nor one of scaled_gemm"),
        ("compile scale.py:other", "there is no kernel other; the file has scale"),
        ("compile scale.py -D TILE", "expected NAME=VALUE"),
        ("compile scale.py -D TIEL=64", "has no constant 'TIEL'"),
        ("run scaled_gemm -D Q=3 --backend cpu", "has no Q; it takes M, N, K, format"),
        ("compile shift.mlir -D N=4", "cannot set N"),
        ("compile shift.mlir -o k.txt", "give --emit"),
        ("compile shift.mlir -o ./shift.mlir", "would overwrite the source"),
        ("run shift.mlir x.npy 1", "declares no grid"),
        ("run shift.mlir x.npy --grid 1", "got no arg1"),
        ("run shift.mlir x.npy one --grid 1", "must be a number"),
        ("run shift.mlir y.npy 1 --grid 1", "y.npy:1:1: error: cannot read"),
        ("run shift.mlir x.npy 1 --grid 1,-1", "whole numbers"),
        ("run scaled_gemm x.npy", "makes its own arguments"),
    ],
)
def test_a_wrong_call_exits_with_2(wavec, command, message):
    assert message in wavec(command, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (\n", "bad.py:1:5: error: '(' was never closed"),
        ("\nimport nowhere\n", "bad.py:2:1: error: this line raised ModuleNotFoundError"),
        ("x = 1\n", "defines no @wl.kernel"),
        (
            Path(scaling.__file__).read_text().replace("x * factor", "x.nothing"),
            "bad.py:13:41: error: this line raised AttributeError",
        ),
    ],
    ids=["syntax", "import", "empty", "reference"],
)
def test_a_fault_in_the_users_python_gets_its_line(wavec, text, message):
    Path("bad.py").write_text(text)
    assert message in wavec("run bad.py", 1)


def test_a_damaged_array_file_is_refused(wavec):
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    assert "x.npy:1:1: error: not a whole .npy file" in wavec("run shift.mlir x.npy 1 --grid 1", 2)


def test_a_fault_in_wavec_itself_has_no_traceback(wavec, monkeypatch):
    monkeypatch.delenv("WAVEC_TRACEBACK")
    monkeypatch.setattr("wavec.cli.info.run", lambda args: 1 / 0)
    assert wavec("info", 1).startswith("wavec: error: ZeroDivisionError: division by zero\nThis is a fault")
