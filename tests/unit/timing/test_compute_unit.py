"""The model of one compute unit, on kernels whose timing can be worked by hand."""

import pytest

from wavec.emulator.decode import decode_kernel
from wavec.emulator.timing import gpu
from wavec.emulator.timing.compute_unit import Cause
from wavec.emulator.timing.costs import tabulate
from wavec.emulator.timing.parameters import HARDWARE
from wavec.profiler import launches
from wavec.selftest.microkernels import FACTS, assembly, bind

ADDS = ".rept 100; v_add_f32 v2, v3, v3; .endr"


def estimate(code, target="gfx942", waves=1, stride=0):
    return launches.estimate([bind(assembly(target, code, stride), waves)])[0]


@pytest.mark.parametrize("fact", FACTS, ids=lambda fact: f"{fact.target} {fact.name}")
def test_microkernels_reproduce_published_timings(fact):
    assert fact.published <= fact.modelled() <= fact.published + fact.slack


def test_waves_on_one_simd_share_its_vector_alu():
    assert estimate(ADDS, waves=4).cycles == estimate(ADDS).cycles
    assert estimate(ADDS, waves=8).cycles - estimate(ADDS).cycles == pytest.approx(400, abs=12)


def test_scalar_work_of_one_wave_hides_behind_vector_work_of_another():
    code = f"{ADDS}; .rept 100; s_add_u32 s6, s6, 1; .endr"
    assert estimate(code, waves=8).cycles - estimate(code).cycles == pytest.approx(400, abs=12)


@pytest.mark.parametrize(("priority", "first"), [(0, 0), (1, 4)])
def test_priority_beats_age(priority, first):
    late_waves = f"v_readfirstlane_b32 s6, v0; s_cmp_lt_u32 s6, 256; s_cbranch_scc1 go; s_setprio {priority}"
    result = estimate(f"{late_waves}; go: s_barrier; {ADDS}", waves=8)
    ends = result.run.issue_times[0][result.samples.typical.instruction_starts[1:] - 1]
    assert ends[4 - first] - ends[first] == 400


def test_a_barrier_holds_the_early_wave():
    slow_wave = f"v_readfirstlane_b32 s6, v0; s_cmp_eq_u32 s6, 0; s_cbranch_scc1 meet; {ADDS}"
    spent = estimate(f"{slow_wave}; meet: s_barrier", waves=2).run.spent
    assert spent[:, Cause.BARRIER].sum() == 4 + 400 - 32  # the early wave paid for a taken branch


def test_a_counted_wait_leaves_the_newest_load_under_way():
    loads = f"global_load_dword v2, v1, s[4:5]; {ADDS}; global_load_dword v4, v1, s[4:5] offset:2048"
    counted, drained = (estimate(f"{loads}; s_waitcnt vmcnt({n}); {ADDS}").cycles for n in (1, 0))
    assert drained - counted == 404  # the second load was issued that much later


def test_every_cycle_of_a_wave_has_a_cause():
    result = estimate(f"ds_read_b32 v2, v1; s_waitcnt lgkmcnt(0); s_nop 3; s_barrier; {ADDS}")
    assert result.run.spent.sum() == result.cycles
    assert result.run.spent[:, Cause.NOP].sum() == 16


@pytest.mark.parametrize(
    ("target", "access", "stride", "conflicts"),
    [
        ("gfx942", "ds_read_b32 v2, v1", 0, 0),  # a broadcast
        ("gfx942", "ds_read_u8 v2, v1", 1, 0),
        ("gfx942", "ds_read_b32 v2, v1", 8, 2),
        ("gfx950", "ds_read_b32 v2, v1", 8, 1),
        ("gfx950", "ds_write_b32 v1, v2", 8, 2),
        ("gfx942", "ds_read2_b32 v[2:3], v1 offset1:1", 8, 4),
        ("gfx942", "ds_read_b128 v[4:7], v1", 128, 56),
        ("gfx950", "ds_read_b128 v[4:7], v1", 128, 28),
        ("gfx950", "ds_read_b128 v[4:7], v1", 144, 0),
    ],
)
def test_bank_conflicts_follow_the_addresses(target, access, stride, conflicts):
    assert estimate(access, target, stride=stride).samples.typical.accesses["conflicts"].sum() == conflicts


