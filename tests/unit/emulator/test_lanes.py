"""Instructions that move data between lanes or steer them, against values worked from the manuals."""

from functools import cache

import numpy as np
import pytest

from tests.unit.emulator.machine import SETTLE, build, opcodes_in, run

LANE = np.arange(64)
OLD = 999
ALL = "row_mask:0xf bank_mask:0xf"
LOW_HALF_OFF = "s_mov_b32 exec_lo, 0"
# v0 starts as OLD, v1 as the lane's number and v2 as 100 more. Each body leaves its result in v0.
CASES = {
    f"v_mov_b32_dpp v0, v1 quad_perm:[3,2,0,0] {ALL}": LANE // 4 * 4 + np.tile([3, 2, 0, 0], 16),
    f"v_mov_b32_dpp v0, v1 row_shl:3 {ALL}": np.where(LANE % 16 < 13, LANE + 3, OLD),
    f"v_mov_b32_dpp v0, v1 row_shr:3 {ALL} bound_ctrl:1": np.where(LANE % 16 >= 3, LANE - 3, 0),
    f"v_mov_b32_dpp v0, v1 row_ror:1 {ALL}": np.roll(LANE.reshape(4, 16), 1, axis=1).ravel(),
    f"v_mov_b32_dpp v0, v1 row_mirror {ALL}": LANE.reshape(4, 16)[:, ::-1].ravel(),
    f"v_mov_b32_dpp v0, v1 row_half_mirror {ALL}": LANE.reshape(8, 8)[:, ::-1].ravel(),
    f"v_mov_b32_dpp v0, v1 row_newbcast:5 {ALL}": np.repeat([5, 21, 37, 53], 16),
    f"v_mov_b32_dpp v0, v1 wave_ror:1 {ALL}": np.roll(LANE, 1),
    f"v_mov_b32_dpp v0, v1 wave_shl:1 {ALL}": np.append(LANE[1:], OLD),
    "v_mov_b32_dpp v0, v1 row_bcast:15 row_mask:0xa bank_mask:0xf": np.repeat([OLD, 15, OLD, 47], 16),
    "v_mov_b32_dpp v0, v1 row_bcast:31 row_mask:0xc bank_mask:0xf": np.repeat([OLD, 31], 32),
    "v_add_u32_dpp v0, v1, v2 row_mirror row_mask:0x1 bank_mask:0x2": np.where(LANE // 4 == 1, 115, OLD),
    f"{LOW_HALF_OFF}; v_mov_b32_dpp v0, v1 wave_shr:1 {ALL}": np.where(LANE > 32, LANE - 1, OLD),
    "v_permlane32_swap_b32 v1, v2; v_mov_b32 v0, v1": np.append(LANE[:32], 100 + LANE[:32]),
    "v_permlane32_swap_b32 v1, v2; v_mov_b32 v0, v2": np.append(LANE[32:], 100 + LANE[32:]),
    "v_permlane16_swap_b32 v1, v2; v_mov_b32 v0, v1": np.repeat([0, 100, 32, 132], 16) + LANE % 16,
    "v_permlane16_swap_b32 v1, v2; v_mov_b32 v0, v2": np.repeat([16, 116, 48, 148], 16) + LANE % 16,
    "ds_swizzle_b32 v0, v1 offset:swizzle(SWAP,16)": LANE ^ 16,
    "ds_swizzle_b32 v0, v1 offset:swizzle(BROADCAST,8,3)": LANE // 8 * 8 + 3,
    "ds_swizzle_b32 v0, v1 offset:swizzle(QUAD_PERM,1,1,2,0)": LANE // 4 * 4 + np.tile([1, 1, 2, 0], 16),
    "ds_swizzle_b32 v0, v1 offset:0xc020": np.roll(LANE.reshape(2, 32), -1, axis=1).ravel(),
    "ds_bpermute_b32 v0, v71, v2 offset:8": 100 + (LANE + 2) % 64,
    "ds_permute_b32 v0, v71, v2 offset:8": 100 + (LANE - 2) % 64,
    f"{LOW_HALF_OFF}; ds_bpermute_b32 v0, v71, v2 offset:128": np.repeat([OLD, 0], 32),
    "v_readlane_b32 s0, v2, 7; s_nop 1; v_mov_b32 v0, s0": 107,
    f"{LOW_HALF_OFF}; v_readfirstlane_b32 s0, v2; s_mov_b64 exec, -1; s_nop 0; v_mov_b32 v0, s0": 132,
    f"{LOW_HALF_OFF}; v_writelane_b32 v0, 5, 3": np.where(LANE == 3, 5, OLD),
    "v_mbcnt_lo_u32_b32 v0, 5, 0; v_mbcnt_hi_u32_b32 v0, 1, v0": (LANE > 0) * 1 + (LANE > 2) + (LANE > 32),
    "v_swap_b32 v0, v1": LANE,
    "v_accvgpr_write_b32 a1, v2; v_accvgpr_mov_b32 a0, a1; v_accvgpr_read_b32 v0, a0": 100 + LANE,
    "v_accvgpr_write_b32 a3, v2; v_mov_b32 v0, v83": 100 + LANE,  # one file, split at accum_offset
    "s_set_gpr_idx_on 1, gpr_idx(SRC0); v_mov_b32 v0, v1; s_set_gpr_idx_off": 100 + LANE,
    "s_set_gpr_idx_on 2, gpr_idx(DST); v_mov_b32 v0, v1; s_set_gpr_idx_off; v_add_u32 v0, v0, v2": OLD + LANE,
    "v_cmpx_gt_u32 vcc, 5, v1; v_mov_b32 v0, 1": np.where(LANE < 5, 1, OLD),
    "v_cmp_gt_u32 vcc, 5, v1; s_and_saveexec_b64 s[0:1], vcc"
    "; s_xor_b64 exec, exec, s[0:1]; v_mov_b32 v0, 1": (np.where(LANE < 5, OLD, 1)),
    "s_mov_b64 exec, 0; s_cbranch_execz 2; v_writelane_b32 v0, 0, 0": OLD,
    "s_cbranch_execnz 1; v_mov_b32 v0, 1": OLD,
    "s_cbranch_execz 1; v_mov_b32 v0, 1": 1,
    "s_cmp_eq_u32 0, 0; s_cbranch_scc1 1; v_mov_b32 v0, 1; s_cbranch_scc0 1; v_add_u32 v0, 1, v0": OLD + 1,
    "s_mov_b64 vcc, 0; s_cbranch_vccz 1; v_mov_b32 v0, 1; s_cbranch_vccnz 1; v_add_u32 v0, 1, v0": OLD + 1,
    "s_getpc_b64 s[0:1]; s_add_u32 s0, s0, 16; s_addc_u32 s1, s1, 0; s_setpc_b64 s[0:1]"
    "; v_mov_b32 v0, 1": OLD,
    "s_branch 1; s_trap 2; s_sleep 1; s_setprio 1; s_barrier": OLD,
    f"ds_write_b32 v71, v2; s_mov_b32 m0, 4; s_nop 0; ds_read_addtid_b32 v0 offset:4; {SETTLE}"
    "; v_cmp_gt_u32 vcc, 62, v1; s_nop 1; v_cndmask_b32 v0, 0, v0, vcc": np.where(LANE < 62, 102 + LANE, 0),
}


@cache
def kernels():
    return dict(zip(CASES, build(CASES), strict=True))


@pytest.mark.parametrize("body", CASES)
def test_worked_lanes(body):
    np.testing.assert_array_equal(run(kernels()[body], v={0: OLD, 1: LANE, 2: 100 + LANE}).v[0], CASES[body])


def worked_opcodes():
    return opcodes_in(CASES)
