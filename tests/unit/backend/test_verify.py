"""The validator of machine IR, on one broken rule at a time."""

import pytest

from wavec import pipeline
from wavec.errors import CompileError
from wavec.machine.parser import parse_function
from wavec.machine.verify import verify_function
from wavec.options import Options

FOUR = "[%v0 %v0 %v0 %v0]"
DIAMOND = "s_cbranch_execz bb1, bb2\nbb1:\n%vx = v_mov_b32 1\ns_branch bb2\nbb2:\n"
BROKEN = {
    "does not dominate": DIAMOND + "ds_write_b32 %v0, %vx",
    "reads a value whose definition": "ds_write_b32 %v0, %vx\n%vx = v_mov_b32 1",
    "reads SCC": "s_cmp_eq_u32 %s0, 0\ns_branch bb1\nbb1:\n%sx = s_cselect_b32 1, 0",
    "reads M0": "global_load_lds_dword %v0, [%s0 %s1]",
    "vector to a scalar parameter": "s_branch bb1(%v0)\nbb1(%sx):",
    "not last in its block": "s_endpgm",
    "not of one bank": "ds_write_b64 %v0, [%v0 %s0]",
    "ties operands": "%vx = v_fmac_f32 %v0, %v0, 1.0",
    "names a vector register": "%sx = s_add_u32 %v0, 1",
    "names an AGPR": "%ax = v_add_u32 %v0, %v0",
    "constant bus": "%vx = v_add_u32 %s0, %s1",
    "does not exist on gfx950": f"[%va %vb %vc %vd] = v_mfma_f32_16x16x4f32 %v0, %v0, {FOUR}",
    "scale that is not in a VGPR": (
        f"[%va %vb %vc %vd] = v_mfma_scale_f32_16x16x128_f8f6f4 {FOUR}, {FOUR}, 0, %v0, 1"
    ),
    "different banks": f"[%aa %ab %ac %ad] = v_mfma_f32_16x16x4_f32 %v0, %v0, {FOUR}",
    "partly allocated": "v1 = v_mov_b32 1\n%vx = v_mov_b32 1",
}


def function_of(body):
    return parse_function(f'kernel "k"\ninput kernarg [%s0 %s1]\ninput workitem %v0\nbb0:\n{body}\ns_endpgm')


@pytest.mark.parametrize("problem", BROKEN)
def test_a_broken_rule_is_named(problem):
    with pytest.raises(CompileError, match=f"after test: .*{problem}"):
        verify_function(function_of(BROKEN[problem]), "test")


def test_the_pass_that_broke_a_rule_is_named(monkeypatch):
    def drop_first(function, *_):
        del function.blocks[0].instructions[0]

    monkeypatch.setitem(pipeline.MACHINE_PASSES, "order", drop_first)
    function = function_of("%vx = v_add_u32 1, %v0\nds_write_b32 %v0, %vx")
    with pytest.raises(CompileError, match="after order: ds_write_b32 reads a value"):
        pipeline.compile_function(function, Options(verify=True))
