"""`with wavec.profile()`."""

import numpy as np
import pytest

import wavec
import wavec.lang as wl


@wl.kernel(waves=1)
def double(x: wl.Tensor[wl.f32, 1]):
    window = x.tile(wl.workgroup(0) * 64, (64,))
    wl.store(window, wl.load(window) * 2)


@pytest.fixture(scope="module")
def program():
    return wavec.compile(double, target="gfx942")


@pytest.mark.parametrize(("run", "expected"), [(False, 1), (True, 4)])
def test_arrays_change_only_as_running_changes_them(program, run, expected):
    x = np.ones(1 << 17, np.float32)
    with wavec.profile(run=run) as launches:
        program.launch(x, grid=len(x) // 64)
        program.launch(x, grid=0)
        program.launch(x, grid=len(x) // 64)
    assert (x == expected).all()
    assert [launch.name for launch in launches] == ["double"] * 2


def test_a_launch_gives_its_figures_its_report_and_its_page(program, tmp_path):
    with wavec.profile() as outer:
        program.launch(np.ones(64, np.float32), grid=1)
        with wavec.profile() as inner:
            program.launch(np.ones(1 << 20, np.float32), grid=1 << 14)
    small, large = outer
    assert inner == [large]
    assert 0 < small.cycles < large.cycles and 0 < small.microseconds < large.microseconds
    assert "double on gfx942" in str(large) and f"{large.cycles:,}" in str(large)
    large.write_html(tmp_path / "page.html")
    assert "wl.store(window" in (tmp_path / "page.html").read_text()


def test_an_op_is_modelled_on_each_call_and_computed_again_afterwards():
    x = np.full((8, 256), 3, np.float32)
    with wavec.profile("gfx942") as launches:
        for _ in range(2):
            wavec.ops.rms_norm(x, [256], x[0])
    assert [launch.profile.target for launch in launches] == ["gfx942"] * 2
    np.testing.assert_allclose(wavec.ops.rms_norm(x, [256], x[0]), 3, rtol=1e-5)
