"""Errata, the waits of a release and an acquire, and races between waves on global memory."""

from functools import cache

import numpy as np
import pytest

import wavec
from tests.unit.emulator.machine import SETTLE, assembly, build, run
from wavec.emitters.link import assemble
from wavec.emulator.settings import KernelWarning
from wavec.emulator.static import check_kernel
from wavec.runtime.codeobject import CodeObject

LOAD, STORE = "global_load_dword v0, v71, s[20:21]", "global_store_dword v71, v70, s[20:21]"
ADD, TICKET = "global_atomic_add v71, v70, s[20:21]", "global_atomic_add v0, v71, v70, s[20:21] sc0"
SWAP_IF_EQUAL = "v_add_u32 v5, 1001, v70; global_atomic_cmpswap v0, v71, v[4:5], s[20:21] sc0"
DRAIN = "s_waitcnt vmcnt(0)"
TENSOR, MEMREF = "int32[u]@16", "memref<64xi32>"
# The target, a faulty body, and the nearest right one.
ERRATA = [
    ("gfx942", "v_cvt_f32_fp8 v0, v1", "v_cvt_f32_fp8_sdwa v0, v1 src0_sel:BYTE_0"),
    ("gfx942", "v_cvt_f32_bf8_e64 v0, v1", "v_cvt_pk_f32_bf8 v[2:3], v1"),
    ("gfx90a", "v_lshrrev_b64 v[0:1], v79, v[0:1]", "v_lshrrev_b64 v[0:1], v71, v[0:1]"),
    (
        "gfx90a",
        f"v_mov_b32 v70, 0; v_mfma_f64_4x4x4f64 v[0:1], v[2:3], v[2:3], 0; {STORE}",
        f"v_mov_b32 v70, 0; v_mfma_f64_4x4x4f64 v[0:1], v[2:3], v[2:3], 0; s_nop 0; {STORE}",
    ),
    (
        "gfx950",
        "v_cvt_scalef32_pk32_f16_fp6 v[0:15], v[10:15], v40",
        "v_cvt_scalef32_pk32_f16_fp6 v[0:15], v[16:21], v40",
    ),
]
# A body that lacks a wait where it has {}, and the type of the argument, which tells who compiled it.
ORDERING = [
    (f"{STORE}; buffer_wbl2 sc1; {{}}; {ADD}", ""),
    (f"{LOAD} sc1; {{}}; buffer_inv sc1", ""),
    (f".loc 1 1; {ADD}; {{}}; .loc 1 2; {TICKET}", TENSOR),
    (f".loc 1 1; {STORE} sc1; {{}}; .loc 1 2; {STORE} offset:256 sc1", TENSOR),
    (f".loc 1 1; {LOAD} sc1; {{}}; .loc 1 2; {LOAD} offset:256 sc1", TENSOR),
]
# Two waves run; v1 addresses the other one. Whether each races in foreign code, and in the DSL's.
OTHER_LOAD, OTHER_STORE, OTHER_ADD = (body.replace("v71", "v1") for body in (LOAD, STORE, ADD))
WAVE_RACES = {
    f"{STORE}; {OTHER_STORE}": (True, True),
    f"{STORE}; {DRAIN}; {OTHER_LOAD}": (True, True),
    f"{OTHER_LOAD}; {DRAIN}; {STORE}": (True, True),
    f"{STORE}; s_barrier; {OTHER_LOAD}; s_barrier; {STORE} offset:4": (False, False),
    f"{LOAD}; {OTHER_LOAD}": (False, False),
    f"global_store_dword v2, v3, s[20:21]; {LOAD.replace('v71', 'v2')}": (
        False,
        False,
    ),  # one value
    "v_lshrrev_b32 v2, 6, v70; global_store_byte v2, v2, s[20:21]": (False, False),
    "v_mul_u32_u24 v2, 12, v70; global_store_dwordx3 v2, v[70:72], s[20:21]": (False, False),
    "v_mul_u32_u24 v2, 12, v70; global_store_dwordx4 v2, v[70:73], s[20:21] offset:56": (True, True),
    f"{STORE}; {OTHER_ADD}": (True, True),
    f"{ADD}; {OTHER_ADD}": (False, False),
    f".loc 1 1; {ADD.replace('add', 'swap')}; .loc 1 2; {OTHER_ADD}": (False, True),
    f".loc 1 1; {ADD.replace('add', 'smin')}; {OTHER_ADD}": (False, False),  # one operation
    f".loc 1 1; {OTHER_ADD}; {DRAIN}; .loc 1 2; {TICKET}": (False, True),
    f".loc 1 1; {SWAP_IF_EQUAL}; {DRAIN}; .loc 1 2; {OTHER_ADD}": (False, True),
    f"{STORE} sc1; {DRAIN}; {OTHER_LOAD} sc1": (False, True),
}


