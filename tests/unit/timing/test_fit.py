"""The command that fits the model, on timings that are made up from known numbers."""

from dataclasses import replace

import pytest

from benchmarks import figures, validate_model
from benchmarks.cases import Case
from benchmarks.silicon import fit, modelled, points, validation
from wavec.selftest.microkernels import assembly, bind


def test_the_fit_finds_the_numbers_that_made_the_timings(tmp_path, monkeypatch):
    for module in figures, modelled:
        monkeypatch.setattr(module, "CACHE", tmp_path)

    def point(count):
        code = f"s_mov_b32 s7, {count}; again: s_sub_u32 s7, s7, 1; s_cmp_lg_u32 s7, 0; s_cbranch_scc1 again"
        case = Case([bind(assembly("gfx950", code, lds=160 << 10), 1, 256 * (1 + count % 7))], dict)
        return points.Point("loops", "gfx950", str(count), "", 1.0, lambda: case, ())

    start = [point(count) for count in range(10, 200, 13)]
    true = fit.fit(start) | {"launch_microseconds": 5.0, "turnover_microseconds": 0.4}
    hardware = fit.calibrated("gfx950", true)
    found = fit.fit([replace(each, microseconds=modelled.microseconds(each, hardware)) for each in start])
    assert found["launch_microseconds"] == pytest.approx(5.0, rel=0.03)
    assert found["turnover_microseconds"] == pytest.approx(0.4, rel=0.1)


def test_the_split_goes_by_the_shape_alone(tmp_path):
    rows = (
        f"| {batch} | 8 | 8 | 1024 | 1024 | 128 | 1 | 100 | 200.5 | 3 | 4 | 5 | 6 |" for batch in range(1, 41)
    )
    (tmp_path / "op_tests/cpp/mha").mkdir(parents=True)
    (tmp_path / "op_tests/cpp/mha/README.md").write_text("\n".join(["| batch | heads |", *rows]))
    found = points.aiter_attention(tmp_path)
    assert found[0].microseconds == pytest.approx(2 * 8 * 1024**2 * 128 / 100e6)
    held_out, seen = ({p.shape for p in found if p.is_held_out == side} for side in (True, False))
    assert len(found) == 240 and not held_out & seen and 12 <= len(held_out) <= 28
    assert {len(places) for places in points.pairs(found).values()} == {40}
    assert validation.errors({p: 1.1 * p.microseconds for p in found}) == pytest.approx((0.1, 0.1))


def test_a_folder_that_is_no_checkout_gets_a_message(tmp_path, capsys):
    with pytest.raises(SystemExit):
        validate_model.main(["--aiter", str(tmp_path)])
    assert "not a checkout of AITER" in capsys.readouterr().err
