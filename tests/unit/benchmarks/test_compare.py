"""The benchmark command."""

import json
import zipfile

import pytest

from benchmarks import compare, figures
from benchmarks.cases import Unavailable
from benchmarks.peers import aiter_files
from benchmarks.peers.triton_cases import Triton

ROW = ["rmsnorm-fwd", "--target", "gfx942"]


@pytest.fixture(autouse=True)
def no_stored_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "CACHE", tmp_path)


def test_a_row_has_wavec_beside_tritons_best(capsys):
    pytest.importorskip("triton")
    assert compare.main([*ROW, "--json", "--only", "wavec", "--only", "triton"]) == 0
    ours, triton = json.loads(capsys.readouterr().out)
    assert ours["bound_microseconds"] == pytest.approx(32768 * 32772 / 5.3e6)
    assert min(ours["microseconds"] + triton["microseconds"]) >= ours["bound_microseconds"]
    assert set(triton["configurations"]) == {"rmsnorm_fwd"}


def test_a_wrong_result_gets_no_figures(capsys, monkeypatch):
    pytest.importorskip("triton")
    right = Triton._rmsnorm
    monkeypatch.setattr(
        Triton, "_rmsnorm", lambda self, p, inputs: right(self, p, inputs | {"x": -inputs["x"]})
    )
    assert compare.main([*ROW, "--only", "triton"]) == 1
    table = capsys.readouterr().out
    assert "FAILED: y is off" in table and "%)" not in table


def test_a_pattern_that_matches_no_row_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        compare.main(["gemm-*", "--target", "gfx942"])
    assert "no row matches gemm-*" in capsys.readouterr().err


def test_a_wheel_with_another_hash_is_not_unzipped(tmp_path, monkeypatch):
    (tmp_path / "index").mkdir()
    name = "amd_aiter-0.1.7.post2.dev18"
    with zipfile.ZipFile(tmp_path / "index" / f"{name}-py3-none-any.whl", "w") as wheel:
        metadata = "Metadata-Version: 2.1\nName: amd-aiter\nVersion: 0.1.7.post2.dev18\n"
        wheel.writestr(f"{name}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    monkeypatch.setattr(aiter_files, "CACHE", tmp_path / "cache")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    try:
        with pytest.raises(ValueError, match="SHA-256"):
            aiter_files.binaries()
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert not list((tmp_path / "cache").iterdir())
