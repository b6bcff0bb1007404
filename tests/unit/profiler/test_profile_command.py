"""`wavec profile`, as text, as JSON and as a page in a real browser."""

import json
import shutil

import numpy as np
import pytest

from wavec.cli import main
from wavec.selftest.microkernels import assembly

HOSTILE = """</script><img src=x onerror="window.broken=1"> /*DATA*/ &amp; \x1b[2J"""
SOURCE = f"def kernel():\n    tile = lds[lane * 32]  # {HOSTILE}\n    total += tile @ tile\n"
CODE = """
.file 1 "{source}"
s_mov_b32 s6, 400
again:
.loc 1 2
ds_read_b32 v2, v1
s_waitcnt lgkmcnt(0)
.loc 1 3
v_mfma_f32_16x16x16_bf16 v[32:35], v[2:3], v[2:3], v[32:35]
s_sub_u32 s6, s6, 1
s_cmp_lg_u32 s6, 0
s_cbranch_scc1 again
"""


@pytest.fixture
def command(tmp_path):
    def make(source="source.py"):
        (tmp_path / source).write_text(SOURCE)
        kernel = tmp_path / "<b>kernel.s"
        kernel.write_text(assembly("gfx942", CODE.format(source=tmp_path / source), stride=128))
        np.save(tmp_path / "data.npy", np.zeros(64, np.uint8))
        return ["profile", str(kernel), str(tmp_path / "data.npy"), "--grid", "608", "--block", "256"]

    return make


def test_json_blames_the_conflicting_read_and_its_line(command, capsys):
    assert main([*command(), "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    a_workgroup = 4 * 400 * 62
    assert profile["lds_conflict_cycles"] == 2 * a_workgroup
    assert profile["bound_cycles"] == 2 * 400 * 16 < 2 * 4 * 400 * 64 <= profile["cycles"]
    (stage,) = profile["stages"]
    assert [(line["line"], line["lds_conflict_cycles"]) for line in stage["lines"]] == [
        (2, a_workgroup),
        (3, 0),
    ]
    assert max(stage["stalls"], key=stage["stalls"].get) == "lds_wait"
    assert max(stage["pipes"], key=stage["pipes"].get) == "lds"
    loop = stage["main_loop"]
    assert (loop["iterations"], loop["lds_conflict_cycles"]) == (400, 62)
    assert {name: n for name, n in loop["counts"].items() if n} == {
        "mfma": 1,
        "lds": 1,
        "salu": 3,
        "waits": 1,
    }


def test_text_says_modelled_and_sends_no_escapes(command, capsys):
    assert main([*command(), "--listing"]) == 0
    text = capsys.readouterr().out
    assert "modelled cycles" in text and "limited by the grid" in text and "source.py:2" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(("target", "words"), [("gfx942", "median error is"), ("gfx90a", "unvalidated")])
def test_every_form_gives_the_time_with_its_error(target, words, tmp_path, capsys):
    (tmp_path / "kernel.s").write_text(assembly(target, "v_add_f32 v2, v3, v3"))
    np.save(tmp_path / "data.npy", np.zeros(64, np.uint8))
    command = [
        "profile",
        str(tmp_path / "kernel.s"),
        str(tmp_path / "data.npy"),
        "--grid",
        "1",
        "--block",
        "64",
    ]
    assert main([*command, "--json", "--html", str(tmp_path / "page.html")]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert profile["microseconds"] > profile["bound_microseconds"]
    assert (profile["error"] is None) == (target == "gfx90a")
    assert sum(profile["stages"][0]["energy"].values()) == pytest.approx(1, abs=1e-3)
    assert main(command) == 0
    text = capsys.readouterr().out
    assert f"{profile['microseconds']:.1f} modelled µs" in text and "GHz" in text
    assert words in text and words in (tmp_path / "page.html").read_text()


def test_a_line_table_cannot_pull_other_files_into_a_report(command, capsys, tmp_path):
    page = tmp_path / "page.html"
    assert main([*command("private.key"), "--json", "--html", str(page)]) == 0
    assert "tile @ tile" not in capsys.readouterr().out + page.read_text()


@pytest.mark.parametrize(("options", "status"), [(["--latency-scale", "nan"], 2), (["--grid", "0"], 1)])
def test_bad_calls_get_a_message(command, capsys, options, status):
    assert main([*command(), *options]) == status
    assert "error" in capsys.readouterr().err


def test_the_page_works_in_a_browser_and_keeps_text_as_text(command, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    path = tmp_path / "page.html"
    assert main([*command(), "--html", str(path)]) == 0
    with playwright.sync_playwright() as driver:
        page, errors, requests = driver.chromium.launch(executable_path=chromium).new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())

        assert page.locator("img, b").count() == 0 and page.evaluate("window.broken") is None
        assert "modelled µs" in page.text_content("#total") and "matrix" in page.text_content("#energy")
        assert HOSTILE in page.text_content("#source")
        assert "ds_read_b32 v2, v1" in page.text_content("#conflicts")
        page.get_by_text("lds[lane * 32]").click()
        chosen = page.locator("#assembly .chosen td:last-child").all_text_contents()
        assert chosen == ["ds_read_b32 v2, v1", "s_waitcnt lgkmcnt(0)"]

        page.get_by_role("button", name="start").click()
        page.hover("#timeline", position={"x": 600, "y": 22})
        assert "v_mfma" in page.text_content("#pointed")
        colours = """canvas => new Set(new Uint32Array(
            canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""
        assert all(page.locator(canvas).evaluate(colours) > 4 for canvas in ("#timeline", "#pressure"))
    assert (errors, requests) == ([], [path.as_uri()])
