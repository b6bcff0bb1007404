import json

import pytest

import wavec
from wavec import pipeline
from wavec.cli import main
from wavec.remarks import METADATA_KEY, decode_remarks

SOURCE = """
import numpy as np
import wavec.lang as wl

@wl.kernel(grid=lambda: 1, inputs=lambda: {"x": np.ones((64, 64), np.float32)})
def symmetric(x: wl.Tensor[wl.f32, 2], n: wl.i32 = 3, TRANSPOSE: wl.Const = True):
    total = wl.load(x.tile(0, 0, (64, 64)))
    for _ in range(n):
        total = total + (total.T if TRANSPOSE else total)
    wl.store(x.tile(0, 0, (64, 64)), total)
"""


@pytest.fixture
def source(tmp_path):
    path = tmp_path / 'a "name"; é.py'
    path.write_text(SOURCE)
    return path


def test_a_cache_hit_and_a_code_object_explain_as_a_compile_does(source, capsys, monkeypatch):
    saved = source.with_name("saved.hsaco")
    assert main(["compile", str(source), "--explain", "-o", str(saved)]) == 0
    first = capsys.readouterr().out
    assert first.startswith(f"{source}:9:") and "layout change: f32[64, 64] passes through LDS" in first
    monkeypatch.delattr(pipeline, "compile_module")
    for again in source, saved:
        assert main(["compile", str(again), "--explain"]) == 0
        assert capsys.readouterr().out == first


def test_a_fast_kernel_has_no_remarks(source, capsys):
    assert main(["compile", str(source), "--explain", "-D", "TRANSPOSE=false"]) == 0
    assert capsys.readouterr().out == "symmetric takes no slow path.\n"


def test_a_profile_lists_spills_with_their_lines(source, capsys):
    command = ["profile", str(source), "-D", "TRANSPOSE=false", "-D", "max_vgprs=16"]
    assert main(command) == 0
    assert "slow paths" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    remarks = json.loads(capsys.readouterr().out)["stages"][0]["remarks"]
    assert {each["kind"] for each in remarks} == {"spill"}
    assert {each["line"] for each in remarks} <= set(range(6, 11))


def test_remarks_belong_to_one_compile(source):
    assert wavec.compile(source, target="gfx90a").binary.kernel.remarks
    assert not wavec.compile(source, target="gfx90a", TRANSPOSE=False).binary.kernel.remarks


@pytest.mark.parametrize("damaged", [7, "[1]", '[[["f"], "spill", ""]]', '[[["f", 1e999], "spill", ""]]'])
def test_damaged_remarks_are_ignored(damaged):
    assert decode_remarks({METADATA_KEY: damaged}) == ()
