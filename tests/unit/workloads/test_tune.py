import csv
import json
from concurrent.futures import Executor, Future
from pathlib import Path

import pytest

import wavec
from tests import standin
from tests.unit.driver import scaling
from wavec.cli import main
from wavec.profiler.launches import estimate
from wavec.workloads import Request
from wavec.workloads.tuning import tune


class Inline(Executor):
    """Runs jobs as they are submitted, and is interrupted at the result after `limit` of them."""

    def __init__(self, limit=None):
        self.limit, self.submitted, self.collected = limit, 0, 0

    def submit(self, function, *arguments):
        future, result = Future(), function(*arguments)
        future.set_result(None)
        future.result = lambda: self._collect(result)
        self.submitted += 1
        return future

    def _collect(self, result):
        self.collected += 1
        if self.limit is not None and self.collected > self.limit:
            raise KeyboardInterrupt
        return result


@pytest.fixture
def source(tmp_path):
    (tmp_path / "scale.py").write_text(Path(scaling.__file__).read_text())
    return tmp_path / "scale.py"


@pytest.fixture(autouse=True)
def on_the_model(monkeypatch):
    monkeypatch.setenv("WAVEC_BACKEND", "emulator")


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_only_right_candidates_can_win(source, tmp_path):
    space = {"TILE": (1, 256, "wide"), "ERROR": (0, 1)}
    sweep = tune(Request(str(source), "gfx942"), tmp_path, space, Inline())
    best, second, *rejected = sweep.trials
    assert (best.candidate, second.candidate) == ({"TILE": 256, "ERROR": 0}, {"TILE": 1, "ERROR": 0})
    assert 0 < best.cost < second.cost
    assert sorted("wrong result in out" in trial.fault for trial in rejected) == [False, False, True, True]
    assert rows(tmp_path / "gfx942" / "scale.csv") == [
        {"version": "1", "N": "65536", "TILE": "256", "ERROR": "0"}
    ]


def test_without_a_reference_candidates_must_agree_with_the_first(source, tmp_path):
    source.write_text(source.read_text().replace("    reference=", "    # "))
    sweep = tune(Request(str(source), defines={"TILE": 64}), tmp_path, {"ERROR": (2, 0)}, Inline())
    assert [bool(trial.fault) for trial in sweep.trials] == [False, True]
    assert sweep.trials[0].candidate == {"ERROR": 2}


def test_a_sweep_with_no_right_candidate_writes_no_row(source, tmp_path):
    with pytest.raises(wavec.Error, match="none of the 2 candidates is right"):
        tune(Request(str(source), defines={"ERROR": 1}), tmp_path, executor=Inline())
    assert not list(tmp_path.glob("*/*.csv"))


def test_an_interrupted_sweep_resumes_but_not_after_an_edit(source, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        tune(str(source), tmp_path, executor=Inline(limit=1))
    with (tmp_path / "trials.jsonl").open("a") as journal:
        journal.write('{"version": 1, "swe')
    assert tune(str(source), tmp_path, executor=(executor := Inline())).resumed == executor.submitted == 1
    assert tune(str(source), tmp_path, executor=Inline()).resumed == 2
    source.write_text(source.read_text().replace("3.0", "4.0"))
    assert tune(str(source), tmp_path, executor=Inline()).resumed == 0


def test_stored_cycles_are_kept_but_never_ranked_against_times(source, tmp_path):
    stored = {"version": 1, "sweep": "of cycles", "candidate": "TILE=256", "cost": 1, "fault": None}
    (tmp_path / "trials.jsonl").write_text(json.dumps(stored) + "\n")
    sweep = tune(str(source), tmp_path, {"TILE": (256,)}, Inline())
    modelled = estimate(Request(str(source), defines={"TILE": 256}, large=True).open().launches())
    assert (sweep.resumed, sweep.unit) == (0, "modelled microseconds")
    assert sweep.trials[0].cost == pytest.approx(modelled[0].microseconds, abs=1e-3)
    assert json.loads((tmp_path / "trials.jsonl").read_text().splitlines()[0]) == stored


def test_each_problem_keeps_one_row(source, tmp_path):
    for size in (1000, 2000, 1000):
        sweep = tune(Request(str(source), defines={"N": size}), tmp_path, executor=Inline())
    assert [row["N"] for row in rows(sweep.row_file)] == ["2000", "1000"]


def gemm_stage(problem):
    stages = Request("scaled_gemm", "gfx950", problem).open().stages
    return next(stage for stage, _ in stages if stage.name == "scaled_gemm")


def test_a_tuned_library_row_is_the_one_that_then_runs(tmp_path, monkeypatch):
    problem = {"M": 256, "N": 256, "K": 1024}
    stage = gemm_stage(problem)
    pinned = {name: stage.row[name] for name in stage.candidates}
    pinned |= {"ts_m": 128, "ts_n": 128, "ts_k": 256}
    del pinned["stages"]
    request = Request("scaled_gemm", "gfx950", problem | pinned)
    with pytest.raises(wavec.Error, match="a row cannot hold max_vgprs"):
        tune(request, tmp_path, {"max_vgprs": (256,)})
    sweep = tune(request, tmp_path, {"STAGES": (3,)}, Inline())
    monkeypatch.setenv("WAVEC_REGISTRIES", str(tmp_path))
    stage = gemm_stage(problem)
    assert (stage.row.location.file, stage.row["stages"], stage.row["ts_n"]) == (str(sweep.row_file), 3, 128)


def test_a_gpu_times_the_candidates(source, tmp_path, monkeypatch):
    monkeypatch.delenv("WAVEC_BACKEND")
    try:
        with standin.installed("gfx942") as hip:
            sweep = tune(Request(str(source), defines={"N": 256}), tmp_path, executor=Inline())
    except standin.RealRuntimeInstalled as reason:
        pytest.skip(str(reason))
    assert (sweep.unit, sweep.trials[0].candidate) == ("microseconds", {"TILE": 256})
    assert "hipEventElapsedTime" in hip.calls


def test_the_command_uses_local_processes(source, tmp_path, capsys):
    assert main(["tune", str(source), "--try", "TILE=256", "-o", str(tmp_path), "-j", "1"]) == 0
    assert "modelled microseconds  TILE=256" in capsys.readouterr().out
    assert json.loads((tmp_path / "trials.jsonl").read_text())["candidate"] == "TILE=256"


def test_a_dask_cluster_serves_tune_and_build(source, tmp_path, capsys):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_port": 0,
        "processes": False,  # jobs and results still travel by TCP
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        common = ["--target", "gfx950", "--scheduler", cluster.scheduler_address]
        assert main(["tune", str(source), "-o", str(tmp_path / "tuned"), *common]) == 0
        assert main(["build", "--only", "scaled_gemm", "-o", str(tmp_path / "bundle"), *common]) == 0
    assert "2 candidates: 0 rejected" in capsys.readouterr().out
    assert list(tmp_path.glob("bundle/gfx950/*.hsaco"))