def build_with_argument(bodies, type_name):
    argument = (
        f'{{".offset": 0, ".size": 8, ".value_kind": "by_value", ".type_name": "{type_name or "int"}"}}'
    )
    text = assembly(bodies, "gfx942").replace('".name"', f'".args": [{argument}], ".name"')
    return list(CodeObject(assemble(f'.file 1 "kernel.py"\n{text}', "gfx942")).kernels.values())


def fault_kind(kernel, **settings):
    try:
        run(kernel, **{"strict": None} | settings)
    except wavec.KernelFault as fault:
        return fault.kind
    return None


def kinds(kernel):
    """What a run finds, and then what the static check does."""
    return [fault_kind(kernel), *(finding.kind for finding in check_kernel(kernel))]


@pytest.mark.parametrize(("target", "wrong", "right"), ERRATA)
def test_erratum(target, wrong, right):
    assert list(map(kinds, build([wrong, right], target))) == [["erratum", "erratum"], [None]]


def test_errata_are_those_of_their_target():
    assert [kinds(each) for each in build([body for _, body, _ in ERRATA[:3]], "gfx950")] == [[None]] * 3


def test_negative_offsets():
    bodies = ["scratch_load_dword v0, off, s0 offset:-4", "s_load_dword s1, s[20:21], s0 offset:-4"]
    assert list(map(kinds, build(bodies))) == [["erratum", "erratum"], ["erratum"]]


def test_wavecs_own_code_is_held_to_more():
    clause = f"{LOAD}; global_load_dword v71, v1, s[20:21]"
    few_states = "v_readlane_b32 s0, v0, 1; v_mov_b32 v1, s0"
    assert list(map(kinds, build_with_argument([clause], ""))) == [[None]]
    ours = build_with_argument([few_states, clause], MEMREF)
    assert list(map(kinds, ours)) == [["wait-states"] * 2, ["erratum"] * 2]


def test_the_result_of_a_compare_and_swap_out_of_range_may_not_be_compared():
    swap = f"buffer_atomic_cmpswap v[0:1], v2, s[24:27], 0 offen sc0; {SETTLE}"
    compared, stored = build([f"{swap}; v_mov_b32 v3, v0; v_cmp_eq_u32 vcc, v3, v4", swap])
    assert [fault_kind(kernel, v={2: 4096}) for kernel in (compared, stored)] == ["erratum", None]
    assert fault_kind(compared, v={2: 4092}) is None


@pytest.mark.parametrize(("body", "type_name"), ORDERING)
def test_a_release_or_an_acquire_needs_its_wait(body, type_name):
    built = build_with_argument([body.format("s_nop 0"), body.format(DRAIN)], type_name)
    assert list(map(kinds, built)) == [["ordering", "ordering"], [None]]


def test_one_operation_and_atomics_with_unused_results_need_no_waits():
    bodies = [f".loc 1 1; {LOAD} sc1; {LOAD} offset:256 sc1", f".loc 1 1; {ADD}; .loc 1 2; {ADD} offset:256"]
    assert list(map(kinds, build_with_argument(bodies, TENSOR))) == [[None], [None]]


@cache
def racers(type_name):
    bodies = [f"v_xor_b32 v1, 256, v71; {body}" for body in WAVE_RACES]
    return dict(zip(WAVE_RACES, build_with_argument(bodies, type_name), strict=True))


@pytest.mark.parametrize("body", WAVE_RACES)
def test_waves_that_race_on_global_memory_are_caught_in_any_order(body):
    for type_name, races in zip(("", TENSOR), WAVE_RACES[body], strict=True):
        memories = ((seed, np.arange(1001, 2025, dtype=np.uint32)) for seed in (None, 1, 2, 3))
        kernel = racers(type_name)[body]
        found = {fault_kind(kernel, block=(128, 1, 1), seed=seed, memory=each) for seed, each in memories}
        assert found == {"global-race" if races else None}


def test_races_that_triton_and_scatters_have_by_design_are_warnings():
    first_wave = "v_readfirstlane_b32 s0, v70; s_cmp_eq_u32 s0, 0; s_cbranch_scc0 1f"
    in_place = f"global_load_dword v0, v2, s[20:21]; {first_wave}; global_store_dword v2, v71, s[20:21]; 1:"
    scatter = "global_store_dword v2, v70, s[20:21]"
    passed_on = f"{in_place}; s_waitcnt vmcnt(0); ds_write_b32 v71, v0"
    two_stores = f".loc 1 1; {STORE}; .loc 1 2; v_xor_b32 v1, 256, v71; {OTHER_STORE}"
    *tolerated, dropped, two_stores = build_with_argument(
        [passed_on, f".loc 1 1; {scatter}", f"{in_place}; s_endpgm", two_stores], ""
    )
    assert not run(dropped, block=(128, 1, 1), strict=None, memory=np.ones(1024, np.uint32)).report.warnings
    for kernel, message in zip(tolerated, ("in place", "collide"), strict=True):
        with pytest.warns(KernelWarning, match=message):
            assert fault_kind(kernel, block=(128, 1, 1), memory=np.ones(1024, np.uint32)) is None
    assert fault_kind(two_stores, block=(128, 1, 1)) == "global-race"
