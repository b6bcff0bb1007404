"""Workgroups that wait for one another, or draw from a counter, are profiled one at a time."""

import numpy as np
import pytest

from wavec.emulator.timing.spins import without_spins
from wavec.profiler import launches
from wavec.selftest.microkernels import assembly, bind

WORK = ".rept 50; v_add_f32 v2, v3, v3; .endr"
LOAD = "global_load_dword v2, v1, s[4:5] sc1; s_waitcnt vmcnt(0)"
SWAP = (
    "v_mov_b32 v4, 0; v_mov_b32 v5, 1; global_atomic_cmpswap v2, v1, v[4:5], s[4:5] sc0; s_waitcnt vmcnt(0)"
)
SCALAR = "s_load_dword s6, s[4:5], 0 glc"
SPINS = {
    "scalar": f"again: {SCALAR}; s_waitcnt lgkmcnt(0); s_cmp_eq_u32 s6, 0; s_cbranch_scc1 again",
    "test before the load": "s_mov_b32 s6, 0; again: s_waitcnt lgkmcnt(0); s_cmp_lg_u32 s6, 0; "
    f"s_cbranch_scc1 out; {SCALAR}; s_branch again; out: s_nop 0",
    "sleeping": f"again: s_sleep 1; {LOAD}; v_cmp_eq_u32 vcc, 0, v2; s_cbranch_vccnz again",
    "divergent": f"s_mov_b64 s[8:9], exec; again: {SWAP}; v_cmp_eq_u32 vcc, 1, v2; "
    "s_andn2_b64 exec, exec, vcc; s_cbranch_execnz again; s_mov_b64 exec, s[8:9]",
    "one lane, told through LDS": "again: v_cmp_eq_u32 vcc, 0, v0; s_and_saveexec_b64 s[8:9], vcc; "
    f"s_cbranch_execz told; {SWAP}; ds_write_b32 v1, v2; told: s_or_b64 exec, exec, s[8:9]; "
    "s_waitcnt lgkmcnt(0); s_barrier; ds_read_b32 v2, v1; s_waitcnt lgkmcnt(0); "
    "v_cmp_ne_u32 vcc, 1, v2; s_barrier; s_cbranch_vccnz again",
}
OTHER_LOOPS = {
    "counted": f"s_mov_b32 s6, 9; again: {LOAD}; s_sub_u32 s6, s6, 1; s_cbranch_scc0 again",
    "search": f"again: {LOAD}; v_add_u32 v1, 4, v1; v_cmp_ne_u32 vcc, 0, v2; s_cbranch_vccnz again",
    "linked list": f"again: {LOAD}; v_mov_b32 v1, v2; v_cmp_ne_u32 vcc, 0, v2; s_cbranch_vccnz again",
}


@pytest.mark.parametrize("spin", SPINS)
def test_a_flag_that_nobody_sets_is_taken_as_set(spin):
    (result,) = launches.estimate([bind(assembly("gfx942", f"{SPINS[spin]}; {WORK}"), 2, 3)])
    executions = np.bincount(result.samples.typical.instructions)
    assert executions.max() == 2 and (executions[-52:] == 2).all()


@pytest.mark.parametrize("loop", OTHER_LOOPS)
def test_other_loops_over_memory_are_left_alone(loop):
    kernel = bind(assembly("gfx942", OTHER_LOOPS[loop])).kernel
    assert without_spins(kernel) is kernel


def test_the_workgroup_that_draws_the_last_ticket_does_the_further_work():
    draw = "s_mov_b64 exec, 1; v_mov_b32 v2, 1; global_atomic_add v2, v1, v2, s[4:5] sc0; s_waitcnt vmcnt(0)"
    code = (
        f"{draw}; v_readfirstlane_b32 s6, v2; s_cmp_lg_u32 s6, 199; s_cbranch_scc1 out; {WORK}; out: s_nop 0"
    )
    samples = launches.sample(bind(assembly("gfx942", code), 1, 200))
    assert np.diff(samples.lengths).tolist() == [0] * 198 + [50]
    assert [len(stream.instructions) for stream in samples.streams.values()] == list(samples.streams)


def test_workgroups_share_the_tiles_of_a_work_queue():
    def cycles(tiles, workgroups):
        draw = "global_atomic_add v6, v1, v7, s[4:5] sc0; s_waitcnt vmcnt(0); v_readfirstlane_b32 s6, v6"
        work = f"global_store_dword v6, v2, s[4:5] offset:64; {WORK}"
        loop = f"again: {draw}; s_cmp_ge_u32 s6, {tiles}; s_cbranch_scc1 out; {work}; s_branch again"
        code = assembly("gfx942", f"s_mov_b64 exec, 1; v_mov_b32 v7, 1; {loop}; out: s_nop 0")
        return launches.estimate([bind(code, 1, workgroups)])[0].cycles

    assert cycles(2000, 100) == pytest.approx(cycles(20, 1), rel=0.05)
