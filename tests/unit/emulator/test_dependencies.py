"""Missing waits and wait states. A run and the static check must agree on each."""

from functools import cache

import pytest

import wavec
from tests.unit.emulator.machine import build, run
from wavec.emulator.settings import KernelWarning
from wavec.emulator.static import check_kernel, review_kernel
from wavec.targets import TARGET_NAMES

LOAD, LOAD_OTHER = (f"global_load_dword v{n}, v71, s[20:21]" for n in (0, 1))
READ, READ_OTHER = (f"ds_read_b32 v{n}, v71" for n in (0, 1))
USE = "v_mov_b32 v9, v0"
FLAT = "v_mov_b32 v2, s20; v_mov_b32 v3, s21; flat_load_dword v0, v[2:3]"
SCALAR = "s_load_dword s0, s[20:21], 0; s_load_dword s1, s[20:21], 4"
# Whether each lacks a wait.
WAITS = {
    f"{LOAD}; {USE}": True,
    f"{LOAD}; v_mov_b32 v0, 0": True,
    f"{LOAD}; s_waitcnt lgkmcnt(0); {USE}": True,
    f"{LOAD}; {LOAD_OTHER}; s_waitcnt vmcnt(1); {USE}": False,
    f"{LOAD_OTHER}; {LOAD}; s_waitcnt vmcnt(1); {USE}": True,
    f"{LOAD}; global_store_dword v71, v1, s[20:21]; s_waitcnt vmcnt(1); {USE}": False,
    f"{LOAD}; {LOAD}": False,
    f"{LOAD}; {READ}": True,
    f"{LOAD}; ds_write_b32 v71, v0": True,
    f"{READ}; {READ_OTHER}; s_waitcnt lgkmcnt(1); {USE}": False,
    f"{READ}; {SCALAR}; s_waitcnt lgkmcnt(1); {USE}": True,
    f"{READ}; {f'{READ_OTHER};' * 14} {USE}": True,
    f"{READ}; {f'{READ_OTHER};' * 15} {USE}": False,  # the counter cannot hold 16
    f"{LOAD}; s_setvskip 1, 0; {LOAD_OTHER}; s_setvskip 0, 0; s_waitcnt vmcnt(1); {USE}": True,
    f"{SCALAR}; s_waitcnt lgkmcnt(1); s_mov_b32 s2, s0": True,
    f"{SCALAR}; s_load_dword s0, s[20:21], 8": True,
    f"{SCALAR}; s_waitcnt lgkmcnt(0); v_mov_b32 v0, s0": False,
    f"{FLAT}; s_waitcnt vmcnt(0); {USE}": True,
    f"{FLAT}; {LOAD_OTHER}; s_waitcnt vmcnt(1) lgkmcnt(0); {USE}": True,
    f"{FLAT}; s_waitcnt vmcnt(0); s_waitcnt lgkmcnt(0); {USE}": False,
    f"s_mov_b32 s0, 1; 1: {USE}; {LOAD}; s_sub_u32 s0, s0, 1; s_cbranch_scc0 1b": True,
}

