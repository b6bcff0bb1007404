"""Races, bounds, endless kernels and the other faults of a run."""

from functools import cache

import numpy as np
import pytest

import wavec
from tests.unit.emulator.machine import SETTLE, build, run
from wavec.emulator.settings import KernelWarning

WAIT, SYNC = "s_waitcnt vmcnt(0) lgkmcnt(0)", "s_waitcnt lgkmcnt(0); s_barrier"
# Two waves run. v1 is the LDS address of the other wave's thread, and m0 that of this wave's first.
SET_UP = "v_xor_b32 v1, 256, v71; v_readfirstlane_b32 s0, v71; s_mov_b32 m0, s0; s_nop 4"
WRITE, REWRITE = "ds_write_b32 v71, v70", "ds_write_b32 v71, v71 offset:0"
READ_OWN, READ_OTHER = "ds_read_b32 v0, v71", "ds_read_b32 v0, v1"
FILL = "buffer_load_dword v71, s[24:27], 0 offen lds"
FILL_NEXT = f"{FILL.replace(' lds', '')} offset:512 lds"
DRAIN = "global_store_dword v71, v70, s[20:21]; s_waitcnt vmcnt(0)"
READS = ".rept {}; ds_read_b32 v4, v71 offset:2048; .endr"
LONG_WORK = ".rept 300; v_nop; .endr"
# Whether each has a race.
RACES = {
    f"{WRITE}; {READ_OTHER}": True,
    f"{WRITE}; s_barrier; {READ_OTHER}": True,
    f"{WRITE}; {WAIT}; {READ_OTHER}": True,
    f"{WRITE}; {SYNC}; {READ_OTHER}": False,
    f"{WRITE}; {READ_OWN}": False,
    f"{WRITE}; {SYNC}; {READ_OTHER}; {WAIT}; {REWRITE}": True,
    f"{WRITE}; {SYNC}; {READ_OTHER}; {WAIT}; {DRAIN}; {REWRITE}": True,
    f"{WRITE}; {SYNC}; {READ_OTHER}; {WAIT}; {LONG_WORK}; {REWRITE}": True,
    f"{WRITE}; {SYNC}; {READ_OTHER}; {SYNC}; {REWRITE}": False,
    "ds_write_b32 v2, v70": True,
    "ds_write_b32 v2, v3; ds_read_b32 v0, v2": False,  # every wave writes the same value
    f"ds_write_b32 v2, v3; {SYNC}; ds_write_b32 v2, v3; ds_write_b32 v2, v70": True,
    "v_lshrrev_b32 v2, 6, v70; ds_write_b8 v2, v2; ds_read_u8 v0, v2": False,  # bytes of one dword
    f"ds_write_b32 v2, v3; {SYNC}; ds_add_u32 v2, v70; {SYNC}; ds_read_b32 v0, v2": False,
    f"ds_write_b32 v2, v3; {SYNC}; ds_add_u32 v2, v70; {WAIT}; ds_read_b32 v0, v2": True,
    f"{FILL}; {READ_OWN}": True,
    f"{FILL}; {WAIT}; {READ_OWN}": False,
    f"{FILL}; {SYNC}; {WAIT}; {READ_OTHER}": True,
    f"{FILL}; {FILL_NEXT}; s_waitcnt vmcnt(1); s_barrier; s_barrier; {READ_OTHER}": False,
    f"{FILL}; {FILL_NEXT}; s_waitcnt vmcnt(1); s_barrier; {READ_OTHER} offset:512": True,
    f"{WRITE}; {SYNC}; {READ_OWN}; {FILL}": True,
    f"{WRITE}; {READS.format(3)}; s_waitcnt lgkmcnt(4); s_barrier; {READ_OTHER}": True,
    f"{WRITE}; {READS.format(4)}; s_barrier; {READ_OTHER}": True,
    # More accesses than the lists of pending ones hold.
    f"{WRITE}; {SYNC}; {READ_OTHER}; {READS.format(600)}; {WAIT}; {REWRITE}": True,
    f".rept 600; {WRITE} offset:1024; .endr; {WRITE}; {READ_OTHER}": True,
}
# AMD's own kernels do these, and only strict mode objects.
TOLERATED = (
    f"{WRITE}; {READS.format(4)}; s_waitcnt lgkmcnt(5); s_barrier; {READ_OTHER}",
    f"{WRITE}; {SYNC}; {READ_OTHER}; s_barrier; {REWRITE}",
    f"{WRITE}; {SYNC}; {READ_OTHER}; {WAIT}; {DRAIN}; {LONG_WORK}; {REWRITE}",
)
SPIN = "v_readfirstlane_b32 s0, v70; s_cmp_eq_u32 s0, 0; 1: s_cbranch_scc0 1b"
# Each fault's kind, wave and lane, and a part of its message.
FAULTS = {
    "global_load_dword v0, v71, s[20:21] offset:3700": (
        "global-bounds",
        1,
        35,
        "reads 4 bytes at byte 4096 of memory",
    ),
    "global_store_short v2, v0, s[20:21] offset:-2": (
        "global-bounds",
        0,
        0,
        "writes 2 bytes at byte -2 of memory",
    ),
    "global_load_dword v0, v[76:77], off": ("global-bounds", 0, 0, "never written"),
    "s_load_dwordx2 s[0:1], s[20:21], 4092": ("global-bounds", 0, None, "reads 8 bytes"),
    "s_mov_b32 s26, -1; buffer_load_dword v0, v71, s[24:27], 0 offen offset:4092": (
        "global-bounds",
        0,
        1,
        "memory",
    ),
    "s_mov_b32 s27, 0; buffer_load_dword v0, off, s[24:27], 0": ("descriptor", 0, None, "data format is 0"),
    "ds_read_b64 v[4:5], v71 offset:4084": ("lds-bounds", 0, 2, "4096 bytes of LDS"),
    f"s_mov_b32 m0, s40; {FILL}": ("lds-bounds", 0, 0, "LDS"),  # never written, which is no mask
    "scratch_store_dword v71, v0, off": ("scratch-bounds", 0, 0, "0 bytes of scratch"),
    "ds_read_b64_tr_b16 v[4:5], v71": ("alignment", 0, 1, "not a multiple of 8"),
    "s_mov_b32 exec_hi, 0; ds_read_b64_tr_b16 v[4:5], v2": ("exec", 0, 32, "every lane"),
    "global_atomic_add v2, v0, s[20:21] offset:2": ("alignment", 0, 0, "not a multiple of 4"),
    "v_mov_b32 v128, 0": ("registers", 0, None, "only 128 vector registers"),
    "v_accvgpr_write_b32 a48, 0": ("registers", 0, None, "AGPRs from 80"),
    "s_mov_b32 s90, 0": ("registers", 0, None, "SGPRs"),
    "s_set_gpr_idx_on 60, gpr_idx(SRC0); v_mov_b32 v0, v70; s_set_gpr_idx_off": (
        "registers",
        0,
        None,
        "index 60",
    ),
    "v_cubeid_f32 v0, v0, v0, v0": ("unsupported", 0, None, "the opcode v_cubeid_f32"),
    "v_sad_u8 v0, v0, v0, v0 clamp": ("unsupported", 0, None, "the modifier clamp on v_sad_u8"),
    ".long 0xffffffff": ("unsupported", 0, None, "no instruction"),
    ".long 0x020000f9, 0x06070600": ("unsupported", 0, None, "no instruction"),  # a reserved SDWA selector
    "s_setpc_b64 s[0:1]": ("jump", 0, None, "does not land"),
    "s_trap 2": ("trap", 0, None, "trapped"),
    "1: s_branch 1b": ("limit", 0, None, "100,000 instructions"),
    "1: s_barrier; s_branch 1b": ("limit", 0, None, "max_instructions"),
    f"{SPIN}; s_barrier": ("barrier", 1, None, "wave 0 waits at `s_barrier`"),
}
# Whether two workgroups race.
GLOBAL_RACES = {
    "global_store_dword v71, v70, s[20:21]": True,
    "global_load_dword v0, v71, s[20:21]": False,
    "global_atomic_add v71, v70, s[20:21]": False,
    f"global_atomic_add v71, v70, s[20:21]; {SETTLE}; s_load_dword s0, s[20:21], 0": True,
    "v_lshl_add_u32 v0, v70, 1, s28; global_store_byte v0, v70, s[20:21]": False,
}


