"""How the scaled GEMM's estimate and its registry share the choice of a tiling."""

from pathlib import Path

import pytest

import wavec
from wavec.plans.records.gemm_gpu import SCALED_GEMM
from wavec.workloads.cases import Case

VERSION_1 = Path(__file__).parents[1] / "workloads" / "version1" / "tuned"


def stages(m, n, k, **defines):
    return Case("scaled_gemm", {"m": m, "n": n, "k": k, **defines}).plan("emulator", "gfx950").stages


@pytest.mark.parametrize("shape", [(4352, 4352, 8192), (160, 6400, 5120), (8, 32768, 512), (640, 8192, 7168)])
def test_the_last_round_of_workgroups_is_mostly_full(shape):
    (stage,) = stages(*shape, shuffled_scales=True, shuffled_b=True)
    assert -stage.grid[0] % 256 < 96


def test_the_estimate_fills_in_what_is_not_pinned():
    row = stages(4096, 4096, 4096, ts_m=64, preshuffle=0)[0].row
    assert (row["ts_m"], row["preshuffle"]) == (64, 0) and row["ts_n"] >= 128


def test_a_row_of_version_1_overrides_it_and_serves_no_more_than_before(monkeypatch):
    monkeypatch.setenv("WAVEC_REGISTRIES", str(VERSION_1))
    stage = stages(32, 32768, 4096)[0]
    assert Path(stage.row.location.file).is_relative_to(VERSION_1)
    assert [stage.constants[f"BLOCK_{axis}"] for axis in "MNK"] == [32, 32, 1024]
    assert not Path(stages(33, 32768, 4096)[0].row.location.file).is_relative_to(VERSION_1)


def test_no_built_in_row_takes_problems_from_a_row_of_version_1(tmp_path, monkeypatch):
    header = (VERSION_1 / "gfx950" / "scaled_gemm.csv").read_text().splitlines()[0]
    (path := tmp_path / "gfx950" / "scaled_gemm.csv").parent.mkdir()
    path.write_text(f"{header}\n1,any,any,any,any,any,4194304,128,128,256,4,3,32,1,1\n")
    monkeypatch.setenv("WAVEC_REGISTRIES", str(tmp_path))
    assert stages(512, 4096, 512, format="fp8_e4m3")[-1].row.location.file == str(path)


def test_only_rows_that_say_auto_are_of_version_2(tmp_path):
    path, estimated = tmp_path / "scaled_gemm.csv", SCALED_GEMM.rows("gfx950")[-1].values
    rows = [estimated, {**stages(32, 64, 256)[0].row.values, "rows": 8}]
    SCALED_GEMM.write(path, rows)
    assert [line[0] for line in path.read_text().splitlines()[1:]] == ["2", "1"]
    assert [row.values for row in SCALED_GEMM.read(path)] == rows
    path.write_text(path.read_text().replace("\n2,", "\n1,"))
    with pytest.raises(wavec.Error, match="ts_m is 'auto'"):
        SCALED_GEMM.read(path)