MFMA = "MFMA v[0:3], v[8:9], v[10:11], v[4:7]"
STORE = "buffer_store_dwordx4 v[0:3], v71, s[24:27], {} offen"
# The wait states between two instructions on gfx90a, gfx942 and gfx950; None where one does not exist.
WAIT_STATES = {
    (MFMA, "v_mov_b32 v20, v0"): (11, 7, 8),
    (MFMA, "v_mov_b32 v3, 0"): (11, 7, 8),
    (MFMA, "ds_write_b32 v71, v1"): (11, 7, 8),
    (MFMA, "MFMA v[20:23], v[0:1], v[10:11], 0"): (11, 7, 8),
    (MFMA, "MFMA v[0:3], v[8:9], v[10:11], v[0:3]"): (0, 0, 0),
    (MFMA, "MFMA v[20:23], v[8:9], v[10:11], v[2:5]"): (8, 5, 6),
    (MFMA, "v_mfma_f32_16x16x16bf16_1k v[0:3], v[8:9], v[10:11], v[0:3]"): (8, 5, 6),
    (MFMA, "v_mov_b32 v4, 0"): (7, 3, 3),
    ("v_mfma_f32_32x32x2f32 v[0:15], v20, v21, 0", "v_mov_b32 v20, v15"): (19, 18, 18),
    ("v_mfma_f32_4x4x4f16 v[0:3], v[8:9], v[8:9], 0", "v_mfma_f32_4x4x4f16 v[0:3], v[8:9], v[8:9], v[0:3]"): (
        0,
        2,
        2,
    ),
    ("v_mfma_f64_16x16x4f64 v[0:7], v[8:9], v[8:9], 0", USE): (11, 11, 19),
    ("v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[8:15], v[8:15], 0", USE): (None, None, 12),
    ("v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[8:11], v[8:11], 0 cbsz:4 blgp:4", USE): (None, None, 8),
    ("v_mov_b32 v8, 0", MFMA): (2, 2, 2),
    ("v_cmpx_eq_u32 vcc, v0, v0", MFMA): (4, 4, 4),
    ("v_dot4_i32_i8 v0, v1, v2, v0", "v_dot4_i32_i8 v0, v1, v2, v0"): (0, 0, 0),
    ("v_dot4_i32_i8 v0, v1, v2, v0", USE): (3, 3, 3),
    ("v_rcp_f32 v0, v1", "v_add_f32 v0, 1.0, v0"): (0, 1, 1),
    ("v_rcp_f32 v0, v1", "v_exp_f32 v0, v0"): (0, 0, 0),
    ("v_mov_b32_sdwa v0, v1 dst_sel:WORD_1", USE): (0, 1, 1),
    ("v_mov_b32 v0, 0", "v_mov_b32_dpp v1, v0 row_mirror"): (2, 2, 2),
    ("v_mov_b32 v0, 0", "v_add_u32_dpp v1, v2, v0 row_mirror"): (0, 0, 0),
    ("v_mov_b32_sdwa v0, v1 dst_sel:WORD_1", "v_mov_b32 v0, 0"): (0, 1, 1),
    ("v_cvt_scalef32_sr_pk_fp4_f32 v0, v[2:3], v4, v5", USE): (None, None, 1),
    ("v_cvt_sr_fp8_f32 v0, v1, v2", USE): (None, 0, 0),
    ("v_cvt_sr_fp8_f32 v0, v1, v2 op_sel:[0,0,1,0]", USE): (None, 1, 1),
    ("v_cmpx_eq_u32 vcc, v0, v0", "v_mov_b32_dpp v1, v0 row_mirror"): (5, 5, 5),
    ("v_mov_b32 v0, 0", "v_permlane32_swap_b32 v0, v1"): (None, None, 2),
    ("v_mov_b32 v0, 0", "v_readfirstlane_b32 s0, v0"): (0, 1, 1),
    ("v_readfirstlane_b32 s0, v0", "v_mov_b32 v1, s0"): (0, 2, 2),
    ("v_readfirstlane_b32 s0, v0", "v_readlane_b32 s1, v1, s0"): (4, 4, 4),
    ("v_readfirstlane_b32 s0, v0", STORE.format("s0")): (5, 5, 5),
    ("v_cmp_eq_u32 vcc, v0, v0", "v_div_fmas_f32 v0, v1, v2, v3"): (4, 4, 4),
    ("v_cmp_eq_u32 vcc, v0, v0", "v_addc_co_u32 v0, vcc, v1, v2, vcc"): (0, 2, 2),
    ("v_cmp_eq_u32 vcc, v0, v0", "v_mov_b32 v0, src_vccz"): (5, 5, 5),
    (STORE.format(0), "v_mov_b32 v0, 1"): (1, 2, 2),
    (STORE.format("s0"), "v_mov_b32 v0, 1"): (0, 1, 1),
    ("global_store_dwordx2 v71, v[0:1], s[20:21]", "v_mov_b32 v0, 1"): (0, 0, 0),
    ("s_mov_b32 m0, 0", "global_load_lds_dword v71, s[20:21]"): (None, 1, 1),
    ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 0", "s_getreg_b32 s0, hwreg(HW_REG_MODE)"): (2, 2, 2),
}
BUSY = ".rept {}; MFMA v[20:23], v[8:9], v[10:11], v[20:23]; .endr"  # 4 passes each
# What AMD's own kernels do although the manuals forbid it, and the nearest thing that they do not do.
TOLERATED = {
    "v_cmp_eq_u32 vcc, v0, v0; v_cndmask_b32 v0, 0, v0, vcc": (
        "v_cmp_eq_u32 vcc, v0, v0; v_mov_b32 v0, vcc_lo"
    ),
    "v_readlane_b32 s0, v0, 1; v_mov_b32 v1, s0": "v_readfirstlane_b32 s0, v0; v_mov_b32 v1, s0",
    f"v_readlane_b32 s0, v0, 1; s_nop 1; {STORE.format('s0')}": (
        f"v_readlane_b32 s0, v0, 1; s_nop 0; {STORE.format('s0')}"
    ),
    "v_mov_b32 v0, 0; v_nop; v_mov_b32_dpp v1, v0 row_mirror": (
        "v_mov_b32 v0, 0; v_mov_b32_dpp v1, v0 row_mirror"
    ),
    f"{READ}; {BUSY.format(8)}; {USE}": f"{READ}; {BUSY.format(7)}; .rept 300; v_nop; .endr; {USE}",
    f"{LOAD}; {BUSY.format(32)}; {USE}": f"{LOAD}; {BUSY.format(31)}; {USE}",
    f"{MFMA}; {BUSY.format(1)}; s_nop 1; {USE}": f"{MFMA}; {BUSY.format(1)}; s_nop 0; {USE}",
    f"{MFMA}; s_branch 0; s_nop 3; {USE}": f"{MFMA}; s_branch 0; s_nop 3; v_mov_b32 v9, v3",
    f"{MFMA}; s_barrier; s_nop 3; {USE}": f"{MFMA}; s_nop 4; {USE}",
    "v_permlane32_swap_b32 v0, v1; v_nop; v_permlane16_swap_b32 v0, v2": (
        "v_permlane32_swap_b32 v0, v1; v_permlane16_swap_b32 v0, v2"
    ),
    f"{STORE.format('s0')}; v_mov_b32 v0, 1".replace("offen", "idxen"): (
        f"{STORE.format('s0')}; v_mov_b32 v1, 1".replace("offen", "idxen")
    ),
}