@cache
def kernels():
    bodies = [*RACES, *TOLERATED, *FAULTS]
    return dict(zip(bodies, build([f"{SET_UP}; {body}" for body in bodies]), strict=True))


def fault_of(kernel, **settings):
    memory = np.arange(1, 1025, dtype=np.uint32) * 1001
    try:
        run(kernel, memory=memory, **{"block": (128, 1, 1), "strict": False} | settings)
    except wavec.KernelFault as fault:
        return fault
    return None


@pytest.mark.parametrize("body", RACES)
def test_lds_races_are_found_in_any_order_of_waves(body):
    faults = [fault_of(kernels()[body], seed=seed) for seed in (None, *range(6))]
    assert {fault and fault.kind for fault in faults} == {"lds-race" if RACES[body] else None}


@pytest.mark.parametrize("body", TOLERATED)
def test_what_works_on_silicon_is_a_warning_and_a_fault_if_strict(body):
    with pytest.warns(KernelWarning, match="race on LDS"):
        assert fault_of(kernels()[body]) is None
    assert fault_of(kernels()[body], strict=True).kind == "lds-race"


def test_lanes_of_a_load_that_would_land_past_lds_are_dropped():
    (kernel,) = build([f"s_mov_b32 m0, 4000; s_nop 0; {FILL}"])
    with pytest.warns(KernelWarning, match="at 4096"):
        assert fault_of(kernel, block=(64, 1, 1)) is None
    assert fault_of(kernel, strict=True).kind == "lds-bounds"


