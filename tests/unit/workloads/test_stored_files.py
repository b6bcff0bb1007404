"""What users have stored opens in every later release. Never edit `version1/`: write a migration."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import wavec
from wavec.plans.library import REGISTRIES
from wavec.workloads.tuning.journal import Journal

STORED = Path(__file__).with_name("version1")


@pytest.mark.parametrize("path", sorted(STORED.glob("tuned/gfx950/*.csv")), ids=lambda path: path.stem)
def test_a_tuned_row_still_applies(path, monkeypatch):
    monkeypatch.setenv("WAVEC_REGISTRIES", str(STORED / "tuned"))
    (registry,) = [each for each in REGISTRIES if each.name == path.stem]
    (row,) = [row for row in registry.rows("gfx950") if row.location.file == str(path)]
    (written,) = csv.DictReader(path.read_text().splitlines())
    found = {"version": 1, **row.values}
    assert all(str(found[name]) == text for name, text in written.items() if name in found)


def test_a_sweep_still_resumes(tmp_path):
    journal = Journal(Path(shutil.copy(STORED / "tuned/trials.jsonl", tmp_path)), "sample")
    assert journal.find({"ts_m": 128, "waves": 4}).cost == 1234
    assert journal.find({"ts_m": 256, "waves": 4}).fault == "too much LDS"


def test_a_bundle_still_gives_its_rows(monkeypatch, caplog):
    """Its manifest is cut short, and its code objects, which no later release reads, are left out."""
    monkeypatch.setenv("WAVEC_BUNDLE", str(STORED / "bundle"))
    graph = wavec.Graph()
    graph.output(y=graph.rms_norm(graph.tensor("x", (1, 2), "float32"), eps=0)[0])
    plan = graph.build("emulator", "gfx950")
    np.testing.assert_allclose(plan.run(x=np.float32([[3, 4]]))["y"], np.float32([[3, 4]]) / 12.5**0.5, 1e-6)
    assert Path(plan.stages[0].row.location.file).is_relative_to(STORED)
    assert "built by another version of wavec" in caplog.text
