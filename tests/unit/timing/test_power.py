"""From cycles to time: the launch cost, and the clock that the board's power allows."""

import pytest

from wavec.emulator.timing.parameters import HARDWARE
from wavec.profiler import launches
from wavec.selftest.microkernels import assembly, bind

GPU = HARDWARE["gfx950"]
NARROW = "v_mfma_f32_16x16x32_bf16 v[32:35], v[8:11], v[8:11], v[32:35]"
WIDE = "v_mfma_f32_32x32x16_bf16 v[32:47], v[8:11], v[8:11], v[32:47]"
READ = "ds_read_b128 v[4:7], v1"


def estimate(body, workgroups=GPU.compute_units):
    code = f"s_mov_b32 s7, 100; again: .rept 16; {body}; .endr; s_sub_u32 s7, s7, 1; s_cmp_lg_u32 s7, 0"
    text = assembly("gfx950", f"{code}; s_cbranch_scc1 again", stride=16)
    return launches.estimate([bind(text, 4, workgroups)])[0]


def test_one_busy_compute_unit_keeps_the_nominal_clock():
    result = estimate(f"{WIDE}; {READ}", workgroups=1)
    assert result.gigahertz == GPU.gigahertz
    assert result.microseconds == pytest.approx(GPU.calibration.launch_microseconds + result.cycles / 2400)


def test_a_throttled_launch_draws_the_boards_limit():
    result = estimate(f"{WIDE}; {READ}")
    assert result.gigahertz < GPU.gigahertz
    assert sum(result.microjoules.values()) / result.microseconds == pytest.approx(GPU.watts, rel=1e-3)
    running = result.microseconds - GPU.calibration.launch_microseconds
    assert running == pytest.approx(result.cycles / result.gigahertz / 1000, rel=1e-3)
    assert result.bound_microseconds == pytest.approx(1600 * 32 / 2400)


def test_work_that_hides_behind_mfmas_costs_time_but_no_cycles():
    plain, reading = estimate(WIDE), estimate(f"{WIDE}; {READ}")
    assert reading.cycles == pytest.approx(plain.cycles, rel=0.02)
    assert reading.microseconds > 1.05 * plain.microseconds
    assert reading.microjoules["lds"] > plain.microjoules["lds"] == 0


def test_wide_mfmas_take_more_energy_for_the_same_work():
    narrow, wide = (estimate(body, 1).microjoules["matrix"] for body in (f"{NARROW}; {NARROW}", WIDE))
    assert wide / narrow == pytest.approx(GPU.calibration.wide_mfma)