@pytest.mark.parametrize("body", FAULTS)
def test_fault(body):
    fault = fault_of(kernels()[body], max_instructions=100_000)
    *expected, message = FAULTS[body]
    assert [fault.kind, fault.wave, fault.lane] == expected
    assert message in str(fault)
    assert fault.instruction in str(fault)


def test_an_unknown_opcode_that_no_wave_reaches_is_harmless():
    assert fault_of(*build(["s_branch 2; v_cubeid_f32 v0, v0, v0, v0"])) is None


def test_a_barrier_does_not_wait_for_waves_that_have_ended():
    body = "v_readfirstlane_b32 s0, v70; s_cmp_eq_u32 s0, 0; s_cbranch_scc1 1; s_barrier"
    assert fault_of(*build([body])) is None


def test_a_fault_names_its_source_line():
    fault = fault_of(*build(['.file 1 "kernel.py"; .loc 1 12 5; s_trap 2']))
    assert "kernel.py:12:5: error: the kernel trapped" in str(fault)


def test_races_between_workgroups():
    start = (
        "s_mov_b32 s28, s2; s_load_dwordx2 s[20:21], s[0:1], 0; v_mov_b32 v70, v0; v_lshlrev_b32 v71, 2, v0"
    )
    built = build([f"{start}; {SETTLE}; {body}" for body in GLOBAL_RACES], bare=True)
    for kernel, (body, races) in zip(built, GLOBAL_RACES.items(), strict=True):
        assert fault_of(kernel, grid=(2, 1, 1)) is None
        fault = fault_of(kernel, grid=(2, 1, 1), global_races=True)
        assert (fault and fault.kind) == ("global-race" if races else None), body


def test_stopping_at_the_first_nan():
    (kernel,) = build(
        ["v_cvt_f32_u32 v0, v70; v_sub_f32 v0, 4.0, v0; v_sqrt_f32 v0, v0; s_nop 0; v_exp_f32 v0, v0"]
    )
    assert fault_of(kernel) is None
    fault = fault_of(kernel, stop_on_nan=True)
    assert (fault.kind, fault.instruction, fault.lane) == ("nan", "v_sqrt_f32_e32 v0, v0", 5)


def test_registers_and_lds_start_poisoned():
    outcome = run(*build(["v_mov_b32 v0, v77; v_mov_b32 v1, s40; ds_read_b32 v2, v71"]))
    assert np.isnan(outcome.v[:3].copy().view(np.float32)).all()
    assert np.isnan(outcome.v[:3].copy().view(np.float16)).all()