def test_wide_reads_are_served_in_the_measured_groups():
    # Lanes 0-3 share a phase with lanes 20-23, and not with their neighbours 4-7.
    def conflicts(lanes):
        code = f"v_and_b32 v1, 48, v1; v_lshl_add_u32 v1, v0, 7, v1; s_mov_b64 exec, {lanes}"
        return estimate(f"{code}; ds_read_b128 v[4:7], v1", stride=16).samples.typical.accesses["conflicts"]

    assert conflicts(0x0000FF).sum() == 0
    assert conflicts(0xF0000F).sum() == 1


@pytest.mark.parametrize(("stride", "lines"), [(0, 1), (16, 8), (64, 32), (136, 68)])
def test_lanes_coalesce_into_lines(stride, lines):
    stream = estimate("global_load_dwordx4 v[4:7], v1, s[4:5]", stride=stride).samples.typical
    assert len(stream.lines) == lines


def test_the_latency_scale_changes_waits_alone():
    samples = estimate(f"global_load_dword v2, v1, s[4:5]; s_waitcnt vmcnt(0); {ADDS}").samples
    assert gpu.estimate(samples, 1.5).cycles - gpu.estimate(samples).cycles == pytest.approx(400 + 24, abs=4)


@pytest.mark.parametrize(
    ("target", "instruction", "cycles"),
    [
        ("gfx90a", "v_mfma_f32_32x32x1f32 a[0:31], v0, v0, 0", 64),
        ("gfx90a", "v_mfma_f32_16x16x8bf16 a[0:3], v0, v0, 0", 32),
        ("gfx90a", "v_mfma_f32_4x4x4f16 a[0:3], v[0:1], v[0:1], 0", 8),
        ("gfx90a", "v_mfma_i32_32x32x8i8 a[0:15], v0, v0, 0", 64),
        ("gfx942", "v_mfma_f32_32x32x4_2b_f16 a[0:31], v[0:1], v[0:1], 0", 64),
        ("gfx942", "v_mfma_f32_16x16x4_f32 a[0:3], v0, v0, 0", 32),
        ("gfx942", "v_mfma_f32_32x32x16_bf8_fp8 a[0:15], v[0:1], v[0:1], 0", 32),
        ("gfx950", "v_mfma_f32_32x32x8_f16 a[0:15], v[0:1], v[0:1], 0", 32),
        ("gfx950", "v_mfma_f32_32x32x4_2b_f16 a[0:31], v[0:1], v[0:1], 0", 64),
        ("gfx950", "v_mfma_f64_16x16x4_f64 a[0:7], v[0:1], v[0:1], 0", 64),
        ("gfx950", "v_mfma_f64_4x4x4_4b_f64 a[0:1], v[0:1], v[0:1], 0", 32),
        ("gfx950", "v_mfma_i32_16x16x64_i8 a[0:3], v[0:3], v[0:3], 0", 16),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4 a[0:3], v[0:3], v[0:7], 0 cbsz:4", 32),
    ],
)
def test_mfma_cycles_are_the_manuals(target, instruction, cycles):
    program = decode_kernel(bind(assembly(target, instruction, vgprs=128)).kernel)
    assert tabulate(program, HARDWARE[target])["matrix_cycles"].max() == cycles


@pytest.mark.parametrize(
    ("opcode", "scales", "cycles"), [("scale_", ", v2, v2 op_sel_hi:[0,0,0]", 32), ("", "", 16)]
)
def test_lds_reads_beside_another_waves_scaled_mfmas_run_at_half_their_rate(opcode, scales, cycles):
    """As in AMD's Gluon tutorial: the two SIMDs of a pair contend for the one free turn of each MFMA."""
    mfma = f"v_mfma_{opcode}f32_16x16x128_f8f6f4 v[32:35], v[8:11], v[8:11], v[32:35]{scales} cbsz:4 blgp:4"
    roles = "v_readfirstlane_b32 s6, v0; s_cmp_lt_u32 s6, 256; s_cbranch_scc1 read"
    reads = "read: s_barrier; .rept 64; ds_read_b128 v[4:7], v1; .endr"
    result = estimate(f"{roles}; s_barrier; .rept 200; {mfma}; .endr; s_endpgm; {reads}", "gfx950", 8, 16)
    ends = result.samples.typical.instruction_starts[1:5]
    last_reads, barrier = result.run.issue_times[0][ends - 3], result.run.issue_times[0][ends[0] - 67]
    assert (last_reads.max() - barrier) / 64 == pytest.approx(cycles, rel=0.1)