def spaced(pair, count):
    return "; ".join([pair[0], *["s_nop 0"] * count, pair[1]])


def hazard_cases():
    for pair, counts in WAIT_STATES.items():
        yield from (
            each for each in zip(TARGET_NAMES, [pair] * 3, counts, strict=True) if each[2] is not None
        )


@cache
def kernels(target):
    bodies = [
        spaced(pair, n) for name, pair, count in hazard_cases() if name == target for n in (count - 1, count)
    ]
    bodies += [*WAITS, *TOLERATED, *TOLERATED.values()] if target == "gfx950" else []
    spelled = [body.replace("MFMA", "v_mfma_f32_16x16x16f16") for body in bodies]
    return dict(zip(bodies, build(spelled, target), strict=True))


def verdict(body, target="gfx950", strict=True):
    kernel, caught = kernels(target)[body], None
    try:
        run(kernel, strict=strict)
    except wavec.KernelFault as fault:
        caught = fault.kind, fault.instruction
    findings = [(finding.kind, finding.instruction.text) for finding in check_kernel(kernel, strict=strict)]
    assert caught in findings if caught else not findings
    return caught and caught[0]


@pytest.mark.parametrize("body", WAITS)
def test_waits(body):
    assert verdict(body) == ("wait" if WAITS[body] else None)


@pytest.mark.parametrize(("target", "pair", "count"), list(hazard_cases()), ids=str)
def test_wait_states(target, pair, count):
    assert verdict(spaced(pair, count), target) is None
    assert count == 0 or verdict(spaced(pair, count - 1), target) == "wait-states"


@pytest.mark.parametrize("body", TOLERATED)
def test_what_works_on_silicon_is_a_warning_once_and_a_fault_if_strict(body):
    with pytest.warns(KernelWarning, match="tolerated") as caught:
        assert verdict(body, strict=False) is None
        (pattern,) = run(kernels("gfx950")[body], strict=False).report.warnings.values()
    assert len(caught) == 1
    assert [finding.pattern.name.lower() for finding in review_kernel(kernels("gfx950")[body])] == [pattern]
    assert verdict(body, strict=True)
    assert verdict(TOLERATED[body], strict=False)


def test_a_wait_that_only_llvm_makes_is_asked_for_only_if_strict():
    (kernel,) = build(["s_mov_b32 m0, 0; buffer_load_dword v71, s[24:27], 0 offen lds"])
    assert review_kernel(kernel) == [] and not run(kernel, strict=False).report.warnings
    assert check_kernel(kernel, strict=True)


def test_a_wave_that_leaves_a_path_already_checked_is_checked_again():
    """The second wave alone reaches the use, from a block that the first has been through."""
    fork = "v_readfirstlane_b32 s0, v70; s_cmp_eq_u32 s0, 0; {}; s_cbranch_scc1 1f; {}; 1:"
    wait, wait_states = build(
        [
            fork.format(f"{LOAD}; .rept 30; v_nop; .endr", USE),
            fork.format("v_mfma_f32_16x16x16f16 v[0:3], v[8:9], v[10:11], 0", USE),
        ]
    )
    for kernel, kind in (wait, "wait"), (wait_states, "wait-states"):
        with pytest.raises(wavec.KernelFault) as caught:
            run(kernel, block=(128, 1, 1))
        assert (caught.value.kind, caught.value.wave) == (kind, 1)


def test_the_static_check_follows_paths_that_a_run_does_not_take():
    (kernel,) = build([f"{LOAD}; s_cbranch_execz 1; s_waitcnt vmcnt(0); {USE}"])
    run(kernel)
    (finding,) = check_kernel(kernel)
    assert finding.message.startswith("v0 is read while `global_load_dword v0, v71, s[20:21]`")
    assert finding.message.endswith("it needs s_waitcnt vmcnt(0)")


def test_the_static_check_follows_long_branches_and_owns_up_to_others():
    far = "s_getpc_b64 s[0:1]; s_add_u32 s0, s0, 16; s_addc_u32 s1, s1, 0; s_setpc_b64 s[0:1]"
    followed, lost = build([f"{LOAD}; {far}; s_waitcnt vmcnt(0); {USE}", "s_setpc_b64 s[0:1]"], bare=True)
    assert [finding.kind for kernel in (followed, lost) for finding in check_kernel(kernel)] == [
        "wait",
        "unchecked",
    ]


def test_checks_can_be_turned_off():
    assert run(kernels("gfx950")[f"{LOAD}; {USE}"], v={9: 7}, checks=False).v[9, 0] == 0
