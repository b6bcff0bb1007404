"""From one compute unit to a whole launch: occupancy, sampling, scheduling and the caches."""

import numpy as np
import pytest

import wavec
from wavec import samples
from wavec.emulator.timing.parameters import HARDWARE
from wavec.profiler import launches
from wavec.selftest.microkernels import assembly, bind

MFMA = "v_mfma_f32_32x32x16_bf16 v[32:47], v[8:11], v[8:11], v[32:47]"
GPU = HARDWARE["gfx950"]
UNITS = GPU.compute_units
WHOLE_LDS = 160 << 10


def loop(body, count="s6"):
    return (
        f"s_mov_b32 s7, {count}; again: {body}; s_sub_u32 s7, s7, 1; s_cmp_lg_u32 s7, 0; s_cbranch_scc1 again"
    )


def estimate(code, workgroups, waves=4, data_bytes=1 << 20, **resources):
    return launches.estimate([bind(assembly("gfx950", code, **resources), waves, workgroups, data_bytes)])[0]


def stream(tile, access="global_load_dwordx4 v[4:7], v1, s[4:5]"):
    """Each workgroup goes through the 256 KiB whose number `tile` puts in s6."""
    start = f"{tile}; s_lshl_b32 s6, s6, 18; v_lshl_add_u32 v1, v0, 4, s6"
    code = f"{start}; " + loop(f"{access}; v_add_u32 v1, 4096, v1", count=64)
    return estimate(code, 2 * UNITS, data_bytes=2 * UNITS << 18, lds=WHOLE_LDS)


@pytest.mark.parametrize(
    ("resources", "workgroups", "resident", "limit"),
    [
        ({"lds": 0, "vgprs": 256}, 4096, 2, "vector registers"),
        ({"lds": 0, "vgprs": 168}, 4096, 3, "vector registers"),
        ({"lds": 65536}, 4096, 2, "LDS"),
        ({"lds": 0}, 4096, 8, "wave slots and vector registers"),
        ({"lds": 0}, 300, 2, "the grid"),
    ],
)
def test_occupancy_and_its_limit(resources, workgroups, resident, limit):
    fit = estimate("s_nop 0", workgroups, **resources).samples.occupancy
    assert (fit.workgroups, fit.limit) == (resident, limit)


def test_a_workgroup_that_cannot_fit_is_refused():
    with pytest.raises(wavec.LaunchError, match="registers"):
        estimate("s_nop 0", 1, waves=16, vgprs=256)


def test_a_partial_round_costs_a_whole_one():
    code = loop(f"{MFMA}; {MFMA}", count=100)
    one, also_one, two, many = (estimate(code, n, lds=WHOLE_LDS) for n in (1, UNITS, UNITS + 1, 4000 * UNITS))
    assert one.cycles == also_one.cycles
    further = one.cycles + GPU.turnover
    assert (two.cycles, many.cycles) == pytest.approx((one.cycles + further, 4000 * further), rel=0.01)
    assert many.matrix_bound == 4000 * 200 * 32 < many.cycles


@pytest.mark.parametrize(("shift", "rounds"), [(3, 4.5), (0, 8)])
def test_unequal_workgroups_are_scheduled_chiplet_by_chiplet(shift, rounds):
    """Lengths of 1 to 8 units even out, unless every eighth workgroup is a long one."""
    length = f"s_lshr_b32 s6, s2, {shift}; s_and_b32 s6, s6, 7; s_add_u32 s6, s6, 1; s_mul_i32 s6, s6, 50"
    body = "; ".join([MFMA] * 4)
    unit = estimate(loop(body, count=400), 1).cycles / 8
    result = estimate(f"{length}; {loop(body)}", 64 * UNITS, lds=WHOLE_LDS)
    assert result.cycles == pytest.approx(64 * (rounds * unit + GPU.turnover), rel=0.04)
    assert result.matrix_bound == pytest.approx(64 * 4.5 * 50 * 4 * 32)


def test_a_length_that_passes_through_lanes_and_lds_is_found():
    divergent = (
        "v_cmp_gt_u32 vcc, 1, v0; s_and_saveexec_b64 s[8:9], vcc; v_mov_b32 v2, 0; s_mov_b64 exec, s[8:9]"
    )
    through_lds = "v_lshlrev_b32 v3, 2, v0; ds_write_b32 v3, v2; s_waitcnt lgkmcnt(0); s_barrier"
    back = "v_mov_b32 v3, 400; ds_read_b32 v4, v3; s_waitcnt lgkmcnt(0); v_readfirstlane_b32 s6, v4"
    code = f"v_add_u32 v2, s2, 1; {divergent}; {through_lds}; {back}; {loop(MFMA)}"
    assert np.diff(estimate(code, 5).samples.lengths).tolist() == [16] * 4  # four waves go round once more


@pytest.mark.parametrize(
    "access", ["global_load_dwordx4 v[4:7], v1, s[4:5]", "global_store_dwordx4 v1, v[4:7], s[4:5]"]
)
def test_a_stream_runs_at_the_sustained_rate_of_hbm(access):
    result = stream("s_mov_b32 s6, s2", access)
    assert result.memory_bound == pytest.approx((2 * UNITS << 18) / 8e12 * 2.4e9, rel=0.002)
    sustained = result.memory_bound / GPU.calibration.hbm_efficiency
    assert sustained <= result.cycles <= 1.1 * sustained


def test_only_workgroups_on_one_chiplet_share_its_l2():
    together, apart = stream("s_and_b32 s6, s2, 7"), stream("s_lshr_b32 s6, s2, 3")
    assert together.samples.reuse.fabric_bytes == pytest.approx(16 << 18, rel=0.01)
    assert apart.samples.reuse.fabric_bytes == pytest.approx(2 * UNITS << 18, rel=0.01)
    assert 2 * together.cycles < apart.cycles


def test_atomics_have_a_throughput_of_their_own():
    code = "v_lshlrev_b32 v1, 2, v0; " + loop("global_atomic_add_f32 v1, v2, s[4:5]", 400)
    result = estimate(code, UNITS)
    bytes_a_cycle = GPU.per_cycle(GPU.hbm_terabytes * GPU.calibration.atomic_efficiency)
    assert result.cycles == pytest.approx(400 * 1024 * UNITS / bytes_a_cycle, rel=0.01)


def test_large_samples_are_random_writable_and_private():
    array = samples.normal((1 << 28,), np.float32)
    period = 1021 * 1024
    assert array[-period:].std() == pytest.approx(1, abs=0.01)
    array[0] = 99
    assert array[period] != 99
    assert samples.integers((3, 1 << 22), np.uint8, 5, 7)[2].max() == 6


def test_a_wave_too_long_to_trace_is_refused():
    with pytest.raises(wavec.LaunchError, match="smaller problem"):
        estimate(loop(MFMA, count=1_100_000), 1)


def test_the_figures_do_not_depend_on_where_the_host_put_the_arrays():
    assert len({stream("s_and_b32 s6, s2, 63").cycles for _ in range(3)}) == 1


def test_loads_that_hit_l1_still_pay_for_the_misses_of_their_instruction():
    """All four waves load the same lines, and only the first of them misses."""
    start = "s_lshl_b32 s6, s2, 18; v_add_u32 v1, s6, v1"
    code = f"{start}; " + loop("global_load_dwordx4 v[4:7], v1, s[4:5]; v_add_u32 v1, 1024, v1", count=256)
    result = estimate(code, UNITS, data_bytes=UNITS << 18, stride=16)
    assert result.run.moved["hbm"] == pytest.approx(1 << 18, rel=0.005)
    assert result.cycles >= result.memory_bound
